"""A page that is a list, and a document for the row under its cursor."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from textual.app import ComposeResult
from textual.widget import Widget

from patchbay._app.document_pane import DocumentPane
from patchbay._app.input import Action, Press, grouped
from patchbay._app.jobs import in_thread
from patchbay._app.pages.document_page import DocumentPage, diff_actions
from patchbay._app.pages.page import Page
from patchbay._app.render.document import DEFAULT_CONTEXT, Document, DocumentItem
from patchbay._app.render.spans import error_lines
from patchbay._app.widgets import RowList
from patchbay._reports.lines import Line
from patchbay._target.core.errors import PatchbayError

Answer = TypeVar("Answer")

BESIDE_FROM = 130  # columns
KEPT_DOCUMENTS = 12
SHORT_PANE_BELOW = 10  # rows
SHORT_PANE_CONTEXT = 1

NO_MATCH = [("Nothing matches. ", ""), ("esc", "key"), (" clears the filter.", "")]


class Detail(NamedTuple):
    title: str
    head: Sequence[DocumentItem]  # shown at once
    key: Hashable = None  # equal while the document stays the same
    load: Callable[[], Sequence[DocumentItem]] | None = None  # the rest, on a worker's thread


class ListPage(Page[Answer]):
    def __init__(self) -> None:
        super().__init__()
        self.summary = DocumentPane(classes="note")  # above the list
        self.filter = ""
        self.rows = RowList(self.row, self.show_detail, lambda: self.press(Press("enter")))
        self.rows.add_class("framed", "active")
        self.pane = DocumentPane(compact=True, classes="framed")
        self.lists = Widget(self.rows, id="lists")
        self.split = Widget(self.lists, self.pane, id="body")
        self.painted = asyncio.Event()
        self.loaded = asyncio.Event()  # the pane has the whole document
        self._shown = Detail("", [])
        self._documents: dict[Hashable, Document] = {}
        self._one_load = threading.Lock()

    def row(self, index: int, width: int) -> Line:
        raise NotImplementedError

    def detail(self) -> Detail:
        raise NotImplementedError

    def list_rows(self, keep_cursor: bool) -> None:
        """Fills the list with the rows that match the filter. Only a page that offers one needs this."""
        raise NotImplementedError

    def matches(self, text: str) -> bool:
        return all(word in text.lower() for word in self.filter.lower().split())

    def filtered_title(self, title: str) -> str:
        return f"{title} /{self.filter}" if self.filter else title

    def filtering(self, description: str) -> Action:
        return Action(
            "/", description, lambda: self.prompt("Filter", self.filter, self._set_filter), "filter"
        )

    def _set_filter(self, wanted: str) -> None:
        keep_cursor = wanted in ("", self.filter)
        self.filter = wanted
        self.list_rows(keep_cursor)

    def back_action(self) -> Action:
        if self.filter:
            return Action("escape", "Clear the filter", lambda: self._set_filter(""), "clear")
        return super().back_action()

    def list_width(self, width: int) -> int | None:
        """The list's width when it is beside the document. None puts the list above the document."""
        return width * 2 // 5 - 6 if width >= BESIDE_FROM else None

    def body(self) -> ComposeResult:
        self.fit_layout()
        yield self.summary
        yield self.split

    def on_resize(self) -> None:
        self.fit_layout()
        self.call_after_refresh(self.painted.set)

    def fit_layout(self) -> None:
        width = self.list_width(self.app.size.width)
        self.split.set_class(width is not None, "beside")
        self.lists.styles.width = width or "1fr"

    def show_detail(self) -> None:
        detail, earlier = self.detail(), self._shown
        self._shown = detail
        self.pane.set_titles(detail.title)
        if detail.load and (detail.key, detail.head) == (earlier.key, earlier.head):
            return
        self.workers.cancel_group(self, "detail")
        same_row = detail.title == earlier.title
        known = self._documents.get(detail.key) if detail.load else Document(detail.head)
        if known and known.parts[: len(detail.head)] == list(detail.head):
            self.pane.show(known, same_row)
            self.loaded.set()
            return
        if not same_row:
            self.pane.show(Document(detail.head))
        self.loaded.clear()
        self.in_background("detail", partial(self._load, detail))

    async def _load(self, detail: Detail) -> None:
        await self.painted.wait()  # The list comes first.
        context = SHORT_PANE_CONTEXT if self.pane.page_height < SHORT_PANE_BELOW else DEFAULT_CONTEXT

        def build() -> Document:
            with self._one_load:
                # Rows that the cursor only passed over are never worked out.
                if detail.load is None or self._shown.key != detail.key:
                    return Document(detail.head)
                return Document([*detail.head, *detail.load()], context).prehighlighted()

        try:
            document = self._documents[detail.key] = await in_thread(build)
        except PatchbayError as error:
            document = Document([*detail.head, *error_lines(error)])
        if len(self._documents) > KEPT_DOCUMENTS:
            del self._documents[next(iter(self._documents))]
        self.pane.show(document, keep_place=True)
        self.loaded.set()
        if not self.shell.job:
            self.offer_keys()

    def browsing(self, open_label: str = "") -> list[Action]:
        pane = self.pane
        half = max(pane.page_height // 2, 1)
        return [
            *self.rows.movements(),
            *grouped(
                "Diff",
                Action("enter tab right", "Read at full width", self.zoom, open_label, aliases="diff"),
                Action("ctrl+f", "Search in the diff", lambda: self.zoom(searching=True)),
                Action("J ctrl+d", "Scroll the diff down", lambda: pane.scroll_lines(half)),
                Action("K ctrl+u", "Scroll the diff up", lambda: pane.scroll_lines(-half)),
            ),
            *diff_actions(self, pane, self.loaded),
        ]

    def while_prompting(self) -> list[Action]:
        return [action._replace(keys=action.keys.split()[-1]) for action in self.rows.movements()[:4]]

    async def zoom(self, searching: bool = False) -> None:
        await self.loaded.wait()
        await self.shell.ask(DocumentPage(self._shown.title, self.pane.document, searching))
