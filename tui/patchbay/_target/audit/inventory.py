"""One top-level package, file by file, against what shipped."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Sequence

from ..core.digests import NOT_SHIPPED, digest
from ..core.errors import PatchbayError
from ..core.install import Install
from ..core.named_tuple import NamedTuple
from ..core.paths import is_bytecode
from ..packages.distributions import record_rows, recorded_digest
from ..packages.git_checkout import LINK_MODE, SUBMODULE_MODE
from ..packages.resolver import Package, Packages
from ..packages.shipped_digests import lack_of_evidence, shipped_paths
from ..packages.snapshots import walk
from ..system.safe_reads import bytes_or_empty, cause_of, modified_at
from ..transaction.compile_check import compile_errors
from .file_hashes import Hashed, git_hash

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
        self._in_submodules = (
            {path for path in present if path.startswith(submodules)} if submodules else set()
        )
        folders = tuple(f"{place}/" for place in under)
        self._paths = sorted(path for path in present if f"{path}/".startswith(folders))

    def _real(self, path: str) -> str:
        return self._package.root + path[len(self._package.name) :]

    def to_hash(self) -> dict[str, str]:
        tracked = self._tracked
        return {self._real(path): tracked[path].object_id if path in tracked else "" for path in self._paths}

    def compare(self, results: dict[str, Hashed | OSError]) -> Inventory:
        package, lack = self._package, lack_of_evidence(self._package)
        built = set(self._in_submodules)
        if self._tracked:
            strangers = [path for path in self._paths if path not in self._known and path not in built]
            built |= package.checkout.ignored(strangers)
        digests, differences, checked = {}, [], 0
        for path in self._paths:
            result = results[self._real(path)]
            if isinstance(result, Hashed):
                digests[path] = result.digest
            if not lack and path not in built:
                difference = self._compare(path, result)
                differences += [difference] if difference else []
                checked += path not in self._unchecked
        present = [each.path for each in differences if each.change != "missing"]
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
            modified={path: time for path in present if (time := modified_at(self._real(path))) is not None},
            compile_errors=self._compile_errors(present),
            litter={each.path for each in differences if each.change == "added" and is_litter(each.path)},
        )

    def _compile_errors(self, paths: list[str]) -> dict[str, str]:
        sources = {path: bytes_or_empty(self._real(path)) for path in paths if path.endswith(".py")}
        return compile_errors(self._install, sources)

    def _compare(self, path: str, result: Hashed | OSError) -> FileDifference | None:
        real, tracked = self._real(path), self._tracked.get(path)
        shipped = recorded_digest(self._package.rows.get(path, "")) or NOT_SHIPPED
        if tracked and tracked.mode == LINK_MODE and os.path.islink(real):
            target = os.fsencode(os.readlink(real))
            blob = git_hash(tracked.object_id, len(target))
            blob.update(target)
            same = blob.hexdigest() == tracked.object_id
            return (
                None if same else FileDifference(path, "modified", NOT_SHIPPED, NOT_SHIPPED, _link_note(real))
            )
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
        real, known = self._real(path), path in self._known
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
        """Adds HEAD's digests in a checkout, or else the name of any other distribution that wrote a file."""
        package = self._package
        if not differences:
            return differences
        if package.editable:
            heads = package.checkout.contents([difference.path for difference in differences])
            return [each._replace(shipped=digest(heads.get(each.path))) for each in differences]
        authors = {
            (path, recorded_digest(field)): other
            for other in package.site.distributions
            if other not in package.owners and other.ships(package.name)
            for path, field in record_rows(other.record, package.name).items()
        }
        return [
            each._replace(note=f"installed by {authors[each.path, each.found].label}")
            if (each.path, each.found) in authors
            else each
            for each in differences
        ]


def is_litter(path: str) -> bool:
    return bool(_LITTER.search(path.rpartition("/")[2])) and not path.endswith(_LOADED)


def _link_note(real: str) -> str:
    return f"it is a link to {os.readlink(real)}"
