"""The main page: each patch's state, and the diff of the one under the cursor."""

from __future__ import annotations

from functools import partial

from textual.app import ComposeResult

from patchbay._app.flows import later
from patchbay._app.input.actions import Action
from patchbay._app.pages.list_page import BESIDE_FROM, Browser, Detail
from patchbay._app.pages.page import Page
from patchbay._app.pages.patches_actions import menu
from patchbay._app.render.document import Document, Part
from patchbay._app.render.header import banners, node_names
from patchbay._app.render.patch_details import about_patch, diff_of_patch, entry_line, needs_force
from patchbay._app.render.spans import column, error_lines
from patchbay._app.state.cluster import Cluster, Node
from patchbay._app.state.poller import watch
from patchbay._app.state.session import Session
from patchbay._app.widgets.document_pane import Pane
from patchbay._reports.lines import Line, state_span
from patchbay._target.core.text import count

STAGE_WIDTH = 6
MAX_ID_WIDTH = 36
MAX_NODE_WIDTH = 18
RECENT_FROM = 32  # rows; or fewer, where the list leaves this many to spare:
ROWS_TO_SPARE = 15


class PatchesPage(Browser[None]):
    def __init__(self) -> None:
        super().__init__()
        self.banners = Pane(classes="note")
        self.recent = Pane(classes="framed recent")
        self.recent.entitle("Recent")
        self.ids: list[str] = []
        self.wanted = ""  # the filter
        self._names: list[str] = []
        self._opening = True

    def body(self) -> ComposeResult:
        self.lists.compose_add_child(self.recent)
        yield self.banners
        yield from super().body()

    def on_mount(self) -> None:
        self.see(self.app.session.view)
        self.app.run_worker(self.app.serve(self), group="keys")

    async def begin(self) -> None:
        self.in_background("watch", partial(watch, self.app))
        if not self.app.session.view.nodes:
            try:
                await later(self.app, "flows.environments.open_first")()
            finally:
                self._opening = False
                if self.is_attached:
                    self.show_detail()

    @property
    def selected(self) -> str | None:
        return self.ids[self.rows.cursor] if self.ids else None

    def see(self, view: Cluster) -> None:
        self.app.session.see(view)
        self._names = node_names(view.environments)
        self.rows.pinned = int(len(view.nodes) > 1)
        self.banners.tell(banners(self.app.session))
        self.app.page.top_bar.refresh()
        self.top_bar.refresh()
        self.fit_layout()
        self.narrow(self.wanted)
        for page in self.app.screen_stack:
            if isinstance(page, Page):
                page.follow_disk()

    def select(self, patch_id: str) -> None:
        self.narrow(self.wanted if patch_id in self.ids else "", patch_id)

    def narrow(self, wanted: str, select: str | None = None) -> None:
        session, view = self.app.session, self.app.session.view
        select = select or (self.selected if wanted == self.wanted or not wanted else None)
        self.wanted, words = wanted, wanted.lower().split()

        def matches(patch_id: str) -> bool:
            facts = (fact for each in view.known(patch_id) for fact in (each.title, each.state.value))
            text = " ".join([patch_id, *facts]).lower()
            return all(word in text for word in words)

        self.ids = list(filter(matches, view.ids)) if words else view.ids
        named = [each for each in self.ids if wanted and each.startswith(wanted)]
        select = select if select in self.ids else min(named, key=len, default=None)
        self.rows.fill(len(self.ids), self.ids.index(select) if select else 0 if words else self.rows.cursor)
        tally = (
            f"{len(self.ids)} of {len(view.ids)}" if words else f"{len(view.applied)} of {len(view.ids)} on"
        )
        self.rows.entitle(f"Patches /{wanted}" if words else "Patches", tally if view.ids else "")
        entries = view.nodes[session.node].recent if view.nodes else ()
        none = [[(" No writes here yet.", "faint")]] if view.nodes else []
        self.recent.tell(list(map(entry_line, entries)) or none)
        self.show_detail()

    def fit_layout(self) -> None:
        super().fit_layout()
        height, listed = self.app.size.height, len(self.app.session.view.ids)
        roomy = height >= min(RECENT_FROM, listed + ROWS_TO_SPARE)
        self.recent.display = roomy and self.split.has_class("beside")

    def list_width(self, width: int) -> int | None:
        view = self.app.session.view
        states = max(len(view.nodes), 1) * (self._node_width() + (2 if len(view.nodes) > 1 else 1))
        needed = states + min(max(view.id_width, 8), MAX_ID_WIDTH) + STAGE_WIDTH + 4
        if len(view.nodes) > 1:
            return needed + 2 if needed < width // 2 else None
        if width >= BESIDE_FROM:
            return max(needed, width * 2 // 5 - 4)
        return min(needed, width * 17 // 40) if width >= 70 else None

    def _node_width(self) -> int:
        view = self.app.session.view
        names = min(max(map(len, self._names)) + 1, MAX_NODE_WIDTH) if len(self._names) > 1 else 0
        return max(view.state_width, names, len("● pristine"))

    def row(self, index: int, width: int) -> Line:
        session, view = self.app.session, self.app.session.view
        if len(view.nodes) > 1:
            return self._nodes_row(index, width)
        status = view.known(self.ids[index])[0]
        staged = self._staged(status.id)
        room = width - self._node_width() - 1
        name_width = min(view.id_width, MAX_ID_WIDTH)
        titled = room > name_width + STAGE_WIDTH + 12
        if not titled:
            name_width = room - len(staged.rstrip())
        faint = "faint" if view.is_out_of_play(status.id) and status.id not in session.staged else ""
        return [
            state_span(status.state, self._node_width() + 1),
            (column(status.id, name_width), faint),
            (staged, "staged"),
            (" " + column(status.title, room - name_width - STAGE_WIDTH - 1) if titled else "", "faint"),
        ]

    def _nodes_row(self, index: int, width: int) -> Line:
        session, view = self.app.session, self.app.session.view
        name_width = max(min(view.id_width, MAX_ID_WIDTH, width // 3), 5)
        cell = min(self._node_width() + 2, max((width - name_width - STAGE_WIDTH - 3) // len(view.nodes), 2))
        if index < 0:
            heads = [
                (column(name, cell - 1) + " ", "key" if number == session.node else "faint")
                for number, name in enumerate(self._names)
            ]
            return [(" " * (name_width + STAGE_WIDTH + 3), ""), *heads]
        patch_id = self.ids[index]
        spans = [
            state_span(each.state) if each else ("? unknown", "faint") for each in view.statuses[patch_id]
        ]
        return [
            (column(patch_id, name_width), "faint" if view.is_out_of_play(patch_id) else ""),
            (self._staged(patch_id), "staged"),
            (" ≠ " if patch_id in view.differing else "   ", "warning strong"),
            *((text[: cell - 1].ljust(cell), role) for text, role in spans),
        ]

    def _staged(self, patch_id: str) -> str:
        return {True: " → on ", False: " → off", None: " " * STAGE_WIDTH}[
            self.app.session.staged.get(patch_id)
        ]

    def detail(self) -> Detail:
        session, patch_id = self.app.session, self.selected
        view = session.view
        if not view.nodes:
            if self._opening:
                return Detail("", [[("Opening…", "faint")]])
            return Detail("", [[("No environment is open. ", ""), ("e", "key"), (" chooses one.", "")]])
        node = view.nodes[session.node]
        name = self._names[session.node] if len(view.nodes) > 1 else ""
        if node.failure:
            others = [(" e", "key"), (" chooses the nodes to go on with.", "")] if name else []
            ways = [("R", "key"), (" tries again.", ""), *others]
            return Detail(name, [*error_lines(node.failure), [], ways])
        if patch_id is None or node.reading is None:
            nothing = [("No patch matches. ", ""), ("esc", "key"), (" clears the filter.", "")]
            return Detail("", [nothing if view.ids else [("A", "key"), (" adds a first patch.", "")]])
        survey = node.reading.survey
        head = about_patch(view, patch_id, session.node, self._names)
        load = partial(_beneath_head, session, node, patch_id) if patch_id in survey.ids else None
        return Detail(f"{patch_id} on {name}" if name else patch_id, head, (survey, patch_id), load)

    def prepared(self, detail: Detail) -> Document | None:
        start = self.app.start
        if start.first != detail.key or start.first_document is None:
            return None
        self.app.start = start._replace(first=None, first_document=None)
        return start.first_document()

    def lead(self) -> Line:
        staged = len(self.app.session.staged)
        return [(f" {staged} staged ", "staged")] if staged else []

    def own_actions(self) -> list[Action]:
        return [*menu(self.app), *self.browsing()]

    def while_prompting(self) -> list[Action]:
        return [each._replace(keys=each.keys.split()[-1]) for each in self.rows.movements()[:4]]

    def going_back(self) -> Action:
        staged = self.app.session.staged
        advice = (
            f"{count(len(staged), 'toggle')} staged: w writes, u drops. q quits." if staged else "q quits."
        )
        return Action(
            "escape",
            "Go back, or clear the filter",
            lambda: self.narrow(""),
            "clear filter",
            None if self.wanted else f"This is the first page. {advice}",
        )


def _beneath_head(session: Session, node: Node, patch_id: str) -> list[Part]:
    assert node.reading and node.forcing is not None
    survey, catalog = node.reading.survey, session.view.catalog
    parts = diff_of_patch(survey, patch_id)
    if not catalog or session.why_not_write or not needs_force(survey.status(patch_id)):
        return parts
    from patchbay._app.state.force_options import forcing_keys, ways_out

    keys = node.forcing[patch_id] = forcing_keys(node.reading, catalog, patch_id)
    return [ways_out(keys), [], *parts]
