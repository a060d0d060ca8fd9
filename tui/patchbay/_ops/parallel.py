"""The same work on several targets at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from patchbay._target.core.errors import PatchbayError

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_THREADS = 32


def attempt_each(
    work: Callable[[Item], Result], items: Sequence[Item], stop: Callable[[], None] | None = None
) -> list[Result | PatchbayError]:
    """Runs `work` on the items in parallel, and returns each one's result or PatchbayError, in order.

    It waits for all to end. On Ctrl-C it calls `stop`, to make them end sooner.
    """

    def attempt(item: Item) -> Result | PatchbayError:
        try:
            return work(item)
        except PatchbayError as error:
            return error

    if len(items) < 2:
        return [attempt(item) for item in items]
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(min(len(items), MAX_THREADS)) as pool:
        try:
            return list(pool.map(attempt, items))
        except KeyboardInterrupt:
            if stop:
                stop()
            raise
