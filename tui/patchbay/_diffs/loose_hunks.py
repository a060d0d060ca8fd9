"""How firmly a hunk sits in a file whose original is not known."""

from __future__ import annotations

from patchbay._target.core.hunks import Hunk, Match, fits_of, lines_of, marks_of

_LIKENESS = 0.6  # the share of a hunk's lines that makes another place look like its own
_SLACK = 40  # how many lines an unknown edit is taken to have moved a look-alike by


def is_doubtful(match: Match) -> bool:
    """Whether unknown edits could have led a hunk to the wrong place: only line numbers speak for it."""
    lines = lines_of(match.text)
    for hunk, (fit,) in zip(match.hunks, match.fits, strict=True):
        if _is_slight(hunk) or len(fits_of(match.text, hunk)) > 1:
            return True
        start, end = match.line_at(fit.start) - 1, match.line_at(fit.end) - 1
        stated = hunk.line - 1 if hunk.line else start
        reach = 2 * abs(start - stated) + _SLACK + end - start
        sides = (lines[max(0, stated - reach) : start], lines[end : stated + reach])
        if any(_holds_look_alike(side, hunk) for side in sides):
            return True
    return False


def loosened(hunk: Hunk, text: bytes) -> Hunk | None:
    """With as little context dropped as it takes to find the hunk's new form. None if that is not there."""
    marks, old, new = marks_of(hunk), lines_of(hunk.old), lines_of(hunk.new)
    lead, trail = len(marks) - len(marks.lstrip(" ")), len(marks) - len(marks.rstrip(" "))
    if b"".join(new[lead : len(new) - trail]) not in text:
        return None
    for top, bottom in sorted(((a, b) for a in range(lead + 1) for b in range(trail + 1)), key=sum):
        shorter = Hunk(
            b"".join(old[top : len(old) - bottom]),
            b"".join(new[top : len(new) - bottom]),
            hunk.line and hunk.line + top,
            marks=marks[top : len(marks) - bottom],
        )
        if any(fit.made for fit in fits_of(text, shorter)):
            return shorter
    return None


def _is_slight(hunk: Hunk) -> bool:
    """With so few lines, its true place may have been edited past recognition."""
    marks = marks_of(hunk)
    return not marks.startswith("  ") and not marks.endswith("  ") and hunk.old.count(b"\n") < 8


def _holds_look_alike(lines: list[bytes], hunk: Hunk) -> bool:
    wanted = {line for line in lines_of(hunk.old) if line.strip()}
    size = max(hunk.old.count(b"\n"), hunk.new.count(b"\n")) + 3
    enough = max(2, _LIKENESS * len(wanted))
    starts = (start for start, line in enumerate(lines) if line in wanted)
    return any(len(wanted.intersection(lines[start : start + size])) >= enough for start in starts)
