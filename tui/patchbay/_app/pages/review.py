"""Every write of the app: its review, its commit and its report. Also undo, redo and recover."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeVar

from patchbay._app.cluster import Cluster, next_view, node_names
from patchbay._app.dialogs import Choice, show_error
from patchbay._app.input import Action, grouped, unless
from patchbay._app.pages import restart
from patchbay._app.pages.document_page import DocumentPage, copying
from patchbay._app.render.document import Document, DocumentItem
from patchbay._app.render.spans import message_lines, report_lines
from patchbay._app.shell import Shell, View
from patchbay._ops import history
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Environment
from patchbay._ops.verify.verify import VerifyingGate
from patchbay._ops.write.advice import tried_advice
from patchbay._ops.write.commit import Done, carry_out, commit, dry_run_writes, recover_writes
from patchbay._ops.write.hookless_builds import has_live_kernel_build
from patchbay._ops.write.proposal import Write
from patchbay._planning.comparison import of_changes
from patchbay._reports.lines import Line, Report, short_time, under_names
from patchbay._reports.verdict import findings_report
from patchbay._reports.writes import recovery_report, write_report
from patchbay._target.core.errors import Hint, PatchbayError, StaleError
from patchbay._target.core.requests import Change, HistoryEntry
from patchbay._target.core.text import count

Result = TypeVar("Result")
PlanTask = Callable[[Dialogue], list[Write]]

STALE = "The files changed during the review, so nothing was written. This is the plan as it stands now."
LIVE_KERNEL = "The live server could build the changed kernel. Write it with t, which stops the server first."
STEP_KEYS = {"undo": "z", "redo": "Z"}
FORCE = Choice("f F", "force, after a review")


def actions(shell: Shell) -> list[Action]:
    view, locked = shell.session.view, shell.session.why_not_write
    ledgers = list(view.ledgers.values())
    damaged = any(ledger.damage for ledger in ledgers)
    unknown = view.lacks_a_node or damaged  # Only trying can tell.
    has_host = any(link.engine for link, _ in view.environments)  # It may have a history of its own.
    can_undo = unknown or has_host or view.interrupted or any(ledger.next_undo for ledger in ledgers)
    can_redo = unknown or has_host or any(ledger.next_redo for ledger in ledgers)
    return grouped(
        "Change",
        Action(
            "z",
            "Undo the last write",
            partial(take_step, shell, "undo"),
            "undo",
            locked or unless(can_undo, "There is nothing to undo."),
            subject=_quoted(view.next_undo),
            rereads=not locked,
        ),
        Action(
            "Z",
            "Redo",
            partial(take_step, shell, "redo"),
            "redo",
            locked or unless(can_redo, "There is nothing to redo."),
            subject=_quoted(view.next_redo),
            rereads=not locked,
        ),
        Action(
            "r",
            "Recover: finish or cancel an interrupted write",
            partial(recover, shell),
            "recover",
            locked or unless(view.interrupted or unknown, "No write was interrupted."),
            unsure=not (view.interrupted or damaged),
            rereads=not locked,
        ),
    )


def _quoted(entry: HistoryEntry | None) -> str:
    return f'"{entry.summary}" ({short_time(entry.time)})' if entry else ""


class Approval(NamedTuple):
    verify: bool
    on_server: bool = False


class ReviewPage(DocumentPage[Approval]):
    def __init__(
        self, title: str, document: Document, verifiable: bool, command: Callable[[bool], str] | None
    ) -> None:
        super().__init__(title, document)
        self._verifiable = verifiable
        self._command = command

    def own_actions(self) -> list[Action]:
        unverifiable = None if self._verifiable else "This puts no patch on, so there is none to verify."
        return [
            *grouped(
                "Review",
                Action("enter", "Write this", partial(self.finish, Approval(False)), "write"),
                Action(
                    "t",
                    "Write, and restart the server; take it back if that fails",
                    partial(self.finish, Approval(False, on_server=True)),
                    "write and try",
                    unless(restart.can_restart(self.shell.session), restart.NO_SERVER),
                ),
                Action(
                    "v",
                    "Write and verify; roll back if that fails",
                    partial(self.finish, Approval(True)),
                    "write and verify",
                    unverifiable,
                ),
                copying(self.shell, self._command(False) if self._command else ""),
            ),
            *super().own_actions(),
        ]


def review_document(writes: Sequence[Write], warnings: Sequence[str]) -> Document:
    """Builds the review: warnings, summaries, checks and diffs.

    Nodes that get the same bytes share a diff.
    """
    names = node_names([write.environment for write in writes])
    alike: dict[tuple[str, tuple[Change, ...]], list[int]] = {}
    for number, write in enumerate(writes):
        alike.setdefault((write.request.summary, write.request.changes), []).append(number)
    head: list[DocumentItem] = [[("▲ ", "warning"), (warning, "warning")] for warning in warnings]
    diffs: list[DocumentItem] = []
    for (summary, changes), numbers in alike.items():
        where = f" on {', '.join(names[number] for number in numbers)}" if len(writes) > 1 else ""
        title: Line = [
            (summary[:1].upper() + summary[1:] or "Nothing to change", "strong"),
            (where, "accent"),
        ]
        head.append(title)
        notes = dict.fromkeys(note for number in numbers for note in writes[number].notes)
        head += message_lines(notes, "warning", "  ")
        head += report_lines(
            findings_report((found for number in numbers for found in writes[number].findings), indent=2)
        )
        if changes:
            diffs += [[], title] if len(alike) > 1 else [[]]
            diffs += of_changes(changes)
    return Document([*head, *_checks(writes), *diffs]).prehighlighted()


def _checks(writes: Sequence[Write]) -> list[Line]:
    """Lists the checks that the writes passed. A failed check is an error, so it never reaches a review."""
    changes = [change for write in writes for change in write.request.changes]
    compiled = {change.path for change in changes if change.path.endswith(".py") and change.after is not None}
    installs = [write.environment.install for write in writes]
    pythons = sorted(
        {install.python_version for install in installs if install.python and install.python_version}
    )
    under = f" under Python {', '.join(pythons)}" if pythons else ""
    passed = [
        f"{count(len({change.path for change in changes}), 'file')} can be written" if changes else "",
        f"{count(len(compiled), 'Python file')} compiled{under}" if compiled else "",
        "Each patch ends up in the state that you asked for" if any(write.plan for write in writes) else "",
    ]
    return [[("✓ ", "good"), (check, "")] for check in passed if check]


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
            shell.set_view(after[0])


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
        kernel_warnings = [LIVE_KERNEL] if has_live_kernel_build(writes) else []
        return writes, review_document(writes, [*shown, *kernel_warnings])

    while True:
        writes, document = await shell.work("Planning and checking", prepare)
        verifiable = any(write.plan and write.plan.applied for write in writes)
        # With nothing to review it is still committed, for its findings and the cache hook.
        is_idle = all(write.is_empty for write in writes)
        approval = (
            Approval(False) if is_idle else await shell.ask(ReviewPage(title, document, verifiable, command))
        )
        if approval is None:
            return False
        if approval.on_server:
            restart.start(shell, writes)
            return False  # The trial says whether it stays.
        try:
            done = await change(shell, "Writing", partial(_commit, writes, approval.verify))
        except StaleError:
            shell.keyboard.forget_typed_ahead()
            shown = [STALE, *warnings]
        else:
            report(shell, done, command(approval.verify) if command else None, last=afterwards)
            return not is_idle


def _planned(shell: Shell, plan: PlanTask, dialogue: Dialogue) -> list[Write]:
    with tried_advice(shell.session.scope, shell.session.view.environments):
        return plan(dialogue)


def _commit(writes: list[Write], verify: bool, dialogue: Dialogue) -> list[Done]:
    return commit(writes, dialogue, VerifyingGate(dialogue) if verify else None)


async def write_now(shell: Shell, label: str, plan: PlanTask, command: str) -> None:
    environments = shell.session.view.environments
    done = await change(
        shell,
        label,
        lambda dialogue: carry_out(environments, partial(_planned, shell, plan, dialogue), dialogue),
    )
    report(shell, done, command)


class _UnseenStepError(PatchbayError):
    """Raised when undo or redo would act on a different history entry than the operator expects."""

    def __init__(self, node: str) -> None:
        super().__init__("Another write has changed the history.")
        self.node = node


class _StepOnHostError(PatchbayError):
    """Raised when the next step is in the history of a container's host, which the operator has not seen."""


