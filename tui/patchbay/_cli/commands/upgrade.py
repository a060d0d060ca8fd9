"""The commands for moving to another release: matrix, and port with its questions about each hunk."""

from __future__ import annotations

import shutil
import sys
from functools import partial

from patchbay._cli.invocation import Invocation
from patchbay._cli.terminal import Terminal, emit, width_of
from patchbay._ops.adopt.patch_set import named_patches
from patchbay._ops.editor import edited
from patchbay._ops.fetch.releases import check_with_index
from patchbay._ops.matrix import applied_in, columns
from patchbay._ops.next_image import judge_image
from patchbay._ops.port.merge.outcomes import PortOutcome
from patchbay._ops.port.merge.resolution import HunkView
from patchbay._ops.port.patch_port import PatchPort
from patchbay._ops.port.porter import Attempt, Porter, QuitError, start_ports
from patchbay._ops.upgrade import Outcome, table_of
from patchbay._reports import port as reports
from patchbay._reports.json_schema import error_json
from patchbay._reports.lines import Paragraph, error_report
from patchbay._reports.upgrade import (
    cell_json,
    matrix_report,
    next_image_report,
    upgrade_json,
    upgrade_report,
)
from patchbay._target.core.errors import Hint, Message, PatchbayError, UsageError, option_hint
from patchbay._target.system import signals


def run_port(call: Invocation) -> int:
    args, terminal = call.args, call.terminal
    call.envelope["port"] = []
    for named in filter(None, (args.release, getattr(args, "from"))):
        for warning in check_with_index(named, terminal).warnings:
            terminal.paragraph(warning, "warning")
    porter, queue = start_ports(
        call.scope, args.ids, terminal, applied=args.applied, wiped=args.wiped, release=args.release
    )
    if not args.release:
        call.report(porter.reading.environment, porter.reading.ledger)
    if not queue:
        terminal.say(f"No patch {'is on' if args.applied else 'was wiped'}, so there is nothing to port.")
    elif len(queue) == 1:
        _port_one(call, porter, queue[0])
    else:
        _port_many(call, porter, queue)
    return 0


def _port_one(call: Invocation, porter: Porter, patch_id: str) -> None:
    """Ports one patch, showing all its details."""
    terminal = call.terminal

    def answer(port: PatchPort) -> None:
        terminal.show(reports.heading(port))
        _take_given_answers(call, port)
        if port.open_hunks and _can_ask(terminal):
            _ask_about_hunks(terminal, port)
        for view in port.open_hunks:
            terminal.show(reports.hunk_report(port, view))
        if not port.open_hunks:
            terminal.paragraph(reports.tally(port), indent=2)

    attempt = porter.attempt(patch_id, call.scope.own_catalog, answer, getattr(call.args, "from"))
    if error := _record(call, attempt):
        raise error
    assert attempt.port and attempt.result
    terminal.show(reports.result_report(attempt.port, attempt.result))
    table = table_of(porter, [attempt])
    call.envelope["upgrade"] = upgrade_json(table)
    for row in table.having(Outcome.BROKEN):
        ways: list[Message] = [row.next_step] if row.next_step else []
        ways.append("If another patch brings what it lacks, name both.")
        raise PatchbayError(f"{patch_id} fits, but is broken on this build.", [row.reason], ways)
    if attempt.result.folder and attempt.result.can_go_on and not call.args.release:
        wiped = Hint("Put back what was wiped", "apply", flags=("--wiped",))
        terminal.paragraph(wiped if attempt.result.was_wiped else Hint("Put it on", "apply", (patch_id,)))


