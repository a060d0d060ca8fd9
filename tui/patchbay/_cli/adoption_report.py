"""The report that `add` and `capture` share."""

from __future__ import annotations

import shlex
from typing import Any

from patchbay._cli.invocation import Invocation, error_json
from patchbay._cli.write_command import report_done
from patchbay._ops.adopt.add import ADOPTED, PARTLY_ADOPTED, REFUSED, Attempt, tally
from patchbay._ops.adopt.convert import last_lines
from patchbay._ops.adopt.new_patch import Adopted
from patchbay._ops.environments import Environment
from patchbay._planning.state.status import PatchStatus, State
from patchbay._target.core.text import count

MAX_LISTED_FILES = 10

_STYLES = {ADOPTED: "green", PARTLY_ADOPTED: "yellow", REFUSED: "red"}


def report_adopted(call: Invocation, adopted: Adopted) -> None:
    terminal = call.terminal
    call.envelope["patch"] = _patch_json(adopted)
    for line in last_lines(adopted.output):
        terminal.warn((f"| {line}", "dim"))
    if adopted.done:
        report_done(call, adopted.done)
    for environment, status in [] if adopted.done else adopted.states:
        call.report(environment, patches=[_state_json(status)])
        call.heading(environment)
        terminal.say("  ", terminal.state(status.state), "  ", (adopted.id, "bold"))
        for path in status.files[:MAX_LISTED_FILES]:
            terminal.say("    ", path)
        if len(status.files) > MAX_LISTED_FILES:
            terminal.say("    and ", count(len(status.files) - MAX_LISTED_FILES, "more file"))
        if status.reason:
            terminal.paragraph(status.reason, 4)
    for note in adopted.notes:
        terminal.paragraph(note, 0)
    if adopted.unheld:
        terminal.say(("The patch does not hold all that was done:", "yellow"))
        for effect in adopted.unheld:
            terminal.paragraph(effect, 2, "yellow")
    if adopted.partly:
        terminal.say(("Only partly adopted: ", "yellow"), adopted.folder)
    else:
        terminal.say(("Added: ", "green"), adopted.folder)
    _suggest_apply(call, [adopted], "Put that part" if adopted.partly else "Put it")


def report_attempts(call: Invocation, attempts: list[Attempt]) -> None:
    terminal = call.terminal
    call.envelope["sources"] = list(map(_attempt_json, attempts))
    adopted = [attempt.result for attempt in attempts if isinstance(attempt.result, Adopted)]
    states: dict[Environment, list[PatchStatus]] = {}
    for environment, status in (state for each in adopted for state in each.states):
        states.setdefault(environment, []).append(status)
    for environment, statuses in states.items():
        call.report(environment, patches=list(map(_state_json, statuses)))
        call.heading(environment)
    for attempt in attempts:
        terminal.say(
            (f"{attempt.outcome:<16}", _STYLES[attempt.outcome]), (attempt.id or attempt.source, "bold")
        )
        for remark in attempt.remarks:
            terminal.paragraph(remark, 4)
    terminal.say((tally(attempts), "bold"), f". The catalog is {call.scope.own_catalog}" if adopted else ".")
    _suggest_apply(call, [each for each in adopted if not each.partly], "Put the adopted ones")


def _suggest_apply(call: Invocation, adopted: list[Adopted], put: str) -> None:
    scope = call.scope
    fitting = {
        each.id: [
            environment
            for environment, status in each.states
            if status.state is State.PRISTINE or status.outdated
        ]
        for each in adopted
        if not each.blocked
    }
    # Named targets are written to together, so a patch has to fit them all.
    ids = [patch_id for patch_id, places in fitting.items() if len(places) >= max(len(scope.on), 1)]
    if not ids:
        return
    places = fitting[ids[0]]
    where, options = "on", []
    if any(each.link.read_only for each in places):
        targets = [each.link.name for each in places if not each.link.read_only]
        if not targets:
            where = "on a container of that image"
            targets = [f"{places[0].link.name.partition('image:')[0]}docker:CONTAINER"]
        options = [word for target in targets for word in ("--on", target)]
        options += ["--env", scope.env] if scope.env else []
    elif len(adopted[0].states) > max(len(scope.on), 1):
        options = places[0].options
    call.terminal.say(f"{put} {where} with: {shlex.join(['patchbay', 'apply', *ids, *options])}")


def _patch_json(adopted: Adopted) -> dict[str, Any]:
    return {key: getattr(adopted, key) for key in ("id", "folder", "notes", "unheld", "output")}


def _state_json(status: PatchStatus) -> dict[str, Any]:
    return {"id": status.id, "state": status.state.value, "reason": status.reason, "files": status.files}


def _attempt_json(attempt: Attempt) -> dict[str, Any]:
    result = attempt.result
    found = {"patch": _patch_json(result)} if isinstance(result, Adopted) else {"error": error_json(result)}
    return {"source": attempt.source, "id": attempt.id, "outcome": attempt.outcome, **found}
