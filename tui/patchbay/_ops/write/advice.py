"""Tries the applies and reverts that a refusal suggests, so that none leads only to another refusal."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from patchbay._ops.environments import Environment, Scope, on_all
from patchbay._ops.status import Reading, read
from patchbay._ops.write.feasibility import obstacle
from patchbay._planning.change.intent import Intent, RefusedError
from patchbay._target.core.errors import PatchbayError, UsageError
from patchbay._target.core.hints import Hint, Message, command_hint, prefixed

_FORCE = ("--force",)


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
                each._replace(scope=place) if isinstance(each, Hint) and not each.is_option else each
                for each in error.steps
            ]
        raise


def _revise(error: PatchbayError, scope: Scope, environments: Sequence[Environment]) -> None:
    if not any(map(_intent, (*error.details, *error.steps))):
        return
    with suppress(PatchbayError):  # Untried advice is better than none.
        catalog = scope.catalog()
        readings = on_all(lambda each: read(each, catalog), environments)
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
            tried += [each if each is hint else prefixed(hint.prefix, each) for each in working(hint)]
        else:
            tried.append(message)
    return tried
