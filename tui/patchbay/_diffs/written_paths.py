"""What the paths written in a diff say, and the one folder that the whole diff was made in."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import dropwhile
from typing import NamedTuple, Protocol

from patchbay._diffs.file_diff import PACKAGE, SITE_FOLDERS, FileDiff
from patchbay._target.core.hunks import Match
from patchbay._target.core.install import path_problem
from patchbay._target.core.text import first_few

MAX_NAMED = 8

_COMPILED_FOLDERS = frozenset({"csrc", "cmake", "rust"})
_COMPILED_ENDINGS = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".hip", ".rs", "CMakeLists.txt")
REPOSITORY_FOLDERS = frozenset({"tests", "test", "docs", "examples", "docker", "requirements"})
SHARED_FOLDERS = frozenset({"benchmarks", "tools", "scripts"})  # the package may have one of the same name
REPOSITORY_ENDINGS = (".md", ".rst", ".txt", ".toml", ".yaml", ".yml", ".in", ".cfg", ".sh", "Dockerfile")
_REPOSITORY_FILES = frozenset({"setup.py", "use_existing_torch.py", "LICENSE", "DCO"})
_BACKUP_ENDINGS = (".orig", ".bak", ".old", ".new", ".patched", "~")


def as_written(file: FileDiff) -> str:
    return "/".join(spellings_of(file)[0])


def listed(paths: list[str]) -> list[str]:
    unique = [path if path.isprintable() else ascii(path) for path in dict.fromkeys(paths)]
    return first_few(unique, MAX_NAMED)


def spellings_of(file: FileDiff) -> list[list[str]]:
    """The file's old and new names as components, without a/ or b/, the likelier first."""
    sides = [
        _without_parent_steps([part for part in name.split("/") if part not in ("", ".")] or [""])
        for name in (file.new, file.old)
        if name
    ]
    if len(sides) == 2 and len(sides[0]) > 1 and sides[0][0] != sides[1][0] and sides[0][1:] == sides[1][1:]:
        labels = [side[0] for side in sides]
        if ".." not in labels:  # as in `diff -ru vllm.orig vllm`
            return [[PACKAGE, *sides[0][1:]] if PACKAGE in labels else sides[0][1:]]
    sides = [side[1:] if len(side) > 1 and side[0] in ("a", "b") else side for side in sides]
    if file.how or len(sides) == 1:
        return sides
    if sides[0] == sides[1]:
        return sides[:1]
    return sorted(sides, key=lambda side: (side[-1].endswith(_BACKUP_ENDINGS), PACKAGE not in side))


def _without_parent_steps(parts: list[str]) -> list[str]:
    """Cuts a path such as `../old/vllm/a.py` down to `vllm/a.py`.

    `diff -ruN ../old/vllm vllm` names a deleted file only in that way.
    """
    if parts[0] != "..":
        return parts
    rest = list(dropwhile(lambda part: part == "..", parts))
    return rest[rest.index(PACKAGE) :] if ".." not in rest and PACKAGE in rest[:-1] else parts


def explicit_path(parts: list[str]) -> str | None:
    """The logical path, if the components are unambiguous."""
    if ".." in parts:
        return "/".join(parts)  # to be refused by name
    for index in range(len(parts) - 2, -1, -1):
        if parts[index] in SITE_FOLDERS:
            return "/".join(parts[index + 1 :])
    is_in_package = len(parts) > 1 and parts[0] == PACKAGE and PACKAGE not in parts[1:]
    if is_in_package and parts[1] not in REPOSITORY_FOLDERS and parts[1] not in _COMPILED_FOLDERS:
        return "/".join(parts)
    return None


def is_compiled(parts: list[str]) -> bool:
    if not {*REPOSITORY_FOLDERS, *SHARED_FOLDERS}.isdisjoint(parts[:2]):
        return False
    in_sources = not _COMPILED_FOLDERS.isdisjoint(parts[:-1]) and not parts[-1].endswith(".md")
    return in_sources or parts[-1].endswith(_COMPILED_ENDINGS)


def is_repository_only(parts: list[str]) -> bool:
    if len(parts) < 2:
        return all(name in _REPOSITORY_FILES or name.startswith(".") for name in parts)
    return parts[0] in REPOSITORY_FOLDERS or parts[0] in _COMPILED_FOLDERS or parts[0].startswith(".")


def is_left_out(parts: list[str]) -> bool:
    """Whether the path looks like a file that only the repository has, and no wheel."""
    if len(parts) == 1 and parts[0].endswith(REPOSITORY_ENDINGS):
        return True
    return is_repository_only(parts) or parts[0] in SHARED_FOLDERS


# Finds the one folder that a whole diff was made in, when its paths do not start at a package.

MAX_DROPPED = 16  # leading components that may be the author's own folders
MAX_SEARCHES = 12  # each reads every package's list of files


class Names(Protocol):
    """Looks up the files of one environment."""

    def existing(self, paths: list[str]) -> set[str]: ...

    def ending_with(self, tail: str) -> list[str]: ...

    def contents(self, paths: list[str]) -> Mapping[str, bytes | None]: ...


class Root(NamedTuple):
    """Turns a written path into an installed one: drops the leading `dropped`, and prefixes `folder`."""

    dropped: tuple[str, ...]
    folder: str  # ends in a slash; empty for site-packages itself

    def rest(self, parts: list[str]) -> list[str] | None:
        size = len(self.dropped)
        return parts[size:] if len(parts) > size and tuple(parts[:size]) == self.dropped else None

    def path(self, parts: list[str]) -> str:
        return self.folder + "/".join(parts[len(self.dropped) :])


