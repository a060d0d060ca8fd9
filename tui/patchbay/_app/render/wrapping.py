"""Wraps a document's entries into rows of one width, only as far down as has been viewed."""

from __future__ import annotations

import re
from itertools import zip_longest

from patchbay._app.render.document import CODE, Document, DocumentLine
from patchbay._app.render.spans import folds
from patchbay._target.core.named_tuple import NamedTuple

BOTH_NUMBERS_FROM = 100  # columns
FULL_INDENT_FROM = 70
SIDE_BY_SIDE_FROM = 120


class Stretch(NamedTuple):
    """The characters of an entry that are on one row."""

    entry: int
    start: int
    end: int
    indent: int | None  # None on the entry's first row


class ScreenRow(NamedTuple):
    entry: int
    cells: tuple[Stretch | None, ...]  # one; or side by side, the old and the new


class WrappedDocument:
    def __init__(self, document: Document, width: int, compact: bool, side_by_side: bool) -> None:
        """A changed line is always whole. `compact` cuts context, and drops a hunk's own indent."""
        self.document = document
        self.width = width
        self.half = (width - 1) // 2
        self.both_numbers = width >= BOTH_NUMBERS_FROM
        self.side_by_side = side_by_side
        self.rows: list[ScreenRow] = []
        self._compact = compact
        self._first_rows: dict[int, int] = {}  # by entry, for those folded so far

    def count(self, exact_to: int) -> int:
        """The number of rows: exact up to row `exact_to`, and counting one for each entry beyond it."""
        while self._waiting and len(self.rows) <= exact_to:
            self._fold_next()
        return len(self.rows) + self._waiting

    def row_of(self, entry: int) -> int:
        while self._waiting and entry not in self._first_rows:
            self._fold_next()
        return self._first_rows.get(entry, len(self.rows))

    @property
    def _waiting(self) -> int:
        return len(self.document.entries) - len(self._first_rows)

    def _fold_next(self) -> None:
        index = len(self._first_rows)
        entry = self.document.entries[index]
        if not (self.side_by_side and entry.kind in CODE and entry.two_sided):
            self._first_rows[index] = len(self.rows)
            stretches = self._stretches(index, self.width, 2 if self.both_numbers else 1)
            self.rows += [ScreenRow(index, (each,)) for each in stretches]
            return
        for pair in [(index, index)] if entry.kind == "context" else self._facing(index):
            present = [each for each in pair if each is not None]
            self._first_rows.update(dict.fromkeys(present, len(self.rows)))
            sides = [[] if each is None else self._stretches(each, self.half, 1) for each in pair]
            self.rows += [ScreenRow(present[0], cells) for cells in zip_longest(*sides)]

    def _facing(self, start: int) -> list[tuple[int | None, int | None]]:
        """A run of removed lines and the added ones after it, with each line opposite its replacement."""
        entries, end = self.document.entries, start
        runs: list[list[int]] = [[], []]
        for run, kind in zip(runs, ("removed", "added"), strict=True):
            while end < len(entries) and entries[end].kind == kind:
                run.append(end)
                end += 1
        if all(runs) and any(entries[run[0]].counterpart is None for run in runs):
            return list(zip_longest(runs[0][::-1], runs[1][::-1]))[::-1]
        return list(zip_longest(runs[0], runs[1]))

    def _stretches(self, index: int, width: int, numbers: int) -> list[Stretch]:
        entry = self.document.entries[index]
        first = entry.margin if self._compact and width < FULL_INDENT_FROM and entry.kind in CODE else 0
        text, hang = entry.text[first:], 0
        if entry.kind == "prose":
            hang = _prose_hang(entry, width)
            cuts = folds(text, width, hang)
        elif entry.kind not in CODE or (self._compact and entry.kind == "context"):
            cuts = [(0, min(len(text), width))]
        else:
            room = max(width - (self.document.digits + 1) * numbers - 2, 4)
            hang = min(len(text) - len(text.lstrip()) + 2, room // 3)
            cuts = folds(text, room, hang, code=True)
        return [Stretch(index, first + a, first + b, hang if a else None) for a, b in cuts]


def _prose_hang(entry: DocumentLine, width: int) -> int:
    """The indent for a wrapped line's later rows: its own, or its last column's if it is a table's row."""
    columns = list(re.finditer(r"^ +|^[✓✗▲] | {2,}(?=\S)", entry.text[: width // 2]))
    return columns[-1].end() if columns else 0
