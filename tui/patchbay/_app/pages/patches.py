"""The first page: each patch's state, and the diff of the one under the cursor."""

from __future__ import annotations

from functools import partial

from textual.app import ComposeResult

from patchbay._app.cluster import Node
from patchbay._app.input import Action, Press, grouped, unless
from patchbay._app.pages import (
    apply,
    audit,
    authoring,
    blame,
    environments,
    export,
    history,
    port,
    profiles,
    restart,
    review,
    servers,
    verify,
)
from patchbay._app.pages.document_page import DocumentPage
from patchbay._app.pages.list_page import BESIDE_FROM, NO_MATCH, Detail, ListPage
from patchbay._app.render.document import DocumentItem
from patchbay._app.render.header import banners
from patchbay._app.render.patch_rows import (
    PatchRows,
    about_patch,
    entry_line,
    force_keys_line,
    purpose,
    suspect_lines,
)
from patchbay._app.render.spans import error_lines
from patchbay._app.shell import Shell
from patchbay._app.widgets import RowList
from patchbay._ops.write.advice import force_options
from patchbay._planning.comparison import of_patch
from patchbay._reports.lines import Line
from patchbay._target.core.requests import HistoryEntry
from patchbay._target.core.text import count

RECENT_FROM = 32  # rows; or fewer, where the list leaves this many to spare:
ROWS_TO_SPARE = 15
WHOLE_PURPOSE_FROM = 36  # rows; with fewer, only its first paragraph comes above the diff

# Each has `actions(shell)`: what it adds to this page's keys, footer, palette and help.
_FEATURES = (
    apply,
    review,
    restart,
    port,
    audit,
    servers,
    blame,
    history,
    environments,
    verify,
    authoring,
    export,
    profiles,
)
# A narrow footer has room for only the first few.
_FOOTER_RANKS = {key: rank for rank, key in enumerate(["space", *"wrxtUopaFbzZh/evVAE"])}


def _staged_count(shell: Shell) -> Line:
    staged = len(shell.session.staged)
    return [(f" {staged} staged ", "staged")] if staged else []


class PatchDiffPage(DocumentPage[bool]):
    """One patch's diff at full width. It looks like a review, so it shows what is staged and leads there."""

    def lead(self) -> Line:
        return _staged_count(self.shell)

    def own_actions(self) -> list[Action]:
        session = self.shell.session
        nothing = unless(session.staged, "This is only the patch's diff. To stage it, press esc, then space.")
        why_not = session.why_not_review or nothing
        description = "Review what is staged, then write it"
        write = Action("w enter", description, partial(self.finish, True), "review and write", why_not)
        return [*grouped("Change", write), *super().own_actions()]


