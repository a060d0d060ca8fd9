"""The folder for entries that were set aside. It is inside the vLLM cache, so it lasts as long as that.

.patchbay/state.json   which code was last installed, and which code each entry was built from
.patchbay/NAME         an entry that has been set aside
"""

from __future__ import annotations

import errno
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ..core.named_tuple import NamedTuple
from ..core.paths import STORE_NAME
from ..system import durable_writes
from ..system.safe_reads import bytes_or_empty, names_or_empty
from ..transaction import write_lock
from . import layout
from .layout import CacheEntry

FORMAT = 1
UNKNOWN_CODE = ""
MAX_VERSIONS = 8
DEFAULT_LIMIT_MB = 4096
_STATE = "state.json"


class LastWrite(NamedTuple):
    code: str = UNKNOWN_CODE  # the fingerprint that it left
    stamp: str = ""
    site: str = ""
    history_number: int = 0  # with the next, tells that install from a fresh container at the same path
    history_time: int = 0
    had_old_server: bool = False


class Shelved(NamedTuple):
    name: str
    path: str  # where it was
    code: str
    stamp: str
    size: int
    time: float
    kernels: list[str]


class Shelf:
    """One cache's set-aside entries, and the record of which code each entry was built from.

    A state that is missing or damaged counts as empty: nothing is then known, and nothing comes back.
    """

    def __init__(self, root: str) -> None:
        self.root = root
        self._folder = os.path.join(root, STORE_NAME)
        self.last_write = LastWrite()
        self.packages: list[str] = []  # those that the fingerprints cover
        self.labels: dict[str, tuple[str, str]] = {}  # of entries in place, by path: stamp and code
        self.shelved: list[Shelved] = []
        self._load()

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Locks the shelf and reads its state again, then saves it when the block ends.

        Raises OSError. Containers and nodes may share a cache.
        """
        _make_folders(self._folder)
        if os.path.islink(self._folder):
            raise OSError(errno.ENOTDIR, "It is a link, and has to be a folder", self._folder)
        lock = write_lock.acquire(self._folder)
        try:
            self._load()
            try:
                yield
            finally:
                self._save()
        finally:
            os.close(lock)

    def label_of(self, entry: CacheEntry) -> str | None:
        """The code that this very entry was found to be built from; None if it has not been judged."""
        stamp, code = self.labels.get(entry.path, ("", ""))
        return code if stamp == entry.stamp else None

    def set_aside(self, entry: CacheEntry, code: str) -> None:
        name, real = os.urandom(8).hex(), self._place_of(entry.path)
        size, kernels = layout.size_of(real), layout.kernels_beside(self.root, entry.path)
        _move(real, os.path.join(self._folder, name))
        self.labels.pop(entry.path, None)
        self.shelved = [each for each in self.shelved if (each.path, each.code) != (entry.path, code)]
        self.shelved.append(Shelved(name, entry.path, code, entry.stamp, size, time.time(), kernels))

    def bring_back(self, code: str) -> list[str]:
        """Moves the entries built from `code` back into the cache, and returns their paths.

        One that cannot come back only costs a slower start.
        """
        returned = []
        for each in [each for each in self.shelved if each.code == code]:
            with suppress(OSError):
                if self._is_usable(each) and not layout.entry_at(self.root, each.path):
                    real = self._place_of(each.path)
                    durable_writes.remove_if_empty(real)
                    _move(os.path.join(self._folder, each.name), real)
                    self.labels[each.path] = (each.stamp, code)
                    self.shelved.remove(each)
                    returned += [each.path] if os.path.lexists(real) else []
        return returned

    def trim(self) -> None:
        """Deletes whole versions, the unknown first and then the oldest, until the rest are within bounds."""
        latest = {each.code: each.time for each in self.shelved}
        room = limit_bytes()
        kept: list[str] = []
        for code in sorted(latest, key=lambda code: (code == UNKNOWN_CODE, -latest[code])):
            size = sum(each.size for each in self.shelved if each.code == code)
            if size <= room and len(kept) < MAX_VERSIONS:
                room -= size
                kept.append(code)
        self.shelved = [each for each in self.shelved if each.code in kept]
        for name in set(names_or_empty(self._folder)) - {_STATE, *(each.name for each in self.shelved)}:
            with suppress(OSError):  # The next write tries again.
                _delete(os.path.join(self._folder, name))

    def _place_of(self, path: str) -> str:
        """The full path of an entry in the cache.

        Raises OSError if another user's link would have us move files in a folder that is not theirs.
        """
        folder = self.root
        for name in path.split("/")[:-1]:
            folder = os.path.join(folder, name)
            if os.lstat(folder).st_uid not in (0, os.geteuid(), os.stat(folder).st_uid):
                raise OSError(errno.ELOOP, f"{name} is one user's link to another user's folder", folder)
        return os.path.join(self.root, path)

    def _is_usable(self, shelved: Shelved) -> bool:
        """Whether a set-aside entry can come back.

        It must be unchanged, and its folder and kernels must still be there, which they are not once the
        operator has cleared the cache.
        """
        copy = layout.entry_at(self._folder, shelved.name)
        return (
            copy is not None
            and copy.stamp == shelved.stamp
            and os.path.isdir(os.path.join(self.root, os.path.dirname(shelved.path)))
            and set(shelved.kernels) <= set(layout.kernels_beside(self.root, shelved.path))
        )

    def _load(self) -> None:
        with suppress(ValueError, KeyError, TypeError, AttributeError, RecursionError):
            body = json.loads(bytes_or_empty(os.path.join(self._folder, _STATE)))
            if body["format"] == FORMAT:
                self.last_write, self.packages, self.labels, self.shelved = (
                    LastWrite(*_typed(body["last_write"], str, str, str, int, int, bool)),
                    [str(name) for name in body["packages"]],
                    {path: (str(stamp), str(code)) for path, (stamp, code) in body["labels"].items()},
                    [_shelved(row) for row in body["shelved"]],
                )

    def _save(self) -> None:
        body = {
            "format": FORMAT,
            "last_write": self.last_write,
            "packages": self.packages,
            "labels": self.labels,
            "shelved": self.shelved,
        }
        path = os.path.join(self._folder, _STATE)
        access = durable_writes.file_access_in(self._folder)
        durable_writes.replace_durably(durable_writes.NewFile(path, json.dumps(body).encode(), access))


def limit_bytes() -> int:
    given = os.environ.get("PATCHBAY_CACHE_LIMIT_MB", "")
    return (int(given) if given.isdecimal() else DEFAULT_LIMIT_MB) << 20


def _typed(row: list[Any], *kinds: type) -> list[Any]:
    if tuple(map(type, row)) != kinds:
        raise TypeError(row)
    return row


def _shelved(row: list[Any]) -> Shelved:
    """Builds a `Shelved` from a row of `state.json`.

    Its paths are checked: another user may own the cache.
    """
    shelved = Shelved(*_typed(row, str, str, str, str, int, float, list))
    if not shelved.name.isalnum() or not layout.is_entry(shelved.path) or "\0" in shelved.path:
        raise ValueError(row)
    return shelved._replace(kernels=[str(name) for name in shelved.kernels])


def _make_folders(folder: str) -> None:
    """Makes a folder and its missing parents.

    Each belongs to the owner of its parent, so that root never locks the server out of its cache.
    """
    if not os.path.lexists(folder):
        parent = os.path.dirname(folder)
        _make_folders(parent)
        with suppress(FileExistsError):
            durable_writes.make_folder(folder, durable_writes.folder_access_in(parent))


def _move(source: str, destination: str) -> None:
    try:
        os.rename(source, destination)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        _move_between_disks(source, destination)


def _move_between_disks(source: str, destination: str) -> None:
    """Moves an entry to another file system, or deletes it if it cannot be copied.

    Part of a cache may be a mount of its own. vLLM never sees half an entry at either end.
    """
    import shutil

    leaving, arriving = (os.path.join(os.path.dirname(each), STORE_NAME) for each in (source, destination))
    for leftover in (leaving, arriving):
        _delete(leftover)
    owner = os.lstat(source)
    os.rename(source, leaving)
    try:
        shutil.move(leaving, arriving)
        if os.geteuid() == 0:
            for path in layout.paths_in(arriving):
                os.lchown(path, owner.st_uid, owner.st_gid)
        os.rename(arriving, destination)
    except OSError:  # No room for a copy. It is out of vLLM's way all the same.
        for leftover in (leaving, arriving):
            _delete(leftover)


def _delete(real: str) -> None:
    import shutil

    if os.path.isdir(real) and not os.path.islink(real):
        shutil.rmtree(real)
    else:
        durable_writes.remove(real)
