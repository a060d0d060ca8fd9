"""Start a patch: a folder with a working patch.toml and probe, in the first
--patches folder or else in your own catalog."""

from __future__ import annotations

from argparse import ArgumentParser

from patchbay._cli.invocation import Invocation
from patchbay._ops.adopt.scaffold import scaffold
from patchbay._target.core.hints import Hint

EXAMPLES = """\
patchbay new longer-timeout
patchbay new longer-timeout --patches ./patches"""


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="the new patch's id")


def run(call: Invocation) -> int:
    folder = scaffold(call.scope.own_catalog, call.args.id)
    call.envelope["patch"] = {"id": call.args.id, "source": folder}
    call.terminal.say(f"Edit {folder}/patch.toml")
    call.terminal.paragraph(Hint("Then see what it does", "diff", (call.args.id,)), 0)
    return 0
