"""The three-way merge of one file: the old build, the old build with the patch on, and the new build."""

from __future__ import annotations

import re
from collections.abc import Sequence

from patchbay._diffs.differ import is_binary
from patchbay._porting.alignment import Alignment, changed_regions
from patchbay._porting.indentation import defined_name, depth_of, is_code, is_distinctive, scope_at
from patchbay._porting.moves import NewBuild, follow, holding, renamed_file
from patchbay._porting.outcomes import (
    Excerpt,
    LineChange,
    Lines,
    PlacedChange,
    PortedHunk,
    PortOutcome,
    Replacement,
    any_overlap,
    gravest,
    with_markers,
)
from patchbay._porting.outline import Outline
from patchbay._porting.placement import conflict, place, scopes
from patchbay._target.core.hunks import lines_of

CONTEXT = 3

LineSpan = tuple[int, int]


def merge_file(
    path: str, old: bytes | None, patched: bytes | None, build: NewBuild, spans: Sequence[LineSpan] = ()
) -> list[PortedHunk]:
    """Merges the change from `old` to `patched` into the new build, and returns each hunk's outcome.

    `spans` are the old lines of a diff's own hunks, so that the hunks here are the ones that it has.
    """
    if old == patched:
        return []
    new = build.outline(path)
    if old is None or patched is None or is_binary(old) or is_binary(patched):
        return [_whole_file(path, old, patched, new)]
    before, after = Outline(path, lines_of(old)), lines_of(patched)
    changes = [LineChange(i1, i2, after[j1:j2]) for i1, i2, j1, j2 in changed_regions(before.lines, after)]
    new = new or renamed_file(before, build)
    alignment = Alignment(before, new) if new else None
    return [_hunk(group, span, before, alignment, build) for group, span in _grouped(changes, spans)]


def _grouped(changes: list[LineChange], spans: Sequence[LineSpan]) -> list[tuple[list[LineChange], LineSpan]]:
    groups: dict[LineSpan, list[LineChange]] = {}
    for change in changes:
        span = next((each for each in spans if each[0] <= change.start and change.end <= each[1]), None)
        if span is None:
            span = (max(0, change.start - CONTEXT), change.end + CONTEXT)
            last = next(reversed(groups), None)
            if last and last not in spans and span[0] <= last[1]:
                span = (last[0], span[1])
                groups[span] = groups.pop(last)
        groups.setdefault(span, []).append(change)
    return [(group, span) for span, group in groups.items()]


def _hunk(
    changes: list[LineChange], span: LineSpan, old: Outline, alignment: Alignment | None, build: NewBuild
) -> PortedHunk:
    start, end = span[0], min(span[1], len(old.lines))
    patched = _with(changes, old.lines, start, end)
    placements = _all_upstream(changes, old.lines, alignment) or [
        _place(change, old, alignment, build) for change in changes
    ]
    if any_overlap([each.replacement for each in placements if each.replacement]):
        low, high = changes[0].start, changes[-1].end
        placements = [
            _place(LineChange(low, high, _with(changes, old.lines, low, high)), old, alignment, build)
        ]
    outcome = gravest(each.outcome for each in placements)
    if outcome is PortOutcome.FITS and alignment:
        inside = [each for each in alignment.touching(start, end) if each[0] < end and start < each[1]]
        outcome = PortOutcome.MERGED if inside else outcome
    why = " ".join(dict.fromkeys(each.why for each in placements if each.outcome is outcome and each.why))
    first = changes[0]
    scope = scope_at(old.lines, first.start, depth_of(old.lines[first.start : first.end] or first.new))
    shown = Excerpt(old.path, start + 1, b"".join(old.lines[start:end]))
    new = _excerpt(placements, (start, end), alignment, build)
    return PortedHunk(
        old.path, outcome, why, tuple(placements), shown, b"".join(patched), new, ".".join(scope)
    )


def _with(changes: list[LineChange], old: Lines, start: int, end: int) -> Lines:
    lines = []
    for change in changes:
        lines += [*old[start : change.start], *change.new]
        start = change.end
    return [*lines, *old[start:end]]


def _all_upstream(changes: list[LineChange], old: Lines, alignment: Alignment | None) -> list[PlacedChange]:
    """Returns one upstream placement if the new build has all these changes; else nothing.

    They are judged together, since two diffs may cut the same change into different pieces.
    """
    if alignment is None or alignment.new.path != alignment.old.path:
        return []
    low, high, first, last = alignment.stretch(changes[0].start, changes[-1].end)
    if alignment.new.lines[first:last] != _with(changes, old, low, high):
        return []
    undo = Replacement(alignment.new.path, first, last, b"".join(old[low:high]))
    return [PlacedChange(PortOutcome.UPSTREAM, None, undo=undo)]


def _place(change: LineChange, old: Outline, alignment: Alignment | None, build: NewBuild) -> PlacedChange:
    if alignment is None:
        return follow(change, old, build) or PlacedChange(
            PortOutcome.CONFLICT, None, "The new build has no such file."
        )
    placed = place(change, alignment)
    if placed.outcome is PortOutcome.FITS and _is_added_elsewhere(change, placed, alignment):
        why = "The new build adds these same lines elsewhere in the function."
        return conflict(change, alignment, why)._replace(is_repeat=True)
    if placed.outcome is PortOutcome.FITS:
        placed = _in_its_own_function(change, placed, alignment, build)
    # Lines that seem to be gone may only have moved.
    seems_gone = placed.outcome is PortOutcome.CONFLICT or not placed.replacement
    if seems_gone and _has_left(change, alignment) and (moved := follow(change, old, build)):
        return moved
    if alignment.new.path != old.path:
        outcome = gravest([placed.outcome, PortOutcome.REVIEW])
        return PlacedChange(
            outcome, placed.replacement, f"The file is now {alignment.new.path}. {placed.why}".strip()
        )
    return placed


