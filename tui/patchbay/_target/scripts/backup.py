"""An environment's files as they were before a command ran: to compare with, and to put back."""

from __future__ import annotations

import os
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO

from ..core.named_tuple import NamedTuple
from ..core.paths import STORE_NAME
from ..system import durable_writes, trees
from ..system.safe_reads import open_regular, read_regular
from ..transaction import bytecode

MAX_COPIED_FILE_BYTES = 16 << 20
MAX_COPIED_BYTES = 1 << 30  # vLLM's own files come first, then other Python sources
MAX_HELD_FILES = 512

_NOT_WATCHED = (bytecode.CACHE, STORE_NAME, ".git")
_COMPILED = (".so", ".a", ".cubin", ".fatbin")


class _FileState(NamedTuple):
    status: os.stat_result
    link: str | None
    content_status: os.stat_result | None  # of the plain file that it is or leads to


class Baseline:
    """Saves the files under `roots`, to tell later what changed and to put it back.

    Files are copied. Large and compiled ones are held open, which survives all but a write in place.
    """

    def __init__(self, roots: Iterable[str], first: str) -> None:
        self._roots = list(roots)
        self._was = dict(self._scan())
        self._copies: dict[str, tuple[int, int]] = {}  # offset and length in the spool
        self._held: dict[str, int] = {}
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115 - until `close`
        sizes = {path: was.content_status.st_size for path, was in self._was.items() if was.content_status}
        try:
            for path in sorted(
                sizes, key=lambda path: (not path.startswith(f"{first}/"), path[-3:] != ".py")
            ):
                with suppress(PermissionError, FileNotFoundError):
                    self._keep(path, sizes[path])
            self._spool.flush()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        while self._held:
            os.close(self._held.popitem()[1])
        with suppress(OSError):  # A full disk has been reported already.
            self._spool.close()

    def changed(self) -> list[str]:
        """Every file, link and folder that differs, each folder before what it holds."""
        now = dict(self._scan())
        return sorted(path for path in {*now, *self._was} if self._differs(path, now.get(path)))

    def mode(self, path: str) -> int | None:
        was = self._was.get(path)
        return None if was is None else (was.content_status or was.status).st_mode

    def link(self, path: str) -> str | None:
        return self._was[path].link if path in self._was else None

    def content(self, path: str) -> bytes | None:
        """The bytes that the file had. None if it was no file, or if they are lost."""
        if path in self._copies:
            offset, length = self._copies[path]
            return os.pread(self._spool.fileno(), length, offset)
        if not self._is_held_intact(path):
            return None
        with self._reopened(path) as file:
            return file.read()

    def put_back(self, changed: list[str]) -> list[str]:
        """Restores these paths to what they were. Returns those that it could not, each with the cause."""
        failures = []
        steps = [(self._take_away, path) for path in reversed(changed)]
        for step, path in steps + [(self._restore, path) for path in changed if path in self._was]:
            try:
                step(path)
            except OSError as error:
                failures.append(f"{path}: {error.strerror or error}")
        return failures

    def _scan(self) -> Iterator[tuple[str, _FileState]]:
        for root in self._roots:
            with suppress(PermissionError, FileNotFoundError):
                yield root, _FileState(os.lstat(root), None, None)
            for entry in trees.walk(root, lambda each: each.name in _NOT_WATCHED, trees.ignore):
                with suppress(PermissionError, FileNotFoundError):
                    link = os.readlink(entry.path) if entry.is_symlink() else None
                    content_status = entry.stat() if os.path.isfile(entry.path) else None
                    yield entry.path, _FileState(entry.stat(follow_symlinks=False), link, content_status)

    def _keep(self, path: str, size: int) -> None:
        offset = self._spool.tell()
        is_compiled = path.endswith(_COMPILED) or ".so." in os.path.basename(path)
        if size <= MAX_COPIED_FILE_BYTES and offset + size <= MAX_COPIED_BYTES and not is_compiled:
            self._copies[path] = (offset, self._spool.write(read_regular(path)))
        elif len(self._held) < MAX_HELD_FILES:
            self._held[path] = open_regular(path)[0]

    def _differs(self, path: str, now: _FileState | None) -> bool:
        was = self._was.get(path)
        if was is None or now is None or was.link != now.link or _access(was.status) != _access(now.status):
            return True
        if not was.content_status or not now.content_status:
            return was.content_status is not now.content_status
        if _stamp(was.content_status) != _stamp(now.content_status):
            return True
        return path in self._copies and read_regular(path) != self.content(path)

    def _is_held_intact(self, path: str) -> bool:
        was = self._was[path].content_status if path in self._held else None
        return was is not None and _stamp(os.fstat(self._held[path])) == _stamp(was)

    def _reopened(self, path: str) -> IO[bytes]:
        os.lseek(self._held[path], 0, os.SEEK_SET)
        return open(self._held[path], "rb", closefd=False)

    def _take_away(self, path: str) -> None:
        """Removes a new entry, or one that changed between file and folder."""
        was = self._was.get(path)
        if not os.path.lexists(path):
            return
        is_folder = stat.S_ISDIR(os.lstat(path).st_mode)
        if was is None or is_folder != stat.S_ISDIR(was.status.st_mode):
            bytecode.drop([path])
            (shutil.rmtree if is_folder else os.unlink)(path)

    def _restore(self, path: str) -> None:
        was = self._was[path]
        if stat.S_ISDIR(was.status.st_mode):
            os.makedirs(path, exist_ok=True)
            durable_writes.grant(path, _access(was.status))
            return
        staged = os.path.join(os.path.dirname(path), f".patchbay-{os.urandom(6).hex()}")
        try:
            if was.link is not None:
                os.symlink(was.link, staged)
                os.rename(staged, path)
            if was.content_status:
                self._restore_content(path, was.content_status, staged)
        finally:
            durable_writes.remove(staged)
        bytecode.drop([path])

    def _restore_content(self, path: str, status: os.stat_result, staged: str) -> None:
        real = os.path.realpath(path) if self._was[path].link is not None else path
        now = os.lstat(real) if os.path.lexists(real) else None
        is_same_file = now is not None and (now.st_dev, now.st_ino) == (status.st_dev, status.st_ino)
        if now and is_same_file and _stamp(now) == _stamp(status) and path not in self._copies:
            durable_writes.grant(real, _access(status))
            return
        content = self.content(path)
        if content is None:
            raise OSError("it is large or compiled, so no copy was kept")
        if (
            now is None
            or not stat.S_ISREG(now.st_mode)
            or now.st_size != len(content)
            or read_regular(real) != content
        ):
            if is_same_file and status.st_nlink > 1:
                # The command wrote through a hard link, into uv's cache. Only the same write mends that.
                with open(real, "wb") as file:
                    file.write(content)
            else:
                staged = os.path.join(os.path.dirname(real), os.path.basename(staged))
                durable_writes.write_durably([durable_writes.NewFile(staged, content, _access(status))])
                os.rename(staged, real)
        durable_writes.grant(real, _access(status))
        os.utime(real, ns=(status.st_atime_ns, status.st_mtime_ns))


def _access(status: os.stat_result) -> durable_writes.Access:
    return durable_writes.Access(stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid)


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns
