"""Who changed what, and when, each with its diff."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from patchbay._app.input.actions import Action, grouped
from patchbay._app.jobs import in_thread
from patchbay._app.pages.list_page import Detail, ListPage
from patchbay._app.render.document import DocumentItem
from patchbay._app.render.header import node_names
from patchbay._app.render.patch_details import when
from patchbay._app.render.spans import column
from patchbay._app.state.cluster import Node
from patchbay._ops import history
from patchbay._reports.lines import Line
from patchbay._reports.undo_redo import describe_entry
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.requests import HistoryEntry, Ledger
from patchbay._target.core.text import count

MAX_ENTRIES = 2000
MAX_WHO_WIDTH = 20
MIN_SUMMARY_WIDTH = 30


class HistoryPage(ListPage[None]):
    def __init__(
        self, go_back_to: Callable[[HistoryEntry], Awaitable[None]], first: HistoryEntry | None
    ) -> None:
        super().__init__()
        self._go_back_to = go_back_to
        self._first = first  # where the cursor starts
        self._all: list[HistoryEntry] = []
        self._entries: list[HistoryEntry] = []  # those that match the search
        self._search = ""
        self._who_width = 0
        self._ledger: Ledger | None = None

    async def begin(self) -> None:
        self.workers.cancel_group(self, "history")
        node = self._node
        self._show(node, await self.shell.work("Reading", lambda _: _read(node)))

    def follow_disk(self) -> None:
        async def reload() -> None:
            node = self._node
            with suppress(PatchbayError):  # The patch list reports a node that cannot be read.
                self._show(node, await in_thread(partial(_read, node)))

        self.workers.cancel_group(self, "history")
        self.in_background("history", reload)

    @property
    def _node(self) -> Node:
        return self.shell.session.view.nodes[self.shell.session.node]

    @property
    def _selected(self) -> HistoryEntry | None:
        return self._entries[self.rows.cursor] if self._entries else None

    def _show(self, node: Node, entries: list[HistoryEntry]) -> None:
        # On the top row, the cursor stays with the newest entry.
        select, self._first = self._first or (self._selected if self.rows.cursor else None), None
        self._all, self._ledger = entries, node.reading.ledger if node.reading else None
        self._who_width = min(max((len(entry.who) for entry in entries), default=0), MAX_WHO_WIDTH)
        if self._ledger:
            self.shell.session.known_ledgers[node.environment.label] = self._ledger
        self._list(select)

    def _narrow(self, wanted: str) -> None:
        select = None if wanted and wanted != self._search else self._selected
        self._search = wanted
        self._list(select)

    def _list(self, select: HistoryEntry | None) -> None:
        session, words = self.shell.session, self._search.lower().split()
        self._entries = [
            each for each in self._all if not words or all(word in _searchable(each) for word in words)
        ]
        names = node_names(session.view.environments)
        where = f" of {names[session.node]}" if names[1:] else ""
        some = f"{len(self._entries)} of " * bool(words) + "the newest " * (len(self._all) == MAX_ENTRIES)
        self.rows.set_titles(
            f"History{where}" + f" /{self._search}" * bool(words), some + count(len(self._all), "write")
        )
        self.rows.fill(
            len(self._entries), self._entries.index(select) if select and select in self._entries else 0
        )
        self.show_detail()

    def row(self, index: int, width: int) -> Line:
        entry, ledger = self._entries[index], self._ledger
        steps = {" z undoes": ledger.next_undo, " Z redoes": ledger.next_redo} if ledger else {}
        mark = "".join(mark for mark, each in steps.items() if each == entry)
        number = f"#{entry.number}".ljust(len(str(self._all[0].number)) + 2)
        lead = [(number, "accent"), (f"{when(entry.time)}  ", "faint")]
        room = width - sum(len(text) for text, _ in lead)
        if room - self._who_width >= MIN_SUMMARY_WIDTH:
            lead.append((column(entry.who, self._who_width) + "  ", "faint"))
            room -= self._who_width + 2
        return [*lead, (column(describe_entry(entry), room - len(mark)), ""), (mark, "key")]

    def detail(self) -> Detail:
        entry, environment = self._selected, self.shell.session.environment
        if entry is None:
            empty = "Patchbay has changed nothing here yet. Every change will be listed, with its diff."
            return Detail("", [[("Nothing matches. esc clears the search." if self._all else empty, "")]])
        facts = (
            f"{when(entry.time, '%Y-%m-%d %H:%M:%S')} · {entry.who} · vLLM {entry.vllm_version or 'unknown'}"
        )

        def load() -> list[DocumentItem]:
            comparisons = history.comparisons(environment, entry)
            lacking = sorted({path for path, _, _ in entry.files} - {each.path for each in comparisons})
            return [
                *comparisons,
                *([(f"{path}: its contents are no longer stored.", "warning")] for path in lacking),
            ]

        head = [[(describe_entry(entry), "strong")], [(facts, "faint")], []]
        return Detail(f"#{entry.number}", head, (environment, entry), load)

    def own_actions(self) -> list[Action]:
        entry, locked = self._selected, self.shell.session.why_not_write
        newest = "This is the newest entry, so there is nothing after it to take back."
        no_way_back = "No entry is selected." if entry is None else newest if entry == self._all[0] else None
        return [
            *grouped(
                "History",
                Action(
                    "/",
                    "Search by patch, file, person or date",
                    lambda: self.prompt("Search", self._search, self._narrow),
                    "search",
                ),
                Action(
                    "b",
                    "Go back to just after this entry, after a review",
                    lambda: entry and self._go_back_to(entry),
                    "back to here",
                    locked or no_way_back,
                    keeps_place=not locked and bool(self._all[1:]),
                ),
            ),
            *self.borrowed(("z", "Z", "o", "R"), then=self.begin),
            *self.browsing("diff" if self._entries else ""),
        ]

    def going_back(self) -> Action:
        if self._search:
            return Action("escape", "Clear the search", lambda: self._narrow(""), "clear")
        return super().going_back()


def _read(node: Node) -> list[HistoryEntry]:
    return history.entries(node.environment, MAX_ENTRIES)


def _searchable(entry: HistoryEntry) -> str:
    moment = when(entry.time, "%Y-%m-%d %b %d %H:%M")
    paths = (path for path, _, _ in entry.files)
    return " ".join(
        [f"#{entry.number}", moment, entry.who, describe_entry(entry), *entry.patches, *paths]
    ).lower()
