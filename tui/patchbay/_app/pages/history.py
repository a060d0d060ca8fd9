"""Who changed what, and when, each with its diff."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from patchbay._app.input.actions import Action
from patchbay._app.jobs import in_thread
from patchbay._app.pages.list_page import Browser, Detail
from patchbay._app.pages.patches_actions import borrowed
from patchbay._app.render.document import Part
from patchbay._app.render.header import node_names
from patchbay._app.render.patch_details import when
from patchbay._app.render.spans import column
from patchbay._app.state.cluster import Node
from patchbay._ops import history
from patchbay._reports.lines import Line
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.requests import HistoryEntry, Ledger
from patchbay._target.core.text import count

if TYPE_CHECKING:
    from patchbay._app.app import PatchbayApp

MAX_ENTRIES = 2000


class History(Browser[None]):
    def __init__(self) -> None:
        super().__init__()
        self._entries: list[HistoryEntry] = []
        self._ledger: Ledger | None = None

    async def begin(self) -> None:
        self.workers.cancel_group(self, "history")
        node = self._node
        self._show(node, await self.app.work("Reading", lambda _: _read(node)))

    def follow_disk(self) -> None:
        async def reload() -> None:
            node = self._node
            with suppress(PatchbayError):  # The patch list reports a node that cannot be read.
                self._show(node, await in_thread(partial(_read, node)))

        self.workers.cancel_group(self, "history")
        self.in_background("history", reload)

    @property
    def _node(self) -> Node:
        return self.app.session.view.nodes[self.app.session.node]

    def _show(self, node: Node, entries: list[HistoryEntry]) -> None:
        session, environments = self.app.session, self.app.session.view.environments
        selected = self._entries[self.rows.cursor] if self.rows.cursor else None
        self._entries, self._ledger = entries, node.reading.ledger if node.reading else None
        if self._ledger:
            session.known_ledgers[node.environment.label] = self._ledger
        where = f" of {node_names(environments)[session.node]}" if len(environments) > 1 else ""
        some = "the newest " if len(entries) == MAX_ENTRIES else ""
        self.rows.entitle(f"History{where}", some + count(len(entries), "write"))
        self.rows.fill(len(entries), entries.index(selected) if selected and selected in entries else 0)
        self.show_detail()

    def row(self, index: int, width: int) -> Line:
        entry, ledger = self._entries[index], self._ledger
        steps = {" z undoes": ledger.next_undo, " Z redoes": ledger.next_redo} if ledger else {}
        marks = [mark for mark, each in steps.items() if each == entry]
        number = f"#{entry.number}".ljust(len(str(self._entries[0].number)) + 2)
        lead = [(number, "accent"), (f"{when(entry)}  ", "faint")]
        room = width - sum(len(text) for text, _ in lead) - len("".join(marks))
        return [*lead, (column(entry.summary, room), ""), ("".join(marks), "key")]

    def detail(self) -> Detail:
        if not self._entries:
            return Detail(
                "",
                [[("Patchbay has written nothing here yet. Every write will be listed, with its diff.", "")]],
            )
        entry, environment = self._entries[self.rows.cursor], self.app.session.environment
        facts = f"{when(entry, '%Y-%m-%d %H:%M:%S')} · {entry.who} · vLLM {entry.vllm_version or 'unknown'}"

        def load() -> list[Part]:
            comparisons = history.comparisons(environment, entry)
            lacking = sorted({path for path, _, _ in entry.files} - {each.path for each in comparisons})
            return [
                *comparisons,
                *([(f"{path}: its bytes are no longer stored.", "warning")] for path in lacking),
            ]

        head = [[(entry.summary, "strong")], [(facts, "faint")], []]
        return Detail(f"#{entry.number}", head, (environment, entry), load)

    def own_actions(self) -> list[Action]:
        reading = self.browsing("full width" if self._entries else "")
        return [*borrowed(self.app, ("z", "Z", "o", "R"), then=self.begin), *reading]


def _read(node: Node) -> list[HistoryEntry]:
    return history.entries(node.environment, MAX_ENTRIES)


async def show(app: PatchbayApp) -> None:
    await app.ask(History())
