"""What `status` prints: a list for each environment, or a table of patches by nodes."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from patchbay._catalog.catalog import Catalog
from patchbay._cli.invocation import Invocation
from patchbay._cli.terminal import TableCell, width_of
from patchbay._ops.environments import Environment
from patchbay._ops.read_ahead import reading_ahead
from patchbay._ops.recipes.changed import changed_notes
from patchbay._ops.serving import Serving, judge, scan
from patchbay._ops.state_checks import check_faults, without_effect
from patchbay._ops.status import INTERRUPTED, Reading, disagreements, read, require_known
from patchbay._planning.state.status import PatchStatus, State
from patchbay._reports.json_schema import messages_json, status_json
from patchbay._reports.lines import prose, state_span
from patchbay._reports.servers import (
    caches_json,
    describe_servers,
    restart_report,
    serving_json,
    stale_cache_warnings,
)
from patchbay._reports.wording import remarks
from patchbay._target.core.hints import Message, prefixed
from patchbay._target.core.text import few_in_a_line


def show(call: Invocation, ids: Sequence[str] = (), check: bool = False) -> int:
    with reading_ahead(call.scope) as catalog:
        results = [result for _, result in call.read_all(lambda each: _look(each, catalog))]
    readings = [reading for reading, _ in results]
    if not readings:
        return 1
    require_known(ids, readings)
    as_nodes = len(call.scope.on) > 1 and len(readings) > 1
    for number, (reading, serving) in enumerate(results, 1):
        patches = [status_json(status) for status in reading.statuses(ids)] if call.args.json else []
        call.report(
            reading.environment,
            reading.ledger,
            patches=patches,
            caches=caches_json(serving.caches),
            **serving_json(serving),
        )
        if number > 1 and not as_nodes:
            call.terminal.say()
        _print_environment(call, reading, serving, number if as_nodes else None)
        if not as_nodes:
            _print_list(call, reading.statuses(ids), in_full=bool(ids))
            call.terminal.show(prose(without_effect(reading, ids), "warning"))
    if as_nodes:
        _print_nodes(call, readings, ids)
        warnings = [warning for reading in readings for warning in without_effect(reading, ids)]
        call.terminal.show(prose(dict.fromkeys(warnings), "warning"))
    notes = changed_notes(catalog)
    call.envelope["notes"] = messages_json(notes)
    call.terminal.show(prose(notes, "warning"))
    faults = [fault for reading in readings for fault in check_faults(reading, ids)] if check else []
    if faults:
        call.terminal.warn(f"Check failed: {', '.join(dict.fromkeys(faults))}.")
    return 1 if faults else 0


def _look(environment: Environment, catalog: Catalog) -> tuple[Reading, Serving]:
    reading = read(environment, catalog)
    return reading, judge(environment, reading.changed_at(), scan(environment))


def _print_environment(call: Invocation, reading: Reading, serving: Serving, node: int | None) -> None:
    ledger = reading.ledger
    facts = [describe_servers(serving.servers, serving.files_as_started)] if serving.servers else []
    call.heading(reading.environment, *facts, *(["interrupted"] if ledger.interrupted else []), node=node)
    warnings = [
        INTERRUPTED if ledger.interrupted else None,
        "A write is under way, so these states may be about to change." if ledger.busy else None,
        *ledger.damage,
        *stale_cache_warnings(serving.caches),
    ]
    call.terminal.show([*prose(warnings, "warning", 2), *restart_report(reading.environment, serving, 2)])


def _print_list(call: Invocation, statuses: list[PatchStatus], in_full: bool) -> None:
    terminal = call.terminal
    quiet = [] if in_full else [status.id for status in statuses if _is_for_other_builds(status)]
    listed = [status for status in statuses if status.id not in quiet]
    width = min(max((len(status.id) for status in listed), default=0), 30)
    for status in listed:
        name = f"{status.id:<{width}}  " if status.title else status.id
        terminal.say(state_span(status.state, 15), name, (status.title, "faint"))
        said = remarks(status)
        if in_full:  # The reason, which comes first, names the first hunk that does not fit.
            said = [status.about.strip(), *said[:1], *status.misfits[1:], *said[1:]]
        terminal.show(prose(said, indent=4))
    if quiet:
        terminal.say(state_span(State.INAPPLICABLE, 15), (_as_many_as_fit(quiet), "faint"))


def _is_for_other_builds(status: PatchStatus) -> bool:
    """Whether a patch is inapplicable, and is neither on, nor wiped, nor has a next step."""
    return status.state is State.INAPPLICABLE and not (status.lost or status.hint or status.is_on)


def _as_many_as_fit(ids: list[str]) -> str:
    room = (width_of(sys.stdout) or sys.maxsize) - 16
    shown = len(ids)
    text = ", ".join(ids)
    while len(text) > room and shown > 1:
        shown -= 1
        text = few_in_a_line(ids, shown)
    return text


def _print_nodes(call: Invocation, readings: list[Reading], ids: Sequence[str]) -> None:
    terminal = call.terminal
    differing = disagreements(readings)
    nodes = [{status.id: status for status in reading.statuses(ids)} for reading in readings]
    shown = sorted({patch_id for node in nodes for patch_id in node})
    call.envelope["disagreements"] = [patch_id for patch_id in shown if patch_id in differing]
    rows: list[list[TableCell]] = [
        ["", *((f"[{number}]", "strong") for number in range(1, len(nodes) + 1)), ""]
    ]
    for patch_id in shown:
        states = [state_span(node[patch_id].state) if patch_id in node else "unknown" for node in nodes]
        rows.append([patch_id, *states, ("nodes disagree" if patch_id in differing else "", "warning")])
    terminal.say()
    terminal.table(rows)
    for patch_id in shown:
        said: dict[Message, list[str]] = {}
        for number, node in enumerate(nodes, 1):
            for remark in remarks(node[patch_id]) if patch_id in node else ():
                said.setdefault(remark, []).append(f"[{number}]")
        for remark, numbers in said.items():
            terminal.paragraph(prefixed(f"{patch_id} on {' '.join(numbers)}: ", remark), 0, "faint")
