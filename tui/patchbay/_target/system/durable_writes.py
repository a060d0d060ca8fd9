"""Creating and removing files, with their owner and mode, in ways that last through a power cut."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from ..core.named_tuple import NamedTuple

MAX_OPEN_FILES = 128
MAX_SYNC_THREADS = 16
_SYNCS_WORTH_A_THREAD = 6
_NOT_ALLOWED = (errno.EPERM, errno.EACCES, errno.EINVAL, errno.ENOTSUP, errno.ENOSYS)


class Access(NamedTuple):
    mode: int
    uid: int
    gid: int


class NewFile(NamedTuple):
    path: str
    content: bytes
    access: Access
    replaces: str | None = None  # the file whose owner and extended attributes it has to keep


def access_of(path: str) -> Access:
    """A file's mode and owner. A symlink has its own owner, and the mode of what it points to."""
    own = os.lstat(path)
    mode = os.stat(path).st_mode if os.path.exists(path) else 0o644
    return Access(stat.S_IMODE(mode), own.st_uid, own.st_gid)


def file_access_in(folder: str) -> Access:
    status = os.stat(folder)
    return Access(0o644, status.st_uid, status.st_gid)


def folder_access_in(folder: str) -> Access:
    """The access for a new subfolder: readable by all, and writable by whoever may write to `folder`."""
    status = os.stat(folder)
    return Access(stat.S_IMODE(status.st_mode) | 0o755, status.st_uid, status.st_gid)


def remove(path: str) -> None:
    if os.path.lexists(path):
        with suppress(FileNotFoundError):
            os.unlink(path)


def remove_if_empty(folder: str) -> None:
    if os.path.isdir(folder) and not os.path.islink(folder) and not os.listdir(folder):
        os.rmdir(folder)


def create_file(path: str, content: bytes, mode: int | None = None) -> None:
    """Creates a file and its folders, with no fsync. It must be new, so no link is ever written through."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "xb") as file:
        file.write(content)
        if mode is not None:
            os.fchmod(file.fileno(), mode)


def replace_file(path: str, content: bytes, mode: int | None = None, sync: bool = False) -> None:
    """Creates or replaces one of Patchbay's own files, so that a reader finds all of it or the old one."""
    staged = os.path.join(os.path.dirname(path), f".{os.urandom(6).hex()}.new")
    try:
        create_file(staged, content, mode)
        if sync:
            with open(staged, "rb") as file:
                os.fsync(file.fileno())
        os.replace(staged, path)
    finally:
        with suppress(OSError):
            os.unlink(staged)


def replace_durably(file: NewFile) -> None:
    """As `replace_file`, for a file on a target, which has an owner."""
    staged = f"{file.path}.new"
    remove(staged)
    write_durably([file._replace(path=staged)])
    os.rename(staged, file.path)


def make_folder(folder: str, access: Access) -> None:
    os.mkdir(folder, access.mode)
    grant(folder, access)


def grant(target: str | int, access: Access, owner_required: bool = False) -> None:
    status = os.stat(target)
    if status.st_uid != access.uid:
        try:
            os.chown(target, access.uid, -1)
        except OSError as error:
            if owner_required or error.errno not in _NOT_ALLOWED:
                raise
    if status.st_gid != access.gid:
        try:
            os.chown(target, -1, access.gid)
        except OSError as error:
            _raise_unless_not_allowed(error)
    # After chown, which clears the set-id bits.
    if stat.S_IMODE(os.stat(target).st_mode) != access.mode:
        os.chmod(target, access.mode)


def write_durably(files: list[NewFile]) -> None:
    """Create and fsync each file. Their names last only once their folders are synced."""
    for start in range(0, len(files), MAX_OPEN_FILES):
        with ExitStack() as closing:
            opened = {}
            for file in files[start : start + MAX_OPEN_FILES]:
                descriptor = os.open(
                    file.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, file.access.mode & 0o777
                )
                closing.callback(os.close, descriptor)
                with _naming(file.path):
                    _fill(descriptor, file)
                opened[file.path] = descriptor
            _together([partial(_sync_file, *item) for item in opened.items()])


def sync_folders(folders: Iterable[str]) -> None:
    _together([partial(_sync_folder, folder) for folder in sorted(set(folders)) if os.path.isdir(folder)])


@contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from error


def _sync_file(path: str, descriptor: int) -> None:
    with _naming(path):
        os.fsync(descriptor)


def _sync_folder(folder: str) -> None:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        _sync_file(folder, descriptor)
    except OSError as error:
        # Some network and FUSE file systems have no fsync for folders.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)


def _together(syncs: list[Callable[[], None]]) -> None:
    """Runs the fsyncs in several threads, if there are enough of them.

    Each fsync waits for the device to flush its cache, and those that wait together share one flush.
    """
    from .threads import run_together

    run_together(syncs, threads=min(MAX_SYNC_THREADS, len(syncs) // _SYNCS_WORTH_A_THREAD))


def _fill(descriptor: int, file: NewFile) -> None:
    rest = memoryview(file.content)
    while rest:
        rest = rest[os.write(descriptor, rest) :]
    grant(descriptor, file.access, owner_required=file.replaces is not None)
    if file.replaces is not None and hasattr(os, "listxattr"):
        _copy_extended_attributes(file.replaces, descriptor)
    if hasattr(os, "posix_fadvise"):
        # Starts the write-out now, so that the fsyncs of a batch share one commit of the file system.
        with suppress(OSError):
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def _copy_extended_attributes(source: str, descriptor: int) -> None:
    """Copies the extended attributes that we may. ACLs and SELinux labels decide who can read a file."""
    try:
        names = os.listxattr(source)
    except OSError as error:
        _raise_unless_not_allowed(error)
        return
    for name in names:
        if name in ("security.ima", "security.evm"):  # Signatures of the old bytes.
            continue
        try:
            os.setxattr(descriptor, name, os.getxattr(source, name))
        except OSError as error:
            _raise_unless_not_allowed(error)


def _raise_unless_not_allowed(error: OSError) -> None:
    if error.errno not in _NOT_ALLOWED:
        raise error
