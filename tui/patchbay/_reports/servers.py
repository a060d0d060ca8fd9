"""What is serving, how to restart it, and what became of its caches."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Sequence
from functools import partial
from shlex import quote
from typing import Any

from patchbay._ops.environments import Environment
from patchbay._ops.serving import Serving
from patchbay._ops.shell_commands import as_root, on_host, on_target
from patchbay._ops.status import Server
from patchbay._reports.json_schema import servers_json
from patchbay._reports.lines import Paragraph, Report, prose
from patchbay._target.caches.outcomes import MAX_START_SECONDS, CacheMoves, CacheState
from patchbay._target.caches.wording import what_is_stuck, what_is_watched, what_moved
from patchbay._target.core.hints import Hint, Message
from patchbay._target.core.install import Process
from patchbay._target.core.text import count
from patchbay._transports.link import Link

SET_ASIDE = Hint("Set it aside (the next start is slower)", "caches", flags=("--set-aside",))
_MAX_PIDS = 6


def describe_servers(servers: Sequence[Server], files_as_started: bool = False) -> str:
    if not servers:
        return "not serving"
    state = ", files as at its start" if files_as_started else ", restart needed"
    is_older = any(server.restart_needed for server in servers)
    return f"serving ({_pids([server.process for server in servers])}{state if is_older else ''})"


def restart_report(environment: Environment, serving: Serving, indent: int = 0) -> Report:
    """Empty unless a server started before the last change."""
    older = [server.process for server in serving.servers if server.restart_needed]
    if not older:
        return []
    if serving.files_as_started:
        news = (
            f"The files are back to what vLLM ({_pids(older)}) started with. Only a module that it first "
            "imported in between can differ, so restart it only if it misbehaves."
        )
    else:
        news = f"Restart needed: vLLM ({_pids(older)}) started before the change."
    role = "" if serving.files_as_started else "warning"
    report: Report = [Paragraph(news, role, indent)]
    for way, command in _ways_to_restart(environment.link, older):
        report += prose([way], role, indent)
        report += [[(" " * (indent + 2), ""), (command, "accent")]] if command else []
    return report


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
    """vLLM fills its cache as it starts, so a young server may yet add entries built from the old code."""
    starts = [server.process.started for server in serving.servers if server.restart_needed]
    if serving.files_as_started or not starts or time.time() - max(starts) > MAX_START_SECONDS:
        return None
    if any(each.watcher for each in moves):
        return None
    lead = "If it is still starting, it may yet cache the old code. Between stop and start, set that aside"
    return SET_ASIDE._replace(lead=lead)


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


def _ways_to_restart(link: Link, processes: list[Process]) -> list[tuple[str, str]]:
    """Each a sentence and its command. Workers end with their server, so they need none of their own."""
    servers = [each for each in processes if "::" not in each.title]
    others = [each for each in processes if not each.title.startswith("ray::")]
    if not others:
        return [("These are Ray's workers. Restart vLLM on the head node, and it starts new ones.", "")]
    by_supervisor: dict[object, list[Process]] = {}
    for process in servers or others:
        by_supervisor.setdefault(process.supervisor, []).append(process)
    return [_way_to_restart(link, group) for group in by_supervisor.values()]


def _way_to_restart(link: Link, processes: list[Process]) -> tuple[str, str]:
    kind, name, engine = processes[0].supervisor
    kill = f"kill {' '.join(str(process.pid) for process in processes)}"
    kill = on_target(link, f"sh -c '{kill}'" if link.container else kill)  # A slim image has no /bin/kill.
    if kind == "service":
        return "It is a systemd service. Restart it with:", as_root(link, f"systemctl restart {quote(name)}")
    if kind == "user-service":
        restart = on_target(link, f"systemctl --user restart {quote(name)}")
        return "It is a user's systemd service. As that user, restart it with:", restart
    if kind == "container":
        return _way_to_restart_container(link, name, engine)
    if kind == "exec":
        loss = ", which deletes this change" if link.is_ephemeral() else ""
        return (
            "A launcher started it inside the container, so a restart of the container would not. "
            f"A launcher that waits for it (no -d) stops its containers when it ends{loss}. "
            "Otherwise stop it with this, and repeat the launcher's exec:",
            kill,
        )
    return "Stop it with this, and start it as before:", kill


def _way_to_restart_container(link: Link, host_name: str, engine: str) -> tuple[str, str]:
    main = "It is the container's main process."
    start_anew = "Start a new one, with the change exported as a mod or built into its image."
    if engine == "kubernetes":
        return f"{main} Kubernetes replaces the container when it ends. {start_anew}", ""
    if engine == "podman" and link.is_ephemeral():  # Docker's restart ignores --rm, and podman's does not.
        return f"{main} Under podman with --rm, even a restart would delete the container. {start_anew}", ""
    if link.container:
        client, name = link.container
        danger = " Stopping it would delete the container." if link.is_ephemeral() else ""
        way = f"{main}{danger} This restarts it and keeps the change:"
        return way, on_host(link, f"{client} restart {name}")
    # We are inside it, where neither its name nor --rm shows. Its host name is its id, by default.
    caveat = ", unless it was run with --rm" if engine == "podman" else ""
    way = (
        f"{main} On its host, this restarts it and keeps the change{caveat} (use its name if this is no id):"
    )
    return way, f"{engine or 'docker'} restart {quote(host_name)}"


def _pids(processes: Sequence[Process]) -> str:
    pids = ", ".join(str(process.pid) for process in processes[:_MAX_PIDS])
    more = f" and {len(processes) - _MAX_PIDS} more" if len(processes) > _MAX_PIDS else ""
    return f"pid{'s' if len(processes) > 1 else ''} {pids}{more}"
