"""Whether the code on disk is what is running, and the caches that the next start will use."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Literal, NamedTuple

from patchbay._catalog.catalog import Catalog
from patchbay._ops.environments import Environment, on_all, require_writable
from patchbay._ops.mounted_caches import set_aside_for_successor, set_aside_on_request
from patchbay._ops.origins import first_server_line
from patchbay._ops.status import Reading, Server, read
from patchbay._target.caches import folders, in_mounts
from patchbay._target.caches.as_started import files_are_as_at, only_mods_wrote_since
from patchbay._target.caches.folders import CacheRoot, CacheState, SetAside, cache_state
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.install import Process, Supervisor
from patchbay._target.discovery import server_logs, supervisors
from patchbay._target.discovery.server_logs import MAX_LINES, OwnLog
from patchbay._target.servers import listening
from patchbay._transports.engine import Container, Engine
from patchbay._transports.link import Link


class Serving(NamedTuple):
    servers: Sequence[Server] = ()
    files_as_started: bool = False  # they were changed under the servers, and changed back
    cache: CacheState = CacheState()

    @property
    def needs_restart(self) -> bool:
        return not self.files_as_started and any(server.restart_needed for server in self.servers)


def read_serving(environment: Environment, changed_at: float | None) -> Serving:
    """Scans for the environment's servers now, as the app's polling and the end of a write must."""
    link, install = environment
    processes = [] if link.is_image else link.serving(install)
    return _judge(environment, changed_at, processes, link.call(cache_state, install))


def read_with_serving(environment: Environment, catalog: Catalog) -> tuple[Reading, Serving]:
    """Reads the patches' states and the servers at once, for a command that has just found the environment.

    The calls overlap, since each is a round trip, and discovery's scan of the processes is reused.
    """
    link, install = environment
    pool = ThreadPoolExecutor()
    processes = pool.submit(lambda: [] if link.is_image else link.serving_at_discovery(install))
    cache = pool.submit(link.call, cache_state, install)
    pool.shutdown(wait=False)  # Ctrl-C must not wait for a silent target.
    reading = read(environment, catalog)
    return reading, _judge(environment, reading.changed_at(), processes.result(), cache.result())


def _judge(
    environment: Environment, changed_at: float | None, processes: list[Process], cache: CacheState
) -> Serving:
    """Works out whether each server started before the code last changed."""
    link, install = environment
    times = [changed_at or 0, cache.keyed_at]
    # Where no hook can be written, a stale cache is emptied.
    if link.engine and processes and not install.writable:
        times.append(link.call(in_mounts.emptied_at, [process.pid for process in processes]))
    changed_at = max(times) or None
    servers = [Server(process, started_before(environment, process, changed_at)) for process in processes]
    starts = [server.process.started for server in servers if server.restart_needed]
    as_started = bool(starts) and environment.call(files_are_as_at, sorted({min(starts), max(starts)}))
    return Serving(servers, as_started, cache)


def started_before(environment: Environment, process: Process, changed_at: float | None) -> bool:
    link, install = environment
    if changed_at is None or changed_at <= process.started:
        return False
    if not link.engine or process.supervisor.kind != "container":
        return True
    # After `patch.sh && exec vllm serve`, the process is as old as the shell, and so older than the change.
    if not link.call(only_mods_wrote_since, install, process.started):
        return True
    spoke = first_server_line(link.engine, link.engine.inspect().started)
    return spoke is None or spoke < changed_at


# The server's state, and what a restart would do to its container.


START_ANEW = "Start a new one, with the change exported as a mod or built into its image."


class ServerState(NamedTuple):
    word: Literal["serving", "starting", "down", "looping"]
    seconds: float | None = None  # since its latest start, if that is still running


def server_state(environment: Environment) -> ServerState:
    """Asks the engine and the process table. It sends the server nothing."""
    link, install = environment
    if link.is_image:
        return ServerState("down")
    container = link.engine.inspect() if link.engine else None
    is_looping = container is not None and container.may_be_looping
    if container and not container.is_running:
        return ServerState("looping" if is_looping else "down")
    look = link.call(listening.look, install)
    processes = [server.process for server in look.servers] or look.ray_workers
    seconds = look.now - max(process.started for process in processes) if processes else None
    # A node with no API gives no sign of being ready. The head speaks for it.
    if processes and all(server.is_ready for server in look.servers if server.has_api):
        return ServerState("serving", seconds)
    if container and (is_looping or (not processes and container.starts_a_server)):
        return ServerState("looping" if is_looping else "starting", container.now - container.started)
    return ServerState("starting" if processes else "down", seconds)


def container_loss(link: Link, supervisor: Supervisor) -> str | None:
    """How a restart of this server could lose its container, where nothing can prevent that.

    Nothing shows what a script does when its server ends. So whatever may be waiting for it counts.
    """
    if supervisor.is_under_command and supervisor.engine == "kubernetes":
        return "Kubernetes replaces the container when the server ends."
    if supervisor.is_under_command and link.is_ephemeral():
        return "It was run with --rm, so a stop or a failed start would delete the container."
    if (
        supervisor.exec_ticks
        and link.is_ephemeral()
        and (supervisor.is_awaited or _has_client(link, supervisor))
    ):
        return "Its launcher waits for it (no -d), and would delete the container when it ends."
    return None


def _has_client(link: Link, supervisor: Supervisor) -> bool:
    """With no -i, only the host shows that an exec is waited for."""
    if not link.engine or not link.engine_host:
        return False
    container = link.engine.inspect()
    name = container.inspected["Name"].lstrip("/")
    with suppress(PatchbayError):
        return link.engine_host.call(supervisors.has_exec_client, name, container.id, supervisor.exec_ticks)
    return True


def are_restartable(link: Link, processes: Sequence[Process]) -> bool:
    """Whether `restart` needs no --restart-with for these processes, as far as the process table shows."""
    found = {process.supervisor for process in processes if not process.title.startswith("ray::")}
    beyond_us = {"manager"} if link.engine else {"manager", "container"}
    return bool(found) and not any(
        supervisor.kind in beyond_us or container_loss(link, supervisor) for supervisor in found
    )


# Shows which of vLLM's cache folders the next start uses, and sets the caches aside.


class Caches(NamedTuple):
    state: CacheState
    roots: list[CacheRoot]


def read_caches(environment: Environment, roots: Sequence[str] = ()) -> Caches:
    """Lists the cache folders in `roots`, or else in the target user's own cache. Writes nothing."""
    return Caches(environment.call(folders.cache_state), environment.call(folders.list_roots, list(roots)))


