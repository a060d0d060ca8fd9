"""Builds the before-and-after pairs that are shown as the diff of a patch or a write."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

from patchbay._edits.edit import Files
from patchbay._planning.change.plan import Intent, RefusedError
from patchbay._planning.change.planner import make_plan
from patchbay._planning.state.placing import PlacedPart, place, with_part
from patchbay._planning.state.status import State
from patchbay._planning.state.survey import Survey
from patchbay._target.core.requests import Change


class Comparison(NamedTuple):
    """Two forms of a file, or for drift, the expected and the found form of one place in it."""

    path: str
    before: bytes | None
    after: bytes | None
    drift: str | None = None  # the place and the cause
    first_line: int = 1


def of_changes(changes: tuple[Change, ...]) -> list[Comparison]:
    return [Comparison(*change) for change in changes]


def of_patch(survey: Survey, patch_id: str) -> list[Comparison]:
    """What applying would change, what is applied, or what was expected against what is found."""
    status = survey.status(patch_id)
    if status.state in (State.INVALID, State.INAPPLICABLE):
        return []
    if status.outdated:
        with suppress(RefusedError):  # If the new text does not fit, the applied one is shown.
            return of_changes(make_plan(survey, Intent(on=(patch_id,))).changes)
    key = survey.on_disk(patch_id).key
    shown = [
        Comparison(
            finding.path,
            finding.expected.encode(errors="replace"),
            finding.found.encode(errors="replace"),
            finding.describe(),
            finding.line or 1,
        )
        for finding in survey.verdict(key).findings
        if finding.expected or finding.found
    ]
    for part, stack in survey.stacks.of(key):
        if part in stack.upstream:
            if status.state is State.UPSTREAM and stack.original and not part.downloads:
                shown += _differences(
                    next(iter(part.reversals(stack.original)), stack.original), stack.original
                )
        elif part in stack.present:
            if not status.is_on:
                continue
            covers = stack.covering(part)
            shown += _differences(stack.without([*covers, part])[0], stack.without(covers)[0])
        elif status.state is not State.UPSTREAM and not stack.taken_names(part):
            before = survey.beneath(key, stack)
            for lower in survey.in_order([patch_id])[:-1]:  # Its dependencies from before it was wiped.
                if lower in stack.parts and lower not in before.by_key and status.state is State.PRISTINE:
                    before = with_part(before, stack.parts[lower])
            if isinstance(placed := place(before, part, guess=True), PlacedPart):
                shown += _differences(before.top(), placed.layers.top())
    return shown


def _differences(before: Files, after: Files) -> list[Comparison]:
    return [Comparison(path, before[path], after[path]) for path in before if before[path] != after[path]]
