"""Reads the history, and plans an undo or a redo on all the nodes of a write or on none."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal

from patchbay._ops.environments import Environment, on_all
from patchbay._ops.host_folders import hosts_of
from patchbay._ops.status import Reading
from patchbay._ops.write.host_steps import steps_on_hosts
from patchbay._ops.write.nodes import RECENT_ENTRIES
from patchbay._ops.write.proposal import Write
from patchbay._planning.comparison import Comparison
from patchbay._planning.state.status import PatchStatus, State
from patchbay._target.core.errors import Hint, Message, PatchbayError
from patchbay._target.core.install import digest
from patchbay._target.core.requests import HistoryEntry, Ledger
from patchbay._target.store import history

Action = Literal["undo", "redo"]


def read_ledgers(environments: Sequence[Environment]) -> list[Ledger]:
    return on_all(lambda node: node.call(history.ledger), environments)


def entries(environment: Environment, limit: int | None = None) -> list[HistoryEntry]:
    """The environment's history entries, the newest first."""
    return environment.call(history.entries, limit)


def timeline(environment: Environment, limit: int | None) -> dict[HistoryEntry, Environment]:
    """Each entry, the newest first, and where it is kept. A host has those from before a recreation."""
    own = dict.fromkeys(entries(environment, limit), environment)
    known = {entry.group for entry in own if entry.group}
    theirs = {
        entry: host
        for host in hosts_of(environment)
        for entry in entries(host, limit)
        if entry.group not in known
    }
    return dict(sorted((own | theirs).items(), key=lambda item: -item[0].time)) if theirs else own


def marks(environment: Environment) -> dict[int, history.Mark]:
    """How the state after each entry fared on the server, by the entry's number, where that is known."""
    return environment.call(history.marks)


def comparisons(environment: Environment, entry: HistoryEntry) -> list[Comparison]:
    """What a past transaction changed, as far as the store has the bytes."""
    digests = sorted({name for _, *names in entry.files for name in names if name})
    stored = environment.call(history.stored, digests)
    return [
        Comparison(path, stored.get(before), stored.get(after))
        for path, before, after in entry.files
        if all(not name or name in stored for name in (before, after))
    ]


def next_entry(ledger: Ledger, action: Action) -> HistoryEntry | None:
    return ledger.next_undo if action == "undo" else ledger.next_redo


def next_on_nodes(readings: Sequence[Reading], action: Action) -> HistoryEntry | None:
    """The write that undo or redo would act on. Where the nodes' histories differ, only planning can tell."""
    tops = {reading.environment: next_entry(reading.ledger, action) for reading in readings}
    found = [entry for entry in tops.values() if entry]
    if len({entry.group for entry in found}) <= 1:
        return found[0] if found else None
    try:
        return tops[propose_step(list(tops), action)[0].environment]
    except PatchbayError:
        return None


def propose_step(environments: Sequence[Environment], action: Action, force: bool = False) -> list[Write]:
    """Plans undoing the latest write, or redoing it, on each node that took part in it."""

    def plan(node: Environment) -> Write:
        request = node.call(history.step_request, action, force)
        overwritten = node.call(history.overwritten_edits, request) if force else ()
        return Write(node, request, tuple(overwritten), force=force)

    ledgers = dict(zip(environments, read_ledgers(environments), strict=True))
    if on_hosts := steps_on_hosts(environments, list(ledgers.values()), action, force):
        return on_hosts
    next_entries = {node: entry for node, ledger in ledgers.items() if (entry := next_entry(ledger, action))}
    if not next_entries:  # Planning raises each node's own reason.
        return on_all(plan, environments)
    chosen = _choose_next_entry(next_entries, action)
    nodes = [environment for environment, entry in next_entries.items() if entry.group == chosen.group]
    warnings = _require_all_nodes(environments, nodes, chosen, action) if chosen.group else []
    nodes += _nodes_changed_separately(next_entries, nodes)
    writes = on_all(plan, nodes)
    if any(write.request.steps != next_entries[write.environment].number for write in writes):
        raise PatchbayError(
            "Another write finished meanwhile, so nothing was written.",
            next_step=Hint("See what it did", "log"),
        )
    return [*writes[:-1], writes[-1]._replace(notes=(*writes[-1].notes, *warnings))]


def _nodes_changed_separately(
    next_entries: dict[Environment, HistoryEntry], ready: list[Environment]
) -> list[Environment]:
    """The other nodes where a separate command made the same change."""

    def change(node: Environment) -> object:
        entry = next_entries[node]
        only_toggles = entry.action in ("apply", "revert", "sync")  # A restore, for one, changes more.
        return sorted(entry.patches), only_toggles or (entry.action, {path for path, _, _ in entry.files})

    def applied_separately(node: Environment) -> tuple[str, ...] | None:
        part = node.call(history.node_write, next_entries[node].group)
        return part.applied if part and not part.nodes else None

    others = [node for node in next_entries if node not in ready and change(node) == change(ready[0])]
    if not others:
        return []
    applied = dict(zip([*ready, *others], on_all(applied_separately, [*ready, *others]), strict=True))
    return [] if None in applied.values() else [node for node in others if applied[node] == applied[ready[0]]]


