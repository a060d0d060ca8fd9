"""The plain caches of a container that mounts code, which outlives the cache hook and changes without it.

Nothing tells for sure which cache a start will name, so each that it could write to counts. A cache that we
empty gets a stamp, the digest of the mounted code. If a server is starting, it may yet build more from the
old code, so the mounts get a mark. Both are kept there, since the container may not last.
"""

from __future__ import annotations

import math
import os
import re
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from ..core.install import Install
from ..discovery import vllm_processes
from ..packages.resolver import Packages
from ..servers.listening import MAX_START_SECONDS, UNSEEN_SERVER, starting_servers
from ..store.store_files import Store
from ..system import signals
from ..system.files import KERNEL, entries_in, is_folder, is_within, names_or_empty, text_or_empty
from . import hook, hook_runtime
from .folders import SetAside, build_times, built_in, default_root, roots_of, set_root_aside

SEARCH_SECONDS = 20.0
STAMP = ".patchbay-emptied-for"
MARK = ".patchbay-outdated-caches-"  # and the id of the container that was written to
_MARK_SECONDS = 2.0  # Every `status` looks for marks, and a tree that cannot be written may be huge.
_IMPORT_SECONDS = 1.0  # A process's start is known only to about this, and it has read little by then.
_HOLDS_NO_CACHE = re.compile(rf"{hook_runtime.FOLDER_NAME.pattern}|(site|dist)-packages|node_modules|\.git")


class CacheMounts(NamedTuple):
    writable: list[str]
    read_only: list[str]
    code: list[str]  # the files and folders of code that mounts bring, without the hook
    container: str  # its id
    running: Sequence[str] = ()  # the ids of the engine's other containers that run; their marks are kept
    with_kernels: bool = False  # FlashInfer's builds count too


class Cleared(NamedTuple):
    roots: list[SetAside]
    unsearched: Sequence[str] = ()  # the mounts that are too large to search
    # A server that started on the old code, without the hook, may yet fill a plain folder.
    is_starting: bool = False
    may_be_starting: bool = False


class PlainCache(NamedTuple):
    root: str
    oldest: float  # of the files that vLLM built there; infinite if there is none
    stamped: float  # when we last emptied it, or 0
    fits_stamp: bool  # the mounted code is as it was then
    is_outdated: bool  # it holds something that may have been built before the mounted code last changed
    is_writable: bool
    is_cache_dir: bool  # a `cache_dir`, and no VLLM_CACHE_ROOT
    needs_clearing: bool  # not so in the container's own layer, while the hook covers that


class Caches(NamedTuple):
    plain: Sequence[PlainCache] = ()  # the first is the one that the container's variables name
    is_unsettled: bool = False  # a write could not clear them, and nothing has since
    is_filling: bool = False  # a server without the hook is starting on the code as it was before a change


def holding_code(install: Install, paths: list[str], sources: list[str]) -> dict[str, bool]:
    """On a host: those of its containers' mounts that have any of these files, and whether the hook too."""
    packages, site = Packages(install), os.path.realpath(install.site_packages)
    files = [os.path.realpath(packages.real_path(path)) for path in paths]
    real = {source: os.path.realpath(source) for source in sources}
    return {
        source: is_within(site, place)
        for source, place in real.items()
        if any(is_within(file, place) for file in files)
    }


def hold_same_code(one: str, other: str) -> bool:
    """On a host, of two files or folders."""
    return hook_runtime.file_digests(one) == hook_runtime.file_digests(other) != {}


def is_marked(install: Install, mounts: CacheMounts) -> bool:
    """Quick, since a mark lies in the topmost folder that can be written."""
    return bool(_marks(install, mounts))


def emptied_at(pids: list[int]) -> float:
    """When the cache of these servers, or else the one that the container names, got its stamp. Else 0."""
    return max(map(_stamped_at, roots_of(pids) or [default_root()]))


