"""Plans going back to an entry of the history, as one write that can itself be undone."""

from __future__ import annotations

from collections.abc import Sequence

from patchbay._ops import history
from patchbay._ops.environments import Environment, on_all
from patchbay._ops.write.proposal import Write
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.requests import HistoryEntry
from patchbay._target.store.rewind import rewind_request


def propose_rewind(environments: Sequence[Environment], entry: HistoryEntry) -> list[Write]:
    """Plans taking every node back to `entry`. Refuses if a node took no part in that write."""

    def plan(environment: Environment) -> Write:
        link, install = environment
        number = entry.number
        if len(environments) > 1:
            shares = [
                each for each in history.entries(environment) if each == entry or _same_write(each, entry)
            ]
            if not shares:
                raise PatchbayError(
                    f"This node took no part in '{entry.summary}', so it has no such point to go back to.",
                    next_step="Choose a write that reached every node, or open one node alone.",
                )
            number = shares[-1].number
        return Write(environment, link.call(rewind_request, install, number))

    return on_all(plan, environments)


def _same_write(one: HistoryEntry, other: HistoryEntry) -> bool:
    return bool(one.group) and one.group == other.group
