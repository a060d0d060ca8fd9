"""One patch being carried to this build, hunk by hunk. Its answer is whether to save it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from textual.app import ComposeResult

from patchbay._app.input.actions import Action, grouped
from patchbay._app.pages.list_page import Detail, ListPage
from patchbay._app.render.port_hunk import hunk_parts
from patchbay._app.render.spans import report_lines, shortened, width_of
from patchbay._app.widgets.document_pane import DocumentPane
from patchbay._ops.editor import edited
from patchbay._ops.port.patch_port import PatchPort
from patchbay._porting.resolution import HunkView
from patchbay._reports import port as reports
from patchbay._reports.lines import Line


class PortPage(ListPage[bool]):
    def __init__(self, port: PatchPort) -> None:
        super().__init__()
        self._port = port
        self._hunks: list[HunkView] = []
        self._summary = DocumentPane(classes="note")

    def body(self) -> ComposeResult:
        yield self._summary
        yield from super().body()

    async def begin(self) -> None:
        self.rows.set_titles("Hunks")
        self._show()

    def _show(self) -> None:
        """Redraws the hunks and the summary, and moves the cursor to the next hunk that needs an answer."""
        self._hunks, here = self._port.hunks, self.rows.cursor
        waiting = [at for at, hunk in enumerate(self._hunks) if hunk.is_open]
        self.rows.fill(len(self._hunks), min(waiting, key=lambda at: (at < here, at), default=here))
        tally = [(reports.tally(self._port), "warning" if waiting else "good")]
        ready = [] if waiting else [(" w", "key"), (" saves it.", "")]
        self._summary.tell([*report_lines(reports.heading(self._port)), [*tally, *ready]])
        self.show_detail()

    def row(self, index: int, width: int) -> Line:
        hunk = self._hunks[index]
        state = "open" if hunk.is_open else hunk.choice.value if hunk.choice else ""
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
        waiting = (
            "Some hunks are still open. t takes, e edits and d drops one."
            if any(each.is_open for each in self._hunks)
            else None
        )
        return [
            *grouped(
                "Port",
                Action(
                    "t",
                    "Take the proposal",
                    partial(self._answer, port.take),
                    "take",
                    no_proposal,
                    keeps_place=any(each.can_take for each in self._hunks),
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
        content = self.shell.on_the_terminal(partial(edited, text))
        if content == text.content:
            self.shell.say("The file was not changed, so the hunk is as it was.", "warning")
        else:
            await self._answer(lambda number: self._port.edit(number, content))
