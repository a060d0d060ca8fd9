"""The command that `add` ends with: which new patches go on together, as a write would judge them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from patchbay._catalog.forms import first_form
from patchbay._ops.adopt.attempts import Attempt, patch_ids
from patchbay._ops.adopt.new_patch import Adopted
from patchbay._ops.adopt.records import Outcome
from patchbay._ops.environments import Environment, Scope
from patchbay._ops.profiles import intent_for
from patchbay._ops.status import Reading, read_all
from patchbay._ops.trial import minimal_needs
from patchbay._ops.write.advice import accepted_write
from patchbay._ops.write.proposal import judged, propose_from
from patchbay._planning.change.plan import Intent, RefusedError
from patchbay._planning.state.status import State
from patchbay._target.core.errors import Hint, Message, PatchbayError
from patchbay._target.core.text import few_in_a_line
from patchbay._target.core.versions import release_numbers

_RELEASE_IN_A_NAME = re.compile(r"(?<![\d.])0[._]\d{1,3}(?:[._]\d{1,3})?(?![^\W_])")
_MENDS = ("edit", "port")

_Reasons = dict[str, Sequence[Message]]  # why each patch is left out


class ClosingCommand(NamedTuple):
    ids: list[str]  # the patches that it puts on
    environments: list[Environment]
    recipe: str | None  # It is `sync` of this, else `apply`.


def closing_command(attempts: Sequence[Attempt], scope: Scope) -> ClosingCommand | None:
    """The one command that puts on those of the new patches that can go on."""
    recipe, *others = {attempt.recipe for attempt in attempts} or {None}
    if others or (recipe and any(one.outcome is Outcome.REFUSED or one.is_left_out for one in attempts)):
        return None
    wanted = patch_ids(attempts)
    places: dict[str, list[Environment]] = {}
    for attempt in attempts:
        patch = attempt.result
        if not isinstance(patch, Adopted) or patch.id not in wanted:
            continue
        if not recipe and (patch.blocked or (patch.partly and len(wanted) > 1)):
            continue
        fitting = [
            environment
            for environment, status in patch.states
            if status.state is State.PRISTINE
            or status.outdated
            or (environment in attempt.fits_after_sync and not status.is_on)
        ]
        # Named targets are written to together, so a patch has to fit them all.
        if fitting and len(fitting) >= len(scope.on):
            places[patch.id] = fitting
    if not places:
        return None
    environments = next(iter(places.values()))
    if len(scope.on) < 2 and not any(environment.link.is_image for environment in environments):
        environments = environments[:1]
    ids = [patch_id for patch_id, fitting in places.items() if set(environments) <= set(fitting)]
    return ClosingCommand(ids, environments, recipe)


def with_closing_judged(
    attempts: list[Attempt], scope: Scope, environments: Sequence[Environment]
) -> list[Attempt]:
    """Leaves patches out, each with its reason, until a write would accept the closing command."""
    ids = patch_ids(attempts)
    if not ids or not environments:
        return attempts
    try:
        readings = read_all(environments, scope.catalog(missing_ok=True))
    except PatchbayError as error:  # What was added must still be reported.
        return _leaving_out(attempts, dict.fromkeys(ids, (f"It could not be judged: {error.one_line()}",)))
    attempts = _with_final_states(attempts, readings)
    reading_of = {reading.environment: reading for reading in readings}
    command = closing_command(attempts, scope)
    if command and not command.recipe:
        sources = {attempt.id: attempt.source for attempt in attempts if attempt.id in command.ids}
        attempts = _leaving_out(attempts, _rivals(reading_of[command.environments[0]], sources))
    while command := closing_command(attempts, scope):
        refused: _Reasons = {}
        for reading in (reading_of[environment] for environment in command.environments):
            intent = intent_for([reading], ids) if command.recipe else Intent(on=tuple(command.ids))
            refused |= _refused(reading, intent)
        if not refused:
            break
        attempts = _leaving_out(attempts, refused)
    return attempts


def _leaving_out(attempts: list[Attempt], reasons: _Reasons) -> list[Attempt]:
    return [
        attempt.left_out(*reasons[attempt.id]) if attempt.id in reasons else attempt for attempt in attempts
    ]


def _with_final_states(attempts: list[Attempt], readings: Sequence[Reading]) -> list[Attempt]:
    """Reads each new patch's state again, since the patches added after it can change that state."""
    fitting: dict[str | None, list[Environment]] = {None: []}
    for recipe in {attempt.recipe for attempt in attempts} - {None}:
        ids = patch_ids([attempt for attempt in attempts if attempt.recipe == recipe])
        fitting[recipe] = [one.environment for one in readings if accepted_write(one, intent_for([one], ids))]
    final = []
    for attempt in attempts:
        if isinstance(attempt.result, Adopted) and attempt.outcome.has_patch:
            states = [(reading.environment, reading.survey.status(attempt.id)) for reading in readings]
            result = attempt.result._replace(states=states)
            attempt = attempt._replace(result=result, fits_after_sync=fitting[attempt.recipe])
        final.append(attempt)
    return final


