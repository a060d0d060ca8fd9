"""The plain caches that a container's successor will read, since mounted code outlives the cache hook.

Nothing tells for sure which cache its start will name, so each that is found in a writable mount counts.
Where they cannot be cleared yet, the mounts get a mark. It is kept there, since the container may not last.
"""

from __future__ import annotations

import math
import os
import re
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..core.errors import PatchbayError
from ..core.install import Install
from ..discovery import vllm_processes
from ..packages.resolver import Packages
from ..servers.listening import MAX_START_SECONDS, UNSEEN_SERVER, starting_servers
from ..system import tasks
from ..system.files import KERNEL, entries_in, is_folder, is_within, names_or_empty
from . import hook, hook_runtime
from .folders import SetAside, built_in, set_root_aside

SEARCH_SECONDS = 20.0
_MARK_SECONDS = 2.0  # Every `status` looks for marks, and a tree that cannot be written may be huge.
MARK = ".patchbay-outdated-caches-"  # and the id of the container that was written to
_HOLDS_NO_CACHE = re.compile(rf"{hook_runtime.FOLDER_NAME.pattern}|(site|dist)-packages|node_modules|\.git")


class CacheMounts(NamedTuple):
    writable: list[str]
    container: str  # its id
    running: list[str]  # the ids of the engine's other containers that run, and may share these mounts


class Cleared(NamedTuple):
    roots: list[SetAside]
    unsearched: Sequence[str] = ()  # the mounts that are too large to search
    # A server that started on the old code, without the hook, may yet fill a plain folder.
    is_starting: bool = False
    may_be_starting: bool = False


def is_marked(install: Install, writable: list[str]) -> bool:
    """Quick, since a mark lies in the topmost folder that can be written."""
    return bool(_search(install, writable, marks_only=True).marks)


def set_aside(install: Install, mounts: CacheMounts, named_roots: Sequence[str] = ()) -> Cleared:
    """Clears the caches, or else leaves a mark. With `named_roots`, the search need not reach its end."""
    found = _search(install, [*named_roots, *mounts.writable])
    if not found.writable and not found.unfinished:
        return Cleared([])
    if named_roots:
        found = found._replace(unfinished=[])
    # A server that is up has read what it needs, and one that started with the hook has a folder of its own.
    hooked = hook.installed_at(install)
    is_starting = any(process.started < hooked for process in starting_servers(install))
    may_be_starting = UNSEEN_SERVER in os.environ and time.time() - MAX_START_SECONDS < hooked
    roots = [] if is_starting else _clear(found)
    if is_starting or may_be_starting or found.unfinished or any(root.problem for root in roots):
        _mark(install, mounts)
    else:
        _unmark(install, mounts)
    return Cleared(roots, found.unfinished, is_starting, may_be_starting)


def set_aside_before_start(install: Install, mounts: CacheMounts) -> list[SetAside]:
    """Leaves the marks for `settle_after_start`."""
    return _clear(_search(install, mounts.writable))


def settle_after_start(install: Install, mounts: CacheMounts) -> bool:
    """Removes the marks if no cache holds anything older than the new server. Returns whether it did."""
    if _holds_anything_older(install, mounts, _first_start(install)):
        return False
    _unmark(install, mounts)
    return True


def may_be_stale(install: Install, mounts: CacheMounts) -> bool:
    """Whether a start with no hook could load what old code compiled, by the marks. Only reads."""
    marks = _marks(install, mounts)
    if not marks:
        return False
    started = _first_start(install)
    if started > max(marks.values()):
        return _holds_anything_older(install, mounts, started)
    return bool(starting_servers(install)) or _holds_anything_older(install, mounts, math.inf)


def predates(install: Install, writable: list[str], code_mounts: list[str], paths: list[str]) -> bool:
    """Whether a cache holds anything older than one of these files that lies in `code_mounts`. Only reads."""
    packages, changed = Packages(install), []
    for path in paths:
        with suppress(OSError, PatchbayError):
            real = os.path.realpath(packages.real_path(path))
            if any(is_within(real, mount) for mount in code_mounts):
                changed.append(os.stat(real).st_ctime)  # `cp -p` cannot set that back.
    return bool(changed) and _any_built_before(_search(install, writable).roots, max(changed))


class _Found(NamedTuple):
    roots: list[str]
    writable: list[str]  # the topmost folders in which a cache could be made
    marks: list[str]
    unfinished: list[str]  # the mounts whose search ran out of time


def _search(install: Install, mounts: Sequence[str], marks_only: bool = False) -> _Found:
    found, seen = _Found([], [], [], []), set(KERNEL)
    if not hook.has_cache(install):
        return found
    # Where no hook can be written, the container's own caches are as stale as those in its mounts.
    tops = mounts if install.writable else [*mounts, "/"]
    waiting = deque((top, top, True) for top in tops)
    deadline = time.monotonic() + (_MARK_SECONDS if marks_only else SEARCH_SECONDS)
    while waiting and time.monotonic() < deadline:  # The shallow ones come first.
        top, folder, is_topmost = waiting.popleft()
        if folder in seen:
            continue
        seen.add(folder)
        with suppress(OSError):
            entries = entries_in(folder)
            names, built = [entry.name for entry in entries if is_folder(entry)], []
            # vLLM cannot use a cache that it may not write to, though it can one further down.
            if is_writable := os.access(folder, os.W_OK):
                if is_topmost:
                    found.writable.append(folder)
                    found.marks.extend(entry.path for entry in entries if entry.name.startswith(MARK))
                if marks_only:
                    continue
                if built := built_in(folder, names):
                    found.roots.append(folder)
            inside = (name for name in names if name not in built and not _HOLDS_NO_CACHE.fullmatch(name))
            waiting += ((top, os.path.join(folder, name), is_topmost and not is_writable) for name in inside)
    return found._replace(unfinished=sorted({top for top, _, _ in waiting}))


def _clear(found: _Found) -> list[SetAside]:
    with tasks.uninterrupted():
        return [set_root_aside(root, is_in_use=False, keyed=False) for root in found.roots]


def _first_start(install: Install) -> float:
    return min((process.started for process in vllm_processes.serving(install)), default=math.inf)


def _holds_anything_older(install: Install, mounts: CacheMounts, moment: float) -> bool:
    found = _search(install, mounts.writable)
    return bool(found.unfinished) or _any_built_before(found.roots, moment)


def _any_built_before(roots: list[str], moment: float) -> bool:
    built = (f"{root}/{name}" for root in roots for name in built_in(root, names_or_empty(root)))
    return any(hook_runtime.holds_files_older_than(folder, moment * 1e9) for folder in built)


def _mark(install: Install, mounts: CacheMounts) -> None:
    for folder in _search(install, mounts.writable, marks_only=True).writable:
        with suppress(OSError):  # Then vLLM can hardly write a cache there either.
            Path(folder, MARK + mounts.container).touch()


def _marks(install: Install, mounts: CacheMounts) -> dict[str, float]:
    marks = {}
    for mark in _search(install, mounts.writable, marks_only=True).marks:
        with suppress(OSError):
            marks[mark] = os.stat(mark).st_mtime
    return marks


def _unmark(install: Install, mounts: CacheMounts) -> None:
    for mark, made in _marks(install, mounts).items():
        # Another container's server, which cannot be seen from here, may still be starting.
        if not (mark.endswith(tuple(mounts.running)) and time.time() - made < MAX_START_SECONDS):
            with suppress(OSError):
                os.unlink(mark)
