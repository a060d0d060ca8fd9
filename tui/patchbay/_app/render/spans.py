"""Text with roles. All that the app shows takes this form, and a role is never read out of the text."""

from __future__ import annotations

import re
from collections.abc import Iterable

from rich.cells import cell_len, set_cell_size

from patchbay._app.render.hint_keys import with_key
from patchbay._reports.lines import Line, Paragraph, Report, error_report
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.hints import Hint, Message
from patchbay._target.core.text import printable

_WORD = re.compile(r"\s*\S+\s*")
_CODE_WORD = re.compile(r"\s*(?:[^\s(\[=.,]+[(\[=.,]*|[(\[=.,]+)\s*")


def harmless(text: str) -> str:
    return text if text.isprintable() else printable(text).replace("\n", "\\n").expandtabs(4)


def width_of(line: Line) -> int:
    return sum(cell_len(harmless(text)) for text, _ in line)


def column(text: str, width: int) -> str:
    """Padded or cut to exactly this width."""
    text = harmless(text)
    return set_cell_size(shortened(text, width), width)


def shortened(text: str, width: int, keep_end: bool = False) -> str:
    if cell_len(text) <= width:
        return text
    if width < 1:
        return ""
    if keep_end:
        return "…" + set_cell_size(text[::-1], width - 1)[::-1]
    return set_cell_size(text, width - 1) + "…"


def _fitting(text: str, start: int, width: int) -> int:
    """The end index of the most text from `start` that fits in `width`; at least one character."""
    end = start + max(width, 1)
    while end > start + 1 and cell_len(text[start:end]) > width:
        end -= 1
    return end


def _last_seam(text: str, start: int, end: int) -> int:
    """Where to cut a path or long name: after its last separator in the row's second half, else at `end`."""
    return max(text.rfind(mark, (start + end) // 2, end) for mark in "/._(") + 1 or end


def folds(text: str, width: int, hang: int = 0, code: bool = False) -> list[tuple[int, int]]:
    """Where to cut text between words. Every piece but the first leaves room for an indent of `hang`."""
    if cell_len(text) <= width:
        return [(0, len(text))]
    cuts: list[tuple[int, int]] = []
    start = 0
    for word in (_CODE_WORD if code else _WORD).finditer(text):
        end = word.start() + len(word.group().rstrip())
        if cell_len(text[start:end]) <= width - (hang if cuts else 0):
            continue
        if word.start() > start and cell_len(text[word.start() : end]) <= width - hang:
            cuts.append((start, word.start()))
            start = word.start()
            continue
        while (fitting := _fitting(text, start, width - (hang if cuts else 0))) < end:
            cuts.append((start, _last_seam(text, start, fitting)))
            start = cuts[-1][1]
    return [*cuts, (start, len(text))]


def paragraphs(texts: Iterable[str], role: str = "", indent: str = "") -> list[Line]:
    return [[(indent + line, role)] for text in texts for line in text.split("\n")]


def advice(messages: Iterable[Message], role: str = "", indent: str = "") -> list[Line]:
    """Paragraphs of an operation's own words, with keys for its hints."""
    return paragraphs((with_key(each) if isinstance(each, Hint) else each for each in messages), role, indent)


def report_lines(report: Report) -> list[Line]:
    lines: list[Line] = []
    for item in report:
        lines += (
            advice([item.message], item.role, " " * item.indent) if isinstance(item, Paragraph) else [item]
        )
    return lines


def error_lines(error: PatchbayError) -> list[Line]:
    return report_lines(error_report(error))
