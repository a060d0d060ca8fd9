"""Draws a document: folded prose, and diffs with line numbers, syntax and changed words."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Sequence
from itertools import groupby

from textual.strip import Strip

from patchbay._app.render.document import Document, DocumentLine, Part
from patchbay._app.render.spans import shortened, width_of
from patchbay._app.render.wrapping import Stretch, WrappedDocument
from patchbay._app.widgets.line_view import LineView
from patchbay._reports.lines import Line

_SIGNS = {"context": (" ", ""), "removed": ("-", "bad strong"), "added": ("+", "good strong")}


class Pane(LineView):
    def __init__(self, parts: Sequence[Part] = (), compact: bool = False, classes: str = "") -> None:
        super().__init__(classes=classes)
        self.document = Document(parts)
        self.sought: re.Pattern[str] | None = None
        self._compact = compact
        self._mark: tuple[int, int] | None = None  # the entry last jumped to, and the top line then
        self._top_entry = (0, 0)  # the entry at the top, and the width at which it was there
        self._folded: WrappedDocument | None = None

    def show(self, document: Document, keep_place: bool = False) -> None:
        self.document, self._folded, self._mark = document, None, None
        if self.is_attached:
            self.scroll_to_line(self.top if keep_place else 0)

    def on_resize(self) -> None:
        self.scroll_to_line(self._top_after_refolding())

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self.measure()  # Lines are folded only as they come near, so their number can grow.
        self._top_entry = self._entry_at(self.top)

    def tell(self, lines: list[Line]) -> None:
        if lines != self.document.parts:
            self.show(Document(lines))

    def matches(self) -> list[int]:
        sought = self.sought
        return [at for at, entry in enumerate(self.document.entries) if sought and sought.search(entry.text)]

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

    def _folded_to(self, width: int) -> WrappedDocument:
        if not self._folded or self._folded.width != width:
            self._folded = WrappedDocument(self.document, width, self._compact)
        return self._folded

    def _entry_at(self, row: int) -> tuple[int, int]:
        rows = self._folded_to(self.line_width).rows
        return rows[row].entry if row < len(rows) else 0, self.line_width

    def _top_after_refolding(self) -> int:
        entry, width = self._top_entry
        return self.top if width == self.line_width else self._folded_to(self.line_width).row_of(entry)

    def draw(self, index: int, width: int) -> Strip:
        layout = self._folded_to(width)
        row = layout.rows[index]
        entry = self.document.entries[row.entry]
        if entry.kind == "prose":
            return self.strip([(" " * (row.indent or 0), ""), *self._spans(entry, row.start, row.end)], width)
        if entry.kind == "file":
            name = shortened(entry.text, width - width_of(list(entry.spans)), keep_end=True)
            found = "match" if self.sought and self.sought.search(entry.text) else ""
            return self.strip([(name, f"accent strong {found}"), *entry.spans], width, "bar")
        if entry.kind == "hunk":
            return self.strip([(f"{entry.text} ", "faint"), ("─" * width, "rule")], width)
        return self._code(entry, row, layout)

    def _code(self, entry: DocumentLine, row: Stretch, layout: WrappedDocument) -> Strip:
        width, goes_on = layout.width, row.indent is not None
        numbers = (entry.old, entry.new) if layout.both_numbers else (entry.new or entry.old,)
        gutter = "".join(f"{'' if goes_on else number or '':>{self.document.digits}} " for number in numbers)
        line = [(gutter, "faint"), _SIGNS[entry.kind], ("›" if goes_on else " ", "faint")]
        line += [(" " * (row.indent or 0), ""), *self._spans(entry, row.start, row.end)]
        if self._compact and entry.kind == "context" and width_of(line) > width:
            return Strip.join([self.strip(line, width - 1), self.strip([("…", "faint")], 1)])
        return self.strip(line, width, entry.kind)

    def _spans(self, entry: DocumentLine, start: int, end: int) -> Line:
        roles = entry.roles()
        for found in self.sought.finditer(entry.text) if self.sought else ():
            roles[found.start() : found.end()] = ["match"] * len(found.group())
        spans = []
        for role, run in groupby(roles[start:end]):
            length = len(list(run))
            spans.append((entry.text[start : start + length], role))
            start += length
        return spans
