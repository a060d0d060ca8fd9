"""All that the main page shows of the chosen environments, read in one go on a worker's thread."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from patchbay._catalog.catalog import Catalog
from patchbay._ops import applied, history, status
from patchbay._ops.environments import Environment, Scope
from patchbay._ops.parallel import attempt_each
from patchbay._ops.serving import Serving, judge, scan
from patchbay._ops.status import Reading
from patchbay._planning.state.status import PatchStatus, State
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.named_tuple import NamedTuple
from patchbay._target.core.requests import HistoryEntry, Ledger

if TYPE_CHECKING:
    from patchbay._ops.write.feasibility import ForceOptions

RECENT_ENTRIES = 15


class Node(NamedTuple):
    environment: Environment
    reading: Reading | None = None
    failure: PatchbayError | None = None  # why there is no reading
    serving: Serving = Serving()
    ephemeral: bool = False
    recent: Sequence[HistoryEntry] = ()
    applied_by: Mapping[str, HistoryEntry] = {}  # by patch id
    forcing: dict[str, ForceOptions] | None = None  # by drifted patch, once its diff has shown

    @property
    def needs_restart(self) -> bool:
        return not self.serving.files_as_started and any(each.restart_needed for each in self.serving.servers)


class Cluster:
    def __init__(self, nodes: Sequence[Node] = (), catalog: Catalog | None = None) -> None:
        self.nodes = list(nodes)
        self.catalog = catalog
        self.readings = [node.reading for node in nodes if node.reading]
        self.ledgers: dict[str, Ledger] = {each.environment.label: each.ledger for each in self.readings}
        each = [{s.id: s for s in node.reading.statuses()} if node.reading else {} for node in nodes]
        self.statuses: dict[str, list[PatchStatus | None]] = {
            patch_id: [known.get(patch_id) for known in each] for known in each for patch_id in known
        }
        # Toggling never moves a row: only what cannot be toggled sinks.
        self.ids = sorted(self.statuses, key=lambda patch_id: (self.is_out_of_play(patch_id), patch_id))
        every = [one for known in each for one in known.values()]
        self.differing = status.disagreements(self.readings) if len(nodes) > 1 else set()
        self.applied = sorted({one.id for one in every if one.is_on})
        self.drifted = sorted({one.id for one in every if one.state is State.DRIFTED})
        self.needing_port = any(one.needs_port for one in every)
        self.wiped = sorted({one.id for one in every if one.lost})
        self.wiped_that_fit = sorted({one.id for one in every if one.lost and one.lost.fits})
        self.next_undo, self.next_redo = (_next_step(self.readings, undo) for undo in (True, False))
        self.interrupted = any(reading.ledger.interrupted for reading in self.readings)
        self.state_width = 2 + max((len(one.state.value) for one in every), default=0)
        self.id_width = max(map(len, self.ids), default=0)

    @property
    def environments(self) -> list[Environment]:
        return [node.environment for node in self.nodes]

    @property
    def lacks_a_node(self) -> bool:
        """Whether some node could not be read, so that nothing can be said to hold of all."""
        return len(self.readings) < len(self.nodes)

    def differs_from(self, readings: Sequence[Reading]) -> bool:
        return list(map(_evidence, self.readings)) != list(map(_evidence, readings))

    def applied_last(self) -> str | None:
        latest = (applied.applied_last(node.reading, node.applied_by) for node in self.nodes if node.reading)
        return next(filter(None, latest), None)

    def known(self, patch_id: str) -> list[PatchStatus]:
        return [each for each in self.statuses.get(patch_id, ()) if each]

    def is_out_of_play(self, patch_id: str) -> bool:
        return all(each.is_out_of_play for each in self.known(patch_id))

    def would_change(self, patch_id: str, on: bool) -> bool:
        return any(each.would_change(on) for each in self.known(patch_id))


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
        changed_at = fresh.reading.changed_at() if fresh.reading else None
        return fresh._replace(
            serving=judge(fresh.environment, changed_at, scan(fresh.environment)),
            ephemeral=fresh.environment.link.is_ephemeral(),
        )

    nodes = _or_failures(earlier.nodes, attempt_each(look, earlier.nodes))
    return earlier if list(map(_gist, nodes)) == list(map(_gist, earlier.nodes)) else Cluster(nodes, catalog)


def _read(node: Node, catalog: Catalog, same_catalog: bool = False) -> Node:
    reading = status.read(node.environment, catalog)
    if same_catalog and node.reading and _evidence(reading) == _evidence(node.reading):
        return node
    recent = (
        history.entries(node.environment, RECENT_ENTRIES)
        if reading.ledger.next_undo or reading.ledger.next_redo
        else []
    )
    return node._replace(
        reading=reading, failure=None, recent=recent, applied_by=applied.applying_writes(reading), forcing={}
    )


def _next_step(readings: Sequence[Reading], undo: bool) -> HistoryEntry | None:
    """The write that undo or redo would act on. Where the nodes' histories differ, only planning can tell."""
    tops = {each.environment: each.ledger.next_undo if undo else each.ledger.next_redo for each in readings}
    entries = [entry for entry in tops.values() if entry]
    if len({entry.group for entry in entries}) <= 1:
        return entries[0] if entries else None
    try:
        return tops[(history.propose_undo if undo else history.propose_redo)(list(tops))[0].environment]
    except PatchbayError:
        return None


def _or_failures(nodes: Sequence[Node], results: Sequence[Node | PatchbayError]) -> list[Node]:
    return [
        result if isinstance(result, Node) else Node(node.environment, failure=result)
        for node, result in zip(nodes, results, strict=True)
    ]


def _texts(catalog: Catalog) -> object:
    texts = {
        each.id: [form.definition for form in (each, *each.other_forms)] for each in catalog.patches.values()
    }
    return texts, catalog.broken, catalog.shadowed


def _evidence(reading: Reading) -> object:
    return reading.environment, reading.ledger, reading.survey.snapshot


def _gist(node: Node) -> object:
    serving = [(each.process.pid, each.restart_needed) for each in node.serving.servers]
    return (
        id(node.reading),
        str(node.failure),
        serving,
        node.serving.files_as_started,
        node.serving.caches,
        node.ephemeral,
    )
