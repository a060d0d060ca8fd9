"""Commits one transaction on every node, or on none."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from patchbay._ops.caches import CacheKeeper
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Environment, on_all, require_writable
from patchbay._ops.parallel import attempt_each
from patchbay._ops.port.recorded_bases import record_bases
from patchbay._ops.serving import judge
from patchbay._ops.status import Server
from patchbay._ops.write.name_notes import name_notes
from patchbay._ops.write.nodes import Nodes
from patchbay._ops.write.proposal import Write
from patchbay._target.caches import prebuilt
from patchbay._target.caches.invalidation import changes_code
from patchbay._target.caches.outcomes import CacheMoves, CachesAndServers
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.hints import Message
from patchbay._target.core.named_tuple import NamedTuple
from patchbay._target.core.requests import HistoryEntry
from patchbay._target.transaction import phases, preflight

# Runs while a node's new files are in place but not yet final. Returns notes, or raises to roll all back.
Gate = Callable[[Write], Sequence[Message]]


class Done(NamedTuple):
    write: Write
    entry: HistoryEntry | None  # None where there was nothing to change
    notes: tuple[Message, ...]
    servers: Sequence[Server] = ()
    files_as_started: bool = False  # this write put back the code that those servers started with
    caches: Sequence[CacheMoves] = ()


def dry_run_writes(writes: Sequence[Write]) -> list[Write]:
    """Runs every check of a commit, compiling included, and writes nothing. Adds the checks' notes."""
    by_environment = {write.environment: write for write in writes}

    def check(environment: Environment) -> Write:
        write = by_environment[environment]
        if write.is_empty:
            return write
        notes = environment.link.call(phases.check, environment.install, write.request)
        names = name_notes(environment, write.request.changes) if write.plan else []
        return write._replace(notes=(*write.notes, *notes, *names, *_without_effect(write)))

    return on_all(check, list(by_environment))


def commit(
    writes: Sequence[Write], dialogue: Dialogue, gate: Gate | None = None, keep_caches: bool = False
) -> list[Done]:
    dialogue.progress("Checking")
    _confirm_idle_nodes(writes)
    nodes, caches = Nodes(writes), _keeper_for(writes, keep_caches)
    with _in_place(nodes, caches, dialogue):
        if gate:
            nodes.pass_through(gate)
    try:
        entries = nodes.finish()
    except PatchbayError as error:
        _follow_roll_back(caches, error)
        raise
    if writes and (plan := writes[0].plan):
        record_bases(plan.after, plan.applied)

    def outcome(write: Write) -> Done:
        node = write.environment
        notes = (*write.notes, *nodes.notes.get(node, ()), *caches.warnings.get(node, ()))
        done = Done(write, entries.get(node), tuple(dict.fromkeys(notes)), caches=caches.moves.get(node, ()))
        if (entry := done.entry) and entry.files:
            with suppress(PatchbayError):  # The write stands, so a link that drops now costs only this.
                done = done._replace(notes=tuple(dict.fromkeys((*notes, *_without_effect(write)))))
                found = CachesAndServers([], node.link.serving(node.install))
                servers, files_as_started, _ = judge(node, entry.time, found)
                done = done._replace(servers=servers, files_as_started=files_as_started)
        return done

    return [done for done in attempt_each(outcome, writes) if isinstance(done, Done)]


def _confirm_idle_nodes(writes: Sequence[Write]) -> None:
    """Raises StaleError if a node that had nothing to change may have now. It gets no other check."""
    idle = {write.environment: write.request for write in writes if write.is_empty and write.plan}
    if 0 < len(idle) < len(writes):
        on_all(lambda each: each.link.call(preflight.confirm_idle, each.install, idle[each]), list(idle))


@contextmanager
def trial(writes: Sequence[Write], keep_caches: bool = False) -> Iterator[list[Message]]:
    """Puts the writes in place for the block, under the lock, then rolls them back with no history entry.

    Yields what could not be set aside in vLLM's cache, and adds to that list on the way out.
    """
    nodes, caches = Nodes(writes), _keeper_for(writes, keep_caches)
    with _in_place(nodes, caches, Dialogue()):
        problems = caches.problems()
        yield problems
        caches.before_change()
    try:
        nodes.roll_back(None)
    finally:
        caches.after_change()
        problems += [problem for problem in caches.problems() if problem not in problems]


@contextmanager
def _in_place(nodes: Nodes, caches: CacheKeeper, dialogue: Dialogue) -> Iterator[None]:
    """Puts the files and the caches in their new state. If the block raises, both go back."""
    has_swapped = False
    try:
        require_writable(nodes.environments)
        caches.before_change()
        nodes.prepare()
        dialogue.progress("Writing")
        has_swapped = True
        nodes.swap()
        # Before the write is final, so that if we are killed here, `recover` still has it to do.
        caches.after_change()
        yield
    except BaseException as error:
        try:
            nodes.roll_back(error)
        finally:
            if has_swapped:
                _follow_roll_back(caches, error)
        raise


def _follow_roll_back(caches: CacheKeeper, cause: BaseException) -> None:
    caches.after_change()
    if isinstance(cause, PatchbayError):
        cause.details += caches.problems()


def _keeper_for(writes: Sequence[Write], keep: bool) -> CacheKeeper:
    paths = {write.environment: [change.path for change in write.request.changes] for write in writes}
    return CacheKeeper({node: its for node, its in paths.items() if changes_code(its)}, keep)


def _without_effect(write: Write) -> list[str]:
    if not (write.plan.applied if write.plan else write.request.action == "redo"):
        return []
    link, install = write.environment
    paths = [change.path for change in write.request.changes if change.after is not None]
    return link.call(prebuilt.warnings, install, paths)
