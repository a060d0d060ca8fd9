"""A file's text, decoded so that writing it back keeps its encoding, BOM, line ends and last line."""

from __future__ import annotations

import codecs
import re
from bisect import bisect_right
from collections import Counter
from functools import lru_cache
from typing import NamedTuple

from patchbay._target.core.scopes import function_of

LINE_END = r"(?:\r\n|\r(?!\n)|(?<!\r)\n)"

_BOMS = ((codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le"), (codecs.BOM_UTF16_BE, "utf-16-be"))
_CODING = rb"(?:[ \t\f]*(?:#[^\r\n]*)?\r?\n)??[ \t\f]*#[^\r\n]*?coding[:=][ \t]*([-\w.]+)"

Offsets = tuple[int, int]


class Splice(NamedTuple):
    start: int
    end: int
    new: str = ""
    verbatim: bool = False  # `new` already has the line ends that it needs


class Text(NamedTuple):
    body: str  # its last line always has a line end, so that no edit treats that line apart
    encoding: str
    bom: bytes
    unterminated: bool  # that line end is not in the file

    def spliced(self, *splices: Splice) -> bytes:
        """Returns the file's bytes with these splices applied. They must not overlap."""
        body = self.body
        for start, end, new, verbatim in sorted(splices, reverse=True):
            body = body[:start] + (new if verbatim else self.localized(new, start)) + body[end:]
        if self.unterminated:
            body = body.removesuffix("\n").removesuffix("\r")
        return self.bom + body.encode(self.encoding, "surrogateescape")

    def localized(self, new: str, offset: int) -> str:
        """Converts `new` to the line ending that the file uses at `offset`."""
        return new.replace("\n", self.line_end(offset))

    def line_end(self, offset: int) -> str:
        return _line_end_near(self.body, offset)

    def can_hold(self, new: str) -> bool:
        try:
            new.encode(self.encoding)
        except UnicodeError:
            return False
        return True

    def find_all(self, wanted: str) -> list[Offsets]:
        """Finds every match, overlapping ones too, ignoring differences in line endings."""
        if "\r" in self.body:
            pattern = LINE_END.join(map(re.escape, wanted.split("\n")))
            return [match.span(1) for match in re.finditer(f"(?=({pattern}))", self.body)]
        spans = []
        start = self.body.find(wanted)
        while start >= 0:
            spans.append((start, start + len(wanted)))
            start = self.body.find(wanted, start + 1)
        return spans

    def line_number(self, offset: int) -> int:
        return unify(self.body[:offset]).count("\n") + 1

    def line_start(self, offset: int) -> int:
        start = self.body.rfind("\n", 0, offset) + 1
        return max(start, self.body.rfind("\r", start, offset) + 1)

    def previous_line(self, start: int) -> int:
        """The offset of the line before the one that starts at `start`."""
        return self.line_start(max(0, start - (2 if self.body.endswith("\r\n", 0, start) else 1)))

    def over_blank_lines(self, span: Offsets, above: int = 0, below: int = 0) -> Offsets:
        """Extends a span of whole lines over at most `above` and `below` blank lines."""
        start, end = span
        for _ in range(above):
            if not self.body[self.previous_line(start) : start].strip():
                start = self.previous_line(start)
        for _ in range(below):
            if not self.body[end : self.next_line(end)].strip():
                end = self.next_line(end)
        return start, end

    def comments_above(self, start: int) -> list[Offsets]:
        """The unbroken run of comment lines above the line that starts at `start`, the nearest first."""
        lines = []
        while self.body[self.previous_line(start) : start].lstrip().startswith("#"):
            lines.append((self.previous_line(start), start))
            start = lines[-1][0]
        return lines

    def next_line(self, offset: int) -> int:
        """The offset of the line after the one that holds `offset`."""
        match = re.compile(LINE_END).search(self.body, offset)
        return match.end() if match else len(self.body)

    def lines(self, start: int, end: int) -> list[Offsets]:
        """The whole lines that the range touches."""
        spans = []
        start = self.line_start(start)
        while start < min(end, len(self.body)):
            spans.append((start, self.next_line(start)))
            start = spans[-1][1]
        return spans

    def excerpt(self, start: int, end: int) -> str:
        """The whole lines that the range touches, prepared for display."""
        lines = self.body[self.line_start(start) : self.next_line(max(start, end - 1))]
        return unify(lines).encode(errors="replace").decode()


def outside(spans: list[Offsets], others: list[Offsets]) -> list[Offsets]:
    """The `spans` that lie inside none of `others`. `others` must be sorted."""
    starts = [start for start, _ in others]

    def is_inside(span: Offsets) -> bool:
        nearest = bisect_right(starts, span[0])
        return nearest > 0 and span[1] <= others[nearest - 1][1]

    return [span for span in spans if not is_inside(span)]


def function_around(text: Text, span: Offsets) -> str:
    """Names the function that holds the first line of code in a span."""
    start = span[1] - len(text.body[slice(*span)].lstrip())
    return function_of(text.body.encode(errors="replace").splitlines(), text.line_number(start) - 1)


def unify(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def whole_lines(code: str) -> str:
    return unify(code).removesuffix("\n") + "\n"


@lru_cache(maxsize=32)
def decode(content: bytes) -> Text:
    """Decodes a file by its BOM or coding line, else as UTF-8.

    Never fails: bytes that the file's encoding does not explain pass through untouched.
    """
    bom, encoding = next((pair for pair in _BOMS if content.startswith(pair[0])), (b"", "utf-8"))
    if not bom and b"coding" in content[:1024] and (declared := re.match(_CODING, content[:1024])):
        encoding = declared[1].decode()
    rest = content[len(bom) :]
    try:
        body = rest.decode(encoding, "surrogateescape")
        faithful = body.encode(encoding, "surrogateescape") == rest
    except (LookupError, ValueError):
        faithful = False
    if not faithful:
        body, encoding = rest.decode("utf-8", "surrogateescape"), "utf-8"
    unterminated = bool(body) and not body.endswith(("\n", "\r"))
    return Text(body + _line_end_near(body, len(body)) if unterminated else body, encoding, bom, unterminated)


def _line_end_near(body: str, offset: int) -> str:
    if "\r" not in body:
        return "\n"
    if match := re.compile(LINE_END).search(body, offset):
        return match[0]
    return str(re.findall(LINE_END, body)[-1])


# Finds a file's closest match for some text, so that a report can show expected against found.

MIN_LIKENESS = 0.5

_WORD = re.compile(r"\w+|[^\w\s]")


def closest(text: Text, wanted: str, start: int = 0) -> tuple[float, Offsets] | None:
    """Returns the lines from `start` on that share the most words with `wanted`, and a score up to 1."""
    unmatched = Counter(_WORD.findall(wanted))  # below zero where the window has too many of a word
    height = len(wanted.strip("\n").split("\n"))
    lines = re.findall(r"[^\r\n]*(?:\r\n|\r|\n)", text.body[start:])
    words = list(map(_WORD.findall, lines))
    shared, size = 0, sum(unmatched.values())
    best, last_of_best = 0.0, 0
    for last, entering in enumerate(words):
        leaving = words[last - height] if last >= height else []
        for word in filter(unmatched.__contains__, entering):
            shared += unmatched[word] > 0
            unmatched[word] -= 1
        for word in filter(unmatched.__contains__, leaving):
            unmatched[word] += 1
            shared -= unmatched[word] > 0
        size += len(entering) - len(leaving)
        if size and 2 * shared / size > best:
            best, last_of_best = 2 * shared / size, last
    if best < MIN_LIKENESS:
        return None
    first = max(0, last_of_best - height + 1)
    return best, (start + sum(map(len, lines[:first])), start + sum(map(len, lines[: last_of_best + 1])))
