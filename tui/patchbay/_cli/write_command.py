"""What every writing command shares: --dry-run, the commit, --restart, and the report."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from patchbay._cli.invocation import Invocation
from patchbay._cli.restarting import check_restart, run_trial
from patchbay._ops.environments import Environment
from patchbay._ops.status import read
from patchbay._ops.write.advice import tried_advice
from patchbay._ops.write.commit import Done, Gate, carry_out, dry_run_writes
from patchbay._ops.write.hookless_builds import require_no_live_kernel_build
from patchbay._ops.write.proposal import Payloads, Write, propose
from patchbay._pipeline.verdict import fails_write
from patchbay._planning.change.plan import Intent
from patchbay._planning.comparison import of_changes
from patchbay._reports.lines import Paragraph, prose
from patchbay._reports.writes import (
    changed_files,
    dry_run_json,
    dry_run_report,
    write_json,
    write_report,
)
from patchbay._target.core.errors import Hint, PatchbayError, UsageError, option_hint

PlanForNodes = Callable[[list[Environment]], list[Write]]


def run_write(call: Invocation, intent: Intent, gate: Gate | None = None) -> int:
    catalog, payloads = call.scope.catalog(), payloads_for(call)
    return write(call, lambda environments: propose(environments, catalog, intent, payloads), gate)


def payloads_for(call: Invocation) -> Payloads | None:
    """None for a dry run, which downloads nothing, unless it was given local files."""
    local_files = getattr(call.args, "file", [])
    return None if call.args.dry_run and not local_files else Payloads(call.terminal, local_files)


def write(call: Invocation, plan: PlanForNodes, gate: Gate | None = None) -> int:
    restarts, status = wants_restart(call), 0
    environments = call.for_writing()

    def planned() -> list[Write]:
        with tried_advice(call.scope, environments):
            writes = plan(environments)
        if not call.args.dry_run:  # Said before the write, which may wait for a check or a restart.
            erasures = dict.fromkeys(note for proposed in writes for note in _erasures(proposed))
            call.terminal.show(prose(erasures))
        return writes

    if call.args.dry_run:
        writes = dry_run_writes(planned())
        if restarts:
            check_restart(call, environments)
        if not restarts or call.args.restart_with:
            require_no_live_kernel_build(writes, can_restart=not restarts)
        for proposed in writes:
            comparisons = of_changes(proposed.request.changes)
            report = dry_run_report(proposed, comparisons)
            call.show(proposed.environment, report, **dry_run_json(proposed, comparisons))
    elif restarts:
        trial, status = run_trial(call, environments, planned, gate, report_done)
        writes = [done.write for done in trial.written]
    else:
        results = carry_out(environments, planned, call.terminal, gate, call.args.keep_caches)
        writes = [done.write for done in results]
        for done in results:
            report_done(call, done)
            if done.entry and done.write.environment.link.container_state == "exited":
                way = Hint("The container is still down. Start it and check its answer", "restart")
                call.terminal.show(prose([way]))
    for environment in environments:
        if all(proposed.environment != environment for proposed in writes):
            call.heading(environment)
            call.terminal.say("Nothing to change: it took no part in that write.")
    findings = [finding for proposed in writes for finding in proposed.findings]
    call.record(findings)
    return status or (1 if fails_write(findings) else 0)


def _erasures(write: Write) -> tuple[str, ...]:
    return write.plan.erasures if write.plan else ()


def wants_restart(call: Invocation) -> bool:
    args = call.args
    if "" in (args.test, args.restart_with):
        raise UsageError("--test and --restart-with each need a command.", next_step="Give one, in quotes.")
    if args.test and not (args.restart or args.restart_with):
        raise UsageError("--test runs after a restart.", next_step=option_hint("Ask for one", "--restart"))
    return bool(args.restart or args.restart_with)


def report_done(call: Invocation, done: Done, stands: bool = True) -> None:
    environment, request, terminal = done.write.environment, done.write.request, call.terminal
    call.report(environment, **write_json(done))
    if not stands:
        call.heading(environment)
        return
    readings = []
    if request.steps is not None and request.patches and not call.args.json:
        with suppress(PatchbayError):  # The write stands, even if its patches cannot be read now.
            readings.append(read(environment, call.scope.catalog()))
    unsaid = tuple(note for note in done.notes if note not in _erasures(done.write))
    outcome, way_back, rest = write_report([done._replace(notes=unsaid)], readings, names={})
    call.heading(environment)
    if way_back:
        terminal.show([*changed_files(request), [(outcome, "good")], Paragraph(way_back), *rest])
    else:
        terminal.show([*rest, Paragraph("Nothing to change.")])
