"""A script's effects on an environment: the changes that a patch can hold, and everything else."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from ..caches import hook
from ..core.install import (
    MODS_FOLDER,
    STORE_NAME,
    WORKSPACE,
    Install,
    in_workspace,
    is_bytecode,
    is_program,
    path_problem,
)
from ..core.requests import Change
from ..packages.resolver import Packages, is_held, package_roots, workspace_of
from ..packages.snapshots import shipped_paths, walk
from ..system import files
from ..system.files import is_within, read_regular, text_or_empty
from ..system.subprocesses import KEPT_OUTPUT_BYTES
from .masking import Mask
from .mod_run import OUR_FOLDER, USUAL_SITES, ModRun, failed_steps, idle_edits, is_temporary, python_of
from .side_effects import (
    ADDED_OUTSIDE,
    BACKUPS,
    BAD_NAMES,
    FROZEN_PATHS,
    MAX_CHANGED_BYTES,
    MAX_CHANGED_FILES,
    PACKAGES,
    PERMISSIONS,
    REJECTED_HUNKS,
    SANDBOX_PATHS,
    SPECIAL_FILES,
    TEMPORARY,
    TOO_MUCH,
    SideEffect,
    side_effect,
)

_QUOTED_PATH = re.compile(rb"""(?<=["'])(/+(\w[\w.-]*)[\w.@+/-]*)(?=["'])""")


def worked_out_paths(
    changes: Sequence[Change], folders: Iterable[str], given: Iterable[bytes]
) -> list[tuple[str, str]]:
    """Each path that the run worked out and wrote, with the file that holds it.

    That is a new path under `folders`, or under a top folder that nobody named, as when a script climbs from
    its own place to the root. Paths in the `given` texts are deliberate.
    """
    starts = b"|".join(re.escape(os.fsencode(folder)) for folder in folders if folder.strip("/"))
    local = re.compile(rb"(?<![\w./~-])(?:%s)(?:/[\w.@+/-]*|(?![\w.-]))" % starts)
    known = b"\n".join([*given, *(before or b"" for _, before, _ in changes)])
    spelled_out = set(local.findall(known))
    tops = set(re.findall(rb"(?<![\w./})])/([\w.-]+)", known.replace(b"\\/", b"/")))
    paths = []
    for path, _, after in changes:
        climbed = {found for found, top in _QUOTED_PATH.findall(after or b"") if top not in tops}
        written = {*local.findall(after or b""), *climbed} - spelled_out
        paths += [(os.fsdecode(found), path) for found in sorted(written)]
    return paths


class Effects(NamedTuple):
    status: int | None  # None: stopped at its time limit
    output: str  # its end, with the values that the script was given masked
    changes: Sequence[Change] = ()
    left_out: Sequence[SideEffect] = ()  # what a patch does not hold
    obstacles: Sequence[SideEffect] = ()  # without these, the changes would be wrong
    rewritten: Sequence[str] = ()  # files that it wrote again, unchanged
    copied_again: Sequence[str] = ()  # those of them that equal one of its own files
    unmasked: str = ""  # `output` as it was printed: to judge the run by, never to show
    programs: Sequence[str] = ()  # the added files that are executable
    unread: Sequence[str] = ()  # the mod's own files that it never opened
    failed_steps: Sequence[str] = ()
    worked_out: Sequence[tuple[str, str]] = ()  # its `worked_out_paths`, masked
    leftovers: dict[str, bytes] | None = None  # `ModRun.leftovers` for the next mod
    secrets: dict[str, str] | None = None  # a captured command's `secrets_written`

    @property
    def unheld(self) -> list[str]:
        return list(map(str, self.left_out))

    def has(self, kind: str) -> bool:
        return any(effect.kind == kind for effect in self.left_out)

    def without(self, *kinds: str) -> Effects:
        return self._replace(left_out=[effect for effect in self.left_out if effect.kind not in kinds])


def vllm_files(install: Install) -> list[str]:
    """The path of every file that vLLM shipped. Without checksums, of every file that it has."""
    return sorted(shipped_paths(Packages(install).of("vllm")) or walk(install.package_dir, "vllm", {}))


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
        # A file may have two paths, and the mod's patch must use that of the patch below it.
        self._base_names = {self._real(path): path for path, _, _ in mod.base} if mod else {}
        self._changes: dict[str, Change] = {}
        self._rewritten: list[str] = []
        self._programs: list[str] = []
        self._copied_again: list[str] = []
        self._left_out: dict[str, list[str]] = {}
        self._obstacles: dict[str, list[str]] = {}
        self._room = MAX_CHANGED_BYTES
        self._placed = set(mod.placed) if mod else set()
        self._elsewhere = set(self._placed)  # and whatever the script writes outside the packages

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
                files.create_file(root + real, content, mode)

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
        if is_bytecode(real):
            return False
        if path is None:
            return self._is_wanted_outside(real, kind, size)
        # The store and the cache hook come from an exported mod that the script ran.
        if real in self._base or is_within(path, STORE_NAME) or path.startswith(f"{hook.NAME}."):
            return False
        if path.startswith("."):
            self.leave_out(kind, real)
        elif path.endswith(".rej"):
            self.leave_out(REJECTED_HUNKS, path)
        elif path.endswith(".orig") and kind == ADDED_OUTSIDE:
            self.leave_out(BACKUPS, path)
        elif path.partition("/")[0].endswith((".dist-info", ".egg-info")):
            self.refuse(PACKAGES, path.partition("/")[0])
        elif path_problem(path) or in_workspace(path) or not self._is_at(path, real):
            self.refuse(BAD_NAMES, real)
        else:
            return self._has_room(real, size)
        return False

    def _is_wanted_outside(self, real: str, kind: str, size: int) -> bool:
        """Outside the packages, a patch holds only the files that are added to the workspace."""
        is_own = real in self._placed or self._is_in_mod(real)
        if is_own or not self._in_workspace(real):
            self._elsewhere.add(real)
        if is_own or real in self._base:
            return False
        if kind == ADDED_OUTSIDE and self._in_workspace(real):
            return self._has_room(real, size)
        self.leave_out(kind, real)
        return False

    def _is_in_mod(self, real: str) -> bool:
        return self._mod is not None and is_within(real, self._mod.folder)

    def add(self, real: str, before: bytes | None, after: bytes | None) -> None:
        if hook.is_starter(self.logical(real) or "", after or before or b""):
            return
        if before == after:
            self._rewritten.append(self._name(real))
        if before and before == after and self._mod and after in self._mod.files.values():
            self._copied_again.append(self._name(real))
        self._keep(real, before, after)

    def note_mode(self, real: str, before: int | None, after: int) -> None:
        added = self._changes.get(self._name(real)) if before is None else None
        # The modes of a mod's own files are guessed, so a copy of one must also look like a program.
        is_copy = added and self._mod and added.after in self._mod.files.values()
        if added and after & 0o100 and (not is_copy or is_program(added.after)):
            self._programs.append(added.path)
        elif before is not None and before & 0o7777 != after & 0o7777:
            self.leave_out(PERMISSIONS, self._name(real))

    def note_special(self, real: str) -> None:
        if path := self.logical(real):
            self.refuse(SPECIAL_FILES, path)
        elif not self._is_in_mod(real):
            self.leave_out(SPECIAL_FILES, real)

    def is_scratch(self, real: str) -> bool:
        """Whether the path is in a temporary folder, and outside the workspace."""
        return is_temporary(real) and not self._in_workspace(real)

    def note_temporary(self, real: str) -> None:
        if is_temporary(real) and not is_bytecode(real) and real not in self._placed:
            self._elsewhere.add(real)
            self.leave_out(TEMPORARY, real)

    def leave_out(self, kind: str, name: str = "") -> None:
        self._left_out.setdefault(kind, []).append(name)

    def refuse(self, kind: str, name: str) -> None:
        self._obstacles.setdefault(kind, []).append(name)

    def mod_effects(self, status: int | None, output: str, mask: Mask, root: str) -> Effects:
        """As `effects`, for a mod that ran in the throw-away system at `root`."""
        assert self._mod
        # On overlayfs, `cp` reads a file without a trace.
        written = {change.after for change in self._changes.values()}
        names = set(map(os.path.basename, self._changes))
        unread = [
            name
            for name in self._mod.unread(root)
            if self._mod.files[name] not in written and os.path.basename(name) not in names
        ]
        leftovers = None if self._mod.leftovers is None else self._leftovers(root)
        return self.effects(status, output, mask, root)._replace(unread=unread, leftovers=leftovers)

    def _leftovers(self, root: str) -> dict[str, bytes]:
        """The regular files that this mod and the earlier ones left outside the packages, as many as fit."""
        leftovers, room = {}, MAX_CHANGED_BYTES
        for real in sorted(self._elsewhere):
            with suppress(OSError):
                if not path_problem(real[1:]) and os.path.realpath(root + real) == root + real:
                    leftovers[real] = read_regular(root + real, room)
                    room -= len(leftovers[real])
        return leftovers

    def effects(self, status: int | None, output: str, mask: Mask, root: str) -> Effects:
        """What the script did. `root` holds the log of its steps."""
        changes = [self._changes[path] for path in sorted(self._changes)]
        steps = list(map(mask.text, failed_steps(root)))
        for tool, edit in idle_edits(root, changes):
            steps.append(f"{tool} '{' '.join(mask.text(edit).split())[:80]}' (no match)")
        worked_out = self._judge_paths(changes)
        if len(output.encode()) >= KEPT_OUTPUT_BYTES:  # The cut may have gone through a value.
            output = re.sub(r"\A[^\r\n]*", "", output)
        return Effects(
            status,
            mask.text(output),
            changes,
            _listed(self._left_out, mask),
            _listed(self._obstacles, mask),
            self._rewritten,
            self._copied_again,
            unmasked=output,
            programs=self._programs,
            failed_steps=steps,
            worked_out=[(mask.text(found), mask.text(path)) for found, path in worked_out],
        )

    def _judge_paths(self, changes: Sequence[Change]) -> list[tuple[str, str]]:
        """Notes each path that the run worked out and wrote, and refuses one that only the sandbox has."""
        # A backup, such as envs.py.bak, has the paths of its original.
        stems = {os.path.splitext(path)[0] for path, before, _ in changes if before is None}
        originals = [self._real(stem) for stem in stems - set(self._changes) if stem.endswith(".py")]
        given = [*map(files.bytes_or_empty, originals), *(self._mod.files.values() if self._mod else ())]
        is_real = self._folders_of_run()
        worked_out = worked_out_paths(changes, is_real, given)
        for found, path in worked_out:
            nearest = max((folder for folder in is_real if is_within(found, folder)), key=len, default="")
            if is_real.get(nearest, True):
                self.leave_out(FROZEN_PATHS, f"{found} in {path}")
            else:
                self.refuse(SANDBOX_PATHS, f"{found} in {path}")
        return worked_out

    def _keep(self, real: str, before: bytes | None, after: bytes | None) -> None:
        if before != after:
            path = self._name(real)
            self._changes[path] = Change(path, before, after)
            self._room -= max(len(before or b""), len(after or b""))

    def _has_room(self, real: str, size: int) -> bool:
        if size > self._room or len(self._changes) >= MAX_CHANGED_FILES:
            self.refuse(TOO_MUCH, self._name(real))
            return False
        return True

    def _folders_of_run(self) -> dict[str, bool]:
        """The folders that a script can find, each with whether the environment has it outside a sandbox."""
        pythons = (python_of(self._install), os.path.realpath(python_of(self._install)))
        prefixes = {os.path.dirname(os.path.dirname(python)) for python in pythons} - {"/usr", "/usr/local"}
        real = [*self.roots, *pythons, *prefixes, self._install.site_packages]
        if not self._workspace:  # A captured command runs for real.
            return dict.fromkeys([*real, *USUAL_SITES], True)
        return {
            **dict.fromkeys([*USUAL_SITES, MODS_FOLDER, OUR_FOLDER], False),
            self._workspace: self._workspace == workspace_of(self._install),
            **dict.fromkeys([*real, "/tmp"], True),
        }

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


def _listed(found: dict[str, list[str]], mask: Mask) -> list[SideEffect]:
    return [side_effect(kind, map(mask.text, names)) for kind, names in found.items()]
