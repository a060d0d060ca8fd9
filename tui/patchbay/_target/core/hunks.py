"""Finds hunks in a file by their exact context, and applies or reverts them."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NamedTuple

from .scopes import Scope, defined_name, depth_of, indent_of, is_code, scope_at

BOM = b"\xef\xbb\xbf"
MAX_FITS = 20_000  # a form that matches more often than this is ambiguous wherever it is
MAX_FITS_IN_ALL = 200_000  # likewise for the hunks of one file together
MAX_FUNCTIONS_CHECKED = 200  # with more fits, only the nearest one's function is looked up
_HEADING = r"(?:async +)?(def|class) +(\w+)( *[(:\[])?"
_CODING = rb"\A(?:[^\n]*\n)??[ \t\f]*#[^\n]*?coding[:=][ \t]*([-\w.]+)"


class Hunk(NamedTuple):
    """One change to a file: its `old` and `new` forms, as whole lines with their context.

    A form with no final newline matches only at the end of a file.
    """

    old: bytes
    new: bytes
    line: int | None = None  # where `old` starts, counted from 1
    at_start: bool = False
    at_end: bool = False
    marks: str = ""  # " ", "-" or "+" for each line as the diff has it; without them, worked out
    function: str | None = None  # "Class.method", that its first change belongs in; "" is the top level
    heading: str = ""  # what git has after its `@@`, which says less
    blobs: tuple[str, ...] | None = None  # git's ids of the file that it was cut from; empty: some other file


class Fit(NamedTuple):
    """One place where a hunk's old or new form matches."""

    start: int  # offsets into `Match.text`
    end: int
    is_applied: bool


class Cut(NamedTuple):
    """The lines from `start` up to `end`, counted from 1, become `lines`."""

    start: int
    end: int
    lines: Sequence[bytes]


class Site(NamedTuple):
    """The lines that one hunk covers, context included, and what it changes among them."""

    start: int
    end: int
    cuts: Sequence[Cut]


class ChosenFit(NamedTuple):
    """Which of the places that a hunk fits was patched. Lines move, so its line number cannot tell later."""

    position: int
    total: int
    applied_elsewhere: int
    least: int  # fewer fits than this, and ours was damaged


