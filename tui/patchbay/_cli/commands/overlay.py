"""Build the patched files in a new folder, with a receipt, and print the
bind mounts that use it. The environment is only read."""

from __future__ import annotations

from argparse import ArgumentParser

from patchbay._cli.invocation import Invocation
from patchbay._cli.options import add_local_files
from patchbay._ops.overlay.build import build
from patchbay._ops.overlay.check import check
from patchbay._target.core.errors import UsageError
from patchbay._target.core.text import count
from patchbay._target.system import signals

EXAMPLES = """\
patchbay overlay hybrid-loader --on image:vllm-node --output overlay
patchbay overlay hybrid-loader --full --output whole
patchbay overlay --check overlay"""

MAX_LINES = 20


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
            "--check takes only the overlay's folder.", [], "As in: patchbay overlay --check DIR"
        )
    return _check(call)


def _build(call: Invocation) -> int:
    args, terminal = call.args, call.terminal
    if not args.ids or args.output is None:
        raise UsageError("Name the patches and a new folder.", [], "As in: patchbay overlay ID --output DIR")
    if len(call.scope.on) > 1:
        raise UsageError(
            "An overlay is built on one environment.",
            next_step="Give --on once. Check the others with: patchbay overlay --check DIR --on ...",
        )
    (environment,) = call.scope.for_writing()
    signals.guard()
    overlay = build(environment, call.scope.catalog(), args.ids, args.output, terminal, args.full, args.file)
    facts = {
        "output": overlay.folder,
        "files": overlay.files,
        "mounts": overlay.mounts,
        "notes": overlay.notes,
    }
    call.report(environment, overlay={**facts, "receipt": overlay.receipt.document()})
    call.heading(environment)
    for note in overlay.notes:
        terminal.paragraph(note)
    terminal.say(("Built: ", "green"), f"{overlay.folder} ({count(len(overlay.files), 'patched file')}).")
    if overlay.use:
        terminal.say("Start vLLM with:" if args.full else "Add to docker run or podman run:")
    for line in overlay.use.splitlines():
        terminal.say("  ", line)
    return 0


def _check(call: Invocation) -> int:
    folder = call.args.check
    checked = check(folder, call.scope, call.terminal)
    call.envelope["overlay"] = {"folder": folder, "holds": checked.holds, "altered": checked.altered}
    call.terminal.say((folder, "bold"), call.terminal.joined("", *checked.receipt.patches))
    _print_findings(call, checked.altered, "The overlay is as it was built.")
    for environment, changes in checked.beneath:
        call.report(environment, overlay={"changed": changes})
        call.heading(environment)
        _print_findings(call, changes, "The install is what the overlay was built on.")
    if checked.holds:
        return 0
    cause = "the overlay was altered" if checked.altered else "the install beneath the overlay has changed"
    call.terminal.warn(f"Check failed: {cause}. Build it again.")
    return 1


def _print_findings(call: Invocation, findings: list[str], otherwise: str) -> None:
    for finding in findings[:MAX_LINES]:
        call.terminal.paragraph(finding, style="yellow")
    if len(findings) > MAX_LINES:
        call.terminal.paragraph(f"And {len(findings) - MAX_LINES:,} more, which --json lists.")
    if not findings:
        call.terminal.paragraph(otherwise)
