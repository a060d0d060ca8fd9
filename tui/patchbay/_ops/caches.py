"""Keeps vLLM's caches in step with the files, on every node of a write."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

from patchbay._ops.environments import Environment, on_all, require_writable
from patchbay._ops.parallel import attempt_each
from patchbay._ops.shell_commands import as_root
from patchbay._target.caches import invalidation
from patchbay._target.caches.cache_status import is_switched_off
from patchbay._target.caches.outcomes import CacheMoves
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.hints import Hint, Message

MovesByNode = dict[Environment, list[CacheMoves]]


@contextmanager
def caches_left_alone() -> Iterator[None]:
    """Turns off the handling of vLLM's caches inside the block.

    It is for an environment that no server will run from, such as the demo's.
    """
    earlier = os.environ.get("PATCHBAY_CACHES", "")
    os.environ["PATCHBAY_CACHES"] = "off"
    try:
        yield
    finally:
        os.environ["PATCHBAY_CACHES"] = earlier


def set_aside(environments: Sequence[Environment], roots: Sequence[str] = ()) -> list[list[CacheMoves]]:
    """Moves aside everything in the environments' caches that could hold old code.

    `roots` are caches to add to those found.
    """
    require_writable(environments)
    if is_switched_off():
        raise PatchbayError(
            "vLLM's cache is left alone in the demo, and while PATCHBAY_CACHES is off.",
            next_step="Open a real environment, or unset that variable.",
        )
    return on_all(
        lambda each: each.link.call(invalidation.set_all_aside, each.install, list(roots)), environments
    )


class CacheKeeper:
    """Updates vLLM's caches around one write.

    It never raises: a cache that cannot be moved does not undo a write.
    """

    def __init__(self, paths: Mapping[Environment, list[str]], keep: bool) -> None:
        self._paths = {} if is_switched_off() else paths
        self._keep = keep
        self.moves: MovesByNode = {}
        self.warnings: dict[Environment, list[Message]] = {}

    def before_change(self) -> None:
        if not self._keep:
            self._on_each(lambda node, paths: node.link.call(invalidation.before_write, node.install, paths))

    def after_change(self) -> None:
        def follow(node: Environment, paths: list[str]) -> None:
            self.moves[node] = node.link.call(invalidation.after_write, node.install, paths, keep=self._keep)

        self.moves = {}
        self.warnings = {
            node: [
                f"vLLM's cache was not checked, so the next start may run the old code. {error.title}",
                Hint("Set it aside", "caches", flags=("--set-aside",), scope=node.options),
            ]
            for node, error in self._on_each(follow).items()
        }

    def problems(self) -> list[Message]:
        """What could not be done, for a write that has no report of its own."""
        from patchbay._target.caches.wording import what_is_stuck

        stuck = [
            what_is_stuck(each, partial(as_root, node.link))
            for node, moves in self.moves.items()
            for each in moves
        ]
        return [*filter(None, stuck), *(line for lines in self.warnings.values() for line in lines)]

    def _on_each(self, work: Callable[[Environment, list[str]], None]) -> dict[Environment, PatchbayError]:
        results = attempt_each(lambda node: work(node, self._paths[node]), list(self._paths))
        return {node: error for node, error in zip(self._paths, results, strict=True) if error}
