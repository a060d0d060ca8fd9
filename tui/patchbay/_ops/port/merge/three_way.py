"""The three-way merge of one file: the old build, the old build with the patch on, and the new build.

It follows a function or class that moved within its file, or to another.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Protocol

from patchbay._diffs.differ import is_binary
from patchbay._ops.port.merge.alignment import Alignment, changed_regions, share_in_common
from patchbay._ops.port.merge.outcomes import (
    Excerpt,
    LineChange,
    Lines,
    PlacedChange,
    PortedHunk,
    PortOutcome,
    Replacement,
    any_overlap,
    with_markers,
    worst_outcome,
)
from patchbay._ops.port.merge.outline import DefinitionSpan, Outline, is_distinctive
from patchbay._ops.port.merge.placement import conflict, place, scopes
from patchbay._target.core.hunks import lines_of
from patchbay._target.core.scopes import block_end, defined_name, depth_of, indent_of, is_code, scope_at

MIN_SHARE = 0.5  # of a definition's lines, for one of the same name elsewhere to be the same
MIN_SHARE_RENAMED = 0.8
MAX_FILES_WITH_NAME = 8
MAX_NAMESAKES = 100

CONTEXT = 3

LineSpan = tuple[int, int]
_Located = tuple[Outline, DefinitionSpan]


class NewBuild(Protocol):
    def outline(self, path: str) -> Outline | None:
        """The outline of a file of the new build. None if there is no such file."""

    def files_with(self, text: bytes, package: str) -> list[str]:
        """The package's Python files that hold this text."""

    def ending_with(self, tail: str) -> list[str]:
        """The files whose paths end with these names."""


def follow_move(change: LineChange, old: Outline, build: NewBuild) -> PlacedChange | None:
    """A proposal in the place where the definition around the change is now. None if there is none."""
    for definition in enclosing_definitions(change, old):
        for new, found in _find_definition(definition, old, build):
            within = (definition.start, max(definition.end, change.end), found.start, found.end)
            placed = place(_inside(change, definition, old), Alignment(old, new, within))
            name, now = ".".join(definition.names), ".".join(found.names)
            where = f"to {new.path}" if new.path != old.path else "within the file"
            message = f"{name} moved {where}" + (f", and is now {now}." if now != name else ".")
            outcome = PortOutcome.CONFLICT if placed.outcome is PortOutcome.CONFLICT else PortOutcome.REVIEW
            why = "It has this change already." if placed.outcome is PortOutcome.UPSTREAM else placed.why
            if outcome is PortOutcome.CONFLICT and (new.path, now) == (old.path, name):
                message = ""  # It may well be where it was.
            return PlacedChange(outcome, placed.replacement, f"{message} {why}".strip())
    return None


def renamed_file(old: Outline, build: NewBuild) -> Outline | None:
    """For a file that is gone: the one that now holds most of it."""
    tops = sorted((span for span in old.definitions if len(span.names) == 1), key=lambda d: d.start - d.end)
    for definition in tops[:3]:
        for new, _ in _find_definition(definition, old, build):
            if share_in_common(old.lines, new.lines) >= MIN_SHARE:
                return new
    # Its classes may have been renamed as it moved.
    paths = build.ending_with(old.path.rpartition("/")[2])
    namesakes = filter(None, map(build.outline, paths if len(paths) <= MAX_NAMESAKES and tops else ()))
    alike = [new for new in namesakes if share_in_common(old.lines, new.lines) >= MIN_SHARE_RENAMED]
    return alike[0] if len(alike) == 1 else None


def enclosing_definitions(change: LineChange, old: Outline) -> list[DefinitionSpan]:
    """The functions and classes of the old file that hold a change, the innermost first.

    Lines that are added at the end of a definition belong to it if they are indented under it.
    """
    end = change.end
    while end > 0 and not old.lines[end - 1].strip():
        end -= 1
    around = old.around(min(change.start, end), end)
    if change.start < change.end:
        return around
    return [
        definition for definition in around if indent_of(old.lines[definition.start]) < depth_of(change.new)
    ]


def _inside(change: LineChange, definition: DefinitionSpan, old: Outline) -> LineChange:
    """Moves an insertion up to the end of the definition, above the blank lines that follow it."""
    if change.start != change.end or change.start <= definition.end:
        return change
    lines = [*old.lines[definition.end : change.start], *change.new]
    while lines and not lines[-1].strip():
        lines.pop()
    return LineChange(definition.end, definition.end, lines)


