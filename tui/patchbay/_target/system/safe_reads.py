"""The one way to read a file. It never hangs on a pipe, and never loads a huge file."""

from __future__ import annotations

import errno
import os
import stat

MAX_FILE_BYTES = 512 << 20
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
    return start + "".join(chr(int(each[:3], 8)) + each[3:] for each in escapes)
