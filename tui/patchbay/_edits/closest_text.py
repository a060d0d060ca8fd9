"""Where a file comes closest to some text that it does not hold, to show expected against found."""

from __future__ import annotations

import re
from collections import Counter

from patchbay._edits.text import Offsets, Text

MIN_LIKENESS = 0.5

_WORD = re.compile(r"\w+|[^\w\s]")


def closest(text: Text, wanted: str, start: int = 0) -> tuple[float, Offsets] | None:
    """The run of lines from `start` on that shares the most words with `wanted`, and how much, up to 1."""
    unmatched = Counter(
        _WORD.findall(wanted)
    )  # below zero where the window has more of a word than is wanted
    height = len(wanted.strip("\n").split("\n"))
    lines = re.findall(r"[^\r\n]*(?:\r\n|\r|\n)", text.body[start:])
    words = list(map(_WORD.findall, lines))
    shared, size = 0, unmatched.total()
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
