"""Detects a hunk that may be misplaced: in another version of its file, or in one with unknown edits."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from .hunks import Fit, Hunk, Match, context_lines, fits_of, function_at, lines_of, marks_of, scope_of
from .scopes import defined_name

_LIKENESS = 0.6  # the share of a hunk's lines that makes another place look like its own
_TWIN_SLACK = 200  # how many lines another release is taken to have moved a twin by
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


class Guess(NamedTuple):
    """A hunk whose place would be a guess."""

    number: int  # of the hunk, from 0
    line: int  # where the hunk fits
    cause: str
    function: str = ""  # that it fits in, if its other possible place is in another


def first_guess(
    match: Match, is_other_file: bool, added: Callable[[], Iterable[Hunk]] = tuple, is_python: bool = True
) -> Guess | None:
    """Finds a hunk that only its line number places, though this is not the file that it was cut from.

    It has no context, or fits twice, or has no known function and a look-alike in another: in the file, or
    in what the hunks of other patches have `added`.
    """
    lines = [match.line_at(fit.start) for (fit,) in match.fits]
    shifts = _shifts(match, lines)
    if not is_other_file and set(shifts) == {0}:
        return None
    guesses = {}
    for number, (hunk, line, (fit,)) in enumerate(zip(match.hunks, lines, match.fits)):
        if fit.start == fit.end and (hunk.old or hunk.line != 1):
            cause = "it has no context, and its line number is that of another version of this file"
            guesses[number] = Guess(number, line, cause)
            if is_other_file:
                return guesses[number]
        elif is_python and (twin := _twin(match, number, line, added)):
            guesses[number] = twin
        elif other := _second_fit(match, hunk, fit):
            own, theirs = (function_at(match.lines, hunk, start) for start in (line, other))
            cause = f"it fits at lines {line} and {other}, and its line number is for another version"
            guesses[number] = Guess(number, line, cause, "" if own == theirs else own)

    def is_borne_out(guess: Guess) -> bool:
        """Whether a hunk that is no guess has moved just as far.

        One further up proves only the function: lines that were put in between would not have moved it.
        """
        return shifts[guess.number] is not None and any(
            line > guess.line or (guess.function and function_at(match.lines, hunk, line) == guess.function)
            for number, (hunk, line) in enumerate(zip(match.hunks, lines))
            if number not in guesses and shifts[number] == shifts[guess.number]
        )

    return next((guess for guess in guesses.values() if not is_borne_out(guess)), None)


def blob_id(content: bytes, algorithm: str = "sha1") -> str:
    """Git's id for this content."""
    return hashlib.new(algorithm, b"blob %d\0%s" % (len(content), content), usedforsecurity=False).hexdigest()


def is_blob(content: bytes, blobs: Iterable[str]) -> bool:
    """Whether one of these ids, which git may have shortened, names this content."""
    return any(blob_id(content, algorithm).startswith(tuple(blobs)) for algorithm in ("sha1", "sha256"))


def _shifts(match: Match, lines: list[int]) -> list[int | None]:
    """How far each hunk is from its stated line, less what the applied hunks above it account for."""
    shifts, growth = [], 0
    for hunk, line, (fit,) in zip(match.hunks, lines, match.fits):
        shifts.append(line - growth - hunk.line if hunk.line else None)
        if fit.is_applied:
            growth += len(lines_of(hunk.new)) - len(lines_of(hunk.old))
    return shifts


def _reach(match: Match, hunk: Hunk, line: int) -> int:
    """How far from its stated line the true place of a hunk that fits at `line` could be."""
    return 2 * abs(line - hunk.line) + _TWIN_SLACK if hunk.line else len(match.lines)


def _second_fit(match: Match, hunk: Hunk, chosen: Fit) -> int | None:
    """The line of another place that would do as well, and that no other hunk of the diff has taken."""
    line = match.line_at(chosen.start)
    reach, taken = _reach(match, hunk, line), {fit.start for (fit,) in match.fits}
    for fit in fits_of(match.text, hunk):
        if fit.start in taken or (fit.is_applied and chosen.is_applied):
            continue
        other = match.line_at(fit.start)
        if abs(other - (hunk.line or line)) <= reach and match.may_start_at(hunk, other, fit.is_applied):
            return other
    return None


def _twin(match: Match, number: int, line: int, added: Callable[[], Iterable[Hunk]]) -> Guess | None:
    """Finds similar code in another function, for an unapplied hunk whose own function is not known."""
    hunk, (fit,) = match.hunks[number], match.fits[number]
    if hunk.function is not None or fit.is_applied or not (own := function_at(match.lines, hunk, line)):
        return None
    for other in _functions_like(match, hunk, line, added()):
        if other and other != own:
            cause = f"it fits in {own}, but may be meant for {other}, which has similar code"
            return Guess(number, line, cause, own)
    return None


def _functions_like(match: Match, hunk: Hunk, line: int, added: Iterable[Hunk]) -> Iterator[str]:
    """The functions that hold code like the hunk's, about as near its stated line as `line` is."""
    stated, old, shown = hunk.line or line, lines_of(hunk.old), scope_of(lines_of(hunk.old), hunk, 1)
    reach = _reach(match, hunk, line)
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
                name = ".".join(names)
                if is_new and not shown and not function_at(match.lines, hunk, line).endswith(name):
                    yield name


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
        if low <= start < high and len(there & wanted.keys()) >= _LIKENESS * len(wanted):
            yield start


def _has_little_context(hunk: Hunk) -> bool:
    """Whether a hunk is short and has little context, so that edits could have hidden its true place."""
    return max(context_lines(marks_of(hunk))) < 2 and hunk.old.count(b"\n") < 8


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
