"""Commits one transaction on every node, or on none."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Environment, on_all
from patchbay._ops.parallel import attempt_each
from patchbay._ops.status import Server, servers
from patchbay._ops.write.nodes import Nodes
from patchbay._ops.write.proposal import Write
from patchbay._target.core.hints import Message
from patchbay._target.core.requests import HistoryEntry
from patchbay._target.transaction import phases

# Runs while a node's new files are in place but not yet final. Returns notes, or raises to roll all back.
Gate = Callable[[Write], Sequence[Message]]


class Done(NamedTuple):
    write: Write
    entry: HistoryEntry | None  # None where there was nothing to change
    notes: tuple[Message, ...]
    servers: list[Server]


def dry_run_writes(writes: Sequence[Write]) -> list[Write]:
    """Runs every check of a commit, compiling included, and writes nothing. Adds the checks' notes."""
    by_environment = {write.environment: write for write in writes}

    def check(environment: Environment) -> Write:
        write = by_environment[environment]
        if write.is_empty:
            return write
        notes = environment.link.call(phases.check, environment.install, write.request)
        return write._replace(notes=(*write.notes, *notes))

    return on_all(check, list(by_environment))


def commit(writes: Sequence[Write], dialogue: Dialogue, gate: Gate | None = None) -> list[Done]:
    nodes = Nodes(writes)
    dialogue.progress("Checking and staging")
    try:
        nodes.prepare()
        dialogue.progress("Writing")
        nodes.swap()
        if gate:
            nodes.pass_through(gate)
    except BaseException as error:
        nodes.roll_back(error)
        raise
    entries = nodes.finish()

    def report(write: Write) -> Done:
        entry = entries.get(write.environment)
        notes = tuple(dict.fromkeys((*write.notes, *nodes.notes.get(write.environment, ()))))
        changed = entry is not None and bool(entry.files)
        return Done(write, entry, notes, servers(write.environment, entry.time) if entry and changed else [])

    # The write stands, so a link that drops now costs only the list of processes.
    return [
        done if isinstance(done, Done) else Done(write, entries.get(write.environment), write.notes, [])
        for write, done in zip(writes, attempt_each(report, writes), strict=True)
    ]


@contextmanager
def trial(writes: Sequence[Write]) -> Iterator[None]:
    """The new files are in place inside the block, under the lock. Then the old ones return, unrecorded."""
    nodes = Nodes(writes)
    try:
        nodes.prepare()
        nodes.swap()
        yield
    except BaseException as error:
        nodes.roll_back(error)
        raise
    nodes.roll_back(None)
