"""Showing what a piece of work found or made."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from patchbay._app.flows.clipboard import copy, copy_shell_line
from patchbay._app.input.actions import Action
from patchbay._app.pages.document_page import Reader
from patchbay._app.render.document import Document
from patchbay._reports.lines import Line

if TYPE_CHECKING:
    from patchbay._app.app import PatchbayApp


class Report(Reader[None]):
    def __init__(self, title: str, lines: Sequence[Line], command: str, usage: str) -> None:
        super().__init__(title, Document(lines))
        self._command = command
        self._usage = usage

    def own_actions(self) -> list[Action]:
        app = self.app
        usage = Action("y", "Copy how to use it", lambda: copy(app, "The usage", self._usage), "copy usage")
        actions = [
            Action("enter", "Close", self.finish),
            *([usage] if self._usage else []),
            Action(
                "Y",
                "Copy the command that does the same",
                lambda: copy_shell_line(app, "The command", self._command),
                "copy command",
            ),
        ]
        return [*(action._replace(group="Report") for action in actions), *super().own_actions()]


async def show_report(
    app: PatchbayApp, title: str, lines: Sequence[Line], command: str, usage: str = ""
) -> None:
    app.session.last_command = command
    await app.ask(Report(title, lines, command, usage))
