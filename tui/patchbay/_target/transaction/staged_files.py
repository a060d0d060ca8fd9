"""Where each file of a write lies, and the names of its two temporary copies."""

from __future__ import annotations

import os
import time
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from ..core.install import NOT_SHIPPED, STORE_NAME, Install
from ..core.requests import Request
from ..packages.resolver import Packages
from ..store.store_files import DamageError, Journal, Store, StoreState
from ..system.files import (
    Access,
    access_of,
    bytes_or_empty,
    file_access_in,
    file_id,
    folder_access_in,
    names_if_present,
    overwrite_with,
    read_if_present,
    remove,
    remove_if_empty,
)


class Slot(NamedTuple):
    path: str
    before: str  # digests
    after: str
    real: str
    staged: str  # the new bytes, until they are renamed into place
    spare: str  # the old file itself, so that rolling back is a rename and needs no free space
    inside: str | None  # a parent folder that this write makes from a file, turns into one, or removes
    pinned: str | None = None  # a name for the inode that a container has mounted, while it is out of place

    @property
    def folder(self) -> str:
        return os.path.dirname(self.real)

    @property
    def staging_folder(self) -> str:
        return os.path.dirname(self.staged)


def slot_for(
    packages: Packages, token: str, index: int, file: tuple[str, str, str], written: Container[str]
) -> Slot:
    """The `Slot` for one file of a write. `written` has all the paths of the write."""
    inside = next((parent for parent in parents(file[0]) if parent in written), None)
    # The temporary copies need a folder that exists both before the write and after it.
    stem = os.path.join(
        os.path.dirname(packages.real_path(inside or file[0])), f"{STORE_NAME}-{token}-{index}"
    )
    may_be_mounted = packages.install.is_on_host and not packages.install.volume and "/" not in file[0]
    pinned = f"{stem}.pin" if may_be_mounted else None
    return Slot(*file, packages.real_path(file[0]), f"{stem}.new", f"{stem}.old", inside, pinned)


# A container that mounts one file holds its inode, and never sees a file that is renamed over it. So that
# inode steps aside for the rename, is given the new bytes, and steps back. The path is whole throughout.


def pin(slot: Slot) -> None:
    # With another link, as into uv's cache, the inode is not ours to fill.
    if slot.pinned and os.path.isfile(slot.real) and os.lstat(slot.real).st_nlink == 1:
        with suppress(FileExistsError):
            os.link(slot.real, slot.pinned)


def unpin(slot: Slot) -> None:
    """Puts the pinned inode back in place, as a copy of the file that is there now."""
    if not slot.pinned or not os.path.lexists(slot.pinned):
        return
    if file_id(slot.real) in (None, file_id(slot.pinned)):
        remove(slot.pinned)
        return
    overwrite_with(slot.pinned, slot.real)
    os.rename(slot.pinned, slot.real)


def around_the_hook(journal: Journal, slots: list[Slot]) -> tuple[list[Slot], list[Slot], list[Slot]]:
    """Splits the slots into the cache hook's files that arrive, the code, and the hook's files that leave.

    In that order, and in its reverse for a roll-back, no start finds changed code without the hook.
    """
    hook_paths = {path for path, _, _ in journal.hook_files or ()}
    hook = [slot for slot in slots if slot.path in hook_paths]
    return (
        [slot for slot in hook if slot.after != NOT_SHIPPED],
        [slot for slot in slots if slot.path not in hook_paths],
        [slot for slot in hook if slot.after == NOT_SHIPPED],
    )


def parents(path: str) -> list[str]:
    """The folders above a logical path, outermost first."""
    parts = path.split("/")
    return ["/".join(parts[:end]) for end in range(1, len(parts))]


def file_at(real: str) -> bytes | None:
    """The file's bytes, or None if there is nothing at this path, or a folder."""
    return None if os.path.isdir(real) and not os.path.islink(real) else read_if_present(real)


