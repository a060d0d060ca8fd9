"""Reads the history, and plans an undo or a redo on all the nodes of a write or on none."""

from __future__ import annotations

from collections.abc import Sequence

from patchbay._ops.environments import Environment, on_all
from patchbay._ops.write.nodes import RECENT_ENTRIES
from patchbay._ops.write.proposal import Write
from patchbay._planning.comparison import Comparison
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.hints import Hint, Message
from patchbay._target.core.requests import HistoryEntry, Ledger
from patchbay._target.store import history


def read_ledgers(environments: Sequence[Environment]) -> list[Ledger]:
    return on_all(lambda each: each.link.call(history.ledger, each.install), environments)


def entries(environment: Environment, limit: int | None = None) -> list[HistoryEntry]:
    """The environment's history entries, the newest first."""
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


def propose_undo(environments: Sequence[Environment], force: bool = False) -> list[Write]:
    """Plans undoing the latest write, on each node that took part in it."""
    return _step(environments, undo=True, force=force)


def propose_redo(environments: Sequence[Environment], force: bool = False) -> list[Write]:
    return _step(environments, undo=False, force=force)


def _step(environments: Sequence[Environment], undo: bool, force: bool) -> list[Write]:
    def plan(node: Environment) -> Write:
        link, install = node
        request = link.call(history.undo_request if undo else history.redo_request, install, force)
        return Write(
            node, request, tuple(link.call(history.overwritten_edits, install, request) if force else ())
        )

    ledgers = dict(zip(environments, read_ledgers(environments), strict=True))
    nexts = {
        environment: entry
        for environment, ledger in ledgers.items()
        if (entry := ledger.next_undo if undo else ledger.next_redo)
    }
    if not nexts:  # Each says why not.
        return on_all(plan, environments)
    chosen = _next_of_all(nexts, undo)
    nodes = [environment for environment, entry in nexts.items() if entry.group == chosen.group]
    warnings = _require_whole(environments, nodes, chosen, undo) if chosen.group else []
    nodes += _made_one_by_one(nexts, nodes)
    writes = on_all(plan, nodes)
    if any(write.request.steps != nexts[write.environment].number for write in writes):
        raise PatchbayError(
            "Another write finished meanwhile, so nothing was written.",
            next_step=Hint("See what it did", "log"),
        )
    return [*writes[:-1], writes[-1]._replace(notes=(*writes[-1].notes, *warnings))]


def _made_one_by_one(nexts: dict[Environment, HistoryEntry], ready: list[Environment]) -> list[Environment]:
    """The further nodes that were given the same change, each by a command of its own."""

    def change(node: Environment) -> object:
        entry = nexts[node]
        only_toggles = entry.action in ("apply", "revert", "sync")  # A restore, for one, changes more.
        return sorted(entry.patches), only_toggles or (entry.action, {path for path, _, _ in entry.files})

    def put_on_alone(node: Environment) -> tuple[str, ...] | None:
        share = node.link.call(history.share_of, node.install, nexts[node].group)
        return share.put_on if share and not share.nodes else None

    others = [node for node in nexts if node not in ready and change(node) == change(ready[0])]
    if not others:
        return []
    put_on = dict(zip([*ready, *others], on_all(put_on_alone, [*ready, *others]), strict=True))
    return [] if None in put_on.values() else [node for node in others if put_on[node] == put_on[ready[0]]]


def _require_whole(
    environments: Sequence[Environment], ready: list[Environment], entry: HistoryEntry, undo: bool
) -> list[Message]:
    """Refuses unless every named node that took part in the write can undo or redo it.

    Returns a warning for each node that took part and was not named.
    """
    action = "undo" if undo else "redo"
    found = on_all(lambda each: each.link.call(history.share_of, each.install, entry.group), environments)
    shares = dict(zip(environments, found, strict=True))
    missing = {node: None for share in found if share for node in share.nodes}
    for share in found:
        if share and share.nodes:
            missing.pop(share.nodes[0], None)
    stuck = []
    for node, share in shares.items():
        if share is None and (node.link.name, node.root) in missing:
            stuck.append(f"{node.label} took part in it, but its history no longer has it.")
        elif share and node not in ready and share.is_undone != undo:
            stuck.append(f"{node.label} has had another write since, so it cannot {action} this one.")
    if stuck:
        way = history.way_around(entry, action)
        raise PatchbayError(
            f"Cannot {action} '{entry.summary}' on every node, so nothing was written.",
            stuck,
            way._replace(lead=f"{way.lead} everywhere")
            if way
            else Hint("See how the nodes differ", "status"),
        )
    return [
        Hint(
            f"That write also changed {target} {env}, which this {action} "
            f"leaves out, so the nodes may differ. Unless that is done already, {action} it there",
            action,
            scope=("--on", target, "--env", env),
        )
        for target, env in missing
    ]


def _next_of_all(nexts: dict[Environment, HistoryEntry], undo: bool) -> HistoryEntry:
    candidates = list(nexts.values())
    if len({entry.group for entry in candidates}) > 1:
        # Nodes' clocks differ, so order comes first: skip a write that is not next on some other node.
        waiting = {
            entry.group
            for top, past in zip(
                candidates, on_all(lambda each: entries(each, RECENT_ENTRIES), list(nexts)), strict=True
            )
            for entry in past
            if (entry.number < top.number if undo else entry.number > top.number)
        }
        candidates = [entry for entry in candidates if entry.group not in waiting] or candidates
    return (max if undo else min)(candidates, key=lambda entry: entry.time)
