"""One writer at a time. The lock is on the site-packages folder itself, so taking it writes nothing."""

from __future__ import annotations

import fcntl
import os
import time

from ..core.errors import PatchbayError
from ..system import files

MAX_WAIT_SECONDS = 30.0
_RETRY_SECONDS = 0.01


def acquire(site_packages: str) -> int:
    """A descriptor that holds the lock until it is closed, or its process ends."""
    try:
        descriptor = os.open(site_packages, os.O_RDONLY | os.O_DIRECTORY)
        try:
            _wait(descriptor, site_packages)
        except BaseException:
            os.close(descriptor)
            raise
    except OSError as error:
        raise PatchbayError(
            f"{site_packages} cannot be locked, so nothing was written.",
            [files.path_and_cause(error)],
            "Check that the folder is there, on a file system that has flock.",
        ) from error
    return descriptor


def is_held(site_packages: str) -> bool:
    descriptor = os.open(site_packages, os.O_RDONLY | os.O_DIRECTORY)
    try:
        return not try_to_take(descriptor, fcntl.LOCK_SH)
    finally:
        os.close(descriptor)


def try_to_take(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _wait(descriptor: int, site_packages: str) -> None:
    deadline = time.monotonic() + MAX_WAIT_SECONDS
    while not try_to_take(descriptor, fcntl.LOCK_EX):
        if time.monotonic() > deadline:
            raise PatchbayError(
                "Another write is under way, so nothing was written.",
                [f"{_holder(descriptor)} still locks {site_packages} after {MAX_WAIT_SECONDS:g} s."],
                "Try again when it has finished. The lock ends with that process.",
            )
        time.sleep(_RETRY_SECONDS)


def _holder(descriptor: int) -> str:
    inode = f":{os.fstat(descriptor).st_ino}"
    for line in (files.read_if_present("/proc/locks") or b"").decode().splitlines():
        fields = line.split()
        if fields[1:2] == ["FLOCK"] and fields[5].endswith(inode) and int(fields[4]) > 0:
            return f"Process {fields[4]}"
    return "Another process"