def _is_added_elsewhere(change: LineChange, placed: PlacedChange, alignment: Alignment) -> bool:
    """Whether a fix shipped at another place of its function, so that the merged code would do it twice."""
    block = [line.strip() for line in change.new if is_code(line)]
    if change.start != change.end or not any(map(is_distinctive, block)) or not placed.replacement:
        return False
    sides = (alignment.old, alignment.new)
    if all(line.startswith((b"import ", b"from ")) for line in block) or block[0] not in b"".join(
        sides[1].lines
    ):
        return False

    def copies(side: Outline, at: int) -> list[int] | None:
        inner = next((each for each in side.around(at - 1, at) if not each.is_class), None)
        if inner is None or side.splits_a_statement(at):
            return None
        numbers = [n for n in range(inner.start, inner.end) if is_code(side.lines[n])]
        code = [side.lines[n].strip() for n in numbers]
        return [n for index, n in enumerate(numbers) if code[index : index + len(block)] == block]

    at, new = placed.replacement.start, alignment.new
    before, now = map(copies, sides, (change.start, at))
    if before != [] or not now:
        return False
    merged = Outline(new.path, [*new.lines[:at], *change.new, *new.lines[at:]])
    ours = at + next(n for n, line in enumerate(change.new) if is_code(line))
    pairs = ((n, ours) if n < at else (ours, n + len(change.new)) for n in now)
    return not all(merged.runs_only_one_of(*pair) for pair in pairs)


def _has_left(change: LineChange, alignment: Alignment) -> bool:
    """Whether the function or class around the change no longer starts where it did."""
    old, new = alignment.old.lines, alignment.new.lines
    for definition in holding(change, alignment.old)[:1]:
        name = definition.names[-1]
        head = next((n for n in range(definition.start, definition.end) if defined_name(old[n]) == name), 0)
        now = alignment.line(head)
        return now is None or defined_name(new[now]) != name
    return False


def _in_its_own_function(
    change: LineChange, placed: PlacedChange, alignment: Alignment, build: NewBuild
) -> PlacedChange:
    """Checks that a change landed in its own function, and if not, moves it or flags it.

    Lines can match in a look-alike function, and a merge by lines alone would patch that one.
    """
    assert placed.replacement
    was, now = scopes(change, alignment, placed.replacement.start)
    if was == now:
        return placed
    old_names, new_names = (
        {each.names for each in side.definitions} for side in (alignment.old, alignment.new)
    )
    if now not in old_names and (was not in new_names or _hands_over(alignment.new, was, now)):
        return placed  # The function was renamed, or its body became a helper that it calls.
    earlier, later = (".".join(scope) or "the module" for scope in (was, now))
    moved = follow(change, alignment.old, build)
    if moved and moved.replacement and moved.outcome is PortOutcome.REVIEW:
        if was in new_names and moved.replacement != placed.replacement:
            return moved._replace(why=f"{later} now has the same lines too. The proposal is for {earlier}.")
        return moved
    why = f"These lines were in {earlier}, and are now in {later}."
    if now in old_names and was not in new_names:
        return conflict(change, alignment, why)
    return placed._replace(outcome=PortOutcome.REVIEW, why=why)


def _hands_over(new: Outline, caller: tuple[str, ...], callee: tuple[str, ...]) -> bool:
    call = re.compile(rb"(?<!def )\b%b\(" % re.escape(callee[-1].encode())) if callee else None
    bodies = (b"".join(new.lines[each.start : each.end]) for each in new.definitions if each.names == caller)
    return call is not None and any(map(call.search, bodies))


def _excerpt(
    placements: list[PlacedChange], span: LineSpan, alignment: Alignment | None, build: NewBuild
) -> Excerpt | None:
    places = [each.replacement for each in placements if each.replacement]
    if places and (new := build.outline(places[0].path)):
        here = [each for each in places if each.path == new.path]
        first, last = min(each.start for each in here) - CONTEXT, max(each.end for each in here) + CONTEXT
    elif alignment:
        new, (_, _, first, last) = alignment.new, alignment.stretch(*span)
    else:
        return None
    return Excerpt(new.path, max(0, first) + 1, b"".join(new.lines[max(0, first) : last]))


def _whole_file(path: str, old: bytes | None, patched: bytes | None, new: Outline | None) -> PortedHunk:
    """Ports a file that the patch adds or deletes, or a binary one, as a single hunk."""
    lines = new.lines if new else []
    now = b"".join(lines) if new else None
    if now == old:
        placed = PlacedChange(PortOutcome.FITS, Replacement(path, 0, len(lines), patched))
    elif now == patched:
        placed = PlacedChange(PortOutcome.UPSTREAM, None, undo=Replacement(path, 0, len(lines), old))
    else:
        why = "The patch changes this binary file, and so did the new build."
        if old is None:
            why = "The patch adds this file, and the new build has its own of that name."
        elif patched is None:
            why = "The patch deletes this file, and the new build changed it."
        marked = with_markers(lines, lines_of(old or b""), lines_of(patched or b""))
        placed = PlacedChange(PortOutcome.CONFLICT, Replacement(path, 0, len(lines), marked), why)
    shown = None if now is None else Excerpt(path, 1, now)
    return PortedHunk(
        path, placed.outcome, placed.why, (placed,), Excerpt(path, 1, old or b""), patched or b"", shown
    )
