"""What a process with no cache hook may build in a plain folder, or may have built there.

A checkout outlives its environment's hook, and another environment may run it with none. Other tools and an
older Patchbay write with none, and a server has none if it started before the first write.
"""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from ..core.errors import Message, PatchbayError
from ..core.install import Install, in_workspace
from ..core.requests import Request
from ..discovery import supervisors, vllm_processes
from ..packages.resolver import Packages
from ..store import history
from ..store.store_files import Store
from ..system import files
from . import folders, hook
from .hook_runtime import file_digest
from .prebuilt import is_kernel_source


class MissingHook(NamedTuple):
    paths: Sequence[str]  # the patched files that it does not cover
    is_stale: bool  # the next start's folder holds what was built before the patches


def was_built_beside_hook(install: Install) -> bool:
    """Whether something has written to a plain folder since the hook came."""
    times = (time for root in _known_roots(install) for time in folders.build_times(root))
    return max(times, default=0) > hook.installed_at(install)


def missing_hook(
    install: Install, paths: Sequence[str], foreign: Sequence[str], created: float
) -> MissingHook | None:
    """Finds whether these patched files came without the hook, and a cache may be older than they are.

    Others patched the `foreign` ones. A container that was `created` after a build may patch as its
    forerunner did.
    """
    if has_hook := hook.is_installed(install):
        paths = foreign = hook.uncovered(install, foreign)
    if not paths or not hook.has_cache(install):
        return None
    packages, is_older_write = Packages(install), False
    with suppress(PatchbayError, OSError):
        store = Store(install.site_packages)
        state = store.state()
        if state.last and store.finished(state.last).keep_caches and not has_hook:
            return None  # `cache_state` has that doubt.
        is_older_write = hook.was_written_without_hook(store, state)

    def builds_before(changed: Sequence[str]) -> list[float]:
        real = [packages.real_path(path) for path in changed]
        last = max((os.stat(path).st_ctime for path in real if os.path.exists(path)), default=math.inf)
        in_use = (hook.next_folder(install, root) for root in (_known_roots(install) if real else ()))
        return [time for folder in in_use for time in folders.build_times(folder) if time < last]

    if ours := [path for path in paths if is_older_write or packages.of(path).editable]:
        return MissingHook(paths, is_stale=bool(builds_before(ours)))
    older = builds_before([path for path in foreign if not in_workspace(path)])
    return MissingHook(paths, is_stale=max(older) >= created) if older else None


def edited_since_written(install: Install, paths: Sequence[str]) -> list[str]:
    """Those of these files that are not as a write last left them."""
    oldest_first = reversed(history.entries(install, None))
    written = {path: after for entry in oldest_first for path, _, after in entry.files}
    packages = Packages(install)
    return [path for path in paths if written.get(path) != file_digest(packages.real_path(path))]


def patched_without_hook(install: Install) -> list[str]:
    """The files of the applied patches, if the last write came with no hook."""
    with suppress(PatchbayError, OSError):
        store = Store(install.site_packages)
        state = store.state()
        if hook.has_cache(install) and hook.was_written_without_hook(store, state):
            numbers = {patch.number for patch in state.remembered.values()}
            return sorted({path for number in numbers for path, _, _ in store.finished(number).entry.files})
    return []


def _known_roots(install: Install) -> list[str]:
    servers = vllm_processes.serving(install)
    return sorted({folders.default_root(), *folders.roots_of(process.pid for process in servers)})


def changes_a_kernel(request: Request) -> bool:
    return any(is_kernel_source(path) for path, before, after in request.changes if before != after)


def caches_in_mounts(install: Install) -> list[str]:
    """From inside a container whose code is its own: the usual caches, where they outlive it."""
    if not supervisors.in_container():
        return []
    mounts = _mounts()
    base = os.environ.get("FLASHINFER_WORKSPACE_BASE") or os.path.expanduser("~")
    roots = [*_known_roots(install), os.path.join(base, ".cache/flashinfer")]

    def is_mounted(path: str) -> bool:
        return any(files.is_within(os.path.realpath(path), mount) for mount in mounts)

    return [] if is_mounted(install.package_dir) else list(filter(is_mounted, roots))


def _mounts() -> list[str]:
    """The folders that are mounted here and can be written."""
    points = (point for _, _, point in files.mounts_in(files.bytes_or_empty("/proc/self/mountinfo")))
    mounts = (point for point in points if point != "/" and not point.startswith((*files.KERNEL, "/run")))
    return [point for point in mounts if os.path.isdir(point) and os.access(point, os.W_OK)]


def kernels_safe_since(install: Install) -> float:
    """A server from before this time would build a changed kernel where a container without it finds it.

    It builds one at its first use, in the folder that it began with. FlashInfer rebuilds only for a newer
    source.
    """
    return hook.kernels_apart_since(install) if supervisors.in_container() and _mounts() else 0.0


def live_kernel_error(way: Message) -> PatchbayError:
    return PatchbayError(
        "The live server could build the changed kernel, so nothing was written.",
        ["A container without that change would then load it from a mounted FlashInfer cache."],
        way,
    )
