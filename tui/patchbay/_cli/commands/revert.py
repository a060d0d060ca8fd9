"""Take patches off, in any order, in one transaction. Other edits in the same
files stay. A repeat changes nothing."""

from __future__ import annotations

from argparse import ArgumentParser

from patchbay._cli.invocation import Invocation
from patchbay._cli.options import add_dry_run, add_force, add_keep_caches
from patchbay._cli.write_command import run_write
from patchbay._planning.change.intent import Intent
from patchbay._target.core.errors import UsageError
from patchbay._target.core.hints import Hint

EXAMPLES = """\
patchbay revert hybrid-loader
patchbay revert --all --dry-run
patchbay revert draft-page --force"""


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("ids", nargs="*", metavar="ID", help="the patches to take off")
    parser.add_argument("--all", action="store_true", help="take off every applied patch")
    add_force(parser)
    add_dry_run(parser)
    add_keep_caches(parser)


def run(call: Invocation) -> int:
    args = call.args
    if bool(args.ids) == args.all:
        raise UsageError(
            "Either name the patches to revert or give --all.", next_step=Hint("List them", "status")
        )
    return run_write(call, Intent(off=tuple(args.ids), force=args.force, others_off=args.all))
