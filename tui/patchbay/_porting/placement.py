"""Places one change of a patch in the new build."""

from __future__ import annotations

from patchbay._porting.alignment import Alignment
from patchbay._porting.indentation import depth_of, indent_of, is_code, is_distinctive, scope_at, shifted
from patchbay._porting.insertion import place_insertion
from patchbay._porting.outcomes import LineChange, Lines, PlacedChange, PortOutcome, Replacement, with_markers
from patchbay._porting.proposal import NEIGHBOURS, REINDENTED, proposal
from patchbay._porting.tokens import likeness, merge_tokens, same_code

_ALREADY_THERE = "The new build seems to have these lines already, so they are left as they are."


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
    lines = shifted(new, shift, now[first])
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
        was = shifted(old[low:high], shift, now[first])
        patched = shifted([*old[low:start], *new, *old[end:high]], shift, now[first])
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
            whole = LineChange(low, high, [*old[low:start], *new, *old[end:high]])
            if found := proposal(whole, alignment, first, last, lines, why, trim=True):
                return found
    return None


def _reindents(old: Lines, patched: Lines) -> bool:
    texts = {line.strip() for line in patched}
    return any(line not in patched and line.strip() in texts for line in old if is_code(line))
