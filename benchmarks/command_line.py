"""The command line beside the tools that operators use today."""

import hashlib
import os
import shutil
import subprocess
import sys
import time

from patchbay._target.core.requests import Change, Request
from patchbay._target.transaction import phases
from tests.support.sshd import Relay, Sshd
from tests.support.venvs import Venv

from .timing import PATCHBAY, Row, commands, medians
from .workloads import write_diffs

LOADER = "vllm/model_executor/model_loader/__init__.py"
ROUND_TRIP_SECONDS = 0.1


def status(release, scratch, options):
    if not options.hybrid_script:
        print("The status rows need --hybrid-script.", file=sys.stderr)
        return
    ours = commands([PATCHBAY, "status", "--env", release.root])
    theirs = commands([sys.executable, options.hybrid_script, "--check", release.site / LOADER])
    baseline = "the hybrid loader mod's `--check`, one patch"
    yield Row("`status`, four built-ins, none applied", baseline, *medians(ours, theirs, 30), 4)
    commands([PATCHBAY, "apply", "hybrid-loader", "kv-scale-remap", "--env", release.root])()
    yield Row("`status`, four built-ins, two applied", baseline, *medians(ours, theirs, 30), 4)


def audit(release, scratch, options):
    files = [path for path in release.site.glob("vllm/**/*") if path.is_file()]
    sums = scratch / "sums"
    sums.write_text("".join(f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path}\n" for path in files))
    size = sum(path.stat().st_size for path in files) / 2**20
    ours = commands([PATCHBAY, "audit", "--check", "--env", release.root])
    theirs = commands(["sha256sum", "--quiet", "-c", sums])
    yield Row(
        f"`audit`, {len(files):,} files, {size:.0f} MB", "`sha256sum -c`", *medians(ours, theirs, 10), 0.4
    )


def diffs(release, scratch, options):
    catalog = scratch / "hundred"
    ids = write_diffs(release, catalog, 100)
    scope = ["--env", release.root, "--patches", catalog]
    both_ways = (
        'for f in "$0"/*.patch; do patch -sfp1 --dry-run <"$f"; patch -sfp1 --dry-run -R <"$f"; done; :'
    )
    ours, theirs = (
        commands([PATCHBAY, "status", *scope]),
        commands(["sh", "-c", both_ways, catalog], cwd=release.site),
    )
    yield Row(
        "`status`, 100 diffs", "`patch --dry-run`, both ways, for each", *medians(ours, theirs, 15), 1.5
    )

    (catalog / "series").write_text("".join(f"{patch_id}.patch\n" for patch_id in ids))
    quilt = ["env", f"QUILT_PATCHES={catalog}", "quilt"]
    ours = commands([PATCHBAY, "apply", *ids, *scope], [PATCHBAY, "revert", *ids, *scope])
    theirs = commands([*quilt, "push", "-aq"], [*quilt, "pop", "-aq"], cwd=release.site)
    yield Row(
        "`apply`, then `revert`, 100 diffs", "`quilt push -a`, `pop -a`", *medians(ours, theirs, 5), 0.3
    )
    shutil.rmtree(release.site / ".pc")


def nodes(release, scratch, options):
    with Sshd() as sshd, Relay(sshd.port, ROUND_TRIP_SECONDS) as relay:
        for number in range(8):
            sshd.add_host(f"node{number}", Port=relay.port)
        prefix = ["env", f"PATH={sshd.environment['PATH']}", PATCHBAY, "status", "--env", release.root]
        eight, one = (commands([*prefix, *(f"--on=ssh:node{n}" for n in range(count))]) for count in (8, 1))
        work = f"`status` on 8 SSH nodes, {ROUND_TRIP_SECONDS * 1000:.0f} ms round trip"
        yield Row(work, "on one", *medians(eight, one, 5), 2)


def growth(release, scratch, options):
    """Ten times the work may cost ten times as much."""
    scopes = []
    for count in (1000, 100):
        write_diffs(release, scratch / str(count), count)
        scopes.append([PATCHBAY, "status", "--env", release.root, "--patches", scratch / str(count)])
    yield Row("`status`, 1,000 diffs", "100 diffs", *medians(*map(commands, scopes), 5), 10)
    yield Row("its peak memory", "100 diffs", *map(_peak_megabytes, scopes), 10, "MB")

    small = Venv(scratch / "small")  # Each write to a whole vLLM would hash it, for the cache's key.
    log, look = ([PATCHBAY, command, "--env", small.root] for command in ("log", "status"))
    figures = []
    for more in (1000, 9000):
        for _ in range(more // 2):
            for change in (
                Change("vllm/bench.py", None, b"x = 1\n"),
                Change("vllm/bench.py", b"x = 1\n", None),
            ):
                phases.commit(small.install, Request("apply", "apply bench", (), (change,), {}))
        time.sleep(1)
        figures.append([*medians(commands(log), commands(look), 5), _peak_megabytes(log)])
    (log_1k, look_1k, peak_1k), (log_10k, look_10k, peak_10k) = figures
    yield Row("`log`, 10,000 entries", "1,000 entries", log_10k, log_1k, 10)
    yield Row("its peak memory", "1,000 entries", peak_10k, peak_1k, 10, "MB")
    yield Row("`status` beside 10,000 entries", "1,000 entries", look_10k, look_1k, 10)


def _peak_megabytes(argv):
    # Through a small parent, since a child's peak starts at the size of the process that forked it.
    script = "import os,sys; print(os.wait4(os.spawnv(os.P_NOWAIT,sys.argv[1],sys.argv[1:]),0)[2].ru_maxrss)"
    output = subprocess.run([sys.executable, "-S", "-c", script, *map(os.fspath, argv)], capture_output=True)
    return int(output.stdout.split()[-1]) / 1000
