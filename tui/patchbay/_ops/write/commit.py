"""Commits one transaction on every node, or on none."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Environment, attempt_each, on_all, require_writable
from patchbay._ops.history import read_ledgers
from patchbay._ops.hookless_starts import cover_edits, idle_worker_findings
from patchbay._ops.host_folders import hosts_of
from patchbay._ops.mounted_caches import set_aside_after_write, set_aside_for_sharer, set_aside_stray_builds
from patchbay._ops.port.bases import record_bases
from patchbay._ops.serving import read_serving
from patchbay._ops.status import Server
from patchbay._ops.write.hookless_builds import require_no_live_kernel_build
from patchbay._ops.write.lasting import reach_origins
from patchbay._ops.write.nodes import Nodes
from patchbay._ops.write.proposal import Write, judged
from patchbay._pipeline.verdict import Weight
from patchbay._target.caches import folders, prebuilt
from patchbay._target.core.errors import Hint, Message, PatchbayError, StaleError
from patchbay._target.core.requests import HistoryEntry, Ledger
from patchbay._target.discovery import server_logs
from patchbay._target.servers import listening
from patchbay._target.store import history
from patchbay._target.transaction import phases, preflight

# Runs while a node's new files are in place but not yet final. Returns notes, or raises to roll all back.
Gate = Callable[[Write], Sequence[Message]]
# Runs before a write that a restart will follow, and stops the server if that must not see the new files.
Stopper = Callable[[Sequence[Write]], None]

_KEPT_CACHES = "With --keep-caches, the server may go on running what it compiled from the old code."


class Done(NamedTuple):
    write: Write
    entry: HistoryEntry | None  # None where there was nothing to change
    notes: tuple[Message, ...]
    servers: Sequence[Server] = ()
    files_as_started: bool = False  # this write put back the code that those servers started with


def dry_run_writes(writes: Sequence[Write]) -> list[Write]:
    """Runs every check of a commit, compiling included, and writes nothing. Adds the checks' notes."""
    is_trial = any(write.request.action == "bisect" for write in writes)

    def check(write: Write) -> Write:
        if not write.is_made_here:
            return write
        notes = write.environment.call(phases.check, write.request)
        return write._replace(notes=(*write.notes, *notes, *_no_effect_warnings(write)))

    return on_all(check, reach_origins(judged(writes), is_trial))


def commit(
    writes: Sequence[Write],
    dialogue: Dialogue,
    gate: Gate | None = None,
    keep_caches: bool = False,
    stopper: Stopper | None = None,
) -> list[Done]:
    """With a `stopper`, the caller goes on to restart the server."""
    dialogue.progress("Checking")
    if stopper:
        stopper(writes)
    writes = reach_origins(judged(writes))
    if not stopper:
        require_no_live_kernel_build(writes)
    _confirm_idle_nodes(writes)
    if not keep_caches:
        _refuse_before_hooks(writes)
        _give_hooks(writes)
        writes = list(map(_covering_edits, writes))
    nodes = Nodes(writes, keep_caches)
    with _in_place(nodes, dialogue):
        if gate:
            nodes.run_gate(gate)
        writes = writes if keep_caches else list(map(_clearing_mounts, writes))
    entries = nodes.finish()
    writes = writes if keep_caches else list(map(_clearing_stray_builds, writes))
    if writes and (plan := writes[0].plan):
        record_bases(plan.after, plan.applied)

    def outcome(write: Write) -> Done:
        node = write.environment
        kept = [_KEPT_CACHES] if keep_caches and write.request.changes else []
        notes = (*write.notes, *nodes.notes.get(node, ()), *kept)
        parts = [node, *(host.environment for host in write.hosts)]
        done = Done(write, next(filter(None, map(entries.get, parts)), None), tuple(dict.fromkeys(notes)))
        entry = done.entry if done.entry and done.entry.files else None
        if not stopper:
            with suppress(PatchbayError):
                findings = [*write.findings, *idle_worker_findings(node)]
                done = done._replace(write=write._replace(findings=findings))
        if entry or write.outlives_hook or write.needs_hook:
            with suppress(PatchbayError):  # The write stands, so a link that drops now costs only this.
                done = done._replace(notes=tuple(dict.fromkeys((*notes, *_no_effect_warnings(write)))))
                servers, files_as_started, _ = read_serving(node, entry.time if entry else None)
                done = done._replace(servers=servers, files_as_started=files_as_started)
                if servers:
                    node.call(server_logs.remember, [server.process for server in servers])
        return done

    results = [done for done in attempt_each(outcome, writes) if isinstance(done, Done)]
    if any(done.servers for done in results):
        with suppress(PatchbayError):
            mark_what_was_serving(writes, {done.write.environment: done.entry for done in results})
    return results


