"""The report that `add` and `capture` share."""

from __future__ import annotations

from typing import Any

from patchbay._cli.invocation import Invocation
from patchbay._cli.write_command import report_done
from patchbay._ops.adopt.add import Attempt
from patchbay._ops.adopt.new_patch import Adopted
from patchbay._ops.adopt.script_failures import last_lines
from patchbay._ops.environments import Environment
from patchbay._planning.state.status import PatchStatus
from patchbay._reports.adoption import adopted_report, apply_hint, attempts_report, state_report
from patchbay._reports.json_schema import error_json, messages_json, reason_json
from patchbay._reports.lines import prose


def report_adopted(call: Invocation, adopted: Adopted) -> None:
    terminal = call.terminal
    call.envelope["patch"] = _patch_json(adopted)
    for line in last_lines(adopted.output):
        terminal.warn((f"| {line}", "faint"))
    if adopted.done:
        report_done(call, adopted.done)
    for environment, status in [] if adopted.done else adopted.states:
        call.report(environment, patches=[_state_json(status)])
        call.heading(environment)
        terminal.show(state_report(status))
    terminal.show([*adopted_report(adopted), *prose([apply_hint(adopted, call.scope)])])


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
    terminal.show([*attempts_report(attempts, call.scope), *prose([apply_hint(attempts, call.scope)])])


def _patch_json(adopted: Adopted) -> dict[str, Any]:
    return {
        "id": adopted.id,
        "outcome": adopted.outcome.value,
        "folder": adopted.folder,
        "notes": messages_json(adopted.notes),
        "unheld": adopted.unheld,
        "output": adopted.output,
    }


def _state_json(status: PatchStatus) -> dict[str, Any]:
    return {
        "id": status.id,
        "state": status.state.value,
        "reason": reason_json(status),
        "files": status.files,
    }


def _attempt_json(attempt: Attempt) -> dict[str, Any]:
    result = attempt.result
    found = {"patch": _patch_json(result)} if isinstance(result, Adopted) else {"error": error_json(result)}
    return {
        "source": attempt.source,
        "id": attempt.id,
        "outcome": attempt.outcome.value,
        "recipe": attempt.recipe,
        "builds_on": list(attempt.builds_on),
        **found,
    }
