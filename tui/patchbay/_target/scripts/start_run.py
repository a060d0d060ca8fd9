"""Runs a container's start as far as its server. Only for a throw-away container: nothing is put back."""

from __future__ import annotations

import os
import re
import time
from typing import NamedTuple

from ..audit.inventory import is_litter
from ..core.errors import PatchbayError
from ..core.install import Install, is_bytecode
from ..discovery.interpreters import sites_of
from ..packages import trees
from ..system import files, subprocesses, tasks
from ..system.files import bytes_or_empty, is_within
from .mod_run import OUR_FOLDER, ModRun, failed_steps, watching_steps

_REACHED = f"{OUR_FOLDER}/server"
_STOPPER = "000_patchbay_no_server.pth"
# Each Python runs this first. One that is the server, or opens a port, says so and waits for its end.
_STOP_THE_SERVER = f"""\
import re, sys, time
def stop():
    open({_REACHED!r}, 'a').close()
    time.sleep(86400)
with open('/proc/self/cmdline') as file:
    words = file.read().split('\\0')[1:]
given = ' '.join(word for word in words if word == '-c' or not word.startswith('-'))
if re.match(r'(\\S*/)?(vllm serve |ray start |vllm[./]entrypoints[./])', given):
    stop()
def watch(event, args):
    if event == 'socket.bind' and isinstance(args[1], tuple) and args[1][1]:
        stop()
sys.addaudithook(watch)
"""
# How a container waits for a launcher to start the server in it.
_IDLE = re.compile(rb"(\S*/)?(sleep\0(inf|\d+d|\d{4})|tail\0-[fF]\0/dev/null)")


class StartRun(NamedTuple):
    status: int | None  # None: it was stopped
    is_through: bool  # it got as far as the server, or to waiting for one
    output: str  # its end, secrets and all
    failed_steps: list[str]
    changed: list[str]


def plain_places(paths: list[str]) -> list[str]:
    """Those that are files or folders. A socket or a device takes writes even when mounted read-only."""
    return [path for path in paths if os.path.isfile(path) or os.path.isdir(path)]


def prepare(install: Install, folder: str, mounts: list[str]) -> None:
    """Call it as root, before `run`."""
    for _, _, place in files.mounts_in(files.read_regular("/proc/self/mountinfo")):
        if any(is_within(place, mount) for mount in mounts) and not os.statvfs(place).f_flag & os.ST_RDONLY:
            raise PatchbayError(f"The engine left {place} writable.")
    ModRun("start", [], {}, {}, 0, []).unpack("")
    os.chmod(OUR_FOLDER, 0o1777)
    os.makedirs(folder, exist_ok=True)
    sites = {install.site_packages, *(sites_of(install.python) if install.python else ())}
    for site in set(map(os.path.realpath, filter(os.path.isdir, sites))):
        files.create_file(
            f"{site}/{_STOPPER}", f"import sys; exec({_STOP_THE_SERVER!a}, {{}})\n".encode(), 0o644
        )


def run(
    token: str, install: Install, argv: list[str], variables: dict[str, str], folder: str, seconds: float
) -> StartRun:
    roots = trees.code_roots(install)
    before, environment = _stamps(list(roots)), {**os.environ, **variables}
    environment.update(watching_steps(environment))
    deadline = time.monotonic() + seconds
    with tasks.running(token), open(f"{OUR_FOLDER}/output", "w+b") as output:
        try:
            child = subprocesses.Child(argv, environment=environment, folder=folder, stdout=output.fileno())
        except OSError as error:
            return StartRun(127, False, files.path_and_cause(error), [], [])
        with child:
            status, is_through = None, False
            while status is None and not is_through and time.monotonic() < deadline:
                status = child.wait(subprocesses.TICK_SECONDS)
                is_through = os.path.exists(_REACHED) or _is_idle()
            steps = failed_steps("")  # Ending it makes more of them fail.
        said = subprocesses.tail_of(output)
    paths = {trees.logical_path(real, roots) for real, _ in before.items() ^ _stamps(list(roots)).items()}
    changed = [
        path
        for path in sorted(filter(None, paths))
        if not (is_litter(path) or is_bytecode(path) or trees.is_cache_hook(install, path))
    ]
    return StartRun(status, is_through, said, steps, changed)


def _stamps(roots: list[str]) -> dict[str, tuple[int, int]]:
    statuses = {path: os.stat(path) for path in trees.paths_under(roots) if os.path.isfile(path)}
    return {path: (status.st_ino, status.st_ctime_ns) for path, status in statuses.items()}


def _is_idle() -> bool:
    pids = filter(str.isdigit, files.names_or_empty("/proc"))
    return any(_IDLE.match(bytes_or_empty(f"/proc/{pid}/cmdline")) for pid in pids)
