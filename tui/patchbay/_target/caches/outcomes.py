"""What was found in a cache, and what was done to it."""

from __future__ import annotations

from ..core.install import Process
from ..core.named_tuple import NamedTuple

MAX_START_SECONDS = 30 * 60  # vLLM compiles while it starts, which for a large model takes many minutes


class CacheMoves(NamedTuple):
    root: str
    set_aside: tuple[str, ...] = ()  # paths inside the cache
    brought_back: tuple[str, ...] = ()
    stuck: tuple[str, ...] = ()  # should have been set aside, and are still there
    problem: str | None = None  # why; with nothing in `stuck`, the cache could not be read
    unfinished: tuple[str, ...] = ()  # a live server is still compiling into these
    watcher: int | None = None  # the pid of the process that removes what a live server caches from now on
    left_alone: bool = False  # it may be the cache of this install's dead server, or a stranger's


class CacheState(NamedTuple):
    root: str
    entries: tuple[str, ...] = ()
    current: tuple[str, ...] = ()  # known to be built from the code on disk
    doubts: tuple[tuple[str, str], ...] = ()  # each entry that may be stale, and why
    shelved: int = 0
    shelved_bytes: int = 0
    problem: str | None = None  # why it cannot be read


class CachesAndServers(NamedTuple):
    caches: list[CacheState]
    processes: list[Process]
