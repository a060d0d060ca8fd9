"""Whether the code on disk is what is running, and what the next start will run. Writes nothing."""

from __future__ import annotations

import os
from collections.abc import Sequence

from patchbay._ops.environments import Environment
from patchbay._ops.status import Server
from patchbay._target.caches import cache_status
from patchbay._target.caches.outcomes import CachesAndServers, CacheState
from patchbay._target.core.install import Process
from patchbay._target.core.named_tuple import NamedTuple


class Serving(NamedTuple):
    servers: Sequence[Server] = ()
    files_as_started: bool = False  # they were changed under the servers, and changed back
    caches: Sequence[CacheState] = ()


def scan(environment: Environment, roots: Sequence[str] = ()) -> CachesAndServers:
    """Finds the environment's vLLM caches and running servers, for `judge`.

    It is slow, but needs no patch's state, so it can run while those are read.
    """
    link, install = environment
    if link.is_image:  # An image has no processes, and its containers mount their caches.
        return CachesAndServers([], [])
    found = link.call(cache_status.look_at, install, list(roots))
    if link.is_local and not os.path.isdir("/proc/self"):
        found = found._replace(processes=link.serving(install))
    return found._replace(caches=[]) if cache_status.is_switched_off() else found


def judge(environment: Environment, changed_at: float | None, found: CachesAndServers) -> Serving:
    servers = [Server(each, changed_at is not None and each.started < changed_at) for each in found.processes]
    older = [server.process for server in servers if server.restart_needed]
    return Serving(servers, bool(older) and _files_as_started(environment, older), found.caches)


def _files_as_started(environment: Environment, processes: list[Process]) -> bool:
    from patchbay._target.caches.as_started import files_are_as_at

    starts = [process.started for process in processes]
    return environment.link.call(files_are_as_at, environment.install, sorted({min(starts), max(starts)}))
