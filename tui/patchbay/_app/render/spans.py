"""Text with roles. All that the app shows takes this form, and a role is never read out of the text."""

from __future__ import annotations

import re
from collections.abc import Iterable

from rich.cells import cell_len, set_cell_size

from patchbay._planning.state.status import State
from patchbay._reports.wording import GLYPHS
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.text import printable

Span = tuple[str, str]  # text, and the names of its roles in the current look
Line = list[Span]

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
    """The end of as much as fits, and never less than one character."""
    end = start + max(width, 1)
    while end > start + 1 and cell_len(text[start:end]) > width:
        end -= 1
    return end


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
            cuts.append((start, fitting))
            start = fitting
    return [*cuts, (start, len(text))]


def paragraphs(texts: Iterable[str], role: str = "", indent: str = "") -> list[Line]:
    return [[(indent + line, role)] for text in texts for line in text.split("\n")]


def state_span(state: State, width: int = 0) -> Span:
    return f"{GLYPHS[state]} {state.value}".ljust(width), state.value


def advice(texts: Iterable[str], role: str = "", indent: str = "") -> list[Line]:
    """Paragraphs of an operation's own words, with keys in place of the commands that they suggest."""
    said = list(texts)
    if any("patchbay " in text for text in said):
        from patchbay._app.advice import with_keys

        said = list(map(with_keys, said))
    return paragraphs(said, role, indent)


def error_lines(error: PatchbayError) -> list[Line]:
    return [
        *advice([error.title], "bad strong"),
        *advice(error.details, indent="  "),
        *([[], *advice([error.next_step])] if error.next_step else []),
    ]