def _port_many(call: Invocation, porter: Porter, queue: list[str]) -> None:
    """Ports what needs no answers, and shows the table. A terminal is then offered the open hunks."""
    args, terminal, own_catalog = call.args, call.terminal, call.scope.own_catalog
    start = getattr(args, "from")
    flags = _flag("--release", args.release) + _flag("--from", start)

    def ask(port: PatchPort) -> None:
        terminal.show(reports.heading(port))
        _take_given_answers(call, port)
        _ask_about_hunks(terminal, port)

    attempts = porter.attempt_all(queue, own_catalog, partial(_take_given_answers, call), start)
    table = table_of(porter, attempts, flags)
    terminal.show(upgrade_report(table))
    has_questions = any(attempt.port and attempt.port.open_hunks for attempt in attempts)
    if has_questions and _can_ask(terminal) and terminal.confirm("Go through the open hunks now?", []):
        attempts = porter.attempt_all(queue, own_catalog, ask, start, attempts)
        table = table_of(porter, attempts, flags)
        terminal.show([[], *upgrade_report(table)])
    for attempt in attempts:
        _record(call, attempt)
    call.envelope["upgrade"] = upgrade_json(table)
    if left := table.unsettled:
        raise PatchbayError(f"{len(left)} of {len(queue)} patches could not be ported: {', '.join(left)}.")


def _flag(name: str, value: str | None) -> tuple[str, ...]:
    return (name, value) if value else ()


def _take_given_answers(call: Invocation, port: PatchPort) -> None:
    """Takes up the answers of an unfinished port, and with --yes the proposals, which it prints."""
    args, terminal = call.args, call.terminal
    if args.start_over:
        port.forget_answers()
    elif port.resume():
        lead = f"Your earlier answers are used for {port.id}. Forget them"
        terminal.paragraph(option_hint(lead, "--start-over"), indent=2)
    if args.yes:
        for view in [view for view in port.open_hunks if view.outcome is PortOutcome.REVIEW]:
            terminal.show([reports.hunk_line(view), Paragraph(view.why, "", 2)])
            terminal.show(reports.proposal_report(port, view))
        port.take_proposals()


def _record(call: Invocation, attempt: Attempt) -> PatchbayError | None:
    """Adds a port to the envelope, and returns why it failed, if it did."""
    patch_id, port, result, error = attempt
    if port and not result and not error:
        error = _unanswered(call, port)
    entry = reports.port_json(patch_id, port, result)
    if error:
        error.steps = [_for_release(step, call.args.release) for step in error.steps]
        entry["error"] = error_json(error)
    call.envelope["port"].append(entry)
    return error


def _for_release(step: Message, release: str | None) -> Message:
    """Adds --release to a hint that advises `port`, so that it names the same target."""
    if release and isinstance(step, Hint) and step.verb == "port":
        return step._replace(flags=("--release", release, *step.flags))
    return step


def _unanswered(call: Invocation, port: PatchPort) -> PatchbayError:
    flags = _flag("--from", getattr(call.args, "from"))
    ways: list[Message] = [Hint("Answer hunk by hunk on a terminal", "port", (port.id,), flags)]
    if all(view.outcome is PortOutcome.REVIEW for view in port.open_hunks):
        ways.append(Hint("Or take the proposals", "port", (port.id,), (*flags, "--yes")))
    return PatchbayError(f"{port.id} was not ported, and nothing was saved.", [reports.tally(port)], ways)


def run_matrix(call: Invocation) -> int:
    args, catalog = call.args, call.scope.catalog()
    if args.image is not None:
        return _judge_image(call)
    if args.package:
        raise UsageError("--package goes with --image.", next_step="Leave it out.")
    ids = named_patches(args.ids, catalog)
    if args.applied:
        if ids:
            raise UsageError("--applied takes its patches from the environment.", [], "Name no ID.")
        environments = call.scope.for_writing()
        catalog, ids = applied_in(environments, catalog)
        if not ids:
            labels = ", ".join(environment.label for environment in environments)
            call.terminal.say(f"No patch is applied in {labels}.")
            call.terminal.paragraph(Hint("A mod has to be a patch first; see how", "add", flags=("--help",)))
            return 0
    judged = []
    for column in columns(catalog, ids, args.release, call.terminal):
        if column.error:
            call.report_failure(column.release, column.error)
        elif column.environment:
            judged.append(column)
            patches = [{"id": name, **cell_json(cell)} for name, cell in column.cells.items()]
            said, yanked = column.index_check
            call.report(
                column.environment, release=column.release, yanked=yanked, warnings=[*said], patches=patches
            )
    call.terminal.show(matrix_report(judged, width_of(sys.stdout)))
    return call.check([finding for column in judged for finding in column.findings], is_gate=args.check)


