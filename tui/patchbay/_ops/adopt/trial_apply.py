"""What applying a new patch would do, worked out before it is put in the catalog."""

from __future__ import annotations

from collections.abc import Sequence

from patchbay._ops.environments import Environment
from patchbay._ops.profiles import intent_for
from patchbay._ops.status import Reading
from patchbay._ops.write.proposal import propose_from
from patchbay._planning.change.intent import Intent, RefusedError
from patchbay._planning.state.status import State
from patchbay._planning.state.survey import Survey
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.named_tuple import NamedTuple
from patchbay._target.core.requests import Change
from patchbay._target.transaction import compile_check


class Forecast(NamedTuple):
    twins: list[str]  # a sentence for each patch of the catalog that makes its change
    obstacles: list[str]  # why `apply` would refuse it, though it fits


def forecast(reading: Reading, patch_id: str) -> Forecast:
    if reading.survey.status(patch_id).state is not State.PRISTINE:
        return Forecast(_twins(reading.survey, patch_id), [])
    try:
        (write,) = propose_from([reading], Intent(on=(patch_id,)), None)
    except PatchbayError as error:
        causes = [each for each in error.details if isinstance(each, str)] or [error.title]
        return Forecast([], [" ".join(["It cannot go on as things are:", *causes])])
    problems = compile_problems(reading.environment, write.request.changes)
    return Forecast(
        _twins(write.plan.after, patch_id) if write.plan else [],
        [f"Its result would not compile, so apply will refuse it: {problem}" for problem in problems],
    )


def compile_problems(environment: Environment, changes: Sequence[Change]) -> list[str]:
    sources = {
        each.path: each.after for each in changes if each.after is not None and each.path.endswith(".py")
    }
    return environment.link.call(compile_check.compile_problems, environment.install, sources)


def changes_for(reading: Reading, ids: Sequence[str]) -> Sequence[Change]:
    """The file changes that would leave these patches on, and no others.

    Patches that an image already has on are part of that image, and stay on.
    """
    survey = reading.survey
    wanted = survey.subjects.with_needs(ids)
    is_image = reading.environment.link.is_image
    applied = [] if is_image else [each for each in survey.ids if survey.status(each).is_on]
    changes: dict[str, Change] = {}
    misfit = any(survey.status(each).state is State.DRIFTED for each in survey.ids if each in wanted)
    if applied and (misfit or not set(applied) <= set(wanted)):
        # All come off, as in a new container: another recipe's patch may make the same edit as one of these.
        (write,) = propose_from([reading], Intent(off=tuple(applied)), None)
        changes = {each.path: each for each in write.request.changes}
        reading = reading._replace(survey=write.plan.after) if write.plan else reading
    if ids:
        (write,) = propose_from([reading], Intent(on=tuple(ids)), None)
        for each in write.request.changes:
            changes[each.path] = each._replace(before=changes.get(each.path, each).before)
    return [each for each in changes.values() if each.before != each.after]


def goes_on(reading: Reading, ids: Sequence[str]) -> bool:
    try:
        changes_for(reading, ids)
    except RefusedError:
        return False
    return True


def syncs(reading: Reading, ids: Sequence[str]) -> bool:
    try:
        propose_from([reading], intent_for([reading], ids), None)
    except PatchbayError:
        return False
    return True


def _twins(survey: Survey, patch_id: str) -> list[str]:
    """Notes on the applied patches that make this one's change, or part of it. It is on in `survey`."""
    files = set(survey.status(patch_id).files)
    said = []
    for other in survey.ids:
        status = survey.status(other)
        if other == patch_id or not status.is_on or files.isdisjoint(status.files):
            continue
        within, covers = survey.echoes(patch_id, [other]), survey.echoes(other, [patch_id])
        if within and covers:
            said.append(f"It makes the same change as {other}; apply only one of them.")
        elif within or covers:
            said.append(f"It {'is part of' if within else 'includes'} the change that {other} makes.")
    return said
