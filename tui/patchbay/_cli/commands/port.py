"""Carry patches that no longer fit to this build, or to a release that is not
installed. Each is merged from the build that it fitted. You are asked about
every hunk that is not certain; --yes takes the proposals. A patch keeps its
id and its earlier form. Only the catalog is written to."""

from __future__ import annotations

from argparse import ArgumentParser

from patchbay._cli import port_dialogue
from patchbay._cli.invocation import Invocation
from patchbay._ops.dialogue import CancelledError
from patchbay._ops.port.patch_port import PatchPort
from patchbay._ops.port.porter import Porter, PortResult
from patchbay._ops.port.selection import start_ports
from patchbay._porting.outcomes import PortOutcome
from patchbay._reports import port as reports
from patchbay._reports.json_schema import error_json
from patchbay._reports.lines import Paragraph, error_report
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.hints import Hint, Message, option_hint

EXAMPLES = """\
patchbay port my-fix
patchbay port --wiped
patchbay port --applied --release 0.35.0
patchbay port my-fix --from 0.26.0 --yes"""


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("ids", nargs="*", metavar="ID", help="the patches to port")
    add("--applied", action="store_true", help="every patch that is on; use it with --release")
    add("--wiped", action="store_true", help="every patch that an upgrade wiped")
    add("--from", dest="start", metavar="VERSION", help="the release that the patch was written for")
    add("--release", metavar="VERSION", help="port to this release instead of the installed build")
    add("--start-over", action="store_true", help="forget the answers of an unfinished port")


def run(call: Invocation) -> int:
    args, terminal = call.args, call.terminal
    entries = call.envelope["port"] = []
    porter, queue = start_ports(
        call.scope, args.ids, terminal, applied=args.applied, wiped=args.wiped, release=args.release
    )
    if not args.release:
        call.report(porter.reading.environment, porter.reading.ledger)
    if not queue:
        terminal.say(f"No patch {'is on' if args.applied else 'was wiped'}, so there is nothing to port.")
    results, failures = [], []
    for patch_id in queue:
        port, result, problem = None, None, {}
        try:
            port = porter.prepare(patch_id, args.start)
            result = _settle(call, porter, port)
            results.append(result)
        except PatchbayError as error:
            error.steps = [_for_release(step, args.release) for step in error.steps]
            failures.append((patch_id, error))
            problem = {"error": error_json(error)}
            if isinstance(error, CancelledError | port_dialogue.QuitError) or len(queue) == 1:
                raise
            terminal.complain(error_report(error))
        finally:
            entries.append({**reports.port_json(patch_id, port, result), **problem})
    ready = [each for each in results if each.folder and each.can_go_on]
    if ready and not args.release:
        wiped = Hint("Put back what was wiped", "apply", flags=("--wiped",))
        named = Hint(
            "Put it on" if len(ready) == 1 else "Put them on", "apply", tuple(each.id for each in ready)
        )
        terminal.paragraph(wiped if all(each.was_wiped for each in ready) else named, 0)
    if failures:
        names = ", ".join(patch_id for patch_id, _ in failures)
        raise PatchbayError(f"{len(failures)} of {len(queue)} patches could not be ported: {names}.")
    return 0


def _settle(call: Invocation, porter: Porter, port: PatchPort) -> PortResult:
    args, terminal = call.args, call.terminal
    terminal.show(reports.heading(port))
    if args.start_over:
        port.forget_answers()
    elif port.resume():
        terminal.paragraph(option_hint("Your earlier answers are used. Forget them", "--start-over"))
    if args.yes:
        proposals = [view for view in port.open_hunks if view.outcome is PortOutcome.REVIEW]
        for view in proposals:
            terminal.show([reports.hunk_line(view), Paragraph(view.why, "", 2)])
            terminal.show(reports.proposal_report(port, view))
        port.take_proposals()
    if port.open_hunks and port_dialogue.is_possible(terminal):
        port_dialogue.ask_about_hunks(terminal, port)
    if port.open_hunks:
        for view in port.open_hunks:
            terminal.show(reports.hunk_report(port, view))
        raise _unanswered(call, port)
    terminal.paragraph(reports.tally(port))
    result = porter.finish(port, call.scope.own_catalog)
    terminal.show(reports.result_report(port, result))
    return result


def _for_release(step: Message, release: str | None) -> Message:
    """Adds --release to a hint that advises `port`, so that it names the same target."""
    if release and isinstance(step, Hint) and step.verb == "port":
        return step._replace(flags=("--release", release, *step.flags))
    return step


def _unanswered(call: Invocation, port: PatchPort) -> PatchbayError:
    flags = ("--from", call.args.start) if call.args.start else ()
    ways: list[Message] = [Hint("Answer hunk by hunk on a terminal", "port", (port.id,), flags)]
    if all(view.outcome is PortOutcome.REVIEW for view in port.open_hunks):
        ways.append(Hint("Or take the proposals", "port", (port.id,), (*flags, "--yes")))
    return PatchbayError(f"{port.id} was not ported, and nothing was saved.", [reports.tally(port)], ways)
