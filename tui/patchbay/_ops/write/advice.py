"""Plans a write only to learn whether it would work, so that no advice leads to another refusal."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from patchbay._ops.environments import Environment, Scope
from patchbay._ops.status import Reading, read_all
from patchbay._ops.write.commit import dry_run_writes
from patchbay._ops.write.proposal import Write, propose_from
from patchbay._planning.change.plan import Intent, RefusedError
from patchbay._planning.state.status import State
from patchbay._planning.state.survey import Survey
from patchbay._target.core.errors import (
    Hint,
    Message,
    PatchbayError,
    StaleError,
    UsageError,
    command_hint,
    prefixed,
)
from patchbay._target.core.requests import Change
from patchbay._target.transaction import compile_check

_FORCE = ("--force",)


class ForceOptions(NamedTuple):
    """The directions in which --force can move a drifted patch."""

    off: bool
    on: bool


def accepted_write(reading: Reading, intent: Intent) -> Write | None:
    """The write that would carry out `intent`, or None if the planner refuses it."""
    try:
        return propose_from([reading], intent, None)[0]
    except PatchbayError:
        return None


def force_options(reading: Reading, patch_id: str) -> ForceOptions:
    def changes_something(intent: Intent) -> bool:
        write = accepted_write(reading, intent)
        return write is not None and not write.is_empty

    return ForceOptions(
        off=changes_something(Intent(off=(patch_id,), force=True)),
        on=changes_something(Intent(on=(patch_id,), force=True)),
    )


def obstacle(readings: Sequence[Reading], intent: Intent) -> PatchbayError | None:
    """Why this would be refused, as far as can be told without downloading anything."""
    try:
        dry_run_writes(propose_from(readings, intent, None))
    except StaleError:
        return None  # The real write plans afresh.
    except PatchbayError as error:
        return error
    return None


class Forecast(NamedTuple):
    twins: list[str]  # a sentence for each patch of the catalog that makes its change
    obstacles: list[str]  # why `apply` would refuse it, though it fits


def forecast(reading: Reading, patch_id: str) -> Forecast:
    """What applying a new patch to the environment as it is would run into."""
    if reading.survey.status(patch_id).state is not State.PRISTINE:
        return Forecast(_twins(reading.survey, patch_id), [])
    try:
        (write,) = propose_from([reading], Intent(on=(patch_id,)), None)
    except PatchbayError as error:
        causes = [detail for detail in error.details if isinstance(detail, str)] or [error.title]
        return Forecast([], [" ".join(["It cannot go on as things are:", *causes])])
    problems = compile_problems(reading.environment, write.request.changes)
    return Forecast(
        _twins(write.plan.after, patch_id) if write.plan else [],
        [f"Its result would not compile, so apply will refuse it: {problem}" for problem in problems],
    )


def compile_problems(environment: Environment, changes: Sequence[Change]) -> list[str]:
    sources = {
        change.path: change.after
        for change in changes
        if change.after is not None and change.path.endswith(".py")
    }
    return environment.call(compile_check.compile_problems, sources)


def _twins(survey: Survey, patch_id: str) -> list[str]:
    """Notes on the applied patches that make this one's change, or part of it. It is on in `survey`."""
    files = set(survey.status(patch_id).files)
    notes = []
    for other in survey.ids:
        status = survey.status(other)
        if other == patch_id or not status.is_on or files.isdisjoint(status.files):
            continue
        within, covers = survey.echoes(patch_id, [other]), survey.echoes(other, [patch_id])
        if within and covers:
            notes.append(f"It makes the same change as {other}; apply only one of them.")
        elif within or covers:
            notes.append(f"It {'is part of' if within else 'includes'} the change that {other} makes.")
    return notes


@contextmanager
def tried_advice(scope: Scope, environments: Sequence[Environment], named: bool = False) -> Iterator[None]:
    """Checks the applies and reverts suggested by an error raised in the block.

    One that would be refused is replaced by what that refusal suggests. With `named`, there is one
    environment among several in the scope, and each step names it.
    """
    try:
        yield
    except PatchbayError as error:
        _revise(error, scope, environments)
        if named:
            place = environments[0].options
            error.steps = [
                step._replace(scope=place) if isinstance(step, Hint) and not step.is_option else step
                for step in error.steps
            ]
        raise


def _revise(error: PatchbayError, scope: Scope, environments: Sequence[Environment]) -> None:
    if not any(map(_intent, (*error.details, *error.steps))):
        return
    with suppress(PatchbayError):  # Untried advice is better than none.
        catalog = scope.catalog()
        readings = read_all(environments, catalog)
        error.details = _tried(error.details, readings)
        error.steps = _tried(error.steps, readings) or error.steps


def _intent(message: Message) -> Intent | None:
    hint = command_hint(message)
    if not hint or hint.scope or not hint.subjects or hint.flags not in ((), _FORCE):
        return None
    if hint.verb == "apply":
        return Intent(on=hint.subjects, force=bool(hint.flags))
    return Intent(off=hint.subjects, force=bool(hint.flags)) if hint.verb == "revert" else None


def _tried(messages: list[Message], readings: Sequence[Reading]) -> list[Message]:
    hints = [hint for hint in map(command_hint, messages) if hint]
    seen = {hint.command() for hint in hints}
    # One way to overwrite is enough, and `undo --force` takes back the whole write.
    has_own_force = any(hint.flags == _FORCE and not _intent(hint) for hint in hints)

    def working(hint: Hint) -> list[Hint]:
        intent = _intent(hint)
        refusal = obstacle(readings, intent) if intent else None
        if isinstance(refusal, UsageError):  # No catalog has the patch.
            return []
        if not isinstance(refusal, RefusedError):
            return [hint]
        instead = []
        for step in (command_hint(step) for problem in refusal.problems for step in problem.steps):
            if step and step.command() not in seen and not (has_own_force and step.flags == _FORCE):
                seen.add(step.command())
                instead += working(step)
        return instead

    tried: list[Message] = []
    for message in messages:
        if hint := command_hint(message):
            tried += [step if step is hint else prefixed(hint.prefix, step) for step in working(hint)]
        else:
            tried.append(message)
    return tried
