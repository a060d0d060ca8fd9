"""Results on stdout; progress, questions and errors on stderr. All text is made harmless on its way out."""

from __future__ import annotations

import errno
import os
import sys
import time
from typing import TextIO

from patchbay._cli.hints import aimed
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Scope
from patchbay._planning.state.status import State
from patchbay._reports.wording import ASCII_GLYPHS, GLYPHS
from patchbay._target.core.text import printable

Span = str | tuple[str, str]  # text, or text and a key of STYLES

STYLES = {"bold": "1", "dim": "2", "red": "31", "green": "32", "yellow": "33", "blue": "34", "cyan": "36"}
STATE_STYLES = {
    State.PATCHED: "green",
    State.PRISTINE: "",
    State.DRIFTED: "yellow",
    State.UPSTREAM: "blue",
    State.INAPPLICABLE: "dim",
    State.INVALID: "red",
}


lost_output: list[OSError] = []


def speaks_unicode() -> bool:
    """Python turns the C locale into UTF-8 for itself, so ask what the operator set."""
    named = os.environ.get("LC_ALL") or os.environ.get("LANG") or os.environ.get("LC_CTYPE") or ""
    return named not in ("C", "POSIX") and "utf" in (sys.stdout.encoding or "utf").lower()


def width_of(stream: TextIO) -> int | None:
    try:
        return os.get_terminal_size(stream.fileno()).columns or None
    except (OSError, ValueError):
        return None


def _folded(text: str, room: int) -> list[str]:
    """A command at the end stays on one line, to be pasted."""
    from textwrap import wrap

    if len(text) <= room:
        return [text]
    prose, colon, command = text.rpartition(": patchbay ")
    lines = wrap(f"{prose}:" if colon else text, room, break_long_words=False, break_on_hyphens=False)
    if not colon:
        return lines
    last = f"{lines[-1]} patchbay {command}"
    return [*lines[:-1], last] if len(last) <= room else [*lines, f"patchbay {command}"]


def emit(stream: TextIO, text: str, flush: bool = False) -> None:
    """Output that cannot be written never stops the work. A reader that has gone away is not even news."""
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

    def say(self, *spans: Span) -> None:
        self.quote(*map(self._aimed, spans))

    def quote(self, *spans: Span) -> None:
        """For the contents of files, where nothing is a suggested command."""
        if not self.quiet:
            self._line(sys.stdout, spans)

    def warn(self, *spans: Span) -> None:
        self._line(sys.stderr, tuple(map(self._aimed, spans)))

    def paragraph(self, text: str, indent: int = 2, style: str = "") -> None:
        """Folded between words on a terminal, and left whole for a pipe."""
        width = width_of(sys.stdout)
        for whole in aimed(text, self._scope).splitlines():
            for line in _folded(whole, max(width - indent - 1, 20)) if width else [whole]:
                self.quote(" " * indent, (line, style))

    def table(self, rows: list[list[Span]]) -> None:
        lengths = [
            [len(printable(cell if isinstance(cell, str) else cell[0])) for cell in row] for row in rows
        ]
        widths = [max(column) for column in zip(*lengths, strict=True)]
        for row, row_lengths in zip(rows, lengths, strict=True):
            padded = zip(row[:-1], row_lengths, widths, strict=False)
            self.say(
                *(span for cell, used, width in padded for span in (cell, " " * (width - used + 2))), row[-1]
            )

    def state(self, state: State) -> tuple[str, str]:
        return f"{(GLYPHS if self.unicode else ASCII_GLYPHS)[state]} {state.value}", STATE_STYLES[state]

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
        self._line(sys.stderr, ((question, "bold"), " [y/N] "), end="")
        return sys.stdin.readline().strip().lower() in ("y", "yes")

    def clear_progress(self) -> None:
        if self._progress_on_screen:
            emit(sys.stderr, "\r\x1b[K", flush=True)
            self._progress_on_screen = False

    def _aimed(self, span: Span) -> Span:
        return aimed(span, self._scope) if isinstance(span, str) else (aimed(span[0], self._scope), span[1])

    def _line(self, stream: TextIO, spans: tuple[Span, ...], end: str = "\n") -> None:
        self.clear_progress()
        colour = stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        pieces = []
        for span in spans:
            text, style = (span, "") if isinstance(span, str) else span
            text = printable(text)
            pieces.append(f"\x1b[{STYLES[style]}m{text}\x1b[0m" if colour and style else text)
        encoding = stream.encoding or "utf-8"
        if stream is sys.stderr:
            emit(sys.stdout, "", flush=True)
        line = "".join(pieces).encode(encoding, "backslashreplace").decode(encoding)
        emit(stream, line + end, flush=stream is sys.stderr)
