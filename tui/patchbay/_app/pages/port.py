"""Porting a patch to this build, hunk by hunk."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from patchbay._app.input import Action, grouped, unless
from patchbay._app.pages.apply import review_intent
from patchbay._app.pages.authoring import remove
from patchbay._app.pages.list_page import Detail, ListPage
from patchbay._app.pages.review import change
from patchbay._app.render.document import DocumentItem, highlighted
from patchbay._app.render.spans import id_column, message_lines, report_lines, shortened, width_of
from patchbay._app.session import Session
from patchbay._app.shell import NO_PATCH, Shell
from patchbay._ops import status
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.editor import edited
from patchbay._ops.port.merge.outcomes import Excerpt
from patchbay._ops.port.merge.resolution import HunkView
from patchbay._ops.upgrade import Outcome, UpgradeTable, table_of
from patchbay._pipeline.verdict import in_question
from patchbay._planning.change.plan import Intent
from patchbay._planning.comparison import Comparison
from patchbay._reports import port as reports
from patchbay._reports.lines import Line
from patchbay._reports.port import ROLES, result_report
from patchbay._reports.upgrade import OUTCOME_WIDTH, counts_line, outcome_span
from patchbay._target.core.hunks import lines_of
from patchbay._target.core.line_diff import edited_regions

if TYPE_CHECKING:
    from patchbay._ops.port.patch_port import PatchPort
    from patchbay._ops.port.porter import Attempt, Porter

MAX_LINES = 200  # of old or new vLLM. The proposal and the patch are always whole.


def actions(shell: Shell) -> list[Action]:
    view, patch_id = shell.session.view, shell.home.selected or ""
    statuses = view.known(patch_id)
    return grouped(
        "Change",
        Action(
            "p",
            "Port: carry a patch that no longer fits to this build",
            partial(port, shell, patch_id),
            "port" if view.needing_port else "",
            unless(statuses, NO_PATCH),
            unsure=not any(status.needs_port for status in statuses),
        ),
        Action(
            "U",
            "Upgrade day: port all that no longer fits, in one table",
            partial(upgrade_day, shell),
            "port all" if view.wiped else "",
            unless(view.wiped or view.needing_port, "No patch was wiped, and none needs a port."),
        ),
    )


def _next_of(waiting: list[int], here: int) -> int:
    """The first waiting row from the cursor on, round the end if need be."""
    return min(waiting, key=lambda at: (at < here, at), default=here)


class PortPage(ListPage[bool]):
    def __init__(self, port: PatchPort) -> None:
        super().__init__()
        self._port = port
        self._hunks: list[HunkView] = []

    async def begin(self) -> None:
        self.rows.set_titles("Hunks")
        self._show()

    def _show(self) -> None:
        """Redraws the hunks and the summary, and moves the cursor to the next hunk that needs an answer."""
        self._hunks = self._port.hunks
        waiting = [at for at, hunk in enumerate(self._hunks) if hunk.is_open]
        self.rows.fill(len(self._hunks), _next_of(waiting, self.rows.cursor))
        tally = [(reports.tally(self._port), "warning" if waiting else "good")]
        ready = [] if waiting else [(" w", "key"), (" saves it.", "")]
        self.summary.set_lines([*report_lines(reports.heading(self._port)), [*tally, *ready]])
        self.show_detail()

    def row(self, index: int, width: int) -> Line:
        hunk = self._hunks[index]
        answer = hunk.choice.value if hunk.choice else ""
        state = "open" if hunk.is_open else answer
        outcome, (place, role), function = reports.hunk_line(hunk)
        lead = [(f"{state:<7}", "warning" if hunk.is_open else "good"), outcome]
        return [*lead, (shortened(place, width - width_of(lead), keep_end=True), role), function]

    def detail(self) -> Detail:
        hunk = self._hunks[self.rows.cursor]
        return Detail(f"Hunk {hunk.number + 1}", hunk_parts(self._port, hunk))

    def own_actions(self) -> list[Action]:
        if not self._hunks:
            return []
        hunk, port = self._hunks[self.rows.cursor], self._port
        no_proposal = None if hunk.can_take else "This hunk has no proposal to take."
        unanswered = None if hunk.choice else "This hunk has no answer to forget."
        is_answered = not any(other.is_open for other in self._hunks)
        waiting = unless(is_answered, "Some hunks are still open. t takes, e edits and d drops one.")
        return [
            *grouped(
                "Port",
                Action(
                    "t",
                    "Take the proposal",
                    partial(self._answer, port.take),
                    "take",
                    no_proposal,
                    keeps_place=any(other.can_take for other in self._hunks),
                ),
                Action("e", "Edit this place in your editor", self._edit, "edit"),
                Action("d", "Drop this hunk from the patch", partial(self._answer, port.drop), "drop"),
                Action("w", "Save the ported patch", partial(self.finish, True), "save", waiting),
                Action(
                    "r", "Forget this hunk's answer", partial(self._answer, port.reopen), "reset", unanswered
                ),
            ),
            *self.browsing("read"),
        ]

    async def _answer(self, give: Callable[[int], None]) -> None:
        number = self._hunks[self.rows.cursor].number
        await self.shell.work("Checking", lambda _: give(number), writes=True)
        self._show()

    async def _edit(self) -> None:
        text = self._port.editor_text(self._hunks[self.rows.cursor].number)
        content = self.shell.run_in_terminal(partial(edited, text))
        if content == text.content:
            self.shell.say("The file was not changed, so the hunk is as it was.", "warning")
        else:
            await self._answer(lambda number: self._port.edit(number, content))


def _porter(session: Session, dialogue: Dialogue) -> Porter:
    from patchbay._ops.port.porter import Porter

    catalog = session.scope.catalog()
    return Porter(status.read(session.environment, catalog), catalog, dialogue)


async def port(shell: Shell, patch_id: str) -> None:
    """Ports a patch to this build, with a review of its hunks. Patches that it needs are ported first."""
    session = shell.session

    def prepare(patch_id: str, dialogue: Dialogue) -> tuple[Porter, PatchPort]:
        porter = _porter(session, dialogue)
        prepared = porter.prepare(patch_id)
        prepared.resume()
        return porter, prepared

    session.last_command = session.command_here("port", ids=[patch_id])
    for queued in await shell.work("Reading", lambda dialogue: _porter(session, dialogue).queue([patch_id])):
        porter, prepared = await shell.work(f"Porting {queued}", partial(prepare, queued))
        if not await _review_and_save(shell, porter, prepared):
            shell.say(f"{queued} is not ported yet. Your answers are kept; p resumes it.", "warning")
            return


class UpgradePage(ListPage[None]):
    """Upgrade day's table. The cursor goes to the next row that needs the operator."""

    def __init__(self, table: UpgradeTable, attempts: list[Attempt]) -> None:
        super().__init__()
        self._table, self._attempts = table, attempts
        self.rows.add_class("tall")

    async def begin(self) -> None:
        self.rows.set_titles("Upgrade day")
        self._show()

    def _show(self) -> None:
        rows = self._table.rows
        waiting = [at for at, row in enumerate(rows) if not row.is_settled]
        self.rows.fill(len(rows), _next_of(waiting, self.rows.cursor))
        self.summary.set_lines([counts_line(self._table)])
        self.show_detail()

    def row(self, index: int, width: int) -> Line:
        row, ids = self._table.rows[index], [row.id for row in self._table.rows]
        id_width = min(max(map(len, ids)), (width - OUTCOME_WIDTH) // 2)
        reason = shortened(row.reason, width - OUTCOME_WIDTH - id_width - 2)
        return [outcome_span(row), (id_column(row.id, ids, id_width) + "  ", ""), (reason, "faint")]

    def detail(self) -> Detail:
        row = self._table.rows[self.rows.cursor]
        return Detail(row.id, message_lines(filter(None, [row.reason, row.next_step])))

    def own_actions(self) -> list[Action]:
        row = self._table.rows[self.rows.cursor]
        nothing = unless(self._table.next_step, "No carried patch is waiting to go on.")
        return [
            *grouped(
                "Upgrade day",
                Action(
                    "p enter", "See the patch's hunks, and answer them", partial(self._port, row.id), "answer"
                ),
                Action(
                    "w",
                    "Put on what was carried, after a review",
                    self._put_on,
                    "put on",
                    nothing or self.shell.session.why_not_review,
                ),
                Action("D", "Drop the patch from the catalog", partial(self._drop, row.id), "drop"),
            ),
            *self.rows.movements(),
        ]

    async def _port(self, patch_id: str) -> None:
        await port(self.shell, patch_id)
        await self._refresh(again=patch_id)

    async def _drop(self, patch_id: str) -> None:
        await remove(self.shell, patch_id)
        catalog = self.shell.session.view.catalog
        if catalog and patch_id not in catalog.patches:  # The history may still list it.
            await self._refresh(without=patch_id)

    async def _refresh(self, *, again: str = "", without: str = "") -> None:
        ids = [row.id for row in self._table.rows if row.id != without]
        if not ids:
            self.finish(None)
            return
        earlier = [attempt for attempt in self._attempts if attempt.id != again]
        self._table, self._attempts = await _port_unasked(self.shell, ids, earlier)
        self._show()

    async def _put_on(self) -> None:
        await review_intent(
            self.shell, Intent(on=tuple(row.id for row in self._table.having(Outcome.CARRIED)))
        )
        await self._refresh()


async def upgrade_day(shell: Shell) -> None:
    session = shell.session
    reading = session.view.nodes[session.node].reading
    statuses = map(reading.survey.status, in_question(reading.survey)) if reading else ()
    if not (ids := [status.id for status in statuses if status.lost or status.needs_port]):
        shell.say("None of your patches was wiped or needs a port here.")
        return
    session.last_command = session.command_here("port", ids=ids)
    await shell.ask(UpgradePage(*await _port_unasked(shell, ids, [])))


async def _port_unasked(
    shell: Shell, ids: list[str], earlier: list[Attempt]
) -> tuple[UpgradeTable, list[Attempt]]:
    """Saves each port that needs no further answer."""
    session = shell.session

    def run(dialogue: Dialogue) -> tuple[UpgradeTable, list[Attempt]]:
        porter, own_catalog = _porter(session, dialogue), session.scope.own_catalog
        attempts = porter.attempt_all(
            porter.queue(ids), own_catalog, lambda port: port.resume(), earlier=earlier
        )
        return table_of(porter, attempts), attempts

    return await change(shell, "Porting", run)


async def _review_and_save(shell: Shell, porter: Porter, prepared: PatchPort) -> bool:
    if prepared.hunks and not await shell.ask(PortPage(prepared)):
        return False
    result = await change(shell, "Saving", lambda _: porter.finish(prepared, shell.session.scope.own_catalog))
    lines = report_lines(result_report(prepared, result))
    if result.can_go_on:
        lines.append([("  space", "key"), (" then ", ""), ("w", "key"), (" puts it on.", "")])
    shell.page.say(lines)
    return True


def hunk_parts(port: PatchPort, view: HunkView) -> list[DocumentItem]:
    """Builds the document for one hunk: the patch's own change, then new vLLM and old.

    A proposal is that change too, and comes first, so that t never takes what a small screen has not shown.
    """
    old, new = view.hunk.old, view.hunk.new
    removed, added = _changed_upstream(old.text, new.text) if new else (set(), set())
    old_title, new_title = reports.side_titles(port)
    parts: list[DocumentItem] = [*message_lines([view.why] if view.why else [], ROLES.get(view.outcome, ""))]
    if title := reports.proposal_title(view):
        proposal = port.proposal(view.number) if view.replacements else []
        parts += [_title(title), *proposal, []]
    parts += [_title("The patch"), Comparison(old.path, old.text, view.hunk.patched, first_line=old.line), []]
    parts += [_title(new_title), *_numbered(new, added, "+", "added"), []]
    return [*parts, _title(old_title), *_numbered(old, removed, "-", "removed")]


def _changed_upstream(old: bytes, new: bytes) -> tuple[set[int], set[int]]:
    """The indexes of the removed and the added lines. Extra context at either end does not count."""
    removed, added, last = set[int](), set[int](), len(lines_of(old))
    for old_start, old_end, new_start, new_end in edited_regions(old, new):
        at_an_edge = old_start == 0 or old_end == last
        if not at_an_edge or (old_start < old_end and new_start < new_end):
            removed.update(range(old_start, old_end))
            added.update(range(new_start, new_end))
    return removed, added


def _numbered(excerpt: Excerpt | None, changed: set[int], sign: str, tint: str) -> list[Line]:
    if excerpt is None or not excerpt.text:
        return [[("(nothing)", "faint")]]
    every = lines_of(excerpt.text)
    lines = highlighted(excerpt.path, b"".join(every[:MAX_LINES]))
    digits = len(str(excerpt.line + len(lines)))
    numbered = []
    for at, code in enumerate(lines):
        line = [
            (f"{excerpt.line + at:>{digits}} ", "faint"),
            (f"{sign if at in changed else ' '} ", ""),
            *code,
        ]
        numbered.append([(text, f"{tint} {role}") for text, role in line] if at in changed else line)
    more = [(f"And {len(every) - MAX_LINES:,} more lines.", "faint")]
    return [*numbered, more] if every[MAX_LINES:] else numbered


def _title(text: str) -> Line:
    return [(text, "strong")]
