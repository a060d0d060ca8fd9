"""What every writing command shares: --dry-run, the commit, and the report."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from patchbay._cli.invocation import Invocation
from patchbay._ops.environments import Environment
from patchbay._ops.serving import Serving
from patchbay._ops.status import read
from patchbay._ops.write.advice import tried_advice
from patchbay._ops.write.commit import Done, Gate, dry_run_writes
from patchbay._ops.write.proposal import Payloads, Write, propose
from patchbay._ops.write.retry import carry_out
from patchbay._planning.change.intent import Intent
from patchbay._planning.state.status import PatchStatus
from patchbay._reports.cache_moves import moves_json
from patchbay._reports.json_schema import messages_json
from patchbay._reports.servers import serving_json
from patchbay._reports.undo_redo import done_label, effect_of, way_back
from patchbay._reports.writes import after_write_report
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.hints import Message
from patchbay._target.core.text import count

PlanForNodes = Callable[[list[Environment]], list[Write]]


def run_write(call: Invocation, intent: Intent, gate: Gate | None = None, action: str = "") -> int:
    catalog = call.scope.catalog()
    local_files = getattr(call.args, "file", [])
    payloads = None if call.args.dry_run and not local_files else Payloads(call.terminal, local_files)
    return write(call, lambda environments: propose(environments, catalog, intent, payloads, action), gate)


def write(call: Invocation, plan: PlanForNodes, gate: Gate | None = None) -> int:
    environments = call.for_writing()

    def planned() -> list[Write]:
        with tried_advice(call.scope, environments):
            return plan(environments)

    if call.args.dry_run:
        writes = dry_run_writes(planned())
        for each in writes:
            _report_dry_run(call, each)
    else:
        keep_caches = getattr(call.args, "keep_caches", False)
        results = carry_out(environments, planned, call.terminal, gate, keep_caches)
        writes = [done.write for done in results]
        for done in results:
            report_done(call, done)
    for environment in environments:
        if all(each.environment != environment for each in writes):
            call.heading(environment)
            call.terminal.say("Nothing to change: it took no part in that write.")
    return 0


def report_done(call: Invocation, done: Done) -> None:
    environment, request = done.write.environment, done.write.request
    call.report(
        environment,
        transaction=_transaction_json(done.write, done.notes, done.entry.number if done.entry else None),
        cache_moves=moves_json(done.caches),
        **serving_json(Serving(done.servers, done.files_as_started)),
    )
    terminal = call.terminal
    call.heading(environment)
    for note in done.notes:
        terminal.paragraph(note)
    if done.entry is None:
        terminal.say("Nothing to change.")
        return
    for path, before, after in request.changes:
        terminal.say(
            "  ", "added    " if before is None else "removed  " if after is None else "modified ", path
        )
    terminal.say(
        (f"{done_label(request)}: ", "good"), f"{effect_of(request, _statuses_after(call, done.write))}."
    )
    terminal.paragraph(way_back(request), 0)
    terminal.show(after_write_report(done))


def _statuses_after(call: Invocation, done: Write) -> list[PatchStatus]:
    if done.request.steps is not None and done.request.patches and not call.args.json:
        with suppress(PatchbayError):  # The write stands, even if its patches cannot be read now.
            return read(done.environment, call.scope.catalog()).statuses(done.request.patches)
    return []


def _report_dry_run(call: Invocation, each: Write) -> None:
    from patchbay._cli.diff_report import comparisons_json, print_comparisons
    from patchbay._planning.comparison import of_changes

    comparisons = of_changes(each.request.changes)
    transaction = {**_transaction_json(each, each.notes, None), "dry_run": True}
    call.report(each.environment, transaction=transaction, diffs=comparisons_json(comparisons))
    call.heading(each.environment)
    print_comparisons(call.terminal, comparisons)
    for note in each.notes:
        call.terminal.paragraph(note)
    files = count(len(comparisons), "file")
    would = f"Would {each.request.summary}: {files}. This was a dry run, so nothing was written."
    call.terminal.say("Nothing to change." if each.is_empty else would)


def _transaction_json(each: Write, notes: tuple[Message, ...], number: int | None) -> dict[str, Any]:
    return {
        "number": number,
        "action": each.request.action,
        "changed": not each.is_empty,
        "dry_run": False,
        "summary": each.request.summary,
        "patches": list(each.request.patches),
        "files": [change.path for change in each.request.changes],
        "notes": messages_json(notes),
    }