class Match:
    """One file, read against one diff's hunks.

    `fits` has a list for each hunk: empty if neither form is there, and longer than one if it is ambiguous.
    A match outside the hunk's own function is no fit.
    `text` and `hunks` are brought to one spelling; results keep the file's own encoding, BOM and line ends.
    """

    def __init__(
        self, content: bytes, hunks: Sequence[Hunk], chosen_fits: Sequence[ChosenFit | None] = ()
    ) -> None:
        self._chosen_fits = dict(enumerate(chosen_fits))
        self._bom = self._padding = b""
        forms = [form for hunk in hunks for form in (hunk.old, hunk.new) if form]
        if content.startswith(BOM) and not any(form.startswith(BOM) for form in forms):
            self._bom, content = BOM, content[len(BOM) :]
        if content[-1:] not in (b"", b"\n") and all(form.endswith(b"\n") for form in forms):
            self._padding = b"\r\n" if _is_crlf(content) else b"\n"
        self.text = content + self._padding
        self.hunks = [_unanchored(_respelled(hunk, self.text), self.text) for hunk in hunks]
        self.fits = self._locate(assume_applied=False)
        forms_found = _forms_found(self.fits)
        # With no context, one form is empty and matches anywhere: such a hunk follows its siblings.
        if forms_found not in ({True}, {False}) and not all(hunk.old and hunk.new for hunk in hunks):
            again = self._locate(assume_applied=True)
            if _forms_found(again) <= {True}:
                self.fits, forms_found = again, {True}
        self.is_applied = forms_found <= {True}
        self.is_unapplied = forms_found <= {False}
        self.is_placed = None not in forms_found  # each hunk has one place, in either form

    def apply_sites(self) -> list[Site]:
        """The places that `applied` changes, in file order."""
        return self._sites(applied=True)

    def revert_sites(self) -> list[Site]:
        """The places that `reverted` changes, in file order."""
        return self._sites(applied=False)

    def _sites(self, applied: bool) -> list[Site]:
        sites = []
        for hunk, fits in zip(self.hunks, self.fits):
            if len(fits) == 1 and fits[0].is_applied != applied and hunk.old != hunk.new:
                sites.append(_site(hunk, self.line_at(fits[0].start), applied))
        return sorted(sites, key=lambda site: site.cuts[0][:2])

    def chosen_fits(self, before: Match) -> list[ChosenFit | None]:
        """Which fit each hunk took, for a file that has just been patched."""
        chosen_fits: list[ChosenFit | None] = []
        for hunk, chosen in zip(self.hunks, self.fits):
            fits = fits_of(self.text, hunk)
            if len(chosen) == 1 and chosen[0] in fits and hunk.old and hunk.new:
                least = min(len(fits), len(fits_of(before.text, hunk)))
                elsewhere = sum(fit.is_applied for fit in fits) - 1
                chosen_fits.append(ChosenFit(fits.index(chosen[0]), len(fits), elsewhere, least))
            else:
                chosen_fits.append(None)
        return chosen_fits

    def line_at(self, offset: int) -> int:
        return self.text.count(b"\n", 0, offset) + 1

    def applied(self) -> bytes:
        """The file with every placed hunk applied."""
        return self._spliced(applied=True)

    def reverted(self, also: Sequence[tuple[int, int, bytes]] = (), keep: Collection[int] = ()) -> bytes:
        """The file with every placed hunk reverted, and `also` (start, end, text) put in.

        The hunks whose indexes are in `keep` stay as they are.
        """
        return self._spliced(applied=False, also=also, keep=keep)

    def _spliced(
        self, applied: bool, also: Sequence[tuple[int, int, bytes]] = (), keep: Collection[int] = ()
    ) -> bytes:
        splices = list(also)
        for index, (hunk, fits) in enumerate(zip(self.hunks, self.fits)):
            if len(fits) == 1 and fits[0].is_applied != applied and index not in keep:
                lead, trail = context_of(hunk)
                form = hunk.new if applied else hunk.old
                splices.append((fits[0].start + lead, fits[0].end - trail, form[lead : len(form) - trail]))
        pieces, done = [], 0
        for start, end, replacement in sorted(splices, key=lambda splice: splice[:2]):
            pieces += [self.text[done:start], replacement]
            if replacement[-1:] not in (b"", b"\n") and end < len(self.text):
                pieces.append(b"\n")
            done = end
        return self._bom + b"".join([*pieces, self.text[done:]]).removesuffix(self._padding)

    def _locate(self, assume_applied: bool) -> list[list[Fit]]:
        found: list[list[Fit]] = []
        placed: list[tuple[Hunk, Fit]] = []
        reach = weighed = 0
        for number, hunk in enumerate(self.hunks):
            fits = fits_of(self.text, hunk)
            weighed += len(fits)
            if choice := self._chosen_fits.get(number):
                fits = _narrowed_to(fits, choice)
            if weighed > MAX_FITS_IN_ALL and len(fits) > 1:
                return found + [fits] * (len(self.hunks) - len(found))
            if len(fits) <= MAX_FUNCTIONS_CHECKED:
                fits = self._in_own_function(hunk, fits)
            if fits and fits[0].start < reach and len(fits) <= MAX_FITS:
                fits = _clear_of(hunk, fits, placed)
            if hunk.line is not None and (len(fits) > 1 or not (hunk.old and hunk.new)):
                fits = self._nearest(hunk, fits, self._expected_line(hunk.line, placed), assume_applied)
                fits = self._in_own_function(hunk, fits) if len(fits) == 1 else fits
            found.append(fits)
            if len(fits) == 1:
                placed.append((hunk, fits[0]))
                reach = max(reach, fits[0].end)
        return found

    @cached_property
    def lines(self) -> list[bytes]:
        return lines_of(self.text)

    def may_start_at(self, hunk: Hunk, line: int, is_applied: bool = False) -> bool:
        """Whether all that is known of the hunk's function allows it to start at this line."""
        wanted = _named_by_heading(hunk) if hunk.function is None else hunk.function
        if wanted is None:
            return True
        found = function_at(self.lines, hunk, line)
        if hunk.function is not None:
            if found == wanted:
                return True
        elif any(name.startswith(wanted) for name in self._headings_at(line, found)):
            return True
        # The diff itself may rename the function, or split it in two.
        differing = {*wanted.rstrip("(").split(".")} ^ {*found.split(".")}
        if not is_applied:
            differing -= {*found.split(".")}
        return not self._redefined.isdisjoint(differing)

    def _in_own_function(self, hunk: Hunk, fits: list[Fit]) -> list[Fit]:
        if hunk.function is None and not hunk.heading:
            return fits
        return [fit for fit in fits if self.may_start_at(hunk, self.line_at(fit.start), fit.is_applied)]

    def _headings_at(self, line: int, function: str) -> list[str]:
        """The names that a heading could give for a hunk at this line, each followed by "(".

        By default git names the last unindented line above. With `diff=python` it takes the last `def` or
        `class` at any depth, which may have ended. People name the function itself, or its class.
        """
        above = (text for text in reversed(self.lines[: line - 1]) if defined_name(text))
        last = next(above, b"")
        unindented = next((text for text in above if not indent_of(text)), b"") if indent_of(last) else last
        return [f"{name}(" for name in (*function.split("."), *map(defined_name, (last, unindented))) if name]

    @cached_property
    def _redefined(self) -> set[str | None]:
        """The functions and classes that the hunks add or remove."""
        names: set[str | None] = set()
        for hunk in self.hunks:
            names |= {*map(defined_name, lines_of(hunk.old))} ^ {*map(defined_name, lines_of(hunk.new))}
        return names

    def _expected_line(self, line: int, placed: list[tuple[Hunk, Fit]]) -> int:
        """The line at which to expect a hunk, if it has moved as far as the one before it did."""
        if not placed or (previous := placed[-1][0]).line is None:
            return line
        return self.line_at(placed[-1][1].end) + line - previous.line - previous.old.count(b"\n")

    def _nearest(self, hunk: Hunk, fits: list[Fit], expected: int, assume_applied: bool) -> list[Fit]:
        if len(fits) > MAX_FITS:
            return fits
        distances, line, offset = [], 1, 0
        for fit in fits:
            line += self.text.count(b"\n", offset, fit.start)
            offset = fit.start
            distances.append(abs(line - expected))
        least = min(distances, default=None)
        if not (hunk.old and hunk.new) and least != 0:
            empty_is_applied = not hunk.new
            if least is None or empty_is_applied == assume_applied:
                return self._gap_before(expected, empty_is_applied)
        return [fit for fit, distance in zip(fits, distances) if distance == least]

    def _gap_before(self, line: int, applied: bool) -> list[Fit]:
        if not 1 <= line <= self.line_at(len(self.text)):
            return []
        offset = len(self.text) - len(self.text.split(b"\n", line - 1)[-1])
        return [Fit(offset, offset, applied)]


