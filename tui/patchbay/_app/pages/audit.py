"""The audit page, and what can be done from its rows: restore, capture, get the originals."""

from __future__ import annotations

import time
from collections.abc import Sequence
from functools import partial
from itertools import pairwise

from patchbay._app.dialogs import Choice, show_error
from patchbay._app.forms import FormDialog, Values, fields_of
from patchbay._app.input import Action, grouped
from patchbay._app.pages.authoring import capture
from patchbay._app.pages.list_page import BESIDE_FROM, NO_MATCH, Detail, ListPage
from patchbay._app.pages.review import review, wants_force
from patchbay._app.render import audit_rows
from patchbay._app.render.audit_rows import AuditRow
from patchbay._app.render.document import DocumentItem
from patchbay._app.render.spans import message_lines, paragraphs
from patchbay._app.shell import Shell
from patchbay._ops.audit import Audit, LineCounts, audit, line_counts, originals, unexplained_changes
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import on_all
from patchbay._ops.fetch.originals import OriginalSources, require_wheels
from patchbay._ops.node_differences import NodeDifferences, compare_nodes
from patchbay._ops.restore import propose_restore
from patchbay._planning.comparison import of_patch
from patchbay._reports.audit import headline
from patchbay._reports.lines import Line
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.text import count

MAX_FILES_AT_ONCE = 20


def actions(shell: Shell) -> list[Action]:
    session = shell.session
    suspects = session.crash.suspects if session.crash else []
    run = partial(show, shell, next((suspect.path for suspect in suspects if not suspect.id), ""))
    return [
        Action(
            "a", "Audit: compare every file with its original", run, "audit", session.why_not_read, "Look"
        ),
        Action("", "Restore an original file, from the audit", run, "", session.why_not_write, "Change"),
    ]


class AuditPage(ListPage[None]):
    def __init__(self, sources: OriginalSources, path: str, message: Sequence[Line]) -> None:
        """The cursor starts on `path`, or else on the gravest finding."""
        super().__init__()
        self.packages: list[str] = []  # audited beside those that always are
        self.sources = sources
        self._first_path = path
        self._first_message = list(message)
        self._audits: list[Audit] = []
        self._sections: list[AuditRow] = []
        self._listed: list[AuditRow] = []
        self._toggled: set[str] = set()  # folded or unfolded by hand
        self._auto_folded: set[str] = set()  # folded at first, to make room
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
            audits = on_all(
                lambda environment: audit(environment, catalog, dialogue, named), view.environments
            )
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
        readings = [audited.reading for audited in self._audits]
        if readings and self.shell.session.view.differs_from(readings):
            self._outdated = True
            self._update_summary()

    def _show_counts(self, counts: dict[str, LineCounts]) -> None:
        self._counts = counts
        self.rows.refresh()

    def _update_summary(self) -> None:
        found = self.found
        said, role = found.summary, "warning" if found.faults else "good"
        if found.faults[1:] or any(file.litter for file in found.unexplained):
            said, role = headline([found], whole=True)
            said += "."
        lines = [[("▲ " if found.faults else "✓ ", role), (said, role)]]
        if between := self._between_nodes:
            differing = {"file": between.files, "package": between.versions}
            if tallies := [count(len(found), noun) for noun, found in differing.items() if found]:
                lines.append([(f"▲ The nodes differ in {' and '.join(tallies)}, marked ≠.", "warning")])
            lines += [
                [(f"▲ The nodes could not be compared. {error.title}", "warning")]
                for error in between.failures.values()
            ]
        if self._outdated:
            said = f"▲ Out of date: files have changed since {self._taken}. "
            lines = [[(said, "warning"), ("R", "key"), (" audits again.", "")]]
        self.summary.set_lines(lines)

    async def _show_node(self) -> None:
        names = self.shell.session.view.names
        is_first = not self._sections
        self._sections = audit_rows.section_rows(self.found, self._between_nodes, names)
        if is_first and (limit := self.rows.styles.max_height):
            height = int(limit.resolve(self.split.size, self.app.size)) - self.rows.styles.gutter.height
            self._auto_folded = audit_rows.folders_to_fold(self._sections, height, self._first_path)
        self._counts = {}
        self._list(self.selected.key or self._first_path)
        self._update_summary()
        self.use_sources(self.sources._replace(peers=self.shell.session.peers))

    def _list(self, select: str) -> None:
        session = self.shell.session
        words = self.filter.lower().split()
        toggled = self._toggled if words else self._toggled ^ self._auto_folded
        self._listed = list(audit_rows.visible(self._sections, toggled, words))
        self._name_width = audit_rows.name_width(self._listed)
        keys = [row.key for row in self._listed]
        depths = pairwise([*(row.depth for row in self._listed), 0])
        first_leaf = next((at for at, (depth, following) in enumerate(depths) if following <= depth), 0)
        self.rows.fill(len(keys), keys.index(select) if select in keys else first_leaf)
        title = self.filtered_title(f"Audit{session.view.where(session.node)}")
        self.rows.set_titles(title, f"as of {self._taken}")
        self.show_detail()

    def list_rows(self, keep_cursor: bool) -> None:
        self._list(self.selected.key if keep_cursor else "")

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
            return Detail("", [NO_MATCH])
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
                *_row_actions(self),
                self.filtering("Filter by path, patch or cause"),
                Action(
                    "space enter" if self.selected.children else "space",
                    "Fold or unfold",
                    self._fold,
                    "fold",
                    None if self._listed else "Nothing is listed.",
                ),
                Action("R", "Audit again", self.run_audit, "again"),
            ),
            *(action._replace(subject="") for action in self.shared_actions(("z", "Z"), then=self.run_audit)),
            *self.shared_actions(("o",), then=self._show_node),
            *self.browsing("diff"),
        ]


