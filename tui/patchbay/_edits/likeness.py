"""Where a file comes closest to some text that it does not hold, to show expected against found."""

from __future__ import annotations

import re
from collections import Counter

from .text import Span, Text

MIN_LIKENESS = 0.5


def closest(text: Text, wanted: str, start: int = 0) -> tuple[float, Span] | None:
    """The run of lines from `start` on that shares the most words with `wanted`, and how much, up to 1."""
    words = _words(wanted)
    lines = text.lines(start, len(text.body))
    height = len(wanted.strip("\n").split("\n"))
    counts = [_words(text.body[begin:end]) for begin, end in lines]
    window: Counter[str] = Counter()
    shared, size, total = 0, 0, words.total()
    best = None
    for last, entering in enumerate(counts):
        for step, line in ((1, entering), (-1, counts[last - height] if last >= height else Counter())):
            for word, count in line.items():
                shared -= min(window[word], words[word])
                window[word] += step * count
                shared += min(window[word], words[word])
                size += step * count
        likeness = 2 * shared / max(size + total, 1)
        if likeness >= MIN_LIKENESS and (best is None or likeness > best[0]):
            best = likeness, (lines[max(0, last - height + 1)][0], lines[last][1])
    return best


def _words(text: str) -> Counter[str]:
    return Counter(re.findall(r"\w+|[^\w\s]", text))
