"""Asks `ty` for the attributes and call arguments that a change gets wrong on a build."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

from ty import find_ty_bin

from patchbay._edits.edit import Files
from patchbay._ops.environments import Environment
from patchbay._ops.trial import Build
from patchbay._planning.names.attributes import (
    is_made_at_run_time,
)
from patchbay._planning.names.check import (
    NameProblem,
    edited_lines,
    facts_of,
    without,
)
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.requests import Change
from patchbay._target.packages import bulk_reads
from patchbay._target.system import subprocesses

MAX_SECONDS = 300
FILES_AT_ONCE = 500

# The rules that mean an exception wherever the line runs, whether or not its annotations are true.
_RULES = {
    "missing-attribute": "attribute",
    "missing-argument": "call",
    "unknown-argument": "call",
    "too-many-positional-arguments": "call",
    "parameter-already-assigned": "call",
    "positional-only-parameter-as-kwarg": "call",
}
# With torch out of view, `1 - tensor` passes for a number.
_GUESSED_TYPE = re.compile(r"Object of type `(int|float|bool|None|Literal\[.*\]|int \| float)`")
_SOURCE = ".source"  # No import can name it.
_PYTHON = "3.12"  # of vLLM's images
_SETTINGS = f"""\
[environment]
python-version = "{_PYTHON}"
python-platform = "linux"
python = "../python"
root = ["."]
"""


def new_type_problems(changes: Sequence[Change], build: Build) -> list[NameProblem]:
    """What `ty` finds in vLLM's files after these changes, and not before them."""
    changes = [change for change in changes if change.path.startswith("vllm/")]
    after = {change.path: change.after for change in changes}
    found = [
        problem
        for problem in _check(build, after, [change.path for change in changes if facts_of(change).parses])
        if problem.kind != "attribute" or not is_made_at_run_time(problem.name, after)
    ]
    if not found:
        return []
    is_edited = {change.path: edited_lines(change.before, change.after) for change in changes}
    found.sort(key=lambda problem: not is_edited[problem.path](problem.line, problem.line))
    before = {change.path: change.before for change in changes}
    return without(found, _check(build, before, sorted({one.path for one in found if before[one.path]})))


def _check(build: Build, files: Files, paths: list[str]) -> list[NameProblem]:
    """Checks some files of a build that has `files` in place of its own."""
    if not paths:
        return []
    try:
        with TemporaryDirectory(prefix="patchbay-ty-") as scratch:
            root = Path(scratch, "site")
            _lay_out(root / "vllm", _sources(build.environment)[0], "vllm/", {**build.changed, **files})
            # With no other package in view, the result is the same on every machine.
            Path(scratch, f"python/lib/python{_PYTHON}/site-packages").mkdir(parents=True)
            (root / "ty.toml").write_text(_SETTINGS)
            argv = [find_ty_bin(), "check", "--config-file=ty.toml", "--output-format=gitlab", "--exit-zero"]
            ran = subprocesses.run([*argv, *paths], MAX_SECONDS, environment={}, folder=str(root))
        if ran.status == 0:
            return list(_problems_in(ran.stdout))
        cause = ran.stderr.decode(errors="replace").strip()[-500:] or f"no answer in {MAX_SECONDS} s"
    except OSError as error:
        cause = str(error)
    raise PatchbayError(
        "The type checker ty could not be run, so attributes and calls are unchecked.",
        [cause],
        "Check that TMPDIR has room, or reinstall Patchbay.",
    )


def _problems_in(report: bytes) -> Iterator[NameProblem]:
    for entry in json.loads(report):
        text = entry["description"].partition(": ")[2]
        if (kind := _RULES.get(entry["check_name"])) and not _GUESSED_TYPE.match(text):
            quoted = re.findall(r"`([^`]+)`", text) or [text]
            name = quoted[-1] if kind == "attribute" else quoted[0].rpartition(".")[2]
            path, line = entry["location"]["path"], entry["location"]["positions"]["begin"]["line"]
            yield NameProblem(path, line, kind, name, text[:1].lower() + text[1:].replace("`", ""))


def _lay_out(folder: Path, source: Path, prefix: str, files: Files) -> None:
    """Makes `folder` look like `source` with these files in it. All that they leave alone is a link."""
    folder.mkdir(parents=True)
    changed = {path[len(prefix) :].partition("/")[0] for path in files if path.startswith(prefix)}
    # Through one link, so that the others are short enough to take no disk block, which is slow to free.
    (folder / _SOURCE).symlink_to(source)
    for name in set(os.listdir(source) if source.is_dir() else ()) - changed:
        os.symlink(f"{_SOURCE}/{name}", f"{folder}/{name}")
    for name in changed:
        if (content := files.get(prefix + name)) is not None:
            (folder / name).write_bytes(content)
        elif any(path.startswith(f"{prefix}{name}/") for path in files):
            _lay_out(folder / name, source / name, f"{prefix}{name}/", files)


@lru_cache(maxsize=64)
def _sources(environment: Environment) -> tuple[Path, TemporaryDirectory[str] | None]:
    """A folder on this machine with vLLM's Python files. A copy lasts as long as the second value."""
    link, install = environment
    paths = link.call(bulk_reads.python_files, install, "vllm")  # For a release, this fetches them.
    if link.is_local:
        return Path(install.package_dir), None
    copy, build = TemporaryDirectory(prefix="patchbay-ty-"), Build(environment)
    for start in range(0, len(paths), FILES_AT_ONCE):
        for path, content in build.contents(paths[start : start + FILES_AT_ONCE]).items():
            Path(copy.name, path).parent.mkdir(parents=True, exist_ok=True)
            Path(copy.name, path).write_bytes(content or b"")
    return Path(copy.name, "vllm"), copy