def _find_definition(definition: DefinitionSpan, old: Outline, build: NewBuild) -> list[_Located]:
    """The file and span where an old function or class is in the new build.

    There is at most one: where two are as likely, a choice between them would be a guess.
    """
    body, names = old.lines[definition.start : definition.end], definition.names

    def share(option: _Located) -> float:
        return share_in_common(body, option[0].lines[option[1].start : option[1].end])

    def only_best(options: list[_Located], least: float) -> list[_Located]:
        shares = [share(option) for option in options]
        best = [options[n] for n, score in enumerate(shares) if score >= least and score > max(shares) - 0.1]
        return best if len(best) == 1 else []

    same_file = build.outline(old.path)
    here = [(same_file, span) for span in same_file.definitions] if same_file else []
    if options := [option for option in here if option[1].names == names]:
        if max(map(share, options)) < MIN_SHARE:  # Only a wrapper may be left.
            moved = [
                option
                for option in _in_other_files(definition, old, build)
                if share(option) >= MIN_SHARE_RENAMED
            ]
            options = moved if len(moved) == 1 and len(names) == 1 else options
        return only_best(options, 0)
    # A definition that the old build had too is a look-alike, and not this one.
    fresh = [
        option
        for option in here
        if option[1].names not in old.names and option[1].is_class == definition.is_class
    ]
    for options, least in (
        ([option for option in fresh if option[1].names[-1] == names[-1]], MIN_SHARE),
        (fresh if len(body) > 4 else [], MIN_SHARE_RENAMED),
    ):
        if best := only_best(options, least):
            return best
    options = _in_other_files(definition, old, build)
    # The one definition of its full name is it, however much that has changed.
    least = 0 if [span.names for _, span in options] == [names] else MIN_SHARE
    return only_best(options, least)


def _in_other_files(definition: DefinitionSpan, old: Outline, build: NewBuild) -> list[_Located]:
    """Finds a definition in the package's other files, by its full name.

    Failing that, a function is found by its own name, if only one file defines that.
    """
    names = definition.names
    top = next(span for span in old.definitions if span.names == names[:1])

    def defining(text: str, most: int) -> list[_Located]:
        paths = build.files_with(text.encode(), old.path.partition("/")[0])
        others = [build.outline(path) for path in paths if path != old.path] if len(paths) <= most else []
        return [(new, span) for new in others if new for span in new.definitions]

    opening = f"class {names[0]}" if top.is_class else f"def {names[0]}("
    options = [option for option in defining(opening, MAX_FILES_WITH_NAME) if option[1].names == names]
    if options or definition.is_class:
        return options
    return [option for option in defining(f"def {names[-1]}(", 1) if option[1].names[-1] == names[-1]]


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
        span = next((given for given in spans if given[0] <= change.start and change.end <= given[1]), None)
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
    patched = _with_changes(changes, old.lines, start, end)
    placements = _all_upstream(changes, old.lines, alignment) or [
        _place(change, old, alignment, build) for change in changes
    ]
    if any_overlap([placed.replacement for placed in placements if placed.replacement]):
        low, high = changes[0].start, changes[-1].end
        placements = [
            _place(LineChange(low, high, _with_changes(changes, old.lines, low, high)), old, alignment, build)
        ]
    outcome = worst_outcome(placed.outcome for placed in placements)
    if outcome is PortOutcome.FITS and alignment:
        inside = [
            region for region in alignment.touching(start, end) if region[0] < end and start < region[1]
        ]
        outcome = PortOutcome.MERGED if inside else outcome
    why = " ".join(
        dict.fromkeys(placed.why for placed in placements if placed.outcome is outcome and placed.why)
    )
    first = changes[0]
    scope = scope_at(old.lines, first.start, depth_of(old.lines[first.start : first.end] or first.new))
    shown = Excerpt(old.path, start + 1, b"".join(old.lines[start:end]))
    new = _excerpt(placements, (start, end), alignment, build)
    return PortedHunk(
        old.path, outcome, why, tuple(placements), shown, b"".join(patched), new, ".".join(scope)
    )


def _with_changes(changes: list[LineChange], old: Lines, start: int, end: int) -> Lines:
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
    if alignment.new.lines[first:last] != _with_changes(changes, old, low, high):
        return []
    undo = Replacement(alignment.new.path, first, last, b"".join(old[low:high]))
    return [PlacedChange(PortOutcome.UPSTREAM, None, undo=undo)]


