"""The part of an audit that runs on the target."""

from __future__ import annotations

import os

from ..core.install import Install
from ..core.named_tuple import NamedTuple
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
    """Audits `places`, which are packages, folders or files. Call it with `long_call`."""
    with tasks.running(token) as task:
        packages = Packages(install)
        names = list(dict.fromkeys(place.partition("/")[0] for place in places))
        scans = [
            PackageScan(install, packages, name, [place for place in places if is_within(place, name)])
            for name in names
        ]
        hashes = hash_files({real: id_ for scan in scans for real, id_ in scan.to_hash().items()}, task)
        return Audited([scan.compare(hashes) for scan in scans], influences(install, packages, names))


def top_level_names(install: Install, name: str) -> list[str]:
    """The top-level files and folders that `name` stands for, as an import name or a distribution's name."""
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
    """The logical path for one that an operator gave, which may be absolute, as in a traceback."""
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
