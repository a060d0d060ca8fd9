"""What a write did to vLLM's caches."""

from __future__ import annotations

import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from patchbay._ops.environments import Environment
from patchbay._ops.serving import Serving
from patchbay._ops.shell_commands import as_root
from patchbay._reports.lines import Report, prose
from patchbay._reports.servers import SET_ASIDE
from patchbay._target.caches.outcomes import MAX_START_SECONDS, CacheMoves
from patchbay._target.caches.wording import what_is_stuck, what_is_watched, what_moved
from patchbay._target.core.hints import Hint


def moves_report(environment: Environment, moves: Sequence[CacheMoves]) -> Report:
    report: Report = []
    for each in moves:
        report += prose([what_moved(each)])
        report += prose([what_is_stuck(each, partial(as_root, environment.link))], "warning")
        report += prose([what_is_watched(each)], "faint")
        if each.left_alone:
            lead = f"Another user's cache in {each.root} was left alone. If this server uses it, set it aside"
            flags = (*SET_ASIDE.flags, "--cache-root", each.root)
            report += prose([SET_ASIDE._replace(lead=lead, flags=flags)], "warning")
        if each.unfinished:
            lead = f"A server is still compiling into {each.root}. Once it has stopped, set that aside"
            report += prose([SET_ASIDE._replace(lead=lead)], "warning")
    return report


def late_entries_hint(serving: Serving, moves: Sequence[CacheMoves]) -> Hint | None:
    """Advises setting the cache aside again, if a server may still be starting with the old code.

    A server fills its cache as it starts, so it may yet add entries built from that code.
    """
    starts = [server.process.started for server in serving.servers if server.restart_needed]
    if serving.files_as_started or not starts or time.time() - max(starts) > MAX_START_SECONDS:
        return None
    if any(each.watcher for each in moves):
        return None
    lead = "If it is still starting, it may yet cache the old code. Between stop and start, set that aside"
    return SET_ASIDE._replace(lead=lead)


def moves_json(moves: Sequence[CacheMoves]) -> list[dict[str, Any]]:
    return [
        {
            "root": each.root,
            "set_aside": list(each.set_aside),
            "brought_back": list(each.brought_back),
            "not_moved": [*each.stuck, *each.unfinished],
            "problem": each.problem,
            "watcher": each.watcher,
            "left_alone": each.left_alone,
        }
        for each in moves
    ]