def fits_of(text: bytes, hunk: Hunk) -> list[Fit]:
    """Every match of either form, in order, less those that lie inside a match of the other."""
    old, new = _starts(text, hunk.old, hunk), _starts(text, hunk.new, hunk)
    if old and new:
        if len(hunk.old) < len(hunk.new):
            old = _outside(old, len(hunk.old), new, len(hunk.new))
        else:
            new = _outside(new, len(hunk.new), old, len(hunk.old))
    return sorted(
        [Fit(start, start + len(hunk.old), False) for start in old]
        + [Fit(start, start + len(hunk.new), True) for start in new]
    )


def lines_of(text: bytes) -> list[bytes]:
    """Split at line feeds alone, as diff does, keeping them."""
    if b"\r" not in text:
        return text.splitlines(keepends=True)
    *whole, rest = text.split(b"\n")
    return [line + b"\n" for line in whole] + ([rest] if rest else [])


def context_of(hunk: Hunk) -> tuple[int, int]:
    """How many bytes of whole lines both forms start with, and end with."""
    old, new = lines_of(hunk.old), lines_of(hunk.new)
    most, lead, trail = min(len(old), len(new)), 0, 0
    while lead < most and old[lead] == new[lead]:
        lead += 1
    while lead + trail < most and old[-1 - trail] == new[-1 - trail]:
        trail += 1
    return sum(map(len, old[:lead])), sum(map(len, old[len(old) - trail :]))


