"""Take patches off, in any order, in one transaction. Other edits in the same
files stay. A repeat changes nothing."""

from __future__ import annotations

from argparse import ArgumentParser

from ..._planning.wish import Wish
from ..._writer.errors import UsageError
from ..call import Call
from ..options import add_dry_run, add_force
from ..writing import fulfil

EXAMPLES = """\
patchbay revert hybrid-loader
patchbay revert --all --dry-run
patchbay revert draft-page --force"""


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("ids", nargs="*", metavar="ID", help="the patches to take off")
    parser.add_argument("--all", action="store_true", help="take off every applied patch")
    add_force(parser)
    add_dry_run(parser)


def run(call: Call) -> int:
    args = call.args
    if bool(args.ids) == args.all:
        raise UsageError("Either name the patches to revert or give --all.", next_step="See: patchbay status")
    return fulfil(call, Wish(off=tuple(args.ids), force=args.force, others_off=args.all))
