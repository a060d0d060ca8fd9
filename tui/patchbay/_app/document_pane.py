"""Draws a document: folded prose, and diffs with line numbers, syntax and changed words."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Sequence
from itertools import groupby

from textual.strip import Strip

from patchbay._app.render.document import (
    SIDE_BY_SIDE_FROM,
    Document,
    DocumentItem,
    DocumentLine,
    Stretch,
    WrappedDocument,
)
from patchbay._app.render.spans import shortened, width_of
from patchbay._app.widgets import LineView
from patchbay._reports.lines import Line

_SIGNS = {"context": (" ", ""), "removed": ("-", "bad strong"), "added": ("+", "good strong")}


class DocumentPane(LineView):
    def __init__(self, parts: Sequence[DocumentItem] = (), compact: bool = False, classes: str = "") -> None:
        super().__init__(classes=classes)
        self.document = Document(parts)
        self.search_pattern: re.Pattern[str] | None = None
        self._compact = compact
        self._mark: tuple[int, int] | None = None  # the entry last jumped to, and the top line then
        self._top_entry = 0
        self._folded: WrappedDocument | None = None

    def show(self, document: Document, keep_place: bool = False) -> None:
        self.document, self._folded, self._mark = document, None, None
        if self.is_attached:
            self.scroll_to_line(self.top if keep_place else 0)

    def on_resize(self) -> None:
        self.refold()

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self.measure()  # Lines are folded only as they come near, so their number can grow.
        rows = self._folded_to(self.line_width).rows
        self._top_entry = rows[self.top].entry if self.top < len(rows) else 0

    def set_lines(self, lines: list[Line]) -> None:
        if lines != self.document.parts:
            self.show(Document(lines))

    def matches(self) -> list[int]:
        return [at for at, entry in enumerate(self.document.entries) if self._found_in(entry)]

    def _found_in(self, entry: DocumentLine) -> list[re.Match[str]]:
        return list(self.search_pattern.finditer(entry.text)) if self.search_pattern else []

    def jump(self, targets: list[int], forward: bool, inclusive: bool = False) -> int:
        """Goes to the next of these entries, round the end if need be, and returns which it was."""
        layout, top = self._folded_to(self.line_width), self.top
        here = self._mark[0] if self._mark and self._mark[1] == self.top else layout.rows[top].entry
        after = bisect_left(targets, here + (forward and not inclusive))
        number = (after if forward else after - 1) % len(targets)
        self.scroll_to_line(layout.row_of(targets[number]))
        self._mark = (targets[number], self.top)
        return number

    def scroll_to_line(self, top: int) -> None:
        self._folded_to(self.line_width).count(top + self.page_height)
        super().scroll_to_line(top)

    def line_count(self, width: int) -> int:
        return self._folded_to(width).count(self.top + 3 * self.app.size.height)

    def refold(self) -> None:
        """Wraps the document again after a change of width or view, keeping the same entry at the top."""
        entry = self._top_entry
        self.scroll_to_line(self._folded_to(self.line_width).row_of(entry) if entry else 0)

    def _folded_to(self, width: int) -> WrappedDocument:
        two_columns = self.shell.session.side_by_side and width >= SIDE_BY_SIDE_FROM
        if not self._folded or (self._folded.width, self._folded.side_by_side) != (width, two_columns):
            self._folded = WrappedDocument(self.document, width, self._compact, two_columns)
        return self._folded

    def clicked(self, index: int, times: int) -> None:
        """Scrolls to a file's diff when its name in the list of files is clicked."""
        layout = self._folded_to(self.line_width)
        entry = self.document.entries[layout.rows[index].entry]
        if entry.kind == "listed":
            files = (
                at for at in self.document.starts("file") if self.document.entries[at].text == entry.text
            )
            self.scroll_to_line(layout.row_of(next(files)))

    def draw(self, index: int, width: int) -> Strip:
        layout = self._folded_to(width)
        row = layout.rows[index]
        entry, cell = self.document.entries[row.entry], row.cells[0]
        if cell is None or row.cells[1:]:
            return self._side_by_side(row.cells, layout)
        if entry.kind == "prose":
            return self.strip(
                [(" " * (cell.indent or 0), ""), *self._spans(entry, cell.start, cell.end)], width
            )
        if entry.kind in ("file", "listed"):
            indent, role = ("", "accent strong") if entry.kind == "file" else ("  ", "accent")
            name = shortened(entry.text, width - len(indent) - width_of(list(entry.spans)), keep_end=True)
            found = "match" if self._found_in(entry) else ""
            line = [(indent, ""), (name, f"{role} {found}"), *entry.spans]
            return self.strip(line, width, "bar" if entry.kind == "file" else "")
        if entry.kind == "hunk":
            return self.strip(_hunk_heading(entry, width), width)
        numbers = (entry.old, entry.new) if layout.both_numbers else (entry.new or entry.old,)
        return self._code(cell, numbers, width)

    def _side_by_side(self, cells: Sequence[Stretch | None], layout: WrappedDocument) -> Strip:
        halves = []
        for cell, is_new in zip(cells, (False, True), strict=True):
            entry = cell and self.document.entries[cell.entry]
            numbers = (entry.new if is_new else entry.old,) if entry else ()
            halves.append(self._code(cell, numbers, layout.half) if cell else self.strip([], layout.half))
        return Strip.join([halves[0], self.strip([("│", "rule")], 1), halves[1]])

    def _code(self, cell: Stretch, numbers: Sequence[int | None], width: int) -> Strip:
        entry, goes_on = self.document.entries[cell.entry], cell.indent is not None
        gutter = "".join(f"{'' if goes_on else number or '':>{self.document.digits}} " for number in numbers)
        line = [(gutter, "faint"), _SIGNS[entry.kind], ("›" if goes_on else " ", "faint")]
        line += [(" " * (cell.indent or 0), ""), *self._spans(entry, cell.start, cell.end)]
        if self._compact and entry.kind == "context" and width_of(line) > width:
            return Strip.join([self.strip(line, width - 1), self.strip([("…", "faint")], 1)])
        return self.strip(line, width, entry.kind)

    def _spans(self, entry: DocumentLine, start: int, end: int) -> Line:
        roles = entry.roles()
        for found in self._found_in(entry):
            roles[found.start() : found.end()] = ["match"] * len(found.group())
        spans = []
        for role, run in groupby(roles[start:end]):
            length = len(list(run))
            spans.append((entry.text[start : start + length], role))
            start += length
        return spans


def _hunk_heading(entry: DocumentLine, width: int) -> Line:
    """Builds the line above a hunk: its line numbers and its function.

    In a narrow pane the function's name wins over the line numbers, which the gutter has too.
    """
    name = "".join(text for text, _ in entry.spans)
    numbers = entry.text if not name or len(entry.text) + len(name) < width else "@@"
    name = shortened(name, width - len(numbers) - 1, keep_end=True)
    return [(f"{numbers} ", "faint"), (name and f"{name} ", "function"), ("─" * width, "rule")]
