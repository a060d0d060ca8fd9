"""What the states mean, and the keys of the page beneath."""

from __future__ import annotations

from itertools import zip_longest

from patchbay._app.input.actions import HELP_KEYS, Action
from patchbay._app.pages.document_page import DocumentPage
from patchbay._app.render.document import Document
from patchbay._app.render.spans import width_of
from patchbay._app.shell import Shell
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


class HelpPage(DocumentPage[None]):
    def __init__(self, groups: list[list[Line]]) -> None:
        super().__init__("Help", Document(_joined(groups)))
        self._groups = groups

    def on_resize(self) -> None:
        self.pane.show(Document(_laid_out(self._groups, self.columns - FRAME_WIDTH)), keep_place=True)

    def own_actions(self) -> list[Action]:
        labels = {"j down": "down", "k up": "up"}
        reading = [each._replace(label=labels.get(each.keys, each.label)) for each in super().own_actions()]
        return [*reading, Action(f"{HELP_KEYS} enter", "Close help", self.finish)]

    def actions(self) -> list[Action]:
        return [action for action in super().actions() if action.keys != HELP_KEYS]


async def show(shell: Shell) -> None:
    groups: dict[str, list[Line]] = {
        "States": [
            [("  ", ""), state_span(state, KEYS_WIDTH + 2), (said, "")] for state, said in _MEANINGS.items()
        ]
    }
    for action in sorted(shell.page.actions(), key=lambda each: not each.keys):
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
