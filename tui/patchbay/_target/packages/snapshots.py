"""Reading an environment's files by logical path. Nothing here writes."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from ..core.errors import PatchbayError
from ..core.install import Install, Snapshot
from ..system.safe_reads import bytes_or_empty, cause_of, read_regular
from ..system.trees import is_folder
from ..system.trees import walk as walk_tree
from .resolver import Package, Packages
from .shipped_digests import shipped_digests, shipped_paths

MAX_TREE_FILES = 200_000


def snapshot(install: Install, paths: list[str], trees: Sequence[str] = ()) -> Snapshot:
    """The files at `paths` and under `trees`. One that cannot be read is in `unreadable`, with the cause."""
    packages = Packages(install)
    taken = Snapshot({}, {}, {}, {}, set())
    wanted = dict.fromkeys(paths)
    for tree in trees:
        try:
            wanted.update(dict.fromkeys(walk(packages.real_path(tree), tree, taken.unreadable)))
        except PatchbayError as error:
            taken.unreadable[tree] = error.title
    by_package: dict[Package, list[str]] = {}
    for path in wanted:
        try:
            real = packages.real_path(path)
        except PatchbayError as error:
            taken.unreadable[path] = error.title
            continue
        by_package.setdefault(packages.of(path), []).append(path)
        _read(path, real, taken)
    for package, its_paths in by_package.items():
        taken.shipped.update(shipped_digests(package, its_paths))
        if os.path.lexists(package.root):
            taken.packages.add(package.name)
    return taken


def _read(path: str, real: str, taken: Snapshot) -> None:
    try:
        content = read_regular(real)
        taken.modified[path] = os.lstat(real).st_mtime
        taken.files[path] = content
    except (FileNotFoundError, NotADirectoryError):
        if os.path.islink(real):
            taken.unreadable[path] = f"it is a link to {os.readlink(real)}, which is gone"
        else:
            taken.files[path] = None
    except OSError as error:
        taken.unreadable[path] = cause_of(error)


def walk(real: str, path: str, unreadable: dict[str, str]) -> Iterator[str]:
    """The logical path of each file at or under one place, less bytecode. No link below it is followed."""
    if not os.path.isdir(real):
        if os.path.lexists(real):
            yield path
        return

    def note(folder: str, error: OSError) -> None:
        unreadable[path + folder[len(real) :]] = cause_of(error)

    count = 0
    for entry in walk_tree(real, lambda entry: entry.name == "__pycache__", note):
        if not is_folder(entry) and not entry.name.endswith((".pyc", ".pyo")):
            count += 1
            yield path + entry.path[len(real) :]
        if count > MAX_TREE_FILES:
            raise PatchbayError(
                f"{real} holds more than {MAX_TREE_FILES:,} files, which no package does.",
                next_step="Move what is not part of the package out of it.",
            )


def existing(install: Install, paths: list[str]) -> set[str]:
    """Those paths that are a file or a folder, or that shipped as one."""
    packages = Packages(install)
    return {path for path in paths if _exists(packages, path)}


def _exists(packages: Packages, path: str) -> bool:
    try:
        if os.path.lexists(packages.real_path(path)):
            return True
    except PatchbayError:
        return False
    package = packages.of(path)
    if not os.path.lexists(package.root):
        return False  # Spares a search of every RECORD for each wrong guess at a prefix.
    shipped, folder = shipped_paths(package), f"{path}/"
    return path in shipped or any(name.startswith(folder) for name in shipped)


def ending_with(install: Install, tail: str) -> list[str]:
    """vLLM's files whose path ends with these whole components."""
    paths = walk(install.package_dir, "vllm", {})
    return sorted(path for path in paths if f"/{path}".endswith(f"/{tail}"))


def mentioning(install: Install, words: list[str]) -> list[str]:
    """vLLM's Python files that may import one of these names. A quick look that errs towards too many."""
    import re

    either = b"|".join(re.escape(word.encode()) for word in words)
    naming = re.compile(rb"\b(?:%b)\b" % either)
    statements = re.compile(rb"(?:from|import) [\w. ,]*(?:\([^)]*\))?")
    found = []
    for path in walk(install.package_dir, "vllm", {}):
        source = bytes_or_empty(install.package_dir + path[len("vllm") :]) if path.endswith(".py") else b""
        if any(word.encode() in source for word in words) and any(
            map(naming.search, statements.findall(source))
        ):
            found.append(path)
    return found
