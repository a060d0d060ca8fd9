"""Reads one hunk, even if the line counts in its header are wrong."""

from __future__ import annotations

import re
from typing import NamedTuple

from patchbay._target.core.hunks import Hunk, context_lines

_HEADER = re.compile(rb"@@+ *-(\d{1,9})(?:,(\d{1,9}))? +\+(\d{1,9})(?:,(\d{1,9}))? *@@")
_CONTEXT_RANGE = rb"(?:\*\*\*|---) (\d{1,9})(?:,\d{1,9})? (?:\*\*\*\*|----)"
_CONTEXT_MARKS = (b" ", b"\t", b"")
_BLANK = (b"", b"\r")
_SEPARATORS = (b"-- ", b"--", b"---")  # before git's version, or a commit's summary
_OPPOSITE = str.maketrans("+-", "-+")
MAX_HEADING = 1000
MAX_CHOPPED = 3  # blank context lines that an editor may have trimmed from a hunk's end


class MalformedError(Exception):
    def __init__(self, index: int, cause: str) -> None:
        super().__init__(f"line {index + 1}: {cause}")


class Body(NamedTuple):
    hunk: Hunk
    end: int  # index of the first line after it
    miscounted: bool


def starts_file(lines: list[bytes], index: int) -> bool:
    return (
        lines[index].startswith(b"--- ")
        and index + 2 < len(lines)
        and lines[index + 1].startswith(b"+++ ")
        and lines[index + 2].startswith(b"@@")
    )


def read_unified(lines: list[bytes], at: int, reverse: bool) -> Body:
    """Reads a hunk of a unified diff, where `lines[at]` is its `@@` line."""
    if lines[at].startswith(b"@@@"):
        raise MalformedError(at, "this is a merge's combined diff; save one against a single parent")
    if lines[at].startswith(b"@@ -?"):
        raise MalformedError(at, "this hunk leaves out the old lines; save the diff without git's -D")
    header = _HEADER.match(lines[at])
    counts = (int(header[2] or 1), int(header[4] or 1)) if header else None
    end, counted_end = _extent(lines, at, counts)
    trusted = counted_end is not None and not _changes_follow(lines, counted_end, end)
    body = lines[at + 1 : counted_end] if trusted else _trimmed(lines[at + 1 : end])
    if not trusted and _is_word_diff(lines, at):
        raise MalformedError(at, "this hunk marks words and not lines; save the diff without --word-diff")
    hunk = _build_hunk(body, at)
    lead, trail = context_lines(hunk.marks)
    if header and counts:
        start, count = (int(header[3]), counts[1]) if reverse else (int(header[1]), counts[0])
        chopped = 0 if trusted else _lost_context(lines, at, end, body, counts, lead > 0 and trail == 0)
        hunk = hunk._replace(line=max(1, start + (count == 0)))
        if chopped is not None:
            hunk = _anchored(hunk, lead, trail + chopped)
    hunk = _with_heading(hunk, lines[at][2:].partition(b"@@")[2])
    if reverse:
        hunk = hunk._replace(old=hunk.new, new=hunk.old, marks=hunk.marks.translate(_OPPOSITE))
    return Body(hunk, at + 1 + len(body), header is not None and not trusted)


def _with_heading(hunk: Hunk, text: bytes) -> Hunk:
    """Adds what follows a hunk's line numbers: git's heading, or the function as Patchbay writes it."""
    heading = text[:MAX_HEADING].decode(errors="replace").strip()
    if exact := re.fullmatch(r"\(in ([\w.]+)\)", heading):
        return hunk._replace(function=exact[1])
    return hunk._replace(heading=heading)


def _extent(lines: list[bytes], at: int, counts: tuple[int, int] | None) -> tuple[int, int | None]:
    """Returns two ends for a hunk: where hunk-like lines stop, and where its header's counts run out.

    The second is None if they never do.
    """
    old, new = counts or (-1, -1)
    counted_end = None
    for end in range(at + 1, len(lines)):
        mark = lines[end][:1]
        if mark == b"\\":
            continue
        if old == new == 0 and counted_end is None:
            counted_end = end
        if mark == b"+":
            new -= 1
        elif mark == b"-" and not starts_file(lines, end):
            old -= 1
        elif mark in _CONTEXT_MARKS or lines[end] == b"\r":
            old, new = old - 1, new - 1
        else:
            return end, counted_end
    return len(lines), len(lines) if old == new == 0 and counted_end is None else counted_end


