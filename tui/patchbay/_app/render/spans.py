"""Helpers for styled text. Styles travel beside the text as roles, so text is never parsed as markup."""

from __future__ import annotations

import re
from collections.abc import Iterable

from rich.cells import cell_len, set_cell_size

from patchbay._app.render.hints import with_key
from patchbay._reports.lines import Line, Paragraph, Report, error_report
from patchbay._target.core.errors import Hint, Message, PatchbayError
from patchbay._target.core.text import printable

MIN_TELLING = 3  # columns for the characters in which a cut id differs, and the ellipsis

_WORD = re.compile(r"\s*\S+\s*")
_CODE_WORD = re.compile(r"\s*(?:[^\s(\[=.,]+[(\[=.,]*|[(\[=.,]+)\s*")


def escaped(text: str) -> str:
    return text if text.isprintable() else printable(text).replace("\n", "\\n").expandtabs(4)


def width_of(line: Line) -> int:
    return sum(cell_len(escaped(text)) for text, _ in line)


def column(text: str, width: int) -> str:
    """Padded or cut to exactly this width."""
    text = escaped(text)
    return set_cell_size(shortened(text, width), width)


def _shared_start(one: str, other: str) -> int:
    return next((at for at, char in enumerate(one) if other[at : at + 1] != char), len(one))


def id_column(patch_id: str, ids: Iterable[str], width: int) -> str:
    """As `column`, but a long id loses the start that it shares with another, and not what tells it apart."""
    if len(patch_id) <= width:
        return column(patch_id, width)
    shared = max((_shared_start(patch_id, other) for other in ids if other != patch_id), default=0)
    if shared < width - MIN_TELLING:
        return column(patch_id, width)
    word = max(patch_id.rfind(mark, 0, shared) for mark in "-_.") + 1
    start = word if shared - word < width // 3 else shared - 1
    head = max(width // 4, width - 1 - len(patch_id[start:]))
    return column(f"{patch_id[:head]}…{patch_id[start:]}", width)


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


def _last_separator(text: str, start: int, end: int) -> int:
    """Where to cut a path or long name: after its last separator in the row's second half, else at `end`."""
    return max(text.rfind(mark, (start + end) // 2, end) for mark in "/._(") + 1 or end


def wrap_points(text: str, width: int, hang: int = 0, code: bool = False) -> list[tuple[int, int]]:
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
            cuts.append((start, _last_separator(text, start, fitting)))
            start = cuts[-1][1]
    return [*cuts, (start, len(text))]


def paragraphs(texts: Iterable[str], role: str = "", indent: str = "") -> list[Line]:
    return [[(indent + line, role)] for text in texts for line in text.split("\n")]


def message_lines(messages: Iterable[Message], role: str = "", indent: str = "") -> list[Line]:
    """Turns messages into lines. A hint names the key to press instead of a command."""
    return paragraphs(
        (with_key(message) if isinstance(message, Hint) else message for message in messages), role, indent
    )


def report_lines(report: Report) -> list[Line]:
    lines: list[Line] = []
    for item in report:
        if isinstance(item, Paragraph):
            lines += message_lines([item.message], item.role, " " * item.indent)
        else:
            lines.append(item)
    return lines


def error_lines(error: PatchbayError) -> list[Line]:
    return report_lines(error_report(error))
