"""Show each patch's state on releases that are not installed. Only the files
that they touch are downloaded, from the index that pip or uv is set to use."""

from __future__ import annotations

import sys
from argparse import ArgumentParser

from patchbay._cli.invocation import Invocation
from patchbay._cli.terminal import width_of
from patchbay._ops.matrix import applied_in, columns
from patchbay._reports.matrix import cell_json, matrix_report
from patchbay._target.core.errors import UsageError
from patchbay._target.core.hints import Hint

EXAMPLES = """\
patchbay matrix --release 0.34.0 0.35.0
patchbay matrix hybrid-loader --release 0.17.1 0.18.1
patchbay matrix --applied --check --release 0.35.0"""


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
        catalog, ids = applied_in(environments, catalog)
        if not ids:
            labels = ", ".join(each.label for each in environments)
            call.terminal.say(f"No patch is applied in {labels}.")
            call.terminal.paragraph(
                Hint("A mod has to be a patch first; see how", "add", flags=("--help",)), 0
            )
            return 0
    judged = []
    for column in columns(catalog, ids, args.release, call.terminal):
        if column.error:
            call.report_failure(column.release, column.error)
        elif column.environment:
            judged.append(column)
            patches = [{"id": name, **cell_json(cell)} for name, cell in column.cells.items()]
            call.report(column.environment, release=column.release, patches=patches)
    call.terminal.show(matrix_report(judged, width_of(sys.stdout)))
    failing = [name for column in judged for name, cell in column.cells.items() if not cell.survives]
    if args.check and failing:
        call.terminal.warn(f"Check failed: {', '.join(dict.fromkeys(failing))}.")
        return 1
    return 0
