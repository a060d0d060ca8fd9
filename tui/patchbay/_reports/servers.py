"""What is serving, whether it needs a restart, and how to restart it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from shlex import quote

from patchbay._ops.environments import Environment
from patchbay._ops.serving import START_ANEW, Caches, Serving, are_restartable, container_loss
from patchbay._reports.json_schema import Json
from patchbay._reports.lines import Paragraph, Report, prose, short_time
from patchbay._target.caches.folders import CacheRoot, CacheState, SetAside
from patchbay._target.core.errors import Hint, Message
from patchbay._target.core.install import Process, Supervisor
from patchbay._transports.engine import SAFE_RESTART_DOCKER
from patchbay._transports.link import Link

_MAX_PIDS = 6


def describe_servers(serving: Serving) -> str:
    servers = serving.servers
    if not servers:
        return "not serving"
    state = ", files as at its start" if serving.files_as_started else ", restart needed"
    is_older = any(server.restart_needed for server in servers)
    return f"serving ({_pids([server.process for server in servers])}{state if is_older else ''})"


def restart_report(environment: Environment, serving: Serving, indent: int = 0) -> Report:
    """Says which servers started before the last change, and how to restart them. Empty if none did."""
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
    for way, command in ways_to_restart(environment.link, older):
        report += prose([way], role, indent)
        report += [[(" " * (indent + 2), ""), (command, "accent")]] if command else []
    if not serving.files_as_started and are_restartable(environment.link, older):
        report += prose([Hint("Restart it and check its answer", "restart")], role, indent)
    return report


def serving_json(serving: Serving) -> Json:
    processes = [
        {"pid": process.pid, "title": process.title, "started": process.started, "restart_needed": is_older}
        for process, is_older in serving.servers
    ]
    return {"processes": processes, "files_as_started": serving.files_as_started}


def _pids(processes: Sequence[Process]) -> str:
    pids = ", ".join(str(process.pid) for process in processes[:_MAX_PIDS])
    more = f" and {len(processes) - _MAX_PIDS} more" if len(processes) > _MAX_PIDS else ""
    return f"pid{'s' if len(processes) > 1 else ''} {pids}{more}"


def ways_to_restart(link: Link, processes: list[Process]) -> list[tuple[str, str]]:
    """Returns a sentence and a restart command for each supervisor of these processes.

    Workers end with their server, so they need none of their own.
    """
    servers = [process for process in processes if "::" not in process.title]
    others = [process for process in processes if not process.title.startswith("ray::")]
    if not others:
        return [("These are Ray's workers. Restart vLLM on the head node, and it starts new ones.", "")]
    by_supervisor: dict[object, list[Process]] = {}
    for process in servers or others:
        by_supervisor.setdefault(process.supervisor, []).append(process)
    return [_way_to_restart(link, group) for group in by_supervisor.values()]


def _way_to_restart(link: Link, processes: list[Process]) -> tuple[str, str]:
    supervisor = processes[0].supervisor
    kind, name = supervisor.kind, supervisor.name
    kill = link.typed_kill([process.pid for process in processes])
    if kind == "service":
        restart = link.typed(f"systemctl restart {quote(name)}", as_root=True)
        return "It is a systemd service. Restart it with:", restart
    if kind == "user-service":
        restart = link.typed(f"systemctl --user restart {quote(name)}")
        return "It is a user's systemd service. As that user, restart it with:", restart
    if kind == "container":
        return _way_to_restart_container(link, supervisor)
    if kind == "manager":
        return f"{name} runs it. Restart it there.", ""
    if supervisor.has_watchdog:
        verb = "deletes" if link.is_ephemeral() else "stops"
        return f"Do not stop it by hand: its launcher's watchdog then {verb} the container.", ""
    if loss := container_loss(link, supervisor):
        return f"{loss} {START_ANEW}", ""
    if kind == "exec":
        awaited = (
            "If that launcher waits for it, it may stop its containers. " if supervisor.is_awaited else ""
        )
        return (
            "A launcher started it inside the container, so a restart of the container would not. "
            f"{awaited}Stop it with this, and repeat the launcher's exec:",
            kill,
        )
    return "Stop it with this, and start it as before:", kill


def _way_to_restart_container(link: Link, supervisor: Supervisor) -> tuple[str, str]:
    main, host_name, engine = "It is the container's main process.", supervisor.name, supervisor.engine
    loss = container_loss(link, supervisor)
    if loss and not (link.engine and link.engine.restarts_despite_rm):
        return f"{main} {loss} {START_ANEW}", ""
    if link.engine:
        way = f"{main} {loss} If it comes up, this" if loss else f"{main} This"
        return f"{way} restarts it and keeps the change:", link.engine.typed("restart")
    # We are inside it, where neither its name nor --rm shows. Its host name is its id, by default.
    unless = "unless it was run with --rm"
    unless += "" if engine == "podman" else f" by a Docker older than {SAFE_RESTART_DOCKER}"
    way = f"On its host, this restarts it and keeps the change, {unless} (use its name if this is no id):"
    return f"{main} {way}", f"{engine or 'docker'} restart {quote(host_name)}"


# Whether vLLM's cache follows the code, which folders it has, and what was set aside.

SET_ASIDE = Hint("Set it aside (the next start is slower)", "caches", flags=("--set-aside",))


def stale_cache_warnings(state: CacheState) -> list[Message]:
    return [f"vLLM's cache may be stale: {state.doubt}.", SET_ASIDE] if state.doubt else []


def cache_state_report(state: CacheState) -> Report:
    if state.doubt:
        return prose(stale_cache_warnings(state), "warning", 2)
    if state.is_keyed:
        return prose(["Each version of the code has a cache folder of its own."], indent=2)
    plain = "vLLM uses its plain cache folder. Patchbay's next write gives the new code a folder of its own."
    return prose([plain, SET_ASIDE._replace(lead="If the code was edited by hand, set it aside")], indent=2)


def caches_report(caches: Caches) -> Report:
    report = cache_state_report(caches.state)
    for root in caches.roots:
        report += [[("  ", ""), (root.root, "strong")], *_folder_rows(root)]
    return report


def _folder_rows(root: CacheRoot) -> Report:
    if root.problem:
        return prose([f"It cannot be read: {root.problem}."], "warning", 4)
    facts = {root.root: "the plain folder"}
    for folder in root.folders:
        facts[folder.path] = f"{folder.size / (1 << 20):,.1f} MiB, used {short_time(folder.last_used)}"
    facts.setdefault(root.next_folder, "not made yet")
    rows: Report = []
    names = {path: os.path.relpath(path, root.root) for path in facts}
    width = max(27, *map(len, names.values()))
    for path, fact in facts.items():
        use = "  next start" if path == root.next_folder else ""
        rows.append([(f"    {names[path]:<{width}}  ", ""), (fact, "faint"), (use, "good")])
    return rows


def set_aside_report(environment: Environment, results: Sequence[SetAside]) -> Report:
    if environment.install.writable or not any(result.problem for result in results):
        report = prose(
            ["Set aside: the next start of this environment compiles anew, wherever its cache is."]
        )
    else:
        report = prose(
            ["The cache hook cannot be written here, so the next start may run old code."], "warning"
        )
    for result in results:
        if cause := result.problem or (result.is_in_use and "a live server may be using it"):
            warning = (
                f"{result.root} itself was left as it is ({cause}), so a fresh container that "
                "mounts it may still use what it holds. For that, remove the cause and run this again."
            )
            report += prose([warning], "warning")
        elif result.paths:
            report += prose([f"So does anything else that uses {result.root}."])
    return report


def cache_state_json(state: CacheState) -> Json:
    return {"keyed": state.is_keyed, "may_be_stale": state.doubt}


def caches_json(roots: Sequence[CacheRoot]) -> list[Json]:
    return [
        {
            "root": root.root,
            "next_folder": root.next_folder,
            "folders": [
                {"path": folder.path, "bytes": folder.size, "last_used": folder.last_used}
                for folder in root.folders
            ],
            "problem": root.problem,
        }
        for root in roots
    ]


def set_aside_json(results: Sequence[SetAside]) -> list[Json]:
    return [
        {"root": root, "set_aside": paths, "problem": problem, "in_use": is_in_use}
        for root, paths, problem, is_in_use in results
    ]
