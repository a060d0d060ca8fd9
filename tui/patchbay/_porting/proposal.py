"""Turns a guessed place into a proposal to review, unless it would alter how the code around it runs."""

from __future__ import annotations

from patchbay._porting.alignment import Alignment
from patchbay._porting.indentation import (
    depth_of,
    first_code,
    indent_of,
    is_code,
    is_unreachable,
    parents,
    scope_at,
)
from patchbay._porting.outcomes import LineChange, Lines, PlacedChange, PortOutcome, Replacement
from patchbay._target.core.text import printable

NEIGHBOURS = "A line next to the patch's changed."
REINDENTED = "The block was re-indented."

_CONDITIONS = (b"if ", b"elif ", b"else:", b"for ", b"while ", b"with ", b"try:", b"except", b"case ")


def proposal(
    change: LineChange,
    alignment: Alignment,
    first: int,
    last: int,
    lines: Lines,
    why: str,
    trim: bool = False,
) -> PlacedChange | None:
    """Proposes `lines` in place of the new build's lines from `first` to `last`.

    None if they would land in another function, or have new side effects on the code around them. With
    `trim`, unchanged lines at either end are left out.
    """
    old, now = alignment.old.lines, alignment.new.lines
    before = _TrialFile(old, change.start, change.end, change.new)
    after = _TrialFile(now, first, last, lines)
    if not _same_function(before, after, alignment) or not after.harms() <= before.harms():
        return None
    if gained := [line for line in after.conditions() if line not in before.conditions()]:
        why += f" It is now under `{_short(gained[0])}`."
    elif lost := [line for line in before.conditions() if line not in after.conditions()]:
        why += f" It is no longer under `{_short(lost[0])}`."
    while trim and lines and first < last and lines[0] == now[first]:
        first, lines = first + 1, lines[1:]
    while trim and lines and first < last and lines[-1] == now[last - 1]:
        last, lines = last - 1, lines[:-1]
    return PlacedChange(
        PortOutcome.REVIEW, Replacement(alignment.new.path, first, last, b"".join(lines)), why
    )


class _TrialFile:
    """One file with one change made."""

    def __init__(self, lines: Lines, start: int, end: int, new: Lines) -> None:
        self.lines, self.start, self.end, self.new = lines, start, end, new
        self.result = [*lines[:start], *new, *lines[end:]]
        self.depth = depth_of(lines[start:end] or new)

    def scope(self) -> tuple[str, ...]:
        return scope_at(self.lines, self.start, self.depth)

    def conditions(self) -> list[bytes]:
        headers = [self._header(index) for index in parents(self.lines, self.start, self.depth)]
        return [header for header in headers if header.startswith(_CONDITIONS)]

    def _header(self, index: int) -> bytes:
        """The line that opens a block, joined with the next if it ends in a bracket, as `if (` does."""
        line = self.lines[index].strip()
        following = b"".join(self.lines[index + 1 : index + 2]).strip()
        return line + following + b" ..." if line.endswith(b"(") else line

    def harms(self) -> set[str]:
        """The change's side effects on control flow, such as making the code after it unreachable.

        A proposal may have only those that the patch had in the old build.
        """
        harms = set()
        if any(map(is_code, self.new)) and is_unreachable(self.lines, self.start, depth_of(self.new)):
            harms.add("never runs")
        if (following := first_code(self.lines, self.end)) is not None:
            moved = following + len(self.result) - len(self.lines)
            depth = indent_of(self.lines[following])
            if is_unreachable(self.result, moved, depth) and not is_unreachable(self.lines, following, depth):
                harms.add("cuts off what follows")
            was, now = parents(self.lines, following, depth)[:1], parents(self.result, moved, depth)[:1]
            if now and now[0] >= self.start and not (was and was[0] >= self.start):
                harms.add("takes in what follows")
        return harms


def _same_function(before: _TrialFile, after: _TrialFile, alignment: Alignment) -> bool:
    was, now = before.scope(), after.scope()
    if was == now or alignment.within != (0, len(before.lines), 0, len(after.lines)):
        return True  # A stretch is aligned only with the definition that it moved to.
    old_names, new_names = (
        {each.names for each in side.definitions} for side in (alignment.old, alignment.new)
    )
    return len(was) == len(now) and was not in new_names and now not in old_names  # renamed


def _short(line: bytes) -> str:
    text = printable(line.decode(errors="replace"))
    return text if len(text) <= 60 else text[:57] + "..."
