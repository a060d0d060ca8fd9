"""Show each patch's state on releases that are not installed. Each release is
fetched once, through the package index that pip or uv is set to use."""

from __future__ import annotations

import sys
from argparse import ArgumentParser
from functools import partial

from patchbay._cli.invocation import Invocation
from patchbay._cli.terminal import Span, width_of
from patchbay._ops.environments import on_all
from patchbay._ops.matrix import Cell, Column, applied_in, columns
from patchbay._ops.status import read
from patchbay._planning.state.status import State
from patchbay._target.core.errors import UsageError

EXAMPLES = """\
patchbay matrix --release 0.34.0 0.35.0
patchbay matrix hybrid-loader --release 0.17.1 0.18.1
patchbay matrix --applied --check --release 0.35.0"""

UNKNOWN = "unknown"
COLUMN_WIDTH = len("- inapplicable  ")


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("ids", nargs="*", metavar="ID", help="the patches to judge; all by default")
    add("--release", nargs="+", action="extend", required=True, metavar="VERSION", help="the vLLM releases")
    add("--applied", action="store_true", help="judge the patches that are applied, on any of the targets")
    add("--check", action="store_true", help="fail unless every one is pristine or upstream")


def run(call: Invocation) -> int:
    args, catalog = call.args, call.scope.catalog()
    ids = list(dict.fromkeys(args.ids))
    if args.applied:
        if ids:
            raise UsageError("--applied takes its patches from the environment.", [], "Name no ID.")
        environments = call.scope.for_writing()
        for reading in on_all(partial(read, catalog=catalog), environments):
            catalog, applied = applied_in(reading, catalog)
            ids = sorted({*ids, *applied})
        if not ids:
            labels = ", ".join(each.label for each in environments)
            call.terminal.say(f"No patch is applied in {labels}.")
            call.terminal.say("A mod has to be a patch first; see: patchbay add --help")
            return 0
    judged = []
    for column in columns(catalog, ids, args.release, call.terminal):
        if column.error:
            call.report_failure(column.release, column.error)
        elif column.environment:
            judged.append(column)
            patches = [{"id": name, **_cell_json(cell)} for name, cell in column.cells.items()]
            call.report(column.environment, release=column.release, patches=patches)
    if judged:
        _print_table(call, judged)
        _print_reasons(call, judged)
    failing = [name for column in judged for name, cell in column.cells.items() if not cell.survives]
    if args.check and failing:
        call.terminal.warn(f"Check failed: {', '.join(dict.fromkeys(failing))}.")
        return 1
    return 0


def _cell_json(cell: Cell) -> dict[str, str | None]:
    return {"state": cell.state.value if cell.state else UNKNOWN, "reason": cell.reason}


def _print_table(call: Invocation, judged: list[Column]) -> None:
    """In several blocks, where one would be wider than the terminal."""
    terminal, ids = call.terminal, list(judged[0].cells)
    width = width_of(sys.stdout)
    at_once = max(1, (width - max(map(len, ids), default=0)) // COLUMN_WIDTH) if width else len(judged)
    for start in range(0, len(judged), at_once):
        block = judged[start : start + at_once]
        rows: list[list[Span]] = [["", *((column.release, "bold") for column in block)]]
        for name in ids:
            states = [column.cells[name].state for column in block]
            rows.append([name, *(terminal.state(state) if state else f"? {UNKNOWN}" for state in states)])
            if any(column.cells[name].partly for column in block):
                rows.append([("  only partly adopted", "yellow"), *[""] * len(block)])
        if start:
            terminal.say()
        terminal.table(rows)


def _print_reasons(call: Invocation, judged: list[Column]) -> None:
    releases_by_reason: dict[tuple[str, str], list[str]] = {}
    for name in judged[0].cells:
        for column in judged:
            cell = column.cells[name]
            if cell.reason and not cell.survives:
                releases_by_reason.setdefault((name, cell.reason), []).append(column.release)
    if releases_by_reason:
        call.terminal.say()
    for (name, reason), releases in releases_by_reason.items():
        where = "every release" if len(releases) == len(judged) > 1 else ", ".join(releases)
        call.terminal.paragraph(f"{name} on {where}:", 0)
        call.terminal.paragraph(reason, style="dim")
    drifted = [
        each.release for each in judged if State.DRIFTED in (cell.state for cell in each.cells.values())
    ]
    if drifted:
        call.terminal.say(f"See what drifted, on a copy of the release, with: patchbay --demo {drifted[-1]}")
