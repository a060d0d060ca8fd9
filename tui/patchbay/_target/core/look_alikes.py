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
        if len(fits_of(match.text, hunk)) > 1:
            return True
        start, end = match.line_at(fit.start) - 1, match.line_at(fit.end) - 1
        stated = hunk.line - 1 if hunk.line else start
        forms = [lines_of(hunk.old)]
        if _is_slight(hunk) and not shows_itself:
            if abs(start - stated) > _SLACK or not _stands_out(hunk, fit.made, lines):
                return True
            forms.append(lines[max(0, start - 3) : end + 3])  # The file lends the context that it lacks.
        reach = 2 * abs(start - stated) + _SLACK + end - start
        sides = (lines[max(0, stated - reach) : start], lines[end : stated + reach])
        growth = max(0, marks.count("+") - marks.count("-"))
        if any(_holds_look_alike(side, form, growth) for side in sides for form in forms):
            return True
        # However far away, a place with every line of its other form may be the true one.
        other = lines_of(hunk.old if fit.made else hunk.new)
        if any(_holds_look_alike(side, other, 0, likeness=1) for side in (lines[:start], lines[end:])):
            return True
    return False


def _is_slight(hunk: Hunk) -> bool:
    """Whether a hunk is short and has little context, so that edits could have hidden its true place."""
    marks = marks_of(hunk)
    return not marks.startswith("  ") and not marks.endswith("  ") and hunk.old.count(b"\n") < 8


def _stands_out(hunk: Hunk, made: bool, lines: list[bytes]) -> bool:
    """Whether no other place in the file has the lines that it changes, in either form."""
    old, new = ([line for line in lines_of(form) if line.strip()] for form in (hunk.old, hunk.new))
    here, other = (new, old) if made else (old, new)
    shown, absent = set(here) - set(other), set(other) - set(here)
    if absent and absent.issubset(lines):
        return False
    if shown and absent:
        return any(lines.count(line) <= here.count(line) for line in shown)
    # One form is nothing but context, so each line of that has to be unique.
    return (
        " " in marks_of(hunk) and len(old) > 1 and all(lines.count(line) <= old.count(line) for line in old)
    )


def _holds_look_alike(
    lines: list[bytes], form: list[bytes], growth: int, likeness: float = _LIKENESS
) -> bool:
    wanted = {line for line in form if line.strip()}
    size = len(form) + growth + 3
    enough = max(2, likeness * len(wanted))
    starts = (start for start, line in enumerate(lines) if line in wanted)
    return any(len(wanted.intersection(lines[start : start + size])) >= enough for start in starts)
