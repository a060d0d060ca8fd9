"""The Linux calls that Python does not wrap."""

from __future__ import annotations

import errno
import os

try:
    import ctypes

    _libc: ctypes.CDLL | None = ctypes.CDLL(None, use_errno=True)
except (ImportError, OSError):  # A Python can be built without ctypes, or linked statically.
    _libc = None

IS_AVAILABLE = _libc is not None


def call(name: str, *args: int | bytes | None, about: str | None = None) -> int:
    """Returns the function's result. Raises OSError, with `about` as the file's name, if it fails."""
    if _libc is None:
        raise OSError(errno.ENOSYS, "this Python has no working ctypes", about or name)
    converted = [ctypes.c_ulong(arg) if isinstance(arg, int) else arg for arg in args]
    result: int = getattr(_libc, name)(*converted)
    if result == -1:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number), about or name)
    return result
