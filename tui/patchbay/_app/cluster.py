"""A snapshot of the open environments: their states, history and servers. It is read on a thread."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from patchbay._catalog.catalog import Catalog
from patchbay._ops import history, status
from patchbay._ops.environments import Environment, Scope, attempt_each
from patchbay._ops.serving import Serving, has_failed, read_serving, server_state
from patchbay._ops.status import Reading
from patchbay._ops.verdict import judge
from patchbay._ops.write.advice import ForceOptions
from patchbay._pipeline.verdict import Finding
from patchbay._planning.state.status import PatchStatus, State
from patchbay._reports.verdict import beyond_states
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.requests import HistoryEntry, Ledger

RECENT_ENTRIES = 15
TRACED_ENTRIES = 200  # in which a container's host is searched for the write that applied a patch
NO_SERVER = "no server"  # and no sign that there was one


class Node(NamedTuple):
    environment: Environment
    reading: Reading | None = None
    failure: PatchbayError | None = None  # why there is no reading
    serving: Serving = Serving()
    server: str = ""  # serving, starting, down, looping or NO_SERVER; empty until the first look
    server_since: float | None = None  # when its latest start began, by `time.monotonic`
    ephemeral: bool = False
    recent: Sequence[HistoryEntry] = ()
    applied_by: Mapping[str, HistoryEntry] = {}  # by patch id
    forcing: dict[str, ForceOptions] | None = None  # by drifted patch, once its diff has shown
    findings: Sequence[Finding] | None = None  # those that the states do not show; None until it is judged

    @property
    def is_down(self) -> bool:
        return self.server in ("down", "looping", NO_SERVER)


class Cluster:
    def __init__(self, nodes: Sequence[Node] = (), catalog: Catalog | None = None) -> None:
        self.nodes = list(nodes)
        self.catalog = catalog
        self.names = node_names(self.environments)
        self.readings = [node.reading for node in nodes if node.reading]
        self.ledgers: dict[str, Ledger] = {
            reading.environment.label: reading.ledger for reading in self.readings
        }
        by_node = [_statuses(node) for node in nodes]
        self.statuses: dict[str, list[PatchStatus | None]] = {
            patch_id: [known.get(patch_id) for known in by_node] for known in by_node for patch_id in known
        }
        # Toggling never moves a row: only what cannot be toggled sinks.
        self.ids = sorted(self.statuses, key=lambda patch_id: (self.is_out_of_play(patch_id), patch_id))
        every = [patch for known in by_node for patch in known.values()]
        self.differing = status.disagreements(self.readings) if len(nodes) > 1 else set()
        self.applied = sorted({patch.id for patch in every if patch.is_on})
        self.drifted = sorted({patch.id for patch in every if patch.state is State.DRIFTED})
        self.needing_port = any(patch.needs_port for patch in every)
        self.wiped = sorted({patch.id for patch in every if patch.lost})
        self.wiped_that_fit = sorted({patch.id for patch in every if patch.lost and patch.lost.fits})
        self.next_undo = history.next_on_nodes(self.readings, "undo")
        self.next_redo = history.next_on_nodes(self.readings, "redo")
        self.interrupted = any(reading.ledger.interrupted for reading in self.readings)
        self.state_width = 2 + max((len(patch.state.value) for patch in every), default=0)
        self.flagged = {found.patch for node in nodes for found in node.findings or () if found.weight}
        self.id_width = max(map(len, self.ids), default=0)

    @property
    def environments(self) -> list[Environment]:
        return [node.environment for node in self.nodes]

    @property
    def lacks_a_node(self) -> bool:
        """Whether any node could not be read."""
        return len(self.readings) < len(self.nodes)

    @property
    def is_down(self) -> bool:
        return any(node.is_down for node in self.nodes)

    def where(self, *numbers: int) -> str:
        """Names these nodes, as in " on head, worker". Empty if there is only one node."""
        return f" on {', '.join(self.names[number] for number in numbers)}" if len(self.nodes) > 1 else ""

    def differs_from(self, readings: Sequence[Reading]) -> bool:
        return list(map(_disk_state, self.readings)) != list(map(_disk_state, readings))

    def applied_last(self) -> str | None:
        latest = (history.applied_last(node.reading, node.applied_by) for node in self.nodes if node.reading)
        return next(filter(None, latest), None)

    def known(self, patch_id: str) -> list[PatchStatus]:
        return [status for status in self.statuses.get(patch_id, ()) if status]

    def is_out_of_play(self, patch_id: str) -> bool:
        return all(status.is_out_of_play for status in self.known(patch_id))

    def would_change(self, patch_id: str, on: bool) -> bool:
        return any(status.would_change(on) for status in self.known(patch_id))


def _statuses(node: Node) -> dict[str, PatchStatus]:
    return {status.id: status for status in node.reading.statuses()} if node.reading else {}


def node_names(environments: Sequence[Environment]) -> list[str]:
    """The shortest names that are unique among these nodes."""
    short = [
        os.path.basename(environment.root)
        if all(other.link.is_local for other in environments)
        else environment.link.short_name
        for environment in environments
    ]
    for names in (short, [environment.link.name for environment in environments]):
        if len(set(names)) == len(names):
            return names
    return [environment.label for environment in environments]


def first_view(scope: Scope, environments: Sequence[Environment]) -> Cluster:
    """Reads the environments for the first frame, without waiting for the scan of processes."""
    catalog = scope.catalog()
    nodes = [Node(environment) for environment in environments]
    return Cluster(_or_failures(nodes, attempt_each(lambda node: _read(node, catalog), nodes)), catalog)


def next_view(scope: Scope, earlier: Cluster, reconnect: bool = True) -> Cluster:
    """Reads the environments again, and returns `earlier` itself if nothing has changed.

    Only with `reconnect` is a lost link tried again.
    """
    catalog = scope.catalog()
    same_catalog = earlier.catalog is not None and _texts(catalog) == _texts(earlier.catalog)

    def look(node: Node) -> Node:
        if node.failure and not reconnect and not node.environment.link.is_local:
            return node
        fresh = _read(node._replace(environment=node.environment.refreshed()), catalog, same_catalog)
        if fresh.reading and fresh.findings is None:
            fresh = fresh._replace(findings=beyond_states(judge([fresh.reading.case()])))
        changed_at = fresh.reading.changed_at() if fresh.reading else None
        word, seconds = server_state(fresh.environment)
        return fresh._replace(
            server=NO_SERVER if word == "down" and not _had_a_server(fresh) else word,
            server_since=None if seconds is None else time.monotonic() - seconds,
            serving=read_serving(fresh.environment, changed_at),
            ephemeral=fresh.environment.link.is_ephemeral(),
        )

    nodes = _or_failures(earlier.nodes, attempt_each(look, earlier.nodes))
    is_same = list(map(_fingerprint, nodes)) == list(map(_fingerprint, earlier.nodes))
    return earlier if is_same else Cluster(nodes, catalog)


def _had_a_server(node: Node) -> bool:
    if node.environment.link.container_state not in (None, "running"):
        return True
    return node.server != NO_SERVER if node.server else has_failed(node.environment)


def _read(node: Node, catalog: Catalog, same_catalog: bool = False) -> Node:
    reading = status.read(node.environment, catalog)
    if same_catalog and node.reading and _disk_state(reading) == _disk_state(node.reading):
        return node
    limit = TRACED_ENTRIES if node.environment.link.engine else RECENT_ENTRIES
    kept_by = {} if reading.ledger.damage else history.timeline(node.environment, limit)
    on_hosts = [entry for entry, where in kept_by.items() if where != node.environment]
    return node._replace(
        reading=reading,
        failure=None,
        recent=list(kept_by)[:RECENT_ENTRIES],
        applied_by=history.applying_writes(reading, on_hosts),
        forcing={},
        findings=None,
    )


def _or_failures(nodes: Sequence[Node], results: Sequence[Node | PatchbayError]) -> list[Node]:
    return [
        result if isinstance(result, Node) else Node(node.environment, failure=result)
        for node, result in zip(nodes, results, strict=True)
    ]


def _texts(catalog: Catalog) -> object:
    texts = {
        patch.id: [form.definition for form in (patch, *patch.other_forms)]
        for patch in catalog.patches.values()
    }
    return texts, catalog.broken, catalog.shadowed


def _disk_state(reading: Reading) -> object:
    return reading.environment, reading.ledger, reading.survey.snapshot


def _fingerprint(node: Node) -> object:
    serving = [(server.process.pid, server.restart_needed) for server in node.serving.servers]
    return (
        id(node.reading),
        node.findings,
        str(node.failure),
        serving,
        node.server,
        node.serving.files_as_started,
        node.serving.cache,
        node.ephemeral,
    )
