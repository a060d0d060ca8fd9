"""Places lines that a patch adds, where the new build changed a line next to them or added its own."""

from __future__ import annotations

import re
from collections.abc import Iterator

from patchbay._porting.alignment import Alignment
from patchbay._porting.indentation import (
    defined_name,
    depth_of,
    indent_of,
    is_code,
    is_distinctive,
    is_self_contained,
    parents,
    shifted,
)
from patchbay._porting.outcomes import LineChange, Lines, PlacedChange, PortOutcome, Replacement, with_markers
from patchbay._porting.proposal import NEIGHBOURS, REINDENTED, proposal
from patchbay._porting.tokens import likeness
from patchbay._target.core.named_tuple import NamedTuple

MAX_SLIDE = 50  # lines
MAX_DISTANCE = 400  # lines from its old neighbours, for a definition that has lost them

_BOTH_ADDED = "The new build adds lines at the same place. Both are kept; check their order."
_BINDING = re.compile(rb"""\s*(?:([\w.]+)\s*(?::[^=]+)?=[^=]|("[^"]*"|'[^']*')\s*:)""")


class _Gap(NamedTuple):
    position: int
    shift: int


def place_insertion(change: LineChange, alignment: Alignment) -> PlacedChange | None:
    low, high, first, last = alignment.loose_stretch(change.start, change.end)
    was, now = alignment.old.lines[low:high], alignment.new.lines[first:last]
    known = {line.strip() for line in was}
    added = [line for line in now if line.strip() not in known]
    variants = _variants(change, alignment.old.lines)
    if _is_rival(variants[0].new, added):
        marked = Replacement(alignment.new.path, first, last, with_markers(now, was, change.new))
        if low < high:
            patched = [*was[: change.start - low], *change.new, *was[change.start - low :]]
            marked = marked._replace(text=with_markers(now, was, patched))
        return PlacedChange(
            PortOutcome.CONFLICT, marked, "The new build adds its own version of these lines."
        )
    why = _BOTH_ADDED if added and not was else NEIGHBOURS
    for find in (_beside_neighbours, _among_definitions):
        for variant in variants:
            for position, shift in find(variant, alignment):
                like = alignment.new.lines[max(0, position - 1)] if alignment.new.lines else b""
                lines = shifted(variant.new, shift, like)
                if lines is None or not _same_kind_of_place(variant, alignment, position, lines):
                    continue
                if found := proposal(
                    variant, alignment, position, position, lines, REINDENTED if shift else why
                ):
                    return found
    return None


def _variants(change: LineChange, old: Lines) -> list[LineChange]:
    """The equivalent insertions got by sliding it up over equal lines.

    Only whole statements, or else the original.
    """
    variants = [change]
    while len(variants) < MAX_SLIDE and (at := variants[-1].start) and old[at - 1] == variants[-1].new[-1]:
        variants.append(LineChange(at - 1, at - 1, [old[at - 1], *variants[-1].new[:-1]]))
    return [variant for variant in variants if is_self_contained(variant.new)] or [change]


def _is_rival(block: Lines, added: Lines) -> bool:
    """Whether the new build's `added` lines define or repeat what the patch's `block` does."""
    depth = depth_of(block)
    if _is_definitions(block):
        names = {defined_name(line) for line in block if indent_of(line) == depth} - {None}
        return any(defined_name(line) in names for line in added if indent_of(line) == depth)
    ours = [line.strip() for line in block if is_code(line) and is_distinctive(line)]
    theirs = {line.strip() for line in added}
    shared = sum(line in theirs for line in ours)
    return bool(_bound(block, depth) & _bound(added, depth)) or 2 * shared > len(ours)


def _bound(lines: Lines, depth: int) -> set[bytes]:
    found = (_BINDING.match(line) for line in lines if indent_of(line) == depth)
    return {each[1] or each[2] for each in found if each}


def _is_definitions(block: Lines) -> bool:
    """Whether a block holds only functions and classes, which can go anywhere in their class or module."""
    depth = depth_of(block)
    heads = [line.lstrip() for line in block if is_code(line) and indent_of(line) <= depth]
    starts = (b"@", b"def ", b"async def ", b"class ", b")")
    return any(map(defined_name, heads)) and all(head.startswith(starts) for head in heads)


def _beside_neighbours(change: LineChange, alignment: Alignment) -> Iterator[_Gap]:
    """Yields places for an insertion, the best first: beside the old line after it, or the one before."""
    old, now, at = alignment.old.lines, alignment.new.lines, change.start
    depth, options = depth_of(change.new), []
    for step in (1, -1):
        index = nearest = at if step > 0 else at - 1
        while 0 <= index < len(old) and not old[index].strip():
            index += step
        if not alignment.within[0] <= index < alignment.within[1]:
            if index in (-1, len(old)):
                options.append((True, 1, _Gap(len(now) if step > 0 else 0, 0)))
            continue
        if (found := alignment.line(index)) is None or not _is_anchor(index, found, step, alignment):
            continue
        position = found + (step < 0)
        for _ in range(abs(index - nearest)):  # Keep the blank lines that were between them.
            if now[max(0, position - (step > 0)) : position + (step < 0)] in ([b"\n"], [b"\r\n"]):
                position -= step
        shift = indent_of(now[found]) - indent_of(old[index])
        # A neighbour in the same block, with no blank line between, is the one that it belongs with.
        options.append((indent_of(old[index]) != depth, index != nearest, _Gap(position, shift)))
    yield from (spot for *_, spot in sorted(options, key=lambda option: (*option[:2], abs(option[2].shift))))


def _is_anchor(index: int, found: int, step: int, alignment: Alignment) -> bool:
    """Whether an old line's new position is sure enough to insert beside.

    A line such as a lone bracket counts only if the line beyond it stayed with it.
    """
    return is_distinctive(alignment.old.lines[index]) or alignment.line(index + step) == found + step


def _among_definitions(change: LineChange, alignment: Alignment) -> Iterator[_Gap]:
    """Yields places for an added function or class: beside others at its depth, the nearest first."""
    if not _is_definitions(change.new) or alignment.new.tree is None:
        return
    now, depth = alignment.new.lines, depth_of(change.new)
    near = alignment.loose_stretch(change.start, change.end)[2]
    edges = [
        each.start if change.new[0].strip() else each.end
        for each in alignment.new.definitions
        if indent_of(now[each.start]) == depth and alignment.within[2] <= each.start < alignment.within[3]
    ]
    for edge in sorted(edges, key=lambda edge: abs(edge - near)):
        if abs(edge - near) <= MAX_DISTANCE:
            yield _Gap(edge, 0)


def _same_kind_of_place(change: LineChange, alignment: Alignment, position: int, lines: Lines) -> bool:
    """Whether `position` in the new build is the same kind of place as the insertion had in the old.

    A statement must land between statements, and an argument or entry in brackets like its old ones.
    """
    old, new = alignment.old, alignment.new
    if old.tree is None or new.tree is None or not any(map(is_code, lines)):
        return True
    inside = old.splits_a_statement(change.start)
    if inside != new.splits_a_statement(position):
        return False
    was = parents(old.lines, change.start, depth_of(change.new))[:1]
    now = parents(new.lines, position, depth_of(lines))[:1]
    if not inside or not was or not now:
        return True
    return alignment.line(was[0]) == now[0] or likeness(old.lines[was[0]], new.lines[now[0]]) >= 0.5
