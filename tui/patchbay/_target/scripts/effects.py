"""What a script did to an environment, sorted into what a patch can hold and what it cannot."""

from __future__ import annotations

import os
import stat
from contextlib import suppress

from ..core.install import Install
from ..core.named_tuple import NamedTuple
from ..core.paths import STORE_NAME, WORKSPACE, in_workspace, is_bytecode, path_problem
from ..core.programs import is_program
from ..core.requests import Change
from ..packages.resolver import Packages
from ..packages.workspace import is_held
from ..system import durable_writes
from ..system.safe_reads import is_within, names_or_empty, read_regular, text_or_empty
from . import side_effects as kinds
from .frozen_paths import frozen_paths
from .mod_run import MODS_FOLDER, USUAL_SITES, ModRun, is_temporary, python_of
from .side_effects import MAX_CHANGED_BYTES, MAX_CHANGED_FILES, SideEffect

MAX_NAMED = 5


class Effects(NamedTuple):
    status: int | None  # None: stopped at its time limit
    output: str
    changes: list[Change]
    left_out: list[SideEffect]  # what a patch does not hold
    obstacles: list[SideEffect]  # without these, the changes would be wrong
    rewritten: list[str]  # files that it wrote again, unchanged
    copied_again: list[str]  # those of them that equal one of its own files

    @property
    def unheld(self) -> list[str]:
        return list(map(str, self.left_out))

    def has(self, kind: str) -> bool:
        return any(each.kind == kind for each in self.left_out)


def package_roots(install: Install) -> dict[str, str]:
    """Real folders, each with the logical path of what is in it; "" for a site folder."""
    packages = Packages(install)
    roots = {os.path.realpath(folder): "" for folder in packages.site_folders}
    names: set[str] = set()
    for folder in packages.site_folders:
        redirects = packages.redirects(folder)
        added = [*redirects.folders, *(other for other, _ in packages.added_by_code(folder))]
        names.update(redirects.mapping, *map(names_or_empty, added))
        names.update(name for name in names_or_empty(folder) if os.path.islink(f"{folder}/{name}"))
    for name in ("vllm", *sorted(filter(str.isidentifier, names))):
        real = os.path.realpath(packages.of(name).root)
        if os.path.isdir(real) and not any(is_within(real, root) for root in roots):
            roots[real] = name
    return roots


def failed_connections() -> int:
    """How often this network namespace had no route for a packet."""
    rows = [row.split() for row in text_or_empty("/proc/self/net/snmp").splitlines() if row.startswith("Ip:")]
    return int(dict(zip(*rows)).get("OutNoRoutes", 0)) if len(rows) == 2 else 0