def mark_what_was_serving(
    writes: Sequence[Write], by_node: Mapping[Environment, HistoryEntry | None]
) -> None:
    """Marks the state before these writes as one that served, if a server is up with it on every node.

    `by_node` has their entries, once they are made.
    """
    if not any(write.plan and write.plan.applied for write in writes):
        return  # That server may be why patches are taken off.
    numbers: dict[Environment, int] = {}
    ready = []
    for node, entry in by_node.items():
        servers, workers, _ = node.call(listening.look)
        starts = [process.started for process in (*(server.process for server in servers), *workers)]
        numbers[node] = entry.number - 1 if entry else node.call(history.ledger).newest_entry
        if not starts or not node.call(history.is_running_state, numbers[node], min(starts)):
            return
        ready += [server.is_ready for server in servers if server.has_api]
    if ready and all(ready):
        mark = history.Mark(history.SERVED, os.urandom(8).hex())
        for node, number in numbers.items():
            node.call(history.mark, number, mark)


def _covering_edits(write: Write) -> Write:
    """Brings the cache hook for the patches that are applied already, as by hand. No change would."""
    return write._replace(notes=(*write.notes, *cover_edits(write.environment, *write.already_patched)))


def _refuse_before_hooks(writes: Sequence[Write]) -> None:
    """Runs a write's checks early if a hook may precede it, so that a refusal changes nothing."""
    if any(write.needs_hook or any(write.already_patched) for write in writes):
        made = [write for write in writes if write.is_made_here]
        require_writable([write.environment for write in made])
        on_all(lambda write: write.environment.call(phases.check, write.request), made)


def _give_hooks(writes: Sequence[Write]) -> None:
    """Before the transaction, since no roll-back or undo may take this back."""
    nodes = [write.environment for write in writes if write.needs_hook]
    require_writable(nodes)
    on_all(lambda node: node.call(folders.leave_plain), nodes)


def _clearing_mounts(write: Write) -> Write:
    said = [set_aside_after_write(write.environment)] if write.outlives_hook else []
    unnamed = [(name, target) for name, target in write.sharers.items() if target]
    is_idle = not write.outlives_hook and all(one.before == one.after for one in write.request.changes)
    results = attempt_each(lambda sharer: set_aside_for_sharer(*sharer, is_idle), unnamed)
    for notes, findings in (*said, *(result for result in results if not isinstance(result, PatchbayError))):
        write = write._replace(notes=(*write.notes, *notes), findings=[*write.findings, *findings])
    return write


def _clearing_stray_builds(write: Write) -> Write:
    """After the transaction, since it takes the lock."""
    if not write.stray_edits:
        return write
    notes, findings = set_aside_stray_builds(write.environment, write.stray_edits)
    return write._replace(notes=(*write.notes, *notes), findings=[*write.findings, *findings])


def _clear_mounts_for_trial(write: Write) -> None:
    """Before and after a bisect's run. Raises if other code's compiled form may still be used."""
    findings = _clearing_mounts(write._replace(findings=())).findings
    if causes := [finding.reason for finding in findings if finding.weight >= Weight.FAILS_WRITE]:
        raise PatchbayError(
            f"The bisect stopped, as the compile cache of {write.environment.label} cannot be cleared.",
            causes,
            [
                "Stop the server or wait until it is up, and run this again.",
                Hint("Or have Patchbay stop and start it", "bisect", flags=("--restart",)),
            ],
        )


def _confirm_idle_nodes(writes: Sequence[Write]) -> None:
    """Raises StaleError if a node that had nothing to change may have now. It gets no other check."""
    idle = [write for write in writes if write.is_empty and write.plan]
    if 0 < len(idle) < len(writes):
        on_all(lambda write: write.environment.call(preflight.confirm_idle, write.request), idle)


