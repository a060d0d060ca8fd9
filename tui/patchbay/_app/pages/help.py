"""Finding out what a page can do: help, and the palette of actions by name."""

from __future__ import annotations

from itertools import zip_longest

from textual.widget import Widget

from patchbay._app.document_pane import DocumentPane
from patchbay._app.input import HELP_KEYS, Action, Press
from patchbay._app.pages.document_page import DocumentPage
from patchbay._app.pages.page import Dialog
from patchbay._app.render.document import Document
from patchbay._app.render.spans import column, width_of
from patchbay._app.shell import Shell
from patchbay._app.widgets import Field, RowList
from patchbay._planning.state.status import State
from patchbay._reports.lines import Line, state_span

KEYS_WIDTH = 13
FRAME_WIDTH = 3
COLUMN_GAP = 4

_MEANINGS = {
    State.PRISTINE: "not applied, and would go on cleanly",
    State.PATCHED: "applied and intact, whoever applied it",
    State.DRIFTED: "matches neither the original nor the patched version",
    State.UPSTREAM: "this vLLM release already has the change",
    State.INAPPLICABLE: "this build lacks the code that the patch is for",
    State.INVALID: "the patch file cannot be read",
}
_TERMS = {
    "stage": "mark a patch to go on or come off; nothing is written until the review",
    "node": "one of several machines or containers that are changed together",
    "mod": "a folder with a run.sh that a launcher runs to patch vLLM",
    "recipe": "a launcher's YAML file, with the list of mods to run",
    "profile": "a saved list of the patches that should be on",
    "hook": "code that Python runs as it starts, such as a .pth file",
    "hunk": "one changed place in a diff",
    "probe": "a patch's own quick test, which verify runs",
}
KEY_WIDTH = 8


class HelpPage(DocumentPage[None]):
    def __init__(self, groups: list[list[Line]]) -> None:
        super().__init__("Help", Document(_joined(groups)))
        self._groups = groups

    def on_resize(self) -> None:
        self.pane.show(Document(_laid_out(self._groups, self.columns - FRAME_WIDTH)), keep_place=True)

    def own_actions(self) -> list[Action]:
        labels = {"j down": "down", "k up": "up"}
        reading = [
            action._replace(label=labels.get(action.keys, action.label)) for action in super().own_actions()
        ]
        return [*reading, Action(f"{HELP_KEYS} enter", "Close help", self.finish)]

    def actions(self) -> list[Action]:
        return [action for action in super().actions() if action.keys != HELP_KEYS]


async def show(shell: Shell) -> None:
    groups: dict[str, list[Line]] = {
        "States": [
            [("  ", ""), state_span(state, KEYS_WIDTH + 2), (said, "")] for state, said in _MEANINGS.items()
        ]
    }
    for action in sorted(shell.page.actions(), key=lambda action: not action.keys):
        keys = " ".join(action.shown_keys[:2]) or ": by name"
        groups.setdefault(action.group, []).append(
            [(f"  {keys:<{KEYS_WIDTH}}  ", "key"), (action.description, "")]
        )
    groups["Words"] = [[(f"  {term:<{KEYS_WIDTH}}  ", "accent"), (said, "")] for term, said in _TERMS.items()]
    groups["Mouse"] = [[("  Click a row or a key in the footer, and scroll. Hold shift to select text.", "")]]
    await shell.ask(HelpPage([[[(group, "strong")], *its] for group, its in groups.items()]))


def _joined(groups: list[list[Line]]) -> list[Line]:
    return [line for group in groups for line in (*group, [])][:-1]


def _laid_out(groups: list[list[Line]], width: int) -> list[Line]:
    """Lays the groups out in two columns of similar height, or in one if two do not fit."""
    cut = min(range(1, len(groups)), key=lambda at: max(len(_joined(groups[:at])), len(_joined(groups[at:]))))
    left, right = _joined(groups[:cut]), _joined(groups[cut:])
    start = max(map(width_of, left)) + COLUMN_GAP
    if start + max(map(width_of, right)) > width:
        return _joined(groups)
    return [
        [*first, (" " * (start - width_of(first)), ""), *second]
        for first, second in zip_longest(left, right, fillvalue=Line())
    ]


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
            action
            for action in self._all
            if all(word in f"{action.description} {action.aliases}".lower() for word in typed.split())
        ]
        self._matching = sorted(
            matching,
            key=lambda action: (
                typed not in action.aliases.split(),
                not action.description.lower().startswith(typed),
            ),
        )
        self._rows.fill(len(matching))
        self._nothing.set_lines([] if matching else [[(self._no_match, "warning")]])

    def _row(self, index: int, width: int) -> Line:
        action = self._matching[index]
        key = action.shown_keys[0] if action.keys else ""
        description = column(action.description, width - KEY_WIDTH - 1)
        return [(description, "faint" if action.why_not else ""), (f"{key:>{KEY_WIDTH}}", "key")]

    def _run(self) -> None:
        self.shell.keyboard.refuse_burst()
        self.finish(self._matching[self._rows.cursor])


async def choose(shell: Shell) -> None:
    page = shell.page
    actions = [action for action in page.actions() if not action.keys.startswith(":")]
    if action := await shell.ask(PaletteDialog(actions, page is shell.home)):
        await page.take(action)
