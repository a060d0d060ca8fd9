"""Hunks that do not fit as written: the nearest place, how it differs, and whether they can be put right."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from functools import lru_cache
from itertools import zip_longest
from typing import NamedTuple

from patchbay._diffs.differ import printable_line
from patchbay._target.core.hunks import (
    Hunk,
    Match,
    context_lines,
    context_of,
    fits_of,
    function_at,
    lines_of,
    marks_of,
)
from patchbay._target.core.line_diff import edited_regions
from patchbay._target.core.text import count

MAX_REPEATS = 50  # a line that is in the file more often than this says nothing about where a hunk belongs
MAX_STRAY_LINES = 40  # how much longer than the hunk its place may have grown, for --force to overwrite it
MAX_QUOTE = 60
NO_BREAK_SPACE = "\N{NO-BREAK SPACE}".encode()  # what a diff gets when it is copied from a web page


class Misfit(NamedTuple):
    line: int | None
    cause: str
    expected: bytes
    found: bytes
    partly_made: bool


def explain(match: Match, index: int) -> Misfit:
    hunk, fits = match.hunks[index], match.fits[index]
    if fits:
        places = ", ".join(str(match.line_at(fit.start)) for fit in fits[:5])
        if len(fits) > 5:
            places += ", ..."
        cause = f"it fits equally well at lines {places}, so it needs more context"
        return Misfit(match.line_at(fits[0].start), cause, hunk.old, b"", False)
    loose = fits_of(match.text, hunk._replace(at_start=False, at_end=False))[:MAX_REPEATS]
    if loose and not any(match.may_start_at(hunk, match.line_at(fit.start)) for fit in loose):
        line = match.line_at(loose[0].start)
        own = f"`{hunk.heading}`" if hunk.function is None else hunk.function or "the module"
        found_in = function_at(match.lines, hunk, line) or "the module"
        return Misfit(line, f"it is for {own}, and fits only in {found_in}", hunk.old, b"", False)
    if loose:
        start, end, made = loose[0]
        edge = "start" if hunk.at_start else "end"
        cause = f"its short context ties it to the {edge} of the file, and its lines are not there"
        if not hunk.at_start and not hunk.at_end:
            cause = "it changes lines that another hunk of this diff changes"
        extra = b"".join(lines_of(match.text[end:])[:3]) if hunk.at_end else b""
        found = match.text[start:end]
        return Misfit(match.line_at(start), cause, found, found + extra, made)
    lines, where = _indexed(match.text)
    place = _nearest(lines, where, hunk)
    if place is None:
        return Misfit(None, "none of its lines is in the file", hunk.old, b"", False)
    found = b"".join(lines[place[0] : place[1]])
    partly_made = _is_partly_made(hunk, found)
    expected = hunk.new if partly_made else hunk.old
    return Misfit(place[0] + 1, _difference(expected, found, place[0] + 1), expected, found, partly_made)


def cleared(match: Match, keep: Collection[int] = ()) -> bytes | None:
    """Reverts the intact hunks, and restores the old text between the context of the others.

    Returns None if a drifted hunk's context cannot be found.
    """
    splices = []
    taken = [
        _changed_part(hunk, *fits[0][:2]) for hunk, fits in zip(match.hunks, match.fits) if len(fits) == 1
    ]
    for hunk, fits in zip(match.hunks, match.fits):
        if len(fits) == 1:
            continue
        splice = None if fits else _between_context(match, hunk)
        if splice is None or any(start < splice[1] and splice[0] < end for start, end in taken):
            return None
        splices.append(splice)
        taken.append(splice[:2])
    return match.reverted(splices, keep)


def _changed_part(hunk: Hunk, start: int, end: int) -> tuple[int, int]:
    lead, trail = context_of(hunk)
    return start + lead, end - trail


def _between_context(match: Match, hunk: Hunk) -> tuple[int, int, bytes] | None:
    text = match.text
    lead, trail = context_of(hunk)
    opening, closing = hunk.old[:lead], hunk.old[len(hunk.old) - trail :]
    if (not opening and not hunk.at_start) or (not closing and not hunk.at_end):
        return None
    starts = [fit.end for fit in fits_of(text, Hunk(opening, b"", None, hunk.at_start))] if opening else [0]
    ends = [fit.start for fit in fits_of(text, Hunk(closing, b"", None, False, hunk.at_end))]
    ends = ends if closing else [len(text)]
    if len(starts) > MAX_REPEATS or len(ends) > MAX_REPEATS:
        return None
    starts = [start for start in starts if match.may_start_at(hunk, match.line_at(start - lead))]
    longest = max(hunk.old.count(b"\n"), hunk.new.count(b"\n")) + MAX_STRAY_LINES
    spans = [(a, b) for a in starts for b in ends if a <= b and text.count(b"\n", a, b) <= longest]
    return (*spans[0], hunk.old[lead : len(hunk.old) - trail]) if len(spans) == 1 else None


@lru_cache(maxsize=1)
def _indexed(text: bytes) -> tuple[list[bytes], dict[bytes, list[int]]]:
    lines = lines_of(text)
    where: dict[bytes, list[int]] = {}
    for number, line in enumerate(lines):
        where.setdefault(line.strip(), []).append(number)
    return lines, where


def _nearest(lines: list[bytes], where: dict[bytes, list[int]], hunk: Hunk) -> tuple[int, int] | None:
    """Returns the range of lines that is most like the hunk, or None.

    Each line of its old or new text votes for where the hunk starts. A rarer line counts for more.
    """
    best: tuple[float, int, int, list[bytes]] | None = None
    for form in (lines_of(hunk.old), lines_of(hunk.new)):
        votes: dict[int, float] = {}
        for offset, line in enumerate(form):
            numbers = where.get(line.strip(), [])
            for number in numbers if line.strip() and len(numbers) <= MAX_REPEATS else []:
                votes[number - offset] = votes.get(number - offset, 0) + 1 / len(numbers)
        for start, weight in votes.items():
            candidate = (weight, -abs(start + 1 - (hunk.line or 1)), start, form)
            best = max(best or candidate, candidate)
    return _stretched(lines, best[2], best[3]) if best else None


def _stretched(lines: list[bytes], start: int, form: list[bytes]) -> tuple[int, int]:
    """The range from the first line of `form` to its last, as found near `start`.

    Lines may have been added or removed between them.
    """

    def closest(line: bytes, guess: int, low: int) -> int:
        nearby = range(max(low, guess - MAX_STRAY_LINES), min(len(lines), guess + MAX_STRAY_LINES))
        same = [number for number in nearby if line.strip() and lines[number] == line]
        return min(same, key=lambda number: abs(number - guess), default=max(low, guess))

    # A blank line is like any other blank line, so the ends are found by the outermost lines with text.
    with_text = [offset for offset, line in enumerate(form) if line.strip()]
    head, tail, last = with_text[0], with_text[-1], len(form) - 1
    first = max(0, min(closest(form[head], start + head, 0) - head, start + last))
    return first, closest(form[tail], start + tail, first) + last - tail + 1


def _words(text: bytes) -> list[bytes]:
    return text.replace(NO_BREAK_SPACE, b" ").split()


def _is_partly_made(hunk: Hunk, found: bytes) -> bool:
    old, new, there = (Counter(_words(text)) for text in (hunk.old, hunk.new, found))
    added, removed = new - old, old - new
    if added:
        return 2 * sum((added & (there - old)).values()) >= sum(added.values())
    return 2 * sum((removed & (old - there)).values()) > sum(removed.values())


def _difference(expected: bytes, found: bytes, first_line: int) -> str:
    if expected == found:
        return "its lines are there, but not at the place where the patch was applied"
    i1, i2, j1, j2 = edited_regions(expected, found)[0]
    wanted, there = lines_of(expected)[i1:i2], lines_of(found)[j1:j2]
    if wanted and there and b"".join(_words(wanted[0])) == b"".join(_words(there[0])):
        return f"line {first_line + j1} differs only in white space: {_spacing(there[0], wanted[0])}"
    if wanted and there:
        found_text, wanted_text = _contrasted(there[0], wanted[0])
        return f"line {first_line + j1} is {found_text} where the diff has {wanted_text}"
    if there:
        return f"line {first_line + j1}, {_quote(there)}, is not in the diff"
    return f"{_quote(wanted)} is missing before line {first_line + j1}"


def _spacing(found: bytes, wanted: bytes) -> str:
    """Describes the whitespace difference between two lines that look alike."""
    bodies = [line.rstrip(b"\r\n") for line in (found, wanted)]
    if bodies[0] == bodies[1]:
        return f"its line end is {_line_end(found)}, and the diff's is {_line_end(wanted)}"
    if (NO_BREAK_SPACE in found) != (NO_BREAK_SPACE in wanted):
        return f"{'it' if NO_BREAK_SPACE in found else 'the diff'} has a no-break space (U+00A0)"
    indents = [body[: len(body) - len(body.lstrip())] for body in bodies]
    if indents[0] != indents[1]:
        return "it is indented by {}, and the diff by {}".format(*map(_blanks, indents))
    if bodies[0].rstrip() == bodies[1].rstrip():
        trailing = (body[len(body.rstrip()) :] for body in bodies)
        return "it has {} at its end, and the diff has {}".format(*map(_blanks, trailing))
    return "the spacing inside {} is not the diff's {}".format(*_contrasted(found, wanted))


def _line_end(line: bytes) -> str:
    if line.endswith(b"\r\n"):
        return "CRLF"
    return "LF" if line.endswith(b"\n") else "none"


def _blanks(run: bytes) -> str:
    tabs = run.count(b"\t")
    amounts = ((tabs, "tab"), (len(run) - tabs, "space"))
    return " and ".join(count(*amount) for amount in amounts if amount[0]) or "no spaces"


def _contrasted(one: bytes, other: bytes) -> list[str]:
    """Quotes two lines, cut so that the first difference shows."""
    texts = [one.strip(), other.strip()]
    same = next((n for n, pair in enumerate(zip_longest(*texts)) if pair[0] != pair[1]), 0)
    skip = same - MAX_QUOTE // 3 if same > MAX_QUOTE - 10 else 0
    return [_quote([b"..." + text[skip:] if skip else text]) for text in texts]


def _quote(lines: list[bytes]) -> str:
    text = printable_line(lines[0].strip())
    if not text:
        return "a blank line"
    return f"`{text[: MAX_QUOTE - 3]}...`" if len(text) > MAX_QUOTE else f"`{text}`"


# Finds a hunk whose context a neighbouring patch has changed. Only a checksum can confirm the result.


def loosened(hunk: Hunk, text: bytes) -> Hunk | None:
    """Returns the hunk with as little context dropped as it takes to find it applied in `text`, or None."""
    marks, old, new = marks_of(hunk), lines_of(hunk.old), lines_of(hunk.new)
    lead, trail = context_lines(marks)
    if b"".join(new[lead : len(new) - trail]) not in text:
        return None
    for top, bottom in sorted(((a, b) for a in range(lead + 1) for b in range(trail + 1)), key=sum):
        shorter = Hunk(
            b"".join(old[top : len(old) - bottom]),
            b"".join(new[top : len(new) - bottom]),
            hunk.line and hunk.line + top,
            marks=marks[top : len(marks) - bottom],
        )
        if any(fit.is_applied for fit in fits_of(text, shorter)):
            return shorter
    return None
