"""The plain caches that a container's successor will read, since mounted code outlives the cache hook.

Nothing tells for sure which cache its start will name, so each that is found in a writable mount counts.
"""

from __future__ import annotations

import math
import os
import re
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..core.install import Install
from ..discovery import vllm_processes
from ..servers.listening import MAX_START_SECONDS, UNSEEN_SERVER, starting_servers
from ..system import tasks
from ..system.files import KERNEL, entries_in, is_folder, names_or_empty
from . import hook, hook_runtime
from .folders import SetAside, built_in, set_root_aside

SEARCH_SECONDS = 20.0
# In a mount whose caches a start on old code may yet fill. It is there, since the container may not last.
MARKER = ".patchbay-outdated-caches-"  # and the id of that container
_HOLDS_NO_CACHE = re.compile(rf"{hook_runtime.FOLDER_NAME.pattern}|(site|dist)-packages|node_modules|\.git")


class CacheMounts(NamedTuple):
    """Of a container that mounts code."""

    writable: list[str]
    container: str  # its id
    running: list[str]  # the ids of the engine's other containers that run, and may share these mounts


class Cleared(NamedTuple):
    roots: list[SetAside]
    # A server that started on the old code, without the hook, may yet fill a plain folder.
    is_starting: bool = False
    may_be_starting: bool = False


def set_aside(install: Install, mounts: CacheMounts) -> Cleared:
    """After a write."""
    found = _search(install, mounts)
    if not found.writable and not found.unfinished:
        return Cleared([])
    # A server that is up has read what it needs, and one that started with the hook has a folder of its own.
    hooked = hook.installed_at(install)
    is_starting = any(process.started < hooked for process in starting_servers(install))
    may_be_starting = UNSEEN_SERVER in os.environ and time.time() - MAX_START_SECONDS < hooked
    roots = [] if is_starting else _clear(found)
    _mark(found, mounts, is_starting or may_be_starting or any(root.problem for root in roots))
    return Cleared(roots, is_starting, may_be_starting)


def set_marked_aside(install: Install, mounts: CacheMounts) -> list[SetAside]:
    """Before a start."""
    found = _search(install, mounts)
    return _clear(found) if found.marks else []


def still_outdated(install: Install, mounts: CacheMounts) -> bool:
    """Once that start is up: whether a marked cache holds anything older than it. If not, the marks go."""
    found = _search(install, mounts)
    if not found.marks:
        return False
    started = min((process.started for process in vllm_processes.serving(install)), default=math.inf)
    built = (f"{root}/{name}" for root in found.roots for name in built_in(root, names_or_empty(root)))
    is_outdated = any(hook_runtime.holds_files_older_than(folder, started * 1e9) for folder in built)
    _mark(found, mounts, is_outdated)
    return is_outdated


class _Found(NamedTuple):
    roots: list[str]
    writable: list[str]  # the topmost folders in which a cache could be made
    marks: list[str]
    unfinished: list[str]  # those whose search ran out of time


def _search(install: Install, mounts: CacheMounts) -> _Found:
    # Where no hook can be written, the container's own caches are as stale as those in its mounts.
    tops = [*mounts.writable, *([] if install.writable else ["/"])] if hook.has_cache(install) else []
    found, seen = _Found([], [], [], []), set(KERNEL)
    waiting = deque((top, top, False) for top in tops)
    deadline = time.monotonic() + SEARCH_SECONDS
    while waiting and time.monotonic() < deadline:  # The shallow ones come first.
        top, folder, is_covered = waiting.popleft()
        if folder in seen:
            continue
        seen.add(folder)
        with suppress(OSError):
            entries = entries_in(folder)
            names, built = [entry.name for entry in entries if is_folder(entry)], []
            # vLLM cannot use a cache that it may not write to, though it can one further down.
            if is_writable := os.access(folder, os.W_OK):
                built = built_in(folder, names)
                found.roots.extend([folder] if built else [])
                found.writable.extend([] if is_covered else [folder])
                found.marks.extend(entry.path for entry in entries if entry.name.startswith(MARKER))
            inside = (name for name in names if name not in built and not _HOLDS_NO_CACHE.fullmatch(name))
            waiting += ((top, os.path.join(folder, name), is_covered or is_writable) for name in inside)
    return found._replace(unfinished=sorted({top for top, _, _ in waiting}))


def _clear(found: _Found) -> list[SetAside]:
    with tasks.uninterrupted():
        done = [set_root_aside(root, is_in_use=False, keyed=False) for root in found.roots]
    return done + [SetAside(top, [], "it is too large to search for caches") for top in found.unfinished]


def _mark(found: _Found, mounts: CacheMounts, is_outdated: bool) -> None:
    for folder in found.writable if is_outdated else ():
        with suppress(OSError):  # Then vLLM can hardly write a cache there either.
            Path(folder, MARKER + mounts.container).touch()
    for mark in () if is_outdated else found.marks:
        with suppress(OSError):
            # Another container's server, which cannot be seen from here, may still be starting.
            is_recent = time.time() - os.stat(mark).st_mtime < MAX_START_SECONDS
            if not (is_recent and mark.endswith(tuple(mounts.running))):
                os.unlink(mark)
