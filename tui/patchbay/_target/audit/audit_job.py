"""The part of an audit that runs on the target."""

from __future__ import annotations

import os
import threading
from typing import NamedTuple

from ..core.errors import PatchbayError
from ..core.install import Install
from ..core.paths import path_problem
from ..packages.resolver import Packages
from ..system import tasks
from ..system.safe_reads import is_within
from .file_hashes import hash_files
from .hooks_and_copies import Influence, influences
from .inventory import Inventory, PackageScan


class Audited(NamedTuple):
    inventories: list[Inventory]
    influences: list[Influence]


def run(token: str, install: Install, places: list[str]) -> Audited:
    """Of these packages, folders or files. Call it with `long_call`."""
    with tasks.running(token) as task:
        return _audit(install, places, task)


def _audit(install: Install, places: list[str], task: tasks.Task) -> Audited:
    packages = Packages(install)
    names = list(dict.fromkeys(place.partition("/")[0] for place in places))
    scans = [
        PackageScan(install, packages, name, [place for place in places if is_within(place, name)])
        for name in names
    ]
    hashes = hash_files({real: id_ for scan in scans for real, id_ in scan.to_hash().items()}, task)
    return Audited([scan.judge(hashes) for scan in scans], influences(install, packages, names))


class AuditProgress(NamedTuple):
    done: int  # bytes
    total: int
    result: Audited | None


class _Job(threading.Thread):
    def __init__(self, install: Install, places: list[str]) -> None:
        super().__init__(daemon=True)
        self._install = install
        self._places = places
        self.task = tasks.Task()
        self.outcome: Audited | Exception | None = None

    def run(self) -> None:
        try:
            self.outcome = _audit(self._install, self._places, self.task)
        except Exception as error:  # Raised again by `poll`, in the caller's thread.
            self.outcome = error


_jobs: dict[str, _Job] = {}


def begin(install: Install, places: list[str]) -> str:
    """Starts on these packages, folders or files, and returns a token for `poll` and `stop`."""
    token = os.urandom(8).hex()
    _jobs[token] = _Job(install, places)
    _jobs[token].start()
    return token


def poll(token: str, seconds: float) -> AuditProgress:
    """Waits that long at most. The token is spent once there is a result."""
    job = _jobs.get(token)
    if job is None:
        raise PatchbayError("The audit was cut short.", next_step="Run it again.")
    job.join(seconds)
    outcome = job.outcome
    if outcome is not None:
        del _jobs[token]
    if isinstance(outcome, Exception):
        raise outcome
    return AuditProgress(job.task.done, job.task.total or 0, outcome)


def stop(token: str) -> None:
    job = _jobs.pop(token, None)
    if job:
        job.task.cancelled = True


def top_level_names(install: Install, name: str) -> list[str]:
    """What an operator's word for a package means here: its import name, or a distribution's name."""
    packages = Packages(install)
    if not path_problem(name) and "/" not in name and not name.startswith((".", "__pycache__")):
        for top in (name, f"{name}.py"):
            if os.path.lexists(packages.of(top).root) or packages.of(top).owners:
                return [top]
    tops: set[str] = set()
    for folder in packages.site_folders:
        for distribution in packages.site(folder).named(name):
            tops.update(line.partition("/")[0].partition(",")[0] for line in distribution.record.splitlines())
            declared = distribution.text("top_level.txt").split()
            tops.update(top for top in declared if "/" not in top and os.path.lexists(packages.of(top).root))
    return sorted(
        top for top in tops if not path_problem(top) and not top.startswith((".", '"', "__pycache__"))
    )


def logical_path(install: Install, given: str) -> str:
    """From a path as an operator may have it: logical, or absolute as in a traceback."""
    path = given.rstrip("/").removeprefix("./")
    packages = Packages(install)
    if path.startswith("/") and "\0" not in path:
        folder, name = os.path.split(path)
        real = os.path.join(os.path.realpath(folder), name)
        if is_within(real, install.package_dir):
            return "vllm" + real[len(install.package_dir) :]
        for site in packages.site_folders:
            inside = real[len(site) + 1 :]
            if is_within(real, site) and is_within(real, packages.of(inside).root):
                path = inside
    packages.real_path(path)
    return path