def read_context(lines: list[bytes], at: int, reverse: bool) -> Body:
    """Reads a hunk of `diff -c`, where `lines[at]` is its row of stars."""
    starts, sides, end = [], [], at + 1
    for marks in ((b"  ", b"- ", b"! "), (b"  ", b"+ ", b"! ")):
        header = re.match(_CONTEXT_RANGE, lines[end]) if end < len(lines) else None
        if not header:
            raise MalformedError(min(end, len(lines) - 1), "a context hunk lacks its range of lines")
        first = end = end + 1
        while end < len(lines) and lines[end].ljust(2).startswith((*marks, b"\\ ")):
            end += 1
        starts.append(int(header[1]))
        sides.append([line.ljust(2) for line in _trimmed(lines[first:end])])
    if not any(sides):
        raise MalformedError(at, "this hunk is empty")
    shown = sides[0] or sides[1]
    forms, leads, trails = [], [], []
    for side in sides:
        # A side with no changes of its own is left out; it is the other's context.
        kept = side or [
            line for line in shown if line[:1] == b" " or (line[:1] == b"\\" and _ends_plain(shown))
        ]
        forms.append(_joined([line[:1] + line[2:] for line in kept]))
        changed = [index for index, line in enumerate(side) if line[:1] in b"+-!"]
        if changed:
            leads.append(changed[0])
            trails.append(sum(line[:1] == b" " for line in side[changed[-1] :]))
    old, new = forms[::-1] if reverse else forms
    hunk = _with_heading(Hunk(old, new, max(1, starts[reverse] + (not old))), lines[at].lstrip(b"*"))
    return Body(_anchored(hunk, min(leads, default=0), min(trails, default=0)), end, False)


def _is_word_diff(lines: list[bytes], at: int) -> bool:
    for index in range(at + 1, len(lines)):
        line = lines[index]
        if line.startswith((b"@@", b"diff ")):
            break
        has_marks = (b"[-" in line and b"-]" in line) or (b"{+" in line and b"+}" in line)
        if line == b"~" or (has_marks and line[:1] not in b"+- "):
            return True
    return False


def _ends_plain(side: list[bytes]) -> bool:
    return len(side) > 1 and side[-2][:1] == b" "


def _joined(marked: list[bytes]) -> bytes:
    text = b"".join(line[1:] + b"\n" for line in marked if line[:1] != b"\\")
    return text[:-1] if marked and marked[-1][:1] == b"\\" else text


def _anchored(hunk: Hunk, lead: int, trail: int) -> Hunk:
    """Ties a hunk to the start or end of the file, if it has less context on that side."""
    if lead == trail:
        return hunk
    return hunk._replace(at_start=lead < trail and hunk.line == 1, at_end=trail < lead)


def _changes_follow(lines: list[bytes], counted_end: int, end: int) -> bool:
    """Whether more +/- lines follow those that the header counts. Ignoring them would apply half a hunk."""
    if counted_end == end or lines[counted_end] in _SEPARATORS:
        return False
    if [line[:4] for line in lines[counted_end : counted_end + 2]] == [b"--- ", b"+++ "]:
        return False  # the names of a file whose hunks are missing
    marks = {line[:1] for line in _trimmed(lines[counted_end:end])}
    if lines[counted_end] in _BLANK:  # after a gap, dashes alone are a list in prose
        return b"+" in marks or (b"-" in marks and b" " in marks)
    return b"+" in marks or b"-" in marks


def _trimmed(body: list[bytes]) -> list[bytes]:
    end = len(body)
    while end and (body[end - 1] in _BLANK or body[end - 1] in _SEPARATORS):
        end -= 1
    return body[:end]


def _lost_context(
    lines: list[bytes], at: int, end: int, body: list[bytes], counts: tuple[int, int], ends_in_a_change: bool
) -> int | None:
    """Counts the context lines missing from the hunk's end. None if its counts are simply wrong."""
    old_short = counts[0] - sum(line[:1] not in (b"+", b"\\") for line in body)
    new_short = counts[1] - sum(line[:1] not in (b"-", b"\\") for line in body)
    if 0 < old_short == new_short <= MAX_CHOPPED:
        return old_short
    if end == len(lines) and ends_in_a_change and old_short > 0 and new_short > 0:
        raise MalformedError(at, "the diff ends in the middle of this hunk, so it was probably cut short")
    if end + 1 < len(lines) and old_short > 0 and new_short > 0 and _is_stray(lines, end):
        raise MalformedError(end, "this line is inside a hunk but starts with none of ' ', '+' and '-'")
    return None


def _is_stray(lines: list[bytes], index: int) -> bool:
    """Whether this line, in the middle of a hunk, looks wrapped or has lost its +, - or space."""
    if lines[index].startswith((b"@@", b"diff ", b"--- ", b"From ", b"Index: ")):
        return False
    return lines[index + 1][:1] in (b" ", b"+", b"-") and not starts_file(lines, index + 1)


def _build_hunk(body: list[bytes], at: int) -> Hunk:
    old: list[bytes] = []
    new: list[bytes] = []
    marks = ""
    old_end = new_end = b"\n"
    for line in body:
        mark = line[:1]
        if mark == b"+":
            new.append(line[1:])
            marks += "+"
        elif mark == b"-":
            old.append(line[1:])
            marks += "-"
        elif mark == b"\\":
            old_end = old_end if marks.endswith("+") else b""
            new_end = new_end if marks.endswith("-") else b""
        else:
            text = line[1:] if mark == b" " else line
            old.append(text)
            new.append(text)
            marks += " "
    if not marks:
        raise MalformedError(at, "this hunk is empty")
    forms = b"\n".join(old) + old_end if old else b"", b"\n".join(new) + new_end if new else b""
    return Hunk(*forms, marks=marks)
