"""Compares the files of one top-level package with their checksums from install time."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from ..core.errors import PatchbayError
from ..core.install import NOT_SHIPPED, Install, digest, is_bytecode, path_problem
from ..packages.distributions import LINK_MODE, SUBMODULE_MODE, record_rows, recorded_digest
from ..packages.resolver import Package, Packages
from ..packages.snapshots import lack_of_evidence, shipped_paths, walk
from ..system import tasks
from ..system.files import bytes_or_empty, cause_of, is_within, modified_at
from ..system.hashing import Hashed, git_hash, hash_files
from ..transaction.compile_check import compile_errors
from .hooks_and_copies import Influence, influences

_LITTER = re.compile(
    r"(\.(bak|backup|orig|original|old|rej|save|sw[a-p])([-_.]?\d[\w.:-]*|[-_.][\w.-]+)?|~)$"
)
_LOADED = (".py", ".so", ".pth", ".json")


class FileDifference(NamedTuple):
    path: str
    change: str  # "modified", "added" or "missing"
    found: str  # digests; NOT_SHIPPED where there is no file
    shipped: str
    note: str | None


class Inventory(NamedTuple):
    name: str
    root: str
    evidence: str | None  # "RECORD" or "git"
    no_evidence: str | None  # why there is none; with neither, no distribution claims the name
    distributions: tuple[str, ...]
    checked: int
    built: set[str]  # files that git ignores, of which it knows nothing
    unchecked: dict[str, str]  # the cause, by path
    differences: list[FileDifference]
    digests: dict[str, str]  # of every file that could be read
    modified: dict[str, float]  # this and the next two speak only of `differences`
    compile_errors: dict[str, str]  # "line 12: invalid syntax"
    litter: set[str]  # backups that an editor, `patch` or a script left behind, which Python never loads
    linked: set[str]  # modified files whose bytes have another name too, as in uv's cache


class PackageScan:
    """Lists a package, says which files to hash, and compares the hashes with those from install time."""

    def __init__(self, install: Install, packages: Packages, name: str, under: Sequence[str]) -> None:
        self._install = install
        self._package: Package = packages.of(name)
        self._unchecked: dict[str, str] = {}
        self._known = shipped_paths(self._package)
        self._tracked = self._package.checkout.tracked if self._package.editable else {}
        submodules = tuple(
            f"{path}/" for path, entry in self._tracked.items() if entry.mode == SUBMODULE_MODE
        )
        try:
            if os.path.isdir(self._package.root):
                packages.real_path(f"{name}/__init__.py")
            present = set(walk(self._package.root, name, self._unchecked))
        except PatchbayError as error:
            self._unchecked[name], present = error.title, set()
        present.update(path for path in self._known if f"{path}/" not in submodules and not is_bytecode(path))
        self._in_submodules = {path for path in present if path.startswith(submodules)}
        folders = tuple(f"{place}/" for place in under)
        root = self._package.root
        self._real = {
            path: root + path[len(name) :] for path in sorted(present) if f"{path}/".startswith(folders)
        }

    def to_hash(self) -> dict[str, str]:
        tracked = self._tracked
        return {real: tracked[path].object_id if path in tracked else "" for path, real in self._real.items()}

    def compare(self, results: dict[str, Hashed | OSError]) -> Inventory:
        package, lack = self._package, lack_of_evidence(self._package)
        built = set(self._in_submodules)
        if self._tracked:
            strangers = [path for path in self._real if path not in self._known and path not in built]
            built |= package.checkout.ignored(strangers)
        digests, differences, checked = {}, [], 0
        for path, real in self._real.items():
            result = results[real]
            if isinstance(result, Hashed):
                digests[path] = result.digest
            if not lack and path not in built:
                if difference := self._compare(path, result):
                    differences.append(difference)
                checked += path not in self._unchecked
        added = [difference.path for difference in differences if difference.change == "added"]
        modified = [difference.path for difference in differences if difference.change == "modified"]
        present = sorted(added + modified)
        return Inventory(
            name=package.name,
            root=package.root,
            evidence=("git" if package.editable else "RECORD") if self._known else None,
            no_evidence=lack,
            distributions=tuple(owner.label for owner in package.owners),
            checked=checked,
            built=built,
            unchecked=self._unchecked,
            differences=self._completed(differences),
            digests=digests,
            modified={path: time for path in present if (time := modified_at(self._real[path])) is not None},
            compile_errors=self._compile_errors(present),
            litter=set(filter(is_litter, added)),
            linked={path for path in modified if _is_shared(self._real[path])},
        )

    def _compile_errors(self, paths: list[str]) -> dict[str, str]:
        sources = {path: bytes_or_empty(self._real[path]) for path in paths if path.endswith(".py")}
        return compile_errors(self._install, sources)

    def _compare(self, path: str, result: Hashed | OSError) -> FileDifference | None:
        real, tracked = self._real[path], self._tracked.get(path)
        shipped = recorded_digest(self._package.rows.get(path, "")) or NOT_SHIPPED
        if tracked and tracked.mode == LINK_MODE and os.path.islink(real):
            target = os.fsencode(os.readlink(real))
            blob = git_hash(tracked.object_id, len(target))
            blob.update(target)
            if blob.hexdigest() == tracked.object_id:
                return None
            return FileDifference(path, "modified", NOT_SHIPPED, NOT_SHIPPED, _link_note(real))
        if isinstance(result, OSError):
            return self._without_bytes(path, result, shipped)
        if path not in self._known:
            return FileDifference(path, "added", result.digest, NOT_SHIPPED, None)
        if not tracked and not shipped:
            self._unchecked[path] = "RECORD gives no SHA-256 for it"
            return None
        same = result.object_id == tracked.object_id if tracked else result.digest == shipped
        return None if same else FileDifference(path, "modified", result.digest, shipped, None)

    def _without_bytes(self, path: str, error: OSError, shipped: str) -> FileDifference | None:
        real, known = self._real[path], path in self._known
        note = _link_note(real) if os.path.islink(real) else None
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            if not known and not note:
                return None  # It went between the listing and the read.
            return FileDifference(path, "missing" if known else "added", NOT_SHIPPED, shipped, note)
        if known and error.errno != errno.EINVAL:
            self._unchecked[path] = cause_of(error)
            return None
        return FileDifference(
            path, "modified" if known else "added", NOT_SHIPPED, shipped, note or cause_of(error)
        )

    def _completed(self, differences: list[FileDifference]) -> list[FileDifference]:
        """Adds HEAD's digests in a checkout, or which other distribution wrote a file."""
        package = self._package
        if not differences:
            return differences
        if package.editable:
            heads = package.checkout.contents([difference.path for difference in differences])
            return [
                difference._replace(shipped=digest(heads.get(difference.path))) for difference in differences
            ]
        authors = {
            (path, recorded_digest(field)): other
            for other in package.site.distributions
            if other not in package.owners and other.ships(package.name)
            for path, field in record_rows(other.record, package.name).items()
        }
        return [
            difference._replace(note=f"installed by {authors[difference.path, difference.found].label}")
            if (difference.path, difference.found) in authors
            else difference
            for difference in differences
        ]


def is_litter(path: str) -> bool:
    return bool(_LITTER.search(path.rpartition("/")[2])) and not path.endswith(_LOADED)


def _is_shared(real: str) -> bool:
    try:
        return os.path.isfile(real) and (os.stat(real).st_nlink > 1 or os.path.islink(real))
    except OSError:
        return False


def _link_note(real: str) -> str:
    return f"it is a link to {os.readlink(real)}"


# The part of an audit that runs on the target.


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