async def take_step(shell: Shell, verb: history.Action) -> None:
    session = shell.session
    environments, known = session.view.environments, dict(session.known_ledgers)

    async def review_step(force: bool) -> None:
        command = session.command(verb, force=force)
        await review(
            shell, "Review", lambda _: history.propose_step(environments, verb, force), lambda _: command
        )

    def plan(_: Dialogue) -> list[Write]:
        writes = history.propose_step(environments, verb)
        for write in writes:
            if write.is_step_on_hosts:
                raise _StepOnHostError("Only the host has that write.")
            ledger = known.get(write.environment.label)
            expected = history.next_entry(ledger, verb) if ledger else None
            if not expected or expected.number != write.request.steps:
                raise _UnseenStepError(write.environment.label)
        return writes

    try:
        await write_now(shell, f"{verb.capitalize()}ing", plan, session.command(verb))
    except _StepOnHostError:
        await review_step(force=False)
    except _UnseenStepError as error:
        shell.keyboard.forget_typed_ahead(but="q")
        session.accept_history()
        lines = [[(f"▲ Nothing was {verb}ne: another write has changed the history.", "warning")]]
        ledger = session.view.ledgers.get(error.node)
        if ledger and (entry := history.next_entry(ledger, verb)):
            does = f" now {verb}es #{entry.number} {entry.summary}"
            lines.append([(STEP_KEYS[verb], "key"), (does, ""), (f", by {entry.who}.", "faint")])
        shell.page.say(lines)
    except PatchbayError as error:
        if await wants_force(shell, error, verb):
            await review_step(force=True)


