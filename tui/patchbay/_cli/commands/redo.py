"""Repeat the write that was last undone."""

from __future__ import annotations

from argparse import ArgumentParser

from ..._ops.history import propose_redo
from ..call import Call
from ..options import add_dry_run
from ..writing import write

EXAMPLES = """\
patchbay redo --dry-run
patchbay redo"""


def configure(parser: ArgumentParser) -> None:
    add_dry_run(parser)


def run(call: Call) -> int:
    return write(call, propose_redo)
