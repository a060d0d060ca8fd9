"""Whether a hunk may have landed in a look-alike of its place, in a file whose original is not known."""

from __future__ import annotations

from .hunks import Hunk, Match, fits_of, lines_of, marks_of

_LIKENESS = 0.6  # the share of a hunk's lines that makes another place look like its own
_SLACK = 40  # how many lines an unknown edit is taken to have moved a look-alike by


def is_doubtful(match: Match) -> bool:
    """Whether unknown edits could have led a hunk to the wrong place: only line numbers speak for it."""
    lines = lines_of(match.text)
    for hunk, (fit,) in zip(match.hunks, match.fits):
        marks = marks_of(hunk)
        shows_itself = fit.made and "+" in marks and " " in marks
        is_loose = _is_slight(hunk) and not shows_itself and not _stands_out(hunk, lines)
        if is_loose or len(fits_of(match.text, hunk)) > 1:
            return True
        start, end = match.line_at(fit.start) - 1, match.line_at(fit.end) - 1
        stated = hunk.line - 1 if hunk.line else start
        reach = 2 * abs(start - stated) + _SLACK + end - start
        sides = (lines[max(0, stated - reach) : start], lines[end : stated + reach])
        if any(_holds_look_alike(side, hunk) for side in sides):
            return True
    return False


def _is_slight(hunk: Hunk) -> bool:
    """With so few lines, its true place may have been edited past recognition."""
    marks = marks_of(hunk)
    return not marks.startswith("  ") and not marks.endswith("  ") and hunk.old.count(b"\n") < 8


def _stands_out(hunk: Hunk, lines: list[bytes]) -> bool:
    """Whether it has context, and no other place in the file has even one of its lines."""
    own = [line for line in lines_of(hunk.old) if line.strip()]
    return (
        " " in marks_of(hunk) and len(own) > 1 and all(lines.count(line) <= own.count(line) for line in own)
    )


def _holds_look_alike(lines: list[bytes], hunk: Hunk) -> bool:
    wanted = {line for line in lines_of(hunk.old) if line.strip()}
    size = max(hunk.old.count(b"\n"), hunk.new.count(b"\n")) + 3
    enough = max(2, _LIKENESS * len(wanted))
    starts = (start for start, line in enumerate(lines) if line in wanted)
    return any(len(wanted.intersection(lines[start : start + size])) >= enough for start in starts)
