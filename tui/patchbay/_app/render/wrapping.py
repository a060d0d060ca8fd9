"""A document's entries as rows of one width, folded only as far down as has been looked."""

from __future__ import annotations

import re
from bisect import bisect_left
from typing import NamedTuple

from patchbay._app.render.document import CODE, Document, DocumentLine
from patchbay._app.render.spans import folds

BOTH_NUMBERS_FROM = 100  # columns
FULL_INDENT_FROM = 70


class Stretch(NamedTuple):
    """The characters of an entry that are on one row."""

    entry: int
    start: int
    end: int
    indent: int | None  # None on the entry's first row


class WrappedDocument:
    def __init__(self, document: Document, width: int, compact: bool) -> None:
        """A changed line is always whole. `compact` cuts context, and drops a hunk's own indent."""
        self.document = document
        self.width = width
        self.both_numbers = width >= BOTH_NUMBERS_FROM
        self.rows: list[Stretch] = []
        self._compact = compact
        self._room = max(width - (document.digits + 1) * (2 if self.both_numbers else 1) - 2, 4)
        self._done = 0  # entries

    def count(self, exact_to: int) -> int:
        """Beyond that row, an entry is taken to need one."""
        while self._done < len(self.document.entries) and len(self.rows) <= exact_to:
            self._fold_next()
        return len(self.rows) + len(self.document.entries) - self._done

    def row_of(self, entry: int) -> int:
        while self._done <= min(entry, len(self.document.entries) - 1):
            self._fold_next()
        return bisect_left(self.rows, entry, key=lambda row: row.entry)

    def _fold_next(self) -> None:
        entry = self.document.entries[self._done]
        first = entry.margin if self._compact and self.width < FULL_INDENT_FROM and entry.kind in CODE else 0
        text, hang = entry.text[first:], 0
        if entry.kind == "prose":
            hang = _prose_hang(entry, self.width)
            cuts = folds(text, self.width, hang)
        elif entry.kind not in CODE or (self._compact and entry.kind == "context"):
            cuts = [(0, min(len(text), self.width))]
        else:
            hang = min(len(text) - len(text.lstrip()) + 2, self._room // 3)
            cuts = folds(text, self._room, hang, code=True)
        self.rows += [Stretch(self._done, first + a, first + b, hang if a else None) for a, b in cuts]
        self._done += 1


def _prose_hang(entry: DocumentLine, width: int) -> int:
    """Folded prose lines up under its own indent, or under its last column if it is a table's row."""
    columns = list(re.finditer(r"^ +|^[✓✗▲] | {2,}(?=\S)", entry.text[: width // 2]))
    return columns[-1].end() if columns else 0