def marks_of(hunk: Hunk) -> str:
    """The diff's own marks if it has them; otherwise all between the first and last difference changes."""
    old, new = lines_of(hunk.old), lines_of(hunk.new)
    old_marks, new_marks = hunk.marks.replace("+", ""), hunk.marks.replace("-", "")
    if (len(old_marks), len(new_marks)) == (len(old), len(new)):
        kept = [line for line, mark in zip(old, old_marks) if mark == " "]
        if kept == [line for line, mark in zip(new, new_marks) if mark == " "]:
            return hunk.marks
    head, tail = context_of(hunk)
    lead, trail = len(lines_of(hunk.old[:head])), len(lines_of(hunk.old[len(hunk.old) - tail :]))
    return " " * lead + "-" * (len(old) - lead - trail) + "+" * (len(new) - lead - trail) + " " * trail


def context_lines(marks: str) -> tuple[int, int]:
    """How many lines of context come before the first change, and after the last."""
    return len(marks) - len(marks.lstrip()), len(marks) - len(marks.rstrip())


def _first_change(hunk: Hunk) -> tuple[int, list[bytes]]:
    """How many lines of context come before the hunk's first change, and the code of that change."""
    marks = marks_of(hunk)
    lead, _ = context_lines(marks)
    run = marks[lead:].partition(" ")[0]
    old, new = lines_of(hunk.old)[lead:], lines_of(hunk.new)[lead:]
    changed = [line for line in old[: run.count("-")] + new[: run.count("+")] if line.strip()]
    return lead, changed or old


def function_at(lines: Sequence[bytes], hunk: Hunk, line: int) -> str:
    """The function that the hunk's first change would be in, if the hunk started at this line."""
    return ".".join(scope_of(lines, hunk, line))


def scope_of(lines: Sequence[bytes], hunk: Hunk, line: int) -> Scope:
    lead, changed = _first_change(hunk)
    return scope_at(lines, line - 1 + lead, depth_of(changed))


def _named_by_heading(hunk: Hunk) -> str | None:
    """The class or function that git's heading puts the hunk in, followed by "(" unless it may be cut short.

    None if the heading names neither, or is only the definition before the one that the hunk changes.
    """
    if not (named := re.match(_HEADING, hunk.heading)):
        return None
    lead, changed = _first_change(hunk)
    opening = [*filter(is_code, lines_of(hunk.old)[:lead]), *[line for line in changed if is_code(line)][:1]]
    leaves_it = depth_of(changed) == 0 or any(depth_of([line]) == 0 for line in opening)
    if named[1] == "def":  # With `diff=python`, it may be the method before.
        leaves_it |= any(defined_name(line) or line.lstrip().startswith(b"@") for line in opening)
    return None if leaves_it else named[2] + ("(" if named[3] else "")


def _site(hunk: Hunk, line: int, applied: bool) -> Site:
    goes, comes, result = ("-", "+", hunk.new) if applied else ("+", "-", hunk.old)
    lines, start, taken, cuts = lines_of(result), line, 0, []
    for run in re.findall(r" +|[-+]+", marks_of(hunk)):
        gone, come = (len(run), len(run)) if run[0] == " " else (run.count(goes), run.count(comes))
        if run[0] != " ":
            cuts.append(Cut(line, line + gone, lines[taken : taken + come]))
        line, taken = line + gone, taken + come
    return Site(start, line, cuts)


def _unanchored(hunk: Hunk, text: bytes) -> Hunk:
    """The hunk without its tie to the start or end of the file, where that tie should not decide its place.

    Short context suggests an edge of the file. If the hunk is not there, one fit elsewhere will do.
    """
    if not (hunk.at_start or hunk.at_end):
        return hunk
    marks = marks_of(hunk)
    free = hunk._replace(at_start=False, at_end=False)
    if at_edge := fits_of(text, hunk):
        # With some context below it, git goes by the hunk's line and GNU patch by the end of the file.
        lead, trail = context_lines(marks)
        others = [fit for fit in fits_of(text, free) if fit not in at_edge] if 0 < trail < lead else []
        is_contested = any(text.count(b"\n", 0, fit.start) + 1 == hunk.line for fit in others)
        return free._replace(line=None) if is_contested else hunk
    edge = re.match("[-+]*", marks if hunk.at_start else marks[::-1])
    if edge and len(set(edge[0])) == 1:
        return hunk  # It only adds or only removes at that edge, so nothing else says where it stops.
    return free if len(fits_of(text, free)) == 1 else hunk


