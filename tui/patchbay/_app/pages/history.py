"""Who changed what, and when, each with its diff."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

from patchbay._app.cluster import Node
from patchbay._app.input import Action, grouped
from patchbay._app.jobs import in_thread
from patchbay._app.pages.list_page import NO_MATCH, Detail, ListPage
from patchbay._app.pages.review import review
from patchbay._app.render.document import DocumentItem
from patchbay._app.render.patch_rows import when
from patchbay._app.render.spans import column
from patchbay._app.shell import Shell
from patchbay._ops import history
from patchbay._ops.environments import Environment
from patchbay._ops.history import propose_rewind, timeline
from patchbay._reports.lines import Line
from patchbay._reports.writes import describe_entry
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.requests import HistoryEntry, Ledger
from patchbay._target.core.text import count

MAX_ENTRIES = 2000
MAX_WHO_WIDTH = 20
MIN_SUMMARY_WIDTH = 30


def actions(shell: Shell) -> list[Action]:
    closed = shell.session.why_not_read
    return [Action("h", "History, with diffs", partial(show, shell), "history", closed, "Look", "log")]


class HistoryPage(ListPage[None]):
    def __init__(self, first: HistoryEntry | None) -> None:
        super().__init__()
        self._first = first  # where the cursor starts
        self._all: list[HistoryEntry] = []
        self._entries: list[HistoryEntry] = []  # those that match the filter
        self._hosts: dict[HistoryEntry, Environment] = {}  # the folder that keeps each, if not the node
        self._who_width = self._number_width = 0
        self._ledger: Ledger | None = None

    async def begin(self) -> None:
        self.workers.cancel_group(self, "history")
        node = self._node
        self._show(node, await self.shell.work("Reading", lambda _: timeline(node.environment, MAX_ENTRIES)))

    def follow_disk(self) -> None:
        async def reload() -> None:
            node = self._node
            with suppress(PatchbayError):  # The patch list reports a node that cannot be read.
                self._show(node, await in_thread(partial(timeline, node.environment, MAX_ENTRIES)))

        self.workers.cancel_group(self, "history")
        self.in_background("history", reload)

    @property
    def _node(self) -> Node:
        return self.shell.session.view.nodes[self.shell.session.node]

    @property
    def _selected(self) -> HistoryEntry | None:
        return self._entries[self.rows.cursor] if self._entries else None

    def _show(self, node: Node, kept_by: dict[HistoryEntry, Environment]) -> None:
        entries = list(kept_by)
        self._hosts = {entry: where for entry, where in kept_by.items() if where != node.environment}
        # On the top row, the cursor stays with the newest entry.
        select, self._first = self._first or (self._selected if self.rows.cursor else None), None
        self._all, self._ledger = entries, node.reading.ledger if node.reading else None
        self._who_width = min(max((len(entry.who) for entry in entries), default=0), MAX_WHO_WIDTH)
        self._number_width = max(map(len, map(self._number, entries)), default=0)
        if self._ledger:
            self.shell.session.known_ledgers[node.environment.label] = self._ledger
        self._list(select)

    def list_rows(self, keep_cursor: bool) -> None:
        self._list(self._selected if keep_cursor else None)

    def _list(self, select: HistoryEntry | None) -> None:
        session = self.shell.session
        self._entries = [entry for entry in self._all if not self.filter or self.matches(_searchable(entry))]
        tally = count(len(self._all), "write")
        if len(self._all) == MAX_ENTRIES:
            tally = f"the newest {tally}"
        if self.filter:
            tally = f"{len(self._entries)} of {tally}"
        self.rows.set_titles(self.filtered_title(f"History{session.view.where(session.node)}"), tally)
        self.rows.fill(
            len(self._entries), self._entries.index(select) if select and select in self._entries else 0
        )
        self.show_detail()

    def row(self, index: int, width: int) -> Line:
        entry, ledger = self._entries[index], self._ledger
        steps = {" z undoes": ledger.next_undo, " Z redoes": ledger.next_redo} if ledger else {}
        mark = "".join(mark for mark, step in steps.items() if step == entry)
        number = self._number(entry).ljust(self._number_width + 1)
        lead = [(number, "accent"), (f"{when(entry.time)}  ", "faint")]
        room = width - sum(len(text) for text, _ in lead)
        if room - self._who_width >= MIN_SUMMARY_WIDTH:
            lead.append((column(entry.who, self._who_width) + "  ", "faint"))
            room -= self._who_width + 2
        return [*lead, (column(describe_entry(entry), room - len(mark)), ""), (mark, "key")]

    def _number(self, entry: HistoryEntry) -> str:
        return "host" if entry in self._hosts else f"#{entry.number}"

    def detail(self) -> Detail:
        entry = self._selected
        if entry is None:
            empty = "Patchbay has changed nothing here yet. Every change will be listed, with its diff."
            return Detail("", [NO_MATCH if self._all else [(empty, "")]])
        environment = self._hosts.get(entry, self.shell.session.environment)
        facts = (
            f"{when(entry.time, '%Y-%m-%d %H:%M:%S')} · {entry.who} · vLLM {entry.vllm_version or 'unknown'}"
        )

        def load() -> list[DocumentItem]:
            comparisons = history.comparisons(environment, entry)
            lacking = sorted(
                {path for path, _, _ in entry.files} - {comparison.path for comparison in comparisons}
            )
            return [
                *comparisons,
                *([(f"{path}: its contents are no longer stored.", "warning")] for path in lacking),
            ]

        head = [[(describe_entry(entry), "strong")], [(facts, "faint")]]
        if entry in self._hosts:
            head.append([(f"On the host, in {environment.install.outer_path}", "faint")])
        return Detail(self._number(entry), [*head, []], (environment, entry), load)

    def own_actions(self) -> list[Action]:
        entry, locked = self._selected, self.shell.session.why_not_write
        no_way_back = None
        if entry is None:
            no_way_back = "No entry is selected."
        elif entry in self._hosts:
            no_way_back = "The host keeps this entry. Go back one write at a time, with z."
        elif entry == self._all[0]:
            no_way_back = "This is the newest entry, so there is nothing after it to take back."
        return [
            *grouped(
                "History",
                self.filtering("Filter by patch, file, person or date"),
                Action(
                    "b",
                    "Go back to just after this entry, after a review",
                    lambda: entry and _go_back_to(self.shell, entry),
                    "back to here",
                    locked or no_way_back,
                    keeps_place=not locked and bool(self._all[1:]),
                ),
            ),
            *self.shared_actions(("z", "Z", "o", "R"), then=self.begin),
            *self.browsing("diff" if self._entries else ""),
        ]


def _searchable(entry: HistoryEntry) -> str:
    moment = when(entry.time, "%Y-%m-%d %b %d %H:%M")
    paths = (path for path, _, _ in entry.files)
    return " ".join([f"#{entry.number}", moment, entry.who, describe_entry(entry), *entry.patches, *paths])


async def show(shell: Shell, entry: HistoryEntry | None = None) -> None:
    await shell.ask(HistoryPage(entry))


async def _go_back_to(shell: Shell, entry: HistoryEntry) -> None:
    environments = shell.session.view.environments
    await review(shell, "Go back", lambda _: propose_rewind(environments, entry), None)