@contextmanager
def trial(writes: Sequence[Write], keep_caches: bool = False) -> Iterator[None]:
    """Puts the writes in place for the block, under the lock, then rolls them back with no history entry."""
    writes = reach_origins(writes, is_trial=True)
    nodes, cached = Nodes(writes, keep_caches), [] if keep_caches else writes
    _give_hooks(cached)
    servers = {node: _servers_of(node) for node in nodes.environments}
    try:
        with _in_place(nodes, Dialogue()):
            on_all(_clear_mounts_for_trial, cached)
            yield
        nodes.roll_back(None)
    except BaseException:
        attempt_each(_clearing_mounts, cached)
        raise
    finally:
        attempt_each(lambda node: _outdate_new_servers(node, servers[node]), list(servers))
    on_all(_clear_mounts_for_trial, cached)


def _servers_of(node: Environment) -> set[tuple[int, int]]:
    return {server.identity for server in node.call(listening.look).servers}


def _outdate_new_servers(node: Environment, earlier: set[tuple[int, int]]) -> None:
    """A server that a container or unit started in the trial outlives it, and needs a restart."""
    if _servers_of(node) - earlier:
        node.call(history.note_roll_back)


@contextmanager
def _in_place(nodes: Nodes, dialogue: Dialogue) -> Iterator[None]:
    """Puts the new files in place. If the block raises, they are rolled back."""
    try:
        require_writable(nodes.environments)
        nodes.prepare()
        dialogue.progress("Writing")
        nodes.swap()
        yield
    except BaseException as error:
        nodes.roll_back(error)
        raise


def _no_effect_warnings(write: Write) -> list[str]:
    if write.request.action != "redo":
        return []
    paths = [change.path for change in write.request.changes if change.after is not None]
    return write.environment.call(prebuilt.warnings, paths)


# Plans and commits in one go, for requests that nobody reviews in between.

MAX_ATTEMPTS = 200
MAX_WAIT_SECONDS = 60


def recover_writes(environments: Sequence[Environment]) -> list[list[Message]]:
    """Finishes or cancels any interrupted write, and returns what was done on each environment."""
    require_writable(environments)

    def recover(environment: Environment) -> list[Message]:
        parts = (environment, *hosts_of(environment))
        return [note for link, install in parts for note in link.call(phases.recover, install)]

    return on_all(recover, environments)


def carry_out(
    environments: Sequence[Environment],
    plan: Callable[[], list[Write]],
    dialogue: Dialogue,
    gate: Gate | None = None,
    keep_caches: bool = False,
    stopper: Stopper | None = None,
) -> list[Done]:
    """Plans and commits a write, and plans again if another writer gets in between.

    It first finishes or cancels any interrupted write.
    """
    recovered: dict[Environment, list[Message]] = {}
    attempts = 0
    while True:
        ledgers = _wait_for_other_writes(environments, dialogue)
        interrupted = [node for node, ledger in zip(environments, ledgers, strict=True) if ledger.interrupted]
        recovered.update(zip(interrupted, recover_writes(interrupted), strict=True))
        try:
            writes = [
                write._replace(notes=(*recovered.get(write.environment, ()), *write.notes))
                for write in plan()
            ]
            done = commit(writes, dialogue, gate, keep_caches, stopper)
            # "Nothing to change" is found without the lock, so it may rest on a write that then failed.
            if any(outcome.entry for outcome in done) or not _history_changed(environments, ledgers):
                return done
        except PatchbayError as error:
            error.details += [note for notes in recovered.values() for note in notes]
            overtaken = error.exit_status == 1 and (
                isinstance(error, StaleError) or _history_changed(environments, ledgers)
            )
            if attempts >= MAX_ATTEMPTS or not overtaken:
                raise
        attempts += 1


def _history_changed(environments: Sequence[Environment], before: list[Ledger]) -> bool:
    try:
        now = read_ledgers(environments)
    except PatchbayError:
        return False
    return any(new.busy or new.last_change != old.last_change for old, new in zip(before, now, strict=True))


def _wait_for_other_writes(environments: Sequence[Environment], dialogue: Dialogue) -> list[Ledger]:
    deadline = time.monotonic() + MAX_WAIT_SECONDS
    while True:
        ledgers = read_ledgers(environments)
        if not any(ledger.busy for ledger in ledgers):
            return ledgers
        if time.monotonic() > deadline:
            title = f"Another write has been under way for over {MAX_WAIT_SECONDS} s, so nothing was written."
            raise PatchbayError(
                title, next_step="Let it end, or stop the Patchbay that runs it; then repeat."
            )
        dialogue.progress("Waiting for another write to end")
        time.sleep(0.05)
