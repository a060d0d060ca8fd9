"""Replies that were asked for ahead of the calls that need them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, cast

from patchbay._target.core.install import Install, Snapshot
from patchbay._target.system.safe_reads import is_within
from patchbay._transports.link import EarlyCall


class EarlyAnswers:
    def __init__(self) -> None:
        self._known: list[tuple[Install, EarlyCall, object]] = []

    def add(self, install: Install, question: EarlyCall, answer: object) -> None:
        self._known.append((install, question, answer))

    def to(self, function: Callable[..., object], args: Sequence[Any]) -> list[object]:
        """The reply to this call, as a list of one; or an empty list if the target has to be asked."""
        from patchbay._target.packages import snapshots

        for install, (asked, arguments), answer in self._known:
            if asked is not function or not args or args[0] != install:
                continue
            if list(args[1:]) == arguments:
                return [answer]
            # Paths are guessed before the target is seen, so these two are asked about more than is needed.
            if function is snapshots.existing and set(args[1]) <= set(arguments[0]):
                return [cast("set[str]", answer).intersection(args[1])]
            if function is snapshots.snapshot:
                paths, trees = set(args[1]), args[2] if len(args) > 2 else []
                if _covers(arguments, paths, trees):
                    return [_part_of(cast(Snapshot, answer), paths, trees)]
        return []


def _covers(asked: list[Any], paths: set[str], trees: Sequence[str]) -> bool:
    """Whether the snapshot that was `asked` for ahead can answer for these paths and trees.

    A folder reads differently when a file inside it is asked for too, so that is not the same question.
    """
    extra = {*asked[0], *asked[1]} - {*paths, *trees}
    folders = {path[:index] for path in extra for index, char in enumerate(path) if char == "/"}
    return paths <= set(asked[0]) and set(trees) <= set(asked[1]) and paths.isdisjoint(folders)


def _part_of(whole: Snapshot, paths: set[str], trees: Sequence[str]) -> Snapshot:
    def is_wanted(path: str) -> bool:
        return path in paths or any(is_within(path, tree) for tree in trees)

    files = {path: content for path, content in whole.files.items() if is_wanted(path)}
    unreadable = {path: cause for path, cause in whole.unreadable.items() if is_wanted(path)}
    return Snapshot(
        files=files,
        shipped={path: sha256 for path, sha256 in whole.shipped.items() if is_wanted(path)},
        modified={path: time for path, time in whole.modified.items() if is_wanted(path)},
        unreadable=unreadable,
        packages=whole.packages & {path.partition("/")[0] for path in (*files, *unreadable)},
        executable=tuple(filter(is_wanted, whole.executable)),
    )
