"""Reads whole packages out of an environment, in pieces that a link can carry. Nothing here writes."""

from __future__ import annotations

import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from ..core.errors import PatchbayError
from ..core.install import Install
from ..core.named_tuple import NamedTuple
from ..system.safe_reads import cause_of, open_regular
from .resolver import Packages
from .snapshots import walk


class ListedFile(NamedTuple):
    path: str
    size: int
    executable: bool


class Piece(NamedTuple):
    path: str
    offset: int
    size: int


def listing(install: Install, places: list[str]) -> list[ListedFile]:
    """Every file at or under these logical paths, but bytecode. A link counts as what it leads to."""
    packages = Packages(install)
    unreadable: dict[str, str] = {}
    paths = {path for place in places for path in walk(packages.real_path(place), place, unreadable)}
    for path, cause in unreadable.items():
        raise _unreadable(path, cause)
    listed = []
    for path in sorted(paths):
        with _opened(packages, path) as file:
            status = os.fstat(file.fileno())
        listed.append(ListedFile(path, status.st_size, bool(status.st_mode & stat.S_IXUSR)))
    return listed


def read_pieces(install: Install, pieces: list[Piece]) -> list[bytes]:
    packages = Packages(install)
    contents = []
    for path, offset, size in pieces:
        with _opened(packages, path) as file:
            file.seek(offset)
            contents.append(file.read(size))
        if len(contents[-1]) != size:
            raise _unreadable(path, "it changed while it was being read")
    return contents


def digests(install: Install, paths: list[str]) -> dict[str, str]:
    packages = Packages(install)
    found = {}
    for path in paths:
        with _opened(packages, path) as file:
            found[path] = digest_of(file)
    return found


def digest_of(file: BinaryIO) -> str:
    hashed = hashlib.sha256()
    while chunk := file.read(1 << 20):
        hashed.update(chunk)
    return hashed.hexdigest()


def mount_points(install: Install, paths: list[str]) -> dict[str, str]:
    """Where to mount these paths: the real path of each, or of its outermost folder that does not exist yet.

    One mount then serves all the files in a new folder.
    """
    packages = Packages(install)
    points = {}
    for path in paths:
        while "/" in path and not os.path.lexists(packages.real_path(os.path.dirname(path))):
            path = os.path.dirname(path)
        points[path] = packages.real_path(path)
    return points


@contextmanager
def _opened(packages: Packages, path: str) -> Iterator[BinaryIO]:
    try:
        with open(open_regular(packages.real_path(path))[0], "rb") as file:
            yield file
    except OSError as error:
        raise _unreadable(path, cause_of(error)) from error


def _unreadable(path: str, cause: str) -> PatchbayError:
    return PatchbayError(f"Cannot read {path}: {cause}.", next_step="Put that right, then try again.")
