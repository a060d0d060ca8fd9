"""The report that `add` and `capture` share."""

from __future__ import annotations

import shlex

from .._ops.adopting import last_lines
from .._ops.shelving import Adopted
from .._ops.wording import count
from .._planning.status import State
from .call import Call
from .writing import report_done

MAX_LISTED_FILES = 10


def report_adopted(call: Call, adopted: Adopted) -> None:
    terminal = call.terminal
    call.envelope["patch"] = {
        "id": adopted.id,
        "folder": adopted.folder,
        "notes": adopted.notes,
        "unheld": adopted.unheld,
        "output": adopted.output,
    }
    for line in last_lines(adopted.output):
        terminal.warn((f"| {line}", "dim"))
    if adopted.done:
        report_done(call, adopted.done)
    for environment, status in [] if adopted.done else adopted.states:
        patch = {"id": status.id, "state": status.state.value, "reason": status.reason, "files": status.files}
        call.report(environment, patches=[patch])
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
    terminal.say(("Added: ", "green"), adopted.folder)
    fitting = [environment for environment, status in adopted.states if status.state is State.PRISTINE]
    if fitting:
        is_only_choice = len(adopted.states) == 1 and not (call.scope.env or call.scope.on)
        options = [] if is_only_choice else fitting[0].options
        options += ["--patches", call.scope.patches[0]] if call.scope.patches else []
        terminal.say("Put it on with: ", shlex.join(["patchbay", "apply", adopted.id, *options]))
