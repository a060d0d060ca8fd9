"""One transaction on several nodes. After any failure, each node's own disk says where it stands."""

from __future__ import annotations

import getpass
import os
import signal
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

from patchbay._ops.environments import Environment, attempt_each, on_all
from patchbay._ops.write.proposal import Write
from patchbay._target.core.errors import Hint, IncompleteError, Message, PatchbayError
from patchbay._target.core.requests import HistoryEntry, Request
from patchbay._target.store import history
from patchbay._target.system import signals
from patchbay._target.transaction import phases
from patchbay._transports.route import LinkError

Result = TypeVar("Result")

RECENT_ENTRIES = 100  # how far back a node's history is searched for its share of a write
_LEAVE_DOUBT = (LinkError, IncompleteError)
_AS_BEFORE = "rolled back; as it was before"
_UNKNOWN = {
    "prepare": "its files were not changed, but temporary copies may be left",
    "swap": "it may hold the new files, which are not final; recover rolls them back",
    "finish": "it may have kept the change; after recover, look at its log, and undo it there if so",
}


class _Settled(NamedTuple):
    entry: HistoryEntry | None  # ours, if the write had committed there
    remarks: list[Message]


class Nodes:
    def __init__(self, writes: Sequence[Write], keep_caches: bool = False) -> None:
        self._keep_caches = keep_caches
        self._named = {write.environment: write for write in writes if not write.is_empty}
        # By each folder of a host: a container that mounts it, which is how an operator names it.
        self._owners = {host.environment: write.environment for write in writes for host in write.hosts}
        self._writes = {write.environment: write for write in writes if write.is_made_here}
        self._writes |= {host.environment: host for write in writes for host in write.hosts}
        self._unchanged = [write.environment for write in writes if write.is_empty]
        self._group = os.urandom(8).hex()
        self._tokens: dict[Environment, str] = {}
        self._failed: dict[Environment, PatchbayError] = {}
        self._phase = "prepare"
        self._failed_to_swap = False
        self.notes: dict[Environment, list[Message]] = {}

    @property
    def environments(self) -> list[Environment]:
        """The nodes that have something to change."""
        return list(self._named)

    def prepare(self) -> None:
        def prepare(node: Environment) -> None:
            request = self._with_author(self._writes[node].request)._replace(nodes=self._named_from(node))
            self._tokens[node], self.notes[node] = node.call(phases.prepare, request)

        self._on_all(prepare)

    def swap(self) -> None:
        self._phase, self._failed_to_swap = "swap", True
        self._on_all(lambda node: node.link.call(phases.swap, self._tokens[node]))
        self._failed_to_swap = False

    def run_gate(self, gate: Callable[[Write], Sequence[Message]]) -> None:
        def hang_up() -> None:  # A gate may take minutes; a node that loses its link rolls back at once.
            attempt_each(lambda node: node.link.close(), list(self._writes))

        def judge(node: Environment) -> None:
            self.notes.setdefault(node, []).extend(gate(self._named[node]))

        self._on_all(judge, hang_up, self.environments)

    def roll_back(self, cause: BaseException | None) -> None:
        """Rolls the write back on every node.

        Raises its own error if a node still needs `recover`, or if one of several failed in mid-write.
        """
        self._uninterrupted(lambda: self._roll_back(cause))

    def finish(self) -> dict[Environment, HistoryEntry]:
        self._phase = "finish"
        return self._uninterrupted(self._finish)

    def _named_from(self, node: Environment) -> tuple[tuple[str, str], ...]:
        """The target and root of every node that the write changes, with `node` first.

        They are stored so that an undo on some of them can name the others. Empty if the command named one
        node.
        """
        others = [other for other in self._named if other != node]
        is_alone = node in self._owners or (not others and not self._unchanged)
        return () if is_alone else tuple((other.link.name, other.root) for other in (node, *others))

    def _with_author(self, request: Request) -> Request:
        return request._replace(group=self._group, who=operator_name(), keep_caches=self._keep_caches)

    def _on_all(
        self,
        work: Callable[[Environment], None],
        stop: Callable[[], None] | None = None,
        nodes: Sequence[Environment] = (),
    ) -> None:
        def noting_failure(node: Environment) -> None:
            try:
                work(node)
            except PatchbayError as error:
                self._failed[node] = error
                raise

        on_all(noting_failure, nodes or list(self._writes), stop)

    def _uninterrupted(self, work: Callable[[], Result]) -> Result:
        # A local write already postpones signals, in `phases`.
        is_local = [node.link.name for node in self._writes] in ([], ["local"])
        return work() if is_local else _with_signals_postponed(work)

    def _roll_back(self, cause: BaseException | None) -> None:
        in_doubt = [node for node, error in self._failed.items() if isinstance(error, _LEAVE_DOUBT)]
        nodes = [node for node in self._writes if node in self._tokens or node in in_doubt]
        results = dict(zip(nodes, attempt_each(self._settle, nodes), strict=True))
        unsettled = {node: error for node, error in results.items() if isinstance(error, PatchbayError)}
        remarks = [
            line for result in results.values() if isinstance(result, _Settled) for line in result.remarks
        ]
        in_mid_write = isinstance(cause, PatchbayError) and (self._failed_to_swap or in_doubt)
        if unsettled or (in_mid_write and len(self._writes) > 1):
            raise self._incomplete(cause, unsettled, {}, remarks)
        if isinstance(cause, PatchbayError):
            cause.details += remarks
            if in_doubt:
                raise _rolled_back(cause)
        elif remarks and cause is None:
            raise PatchbayError(str(remarks[0]), remarks[1:])

    def _settle(self, node: Environment) -> _Settled:
        """Finish or cancel our write there. A new connection does not know of it, so ask the disk."""
        link, install = node
        remarks: list[Message] = []
        try:
            if node in self._tokens:
                link.call(phases.abort, self._tokens[node])
        except LinkError:
            if isinstance(self._failed.get(node), LinkError):
                raise  # That was already the second try.
        except PatchbayError as error:
            remarks = [] if isinstance(error, IncompleteError) else [error.title, *error.details]
        ledger = link.call(history.ledger, install)
        # Behind a link, the lock's holder may be our own earlier connection, still rolling back.
        if ledger.interrupted or (ledger.busy and link.name != "local"):
            link.call(phases.recover, install)
        recent = link.call(history.entries, install, RECENT_ENTRIES) if self._phase == "finish" else []
        return _Settled(next((entry for entry in recent if entry.group == self._group), None), remarks)

    def _finish(self) -> dict[Environment, HistoryEntry]:
        def finish(node: Environment) -> HistoryEntry | None:
            try:
                return node.link.call(phases.finish, self._tokens[node])
            except PatchbayError as error:
                self._failed[node] = error
            return self._settle(node).entry  # Perhaps only the reply was lost.

        nodes = list(self._tokens)
        results = dict(zip(nodes, attempt_each(finish, nodes), strict=True))
        entries = {node: entry for node, entry in results.items() if isinstance(entry, HistoryEntry)}
        if len(entries) == len(nodes):
            return entries
        cause = next(self._failed[node] for node in nodes if node not in entries)
        unsettled = {node: error for node, error in results.items() if isinstance(error, PatchbayError)}
        if len(nodes) == 1 and not unsettled:
            raise _rolled_back(cause) if isinstance(cause, _LEAVE_DOUBT) else cause
        refusals = attempt_each(lambda node: self._undo(node, entries[node]), list(entries))
        kept = {node: error for node, error in zip(entries, refusals, strict=True) if error}
        raise self._incomplete(cause, unsettled, kept, [])

    def _undo(self, node: Environment, entry: HistoryEntry) -> None:
        request = self._with_author(node.call(history.inverse_request, entry))
        node.call(phases.commit, request._replace(elsewhere=self._writes[node].request.elsewhere))

    def _incomplete(
        self,
        cause: BaseException | None,
        unsettled: dict[Environment, PatchbayError],
        kept: dict[Environment, PatchbayError],
        remarks: list[Message],
    ) -> IncompleteError:
        stands = dict.fromkeys(self._writes, _AS_BEFORE) | dict.fromkeys(self._unchanged, "needed no change")
        stands |= {
            node: f"NEEDS RECOVERY: {_UNKNOWN[self._phase]}. {why.title}" for node, why in unsettled.items()
        }
        stands |= {node: f"STILL HAS THE CHANGE. {why.title}" for node, why in kept.items()}
        causes = [cause.title, *cause.details] if isinstance(cause, PatchbayError) else []
        steps: list[Message] = [
            Hint(
                "Once that is fixed, finish or cancel the write",
                "recover",
                scope=self._owners.get(node, node).options,
            )
            for node in unsettled
        ]
        steps += [
            Hint("See what it holds", "log", scope=self._owners.get(node, node).options) for node in kept
        ]
        is_trial = any(write.request.action == "bisect" for write in self._writes.values())
        return IncompleteError(
            "The bisect stopped, as a node failed in a trial." if is_trial else "The write did not complete.",
            [*causes, *remarks, *(f"{node.label}: {stand}" for node, stand in stands.items())],
            steps or "Every node is as it was. Fix the cause, then try again.",
        )


def _rolled_back(cause: PatchbayError) -> PatchbayError:
    title = "The write failed, and has since been rolled back, so nothing was changed."
    return PatchbayError(title, [cause.title, *cause.details], "Fix the cause, then try again.")


def operator_name() -> str:
    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        user = f"uid {os.getuid()}"
    return f"{user}@{os.uname().nodename}"


def _with_signals_postponed(work: Callable[[], Result]) -> Result:
    """Runs `work`, and postpones SIGHUP, SIGINT and SIGTERM until it has succeeded.

    Stopping halfway would leave the nodes different.
    """
    if threading.current_thread() is not threading.main_thread():
        return work()
    postponed: list[int] = []
    numbers = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
    postponing = signals.handling(dict.fromkeys(numbers, lambda number, _: postponed.append(number)))
    with postponing, ThreadPoolExecutor(1) as pool:  # On this thread, `phases` would replace our handlers.
        result = pool.submit(work).result()
    for received in postponed:
        signal.raise_signal(received)
    return result
