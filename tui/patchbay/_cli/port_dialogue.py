"""Asks on the terminal about each hunk of a port that is not certain."""

from __future__ import annotations

import shutil
import sys

from patchbay._cli.terminal import Terminal, emit
from patchbay._ops.port.patch_port import PatchPort
from patchbay._porting.outcomes import PortOutcome
from patchbay._porting.resolution import HunkView
from patchbay._reports import port as reports
from patchbay._reports.lines import error_report
from patchbay._target.core.errors import PatchbayError


class QuitError(PatchbayError):
    def __init__(self, port: PatchPort) -> None:
        way = "Your answers are kept. Repeat the command to go on."
        super().__init__(f"{port.id} is not ported yet.", [reports.tally(port)], way)


def is_possible(terminal: Terminal) -> bool:
    return not terminal.quiet and bool(sys.stdin) and sys.stdin.isatty() and sys.stdout.isatty()


def ask_about_hunks(terminal: Terminal, port: PatchPort) -> None:
    """Asks about each open hunk until none is left.

    An answer can open another hunk, as when a dropped one defined a name.
    """
    terminal.paragraph(reports.tally(port))
    view, shown = None, None
    while waiting := port.open_hunks:
        view = next((each for each in waiting if view is None or each.number >= view.number), waiting[0])
        if view != shown:  # Showing it again would scroll away why the last answer did nothing.
            _show(terminal, port, shown := view)
        key = _ask(view, len(waiting))
        if key == "q":
            raise QuitError(port)
        try:
            if key == "s":
                view = view._replace(number=view.number + 1)
            elif key == "t":
                port.take(view.number)
            elif key == "d":
                port.drop(view.number)
            elif key == "r":
                port.reopen(view.number)
            else:
                _edit(terminal, port, view)
        except PatchbayError as error:
            terminal.complain(error_report(error))


def _show(terminal: Terminal, port: PatchPort, view: HunkView) -> None:
    terminal.say()
    report = reports.hunk_report(port, view)
    terminal.show(report)
    if len(report) >= shutil.get_terminal_size().lines - 1:  # The reason has scrolled away.
        terminal.paragraph(view.why, 0, "warning")


def _ask(view: HunkView, waiting: int) -> str:
    """Asks what to do with a hunk, and returns the choice's first letter. The word or the letter is taken."""
    choices = [
        ("take", "[t]ake it" if view.outcome is PortOutcome.REVIEW else "[t]ake it anyway", view.can_take),
        ("edit", "[e]dit", True),
        ("drop", "[d]rop", True),
        ("reset", "[r]eset", view.choice is not None),
        ("skip", "[s]kip", waiting > 1),
        ("quit", "[q]uit", True),
    ]
    offered = {word: label for word, label, is_open in choices if is_open}
    menu = ", ".join(offered.values())
    emit(sys.stdout, "", flush=True)
    while True:
        emit(sys.stderr, f"Hunk {view.number + 1}, {view.outcome.value}: {menu}? ", flush=True)
        try:
            line = sys.stdin.readline()
        except KeyboardInterrupt:
            line = ""
        if not line:
            emit(sys.stderr, "\n")
        answer = line.strip().lower() if line else "q"
        for word in offered:
            if answer in (word, word[0]):
                return word[0]


def _edit(terminal: Terminal, port: PatchPort, view: HunkView) -> None:
    from patchbay._ops.editor import edited

    text = port.editor_text(view.number)
    content = edited(text)
    if content == text.content:
        terminal.say("The file was not changed, so the hunk is still open.")
    else:
        port.edit(view.number, content)
