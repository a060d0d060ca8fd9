"""What is serving, whether it needs a restart, and whether its caches may be stale."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from patchbay._ops.environments import Environment
from patchbay._ops.serving import Serving
from patchbay._ops.status import Server
from patchbay._reports.json_schema import servers_json
from patchbay._reports.lines import Paragraph, Report, prose
from patchbay._target.caches.outcomes import CacheState
from patchbay._target.core.hints import Hint, Message
from patchbay._target.core.install import Process
from patchbay._target.core.text import count

SET_ASIDE = Hint("Set it aside (the next start is slower)", "caches", flags=("--set-aside",))
_MAX_PIDS = 6


def describe_servers(servers: Sequence[Server], files_as_started: bool = False) -> str:
    if not servers:
        return "not serving"
    state = ", files as at its start" if files_as_started else ", restart needed"
    is_older = any(server.restart_needed for server in servers)
    return f"serving ({_pids([server.process for server in servers])}{state if is_older else ''})"


def restart_report(environment: Environment, serving: Serving, indent: int = 0) -> Report:
    """Says which servers started before the last change, and how to restart them. Empty if none did."""
    older = [server.process for server in serving.servers if server.restart_needed]
    if not older:
        return []
    from patchbay._reports.restart_commands import ways_to_restart

    if serving.files_as_started:
        news = (
            f"The files are back to what vLLM ({_pids(older)}) started with. Only a module that it first "
            "imported in between can differ, so restart it only if it misbehaves."
        )
    else:
        news = f"Restart needed: vLLM ({_pids(older)}) started before the change."
    role = "" if serving.files_as_started else "warning"
    report: Report = [Paragraph(news, role, indent)]
    for way, command in ways_to_restart(environment.link, older):
        report += prose([way], role, indent)
        report += [[(" " * (indent + 2), ""), (command, "accent")]] if command else []
    return report


def stale_cache_warnings(caches: Sequence[CacheState]) -> list[Message]:
    warnings: list[Message] = []
    for cache in caches:
        if cache.problem:
            cannot = f"vLLM's cache in {cache.root} cannot be read ({cache.problem})"
            warnings.append(f"{cannot}, so it may be stale. Check it as its owner, or as root.")
        elif cache.doubts:
            reasons = Counter(why for _, why in cache.doubts)
            why = ", ".join(f"{count(number, 'entry', 'entries')} {why}" for why, number in reasons.items())
            warnings.append(f"vLLM's cache in {cache.root} may be stale: {why}.")
    return [*warnings, SET_ASIDE] if any(cache.doubts for cache in caches) else warnings


def caches_report(caches: Sequence[CacheState]) -> Report:
    if not caches:
        way = Hint("If it is somewhere else, name its folder", "caches", flags=("--cache-root", "DIR"))
        return prose(["No vLLM cache was found, so none can be stale.", way], indent=2)
    report: Report = []
    for cache in caches:
        unsure = len(cache.entries) - len(cache.current) - len(cache.doubts)
        rows = [
            (len(cache.current), "built from the code on disk", "good"),
            (unsure, "newer than the last change to the code", ""),
            (len(cache.doubts), "may be stale", "warning"),
            (cache.shelved, f"set aside ({cache.shelved_bytes / (1 << 20):,.1f} MiB)", "faint"),
        ]
        report.append([("  ", ""), (cache.root, "strong")])
        report += [[(f"  {number:>5}  {what}", role)] for number, what, role in rows if number]
        report += [] if cache.entries or cache.problem else [[("    Nothing in it can be stale.", "")]]
    return [*report, *prose(stale_cache_warnings(caches), "warning", 2)]


def serving_json(serving: Serving) -> dict[str, Any]:
    return {"processes": servers_json(serving.servers), "files_as_started": serving.files_as_started}


def caches_json(caches: Sequence[CacheState]) -> list[dict[str, Any]]:
    return [
        {
            "root": cache.root,
            "entries": list(cache.entries),
            "current": list(cache.current),
            "may_be_stale": [{"path": path, "why": why} for path, why in cache.doubts],
            "shelved": cache.shelved,
            "shelved_bytes": cache.shelved_bytes,
            "problem": cache.problem,
        }
        for cache in caches
    ]


def _pids(processes: Sequence[Process]) -> str:
    pids = ", ".join(str(process.pid) for process in processes[:_MAX_PIDS])
    more = f" and {len(processes) - _MAX_PIDS} more" if len(processes) > _MAX_PIDS else ""
    return f"pid{'s' if len(processes) > 1 else ''} {pids}{more}"
