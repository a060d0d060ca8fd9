"""The plain caches that a container's successor will read, since mounted code outlives the cache hook.

Nothing tells for sure which cache its start will name, so each that is found in a writable mount counts.
"""

from __future__ import annotations

import os
import re
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..core.install import Install
from ..servers.listening import MAX_START_SECONDS, UNSEEN_SERVER, starting_servers
from ..system import tasks
from ..system.files import KERNEL, entries_in, is_folder
from . import hook, hook_runtime
from .folders import SetAside, built_in, set_root_aside

SEARCH_SECONDS = 20.0
# In a mount whose caches a start on old code may yet fill. It is there, since the container may not last.
MARKER = ".patchbay-outdated-caches"
_HOLDS_NO_CACHE = re.compile(rf"{hook_runtime.FOLDER_NAME.pattern}|(site|dist)-packages|node_modules|\.git")


class Cleared(NamedTuple):
    roots: list[SetAside]
    # A server that started on the old code, without the hook, may yet fill a plain folder.
    is_starting: bool = False
    may_be_starting: bool = False


def set_aside(install: Install, mounts: Sequence[str], has_hook: bool) -> Cleared:
    """After a write. Without a hook, the container's own caches are as stale as those in its mounts."""
    folders = list(filter(os.path.isdir, mounts if has_hook else [*mounts, os.path.expanduser("~")]))
    if not hook.has_cache(install) or (has_hook and not folders):
        return Cleared([])
    # A server that is up has read what it needs, and one that started with the hook has a folder of its own.
    hooked = hook.installed_at(install)
    is_starting = any(process.started < hooked for process in starting_servers(install))
    may_be_starting = UNSEEN_SERVER in os.environ and time.time() - MAX_START_SECONDS < hooked
    roots = [] if is_starting else _set_aside_below(folders if has_hook else ["/"])
    _mark(folders, is_starting or may_be_starting or any(root.problem for root in roots))
    return Cleared(roots, is_starting, may_be_starting)


def set_marked_aside(install: Install, mounts: Sequence[str], is_stopped: bool) -> list[SetAside]:
    """Before a start. A server that has not been stopped may fill them again."""
    marked = [folder for folder in (*mounts, os.path.expanduser("~")) if os.path.exists(f"{folder}/{MARKER}")]
    roots = _set_aside_below(marked)
    is_starting = not is_stopped and (UNSEEN_SERVER in os.environ or bool(starting_servers(install)))
    _mark(marked, is_starting or any(root.problem for root in roots))
    return roots


def _mark(folders: Sequence[str], is_outdated: bool) -> None:
    for folder in folders:
        with suppress(OSError):  # Then vLLM can hardly make a cache there either.
            if is_outdated:
                Path(folder, MARKER).touch()
            else:
                Path(folder, MARKER).unlink()


def _set_aside_below(tops: Sequence[str]) -> list[SetAside]:
    roots, waiting, seen = [], deque((top, top) for top in tops), set(KERNEL)
    deadline = time.monotonic() + SEARCH_SECONDS
    while waiting and time.monotonic() < deadline:  # The shallow ones come first.
        top, folder = waiting.popleft()
        if folder in seen:
            continue
        seen.add(folder)
        with suppress(OSError):
            names = [entry.name for entry in entries_in(folder) if is_folder(entry)]
            # vLLM cannot use a cache that it may not write to, though it can a mount inside one.
            built = built_in(folder, names) if os.access(folder, os.W_OK) else []
            roots += [folder] if built else []
            inside = (name for name in names if name not in built and not _HOLDS_NO_CACHE.fullmatch(name))
            waiting += ((top, os.path.join(folder, name)) for name in inside)
    with tasks.uninterrupted():
        done = [set_root_aside(root, is_in_use=False, keyed=False) for root in roots]
    unfinished = sorted({top for top, _ in waiting})
    return done + [SetAside(top, [], "it is too large to search for caches") for top in unfinished]