def _judge_image(call: Invocation) -> int:
    args, findings = call.args, []
    if args.ids:
        raise UsageError("--image judges all that the container runs.", next_step="Name no ID.")
    signals.guard()
    for environment in call.scope.for_writing():
        judged = judge_image(environment, call.scope.catalog(), args.image, call.terminal, args.package)
        keys = {"image": args.image, "release": judged.table.version, "upgrade": upgrade_json(judged.table)}
        call.show(environment, next_image_report(judged), None, **keys)
        findings += judged.findings
    return call.check(findings, is_gate=args.check)


def _can_ask(terminal: Terminal) -> bool:
    return not terminal.quiet and bool(sys.stdin) and sys.stdin.isatty() and sys.stdout.isatty()


def _ask_about_hunks(terminal: Terminal, port: PatchPort) -> None:
    """Asks about each open hunk until none is left.

    An answer can open another hunk, as when a dropped one defined a name.
    """
    terminal.paragraph(reports.tally(port), indent=2)
    view, shown = None, None
    while waiting := port.open_hunks:
        view = next((other for other in waiting if view is None or other.number >= view.number), waiting[0])
        if view != shown:  # Showing it again would scroll away why the last answer did nothing.
            _show(terminal, port, shown := view)
        key = _ask(view, len(waiting))
        if key == "q":
            way = "Your answers are kept. Repeat the command to go on."
            raise QuitError(f"{port.id} is not ported yet.", [reports.tally(port)], way)
        try:
            if key == "s":
                view = view._replace(number=view.number + 1)
            elif key == "t":
                port.take(view.number)
            elif key == "d":
                port.drop(view.number)
            elif key == "r":
                port.reopen(view.number)
            else:
                _edit(terminal, port, view)
        except PatchbayError as error:
            terminal.complain(error_report(error))


def _show(terminal: Terminal, port: PatchPort, view: HunkView) -> None:
    terminal.say()
    report = reports.hunk_report(port, view)
    terminal.show(report)
    if len(report) >= shutil.get_terminal_size().lines - 1:  # The reason has scrolled away.
        terminal.paragraph(view.why, "warning")


def _ask(view: HunkView, waiting: int) -> str:
    """Asks what to do with a hunk, and returns the choice's first letter. The word or the letter is taken."""
    choices = [
        ("take", "[t]ake it" if view.outcome is PortOutcome.REVIEW else "[t]ake it anyway", view.can_take),
        ("edit", "[e]dit", True),
        ("drop", "[d]rop", True),
        ("reset", "[r]eset", view.choice is not None),
        ("skip", "[s]kip", waiting > 1),
        ("quit", "[q]uit", True),
    ]
    offered = {word: label for word, label, is_open in choices if is_open}
    menu = ", ".join(offered.values())
    emit(sys.stdout, "", flush=True)
    while True:
        emit(sys.stderr, f"Hunk {view.number + 1}, {view.outcome.value}: {menu}? ", flush=True)
        try:
            line = sys.stdin.readline()
        except KeyboardInterrupt:
            line = ""
        if not line:
            emit(sys.stderr, "\n")
        answer = line.strip().lower() if line else "q"
        for word in offered:
            if answer in (word, word[0]):
                return word[0]


def _edit(terminal: Terminal, port: PatchPort, view: HunkView) -> None:
    text = port.editor_text(view.number)
    content = edited(text)
    if content == text.content:
        terminal.say("The file was not changed, so the hunk is still open.")
    else:
        port.edit(view.number, content)