def look(install: Install, mounts: CacheMounts) -> Caches:
    """What a start with no hook would find. Only reads."""
    marks = _marks(install, mounts)
    if not hook.has_cache(install):
        return Caches()
    found = _search(install, mounts)
    is_unsettled = bool(marks) and _is_unsettled(install, found, max(marks.values()))
    changed, code = _last_change(mounts), cache(partial(_digest, mounts))
    is_older_server = _first_start(install) < changed - _IMPORT_SECONDS

    def plain(root: str) -> PlainCache:
        oldest, stamp, stamped = _oldest(root), text_or_empty(f"{root}/{STAMP}"), _stamped_at(root)
        # A server that began before the change may have compiled the old code after it.
        is_outdated = oldest < (math.inf if is_older_server and stamped < changed else changed)
        is_writable = os.access(root, os.W_OK) or not os.path.exists(root)
        fits_stamp = bool(stamp) and stamp == code()
        is_cache_dir = any(name.startswith("rank_") for name in built_in(root, names_or_empty(root)))
        return PlainCache(
            root, oldest, stamped, fits_stamp, is_outdated, is_writable, is_cache_dir, root in found.roots
        )

    # The search passes over what cannot be cleared, or is not there yet.
    roots = dict.fromkeys([default_root(), *(found.roots if mounts.code else ())])
    is_filling = bool(found.writable) and _start_without_hook(install) < changed - _IMPORT_SECONDS
    return Caches(list(map(plain, roots)), is_unsettled, is_filling)


def set_aside(install: Install, mounts: CacheMounts, named_roots: Sequence[str] = ()) -> Cleared:
    """Clears the caches, or else leaves a mark. With `named_roots`, the search need not reach its end."""
    found = _search(install, mounts._replace(writable=[*named_roots, *mounts.writable]))
    if not found.writable and not found.unfinished:
        return Cleared([])
    unsearched = [] if named_roots else found.unfinished
    is_starting = _start_without_hook(install) < math.inf
    is_newly_hooked = time.time() - MAX_START_SECONDS < hook.installed_at(install)
    may_be_starting = UNSEEN_SERVER in os.environ and is_newly_hooked
    roots = [] if is_starting else clear(found.roots, mounts)
    if is_starting or may_be_starting or unsearched or any(root.problem for root in roots):
        _mark(install, mounts)
    else:
        _unmark(install, mounts)
    return Cleared(roots, unsearched, is_starting, may_be_starting)


def clear_unless_starting(install: Install, mounts: CacheMounts) -> list[SetAside]:
    """For a container that mounts no code. The next may have other code, and no hook."""
    if starting_servers(install):
        return [SetAside(mount, [], is_in_use=True) for mount in mounts.writable]
    return clear(_search(install, mounts).roots, mounts)


def set_aside_before_start(install: Install, mounts: CacheMounts) -> list[SetAside]:
    """Leaves a mark for `settle_after_start`, since an old server that a command stops may still run."""
    _mark(install, mounts)
    return clear(_search(install, mounts).roots, mounts)


def clear(roots: list[str], mounts: CacheMounts) -> list[SetAside]:
    code = _digest(mounts) if roots else ""
    with signals.uninterrupted():
        done = [
            set_root_aside(root, is_in_use=False, keyed=False, with_kernels=mounts.with_kernels)
            for root in roots
        ]
        for root in done:
            with suppress(OSError):  # With no stamp, it is only emptied once more.
                Path(root.root, STAMP).unlink(missing_ok=True)
                if code and not root.problem:
                    Path(root.root, STAMP).write_text(code)
    return done


def settle_after_start(install: Install, mounts: CacheMounts) -> bool:
    """Removes the marks if no cache holds anything older than the new server. Returns whether it did."""
    found = _search(install, mounts)
    if found.unfinished or _built(found.roots, _first_start(install)):
        return False
    _unmark(install, mounts)
    return True


def _is_unsettled(install: Install, found: _Found, marked: float) -> bool:
    """Only what a server has built that began after the mark is known to be new."""
    if found.unfinished or _start_without_hook(install) < marked:
        return True
    started = _first_start(install)
    return _built(found.roots, started if started > marked else math.inf)


