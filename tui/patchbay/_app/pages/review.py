"""The combined diff of a write and the checks that it has passed. `enter` commits exactly this."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from patchbay._app.input.actions import Action, grouped
from patchbay._app.pages.copied import copy_shell_line
from patchbay._app.pages.document_page import DocumentPage
from patchbay._app.render.document import Document, DocumentItem
from patchbay._app.render.header import node_names
from patchbay._app.render.spans import advice
from patchbay._ops.write.proposal import Write
from patchbay._planning.comparison import of_changes
from patchbay._reports.lines import Line
from patchbay._target.core.named_tuple import NamedTuple
from patchbay._target.core.requests import Change
from patchbay._target.core.text import count


class Approval(NamedTuple):
    verify: bool


class ReviewPage(DocumentPage[Approval]):
    def __init__(
        self, title: str, document: Document, verifiable: bool, command: Callable[[bool], str] | None
    ) -> None:
        super().__init__(title, document)
        self._verifiable = verifiable
        self._command = command

    def own_actions(self) -> list[Action]:
        unverifiable = None if self._verifiable else "This puts no patch on, so there is none to verify."
        command = self._command(False) if self._command else ""
        copy = partial(copy_shell_line, self.shell, "The command", command)
        return [
            *grouped(
                "Review",
                Action("enter", "Write this", partial(self.finish, Approval(False)), "write"),
                Action(
                    "v",
                    "Write and verify; roll back if that fails",
                    partial(self.finish, Approval(True)),
                    "write and verify",
                    unverifiable,
                ),
                Action(
                    "Y",
                    "Copy the command that does the same",
                    copy,
                    why_not=None if command else "Only the app can do this.",
                ),
            ),
            *super().own_actions(),
        ]


def review_document(writes: Sequence[Write], warnings: Sequence[str]) -> Document:
    """Builds the review: warnings, summaries, checks and diffs.

    Nodes that get the same bytes share a diff.
    """
    names = node_names([write.environment for write in writes])
    alike: dict[tuple[str, tuple[Change, ...]], list[int]] = {}
    for number, write in enumerate(writes):
        alike.setdefault((write.request.summary, write.request.changes), []).append(number)
    head: list[DocumentItem] = [[("▲ ", "warning"), (warning, "warning")] for warning in warnings]
    diffs: list[DocumentItem] = []
    for (summary, changes), numbers in alike.items():
        where = f" on {', '.join(names[number] for number in numbers)}" if len(writes) > 1 else ""
        title: Line = [
            (summary[:1].upper() + summary[1:] or "Nothing to change", "strong"),
            (where, "accent"),
        ]
        head.append(title)
        notes = dict.fromkeys(note for number in numbers for note in writes[number].notes)
        head += advice(notes, "warning", "  ")
        if changes:
            diffs += [[], *([title] if len(alike) > 1 else []), *of_changes(changes)]
    return Document([*head, *_checks(writes), *diffs]).warmed()


def _checks(writes: Sequence[Write]) -> list[Line]:
    """Lists the checks that the writes passed. A failed check is an error, so it never reaches a review."""
    changes = [change for write in writes for change in write.request.changes]
    compiled = {change.path for change in changes if change.path.endswith(".py") and change.after is not None}
    installs = [write.environment.install for write in writes]
    pythons = sorted({each.python_version for each in installs if each.python and each.python_version})
    under = f" under Python {', '.join(pythons)}" if pythons else ""
    passed = [
        f"{count(len({change.path for change in changes}), 'file')} can be written" if changes else "",
        f"{count(len(compiled), 'Python file')} compiled{under}" if compiled else "",
        "Each patch ends up in the state that you asked for" if any(write.plan for write in writes) else "",
    ]
    return [[("✓ ", "good"), (check, "")] for check in passed if check]