def renew_time(real: str, name: str) -> None:
    """Gives a file that is put back the present time, unless it is Python source.

    FlashInfer rebuilds a kernel only from sources that are newer. Python wants the very time that it cached,
    so a source keeps its own, and a server that was running all along needs no restart.
    """
    if not name.endswith(".py"):
        with suppress(FileNotFoundError, PermissionError):  # a link to nothing, or to another user's file
            now = time.time_ns()  # The kernel's own "now" can be a tick behind a kernel just built.
            os.utime(real, ns=(now, now))


def folders_above(slots: Iterable[Slot]) -> dict[str, str]:
    """The real folder for each logical one that leads to these files, parents first."""
    folders = {}
    for slot in slots:
        path, real = os.path.dirname(slot.path), slot.folder
        while path and path not in folders:
            folders[path] = real
            path, real = os.path.dirname(path), os.path.dirname(real)
    return dict(sorted(folders.items()))


def emptied_folders(packages: Packages, files: Sequence[tuple[str, str, str]]) -> tuple[str, ...]:
    """The folders in which this write leaves nothing but bytecode, and that it is able to remove."""
    gone = {path for path, _, after in files if after == NOT_SHIPPED}
    in_use = {parent for path, _, _ in files if path not in gone for parent in (*parents(path), path)}
    folders = folders_above(slot_for(packages, "", 0, file, ()) for file in files if file[0] in gone)
    for path, real in reversed(folders.items()):
        above = os.path.dirname(real)
        is_ours = "/" in path or above == os.path.realpath(packages.install.site_packages)
        is_removable = is_ours and os.access(above, os.W_OK) and not os.path.ismount(real)
        left = {f"{path}/{name}" for name in names_if_present(real) if name != CACHE} - gone
        if is_removable and not left and path not in in_use:
            gone.add(path)
    return tuple(path for path in folders if path in gone)


def converted_folders(slots: Iterable[Slot]) -> dict[str, str]:
    """Of the folders above these files, those that replace a file or give way to one. Parents first."""
    folders = {
        path: real
        for slot in slots
        if slot.inside
        for path, real in folders_above([slot]).items()
        if len(path) >= len(slot.inside)
    }
    return dict(sorted(folders.items()))


# The mode and owner that each file and folder of a write is to have.


def reversed_entry(store: Store, state: StoreState, request: Request) -> Journal | None:
    """The write that an undo or a redo reverses."""
    top = state.stacks.redo if request.action == "redo" else state.stacks.undo
    return store.finished(top) if top and request.steps is not None else None


class Permissions:
    """Decides the mode and owner of each file and folder of a write.

    What comes back, by an undo or because its patch is taken off, comes back as it was.
    """

    def __init__(self, places: Packages, store: Store, state: StoreState, request: Request) -> None:
        self._bits = {bit.path: bit.on for bit in request.bits}
        self._files: dict[str, Access] = {}
        self._folders: dict[str, Access] = {}
        stepped = reversed_entry(store, state, request)
        applying = {} if stepped else _applying_entries(store, state, request)
        for journal in [stepped] if stepped else applying.values():
            self._recall(journal)
        modes = {path: stepped.access[path].mode for path in stepped.modes} if stepped else {}
        for bit in request.bits:
            kept = state.remembered.get(bit.as_before or "")
            if kept and kept.number in applying and (was := applying[kept.number].access.get(bit.path)):
                self._bits[bit.path] = bool(was.mode & 0o100)
        # The files that stay, and get another mode.
        self.new_modes: dict[str, int] = {}
        for path, before, after in request.changes:
            if before is not None and after is not None and (path in modes or path in self._bits):
                now = access_of(places.real_path(path)).mode
                if (wanted := modes.get(path, self._with_bit(path, now))) != now:
                    self.new_modes[path] = wanted

    def of_replaced_file(self, path: str, present: Access) -> Access:
        return present._replace(mode=self.new_modes.get(path, present.mode))

    def of_new_file(self, path: str, folder: str) -> Access:
        access = self._files.get(path) or file_access_in(folder)
        return access._replace(mode=self._with_bit(path, access.mode))

    def of_new_folder(self, path: str, real: str) -> Access:
        return self._folders.get(path) or folder_access_in(os.path.dirname(real))

    def _recall(self, journal: Journal) -> None:
        files = {path for path, before, _ in journal.entry.files if before != NOT_SHIPPED}
        for path, access in journal.access.items():
            (self._files if path in files else self._folders)[path] = access

    def _with_bit(self, path: str, mode: int) -> int:
        """`mode` with the execute bits as the request wants them. As in git, whoever may read may run."""
        if self._bits.get(path) in (None, bool(mode & 0o100)):
            return mode
        return mode | 0o100 | (mode & 0o044) >> 2 if self._bits[path] else mode & ~0o111


