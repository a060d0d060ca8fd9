"""Finds the one folder that a whole diff was made in, when its paths do not start at a package."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

from patchbay._diffs.file_diff import FileDiff
from patchbay._diffs.file_names import PACKAGE
from patchbay._target.core.hunks import Match
from patchbay._target.core.named_tuple import NamedTuple
from patchbay._target.core.paths import path_problem

MAX_DROPPED = 16  # leading components that may be the author's own folders
MAX_SEARCHES = 12  # each reads every package's list of files


class Names(Protocol):
    """What an environment can say of its files."""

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
    """The roots that can be tried without a search."""
    prefixes = [tuple(parts[:size]) for size in range(1, min(len(parts) - 1, MAX_DROPPED))]
    return [SITE, IN_VLLM, *(Root(prefix, root.folder) for prefix in prefixes for root in (SITE, IN_VLLM))]


def hunks_found(file: FileDiff, content: bytes | None) -> int:
    """How many of the hunks are in this file, in either form."""
    if content is None:
        return -1 if file.new else len(file.hunks)
    hunks = file.hunks if file.new and file.old else [hunk._replace(line=None) for hunk in file.hunks]
    return sum(map(bool, Match(content, hunks).fits))


class RootFinder:
    """Finds the roots under which a diff's files are installed.

    `files` are those that must be installed, by their written path. `existing` covers their readings.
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
        """Another package that the diff names outright, as a diff from its repository does."""
        named = {parts[0] for parts, roots in self._found.items() if list(roots) == [SITE] and len(parts) > 1}
        return named.pop() if len(named) == 1 else None

    def best(self) -> list[Root]:
        """The roots that explain every file equally well. Empty if no root explains them all."""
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
