"""Write patches, with those that they need, for use without Patchbay. Every
edit becomes hunks. The environment is only read. On another build, a mod
fits exactly or changes nothing."""

from __future__ import annotations

import sys
from argparse import ArgumentParser

from patchbay._cli.invocation import Invocation
from patchbay._cli.options import add_local_files
from patchbay._ops.export.export import FORMATS, ExportOptions, export, render
from patchbay._ops.write.proposal import Payloads
from patchbay._reports.json_schema import messages_json
from patchbay._reports.lines import prose
from patchbay._reports.outputs import export_report
from patchbay._target.core.errors import UsageError
from patchbay._target.core.hints import Hint

EXAMPLES = """\
patchbay export hybrid-loader --format mod --output mods/hybrid-loader
patchbay --on docker:vllm_node export --all --format mod --output mods/mine
patchbay export hybrid-loader --release 0.35.0 --format mod --output mod
patchbay export hybrid-loader --format mail --output hybrid-loader.mbox
patchbay export hybrid-loader --format dockerfile --base IMAGE --output ctx
patchbay export hybrid-loader --format ansible --output roles/vllm_patches
patchbay export hybrid-loader --format diff --output -"""


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("ids", nargs="*", metavar="ID", help="the patches, applied here or not")
    add("--all", action="store_true", help="every patch that is applied here")
    add("--format", required=True, choices=FORMATS, help="what to write")
    add("--output", "-o", required=True, metavar="PATH", help="a new folder or .zip; diff, mail: a file or -")
    add("--base", metavar="IMAGE", help="the image that a Dockerfile starts from by default")
    add(
        "--release",
        nargs="+",
        action="extend",
        default=[],
        metavar="VERSION",
        help="further vLLM releases that it is to fit",
    )
    add_local_files(parser)


def run(call: Invocation) -> int:
    args, terminal = call.args, call.terminal
    if bool(args.ids) == args.all:
        raise UsageError("Name the patches to export, or give --all.", next_step=Hint("List them", "status"))
    if args.output == "-" and (not FORMATS[args.format].is_text or args.json):
        raise UsageError(
            "Only a diff or a mail, without --json, can go to stdout.", next_step="Give --output a path."
        )
    if len(call.scope.on) > 1:
        raise UsageError("An export is made against one environment.", next_step="Give --on once.")
    (environment,) = call.scope.for_writing()
    order = ExportOptions(args.ids, args.format, args.output, args.base, args.release)
    payloads = Payloads(terminal, args.file)
    if args.output == "-":
        contents, content = render(environment, call.scope.catalog(), order, payloads)
        assert isinstance(content, bytes)
        terminal.complain(prose(contents.notes))
        _print_diff(call, content)
        return 0
    done = export(environment, call.scope.catalog(), order, payloads)
    facts = {
        "output": done.output,
        "patches": done.patches,
        "files": done.files,
        "versions": done.versions,
        "notes": messages_json(done.notes),
    }
    call.report(environment, export={"format": args.format, **facts})
    call.heading(environment)
    terminal.show(export_report(done))
    return 0


def _print_diff(call: Invocation, content: bytes) -> None:
    if sys.stdout.isatty() or not hasattr(sys.stdout, "buffer"):
        call.terminal.say(content.decode(errors="backslashreplace").removesuffix("\n"))
    else:
        sys.stdout.buffer.write(content)
