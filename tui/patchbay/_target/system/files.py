"""The one way to read a file, walk a tree and write durably."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

from ..core.codec import stored

# The one way to read a file. It never hangs on a pipe, and never loads a huge file.

MAX_FILE_BYTES = 512 << 20
KERNEL = ("/dev", "/proc", "/sys")  # folders that hold nobody's files
MAX_METADATA_BYTES = 64 << 20
_PIECE_BYTES = 8192


def open_regular(path: str) -> tuple[int, int]:
    """Opens a plain file, and returns its descriptor and size.

    Anything else raises OSError, whose `strerror` is the cause.
    """
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode):
        os.close(descriptor)
        kind = "a folder" if stat.S_ISDIR(status.st_mode) else "a pipe or a device"
        raise OSError(errno.EINVAL, f"It is {kind}, not a file", path)
    return descriptor, status.st_size


def read_regular(path: str, limit: int = MAX_FILE_BYTES) -> bytes:
    descriptor, size = open_regular(path)
    try:
        # The size is only a guess: a file may grow, and those in /proc claim to be empty.
        pieces, total = [], 0
        while max(size, total) <= limit and (piece := os.read(descriptor, max(size - total, _PIECE_BYTES))):
            pieces.append(piece)
            total += len(piece)
    finally:
        os.close(descriptor)
    if max(size, total) > limit:
        raise OSError(errno.EFBIG, f"It is larger than {limit / 2**20:.0f} MiB", path)
    return b"".join(pieces)


def read_if_present(path: str) -> bytes | None:
    """None if there is no such file. Any other failure raises OSError."""
    try:
        return read_regular(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def names_if_present(folder: str) -> list[str]:
    """Empty if there is no such folder. Any other failure raises OSError."""
    try:
        return sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []


def bytes_or_empty(path: str) -> bytes:
    try:
        return read_regular(path, MAX_METADATA_BYTES)
    except (OSError, ValueError):
        return b""


def text_or_empty(path: str) -> str:
    return bytes_or_empty(path).decode(errors="surrogateescape").removeprefix("\ufeff")


def names_or_empty(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except (OSError, ValueError):
        return []


def is_package(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, "__init__.py"))


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def file_id(path: str) -> tuple[int, int] | None:
    """A file's device and inode, or None.

    They are the same for every link and bind mount that leads to it.
    """
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def modified_at(path: str) -> float | None:
    try:
        return os.lstat(path).st_mtime
    except (OSError, ValueError):
        return None


def cause_of(error: OSError) -> str:
    cause = error.strerror or str(error)
    return cause[:1].lower() + cause[1:]


def path_and_cause(error: OSError) -> str:
    path = error.filename2 or error.filename
    return f"{path}: {error.strerror}" if path else str(error.strerror or error)


def mounts_in(mountinfo: bytes) -> list[tuple[str, str, str]]:
    """Each mount's device, its root on that device, and its mount point."""
    rows = (line.split(" ") for line in os.fsdecode(mountinfo).split("\n") if line)
    return [(row[2], _unescaped(row[3]), _unescaped(row[4])) for row in rows]


def _unescaped(field: str) -> str:
    """Decodes a field of mountinfo, where a space, tab, newline or backslash is an octal escape."""
    start, *escapes = field.split("\\")
    return start + "".join(chr(int(escape[:3], 8)) + escape[3:] for escape in escapes)


# The one way to list a folder's entries and to walk a tree.


def entries_in(folder: str, limit: int | None = None) -> list[os.DirEntry[str]]:
    """A folder's entries, in order of name. With `limit`, only that many are read. Raises OSError."""
    with os.scandir(folder) as entries:
        return sorted(islice(entries, limit), key=attrgetter("name"))


def is_folder(entry: os.DirEntry[str]) -> bool:
    """A link to a folder is not one."""
    return entry.is_dir(follow_symlinks=False)


def walk(
    top: str,
    skip: Callable[[os.DirEntry[str]], bool] | None = None,
    on_error: Callable[[str, OSError], object] | None = None,
) -> Iterator[os.DirEntry[str]]:
    """Everything below `top`, in order of name, each folder just before its contents. No link is followed.

    An entry that `skip` accepts is left out, with all below it. A folder that cannot be listed raises
    OSError, unless `on_error` is there to be told.
    """

    def listed(folder: str) -> list[os.DirEntry[str]]:
        try:
            return entries_in(folder)[::-1]
        except OSError as error:
            if on_error is None:
                raise
            on_error(folder, error)
            return []

    waiting = listed(top)
    while waiting:
        entry = waiting.pop()
        if skip is None or not skip(entry):
            yield entry
            if is_folder(entry):
                waiting += listed(entry.path)


def ignore(folder: str, error: OSError) -> None:
    """An `on_error` for a walk that takes what it can read."""


# Creating and removing files, with their owner and mode, in ways that last through a power cut.

MAX_OPEN_FILES = 128
MAX_DISK_THREADS = 16
_STEPS_WORTH_A_THREAD = 6
_NOT_ALLOWED = (errno.EPERM, errno.EACCES, errno.EINVAL, errno.ENOTSUP, errno.ENOSYS)


@stored("mode uid gid")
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


def remove_all(paths: Iterable[str]) -> None:
    _side_by_side([partial(remove, path) for path in paths])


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
    try:
        os.rename(staged, file.path)
    except OSError:  # As over a mounted file.
        with suppress(OSError):
            os.unlink(staged)
        raise


def overwrite_with(path: str, source: str) -> None:
    """Gives a file the bytes, mode and time of another, and keeps its inode. It is not atomic."""
    content, status = read_regular(source), os.stat(source)
    os.chmod(path, stat.S_IMODE(status.st_mode) | stat.S_IWUSR)
    with _naming(path), open(path, "r+b") as file:
        file.write(content)
        file.truncate()
        os.fchmod(file.fileno(), stat.S_IMODE(status.st_mode))
        os.utime(file.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))
        os.fsync(file.fileno())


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
            _side_by_side([partial(_sync_file, path, descriptor) for path, descriptor in opened.items()])


def sync_folders(folders: Iterable[str]) -> None:
    _side_by_side([partial(_sync_folder, folder) for folder in sorted(set(folders)) if os.path.isdir(folder)])


def _side_by_side(steps: list[Callable[[], None]]) -> None:
    """Runs steps that each wait for the disk, in parallel if there are many, so that they share the wait."""
    threads = min(MAX_DISK_THREADS, len(steps) // _STEPS_WORTH_A_THREAD)
    futures = []
    if threads > 1:
        # A pool refuses work at a container's thread limit, and at exit, when a write may have to roll back.
        with ThreadPoolExecutor(threads) as pool, suppress(RuntimeError):
            for step in steps:
                futures.append(pool.submit(step))
    for future in futures:
        future.result()
    for step in steps[len(futures) :]:
        step()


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
