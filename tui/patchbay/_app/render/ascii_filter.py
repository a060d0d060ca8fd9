"""For a terminal that is not UTF-8: every cell, on its way out, becomes ASCII."""

from __future__ import annotations

from rich.cells import cell_len
from rich.segment import Segment
from textual.color import Color
from textual.filter import LineFilter

from patchbay._reports.lines import ASCII_GLYPHS, GLYPHS

_STAND_INS = str.maketrans(
    {
        **{GLYPHS[state]: glyph for state, glyph in ASCII_GLYPHS.items()},
        **dict(zip("╭╮╰╯─│┃·…→←↑↓›✓✗≠█░▸▌", "++++-|#|~><^v>+x!#.>>", strict=True)),
        **dict.fromkeys("▁▂▃▄▅▆▇", " "),  # the ends of a scroll bar
        "▾": "v",
    }
)


class AsciiOnly(LineFilter):
    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        return [each if each.text.isascii() else each._replace(text=_ascii(each.text)) for each in segments]


def _ascii(text: str) -> str:
    return "".join(char if char.isascii() else "?" * cell_len(char) for char in text.translate(_STAND_INS))
