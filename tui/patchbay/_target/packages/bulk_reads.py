"""Reads and searches whole packages, in pieces that a link can carry. Nothing here writes."""

from __future__ import annotations

import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple

from ..core.errors import PatchbayError
from ..core.install import NOT_SHIPPED, Install, digest
from ..core.python_source import has_word
from ..system.files import bytes_or_empty, cause_of, open_regular
from .resolver import Packages
from .snapshots import shipped_digests, walk

BATCH_BYTES = 8 << 20


class ListedFile(NamedTuple):
    path: str
    size: int
    executable: bool


class Piece(NamedTuple):
    path: str
    offset: int
    size: int


def listing(install: Install, places: list[str]) -> list[ListedFile]:
    """Lists every file at or under these logical paths, except bytecode. A link counts as its target."""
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


def batches(sizes: dict[str, int]) -> Iterator[list[Piece]]:
    """Cuts files of these sizes into pieces, and groups them for one call each. An empty file is a piece."""
    batch: list[Piece] = []
    total = 0
    for path, size in sizes.items():
        for offset in range(0, size or 1, BATCH_BYTES):
            batch.append(Piece(path, offset, min(BATCH_BYTES, size - offset)))
            total += batch[-1].size
            if total >= BATCH_BYTES:
                yield batch
                batch, total = [], 0
    if batch:
        yield batch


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
        try:
            found[path] = digest_of(packages.real_path(path))
        except OSError as error:
            raise _unreadable(path, cause_of(error)) from error
    return found


def digest_of(real: str) -> str:
    hashed = hashlib.sha256()
    with open(open_regular(real)[0], "rb") as file:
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


# Finds the files of a package that hold some text.


def python_files(install: Install, package: str) -> list[str]:
    paths = walk(Packages(install).real_path(package), package, {})
    return sorted(path for path in paths if path.endswith((".py", ".pyi")))


def python_files_with(install: Install, package: str, text: bytes) -> list[str]:
    return [path for path, source in _sources(install, package) if text in source]


def absent_words(install: Install, package: str, words: list[str]) -> list[str]:
    """Those of the words that are in none of a package's Python files."""
    for _, source in _sources(install, package):
        words = [word for word in words if not has_word(source, word)]
        if not words:
            break
    return words


def _sources(install: Install, package: str) -> Iterator[tuple[str, bytes]]:
    root = Packages(install).real_path(package)
    paths = (path for path in python_files(install, package) if path.endswith(".py"))
    return ((path, bytes_or_empty(root + path[len(package) :])) for path in paths)


def edited_sources(install: Install) -> list[str]:
    """vLLM's Python files that differ from what was shipped, as far as that is known."""
    found = {path: digest(source) for path, source in _sources(install, "vllm")}
    shipped = shipped_digests(Packages(install).of("vllm"), list(found))
    return [path for path, now in found.items() if shipped.get(path) not in (None, NOT_SHIPPED, now)]
