"""Show each patch's state, read from the files: pristine, patched, drifted,
upstream or inapplicable. With several targets, a table of patches by nodes."""

from __future__ import annotations

from argparse import ArgumentParser
from collections.abc import Sequence

from patchbay._cli.invocation import Invocation
from patchbay._cli.terminal import Cell
from patchbay._ops.environments import Environment
from patchbay._ops.status import INTERRUPTED, Reading, Server, disagreements, read, require_known, servers
from patchbay._planning.state.status import PatchStatus, State
from patchbay._reports.json_schema import servers_json, status_json
from patchbay._reports.lines import state_span
from patchbay._reports.wording import describe_servers, remarks, restart_advice
from patchbay._target.core.hints import Message, prefixed

EXAMPLES = """\
patchbay status
patchbay status hybrid-loader --check
patchbay status --on docker:vllm_node --on ssh:spark2/docker:vllm_node"""


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("ids", nargs="*", metavar="ID", help="the patches to show; all by default")
    parser.add_argument(
        "--check", action="store_true", help="fail on drift, an unreadable patch or an interrupted write"
    )


def run(call: Invocation) -> int:
    return show(call, call.args.ids, call.args.check)


def show(call: Invocation, ids: Sequence[str] = (), check: bool = False) -> int:
    catalog = call.scope.catalog()

    def look(environment: Environment) -> tuple[Reading, list[Server]]:
        reading = read(environment, catalog)
        changed_at = reading.changed_at()
        return reading, servers(environment, changed_at) if changed_at else []

    results = [result for _, result in call.read_all(look)]
    readings = [reading for reading, _ in results]
    if not readings:
        return 1
    require_known(ids, readings)
    as_nodes = len(call.scope.on) > 1 and len(readings) > 1
    for number, (reading, serving) in enumerate(results, 1):
        patches = [status_json(status) for status in reading.statuses(ids)] if call.args.json else []
        call.report(reading.environment, reading.ledger, patches=patches, processes=servers_json(serving))
        if number > 1 and not as_nodes:
            call.terminal.say()
        _print_environment(call, reading, serving, number if as_nodes else None)
        if not as_nodes:
            _print_list(call, reading.statuses(ids))
    if as_nodes:
        _print_nodes(call, readings, ids)
    faults = [fault for reading in readings for fault in _faults(reading, ids)] if check else []
    if faults:
        call.terminal.warn(f"Check failed: {', '.join(dict.fromkeys(faults))}.")
    return 1 if faults else 0


def _faults(reading: Reading, ids: Sequence[str]) -> list[str]:
    wrong = [status for status in reading.statuses(ids) if status.state in (State.DRIFTED, State.INVALID)]
    interrupted = ["a write was interrupted"] if reading.ledger.interrupted else []
    return interrupted + [f"{status.id} is {status.state.value}" for status in wrong]


def _print_environment(call: Invocation, reading: Reading, serving: list[Server], node: int | None) -> None:
    ledger = reading.ledger
    facts = [describe_servers(serving)] if serving else []
    call.heading(reading.environment, *facts, *(["interrupted"] if ledger.interrupted else []), node=node)
    warnings = [
        INTERRUPTED if ledger.interrupted else None,
        "A write is under way, so these states may be about to change." if ledger.busy else None,
        *ledger.damage,
        restart_advice(reading.environment, serving),
    ]
    for warning in filter(None, warnings):
        call.terminal.paragraph(warning, style="warning")


def _print_list(call: Invocation, statuses: list[PatchStatus]) -> None:
    terminal = call.terminal
    width = min(max((len(status.id) for status in statuses), default=0), 30)
    for status in statuses:
        name = f"{status.id:<{width}}  " if status.title else status.id
        terminal.say(state_span(status.state, 15), name, (status.title, "faint"))
        for remark in remarks(status):
            terminal.paragraph(remark, 4)


def _print_nodes(call: Invocation, readings: list[Reading], ids: Sequence[str]) -> None:
    terminal = call.terminal
    differing = disagreements(readings)
    nodes = [{status.id: status for status in reading.statuses(ids)} for reading in readings]
    shown = sorted({patch_id for node in nodes for patch_id in node})
    call.envelope["disagreements"] = [patch_id for patch_id in shown if patch_id in differing]
    rows: list[list[Cell]] = [["", *((f"[{number}]", "strong") for number in range(1, len(nodes) + 1)), ""]]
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