def _last_change(mounts: CacheMounts) -> float:
    """When mounted code last changed, by a time that `cp -p` cannot set back. 0 if there is none."""
    times = [0.0]
    for mount in mounts.code:
        for path in hook_runtime.code_files(mount):
            with suppress(OSError):
                times.append(os.stat(path).st_ctime)
    return max(times)


def _stamped_at(root: str) -> float:
    with suppress(OSError):
        return os.stat(f"{root}/{STAMP}").st_mtime
    return 0.0


def _digest(mounts: CacheMounts) -> str:
    files = (path for place in mounts.code for path in hook_runtime.code_files(place))
    return hook_runtime.combined({path: hook_runtime.file_digest(path) for path in files})


def _first_start(install: Install) -> float:
    return min((process.started for process in vllm_processes.serving(install)), default=math.inf)


def _start_without_hook(install: Install) -> float:
    """When the first server began that may yet fill a plain folder. One that is up has built it all."""
    hooked = hook.installed_at(install)
    starts = [process.started for process in starting_servers(install) if process.started < hooked]
    return min(starts, default=math.inf)


def _built(roots: list[str], before: float) -> bool:
    return any(_oldest(root) < before for root in roots)


def _oldest(root: str) -> float:
    return min(build_times(root), default=math.inf)


def _own_layer_is_keyed(install: Install, mounts: CacheMounts) -> bool:
    """Whether the hook covers the container's own caches, or did so until a write of ours took it away."""
    if not install.writable or _marks_in(install.site_packages):
        return False
    store = Store(install.site_packages)
    if not mounts.code or hook.is_installed(install) or store.has_open_write():
        return True
    with suppress(OSError):
        return os.stat(store.state_path).st_mtime >= _last_change(mounts)
    return False


class _Found(NamedTuple):
    roots: list[str]
    writable: list[str]  # the topmost folders in which a cache could be made
    unfinished: list[str]  # the mounts whose search ran out of time


def _search(install: Install, mounts: CacheMounts, marks_only: bool = False) -> _Found:
    found, seen = _Found([], [], []), {*KERNEL, *mounts.read_only}
    if not hook.has_cache(install):
        return found
    # The own layer's mark is in site-packages, if that can be written.
    skips_own_layer = install.writable if marks_only else _own_layer_is_keyed(install, mounts)
    tops = mounts.writable if skips_own_layer else [*mounts.writable, "/"]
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
                if marks_only:
                    continue
                built = built_in(folder, names, mounts.with_kernels)
                if built or any(entry.name == STAMP for entry in entries):
                    found.roots.append(folder)
            inside = (name for name in names if name not in built and not _HOLDS_NO_CACHE.fullmatch(name))
            waiting += ((top, os.path.join(folder, name), is_topmost and not is_writable) for name in inside)
    return found._replace(unfinished=sorted({top for top, _, _ in waiting}))


def _mark(install: Install, mounts: CacheMounts) -> None:
    folders = _search(install, mounts, marks_only=True).writable
    if install.writable and not _own_layer_is_keyed(install, mounts):
        folders.append(install.site_packages)
    for folder in folders:
        with suppress(OSError):  # Then vLLM can hardly write a cache there either.
            Path(folder, MARK + mounts.container).touch()


def _marks(install: Install, mounts: CacheMounts) -> dict[str, float]:
    """With the time of each."""
    marks = {}
    for folder in (*_search(install, mounts, marks_only=True).writable, install.site_packages):
        for mark in _marks_in(folder):
            with suppress(OSError):
                marks[mark] = os.stat(mark).st_mtime
    return marks


def _marks_in(folder: str) -> list[str]:
    return [f"{folder}/{name}" for name in names_or_empty(folder) if name.startswith(MARK)]


def _unmark(install: Install, mounts: CacheMounts) -> None:
    for mark, made in _marks(install, mounts).items():
        # Another container's server, which cannot be seen from here, may still be starting.
        if not (mark.endswith(tuple(mounts.running)) and time.time() - made < MAX_START_SECONDS):
            with suppress(OSError):
                os.unlink(mark)
