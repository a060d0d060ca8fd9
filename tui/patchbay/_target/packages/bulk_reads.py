"""Reads and searches whole packages, in pieces that a link can carry. Nothing here writes."""

from __future__ import annotations

import hashlib
import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, NamedTuple

from ..core.errors import PatchbayError
from ..core.install import NOT_SHIPPED, Install, digest, path_problem
from ..core.python_source import has_word
from ..discovery import install_finder
from ..store import history
from ..system.files import bytes_or_empty, cause_of, names_or_empty, open_regular, read_regular, text_or_empty
from .resolver import Packages
from .snapshots import git_contents, shipped_digests, walk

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


# Finds copies of files on this machine, by their digests. Nothing here writes.
#
# `wanted` is always a digest for each logical path, and the result has only the paths that were found.


def in_install(install: Install, wanted: dict[str, str]) -> dict[str, bytes]:
    """Looks for the files in the install's history, in place, in backups beside them, and in git's HEAD."""
    stored = history.stored(install, sorted(set(wanted.values())))
    found = {path: stored[sha256] for path, sha256 in wanted.items() if sha256 in stored}
    packages = Packages(install)
    for path in wanted.keys() - found.keys():
        with suppress(PatchbayError):  # a path that leads out of its package
            found.update(_first(path, wanted[path], _with_backups(packages.real_path(path))))
    committed = git_contents(install, [path for path in wanted if path not in found])
    found.update(
        {path: content for path, content in committed.items() if digest(content) == wanted.get(path)}
    )
    return found


def in_uv_cache(wanted: dict[str, str]) -> dict[str, bytes]:
    """Looks for the files in the unpacked wheels of uv's cache.

    A file there may be a hard link to the edited one.
    """
    wheels = [
        f"{cache}/{bucket}/{name}"
        for cache in _uv_caches()
        for bucket in names_or_empty(cache)
        if bucket.startswith("archive-v")
        for name in names_or_empty(f"{cache}/{bucket}")
    ]
    tops = {path.partition("/")[0] for path in wanted}
    holders = {top: [wheel for wheel in wheels if os.path.exists(f"{wheel}/{top}")] for top in tops}
    found: dict[str, bytes] = {}
    for path, sha256 in wanted.items():
        if not path_problem(path):
            found.update(
                _first(path, sha256, (f"{wheel}/{path}" for wheel in holders[path.partition("/")[0]]))
            )
    return found


def in_other_installs(wanted: dict[str, str], besides: str | None) -> dict[str, bytes]:
    """Looks for the files in every environment in the usual places, except the site folder `besides`."""
    found: dict[str, bytes] = {}
    for install in install_finder.discover().installs:
        rest = {path: sha256 for path, sha256 in wanted.items() if path not in found}
        if rest and install.site_packages != besides:
            with suppress(PatchbayError, OSError):
                found.update(in_install(install, rest))
    return found


def _with_backups(real: str) -> Iterator[str]:
    """The file, then such neighbours as a.py.orig, a.py.bak-0612, a.py~, .a.py.bak, a.bak and a_orig.py."""
    yield real
    folder, name = os.path.split(real)
    stem = os.path.splitext(name)[0]
    yield from (f"{folder}/{other}" for other in names_or_empty(folder) if stem in other and other != name)


def _first(path: str, sha256: str, candidates: Iterable[str]) -> dict[str, bytes]:
    for candidate in candidates:
        with suppress(OSError):
            content = read_regular(candidate)
            if digest(content) == sha256:
                return {path: content}
    return {}


def _uv_caches() -> list[str]:
    home, variable = os.path.expanduser("~"), os.environ.get
    user_settings = f"{variable('XDG_CONFIG_HOME') or home + '/.config'}/uv/uv.toml"
    settings = "\n".join(map(text_or_empty, [user_settings, "/etc/uv/uv.toml"]))
    configured = re.findall(r"""(?m)^\s*cache-dir\s*=\s*["']([^"']+)""", settings)
    usual = f"{variable('XDG_CACHE_HOME') or home + '/.cache'}/uv"
    return list(dict.fromkeys(filter(None, [variable("UV_CACHE_DIR"), *configured, usual])))
