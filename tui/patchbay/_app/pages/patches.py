"""The first page: each patch's state, and the diff of the one under the cursor."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial

from textual.app import ComposeResult

from patchbay._app.input.actions import Action
from patchbay._app.input.key_queue import Press
from patchbay._app.pages.list_page import BESIDE_FROM, Detail, ListPage
from patchbay._app.render.banners import banners
from patchbay._app.render.document import DocumentItem
from patchbay._app.render.patch_details import (
    about_patch,
    entry_line,
    needs_force,
    purpose,
    suspicion,
    ways_out_of_drift,
)
from patchbay._app.render.patch_rows import PatchRows
from patchbay._app.render.spans import error_lines
from patchbay._app.state.cluster import Node
from patchbay._app.widgets.document_pane import DocumentPane
from patchbay._app.widgets.row_list import RowList
from patchbay._reports.lines import Line
from patchbay._target.core.requests import HistoryEntry
from patchbay._target.core.text import count

RECENT_FROM = 32  # rows; or fewer, where the list leaves this many to spare:
ROWS_TO_SPARE = 15
WHOLE_PURPOSE_FROM = 36  # rows; with fewer, only its first paragraph comes above the diff


class PatchesPage(ListPage[None]):
    def __init__(
        self, pasted: Callable[[str], Awaitable[None]], show_entry: Callable[[HistoryEntry], Awaitable[None]]
    ) -> None:
        super().__init__()
        self.ids: list[str] = []
        self.opening = True
        self._filter = ""
        self._pasted = pasted
        self._banners = DocumentPane(classes="note")
        self._recent = RowList(
            self._recent_row, chosen=lambda: show_entry(self._entries[self._recent.cursor]), links=True
        )
        self._recent.add_class("framed", "recent")
        self._entries: list[HistoryEntry] = []

    def body(self) -> ComposeResult:
        self._table = PatchRows(self.shell.session)
        self.lists.compose_add_child(self._recent)
        yield self._banners
        yield from super().body()

    def on_mount(self) -> None:
        self.start_over()

    def on_resize(self) -> None:
        self.show_detail()  # How much of the description is above the diff depends on the height.

    @property
    def selected(self) -> str | None:
        return self.ids[self.rows.cursor] if self.ids else None

    def start_over(self) -> None:
        """Resets the list for newly opened environments, with the cursor on the patch applied last."""
        self.ids, self._filter = [], ""
        self.rows.fill(0)
        self._draw(self.shell.session.view.applied_last())

    def follow_disk(self) -> None:
        self.redraw()

    def redraw(self) -> None:
        self._draw(self.selected)

    def select(self, patch_id: str | None) -> None:
        self._narrow(self._filter if patch_id in self.ids else "", patch_id)

    async def ask_for_filter(self) -> None:
        await self.prompt("Filter", self._filter, self._narrow)

    def _draw(self, select: str | None) -> None:
        session = self.shell.session
        self._table = PatchRows(session)
        self.rows.pinned = int(len(session.view.nodes) > 1)
        self._banners.tell(banners(session))
        self._entries = list(session.view.nodes[session.node].recent) if session.view.nodes else []
        self._recent.set_titles("Recent", "click one, or press h" if self._entries else "no changes yet")
        self._recent.fill(len(self._entries))
        self.fit_layout()
        self._narrow(self._filter, select)

    def _narrow(self, wanted: str, select: str | None = None) -> None:
        session, view = self.shell.session, self.shell.session.view
        select = select or (self.selected if wanted == self._filter or not wanted else None)
        self._filter, words = wanted, wanted.lower().split()

        def matches(patch_id: str) -> bool:
            facts = (
                fact for one in view.known(patch_id) for fact in (one.title, one.state.value, *one.files)
            )
            text = " ".join([patch_id, *facts]).lower()
            return all(word in text for word in words)

        self.ids = list(filter(matches, view.ids)) if words else view.ids
        named = [each for each in self.ids if wanted and each.startswith(wanted)]
        select = select if select in self.ids else min(named, key=len, default=None)
        self.rows.fill(len(self.ids), self.ids.index(select) if select else 0 if words else self.rows.cursor)
        tally = (
            f"{len(self.ids)} of {len(view.ids)}" if words else f"{len(view.applied)} of {len(view.ids)} on"
        )
        auditing = "auditing… " if session.audit_is_due else ""
        self.rows.set_titles(
            f"Patches /{wanted}" if words else "Patches", auditing + tally if view.ids else ""
        )
        self.show_detail()

    def fit_layout(self) -> None:
        super().fit_layout()
        height, listed = self.app.size.height, len(self.shell.session.view.ids)
        roomy = height >= min(RECENT_FROM, listed + ROWS_TO_SPARE)
        self._recent.display = roomy and self.split.has_class("beside")

    def list_width(self, width: int) -> int | None:
        needed = self._table.needed_width
        if len(self.shell.session.view.nodes) > 1:
            return needed + 2 if needed < width // 2 else None
        if width >= BESIDE_FROM:
            return max(needed, width * 2 // 5 - 6)
        return min(needed, width * 19 // 40) if width >= 70 else None

    def row(self, index: int, width: int) -> Line:
        return self._table.heading(width) if index < 0 else self._table.row(self.ids[index], width)

    def _recent_row(self, index: int, width: int) -> Line:
        return entry_line(self._entries[index], width)

    def detail(self) -> Detail:
        session, patch_id, names = self.shell.session, self.selected, self._table.names
        view = session.view
        if not view.nodes:
            if self.opening:
                return Detail("", [[("Opening…", "faint")]])
            return Detail("", [[("No environment is open. ", ""), ("e", "key"), (" chooses one.", "")]])
        node = view.nodes[session.node]
        name = names[session.node] if len(view.nodes) > 1 else ""
        if node.failure:
            others = [(" e", "key"), (" chooses the nodes to go on with.", "")] if name else []
            ways = [("R", "key"), (" tries again.", ""), *others]
            return Detail(name, [*error_lines(node.failure), [], ways])
        if patch_id is None or node.reading is None:
            nothing = [("No patch matches. ", ""), ("esc", "key"), (" clears the filter.", "")]
            return Detail("", [nothing if view.ids else [("A", "key"), (" adds a first patch.", "")]])
        survey = node.reading.survey
        whole = self.app.size.height >= WHOLE_PURPOSE_FROM
        above, below = purpose(view.known(patch_id)[0], whole)
        head = [
            *suspicion(session.suspects.get(patch_id)),
            *about_patch(view, patch_id, session.node, names),
            *above,
        ]
        load = partial(self._diff, node, patch_id, below) if patch_id in survey.ids else None
        return Detail(f"{patch_id} on {name}" if name else patch_id, head, (survey, patch_id, whole), load)

    def _diff(self, node: Node, patch_id: str, below: list[Line]) -> list[DocumentItem]:
        """Builds a patch's diff, with the ways to force it if it is drifted.

        It runs on a worker's thread, after the first frame, since it may have to load LibCST.
        """
        from patchbay._planning.comparison import of_patch

        assert node.reading and node.forcing is not None
        survey = node.reading.survey
        diff: list[DocumentItem] = [*of_patch(survey, patch_id)]
        parts = [*diff, *([[]] if diff and below else []), *below]
        if self.shell.session.why_not_write or not needs_force(survey.status(patch_id)):
            return parts
        from patchbay._ops.write.feasibility import force_options

        options = node.forcing[patch_id] = force_options(node.reading, patch_id)
        return [ways_out_of_drift(options.off, options.on), [], *parts]

    def lead(self) -> Line:
        staged = len(self.shell.session.staged)
        return [(f" {staged} staged ", "staged")] if staged else []

    def own_actions(self) -> list[Action]:
        return [*self.shell.menu(), *self.browsing()]

    async def type(self, press: Press) -> None:
        if press.key == "paste":
            await self._pasted(press.text)

    def going_back(self) -> Action:
        staged = self.shell.session.staged
        pending = f"{count(len(staged), 'change')} staged: w writes, u drops. " if staged else ""
        return Action(
            "escape",
            "Go back, or clear the filter",
            lambda: self._narrow(""),
            "clear",
            None if self._filter else f"This is the first page. {pending}q quits.",
        )
