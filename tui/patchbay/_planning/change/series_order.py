"""Finds which patch of a series must go on first, where the later one also fits similar code without it."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from patchbay._planning.state.part import Part
from patchbay._planning.state.placing import PlacedPart, is_at_stated_lines, place
from patchbay._planning.state.survey import Survey
from patchbay._target.core.hunks import lines_of

NEAR = 40  # lines between the hunks of two patches that are worth trying on one another


def written_on(survey: Survey, patch_id: str, others: Collection[str]) -> Iterator[str]:
    """Those of `others` that the patch would rest on, although it also fits without them, at another line."""
    for part, stack in survey.stacks.of(patch_id):
        matches = (step.edit.match(stack.top, None) for step in part.steps if len(stack.parts) > 1)
        if not any(match and match.is_unmade and not is_at_stated_lines(match) for match in matches):
            continue
        for other in stack.parts.values():
            if other is part or other.key not in others or patch_id in other.needs or not _feeds(other, part):
                continue
            lower = place(stack.layers, other)
            upper = place(lower.layers, part) if isinstance(lower, PlacedPart) else None
            if isinstance(upper, PlacedPart) and other.key in upper.layers.by_key[part.key].rests_on:
                yield other.key


def _feeds(lower: Part, upper: Part) -> bool:
    """Whether `lower` adds a line that a hunk of `upper` looks for, at about the same place."""
    return any(
        (set(lines_of(below.new)) - set(lines_of(below.old))).intersection(lines_of(above.old))
        for below in (hunk for step in lower.steps for hunk in step.edit.hunks)
        for above in (hunk for step in upper.steps for hunk in step.edit.hunks)
        if below.line and above.line and abs(below.line - above.line) <= NEAR
    )
