"""The lasting history: reading it, and stepping back and forth through it."""

from __future__ import annotations

from collections.abc import Sequence

from patchbay._ops.environments import Environment, on_all
from patchbay._ops.write.nodes import RECENT_ENTRIES
from patchbay._ops.write.proposal import Write
from patchbay._planning.comparison import Comparison
from patchbay._target.core.requests import HistoryEntry, Ledger
from patchbay._target.store import history


def read_ledgers(environments: Sequence[Environment]) -> list[Ledger]:
    return on_all(lambda each: each.link.call(history.ledger, each.install), environments)


def entries(environment: Environment, limit: int | None = None) -> list[HistoryEntry]:
    """The newest first."""
    return environment.link.call(history.entries, environment.install, limit)


def comparisons(environment: Environment, entry: HistoryEntry) -> list[Comparison]:
    """What a past transaction changed, as far as the store has the bytes."""
    digests = sorted({name for _, *names in entry.files for name in names if name})
    stored = environment.link.call(history.stored, environment.install, digests)
    return [
        Comparison(path, stored.get(before), stored.get(after))
        for path, before, after in entry.files
        if all(not name or name in stored for name in (before, after))
    ]


def propose_undo(environments: Sequence[Environment]) -> list[Write]:
    """Steps back over the latest write, on each node that took part in it."""
    return _step(environments, undo=True)


def propose_redo(environments: Sequence[Environment]) -> list[Write]:
    return _step(environments, undo=False)


def _step(environments: Sequence[Environment], undo: bool) -> list[Write]:
    build = history.undo_request if undo else history.redo_request
    nodes = _taking_part(environments, undo) if len(environments) > 1 else environments
    return on_all(lambda each: Write(each, each.link.call(build, each.install)), nodes)


def _taking_part(environments: Sequence[Environment], undo: bool) -> Sequence[Environment]:
    ledgers = read_ledgers(environments)
    nexts = {
        environment: entry
        for environment, ledger in zip(environments, ledgers, strict=True)
        if (entry := ledger.next_undo if undo else ledger.next_redo)
    }
    if not nexts:
        return environments
    candidates = list(nexts.values())
    if len({entry.group for entry in candidates}) > 1:
        # Nodes' clocks differ, so their histories decide first: a write waits its turn on every node.
        waiting = {
            entry.group
            for top, past in zip(
                candidates, on_all(lambda each: entries(each, RECENT_ENTRIES), list(nexts)), strict=True
            )
            for entry in past
            if (entry.number < top.number if undo else entry.number > top.number)
        }
        candidates = [entry for entry in candidates if entry.group not in waiting] or candidates
    chosen = (max if undo else min)(candidates, key=lambda entry: entry.time)
    return [environment for environment, entry in nexts.items() if entry.group == chosen.group]
