"""Every action of a page, found by name."""

from __future__ import annotations

from textual.widget import Widget

from patchbay._app.input.actions import Action
from patchbay._app.input.key_queue import Press
from patchbay._app.pages.page import Dialog
from patchbay._app.render.spans import column
from patchbay._app.shell import Shell
from patchbay._app.widgets.document_pane import DocumentPane
from patchbay._app.widgets.field import Field
from patchbay._app.widgets.row_list import RowList
from patchbay._reports.lines import Line

KEY_WIDTH = 8


class PaletteDialog(Dialog[Action]):
    def __init__(self, actions: list[Action], at_home: bool) -> None:
        super().__init__("Commands")
        self._all = sorted(
            actions, key=lambda action: (bool(action.why_not), action.group in ("Move", "Diff"))
        )
        self._matching = self._all
        self._field = Field(placeholder="Type to find an action")
        self._rows = RowList(self._row, chosen=self._run)
        self._nothing = DocumentPane()
        self._no_match = "Nothing matches." + ("" if at_home else " The patch list has more commands.")

    def contents(self) -> list[Widget]:
        return [Widget(self._field, classes="entry"), self._nothing, self._rows]

    async def begin(self) -> None:
        self.set_focus(self._field)
        self._rows.fill(len(self._all))

    def own_actions(self) -> list[Action]:
        rows = self._rows
        return [
            Action("enter", "", self._run, "run", None if rows.count else self._no_match),
            Action("down ctrl+n tab", "", lambda: rows.move_to(rows.cursor + 1), "next"),
            Action("up ctrl+p shift+tab", "", lambda: rows.move_to(rows.cursor - 1)),
            Action("escape ctrl+c", "", self.finish, "close"),
        ]

    async def type(self, press: Press) -> None:
        await self._field.take(press)
        typed = self._field.value.lower().strip()
        matching = [
            each
            for each in self._all
            if all(word in f"{each.description} {each.aliases}".lower() for word in typed.split())
        ]
        self._matching = sorted(
            matching,
            key=lambda each: (
                typed not in each.aliases.split(),
                not each.description.lower().startswith(typed),
            ),
        )
        self._rows.fill(len(matching))
        self._nothing.tell([] if matching else [[(self._no_match, "warning")]])

    def _row(self, index: int, width: int) -> Line:
        action = self._matching[index]
        key = action.shown_keys[0] if action.keys else ""
        description = column(action.description, width - KEY_WIDTH - 1)
        return [(description, "faint" if action.why_not else ""), (f"{key:>{KEY_WIDTH}}", "key")]

    def _run(self) -> None:
        self.finish(self._matching[self._rows.cursor])


async def choose(shell: Shell) -> None:
    page = shell.page
    actions = [each for each in page.actions() if not each.keys.startswith(":")]
    if action := await shell.ask(PaletteDialog(actions, page is shell.home)):
        await page.take(action)
