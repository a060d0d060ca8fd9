"""Plans the undo or redo of a write that only the host remembers, since the container has been recreated."""

from __future__ import annotations

from collections.abc import Sequence

from patchbay._mod.bundle import decode, ids_in
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Environment, on_all
from patchbay._ops.host_folders import with_histories
from patchbay._ops.origins import Inquiry
from patchbay._ops.write.proposal import Payloads, Write, propose
from patchbay._planning.change.plan import Intent
from patchbay._target.audit import inventory
from patchbay._target.audit.traces import MOD_PATCHES, on_host
from patchbay._target.core.requests import Change, HistoryEntry, Ledger, Request
from patchbay._target.store import history
from patchbay._target.system.files import is_within


def steps_on_hosts(
    environments: Sequence[Environment], ledgers: Sequence[Ledger], action: str, force: bool
) -> list[Write]:
    """Plans the step from the hosts' histories. Empty if a container's own history has the next step."""
    own = dict(zip(environments, ledgers, strict=True))
    found = on_all(lambda node: _next_on_hosts(node, own[node], action), environments)
    entries = [entry for _, tops in found for entry in tops.values()]
    if not entries:
        return []
    chosen = (max if action == "undo" else min)(entries, key=lambda entry: entry.time)
    return [
        _step(inquiry, hosts, action, force)
        for inquiry, tops in found
        if inquiry and (hosts := [host for host, entry in tops.items() if entry.group == chosen.group])
    ]


def _next_on_hosts(
    environment: Environment, ledger: Ledger, action: str
) -> tuple[Inquiry | None, dict[Environment, HistoryEntry]]:
    if environment.link.engine is None:
        return None, {}
    inquiry, tops = Inquiry(environment, environment.link.engine, []), {}
    # What a mod wrote at the start only repeats the host's history.
    latest = ledger.next_undo if ledger.next_undo and not ledger.next_undo.is_by_mod else None
    for host in with_histories(inquiry):
        theirs = host.call(history.ledger)
        if action == "undo":
            entry, ours = theirs.next_undo, latest
            is_next = entry and (not ours or entry.time > ours.time)
        else:
            entry, ours = theirs.next_redo, ledger.next_redo
            is_overtaken = latest and latest.time > (theirs.last_change or 0)
            is_next = entry and not is_overtaken and (not ours or entry.time < ours.time)
        is_shared = entry and ours and entry.group == ours.group
        if entry and is_next and not is_shared and _in_container(inquiry, host, entry):
            tops[host] = entry
    return inquiry, tops


def _in_container(inquiry: Inquiry, host: Environment, entry: HistoryEntry) -> dict[str, str]:
    """Where the container has each file of the entry. Empty if it mounts none, as when it is another's."""
    if host.install.volume:
        return {path: f"{host.install.site_packages}/{path}" for path, _, _ in entry.files}
    binds = [mount for mount in inquiry.mounts if mount.is_bind]
    found = host.link.call(on_host, [mount.source for mount in binds])
    return {
        path: mount._replace(source=source).in_container(real)
        for path, _, _ in entry.files
        for mount in binds
        if is_within(real := f"{host.install.site_packages}/{path}", source := found[mount.source].real)
    }


def _step(inquiry: Inquiry, hosts: Sequence[Environment], action: str, force: bool) -> Write:
    environment = link, install = inquiry.environment
    parts = [Write(host, host.call(history.step_request, action, force)) for host in hosts]
    write = Write(environment, Request(action, "", parts[0].request.patches, (), {}))
    mounted: dict[str, Change] = {}
    for host, request in (part[:2] for part in parts):
        if [change.path for change in request.changes] == [MOD_PATCHES]:
            write = _matching_mod(environment, request.changes[0], action)
            continue
        (entry,) = host.call(history.numbered_entries, [request.steps or 0])
        places = _in_container(inquiry, host, entry)
        for change in request.changes:
            if change.path in places:
                path = link.call(inventory.logical_path, install, places[change.path])
                mounted[path] = change._replace(path=path)
    changes = {change.path: change for change in write.request.changes} | mounted
    request = write.request._replace(
        summary=parts[0].request.summary, changes=tuple(changes.values()), elsewhere=tuple(mounted)
    )
    notes = [
        note
        for host, request in (part[:2] for part in parts if force)
        for note in host.call(history.overwritten_edits, request)
    ]
    return write._replace(request=request, hosts=tuple(parts), notes=(*write.notes, *notes))


def _matching_mod(environment: Environment, change: Change, action: str) -> Write:
    """Plans the container's part in a step of a mod's own history, which outlives the container's."""
    old, new = decode(change.before or b""), decode(change.after or b"")
    catalog = new.catalog()
    catalog = catalog._replace(patches={**old.catalog().patches, **catalog.patches})
    on = [key for key in (*ids_in(new.patches), *old.off) if key not in (*ids_in(old.patches), *new.off)]
    off = [key for key in (*ids_in(old.patches), *new.off) if key not in (*ids_in(new.patches), *old.off)]
    payloads = Payloads(Dialogue())
    payloads.fetched = {key: data for bundled in new.patches for key, data in bundled.payloads.items()}
    intent = Intent(on=tuple(dict.fromkeys(on)), off=tuple(dict.fromkeys(off)))
    return propose([environment], catalog, intent, payloads, action)[0]
