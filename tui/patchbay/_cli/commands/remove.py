"""Delete patches of your own from their catalog. A patch that is on, built in,
or needed by another is refused. A copy is kept, and the command says where."""

from __future__ import annotations

from argparse import ArgumentParser

from patchbay._cli.invocation import Invocation
from patchbay._ops.remove import remove_patches
from patchbay._reports.own_patches import removed_report

EXAMPLES = """\
patchbay remove my-fix
patchbay remove first-try second-try --patches ./patches"""


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("ids", nargs="+", metavar="ID", help="the patches to delete")


def run(call: Invocation) -> int:
    removed = remove_patches(call.scope, call.args.ids)
    call.envelope["removed"] = [
        {"id": each.id, "source": each.source, "kept_at": each.kept_at} for each in removed
    ]
    for each in removed:
        call.terminal.show(removed_report(each))
    return 0
