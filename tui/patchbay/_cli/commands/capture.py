"""Turn the edits that `audit` cannot explain into a patch in your catalog.
With a command after --, run it for real instead: what it changes in the
environment becomes a patch and one undoable write, or is rolled back if the
command fails. What it does outside the environment is not watched."""

from __future__ import annotations

from argparse import ArgumentParser

from patchbay._cli.adoption_report import report_adopted
from patchbay._cli.invocation import Invocation
from patchbay._ops.adopt.capture import capture_command, capture_edits, capture_into
from patchbay._ops.adopt.convert import only_environment
from patchbay._ops.audit.shipped_bytes import OriginalSources
from patchbay._target.core.errors import UsageError
from patchbay._target.core.hints import Hint

TAKES_COMMAND = True
EXAMPLES = """\
patchbay capture --id my-edits
patchbay capture --id attention vllm/v1/attention --wheel ./vllm.whl
patchbay capture --into my-edits
patchbay capture --id hotfix -- bash run.sh"""


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="only these files or folders, such as vllm/envs.py")
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("--id", help="the new patch's id")
    which.add_argument("--into", metavar="ID", help="add the edits to this patch, which is applied")
    add("--title", help="a line to show beside the id")
    add(
        "--package",
        action="append",
        default=[],
        metavar="NAME",
        help="another package to look at; repeatable",
    )
    add("--wheel", action="append", default=[], metavar="FILE", help="a wheel with the original files")
    add("--fetch", action="store_true", help="download the original files if they are needed")


def run(call: Invocation) -> int:
    args, scope = call.args, call.scope
    sources = OriginalSources(tuple(args.wheel), args.fetch)
    if args.into is not None:
        if call.trailing is not None or args.title:
            way = "Run any command yourself first. The title is in the patch's patch.toml."
            raise UsageError("--into takes neither a command nor --title.", next_step=way)
        environment = only_environment(scope)
        adopted = capture_into(
            scope,
            environment,
            args.into,
            call.terminal,
            paths=args.paths,
            packages=args.package,
            sources=sources,
        )
    elif call.trailing is None:
        adopted = capture_edits(
            scope,
            only_environment(scope),
            args.id,
            call.terminal,
            title=args.title,
            paths=args.paths,
            packages=args.package,
            sources=sources,
        )
    elif not call.trailing:
        raise UsageError(
            "No command follows --.",
            next_step=Hint("Capture a script", "capture", flags=("--id", "ID", "--", "bash", "run.sh")),
        )
    elif args.paths or args.package or args.wheel or args.fetch:
        raise UsageError("With a command, all that it changes is captured; leave out the paths and wheels.")
    else:
        call.for_writing()
        call.terminal.warn(("Saving the packages' files first, to be able to roll back.", "faint"))
        adopted = capture_command(
            scope,
            only_environment(scope),
            args.id,
            call.trailing,
            call.terminal,
            title=args.title,
            attached=True,
        )
    report_adopted(call, adopted)
    return 0