def _place(change: LineChange, old: Outline, alignment: Alignment | None, build: NewBuild) -> PlacedChange:
    if alignment is None:
        return follow_move(change, old, build) or PlacedChange(
            PortOutcome.CONFLICT, None, "The new build has no such file."
        )
    placed = place(change, alignment)
    if placed.outcome is PortOutcome.FITS and _is_added_elsewhere(change, placed, alignment):
        why = "The new build adds these same lines elsewhere in the function."
        return conflict(change, alignment, why)._replace(is_repeat=True)
    if placed.outcome is PortOutcome.FITS:
        placed = _check_function(change, placed, alignment, build)
    # Lines that seem to be gone may only have moved.
    seems_gone = placed.outcome is PortOutcome.CONFLICT or not placed.replacement
    if seems_gone and _definition_moved(change, alignment) and (moved := follow_move(change, old, build)):
        return moved
    if alignment.new.path != old.path:
        outcome = worst_outcome([placed.outcome, PortOutcome.REVIEW])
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
        inner = next((definition for definition in side.around(at - 1, at) if not definition.is_class), None)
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


def _definition_moved(change: LineChange, alignment: Alignment) -> bool:
    """Whether the function or class around the change no longer starts where it did, or was emptied."""
    old, new = alignment.old.lines, alignment.new.lines
    for definition in enclosing_definitions(change, alignment.old)[:1]:
        name = definition.names[-1]
        head = next((n for n in range(definition.start, definition.end) if defined_name(old[n]) == name), 0)
        now = alignment.line(head)
        if now is None or defined_name(new[now]) != name:
            return True
        return share_in_common(old[head : definition.end], new[now : block_end(new, now)]) < MIN_SHARE
    return False


def _check_function(
    change: LineChange, placed: PlacedChange, alignment: Alignment, build: NewBuild
) -> PlacedChange:
    """Checks that a change landed in its own function, and if not, moves it or flags it.

    Lines can match in a look-alike function, and a merge by lines alone would patch that one.
    """
    assert placed.replacement
    was, now = scopes(change, alignment, placed.replacement.start)
    if was == now:
        return placed
    old_names, new_names = alignment.old.names, alignment.new.names
    if now not in old_names and (was not in new_names or _calls(alignment.new, was, now)):
        return placed  # The function was renamed, or its body became a helper that it calls.
    earlier, later = (".".join(scope) or "the module" for scope in (was, now))
    moved = follow_move(change, alignment.old, build)
    if moved and moved.replacement and moved.outcome is PortOutcome.REVIEW:
        if was in new_names and moved.replacement != placed.replacement:
            return moved._replace(why=f"{later} now has the same lines too. The proposal is for {earlier}.")
        return moved
    why = f"These lines were in {earlier}, and are now in {later}."
    if now in old_names and (was not in new_names or _had_them_too(change, alignment.old, now)):
        if moved and was in new_names:
            return moved
        return conflict(change, alignment, why)
    return placed._replace(outcome=PortOutcome.REVIEW, why=why)


def _had_them_too(change: LineChange, old: Outline, function: tuple[str, ...]) -> bool:
    """Whether a function of the old build has the lines around a change, as a twin does."""
    around = old.lines[max(0, change.start - CONTEXT) : change.end + CONTEXT]
    bodies = (old.lines[span.start : span.end] for span in old.definitions if span.names == function)
    return any(share_in_common(around, body) >= MIN_SHARE_RENAMED for body in bodies)


def _calls(new: Outline, caller: tuple[str, ...], callee: tuple[str, ...]) -> bool:
    call = re.compile(rb"(?<!def )\b%b\(" % re.escape(callee[-1].encode())) if callee else None
    bodies = (
        b"".join(new.lines[definition.start : definition.end])
        for definition in new.definitions
        if definition.names == caller
    )
    return call is not None and any(map(call.search, bodies))


def _excerpt(
    placements: list[PlacedChange], span: LineSpan, alignment: Alignment | None, build: NewBuild
) -> Excerpt | None:
    places = [placed.replacement for placed in placements if placed.replacement]
    if places and (new := build.outline(places[0].path)):
        here = [replacement for replacement in places if replacement.path == new.path]
        first, last = (
            min(replacement.start for replacement in here) - CONTEXT,
            max(replacement.end for replacement in here) + CONTEXT,
        )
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
