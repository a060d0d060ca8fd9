"""Repeat the write that was last undone."""

from __future__ import annotations

from argparse import ArgumentParser

from patchbay._cli.invocation import Invocation
from patchbay._cli.options import add_dry_run, add_keep_caches
from patchbay._cli.write_command import write
from patchbay._ops.history import propose_redo

EXAMPLES = """\
patchbay redo --dry-run
patchbay redo"""


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", help="overwrite edits made since, keeping a copy")
    add_keep_caches(parser)
    add_dry_run(parser)


def run(call: Invocation) -> int:
    return write(call, lambda environments: propose_redo(environments, call.args.force))
