"""Places one change of a patch in the new build, as it is or as a proposal to review."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from patchbay._ops.port.merge.alignment import Alignment, likeness, merge_tokens, same_code
from patchbay._ops.port.merge.outcomes import (
    LineChange,
    Lines,
    PlacedChange,
    PortOutcome,
    Replacement,
    with_markers,
)
from patchbay._ops.port.merge.outline import (
    first_code,
    is_distinctive,
    is_self_contained,
    is_unreachable,
    reindented,
)
from patchbay._target.core.scopes import defined_name, depth_of, indent_of, is_code, parents, scope_at
from patchbay._target.core.text import printable

_ALREADY_THERE = "The new build seems to have these lines already, so they are left as they are."

MAX_SLIDE = 50  # lines
MAX_DISTANCE = 400  # lines from its old neighbours, for a definition that has lost them

_BOTH_ADDED = "The new build adds lines at the same place. Both are kept; check their order."
_BINDING = re.compile(rb"""\s*(?:([\w.]+)\s*(?::[^=]+)?=[^=]|("[^"]*"|'[^']*')\s*:)""")

NEIGHBOURS = "A line next to the patch's changed."
REINDENTED = "The block was re-indented."

_CONDITIONS = (b"if ", b"elif ", b"else:", b"for ", b"while ", b"with ", b"try:", b"except", b"case ")


def place(change: LineChange, alignment: Alignment) -> PlacedChange:
    start, end, new = change
    if not alignment.touching(start, end):
        _, _, first, last = alignment.stretch(start, end)
        return PlacedChange(PortOutcome.FITS, Replacement(alignment.new.path, first, last, b"".join(new)))
    found = _as_upstream(change, alignment)
    if found is None and start == end:
        found = place_insertion(change, alignment)
    elif found is None:
        found = _on_same_lines(change, alignment) or _on_edited_lines(change, alignment)
    return found or conflict(change, alignment)


def conflict(change: LineChange, alignment: Alignment, why: str = "") -> PlacedChange:
    start, end, new = change
    old = alignment.old.lines
    low, high, first, last = alignment.stretch(start, end)
    now = alignment.new.lines[first:last]
    marked = with_markers(now, old[low:high], [*old[low:start], *new, *old[end:high]])
    if not why and start == end:
        why = "The code around the patch's new lines was " + ("rewritten." if now else "removed.")
    elif not why:
        why = "The lines that the patch changes were " + ("changed too." if now else "removed.")
    return PlacedChange(PortOutcome.CONFLICT, Replacement(alignment.new.path, first, last, marked), why)


