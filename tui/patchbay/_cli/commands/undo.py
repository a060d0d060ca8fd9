"""Step back over the last write, whoever made it and however long ago. Refuses
where that would erase an edit made since, or cross an upgrade of vLLM."""

from __future__ import annotations

from argparse import ArgumentParser

from ..._ops.history import propose_undo
from ..call import Call
from ..options import add_dry_run
from ..writing import write

EXAMPLES = """\
patchbay undo --dry-run
patchbay undo"""


def configure(parser: ArgumentParser) -> None:
    add_dry_run(parser)


def run(call: Call) -> int:
    return write(call, propose_undo)