def _differences(found: Audit, row: AuditRow, sources: OriginalSources) -> list[DocumentItem]:
    files, survey = row.files[:MAX_FILES_AT_ONCE], found.reading.survey
    changes = unexplained_changes(found, [file for file in files if not file.explained], sources, Dialogue())
    parts: list[DocumentItem] = [[(f"{path}: {why}", "warning")] for path, why in changes.lacking.items()]
    if changes.lacking:
        fetch = [("f", "key"), (": download the original. ", "")] if changes.fetchable else []
        parts += [*paragraphs(changes.failures, "faint"), [*fetch, ("W", "key"), (": use a local .whl", "")]]
    notes = [*changes.stale_notes(), *found.link_notes([file.path for file in files])]
    parts += [*message_lines(notes, "warning"), *changes.comparisons]
    for patch_id in dict.fromkeys(patch_id for file in files if file.explained for patch_id in file.patches):
        paths = {file.path for file in files if file.explained and patch_id in file.patches}
        parts += [comparison for comparison in of_patch(survey, patch_id) if comparison.path in paths]
    if len(row.files) > len(files):
        parts += [[], [(f"And {len(row.files) - len(files):,} more; each has its own row.", "faint")]]
    return parts


async def show(shell: Shell, path: str = "", message: Sequence[Line] = ()) -> None:
    await shell.ask(AuditPage(OriginalSources(shell.session.wheels), path, message))


def _row_actions(page: AuditPage) -> list[Action]:
    row, sources, locked = page.selected, page.sources, page.shell.session.why_not_write
    no_edit = None if row.unexplained else row.manual_remedy or "Nothing in this row is unexplained."
    edited = any(file.change != "added" for file in page.found.unexplained)
    return [
        Action(
            "x",
            "Restore the original, or remove what was added, after a review",
            partial(_restore, page),
            "restore",
            locked or (None if row.file else no_edit),
            keeps_place=not locked and bool(page.found.files or page.found.faults),
        ),
        Action(
            "c",
            "Capture this as a patch",
            partial(_capture, page),
            "capture",
            no_edit,
            keeps_place=bool(page.found.faults),
        ),
        Action(
            "f",
            "Download the original files",
            partial(_fetch, page),
            "fetch" if edited and not sources.fetch and not sources.wheels else "",
            None if edited else "No original is needed: no file has an unexplained edit.",
        ),
        Action("W", "Take the original files from a local .whl", partial(_use_wheel, page)),
        Action("p", "Audit more packages", partial(_add_packages, page)),
    ]


async def _capture(page: AuditPage) -> None:
    if await capture(page.shell, page.selected.unexplained, page.sources):
        page.finish()


async def _restore(page: AuditPage) -> None:
    shell, row, sources = page.shell, page.selected, page.sources
    session, paths = shell.session, [row.file.path] if row.file else list(row.unexplained)
    files = [file for file in row.files if file.path in paths]
    found = await shell.work("Looking for the original", partial(originals, page.found, files, sources))
    if found.lacking:
        fetch, wheel = Choice("f", "download the original"), Choice("W", "use a local .whl")
        causes = [*(f"{path}: {why}" for path, why in found.lacking.items()), *found.failures]
        error = PatchbayError("Nothing was restored, as the original isn't available.", causes)
        if answer := await show_error(shell, error, [fetch, wheel] if found.fetchable else [wheel]):
            await (_fetch if answer == fetch else _use_wheel)(page)
        if page.sources != sources:
            await _restore(page)
        return
    here = [session.environment]

    async def restore(force: bool) -> bool:
        return await review(
            shell,
            "Restore",
            lambda dialogue: propose_restore(here, session.scope.catalog(), paths, sources, dialogue, force),
            lambda _: session.command_here(
                "restore", paths=paths, wheel=sources.wheels, fetch=sources.fetch, force=force
            ),
        )

    try:
        is_written = await restore(force=False)
    except PatchbayError as error:
        is_written = await wants_force(shell, error, "restore") and await restore(force=True)
    if is_written:
        await page.keeping_message(page.run_audit)


async def _fetch(page: AuditPage) -> None:
    await _take_from(page, page.sources._replace(fetch=True))


async def _use_wheel(page: AuditPage) -> None:
    async def take(values: Values) -> None:
        await _take_from(page, page.sources._replace(wheels=(*page.sources.wheels, *values["wheel"])))

    about = "A wheel of this build, on this machine. A file from it is used only if its checksum is right."
    fields = fields_of("audit", "wheel", required="wheel")
    await page.shell.ask(FormDialog("Use a local wheel", about, fields, take))


async def _take_from(page: AuditPage, sources: OriginalSources) -> None:
    found = page.found

    def obtain(dialogue: Dialogue) -> None:
        require_wheels(sources)
        originals(found, found.unexplained, sources, dialogue)

    await page.shell.work("Getting the original files", obtain)
    page.shell.session.wheels = tuple(sources.wheels)
    page.use_sources(sources)


async def _add_packages(page: AuditPage) -> None:
    about = "vLLM, and every package that a patch touches, is always audited."
    fields = fields_of("audit", "packages", packages=" ".join(page.packages))
    await page.shell.ask(
        FormDialog("Audit more", about, fields, lambda values: page.run_audit(values["packages"]))
    )
