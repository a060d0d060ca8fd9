"""Questions and errors: a box with some words, and a few keys to answer by."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from textual.widget import Widget

from patchbay._app.document_pane import DocumentPane
from patchbay._app.input import Action
from patchbay._app.pages.document_page import DocumentPage
from patchbay._app.pages.page import Dialog
from patchbay._app.render.document import Document
from patchbay._app.render.spans import error_lines, paragraphs
from patchbay._app.shell import Shell
from patchbay._reports.lines import Line
from patchbay._target.core.errors import IncompleteError, PatchbayError
from patchbay._target.core.text import count

MAX_SHOWN_BYTES = 256 * 1024


class Choice(NamedTuple):
    keys: str
    label: str


class QuestionDialog(Dialog[Choice]):
    def __init__(
        self,
        title: str,
        lines: Sequence[Line],
        choices: Sequence[Choice] = (),
        way_out: Choice = Choice("escape enter", "close"),  # noqa: B008 - immutable
        is_error: bool = False,
    ) -> None:
        super().__init__(title, is_error)
        self._choices = choices
        self._way_out = way_out
        offers = [
            span
            for keys, label in (*choices, way_out)
            for span in ((Action(keys, "", self.finish).shown_keys[0], "key"), (f" {label}   ", ""))
        ]
        self._pane = DocumentPane([*lines, [], offers])

    def contents(self) -> list[Widget]:
        return [self._pane]

    def own_actions(self) -> list[Action]:
        return [
            *(
                Action(choice.keys, "", partial(self._choose, choice), choice.label)
                for choice in self._choices
            ),
            Action(f"{self._way_out.keys} ctrl+c", "", self.finish, self._way_out.label),
            Action("j down", "", partial(self._pane.scroll_lines, 1)),
            Action("k up", "", partial(self._pane.scroll_lines, -1)),
            Action("q", "", self.shell.leave),
        ]

    def _choose(self, choice: Choice) -> None:
        self.shell.keyboard.refuse_burst()
        self.finish(choice)


async def show_error(shell: Shell, error: PatchbayError, choices: Sequence[Choice] = ()) -> Choice | None:
    shell.keyboard.forget_typed_ahead()
    title = "Incomplete" if error.exit_status == IncompleteError.exit_status else "Not done"
    lines, nodes = error_lines(error), shell.session.view.nodes
    if 0 < sum(bool(node.failure) for node in nodes) < len(nodes):
        lines += [[], [("To go on without a node: press e, and unmark it with space.", "")]]
    return await shell.ask(QuestionDialog(title, lines, choices, is_error=True))


async def confirm(shell: Shell, title: str, lines: Sequence[Line], yes: Choice, no: str) -> bool:
    return bool(await shell.ask(QuestionDialog(title, lines, [yes], Choice("n escape", no))))


async def consent(shell: Shell, question: str, details: list[str], exhibits: dict[str, bytes]) -> bool:
    """Asks a yes-or-no question, and returns whether the answer is yes. Keys typed before it do not count."""
    lines = [*paragraphs([question], "strong"), *paragraphs(details)]
    yes, read = Choice("y", "yes"), Choice("s", "show it")
    while True:
        shell.keyboard.forget_typed_ahead()
        choices = [yes, read] if exhibits else [yes]
        answer = await shell.ask(QuestionDialog("Allow this?", lines, choices, Choice("n escape", "no")))
        if answer != read:
            return answer == yes
        await shell.ask(DocumentPage(question, Document(_exhibited(exhibits))))


def _exhibited(exhibits: dict[str, bytes]) -> list[Line]:
    lines: list[Line] = []
    for name, content in exhibits.items():
        lines += [
            [(name, "accent strong")],
            *paragraphs([content[:MAX_SHOWN_BYTES].decode(errors="replace")]),
        ]
        if len(content) > MAX_SHOWN_BYTES:
            lines.append([(f"▲ {len(content) - MAX_SHOWN_BYTES:,} more bytes are not shown.", "warning")])
    return lines


async def may_drop_staged(shell: Shell, verb: str) -> bool:
    staged = shell.session.staged
    lines = [
        [(f"{count(len(staged), 'change')} staged, and not yet written:", "strong")],
        *([(f"  {patch_id} ", ""), ("→ on" if on else "→ off", "staged")] for patch_id, on in staged.items()),
    ]
    leave = Choice("y q" if verb == "Quit" else "y", f"{verb.lower()} without writing")
    return await confirm(shell, f"{verb}?", lines, leave, "stay")


async def may_leave_trial(shell: Shell) -> bool:
    lines = paragraphs(["A restart is being tried. Patchbay ends only when that has its verdict."])
    if shell.session.staged:
        lines += paragraphs(["Staged changes that it does not write are dropped."])
    return await confirm(shell, "Quit?", lines, Choice("y q", "close the app and wait"), "stay")