def _narrowed_to(fits: list[Fit], choice: ChosenFit) -> list[Fit]:
    applied = [fit for fit in fits if fit.is_applied]
    is_on = len(applied) > choice.applied_elsewhere
    if len(fits) == choice.total and fits[choice.position].is_applied == is_on:
        return [fits[choice.position]]
    if is_on:
        return applied
    return [] if len(fits) < choice.least else fits


def _forms_found(found: list[list[Fit]]) -> set[bool | None]:
    """The set of the hunks' states: True for applied, False for not applied, None for no single place."""
    return {fits[0].is_applied if len(fits) == 1 else None for fits in found}


def _starts(text: bytes, form: bytes, hunk: Hunk) -> list[int]:
    if not form:
        return []
    at_end = hunk.at_end or not form.endswith(b"\n")
    if at_end or hunk.at_start:
        start = len(text) - len(form) if at_end else 0
        on_a_line = start == 0 or (start > 0 and not hunk.at_start and text[start - 1 : start] == b"\n")
        return [start] if on_a_line and text.startswith(form, start) else []
    starts = [0] if text.startswith(form) else []
    needle = b"\n" + form
    start = text.find(needle) + 1
    while start and len(starts) <= MAX_FITS:
        starts.append(start)
        start = text.find(needle, start) + 1
    return starts


def _outside(starts: list[int], size: int, others: list[int], other_size: int) -> list[int]:
    def is_inside(start: int) -> bool:
        index = bisect_right(others, start)
        return index > 0 and start + size <= others[index - 1] + other_size

    return [start for start in starts if not is_inside(start)]


def _clear_of(hunk: Hunk, fits: list[Fit], placed: list[tuple[Hunk, Fit]]) -> list[Fit]:
    """The fits that do not clash with the hunks already placed.

    Hunks may share context but not changed lines, and a numbered one stays in order if it can.
    """
    lead, trail = context_of(hunk)
    previous, last = placed[-1]
    if hunk.line is not None and previous.line is not None and hunk.line >= previous.line:
        settled = last.end - context_of(previous)[1]
        fits = [fit for fit in fits if fit.start + lead >= settled] or fits
    for other, taken in placed:
        if fits and fits[0].start < taken.end and taken.start < fits[-1].end:
            other_lead, other_trail = context_of(other)
            start, end = taken.start + other_lead, taken.end - other_trail
            fits = [
                fit for fit in fits if fit != taken and (fit.end - trail <= start or fit.start + lead >= end)
            ]
    return fits


def _is_crlf(text: bytes) -> bool:
    return 0 < text.count(b"\r\n") == text.count(b"\n")


def _respelled(hunk: Hunk, text: bytes) -> Hunk:
    """The hunk in the file's encoding and line ends, unless it already matches as it is."""
    if hunk.new[-1:] not in (b"", b"\n") and not hunk.at_end and _stops_short(hunk, text):
        hunk = hunk._replace(new=hunk.new + b"\n")
    both = hunk.old + hunk.new
    if not both.isascii() and (declared := re.match(_CODING, text)):
        hunk = _transcoded(hunk, declared[1].decode())
    if b"\r" in both:
        if not _is_crlf(both):
            return hunk
        ends = (b"\r\n", b"\n")
    elif b"\r" in text:
        ends = (b"\n", b"\r\n")
    else:
        return hunk
    other = hunk._replace(old=hunk.old.replace(*ends), new=hunk.new.replace(*ends))
    if hunk.old and hunk.new:
        return other if not fits_of(text, hunk) and (fits_of(text, other) or _suits(other, text)) else hunk
    return other if _suits(other, text) else hunk


def _stops_short(hunk: Hunk, text: bytes) -> bool:
    """Whether the file goes on after a hunk that was made from its last lines."""
    if text.endswith(hunk.new):
        return False
    return not text.endswith(hunk.old) if hunk.old else (hunk.line or 0) <= text.count(b"\n")


def _suits(hunk: Hunk, text: bytes) -> bool:
    return _is_crlf(text) if b"\r" in hunk.old + hunk.new else b"\n" in text and b"\r" not in text


def _transcoded(hunk: Hunk, encoding: str) -> Hunk:
    try:
        return hunk._replace(old=hunk.old.decode().encode(encoding), new=hunk.new.decode().encode(encoding))
    except (UnicodeError, LookupError):
        return hunk  # not UTF-8, so it was made from the file's own bytes