def set_aside(environments: Sequence[Environment], roots: Sequence[str] = ()) -> list[list[SetAside]]:
    """Makes the next start of each environment compile anew."""
    require_writable(environments)

    def on_node(node: Environment) -> list[SetAside]:
        # Where no hook can be written, the search of a container's mounts covers all its caches.
        if not node.install.writable and (searched := set_aside_on_request(node, roots)) is not None:
            return searched
        done = node.call(folders.set_aside, list(roots))
        if (searched := set_aside_on_request(node, roots)) is not None:
            done += searched
        elif not roots:
            done += set_aside_for_successor(node, with_kernels=True)
        return list({root.root: root for root in done}.values())

    return on_all(on_node, environments)


# A target's own server log, wherever it goes: to the container's engine, a file or a journal.

_EARLIER_LINES = 1000
_EARLY_SECONDS = 2.0  # Docker notes a start after the first output, which may be all that there is.
_REDIRECTION = re.compile(r"""(?:>|\btee(?: -a)? )\s*["']?([\w./+-]+)""")
_FAILURE = re.compile(rb"Traceback \(most recent|Fatal Python error|Error: ")


def own_log(environment: Environment) -> OwnLog | None:
    """The log of the server's last failed start, or else of its latest. None if no log can be found."""
    link, install = environment
    if link.is_image:
        return None
    container = link.engine.inspect() if link.engine else None
    logs = link.call(server_logs.find, install, _redirected(container) if container else [])
    if link.engine and container:
        logs = [log for log in logs if log.written >= container.started or container.may_be_looping]
        logs += _of_container(link.engine, container)
    return next((log for log in logs if _FAILURE.search(log.content)), next(iter(logs), None))


def has_failed(environment: Environment) -> bool:
    """Whether the target's own log tells of a server that crashed."""
    with suppress(PatchbayError):
        return bool((log := own_log(environment)) and _FAILURE.search(log.content))
    return False


def _redirected(container: Container) -> list[str]:
    folder = container.inspected["Config"].get("WorkingDir") or "/"
    return [posixpath.join(folder, path) for path in _REDIRECTION.findall(" ".join(container.command))]


def _of_container(engine: Engine, container: Container) -> list[OwnLog]:
    try:
        content = engine.logs(container.started, MAX_LINES).encode()
        if container.has_crashed and not content.strip():
            content = engine.logs(container.started - _EARLY_SECONDS, MAX_LINES).encode()
        if container.may_be_looping and not _FAILURE.search(content):  # This start has yet to fail.
            content = engine.logs(lines=content.count(b"\n") + _EARLIER_LINES).encode()
    except PatchbayError as error:
        if any(
            "not support reading" in str(line) or "cannot read logs" in str(line) for line in error.details
        ):
            return []  # Its log driver keeps nothing.
        raise
    return [OwnLog(engine.typed("logs"), content, container.finished)] if content.strip() else []