SITE = Root((), "")
IN_VLLM = Root((), f"{PACKAGE}/")


def readings(parts: list[str]) -> list[Root]:
    """The candidate roots for this path that need no search."""
    prefixes = [tuple(parts[:size]) for size in range(1, min(len(parts) - 1, MAX_DROPPED))]
    return [SITE, IN_VLLM, *(Root(prefix, root.folder) for prefix in prefixes for root in (SITE, IN_VLLM))]


def hunks_found(file: FileDiff, content: bytes | None) -> int:
    """Counts the hunks that match this file, whether applied or not."""
    if content is None:
        return -1 if file.new else len(file.hunks)
    hunks = file.hunks if file.new and file.old else [hunk._replace(line=None) for hunk in file.hunks]
    return sum(map(bool, Match(content, hunks).fits))


class RootFinder:
    """Finds the roots under which a diff's files are installed.

    `files` are those that must exist, by their path in the diff. `existing` says which of their candidate
    paths do.
    """

    def __init__(self, files: Mapping[tuple[str, ...], FileDiff], existing: set[str], names: Names) -> None:
        self._files = files
        self._existing = existing
        self._names = names
        self._searches = 0
        # For each file that is found: its possible roots, and whether its name alone speaks for each.
        found = {parts: self._candidates(list(parts)) for parts in files}
        self._found = {parts: roots for parts, roots in found.items() if roots}

    @property
    def package(self) -> str | None:
        """The package other than vLLM that the diff names explicitly, as one from its repository does."""
        named = {parts[0] for parts, roots in self._found.items() if list(roots) == [SITE] and len(parts) > 1}
        return named.pop() if len(named) == 1 else None

    def best(self) -> list[Root]:
        """The equally good roots under which every file is found. Empty if there is none."""
        package = self.package
        voters = {parts: roots for parts, roots in self._found.items() if parts[0] != package}
        shared = [
            root
            for root in next(iter(voters.values()), {})
            if all(root in roots for roots in voters.values())
            and (package is None or root.folder.startswith(f"{package}/"))
        ]
        # `overlay/` before `vllm/x.py`, and `overlay/vllm/` before `x.py`, are the same reading.
        first = list(next(iter(voters), ()))
        shared = list({root.path(first): root for root in reversed(shared)}.values())
        sure = {root for root in shared if package or any(roots[root] for roots in voters.values())}
        if len(shared) == len(sure) <= 1:
            return shared
        contents = self._names.contents([root.path(list(parts)) for root in shared for parts in voters])
        scores = {
            root: sum(
                hunks_found(self._files[parts], contents.get(root.path(list(parts)))) for parts in voters
            )
            for root in shared
        }
        ranks = {root: (scores[root], root in sure) for root in shared if root in sure or scores[root] > 0}
        return [root for root, rank in ranks.items() if rank == max(ranks.values())]

    def _candidates(self, parts: list[str]) -> dict[Root, bool]:
        tail = "/".join(parts)
        if path_problem(tail):
            return {}
        is_a_known_folder = parts[0] in self._existing or f"{PACKAGE}/{parts[0]}" in self._existing
        roots = {
            root: not (root.dropped and root.folder)
            for root in readings(parts)
            if root.path(parts) in self._existing
            and not (root.dropped and is_a_known_folder and parts[0] != PACKAGE)
        }
        if roots and len(parts) > 1:
            return roots
        self._searches += 1
        if self._searches > MAX_SEARCHES:
            return {}
        for path in self._names.ending_with(tail):
            is_in_vllm = path.startswith(f"{PACKAGE}/") and parts[0] not in self._existing
            is_sure = is_in_vllm or (len(parts) > 1 and not is_a_known_folder)
            roots.setdefault(Root((), path.removesuffix(tail)), is_sure)
        return roots


# Finds the folder for a diff that only adds files, where no installed file can show it.

FLASHINFER = "flashinfer"
_SOURCES = f"{FLASHINFER}/data/"  # holds its repository's csrc/ and include/


def is_for_flashinfer(files: list[FileDiff], names: Names) -> bool:
    """Whether a diff that only adds files adds them to FlashInfer's compiled sources.

    The files must name FlashInfer, or at least not vLLM, since vLLM's repository has a csrc/ too.
    """
    written = [spellings_of(file)[0] for file in files]
    sources = [parts for parts in written if is_compiled(parts) and parts[0] != FLASHINFER]
    if not sources or any(len(parts) < 2 for parts in sources):
        return False
    text = b"".join(hunk.new for file in files for hunk in file.hunks).lower()
    says_so = any(FLASHINFER in parts for parts in written)
    if not says_so and PACKAGE.encode() in text:
        return False
    # A folder that FlashInfer lacks is more likely vLLM's.
    depth = 1 if says_so or FLASHINFER.encode() in text else -1
    folders = {_SOURCES + "/".join(parts[:depth]) for parts in sources}
    return names.existing(sorted(folders)) == folders


def parent_folders(written: list[list[str]], names: Names) -> list[Root]:
    """The installed folders that contain the new files' subpackage. vLLM's own are preferred."""
    if any(parts[1:] == ["__init__.py"] for parts in written):
        return []  # The diff brings a package of its own.
    tops = {
        parts[0] for parts in written if len(parts) > 1 and not is_left_out(parts) and not is_compiled(parts)
    }
    if not tops:
        return []
    tail = f"{min(tops)}/__init__.py"
    roots = [Root((), path.removesuffix(tail)) for path in names.ending_with(tail)]
    return [root for root in roots if root.folder.startswith(f"{PACKAGE}/")] or roots
