"""Asks each remote target for all that `status` will read, while the login is still under way.

The paths are a guess, made from the catalog alone. A wrong guess costs a round trip and nothing else.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from patchbay._catalog.catalog import Catalog
from patchbay._edits.edit import Files
from patchbay._ops.environments import Scope
from patchbay._planning.state.bound_patch import gather
from patchbay._target.caches import cache_status
from patchbay._target.packages import snapshots
from patchbay._target.store import history
from patchbay._transports.link import EarlyCall


@contextmanager
def reading_ahead(scope: Scope) -> Iterator[Catalog]:
    """Sends the questions of `status` to the remote targets early, and yields the catalog.

    Do not write inside the block: targets are seen there as they were at its start.
    """
    links = [link for link in map(scope.link, scope.on) if not link.is_local]
    scope.open()
    catalog = scope.catalog()
    questions = _questions(catalog) if links else []
    with ExitStack() as stack:
        for link in links:
            scan = [] if link.is_image else [EarlyCall(cache_status.look_at, [[]])]
            stack.enter_context(link.asking_ahead(questions + scan))
        yield catalog


def _questions(catalog: Catalog) -> list[EarlyCall]:
    guess = _GuessedLayout()
    patches = gather(catalog, {}, guess)
    maybe_files = {path for path in guess.asked if path.startswith("vllm/") and "." in path}
    return [
        EarlyCall(history.ledger, []),
        EarlyCall(snapshots.existing, [sorted(guess.asked)]),
        *(EarlyCall(snapshots.ending_with, [tail]) for tail in sorted(guess.tails)),
        EarlyCall(snapshots.snapshot, [sorted(maybe_files.union(patches.paths())), patches.trees()]),
    ]


class _GuessedLayout:
    """Takes every path inside vLLM to exist, and notes what it is asked."""

    def __init__(self) -> None:
        self.asked: set[str] = set()
        self.tails: set[str] = set()

    def existing(self, paths: list[str]) -> set[str]:
        self.asked.update(paths)
        return {path for path in paths if path.startswith("vllm/") and not path.startswith("vllm/vllm")}

    def ending_with(self, tail: str) -> list[str]:
        self.tails.add(tail)
        return []

    def contents(self, paths: list[str]) -> Files:
        self.asked.update(paths)
        return dict.fromkeys(paths)
