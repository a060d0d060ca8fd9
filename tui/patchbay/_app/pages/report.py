"""Showing what a piece of work found or made."""

from __future__ import annotations

from collections.abc import Sequence

from patchbay._app.input.actions import Action
from patchbay._app.pages.copied import copy_shell_line
from patchbay._app.pages.document_page import DocumentPage, copy
from patchbay._app.render.document import Document
from patchbay._app.shell import Shell
from patchbay._reports.lines import Line


class ReportPage(DocumentPage[None]):
    def __init__(self, title: str, lines: Sequence[Line], command: str, usage: str) -> None:
        super().__init__(title, Document(lines))
        self._command = command
        self._usage = usage

    def own_actions(self) -> list[Action]:
        shell = self.shell
        usage = Action("y", "Copy how to use it", lambda: copy(shell, "The usage", self._usage), "copy usage")
        actions = [
            Action("enter", "Close", self.finish),
            *([usage] if self._usage else []),
            Action(
                "Y",
                "Copy the command that does the same",
                lambda: copy_shell_line(shell, "The command", self._command),
                "copy command",
            ),
        ]
        return [*(action._replace(group="Report") for action in actions), *super().own_actions()]


async def show_report(shell: Shell, title: str, lines: Sequence[Line], command: str, usage: str = "") -> None:
    shell.session.last_command = command
    await shell.ask(ReportPage(title, lines, command, usage))
