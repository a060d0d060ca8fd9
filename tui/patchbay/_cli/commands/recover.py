"""Finish or cancel a write that was interrupted, so that all of it stands or
none. The next write does this by itself."""

from __future__ import annotations

from argparse import ArgumentParser

from patchbay._cli.invocation import Invocation
from patchbay._cli.options import add_keep_caches
from patchbay._ops.write.retry import recover
from patchbay._reports.json_schema import text_json
from patchbay._reports.lines import prose

EXAMPLES = "patchbay recover"


def configure(parser: ArgumentParser) -> None:
    add_keep_caches(parser)


def run(call: Invocation) -> int:
    environments = call.for_writing()
    for environment, outcome in zip(environments, recover(environments, call.args.keep_caches), strict=True):
        call.report(environment, recovered=text_json(outcome))
        call.heading(environment)
        call.terminal.show(prose(outcome or ["No write was interrupted; nothing to do."]))
    return 0
