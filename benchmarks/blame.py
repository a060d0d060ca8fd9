"""`blame` on a 10 MB log, beside `status`."""

import random
import re

from tests.support.venvs import unified

from .timing import PATCHBAY, Row, commands, medians
from .workloads import write_diffs

LOG_BYTES = 10_000_000
ROPE = "vllm/model_executor/layers/rotary_embedding/__init__.py"
SITE = "/usr/local/lib/python3.12/dist-packages"


def blame(release, scratch, options):
    catalog, log = scratch / "ten", scratch / "server.log"
    ids = write_diffs(release, catalog, 9)
    text = release.read(ROPE)
    anchor = "    if dtype is None:\n"
    (catalog / "typo.patch").write_text(
        unified(ROPE, text, text.replace(anchor, f"    head_sise\n{anchor}", 1))
    )
    scope = ["--env", release.root, "--patches", catalog]
    commands([PATCHBAY, "apply", *ids, "typo", *scope])()
    crash = _crash(release, line=text[: text.index(anchor)].count("\n") + 1)
    requests = "".join(
        f'(APIServer pid=1) INFO:     10.0.0.{n % 250}:{40000 + n} - "POST /v1/completions HTTP/1.1" 200 OK\n'
        for n in range(LOG_BYTES // 80)
    )
    logs = {
        "one crash after many requests": requests[: LOG_BYTES - len(crash) - 1] + "\n" + crash,
        "nothing but tracebacks": crash * (LOG_BYTES // len(crash) + 1),
    }
    for kind, content in logs.items():
        log.write_text(content)
        ours, theirs = commands([PATCHBAY, "blame", log, *scope]), commands([PATCHBAY, "status", *scope])
        yield Row(f"`blame`, ten patches, 10 MB log: {kind}", "`status`", *medians(ours, theirs, 20), 2)


def _crash(release, line):
    """As large as a real one: 68 frames in 30 files, in the form that a worker logs them."""
    choose = random.Random(0)
    paths = sorted(path for path in release.site.glob("vllm/v1/**/*.py") if path.stat().st_size > 10_000)
    frames = []
    for path in (choose.sample(paths, 30) * 3)[:67]:
        lines = path.read_text().splitlines()
        number = choose.choice([n for n, each in enumerate(lines) if re.match(r" {8}\w", each)])
        frames.append((path.relative_to(release.site), number + 1, "run", lines[number].strip()))
    lines = ["Traceback (most recent call last):"]
    for path, number, function, code in [*frames, (ROPE, line, "get_rope", "head_sise")]:
        lines += [
            f'  File "{SITE}/{path}", line {number}, in {function}',
            f"    {code}",
            f"    {'^' * len(code)}",
        ]
    lines.append("NameError: name 'head_sise' is not defined")
    return "".join(
        f"(Worker pid=5085) ERROR 12-25 09:14:01 [multiproc_executor.py:953] {each}\n" for each in lines
    )
