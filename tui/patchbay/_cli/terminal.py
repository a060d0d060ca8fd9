"""Results on stdout; progress, questions and errors on stderr. All text is made harmless on its way out."""

from __future__ import annotations

import errno
import os
import sys
import time
from collections.abc import Iterator, Sequence
from textwrap import wrap
from typing import TextIO

from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Scope
from patchbay._planning.state.status import State
from patchbay._reports.lines import ASCII_GLYPHS, GLYPHS, Line, Paragraph, Report, Span, pasteable
from patchbay._target.core.errors import Message, command_hint
from patchbay._target.core.text import printable

_COLOURS = {
    "strong": "1",
    "faint": "2",
    "bad": "31",
    "good": "32",
    "warning": "33",
    "accent": "36",
    State.PATCHED.value: "32",
    State.DRIFTED.value: "33",
    State.UPSTREAM.value: "34",
    State.INAPPLICABLE.value: "2",
    State.INVALID.value: "31",
}
_STATES = {state.value: state for state in State}

lost_output: list[OSError] = []


def speaks_unicode() -> bool:
    """Whether the terminal can show Unicode.

    Python turns the C locale into UTF-8 for itself, so this also reads the locale that the operator set.
    """
    named = os.environ.get("LC_ALL") or os.environ.get("LANG") or os.environ.get("LC_CTYPE") or ""
    return named not in ("C", "POSIX") and "utf" in (sys.stdout.encoding or "utf").lower()


def width_of(stream: TextIO) -> int | None:
    try:
        return os.get_terminal_size(stream.fileno()).columns or None
    except (OSError, ValueError):
        return None


def _folded(prose: str, command: str, room: int | None) -> list[str]:
    """Wraps the prose to `room` columns and adds the command, which stays on one line to be pasted."""
    whole = f"{prose} {command}" if command else prose
    if room is None or len(whole) <= room:
        return [whole]
    lines = wrap(prose, room, break_long_words=False, break_on_hyphens=False) or [""]
    last = f"{lines[-1]} {command}".rstrip()
    return [*lines[:-1], last] if len(last) <= room or not command else [*lines, command]


def emit(stream: TextIO, text: str, flush: bool = False) -> None:
    """Writes to a stream, and never lets a failure stop the work.

    Errors are kept in `lost_output`, except those that mean that the reader has gone away.
    """
    try:
        stream.write(text)
        if flush:
            stream.flush()
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.EIO):
            lost_output.append(error)
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


class Terminal(Dialogue):
    def __init__(self, quiet: bool = False, yes: bool = False, scope: Scope | None = None) -> None:
        self._scope = scope or Scope()
        self.quiet = quiet  # stdout is kept for JSON
        self.unicode = speaks_unicode()
        self._yes = yes
        self._progress: tuple[str, float] = ("", 0.0)
        self._logged: set[str] = set()
        self._progress_on_screen = False
        self._started = time.monotonic()

    def say(self, *cells: str | Span) -> None:
        if not self.quiet:
            self._line(sys.stdout, cells)

    def warn(self, *cells: str | Span) -> None:
        self._line(sys.stderr, cells)

    def paragraph(self, message: Message, role: str = "", indent: int = 0) -> None:
        self.show([Paragraph(message, role, indent)])

    def show(self, report: Report) -> None:
        """Prints a report on stdout. Paragraphs are wrapped on a terminal, and left whole for a pipe."""
        for line in self._lines(report, width_of(sys.stdout)) if report else ():
            self.say(*line)

    def complain(self, report: Report) -> None:
        """As `show`, on stderr. Nothing is folded, since an error may quote code."""
        for line in self._lines(report, None):
            self.warn(*line)

    def _lines(self, report: Report, width: int | None) -> Iterator[Line]:
        for item in report:
            if not isinstance(item, Paragraph):
                yield item
                continue
            message, role, indent = item
            room = max(width - indent - 1, 20) if width else None
            if hint := command_hint(message):
                texts = _folded(f"{hint.opening} with:", pasteable(hint, self._scope), room)
            else:
                texts = [text for whole in str(message).splitlines() for text in _folded(whole, "", room)]
            yield from ([(" " * indent, ""), (text, role)] for text in texts)

    def joined(self, *facts: str) -> str:
        return (" · " if self.unicode else " | ").join(facts)

    def progress(self, label: str, done: int = 0, total: int | None = None) -> None:
        now = time.monotonic()
        last_label, last_time = self._progress
        if not sys.stderr.isatty():
            # A log gets one line for each stage, and none from a command that is over at once.
            if label not in self._logged and (total or now - self._started > 2):
                self._logged.add(label)
                self.warn(label)
            return
        if label == last_label and now - last_time < 0.1:
            return
        self._progress = (label, now)
        if total:
            filled = 20 * min(done, total) // total
            label += f" [{'#' * filled:<20}] {100 * done // total}%"
        elif done:
            label += f" {done:,}"
        shown = printable(" ".join(label.split()))[: (width_of(sys.stderr) or 80) - 1]
        emit(sys.stderr, f"\r{shown}\x1b[K", flush=True)
        self._progress_on_screen = True

    def confirm(self, question: str, details: list[str]) -> bool:
        for detail in details:
            self.warn("  ", detail)
        if self._yes or not (sys.stdin and sys.stdin.isatty()):
            return self._yes
        self._line(sys.stderr, ((question, "strong"), " [y/N] "), end="")
        return sys.stdin.readline().strip().lower() in ("y", "yes")

    def choose(self, question: str, choices: list[str]) -> str | None:
        if self._yes or not (sys.stdin and sys.stdin.isatty()):
            return None
        numbered = {str(number): choice for number, choice in enumerate(choices, 1)}
        for number, choice in numbered.items():
            self.warn(f"  {number}  ", choice)
        self._line(sys.stderr, ((question, "strong"), f" [1-{len(choices)}] "), end="")
        return numbered.get(sys.stdin.readline().strip())

    def clear_progress(self) -> None:
        if self._progress_on_screen:
            emit(sys.stderr, "\r\x1b[K", flush=True)
            self._progress_on_screen = False

    def _line(self, stream: TextIO, spans: Sequence[str | Span], end: str = "\n") -> None:
        self.clear_progress()
        colour = stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        pieces = []
        for span in spans:
            text, style = (span, "") if isinstance(span, str) else span
            if not self.unicode and (state := _STATES.get(style)):
                text = text.replace(GLYPHS[state], ASCII_GLYPHS[state])
            text = printable(text)
            codes = colour and ";".join(_COLOURS[role] for role in style.split() if role in _COLOURS)
            pieces.append(f"\x1b[{codes}m{text}\x1b[0m" if codes else text)
        encoding = stream.encoding or "utf-8"
        if stream is sys.stderr:
            emit(sys.stdout, "", flush=True)
        line = "".join(pieces).encode(encoding, "backslashreplace").decode(encoding)
        emit(stream, line + end, flush=stream is sys.stderr)
