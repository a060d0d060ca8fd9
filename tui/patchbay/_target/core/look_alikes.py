"""Detects a hunk that may have matched similar code: in a twin function, or in a file of unknown original."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from .hunks import Hunk, Match, fits_of, function_at, lines_of, marks_of, scope_of
from .scopes import defined_name

_LIKENESS = 0.6  # the share of a hunk's lines that makes another place look like its own
_TWIN_LIKENESS = 0.6
_TWIN_SLACK = 200
_SLACK = 40  # how many lines an unknown edit is taken to have moved a look-alike by


def is_doubtful(match: Match) -> bool:
    """Whether a hunk may have matched the wrong place, since only its line number supports this one."""
    lines = match.lines
    for hunk, (fit,) in zip(match.hunks, match.fits):
        marks = marks_of(hunk)
        has_new_lines = fit.is_applied and "+" in marks and " " in marks
        if len(fits_of(match.text, hunk)) > 1:
            return True
        start, end = match.line_at(fit.start) - 1, match.line_at(fit.end) - 1
        stated = hunk.line - 1 if hunk.line else start
        forms = [lines_of(hunk.old)]
        if _has_little_context(hunk) and not has_new_lines:
            if abs(start - stated) > _SLACK or not _changes_unique_lines(hunk, fit.is_applied, lines):
                return True
            forms.append(lines[max(0, start - 3) : end + 3])  # The file lends the context that it lacks.
        reach = 2 * abs(start - stated) + _SLACK + end - start
        sides = (lines[max(0, stated - reach) : start], lines[end : stated + reach])
        growth = max(0, marks.count("+") - marks.count("-"))
        if any(_has_look_alike(side, form, growth) for side in sides for form in forms):
            return True
        # However far away, a place with every line of its other form may be the true one.
        other = lines_of(hunk.old if fit.is_applied else hunk.new)
        if any(_has_look_alike(side, other, 0, likeness=1) for side in (lines[:start], lines[end:])):
            return True
    return False


class Twin(NamedTuple):
    """Code in another function that a hunk may have been written for."""

    number: int  # of the hunk, from 0
    line: int  # where the hunk fits
    function: str  # that it fits in
    other: str


def first_twin(match: Match, is_other_file: bool, added: Callable[[], Iterable[Hunk]] = tuple) -> Twin | None:
    """Finds a hunk that may be meant for another function than the one that it fits in.

    Its function is not known, its line proves nothing since this is not the file that it was cut from, and
    there is a look-alike: in the file, or in what the hunks of other patches have `added`.
    """
    lines = [match.line_at(fit.start) for (fit,) in match.fits]
    shifts = [line - hunk.line if hunk.line else None for hunk, line in zip(match.hunks, lines)]
    if not is_other_file and set(shifts) == {0}:
        return None
    twins = {}
    for number, (hunk, line, (fit,)) in enumerate(zip(match.hunks, lines, match.fits)):
        if hunk.function is None and not fit.is_applied and (own := function_at(match.lines, hunk, line)):
            others = (name for name in _functions_like(match, hunk, line, added()) if name != own)
            if other := next(others, None):
                twins[number] = Twin(number, line, own, other)

    def is_borne_out(twin: Twin) -> bool:
        """Whether a hunk with no twin has moved just as far.

        One in an earlier function proves nothing: a twin that was put in between would not have moved it.
        """
        return shifts[twin.number] is not None and any(
            line > twin.line or function_at(match.lines, hunk, line) == twin.function
            for number, (hunk, line) in enumerate(zip(match.hunks, lines))
            if number not in twins and shifts[number] == shifts[twin.number]
        )

    return next((twin for twin in twins.values() if not is_borne_out(twin)), None)


def is_blob(content: bytes, blobs: Iterable[str]) -> bool:
    """Whether one of these ids, which git may have shortened, names this content."""
    blob = b"blob %d\0%s" % (len(content), content)
    hashes = (hashlib.new(name, blob, usedforsecurity=False) for name in ("sha1", "sha256"))
    return any(hashed.hexdigest().startswith(tuple(blobs)) for hashed in hashes)


def _functions_like(match: Match, hunk: Hunk, line: int, added: Iterable[Hunk]) -> Iterator[str]:
    """The functions that hold code like the hunk's, about as near its stated line as `line` is."""
    stated, old, shown = hunk.line or line, lines_of(hunk.old), scope_of(lines_of(hunk.old), hunk, 1)
    reach = 2 * abs(line - stated) + _TWIN_SLACK if hunk.line else len(match.lines)
    taken = [(match.line_at(fit.start), match.line_at(fit.end)) for (fit,) in match.fits]
    for start in _starts_like(match.lines, old, stated - 1 - reach, stated + reach):
        if any(first <= start + 1 + len(old) // 2 < end for first, end in taken):
            continue  # The diff has a hunk for that place too.
        name = function_at(match.lines, hunk, start + 1)
        if (not shown or name.endswith(shown[-1])) and match.may_start_at(hunk, start + 1):
            yield name
    for other in added:
        new = lines_of(other.new)
        if other.line and other.line - reach <= stated <= other.line + len(new) + reach:
            for start in _starts_like(new, old, 0, len(new)):
                names = scope_of(new, hunk, start + 1)
                is_new = names and names[-1] not in map(defined_name, lines_of(other.old))
                if (
                    is_new
                    and not shown
                    and not function_at(match.lines, hunk, line).endswith(".".join(names))
                ):
                    yield ".".join(names)


def _starts_like(lines: list[bytes], form: list[bytes], low: int, high: int) -> Iterator[int]:
    """The indexes from `low` to `high` at which `lines` have most of the words of `form`'s lines."""
    wanted = {text: offset for offset, line in enumerate(form) if len(text := line.strip()) > 2}
    starts = {
        max(0, index - wanted[text])
        for index in range(max(0, low), min(len(lines), high + len(form)))
        if (text := lines[index].strip()) in wanted
    }
    for start in sorted(starts):
        there = {line.strip() for line in lines[max(0, start - 3) : start + len(form) + 3]}
        if low <= start < high and len(there & wanted.keys()) >= _TWIN_LIKENESS * len(wanted):
            yield start


def _has_little_context(hunk: Hunk) -> bool:
    """Whether a hunk is short and has little context, so that edits could have hidden its true place."""
    marks = marks_of(hunk)
    return not marks.startswith("  ") and not marks.endswith("  ") and hunk.old.count(b"\n") < 8


def _changes_unique_lines(hunk: Hunk, is_applied: bool, lines: list[bytes]) -> bool:
    """Whether no other place in the file has the lines that it changes, in either form."""
    old, new = ([line for line in lines_of(form) if line.strip()] for form in (hunk.old, hunk.new))
    here, other = (new, old) if is_applied else (old, new)
    shown, absent = set(here) - set(other), set(other) - set(here)
    if absent and absent.issubset(lines):
        return False
    if shown and absent:
        return any(lines.count(line) <= here.count(line) for line in shown)
    # One form is nothing but context, so each line of that has to be unique.
    return (
        " " in marks_of(hunk) and len(old) > 1 and all(lines.count(line) <= old.count(line) for line in old)
    )


def _has_look_alike(lines: list[bytes], form: list[bytes], growth: int, likeness: float = _LIKENESS) -> bool:
    wanted = {line for line in form if line.strip()}
    size = len(form) + growth + 3
    enough = max(2, likeness * len(wanted))
    starts = (start for start, line in enumerate(lines) if line in wanted)
    return any(len(wanted.intersection(lines[start : start + size])) >= enough for start in starts)