def _refused(reading: Reading, intent: Intent) -> _Reasons:
    """The patches for whose sake the write would be refused. If it blames none, that is all of them."""
    lead = f"`{'sync' if intent.others_off else 'apply'}` would refuse it:"
    try:
        judged(propose_from([reading], intent, None))
    except PatchbayError as error:
        problems = error.problems if isinstance(error, RefusedError) else []
        reasons: _Reasons = {}
        for patch_id in intent.on:
            beneath = reading.survey.subjects.with_needs([patch_id])
            if problem := next((problem for problem in problems if problem.patch in beneath), None):
                cause = " ".join([lead, f"{problem.patch} {problem.headline}.", *problem.details[:2]])
                # Advice to apply or revert something else has not been tried, so it is not passed on.
                ways = [step for step in problem.steps if isinstance(step, Hint) and step.verb in _MENDS]
                reasons[patch_id] = [cause, *ways]
        return reasons or dict.fromkeys(intent.on, (f"{lead} {error.one_line()}",))
    return {}


def _rivals(reading: Reading, sources: Mapping[str, str]) -> _Reasons:
    """The patches to leave out so that the rest go on together. `sources` has each one's path.

    Of two rivals, the one that was made for the nearer release stays, else the first.
    """
    survey = reading.survey
    files = {patch_id: set(survey.status(patch_id).files) for patch_id in sources}

    def distance(patch_id: str) -> tuple[list[int], list[int]]:
        named = _RELEASE_IN_A_NAME.findall(sources[patch_id])
        base = first_form(survey.subjects.by_key[patch_id].patch).base
        installed = reading.environment.install.vllm_version
        return _apart(named[-1].replace("_", ".") if named else base, installed), _apart(base, installed)

    def writes(group: list[str]) -> dict[str, bytes | None] | None:
        write = accepted_write(reading, Intent(on=tuple(group)))
        return {change.path: change.after for change in write.request.changes} if write else None

    def clashes(patch_id: str, group: list[str]) -> bool:
        """Whether it is refused beside the group, or adds nothing to it."""
        return writes([*group, patch_id]) in (None, writes(group))

    chosen: list[str] = []
    rivals: dict[str, str] = {}
    for patch_id in sorted(sources, key=distance):
        near = [other for other in chosen if files[other] & files[patch_id]]
        twins = [other for other in near if _differ_by_release(sources[other], sources[patch_id])]
        status = survey.status(patch_id)
        if lacking := [need for need in status.needs if need in rivals]:
            rivals[patch_id] = f"It builds on {few_in_a_line(lacking, 3)}, which is left out."
        elif patch_id in survey.subjects.with_needs(chosen):
            chosen.append(patch_id)  # It adds nothing only because an earlier one brings it along.
        elif twins and not status.needs:
            rivals[patch_id] = f"It is {twins[0]} for another release."
        elif near and not status.is_on and clashes(patch_id, chosen):
            culprits = minimal_needs(near, partial(clashes, patch_id))
            rivals[patch_id] = f"It repeats or collides with {few_in_a_line(culprits or near, 3)}."
        else:
            chosen.append(patch_id)
    return {patch_id: [f"The next step leaves it out. {why}"] for patch_id, why in rivals.items()}


def _apart(release: str | None, installed: str | None) -> list[int]:
    """How far a release is from the installed one, in each of three numbers. An unknown one is not."""
    pairs = zip(release_numbers(release), release_numbers(installed), strict=False)
    return [*(abs(theirs - ours) for theirs, ours in pairs), 0, 0, 0][:3]


def _differ_by_release(one: str, other: str) -> bool:
    """Whether two paths are alike but for the release that they name, as v0.11/vllm and v0.12/vllm are."""
    return one != other and _RELEASE_IN_A_NAME.split(one) == _RELEASE_IN_A_NAME.split(other)
