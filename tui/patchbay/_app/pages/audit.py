"""Every file against its original: what differs, what explains it, and the diff."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

from textual.app import ComposeResult

from patchbay._app.input.actions import Action, grouped
from patchbay._app.pages.list_page import BESIDE_FROM, Detail, ListPage
from patchbay._app.render import audit_rows
from patchbay._app.render.audit_rows import AuditRow
from patchbay._app.render.document import DocumentItem
from patchbay._app.render.header import node_names
from patchbay._app.render.spans import paragraphs
from patchbay._app.widgets.document_pane import DocumentPane
from patchbay._ops.audit.audit import Audit, audit
from patchbay._ops.audit.node_differences import NodeDifferences, compare_nodes
from patchbay._ops.audit.shipped_bytes import OriginalSources, unexplained_changes
from patchbay._ops.audit.triage import LineCounts, line_counts
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import on_all
from patchbay._planning.comparison import of_patch
from patchbay._reports.lines import Line
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.text import count

MAX_FILES_AT_ONCE = 20


class AuditPage(ListPage[None]):
    def __init__(
        self,
        row_actions: Callable[[AuditPage], list[Action]],
        sources: OriginalSources,
        path: str,
        message: Sequence[Line],
    ) -> None:
        """The cursor starts on `path`, or else on the gravest finding."""
        super().__init__()
        self.packages: list[str] = []  # audited beside those that always are
        self.sources = sources
        self._row_actions = row_actions
        self._first_path = path
        self._first_message = list(message)
        self._summary = DocumentPane(classes="note")
        self._audits: list[Audit] = []
        self._sections: list[AuditRow] = []
        self._listed: list[AuditRow] = []
        self._toggled: set[str] = set()  # folded or unfolded by hand
        self._crowding: set[str] = set()  # folded at first, to make room
        self._filter = ""
        self._counts: dict[str, LineCounts] = {}
        self._name_width = 0
        self._taken = ""
        self._outdated = False
        self._between_nodes: NodeDifferences | None = None
        self.rows.add_class("tall")

    @property
    def found(self) -> Audit:
        return self._audits[self.shell.session.node]

    @property
    def selected(self) -> AuditRow:
        return self._listed[self.rows.cursor] if self._listed else AuditRow("", ("", ""))

    def body(self) -> ComposeResult:
        yield self._summary
        yield from super().body()

    def list_width(self, width: int) -> int | None:
        return min(width // 2, 100) if width >= BESIDE_FROM + 20 else None

    async def begin(self) -> None:
        self.rows.set_titles("Audit")
        try:
            await self.run_audit()
        except PatchbayError:
            self.finish()
            raise
        self.say(self._first_message)

    async def run_audit(self, packages: list[str] | None = None) -> None:
        session, named = self.shell.session, self.packages if packages is None else packages
        view = session.view

        def check(dialogue: Dialogue) -> tuple[list[Audit], NodeDifferences | None]:
            catalog = session.scope.catalog()
            audits = on_all(lambda each: audit(each, catalog, dialogue, named), view.environments)
            return audits, compare_nodes(audits, MAX_FILES_AT_ONCE) if audits[1:] else None

        taken = time.strftime("%H:%M:%S")
        self._audits, self._between_nodes = await self.shell.work("Auditing", check)
        self.packages = named
        self._taken, self._outdated = taken, False
        session.audits, session.audited_view = self._audits, view
        self.shell.home.redraw()
        await self._show_node()

    def use_sources(self, sources: OriginalSources) -> None:
        """Switches to these sources of original files, and refreshes the line counts and the diff."""
        self.sources = sources
        self.shell.in_background("counts", partial(line_counts, self.found, sources), self._show_counts)
        self.show_detail()

    def follow_disk(self) -> None:
        if self._audits and self.shell.session.view.differs_from([each.reading for each in self._audits]):
            self._outdated = True
            self._sum_up()

    def _show_counts(self, counts: dict[str, LineCounts]) -> None:
        self._counts = counts
        self.rows.refresh()

    def _sum_up(self) -> None:
        found = self.found
        said, role = found.summary, "warning" if found.faults else "good"
        if found.faults[1:] or any(file.litter for file in found.unexplained):
            said, role = audit_rows.headline([found], whole=True)
            said += "."
        lines = [[("▲ " if found.faults else "✓ ", role), (said, role)]]
        if between := self._between_nodes:
            tallies = [
                count(len(its), what)
                for its, what in ((between.files, "file"), (between.versions, "package"))
                if its
            ]
            lines += (
                [[(f"▲ The nodes differ in {' and '.join(tallies)}, marked ≠.", "warning")]]
                if tallies
                else []
            )
            lines += [
                [(f"▲ The nodes could not be compared. {each.title}", "warning")] for each in between.failures
            ]
        if self._outdated:
            said = f"▲ Out of date: files have changed since {self._taken}. "
            lines = [[(said, "warning"), ("R", "key"), (" audits again.", "")]]
        self._summary.tell(lines)

    async def _show_node(self) -> None:
        names = node_names(self.shell.session.view.environments)
        is_first = not self._sections
        self._sections = audit_rows.sections(self.found, self._between_nodes, names)
        if is_first and (limit := self.rows.styles.max_height):
            height = int(limit.resolve(self.split.size, self.app.size)) - self.rows.styles.gutter.height
            self._crowding = audit_rows.crowding(self._sections, height, self._first_path)
        self._counts = {}
        self._list(self.selected.key or self._first_path)
        self._sum_up()
        self.use_sources(self.sources._replace(peers=self.shell.session.peers))

    def _list(self, select: str) -> None:
        session = self.shell.session
        words = self._filter.lower().split()
        toggled = self._toggled if words else self._toggled ^ self._crowding
        self._listed = list(audit_rows.visible(self._sections, toggled, words))
        self._name_width = audit_rows.name_width(self._listed)
        keys = [row.key for row in self._listed]
        depths = pairwise([*(row.depth for row in self._listed), 0])
        first_leaf = next((at for at, (depth, following) in enumerate(depths) if following <= depth), 0)
        self.rows.fill(len(keys), keys.index(select) if select in keys else first_leaf)
        node = f" of {node_names(session.view.environments)[session.node]}" if self._audits[1:] else ""
        self.rows.set_titles(
            f"Audit{node}" + f" /{self._filter}" * bool(self._filter), f"as of {self._taken}"
        )
        self.show_detail()

    def _narrow(self, wanted: str) -> None:
        changed, self._filter = wanted != self._filter, wanted
        self._list("" if changed and wanted else self.selected.key)

    def _fold(self) -> None:
        """Folds or unfolds the selected heading. On a file, it folds the heading that the file is under."""
        here = self.selected
        above = reversed(self._listed[: self.rows.cursor])
        heading = here if here.children else next(row for row in above if row.depth < here.depth)
        self._toggled ^= {heading.key}
        self._list(heading.key)

    def row(self, index: int, width: int) -> Line:
        return audit_rows.draw(self._listed[index], self._counts, self._name_width, width)

    def detail(self) -> Detail:
        if not self._listed:
            return Detail("", [[("Nothing matches. ", ""), ("esc", "key"), (" clears the filter.", "")]])
        row = self.selected
        load = partial(_differences, self.found, row, self.sources) if row.files else None
        key = (self.found.reading.survey, row.key, len(row.files), self.sources)
        return Detail(row.file.path if row.file else row.name[0], row.about, key, load)

    def own_actions(self) -> list[Action]:
        if not self._audits:
            return []
        return [
            *grouped(
                "Audit",
                *self._row_actions(self),
                Action(
                    "/",
                    "Filter by path, patch or cause",
                    lambda: self.prompt("Filter", self._filter, self._narrow),
                    "filter",
                ),
                Action(
                    "space enter" if self.selected.children else "space",
                    "Fold or unfold",
                    self._fold,
                    "fold",
                    None if self._listed else "Nothing is listed.",
                ),
                Action("R", "Audit again", self.run_audit, "again"),
            ),
            *(each._replace(subject="") for each in self.borrowed(("z", "Z"), then=self.run_audit)),
            *self.borrowed(("o",), then=self._show_node),
            *self.browsing("diff"),
        ]

    def going_back(self) -> Action:
        if self._filter:
            return Action("escape", "Clear the filter", lambda: self._narrow(""), "clear")
        return super().going_back()


def _differences(found: Audit, row: AuditRow, sources: OriginalSources) -> list[DocumentItem]:
    files, survey = row.files[:MAX_FILES_AT_ONCE], found.reading.survey
    changes = unexplained_changes(found, [each for each in files if not each.explained], sources, Dialogue())
    parts: list[DocumentItem] = [[(f"{path}: {why}", "warning")] for path, why in changes.lacking.items()]
    if changes.lacking:
        fetch = [("f", "key"), (": download the original. ", "")] if changes.fetchable else []
        parts += [*paragraphs(changes.failures, "faint"), [*fetch, ("W", "key"), (": use a local .whl", "")]]
    parts += changes.comparisons
    for patch_id in dict.fromkeys(each for file in files if file.explained for each in file.patches):
        paths = {file.path for file in files if file.explained and patch_id in file.patches}
        parts += [each for each in of_patch(survey, patch_id) if each.path in paths]
    if len(row.files) > len(files):
        parts += [[], [(f"And {len(row.files) - len(files):,} more; each has its own row.", "faint")]]
    return parts
