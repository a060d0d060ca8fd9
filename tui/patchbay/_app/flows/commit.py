"""Reviewing, committing and reporting a write."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from patchbay._app.flows.forcing import wants_force
from patchbay._app.pages.review import ReviewPage, review_document
from patchbay._app.render.document import Document
from patchbay._app.render.header import node_names
from patchbay._app.render.spans import advice, report_lines
from patchbay._app.shell import Shell, View
from patchbay._app.state.cluster import Cluster, next_view
from patchbay._ops import history
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Environment
from patchbay._ops.write import retry
from patchbay._ops.write.advice import tried_advice
from patchbay._ops.write.commit import Done, commit, dry_run_writes
from patchbay._ops.write.proposal import Write
from patchbay._reports.lines import Line, Report
from patchbay._reports.undo_redo import done_label, effect_of, way_back
from patchbay._reports.writes import after_write_report
from patchbay._target.core.errors import PatchbayError, StaleError
from patchbay._target.core.requests import Ledger

Result = TypeVar("Result")
PlanTask = Callable[[Dialogue], list[Write]]

STALE = "The files changed during the review, so nothing was written. This is the plan as it stands now."


async def change(shell: Shell, label: str, task: Callable[[Dialogue], Result]) -> Result:
    """Runs work that writes, and shows the disk as it then is, whether the work succeeded or not."""
    scope, earlier = shell.session.scope, shell.session.view
    after: list[Cluster] = []

    def run(dialogue: Dialogue) -> Result:
        try:
            return task(dialogue)
        finally:
            # A catalog that cannot be listed is the watcher's to report; it must not pass for a failed write.
            with suppress(PatchbayError):
                after.append(next_view(scope, earlier))

    try:
        return await shell.work(label, run, writes=True)
    finally:
        if after:
            shell.see(after[0])


async def review(
    shell: Shell,
    title: str,
    plan: PlanTask,
    command: Callable[[bool], str] | None,
    warnings: Sequence[str] = (),
    afterwards: Sequence[Line] = (),
) -> bool:
    """Plans a write, shows it for review, and commits it if approved.

    Returns whether it was written. `command` gives the command line that does it, with or without verifying.
    """
    shown = list(warnings)

    def prepare(dialogue: Dialogue) -> tuple[list[Write], Document]:
        writes = dry_run_writes(_planned(shell, plan, dialogue))
        return writes, review_document(writes, shown)

    while True:
        writes, document = await shell.work("Planning and checking", prepare)
        if all(write.is_empty for write in writes):
            notes = dict.fromkeys(note for write in writes for note in write.notes)
            shell.page.say(advice(["Nothing to change.", *notes]))
            return False
        verifiable = any(write.plan and write.plan.applied for write in writes)
        approval = await shell.ask(ReviewPage(title, document, verifiable, command))
        if approval is None:
            return False
        try:
            done = await change(shell, "Writing", partial(_commit, writes, approval.verify))
        except StaleError:
            shell.keyboard.forget_typed_ahead()
            shown = [STALE, *warnings]
        else:
            report(shell, done, command(approval.verify) if command else None, last=afterwards)
            return True


def _planned(shell: Shell, plan: PlanTask, dialogue: Dialogue) -> list[Write]:
    with tried_advice(shell.session.scope, shell.session.view.environments):
        return plan(dialogue)


def _commit(writes: list[Write], verify: bool, dialogue: Dialogue) -> list[Done]:
    gate = None
    if verify:
        from patchbay._ops.verify.verify import VerifyingGate

        gate = VerifyingGate(dialogue)
    return commit(writes, dialogue, gate)


async def write_now(shell: Shell, label: str, plan: PlanTask, command: str) -> None:
    environments = shell.session.view.environments
    done = await change(
        shell,
        label,
        lambda dialogue: retry.carry_out(environments, partial(_planned, shell, plan, dialogue), dialogue),
    )
    report(shell, done, command)


class _UnseenStepError(PatchbayError):
    """Raised when undo or redo would act on a different history entry than the operator expects."""

    def __init__(self, node: str) -> None:
        super().__init__("Another write has changed the history.")
        self.node = node


async def step(shell: Shell, undo: bool) -> None:
    session, direction = shell.session, "undo" if undo else "redo"
    environments, known = session.view.environments, dict(session.known_ledgers)

    propose = history.propose_undo if undo else history.propose_redo

    def plan(_: Dialogue) -> list[Write]:
        writes = propose(environments)
        for write in writes:
            ledger = known.get(write.environment.label)
            expected = ledger and (ledger.next_undo if undo else ledger.next_redo)
            if not expected or expected.number != write.request.steps:
                raise _UnseenStepError(write.environment.label)
        return writes

    try:
        await write_now(shell, f"{direction.capitalize()}ing", plan, session.command(direction))
    except _UnseenStepError as error:
        shell.keyboard.forget_typed_ahead(but="q")
        session.known_ledgers |= session.view.ledgers
        refusal = f"▲ Nothing was {direction}ne: another write has changed the history."
        shell.page.say([[(refusal, "warning")], *_next_step(session.view.ledgers.get(error.node), undo)])
    except PatchbayError as error:
        if await wants_force(shell, error, direction):
            command = session.command(direction, "--force")
            await review(shell, "Review", lambda _: propose(environments, force=True), lambda _: command)


def _next_step(ledger: Ledger | None, undo: bool) -> list[Line]:
    entry = ledger and (ledger.next_undo if undo else ledger.next_redo)
    if not entry:
        return []
    key, does = ("z", "undoes") if undo else ("Z", "redoes")
    return [
        [(key, "key"), (f" now {does} #{entry.number} {entry.summary}", ""), (f", by {entry.who}.", "faint")]
    ]


async def recover(shell: Shell) -> None:
    environments = shell.session.view.environments
    outcomes = await change(shell, "Recovering", lambda _: retry.recover(environments))
    shell.session.last_command = shell.session.command("recover")
    shell.session.known_ledgers |= shell.session.view.ledgers
    notes = dict.fromkeys(note for notes in outcomes for note in notes)
    shell.page.say(advice(notes or ["No write was interrupted."], "good"))


def report(
    shell: Shell,
    done: Sequence[Done],
    command: str | None,
    lead: Sequence[Line] = (),
    page: View | None = None,
    last: Sequence[Line] = (),
) -> None:
    session, written = shell.session, [each for each in done if each.entry]
    session.last_command = command
    for node in session.view.nodes:
        if node.reading and node.recent and node.recent[0] in [each.entry for each in written]:
            session.known_ledgers[node.environment.label] = node.reading.ledger
    (page or shell.page).say(
        [
            *lead,
            *([_outcome(shell, written)] if written else [] if lead else [[("Nothing to change.", "")]]),
            *advice(dict.fromkeys(note for each in done for note in each.notes)),
            *by_node(shell, {each.write.environment: after_write_report(each) for each in written}),
            *last,
        ]
    )


def by_node(shell: Shell, reports: Mapping[Environment, Report]) -> list[Line]:
    """Each node's report, under its name if there are several nodes."""
    names = _names(shell)
    lines: list[Line] = []
    for environment, its in reports.items():
        lines += [[(f"On {names[environment.label]}:", "strong")]] if its and len(names) > 1 else []
        lines += report_lines(its)
    return lines


def _names(shell: Shell) -> dict[str, str]:
    environments = shell.session.view.environments
    return dict(zip((each.label for each in environments), node_names(environments), strict=True))


def _outcome(shell: Shell, written: Sequence[Done]) -> Line:
    names, first = _names(shell), written[0].write.request
    where = f" on {', '.join(names[each.write.environment.label] for each in written)}" * (len(names) > 1)
    readings = {each.environment.label: each for each in shell.session.view.readings}
    effects = []
    for each in written:
        request, reading = each.write.request, readings.get(each.write.environment.label)
        effects.append(effect_of(request, reading.statuses(request.patches) if reading else ()))
    label, effect = done_label(first), "; ".join(dict.fromkeys(effects))
    said = f"{label}: {effect}{where}" if first.steps is None else f"{label}{where}: {effect}"
    key, does = ("Z", " redoes it.") if way_back(first).verb == "redo" else ("z", " takes it back.")
    return [(f"✓ {said}. ", "good"), (key, "key"), (does, "")]
