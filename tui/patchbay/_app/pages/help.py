"""The keys of the page beneath, and what the states mean."""

from __future__ import annotations

from patchbay._app.input.actions import Action
from patchbay._app.pages.document_page import Reader
from patchbay._app.render.document import Document
from patchbay._app.shell import Shell
from patchbay._planning.state.status import State
from patchbay._reports.lines import Line, state_span

KEYS_WIDTH = 13

_MEANINGS = {
    State.PRISTINE: "not applied, and applies cleanly",
    State.PATCHED: "every edit is present and intact, whoever made it",
    State.DRIFTED: "the place holds neither form: half applied, edited, or moved on",
    State.UPSTREAM: "the release as shipped already has the change",
    State.INAPPLICABLE: "this build lacks what the patch is for",
    State.INVALID: "the patch itself cannot be read",
}


class Help(Reader[None]):
    def own_actions(self) -> list[Action]:
        labels = {"j down": "down", "k up": "up"}
        reading = [each._replace(label=labels.get(each.keys, each.label)) for each in super().own_actions()]
        return [*reading, Action("? f1 enter", "Close help", self.finish)]

    def actions(self) -> list[Action]:
        return [action for action in super().actions() if action.label != "help"]


async def show(shell: Shell) -> None:
    groups: dict[str, list[Line]] = {}
    for action in shell.page.actions():
        keys = " ".join(action.shown_keys[:2]) or "palette"
        groups.setdefault(action.group, []).append(
            [(f"  {keys:<{KEYS_WIDTH}}  ", "key"), (action.description, "")]
        )
    groups["States"] = [
        [("  ", ""), state_span(state, KEYS_WIDTH + 2), (meaning, "")] for state, meaning in _MEANINGS.items()
    ]
    groups["Mouse"] = [[("  Click a row or a key in the footer, and scroll. Hold shift to select text.", "")]]
    lines = [line for group, its in groups.items() for line in ([(group, "strong")], *its, [])]
    await shell.ask(Help("Help", Document(lines[:-1])))
