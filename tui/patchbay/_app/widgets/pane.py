"""Draws a document: folded prose, and diffs with line numbers, syntax and changed words."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Sequence
from itertools import groupby

from textual.strip import Strip

from ..document import CODE, Document, Entry, Part
from ..spans import Line, folds, shortened, width_of
from .lines import Lines

BOTH_NUMBERS_FROM = 100  # columns
FULL_INDENT_FROM = 70

_SIGNS = {"context": (" ", ""), "removed": ("-", "bad strong"), "added": ("+", "good strong")}


class Pane(Lines):
    def __init__(self, parts: Sequence[Part] = (), compact: bool = False, classes: str = "") -> None:
        super().__init__(classes=classes)
        self.document = Document(parts)
        # A changed line is always shown whole. To make room, this cuts context and drops a hunk's own indent.
        self.compact = compact
        self.sought: re.Pattern[str] | None = None
        self._mark: tuple[int, int] | None = None  # the entry last jumped to, and the top line then
        self._rows: list[tuple[int, int, int]] = []  # an entry, and the characters of it on this row
        self._laid_out_at = 0

    def show(self, document: Document, keep_place: bool = False) -> None:
        self.document, self._laid_out_at, self._rows, self._mark = document, 0, [], None
        if not keep_place:
            self.top = 0
        self.refresh(layout=self.styles.is_auto_height)

    def tell(self, lines: list[Line]) -> None:
        if lines != self.document.parts:
            self.show(Document(lines))

    def matches(self) -> list[int]:
        sought = self.sought
        return [at for at, entry in enumerate(self.document.entries) if sought and sought.search(entry.text)]

    def jump(self, targets: list[int], forward: bool, inclusive: bool = False) -> int:
        """Goes to the next of these entries, round the end if need be, and returns which it was."""
        self.line_count(self.line_width)
        if self._mark and self._mark[1] == self.top:
            here = self._mark[0]
        else:
            here = self._rows[min(self.top, self.last_top)][0]
        after = bisect_left(targets, here + (forward and not inclusive))
        number = (after if forward else after - 1) % len(targets)
        self.scroll_to_line(bisect_left(self._rows, (targets[number],)))
        self._mark = (targets[number], self.top)
        return number

    def line_count(self, width: int) -> int:
        if width != self._laid_out_at:
            first = self._rows[self.top][0] if self.top < len(self._rows) else None
            self._laid_out_at, self._rows = width, self._lay_out(width)
            if first is not None:
                self.top = bisect_left(self._rows, (first,))
        return len(self._rows)

    def _lay_out(self, width: int) -> list[tuple[int, int, int]]:
        room = max(width - self._gutter_width(width), 4)
        rows: list[tuple[int, int, int]] = []
        for index, entry in enumerate(self.document.entries):
            start = self._first_column(entry, width)
            if entry.kind == "prose":
                rows += [(index, *cut) for cut in folds(entry.text, width, _hang(entry, width))]
            elif (
                entry.kind not in CODE
                or (len(entry.text) - start <= room and entry.text.isascii())
                or (self.compact and entry.kind == "context")
            ):
                rows.append((index, start, len(entry.text)))
            else:
                cuts = folds(entry.text[start:], room, _code_hang(entry, start, room), code=True)
                rows += [(index, start + first, start + last) for first, last in cuts]
        return rows

    def _first_column(self, entry: Entry, width: int) -> int:
        return entry.margin if self.compact and width < FULL_INDENT_FROM else 0

    def _gutter_width(self, width: int) -> int:
        return (self.document.digits + 1) * (2 if width >= BOTH_NUMBERS_FROM else 1) + 2

    def draw(self, index: int, width: int) -> Strip:
        at, start, end = self._rows[index]
        entry = self.document.entries[at]
        if entry.kind == "prose":
            indent = " " * _hang(entry, width) if start else ""
            return self.strip([(indent, ""), *self._spans(entry, start, end)], width)
        if entry.kind == "file":
            name = shortened(entry.text, width - width_of(list(entry.spans)), keep_end=True)
            found = "match" if self.sought and self.sought.search(entry.text) else ""
            return self.strip([(name, f"accent strong {found}"), *entry.spans], width, "bar")
        if entry.kind == "hunk":
            return self.strip([(f"{entry.text} ", "faint"), ("─" * width, "rule")], width)
        return self._code(entry, start, end, width)

    def _code(self, entry: Entry, start: int, end: int, width: int) -> Strip:
        first = self._first_column(entry, width)
        numbers = (entry.old, entry.new) if width >= BOTH_NUMBERS_FROM else (entry.new or entry.old,)
        digits = self.document.digits
        gutter = "".join(f"{'' if start > first else number or '':>{digits}} " for number in numbers)
        sign, role = _SIGNS[entry.kind]
        indent = " " * _code_hang(entry, first, width - len(gutter) - 2) if start > first else ""
        line = [(gutter, "faint"), (sign, role), ("›" if start > first else " ", "faint"), (indent, "")]
        line += self._spans(entry, start, min(end, start + width))
        if width_of(line) <= width or not (self.compact and entry.kind == "context"):
            return self.strip(line, width, entry.kind)
        return Strip.join(
            [self.strip(line, width - 1, entry.kind), self.strip([("…", "faint")], 1, entry.kind)]
        )

    def _spans(self, entry: Entry, start: int, end: int) -> Line:
        roles = entry.roles()
        for found in self.sought.finditer(entry.text) if self.sought else ():
            roles[found.start() : found.end()] = ["match"] * len(found.group())
        spans = []
        for role, run in groupby(roles[start:end]):
            length = len(list(run))
            spans.append((entry.text[start : start + length], role))
            start += length
        return spans


def _code_hang(entry: Entry, start: int, room: int) -> int:
    return min(len(entry.text) - len(entry.text.lstrip()) - start + 2, room // 3)


def _hang(entry: Entry, width: int) -> int:
    """Folded prose lines up under its own indent, or under its last column if it is a table's row."""
    columns = list(re.finditer(r"^ +|^[✓✗▲] | {2,}(?=\S)", entry.text[: width // 2]))
    return columns[-1].end() if columns else 0