class Tally:
    """Collects the differences that a script made, each by its real path.

    `workspace` is the folder that the script knows as its workspace. A captured command has none.
    """

    def __init__(self, install: Install, mod: ModRun | None = None, workspace: str | None = None) -> None:
        self.roots = package_roots(install)
        self._install = install
        self._mod = mod
        self._workspace = workspace
        self._packages = Packages(install)
        self._base = {self._real(path): after for path, _, after in mod.base} if mod else {}
        # A file may have two paths, and the mod's patch must use that of the patch that it lies on.
        self._base_names = {self._real(path): path for path, _, _ in mod.base} if mod else {}
        self._changes: dict[str, Change] = {}
        self._rewritten: list[str] = []
        self._copied_again: list[str] = []
        self._left_out: dict[str, list[str]] = {}
        self._obstacles: dict[str, list[str]] = {}
        self._room = MAX_CHANGED_BYTES

    def logical(self, real: str) -> str | None:
        root = max((root for root in self.roots if is_within(real, root)), key=len, default=None)
        return None if root is None else (self.roots[root] + real[len(root) :]).lstrip("/")

    def write_base(self, root: str) -> None:
        """Writes the earlier mods' files into a throw-away copy of the system at `root`.

        No link is written through.
        """
        for real, content in self._base.items():
            mode = os.stat(real).st_mode & 0o777 if os.path.exists(real) else 0o644
            with suppress(FileNotFoundError):
                os.unlink(root + real)
            if content is not None:
                durable_writes.create_file(root + real, content, mode)

    def compare_base(self, root: str) -> None:
        """Collects what the script changed in the earlier mods' files.

        Call it after the script has ended. These files are compared with what `write_base` wrote, and not
        with the disk.
        """
        for real, before in self._base.items():
            after = os.lstat(root + real) if os.path.lexists(root + real) else None
            if after and not stat.S_ISREG(after.st_mode):
                self.note_special(real)
            elif self._has_room(real, after.st_size if after else 0):
                self._keep(real, before, read_regular(root + real) if after else None)

    def is_wanted(self, real: str, kind: str, size: int) -> bool:
        """Whether a file that may differ belongs in the patch.

        If not, notes any side effect or obstacle. `kind` is the side effect to note for a file outside the
        packages.
        """
        path = self.logical(real)
        is_own = path is None and self._mod is not None and is_within(real, self._mod.folder)
        if is_own or real in self._base or is_bytecode(real) or (path or "").partition("/")[0] == STORE_NAME:
            return False
        if kind == kinds.ADDED_OUTSIDE and path is None and self._in_workspace(real):
            return self._has_room(real, size)
        if path is None or path.startswith("."):
            self.leave_out(kind, real)
        elif path.endswith(".rej"):
            self.leave_out(kinds.REJECTED_HUNKS, path)
        elif path.endswith(".orig") and kind == kinds.ADDED_OUTSIDE:
            self.leave_out(kinds.BACKUPS, path)
        elif path.partition("/")[0].endswith((".dist-info", ".egg-info")):
            self.refuse(kinds.PACKAGES, path.partition("/")[0])
        elif path_problem(path) or in_workspace(path) or not self._is_at(path, real):
            self.refuse(kinds.BAD_NAMES, real)
        else:
            return self._has_room(real, size)
        return False

    def add(self, real: str, before: bytes | None, after: bytes | None) -> None:
        if before == after:
            self._rewritten.append(self._name(real))
        if before and before == after and self._mod and after in self._mod.files.values():
            self._copied_again.append(self._name(real))
        self._keep(real, before, after)

    def note_mode(self, real: str, before: int | None, after: int) -> None:
        added = self._changes.get(self._name(real)) if before is None else None
        if after & 0o111 and added and is_program(added.after):
            self.leave_out(kinds.EXECUTABLES, self._name(real))
        elif before is not None and before & 0o7777 != after & 0o7777:
            self.leave_out(kinds.PERMISSIONS, self._name(real))

    def note_special(self, real: str) -> None:
        if path := self.logical(real):
            self.refuse(kinds.SPECIAL_FILES, path)
        elif not (self._mod and is_within(real, self._mod.folder)):
            self.leave_out(kinds.SPECIAL_FILES, real)

    def is_scratch(self, real: str) -> bool:
        """Whether the path is in a temporary folder, and outside the workspace."""
        return is_temporary(real) and not self._in_workspace(real)

    def note_temporary(self, real: str) -> None:
        if is_temporary(real) and not is_bytecode(real):
            self.leave_out(kinds.TEMPORARY, real)

    def leave_out(self, kind: str, name: str = "") -> None:
        self._left_out.setdefault(kind, []).append(name)

    def refuse(self, kind: str, name: str) -> None:
        self._obstacles.setdefault(kind, []).append(name)

    def effects(self, status: int | None, output: str) -> Effects:
        changes = [self._changes[path] for path in sorted(self._changes)]
        for found in frozen_paths(
            changes, self._local_folders(), self._mod.files.values() if self._mod else ()
        ):
            self.leave_out(kinds.FROZEN_PATHS, found)
        left_out, obstacles = _listed(self._left_out), _listed(self._obstacles)
        return Effects(status, output, changes, left_out, obstacles, self._rewritten, self._copied_again)

    def _keep(self, real: str, before: bytes | None, after: bytes | None) -> None:
        if before != after:
            path = self._name(real)
            self._changes[path] = Change(path, before, after)
            self._room -= max(len(before or b""), len(after or b""))

    def _has_room(self, real: str, size: int) -> bool:
        if size > self._room or len(self._changes) >= MAX_CHANGED_FILES:
            self.refuse(kinds.TOO_MUCH, self._name(real))
            return False
        return True

    def _local_folders(self) -> set[str]:
        """The folders of this run that may be elsewhere, or gone, wherever the patch is applied next."""
        pythons = (python_of(self._install), os.path.realpath(python_of(self._install)))
        prefixes = {os.path.dirname(os.path.dirname(python)) for python in pythons} - {"/usr", "/usr/local"}
        folders = {*self.roots, *pythons, *prefixes, *USUAL_SITES, self._install.site_packages}
        return folders | (
            {MODS_FOLDER, self._workspace, "/run/patchbay", "/tmp"} if self._workspace else set()
        )

    def _in_workspace(self, real: str) -> str | None:
        if not self._workspace or not is_held(self._install, self._workspace, real):
            return None
        path = f"{WORKSPACE}/{os.path.relpath(real, self._workspace)}"
        return None if path_problem(path) or is_within(real, MODS_FOLDER) else path

    def _name(self, real: str) -> str:
        return self._base_names.get(real) or self.logical(real) or self._in_workspace(real) or real

    def _real(self, path: str) -> str:
        if in_workspace(path) and self._workspace and not path_problem(path):
            return os.path.join(self._workspace, path.partition("/")[2])
        folder, name = os.path.split(self._packages.real_path(path))
        return os.path.join(os.path.realpath(folder), name)

    def _is_at(self, path: str, real: str) -> bool:
        package = self._packages.of(path)
        root = package.root if "/" not in path else os.path.realpath(package.root)
        return os.path.realpath(os.path.dirname(root + path[len(package.name) :])) == os.path.dirname(real)


def _listed(found: dict[str, list[str]]) -> list[SideEffect]:
    listed = []
    for kind, names in found.items():
        unique = sorted({os.fsencode(name).decode(errors="replace") for name in names if name})
        listed.append(SideEffect(kind, unique[:MAX_NAMED], max(len(unique) - MAX_NAMED, 0)))
    return listed