def _require_all_nodes(
    environments: Sequence[Environment], ready: list[Environment], entry: HistoryEntry, action: Action
) -> list[Message]:
    """Refuses unless every named node that took part in the write can undo or redo it.

    Returns a warning for each node that took part and was not named.
    """
    found = on_all(lambda node: node.call(history.node_write, entry.group), environments)
    parts = dict(zip(environments, found, strict=True))
    missing = {node: None for part in found if part for node in part.nodes}
    for part in found:
        if part and part.nodes:
            missing.pop(part.nodes[0], None)
    stuck = []
    for node, part in parts.items():
        if part is None and (node.link.name, node.root) in missing:
            stuck.append(f"{node.label} took part in it, but its history no longer has it.")
        elif part and node not in ready and part.is_undone != (action == "undo"):
            stuck.append(f"{node.label} has had another write since, so it cannot {action} this one.")
    if stuck:
        way = Hint("See how the nodes differ", "status")
        if hint := history.equivalent_command(entry, action):
            way = hint._replace(lead=f"{hint.lead} everywhere")
        raise PatchbayError(
            f"Cannot {action} '{entry.summary}' on every node, so nothing was written.", stuck, way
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


def _choose_next_entry(next_entries: dict[Environment, HistoryEntry], action: Action) -> HistoryEntry:
    candidates = list(next_entries.values())
    if len({entry.group for entry in candidates}) > 1:
        # Nodes' clocks differ, so order comes first: skip a write that is not next on some other node.
        pasts = on_all(lambda node: entries(node, RECENT_ENTRIES), list(next_entries))
        waiting = {
            entry.group
            for top, past in zip(candidates, pasts, strict=True)
            for entry in past
            if (entry.number < top.number if action == "undo" else entry.number > top.number)
        }
        candidates = [entry for entry in candidates if entry.group not in waiting] or candidates
    return (max if action == "undo" else min)(candidates, key=lambda entry: entry.time)


# When each applied patch was applied, and by whom.


def applying_writes(reading: Reading, on_hosts: Sequence[HistoryEntry] = ()) -> dict[str, HistoryEntry]:
    """The history entry that applied each patch, by patch id.

    A patch that another tool applied, or that a reinstall wiped, has none.
    """
    numbers = {
        status.id: remembered.number
        for status in reading.statuses()
        if (remembered := reading.ledger.remembered.get(status.id))
        if not status.lost and status.state is not State.PRISTINE
    }
    found = (
        reading.environment.call(history.numbered_entries, sorted(set(numbers.values()))) if numbers else []
    )
    by_number = {entry.number: entry for entry in found}
    writes = {patch_id: by_number[number] for patch_id, number in numbers.items() if number in by_number}
    for status in reading.statuses():
        if status.is_on and status.id not in writes and (entry := _left_it_on(reading, status, on_hosts)):
            writes[status.id] = entry
    return writes


def _left_it_on(reading: Reading, status: PatchStatus, past: Sequence[HistoryEntry]) -> HistoryEntry | None:
    """A host remembers no patch, so this follows the bytes of its files back to the write that names it."""
    left = {digest(content) for path in status.files if (content := reading.survey.snapshot.files.get(path))}
    for entry in past:
        if earlier := {before for _, before, after in entry.files if after in left}:
            if status.id in entry.patches:
                return entry
            left = left - {after for _, _, after in entry.files} | earlier
    return None


def applied_last(reading: Reading, writes: Mapping[str, HistoryEntry]) -> str | None:
    """The id of the patch that was applied last. One that is not in the history is dated by its files."""
    modified = reading.survey.snapshot.modified

    def moment(status: PatchStatus) -> tuple[float, int]:
        if entry := writes.get(status.id):
            return entry.time, entry.patches.index(status.id) if status.id in entry.patches else 0
        # A later patch may have touched some of its files, so the oldest one tells most.
        return min((modified.get(path, 0) for path in status.files), default=0), 0

    candidates = [status for status in reading.statuses() if status.is_on or status.id in writes]
    return max(candidates, key=moment).id if candidates else None


# Plans going back to an entry of the history, as one write that can itself be undone.


def propose_rewind(environments: Sequence[Environment], entry: HistoryEntry) -> list[Write]:
    """Plans taking every node back to `entry`. Refuses if a node took no part in that write."""

    def plan(node: Environment) -> Write:
        return _rewind(node, _number_on(node, entry) if len(environments) > 1 else entry.number)

    return on_all(plan, environments)


def _number_on(node: Environment, entry: HistoryEntry) -> int:
    """The number that this node's history has for another node's write."""
    for other in reversed(entries(node)):
        if other == entry or (entry.group and other.group == entry.group):
            return other.number
    raise PatchbayError(
        f"This node took no part in '{entry.summary}', so it has no such point to go back to.",
        next_step="Choose a write that reached every node, or open one node alone.",
    )


def propose_last_good(environments: Sequence[Environment]) -> list[Write]:
    """Plans taking every node back to the newest state in which they all served together.

    A state with the very files that have just failed is passed over: it may only have been seen to listen.
    """
    marked = on_all(marks, environments)
    served = [
        {mark.group: number for number, mark in sorted(found.items()) if mark.verdict == history.SERVED}
        for found in marked
    ]
    ledgers = read_ledgers(environments)
    present = [found.get(ledger.newest_entry) for found, ledger in zip(marked, ledgers, strict=True)]
    has_failed = any(mark and mark.verdict == history.FAILED for mark in present)
    shared = [group for group in served[0] if all(group in others for others in served)]
    for group in sorted(shared, key=served[0].__getitem__, reverse=True):
        writes = _rewinds({node: found[group] for node, found in zip(environments, served, strict=True)})
        if not has_failed or any(write.request.changes for write in writes):
            return writes
    together = " on all these nodes together" if environments[1:] else ""
    state = "other state" if shared else "state"
    raise PatchbayError(
        f"No {state} of the history is known to have served{together}, so nothing was written.",
        next_step=[Hint("Take back the last write", "undo"), Hint("See the history", "log")],
    )


def _rewinds(numbers: Mapping[Environment, int]) -> list[Write]:
    return on_all(lambda node: _rewind(node, numbers[node]), list(numbers))


def _rewind(node: Environment, number: int) -> Write:
    return Write(node, node.call(history.rewind_request, number))
