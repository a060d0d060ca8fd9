"""Reading an environment's files by logical path. Nothing here writes."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Iterator, Sequence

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
    programs = []
    for path in wanted:
        try:
            real = packages.real_path(path)
        except PatchbayError as error:
            taken.unreadable[path] = error.title
            continue
        by_package.setdefault(packages.of(path), []).append(path)
        mode = _read(path, real, taken)
        if mode & stat.S_IXUSR:
            programs.append(path)
        # A patch may put a folder in a file's place; the file is then simply not there.
        elif path in taken.unreadable and _is_real_folder(real) and _holds_any(path, wanted):
            del taken.unreadable[path]
            taken.files[path] = None
    for package, its_paths in by_package.items():
        taken.shipped.update(shipped_digests(package, its_paths))
        if package.exists:
            taken.packages.add(package.name)
    return taken._replace(executable=tuple(sorted(programs)))


def _is_real_folder(real: str) -> bool:
    return os.path.isdir(real) and not os.path.islink(real)


def _holds_any(folder: str, paths: Iterable[str]) -> bool:
    return any(path.startswith(f"{folder}/") for path in paths)


def _read(path: str, real: str, taken: Snapshot) -> int:
    """Reads one file into `taken`. Returns its mode, or 0 if it was not read."""
    try:
        content = read_regular(real)
        status = os.lstat(real)
        mode = (os.stat(real) if stat.S_ISLNK(status.st_mode) else status).st_mode
        taken.modified[path], taken.files[path] = status.st_mtime, content
        return mode
    except (FileNotFoundError, NotADirectoryError):
        if os.path.islink(real):
            taken.unreadable[path] = f"it is a link to {os.readlink(real)}, which is gone"
        else:
            taken.files[path] = None
    except OSError as error:
        taken.unreadable[path] = cause_of(error)
    return 0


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


def recorded_paths(install: Install, paths: list[str]) -> dict[str, str]:
    """Maps each logical path to the path that RECORD would give it."""
    packages = Packages(install)
    return {path: f"{packages.of(path).recorded_as}/{path.partition('/')[2]}" for path in paths}


def ending_with(install: Install, tail: str) -> list[str]:
    """The files whose path ends with these whole components: vLLM's today, and any that a package shipped."""
    from .lookup import shipped_ending_with

    present = (path for path in walk(install.package_dir, "vllm", {}) if f"/{path}".endswith(f"/{tail}"))
    return sorted({*present, *shipped_ending_with(install, tail)})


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
