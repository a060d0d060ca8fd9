"""Follows a function or class that moved within its file, or to another."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Protocol

from patchbay._porting.alignment import Alignment, share_in_common
from patchbay._porting.indentation import depth_of, indent_of
from patchbay._porting.outcomes import LineChange, PlacedChange, PortOutcome
from patchbay._porting.outline import DefinitionSpan, Outline
from patchbay._porting.placement import place

MIN_SHARE = 0.5  # of a definition's lines, for one of the same name elsewhere to be the same
MIN_SHARE_RENAMED = 0.8
MAX_FILES_WITH_NAME = 8


class NewBuild(Protocol):
    def outline(self, path: str) -> Outline | None:
        """The outline of a file of the new build. None if there is no such file."""

    def files_with(self, text: bytes, package: str) -> list[str]:
        """The package's Python files that hold this text."""


def follow(change: LineChange, old: Outline, build: NewBuild) -> PlacedChange | None:
    """A proposal in the place where the definition around the change is now. None if there is none."""
    for definition in holding(change, old):
        for new, found in _whereabouts(definition, old, build):
            within = (definition.start, max(definition.end, change.end), found.start, found.end)
            placed = place(_inside(change, definition, old), Alignment(old, new, within))
            name, now = ".".join(definition.names), ".".join(found.names)
            where = f"to {new.path}" if new.path != old.path else "within the file"
            said = f"{name} moved {where}" + (f", and is now {now}." if now != name else ".")
            outcome = PortOutcome.CONFLICT if placed.outcome is PortOutcome.CONFLICT else PortOutcome.REVIEW
            why = "It has this change already." if placed.outcome is PortOutcome.UPSTREAM else placed.why
            if outcome is PortOutcome.CONFLICT and (new.path, now) == (old.path, name):
                said = ""  # It may well be where it was.
            return PlacedChange(outcome, placed.replacement, f"{said} {why}".strip())
    return None


def renamed_file(old: Outline, build: NewBuild) -> Outline | None:
    """For a file that is gone: the one that now holds most of it."""
    tops = sorted((each for each in old.definitions if len(each.names) == 1), key=lambda d: d.start - d.end)
    for definition in tops[:3]:
        for new, _ in _whereabouts(definition, old, build):
            if share_in_common(old.lines, new.lines) >= MIN_SHARE:
                return new
    return None


def holding(change: LineChange, old: Outline) -> list[DefinitionSpan]:
    """The functions and classes of the old file that hold a change, the innermost first.

    Lines that are added at the end of a definition belong to it if they are indented under it.
    """
    end = change.start if change.start == change.end else change.end
    while end > 0 and not old.lines[end - 1].strip():
        end -= 1
    around = old.around(min(change.start, end), end)
    if change.start < change.end:
        return around
    return [each for each in around if indent_of(old.lines[each.start]) < depth_of(change.new)]


def _inside(change: LineChange, definition: DefinitionSpan, old: Outline) -> LineChange:
    """Moves an insertion up to the end of the definition, above the blank lines that follow it."""
    if change.start != change.end or change.start <= definition.end:
        return change
    lines = [*old.lines[definition.end : change.start], *change.new]
    while lines and not lines[-1].strip():
        lines.pop()
    return LineChange(definition.end, definition.end, lines)


def _whereabouts(
    definition: DefinitionSpan, old: Outline, build: NewBuild
) -> Iterator[tuple[Outline, DefinitionSpan]]:
    """Yields the file and span where an old function or class is in the new build.

    It yields at most one: where two are as likely, a choice between them would be a guess.
    """
    body, names = old.lines[definition.start : definition.end], definition.names

    def share(option: tuple[Outline, DefinitionSpan]) -> float:
        return share_in_common(body, option[0].lines[option[1].start : option[1].end])

    def only_best(options: list[tuple[Outline, DefinitionSpan]], least: float) -> list[int]:
        shares = [share(option) for option in options]
        best = [n for n, each in enumerate(shares) if each >= least and each > max(shares) - 0.1]
        return best if len(best) == 1 else []

    same_file = build.outline(old.path)
    here = [(same_file, each) for each in same_file.definitions] if same_file else []
    if options := [option for option in here if option[1].names == names]:
        yield from (options[n] for n in only_best(options, 0))
        return
    # A definition that the old build had too is a look-alike, and not this one.
    earlier = {each.names for each in old.definitions}
    fresh = [
        each for each in here if each[1].names not in earlier and each[1].is_class == definition.is_class
    ]
    for options, least in (
        ([option for option in fresh if option[1].names[-1] == names[-1]], MIN_SHARE),
        (fresh if len(body) > 4 else [], MIN_SHARE_RENAMED),
    ):
        if best := only_best(options, least):
            yield options[best[0]]
            return
    options = _in_other_files(definition, old, build)
    yield from (options[n] for n in only_best(options, MIN_SHARE))


def _in_other_files(
    definition: DefinitionSpan, old: Outline, build: NewBuild
) -> list[tuple[Outline, DefinitionSpan]]:
    """Finds a definition in the package's other files, by its full name.

    Failing that, a method is found by its own name, if only one file defines that.
    """
    names = definition.names
    top = next(each for each in old.definitions if each.names == names[:1])

    def defining(text: str, most: int) -> list[tuple[Outline, DefinitionSpan]]:
        paths = build.files_with(text.encode(), old.path.partition("/")[0])
        others = [build.outline(path) for path in paths if path != old.path] if len(paths) <= most else []
        return [(new, each) for new in others if new for each in new.definitions]

    opening = f"class {names[0]}" if top.is_class else f"def {names[0]}("
    options = [option for option in defining(opening, MAX_FILES_WITH_NAME) if option[1].names == names]
    if options or len(names) == 1 or definition.is_class:
        return options
    return [option for option in defining(f"def {names[-1]}(", 1) if option[1].names[-1] == names[-1]]
