"""How the code that a server started with differs from the code on disk."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress

from ..core.errors import PatchbayError
from ..core.install import WORKSPACE, Install, digest
from ..packages import snapshots
from ..packages.resolver import Packages
from ..store.store_files import Store
from ..system.files import names_or_empty
from . import hook, hook_runtime

UNKNOWN = "unknown"
_START_SLACK = 2.0  # seconds; a process's start time is known only to about one


def files_are_as_at(install: Install, times: list[float]) -> bool:
    """Whether the code on disk is known to be what it was at each of these times."""
    with suppress(PatchbayError, OSError):
        return all(_is_as_at(install, time) for time in times)
    return False


def only_mods_wrote_since(install: Install, time: float) -> bool:
    """Whether each write to a file since this time, if there was any, came from an exported mod."""
    with suppress(PatchbayError, OSError):
        store = Store(install.site_packages)
        number = store.state().last
        while number and (entry := store.finished(number).entry).time > time:
            if entry.files and not entry.is_by_mod:
                return False
            number -= 1
        return True
    return False


def differences_at(install: Install, time: float) -> dict[str, str]:
    """The files of code that were different at this time, with their digests then, or `UNKNOWN`."""
    then: dict[str, str] = {}
    with suppress(PatchbayError, OSError):  # With no history, the files' times still tell.
        then, _ = _before_later_writes(Store(install.site_packages), time)
    now = snapshots.snapshot(install, list(then)).files
    names = {"vllm", *(path.partition("/")[0] for path in then)} - {WORKSPACE}
    edited = set(_edited_since(install, names, time + _START_SLACK)) - {*then, *hook.PATHS}
    written = {path: was for path, was in then.items() if digest(now.get(path)) != was}
    return {**dict.fromkeys(edited, UNKNOWN), **written}


def source_digests(install: Install) -> dict[str, str]:
    """The digest of each of vLLM's Python files. Its libraries may differ by the kind of machine."""
    root = install.package_dir
    paths = (real for real in hook_runtime.code_files(root) if real.endswith(".py"))
    return {"vllm" + real[len(root) :]: hook_runtime.file_digest(real) for real in paths}


def _before_later_writes(store: Store, time: float) -> tuple[dict[str, str], int]:
    """The digest that each file written since had at this time, and the number of the last write before."""
    then: dict[str, str] = {}
    number = store.state().last
    while number and (entry := store.finished(number).entry).time > time:
        then.update({path: before for path, before, _ in entry.files})
        number -= 1
    return then, number


def _is_as_at(install: Install, time: float) -> bool:
    store = Store(install.site_packages)
    then, number = _before_later_writes(store, time)
    # After `run.sh && exec vllm serve`, the process is older than the mod's write, and yet runs it.
    if any(store.finished(later).entry.is_by_mod for later in range(number + 1, store.state().last + 1)):
        return False
    now = snapshots.snapshot(install, list(then))
    if not then or now.unreadable or any(digest(now.files[path]) != was for path, was in then.items()):
        return False
    # A file that a write found already edited may have been edited after the start.
    unproven = {path for path, was in then.items() if was != now.shipped.get(path)}
    while number and unproven:
        for path, _, after in store.finished(number).entry.files:
            if path in unproven and after != then[path]:
                return False
            unproven.discard(path)
        number -= 1
    names = {"vllm", *(path.partition("/")[0] for path in then)} - {WORKSPACE}
    return not unproven and set(_edited_since(install, names, time)) <= {*then, *hook.PATHS}


def _edited_since(install: Install, names: set[str], time: float) -> Iterator[str]:
    """The files of these packages, and those that Python may run as it starts, that changed after `time`."""
    packages = Packages(install)
    roots = [(name, packages.of(name).root) for name in names]
    for site in packages.site_folders:
        roots += [(name, f"{site}/{name}") for name in names_or_empty(site) if name.endswith((".pth", ".py"))]
    for name, root in roots:
        for real in filter(os.path.exists, hook_runtime.code_files(root)):
            status = os.stat(real)
            # A copy may keep an old mtime. But linking sets ctime, and uv links files into environments.
            if (status.st_ctime if status.st_nlink == 1 else status.st_mtime) >= time:
                yield name + real[len(root) :]
