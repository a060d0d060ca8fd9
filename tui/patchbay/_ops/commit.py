"""Commits one transaction on every node, or on none."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .._writer import history, transaction
from .._writer.errors import IncompleteError, PatchbayError
from .._writer.request import Entry
from .dialogue import Dialogue
from .environments import Environment, on_all
from .parallel import attempt_each
from .proposal import Write
from .status import Server, servers

# Runs while a node's new files are in place but not yet final. Returns notes, or raises to roll all back.
Gate = Callable[[Write], list[str]]


class Done(NamedTuple):
    write: Write
    entry: Entry | None  # None where there was nothing to change
    notes: tuple[str, ...]
    servers: list[Server]


def rehearse(writes: Sequence[Write]) -> list[Write]:
    """Runs every check of a commit, compiling included, and writes nothing. Adds the checks' notes."""
    by_environment = {write.environment: write for write in writes}

    def check(environment: Environment) -> Write:
        write = by_environment[environment]
        if write.is_empty:
            return write
        notes = environment.link.call(transaction.check, environment.install, write.request)
        return write._replace(notes=(*write.notes, *notes))

    return on_all(check, list(by_environment))


def commit(writes: Sequence[Write], dialogue: Dialogue, gate: Gate | None = None) -> list[Done]:
    nodes = _Nodes([write for write in writes if not write.is_empty])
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


def operator_name() -> str:
    import getpass

    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        user = f"uid {os.getuid()}"
    return f"{user}@{os.uname().nodename}"


class _Nodes:
    def __init__(self, writes: list[Write]) -> None:
        self._writes = {write.environment: write for write in writes}
        self._group = os.urandom(8).hex()
        self._tokens: dict[Environment, str] = {}
        self._swapping = False
        self.notes: dict[Environment, list[str]] = {}

    def prepare(self) -> None:
        def prepare(environment: Environment) -> None:
            link, install = environment
            if link.read_only:
                way = (
                    "Bake patches into a new image with: patchbay export ID --format dockerfile --output DIR"
                )
                raise PatchbayError(f"{link.name} can only be read.", next_step=way)
            request = self._writes[environment].request._replace(group=self._group, who=operator_name())
            self._tokens[environment], self.notes[environment] = link.call(
                transaction.prepare, install, request
            )

        on_all(prepare, list(self._writes))

    def swap(self) -> None:
        self._swapping = True
        on_all(lambda each: each.link.call(transaction.swap, self._tokens[each]), list(self._tokens))
        self._swapping = False

    def pass_through(self, gate: Gate) -> None:
        on_all(lambda each: self.notes[each].extend(gate(self._writes[each])), list(self._tokens))

    def roll_back(self, cause: BaseException) -> None:
        """Raises in place of `cause` when a node is left unsettled, or one of several failed in mid-write."""
        nodes = list(self._tokens)
        results = attempt_each(lambda each: each.link.call(transaction.abort, self._tokens[each]), nodes)
        lost = {node: result for node, result in zip(nodes, results, strict=True) if result is not None}
        if lost or (self._swapping and len(self._writes) > 1 and isinstance(cause, PatchbayError)):
            stands = dict.fromkeys(self._writes, "rolled back; as it was before")
            stands.update({node: f"not settled: {error.title}" for node, error in lost.items()})
            raise _incomplete(cause, stands, list(lost))

    def finish(self) -> dict[Environment, Entry]:
        nodes = list(self._tokens)
        results = attempt_each(lambda each: each.link.call(transaction.finish, self._tokens[each]), nodes)
        entries = {
            node: result for node, result in zip(nodes, results, strict=True) if isinstance(result, Entry)
        }
        failed = {
            node: error
            for node, error in zip(nodes, results, strict=True)
            if isinstance(error, PatchbayError)
        }
        if not failed:
            return entries
        cause = next(iter(failed.values()))
        if len(nodes) == 1:
            raise cause
        stands = {node: f"not settled: {error.title}" for node, error in failed.items()}
        for node, error in zip(entries, attempt_each(self._take_back, list(entries)), strict=True):
            stands[node] = (
                f"still has the change: {error.title}" if error else "rolled back; as it was before"
            )
        raise _incomplete(cause, stands, list(failed))

    def _take_back(self, environment: Environment) -> None:
        link, install = environment
        inverse = (
            history.redo_request
            if self._writes[environment].request.action == "undo"
            else history.undo_request
        )
        request = link.call(inverse, install)._replace(group=self._group, who=operator_name())
        link.call(transaction.commit, install, request)


def _incomplete(
    cause: BaseException, stands: dict[Environment, str], unsettled: list[Environment]
) -> IncompleteError:
    from shlex import join

    details = [str(cause) or "Interrupted.", *(f"{node.label}: {stand}" for node, stand in stands.items())]
    commands = [
        f"Once it can be reached: {join(['patchbay', 'recover', *node.options])}" for node in unsettled
    ]
    return IncompleteError(
        "The write did not complete.", details, "\n".join(commands) or "Mend the cause and repeat."
    )