def scopes(change: LineChange, alignment: Alignment, at: int) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The function that a change is in, in the old build and at this position of the new."""
    depth = depth_of(alignment.old.lines[change.start : change.end] or change.new)
    return scope_at(alignment.old.lines, change.start, depth), scope_at(alignment.new.lines, at, depth)


def _as_upstream(change: LineChange, alignment: Alignment) -> PlacedChange | None:
    """Detects that the new build has the patch's lines at this place, and not the ones that they replace.

    The outcome is upstream if that is sure, and review if not. None if they are not there.
    """
    start, end, new = change
    old, path = alignment.old.lines, alignment.new.path
    low, high, first, last = alignment.stretch(start, end)
    now, was = alignment.new.lines[first:last], old[low:high]
    if now == [*old[low:start], *new, *old[end:high]]:
        return PlacedChange(PortOutcome.UPSTREAM, None, undo=Replacement(path, first, last, b"".join(was)))
    removed = {line.strip() for line in old[start:end] if line not in new and is_distinctive(line)}
    if removed & {line.strip() for line in now}:
        return None
    if not new:
        return None if any(map(is_code, now)) else PlacedChange(PortOutcome.REVIEW, None, _ALREADY_THERE)
    found = _positions(now, new)
    if not any(map(is_distinctive, new)) or len(found) <= len(_positions(was, new)):
        return None
    at = first + found[0]
    # Among other changes, the same lines may be there for another purpose. At the same edge they are not.
    same_edge = (low == start and at == first) or (high == end and first + found[-1] + len(new) == last)
    before, after = scopes(change, alignment, at)
    if before != after:
        return None
    if not same_edge or len(found) > 1:
        return PlacedChange(PortOutcome.REVIEW, None, _ALREADY_THERE)
    return PlacedChange(
        PortOutcome.UPSTREAM, None, undo=Replacement(path, at, at + len(new), b"".join(old[start:end]))
    )


def _positions(lines: Lines, block: Lines) -> list[int]:
    return [at for at, line in enumerate(lines) if line == block[0] and lines[at : at + len(block)] == block]


def _on_same_lines(change: LineChange, alignment: Alignment) -> PlacedChange | None:
    """Proposes a place for the change if the lines that it replaces are still there, in one piece."""
    start, end, new = change
    old, now = alignment.old.lines, alignment.new.lines
    first = alignment.same_line(start)
    if first is None or any(alignment.same_line(i) != first + i - start for i in range(start, end)):
        return None
    if not any(map(is_distinctive, old[start:end])) and not any(
        alignment.same_line(index) == first + index - start for index in (start - 1, end)
    ):
        return None
    shifts = {
        indent_of(now[first + i - start]) - indent_of(old[i]) for i in range(start, end) if old[i].strip()
    }
    if len(shifts) > 1:
        return None
    shift = shifts.pop() if shifts else 0
    lines = reindented(new, shift, now[first])
    why = REINDENTED if shift else NEIGHBOURS
    return None if lines is None else proposal(change, alignment, first, first + end - start, lines, why)


def _on_edited_lines(change: LineChange, alignment: Alignment) -> PlacedChange | None:
    """Proposes a token-by-token merge where the patch and the new build changed the same lines."""
    start, end, new = change
    old, now = alignment.old.lines, alignment.new.lines
    places = [alignment.loose_stretch(start, end)]
    top, bottom = alignment.line(start), alignment.line(end - 1)
    if top is not None and bottom is not None:
        places.insert(0, (start, end, top, bottom + 1))
    for low, high, first, last in places:
        if first >= last:
            continue
        shift = depth_of(now[first:last]) - depth_of(old[low:high])
        was = reindented(old[low:high], shift, now[first])
        whole = LineChange(low, high, [*old[low:start], *new, *old[end:high]])
        patched = reindented(whole.new, shift, now[first])
        if was is None or patched is None:
            continue
        base, ours, theirs = (b"".join(side) for side in (was, patched, now[first:last]))
        if same_code(ours, theirs) and not same_code(base, ours):
            return PlacedChange(PortOutcome.REVIEW, None, _ALREADY_THERE)
        merged = merge_tokens(base, ours, theirs) if likeness(base, theirs) >= 0.5 else None
        if len(was) != last - first and _reindents(was, patched):
            merged = None  # A line that is new in the block would keep its old indentation.
        why = "The patch and the new build changed different parts of the same lines."
        if merged == theirs:
            return PlacedChange(PortOutcome.REVIEW, None, _ALREADY_THERE)
        if merged is None and same_code(base, theirs):
            merged, why = ours, "Only the comments or layout of these lines changed; the patch's are used."
        if merged is not None:
            lines = merged.splitlines(keepends=True)
            if found := proposal(whole, alignment, first, last, lines, why, trim=True):
                return found
    return None


def _reindents(old: Lines, patched: Lines) -> bool:
    texts = {line.strip() for line in patched}
    return any(line not in patched and line.strip() in texts for line in old if is_code(line))


class _Gap(NamedTuple):
    position: int
    shift: int


def place_insertion(change: LineChange, alignment: Alignment) -> PlacedChange | None:
    low, high, first, last = alignment.loose_stretch(change.start, change.end)
    was, now = alignment.old.lines[low:high], alignment.new.lines[first:last]
    known = {line.strip() for line in was}
    added = [line for line in now if line.strip() not in known]
    variants = _variants(change, alignment.old.lines)
    if _is_own_version(variants[0].new, added):
        patched = [*was[: change.start - low], *change.new, *was[change.start - low :]]
        marked = Replacement(alignment.new.path, first, last, with_markers(now, was, patched))
        return PlacedChange(
            PortOutcome.CONFLICT, marked, "The new build adds its own version of these lines."
        )
    why = _BOTH_ADDED if added and not was else NEIGHBOURS
    for find in (_beside_neighbours, _among_definitions):
        for variant in variants:
            for position, shift in find(variant, alignment):
                like = alignment.new.lines[max(0, position - 1)] if alignment.new.lines else b""
                lines = reindented(variant.new, shift, like)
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


def _is_own_version(block: Lines, added: Lines) -> bool:
    """Whether the new build's `added` lines define or repeat what the patch's `block` does."""
    depth = depth_of(block)
    if _is_definitions(block):
        names = {defined_name(line) for line in block if indent_of(line) == depth} - {None}
        return any(defined_name(line) in names for line in added if indent_of(line) == depth)
    ours = [line.strip() for line in block if is_code(line) and is_distinctive(line)]
    theirs = {line.strip() for line in added}
    shared = sum(line in theirs for line in ours)
    return bool(_assigned_names(block, depth) & _assigned_names(added, depth)) or 2 * shared > len(ours)


def _assigned_names(lines: Lines, depth: int) -> set[bytes]:
    found = (_BINDING.match(line) for line in lines if indent_of(line) == depth)
    return {match[1] or match[2] for match in found if match}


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
        definition.start if change.new[0].strip() else definition.end
        for definition in alignment.new.definitions
        if indent_of(now[definition.start]) == depth
        and alignment.within[2] <= definition.start < alignment.within[3]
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
    if not _same_function(before, after, alignment) or not after.side_effects() <= before.side_effects():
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

    def side_effects(self) -> set[str]:
        """The change's side effects on control flow, such as making the code after it unreachable.

        A proposal may have only those that the patch had in the old build.
        """
        side_effects = set()
        if any(map(is_code, self.new)) and is_unreachable(self.lines, self.start, depth_of(self.new)):
            side_effects.add("never runs")
        if (following := first_code(self.lines, self.end)) is not None:
            moved = following + len(self.result) - len(self.lines)
            depth = indent_of(self.lines[following])
            if is_unreachable(self.result, moved, depth) and not is_unreachable(self.lines, following, depth):
                side_effects.add("cuts off what follows")
            was, now = parents(self.lines, following, depth)[:1], parents(self.result, moved, depth)[:1]
            if now and now[0] >= self.start and not (was and was[0] >= self.start):
                side_effects.add("takes in what follows")
        return side_effects


def _same_function(before: _TrialFile, after: _TrialFile, alignment: Alignment) -> bool:
    was, now = before.scope(), after.scope()
    if was == now or alignment.within != (0, len(before.lines), 0, len(after.lines)):
        return True  # A stretch is aligned only with the definition that it moved to.
    old_names, new_names = alignment.old.names, alignment.new.names
    return len(was) == len(now) and was not in new_names and now not in old_names  # renamed


def _short(line: bytes) -> str:
    text = printable(line.decode(errors="replace"))
    return text if len(text) <= 60 else text[:57] + "..."
