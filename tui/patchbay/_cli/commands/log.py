"""Show who changed what, and when, the newest first."""

from __future__ import annotations

import time
from argparse import ArgumentParser
from typing import Any

from patchbay._cli.invocation import Invocation
from patchbay._ops.history import entries
from patchbay._reports.undo_redo import describe_entry
from patchbay._target.core.errors import UsageError
from patchbay._target.core.requests import HistoryEntry
from patchbay._target.core.text import count

EXAMPLES = """\
patchbay log
patchbay log --limit 5 --json"""


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--limit", "-n", type=int, metavar="N", help="show only the newest N")


def run(call: Invocation) -> int:
    if call.args.limit is not None and call.args.limit < 1:
        raise UsageError("--limit must be 1 or more.")
    for environment, history in call.read_all(lambda environment: entries(environment, call.args.limit)):
        call.report(environment, history=[_entry_json(entry) for entry in history])
        call.heading(environment)
        if not history:
            call.terminal.say("Patchbay has written nothing here.")
        call.terminal.table(
            [
                [
                    (f"#{entry.number}", "strong"),
                    time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(entry.time)),
                    entry.who,
                    f"{describe_entry(entry)} ({count(len(entry.files), 'file')})",
                ]
                for entry in history
            ]
        )
    return 0


def _entry_json(entry: HistoryEntry) -> dict[str, Any]:
    return {
        "number": entry.number,
        "time": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(entry.time)),
        "who": entry.who,
        "action": entry.action,
        "summary": entry.summary,
        "patches": entry.patches,
        "files": [path for path, _, _ in entry.files],
        "vllm_version": entry.vllm_version,
    }
