"""Step back over the last write, whoever made it and however long ago. Refuses
where that would erase an edit made since, or cross an upgrade of vLLM."""

from __future__ import annotations

from argparse import ArgumentParser

from patchbay._cli.invocation import Invocation
from patchbay._cli.options import add_dry_run, add_keep_caches
from patchbay._cli.write_command import write
from patchbay._ops.history import propose_undo

EXAMPLES = """\
patchbay undo --dry-run
patchbay undo"""


def configure(parser: ArgumentParser) -> None:
    add_keep_caches(parser)
    add_dry_run(parser)


def run(call: Invocation) -> int:
    return write(call, propose_undo)
