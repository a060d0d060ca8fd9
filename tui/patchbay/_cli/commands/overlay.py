"""Build the patched files in a new folder, with a receipt, and print the
bind mounts that use it. The environment is only read."""

from __future__ import annotations

from argparse import ArgumentParser

from patchbay._cli.invocation import Invocation
from patchbay._cli.options import add_local_files
from patchbay._ops.overlay.build import build
from patchbay._ops.overlay.check import check
from patchbay._reports.json_schema import messages_json
from patchbay._reports.outputs import overlay_check_failure, overlay_check_report, overlay_report
from patchbay._target.core.errors import UsageError
from patchbay._target.core.hints import Hint
from patchbay._target.system import signals

EXAMPLES = """\
patchbay overlay hybrid-loader --on image:vllm-node --output overlay
patchbay overlay hybrid-loader --full --output whole
patchbay overlay --check overlay"""


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("ids", nargs="*", metavar="ID", help="the patches; those that they need come too")
    add("--output", "-o", metavar="DIR", help="the folder to make")
    add("--full", action="store_true", help="write the whole package, for PYTHONPATH")
    add("--check", metavar="DIR", help="fail if that overlay, or the install beneath it, has changed")
    add_local_files(parser)


def run(call: Invocation) -> int:
    args = call.args
    if args.check is None:
        return _build(call)
    if args.ids or args.output is not None or args.full or args.file:
        raise UsageError(
            "--check takes only the overlay's folder.",
            [],
            Hint("Check one", "overlay", flags=("--check", "DIR")),
        )
    return _check(call)


def _build(call: Invocation) -> int:
    args, terminal = call.args, call.terminal
    if not args.ids or args.output is None:
        raise UsageError(
            "Name the patches and a new folder.",
            [],
            Hint("Build one", "overlay", ("ID",), flags=("--output", "DIR")),
        )
    if len(call.scope.on) > 1:
        raise UsageError(
            "An overlay is built on one environment.",
            next_step=Hint(
                "Give --on once. Then check each of the others",
                "overlay",
                (),
                ("--check", "DIR"),
                ("--on", "TARGET"),
            ),
        )
    (environment,) = call.scope.for_writing()
    signals.guard()
    overlay = build(environment, call.scope.catalog(), args.ids, args.output, terminal, args.full, args.file)
    facts = {
        "output": overlay.folder,
        "files": overlay.files,
        "mounts": overlay.mounts,
        "notes": messages_json(overlay.notes),
    }
    call.report(environment, overlay={**facts, "receipt": overlay.receipt.document()})
    call.heading(environment)
    terminal.show(overlay_report(overlay, args.full))
    return 0


def _check(call: Invocation) -> int:
    folder = call.args.check
    checked = check(folder, call.scope, call.terminal)
    call.envelope["overlay"] = {"folder": folder, "holds": checked.holds, "altered": checked.altered}
    for environment, changes in checked.beneath:
        call.report(environment, overlay={"changed": changes})
    call.terminal.show(overlay_check_report(folder, checked))
    if checked.holds:
        return 0
    call.terminal.warn(overlay_check_failure(checked))
    return 1