def _applying_entries(store: Store, state: StoreState, request: Request) -> dict[int, Journal]:
    """The writes that applied the patches which this one takes off or replaces, newest first."""
    if not request.bits and all(change.before is not None for change in request.changes):
        return {}
    numbers = {state.remembered[patch].number for patch in request.records if patch in state.remembered}
    entries = {}
    for number in sorted(numbers, reverse=True):
        with suppress(DamageError):  # A patch still comes off when its history is lost.
            entries[number] = store.finished(number)
    return entries


# Cached bytecode. Python trusts it over a source of the same size that changed within the same second.

CACHE = "__pycache__"
_UNCHECKED = (1).to_bytes(4, "little")  # the flags in the header of a .pyc (PEP 552)


def cached_bytecode(sources: Iterable[str]) -> list[str]:
    """The `.pyc` files of these real paths, for every Python and level of optimisation."""
    stems: dict[str, list[str]] = {}
    prefix = os.environ.get("PYTHONPYCACHEPREFIX")
    for source in sources:
        folder, name = os.path.split(source)
        if name.endswith(".py"):
            caches = [os.path.join(folder, CACHE), *(_mirrors(prefix, folder) if prefix else ())]
            for cache in caches:
                stems.setdefault(cache, []).append(name.removesuffix("py"))
    return [
        os.path.join(cache, name)
        for cache, prefixes in stems.items()
        if not os.path.islink(cache)
        for name in names_if_present(cache)
        if name.endswith(".pyc") and name.startswith(tuple(prefixes))
    ]


def unchecked_bytecode(install: Install, paths: list[str]) -> list[str]:
    """The `.pyc` files of these paths that Python runs without a look at their source."""
    found = cached_bytecode(map(Packages(install).real_path, paths))
    return [path for path in found if bytes_or_empty(path)[4:8] == _UNCHECKED]


def _mirrors(prefix: str, folder: str) -> set[str]:
    """Where PYTHONPYCACHEPREFIX puts a folder's bytecode. A venv reaches its lib through lib64 too."""
    return {os.path.abspath(prefix) + spelling for spelling in (folder, folder.replace("/lib/", "/lib64/"))}


def drop_bytecode(sources: Iterable[str]) -> set[str]:
    """Deletes the `.pyc` files of these sources, and returns the folders that it changed."""
    stale = cached_bytecode(sources)
    for path in stale:
        remove(path)
    return {os.path.dirname(path) for path in stale}


def outdate_bytecode(staged: str, real: str, is_trial: bool) -> None:
    """Gives a new source a time that no bytecode of the old one has, wherever a server keeps that."""
    new, old = os.stat(staged), os.stat(real)
    if is_trial:
        # Trials follow each other within a second, and each is rolled back to the same old file.
        seconds = int(new.st_mtime) + int.from_bytes(os.urandom(3), "big")
    elif new.st_size == old.st_size and int(new.st_mtime) <= int(old.st_mtime):
        seconds = int(old.st_mtime) + 1
    else:
        return
    os.utime(staged, (seconds, seconds))


def remove_if_only_bytecode(folder: str) -> None:
    """Removes a folder that is empty but for `__pycache__`.

    Left behind, it would still import, as a namespace package.
    """
    cache = os.path.join(folder, CACHE)
    if os.path.islink(folder) or os.path.islink(cache):
        return
    if names_if_present(folder) == [CACHE] and os.access(cache, os.W_OK):
        for name in names_if_present(cache):
            if os.path.isfile(os.path.join(cache, name)):
                remove(os.path.join(cache, name))
        remove_if_empty(cache)
    if os.access(os.path.dirname(folder), os.W_OK) and not os.path.ismount(folder):
        remove_if_empty(folder)