class PatchesPage(ListPage[None]):
    def __init__(self) -> None:
        super().__init__()
        self.ids: list[str] = []
        self.opening = True
        self._recent = RowList(
            self._recent_row,
            chosen=lambda: history.show(self.shell, self._entries[self._recent.cursor]),
            links=True,
        )
        self._recent.add_class("framed", "recent")
        self._entries: list[HistoryEntry] = []

    def body(self) -> ComposeResult:
        self._table = PatchRows(self.shell.session)
        self.lists.compose_add_child(self._recent)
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
        self.ids, self.filter = [], ""
        self.rows.fill(0)
        self._draw(self.shell.session.view.applied_last())

    def follow_disk(self) -> None:
        self.redraw()

    def redraw(self) -> None:
        self._draw(self.selected)

    def select(self, patch_id: str | None) -> None:
        if patch_id not in self.ids:
            self.filter = ""
        self._list(patch_id or self.selected)

    def menu(self) -> list[Action]:
        actions = [action for feature in _FEATURES for action in feature.actions(self.shell)]
        filtering = self.filtering("Filter the patches by id, title, state or file")
        actions.append(filtering._replace(why_not=self.shell.session.why_not_read, group="Look"))
        return sorted(actions, key=lambda action: _FOOTER_RANKS.get(action.keys, len(_FOOTER_RANKS)))

    def _draw(self, select: str | None) -> None:
        session = self.shell.session
        self._table = PatchRows(session)
        self.rows.pinned = int(len(session.view.nodes) > 1)
        self.summary.set_lines(banners(session))
        self._entries = list(session.view.nodes[session.node].recent) if session.view.nodes else []
        self._recent.set_titles("Recent", "click one, or press h" if self._entries else "no changes yet")
        self._recent.fill(len(self._entries))
        self.fit_layout()
        self._list(select or self.selected)

    def list_rows(self, keep_cursor: bool) -> None:
        self._list(self.selected if keep_cursor else None)

    def _list(self, select: str | None) -> None:
        session, view = self.shell.session, self.shell.session.view

        def searchable(patch_id: str) -> str:
            facts = [patch_id]
            for status in view.known(patch_id):
                facts += [status.title, status.state.value, *status.files]
            return " ".join(facts)

        self.ids, cursor = view.ids, self.rows.cursor
        tally = f"{len(view.applied)} of {len(view.ids)} on"
        if self.filter:
            self.ids, cursor = [patch_id for patch_id in view.ids if self.matches(searchable(patch_id))], 0
            tally = f"{len(self.ids)} of {len(view.ids)}"
            if select not in self.ids:
                named = [patch_id for patch_id in self.ids if patch_id.startswith(self.filter)]
                select = min(named, key=len, default=None)
        self.rows.fill(len(self.ids), self.ids.index(select) if select and select in self.ids else cursor)
        if session.audit_is_due:
            tally = f"auditing… {tally}"
        self.rows.set_titles(self.filtered_title("Patches"), tally if view.ids else "")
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
        session, patch_id = self.shell.session, self.selected
        view = session.view
        if not view.nodes:
            if self.opening:
                return Detail("", [[("Opening…", "faint")]])
            return Detail("", [[("No environment is open. ", ""), ("e", "key"), (" chooses one.", "")]])
        node = view.nodes[session.node]
        name = view.names[session.node] if len(view.nodes) > 1 else ""
        if node.failure:
            others = [(" e", "key"), (" chooses the nodes to go on with.", "")] if name else []
            ways = [("R", "key"), (" tries again.", ""), *others]
            return Detail(name, [*error_lines(node.failure), [], ways])
        if patch_id is None or node.reading is None:
            return Detail("", [NO_MATCH if view.ids else [("A", "key"), (" adds a first patch.", "")]])
        survey = node.reading.survey
        whole = self.app.size.height >= WHOLE_PURPOSE_FROM
        above, below = purpose(view.known(patch_id)[0], whole)
        head = [
            *suspect_lines(session.suspects.get(patch_id)),
            *about_patch(view, patch_id, session.node),
            *above,
        ]
        load = partial(self._diff, node, patch_id, below) if patch_id in survey.ids else None
        return Detail(f"{patch_id} on {name}" if name else patch_id, head, (survey, patch_id, whole), load)

    def _diff(self, node: Node, patch_id: str, below: list[Line]) -> list[DocumentItem]:
        """Builds a patch's diff, with the ways to force it if it is drifted.

        It runs on a worker's thread, after the first frame, since it may have to load LibCST.
        """
        assert node.reading and node.forcing is not None
        survey = node.reading.survey
        diff: list[DocumentItem] = [*of_patch(survey, patch_id)]
        parts = [*diff, [], *below] if diff and below else [*diff, *below]
        if self.shell.session.why_not_write or not survey.status(patch_id).needs_force:
            return parts
        options = node.forcing[patch_id] = force_options(node.reading, patch_id)
        return [force_keys_line(options.off, options.on), [], *parts]

    def lead(self) -> Line:
        return _staged_count(self.shell)

    async def zoom(self, searching: bool = False) -> None:
        await self.loaded.wait()
        if await self.shell.ask(PatchDiffPage(self._shown.title, self.pane.document, searching)):
            await apply.review_staged(self.shell)

    def own_actions(self) -> list[Action]:
        return [*self.menu(), *self.browsing()]

    async def type(self, press: Press) -> None:
        if press.key == "paste":
            await blame.pasted(self.shell, press.text)

    def back_action(self) -> Action:
        if self.shell.session.verdict and not self.filter:
            return Action("escape", "Dismiss the verdict", self._dismiss_verdict, "dismiss")
        staged = self.shell.session.staged
        pending = f"{count(len(staged), 'change')} staged: w writes, u drops. " if staged else ""
        back = super().back_action()
        return back if self.filter else back._replace(why_not=f"This is the first page. {pending}q quits.")

    def _dismiss_verdict(self) -> None:
        self.shell.session.verdict = []
        self.show_server()