async def recover(shell: Shell) -> None:
    environments = shell.session.view.environments
    outcomes = await change(shell, "Recovering", lambda _: recover_writes(environments))
    shell.session.last_command = shell.session.command("recover")
    shell.session.accept_history()
    shell.page.say(report_lines(recovery_report(note for notes in outcomes for note in notes)))


def report(
    shell: Shell,
    results: Sequence[Done],
    command: str | None,
    lead: Sequence[Line] = (),
    page: View | None = None,
    last: Sequence[Line] = (),
) -> None:
    """Says what a write did, between the lines of `lead` and `last`, and remembers its command."""
    session, entries = shell.session, [done.entry for done in results]
    session.last_command = command
    for node in session.view.nodes:
        if node.reading and node.recent and node.recent[0] in entries:
            session.known_ledgers[node.environment.label] = node.reading.ledger
    outcome, way_back, rest = write_report(results, session.view.readings, _names(shell))
    lines = list(lead)
    if way_back:
        does = " redoes it." if way_back.verb == "redo" else " takes it back."
        lines.append([(f"✓ {outcome} ", "good"), (STEP_KEYS[way_back.verb], "key"), (does, "")])
    elif not lead:
        lines.append([("Nothing to change.", "")])
    offer = restart.offer(shell, results)
    if offer:
        lines.append(restart.OFFER)
    (page or shell.page).say([*lines, *report_lines(rest), *last], offer)


def by_node(shell: Shell, reports: Mapping[Environment, Report]) -> list[Line]:
    """Each node's report, under its name if there are several nodes."""
    by_label = {environment.label: report for environment, report in reports.items()}
    return report_lines(under_names(by_label, _names(shell)))


def _names(shell: Shell) -> dict[str, str]:
    """The nodes' names by label; none if there is only one node."""
    environments = shell.session.view.environments
    labels = [environment.label for environment in environments]
    return dict(zip(labels, shell.session.view.names, strict=True)) if len(labels) > 1 else {}


def advises_force(error: PatchbayError, verb: str = "") -> bool:
    """Whether a refusal advises the same write, or `verb`, with --force."""
    hints = [message for message in (*error.steps, *error.details) if isinstance(message, Hint)]
    return any((hint.is_option or hint.verb == verb) and "--force" in hint.flags for hint in hints)


async def wants_force(shell: Shell, error: PatchbayError, verb: str, choice: Choice = FORCE) -> bool:
    """Shows a refusal, and returns whether the operator chose to force the write.

    Raises the error again if it does not advise that.
    """
    if not advises_force(error, verb):
        raise error
    return bool(await show_error(shell, error, [choice]))
