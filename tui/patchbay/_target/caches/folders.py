"""The target's half of `caches`: which folder the next start uses, and setting them all aside."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..core.errors import Hint, PatchbayError, error_class_for
from ..core.install import WORKSPACE, Install
from ..core.requests import write_step
from ..discovery import vllm_processes
from ..store.store_files import Store
from ..system import files, signals
from ..system.files import cause_of, names_or_empty, path_and_cause
from ..transaction import write_lock
from . import hook, hook_runtime

# What vLLM builds from its code. The rest of the plain folder, such as downloads, cannot be stale.
_BUILT = ("torch_compile_cache", "torch_aot_compile", "modelinfos", "startup_plan")
_RANK, _INDEX = re.compile(r"rank_\d+_\d+"), "*/vllm_compile_cache.py"  # the same in a user's `cache_dir`
_KERNELS = "cached_ops"  # what FlashInfer builds, in a cache of its own
_NO_PTH = "Python runs no .pth file here"
_CANNOT_START = f"{_NO_PTH}, and sitecustomize/ is taken"


class CacheState(NamedTuple):
    is_keyed: bool = False  # the hook is installed
    doubt: str | None = None  # why the next start may run stale code
    keyed_at: float = 0  # a server that started before this may have loaded a cache that no start uses now


class KeyedFolder(NamedTuple):
    path: str
    size: int
    last_used: float


class CacheRoot(NamedTuple):
    root: str
    next_folder: str  # the one that a start with this root would use
    folders: list[KeyedFolder]
    problem: str | None  # why it cannot be read


class SetAside(NamedTuple):
    root: str
    paths: list[str]  # inside the root
    problem: str | None = None  # why other environments that share the root may still use what it holds
    is_in_use: bool = False  # its plain folder was left as it is, for a live server


def cache_state(install: Install) -> CacheState:
    """Reads no package, so it is quick enough for `status`."""
    with suppress(PatchbayError, OSError):  # `status` reports a store that it cannot read.
        if hook.cannot_be_reached(install):
            return CacheState(doubt=_CANNOT_START if hook.cannot_start(install) else _NO_PTH)
        if hook.is_installed(install):
            doubt = "the last write used --keep-caches" if hook.borrows_a_folder(install) else None
            return CacheState(True, doubt, hook.installed_at(install))
        store = Store(install.site_packages)
        if hook.has_cache(install) and hook.was_written_without_hook(store, store.state()):
            return CacheState(doubt="the last write used --keep-caches, or an older Patchbay")
    return CacheState()


def list_roots(install: Install, named_roots: Sequence[str]) -> list[CacheRoot]:
    found = []
    for root in _roots(named_roots):
        next_folder = hook.next_folder(install, root)
        try:
            paths = hook_runtime.keyed_folders(root) if os.path.lexists(root) else []
            folders = [KeyedFolder(path, _size_of(path), os.lstat(path).st_mtime) for path in paths]
            found.append(CacheRoot(root, next_folder, folders, None))
        except OSError as error:
            found.append(CacheRoot(root, next_folder, [], cause_of(error)))
    return found


@write_step
def cover_edits(
    install: Install, foreign: Sequence[str], ours: Sequence[str] = (), salt: str = ""
) -> list[str]:
    """Makes the next start run the patches that were found applied in these files. Returns notes.

    Those that a write of `ours` changed count only if the hook is missing.
    """
    was_installed = hook.is_installed(install)
    paths = [*foreign, *(() if was_installed else ours)]
    paths = [path for path in paths if path.partition("/")[0] != WORKSPACE]
    if not paths or install.is_on_host or not hook.has_cache(install):
        return []
    lock = write_lock.acquire(install.site_packages)
    try:
        with signals.uninterrupted():
            if Store(install.site_packages).has_open_write() or not hook.cover(install, paths, salt):
                return []
            if not hook.cannot_start(install):
                added = "The cache hook was missing, and is added: the next start runs the patched code."
                return [] if was_installed else [added]
            cause = _CANNOT_START
    except OSError as error:
        cause = path_and_cause(error)
    finally:
        os.close(lock)
    return [f"vLLM's cache may be older than the patch ({cause}). Start with a new VLLM_CACHE_ROOT."]


@write_step
def set_aside(install: Install, named_roots: Sequence[str]) -> list[SetAside]:
    """Gives this environment new keys, wherever its cache is.

    Our own cache and those named are also set aside in place, for the fresh containers that mount them.
    """
    _change_keys(install, salt=os.urandom(8).hex())
    is_in_use = bool(vllm_processes.running())
    with signals.uninterrupted():
        return [set_root_aside(root, is_in_use) for root in _roots(named_roots) if os.path.isdir(root)]


@write_step
def leave_plain(install: Install) -> None:
    """Keeps every later start out of the plain folder, where the hook can be written and can run."""
    can_hook = install.writable and hook.has_cache(install) and not hook.cannot_start(install)
    if can_hook and not hook.avoids_plain(install):
        _change_keys(install)


def built_in(root: str, names: Sequence[str], with_kernels: bool = False) -> list[str]:
    """Those of a folder's names that vLLM built. A plain name alone could be anyone's."""
    ranks = [name for name in names if _RANK.fullmatch(name) and any(Path(root, name).glob(_INDEX))]
    is_a_root = any(name.startswith("torch_") and name in _BUILT for name in names) or (
        "modelinfos" in names and any(Path(root, "modelinfos").glob("vllm-*"))
    )
    built = [name for name in _BUILT if is_a_root and name in names] + ranks
    if with_kernels and _KERNELS in names:
        built.append(_KERNELS)
    return [name for name in built if not os.path.ismount(f"{root}/{name}")]  # That cannot be moved.


def build_times(root: str) -> list[float]:
    """When each file was written that vLLM built in a plain folder."""
    times = []
    for name in built_in(root, names_or_empty(root)):
        for path in hook_runtime.code_files(f"{root}/{name}"):
            with suppress(OSError):
                times.append(os.stat(path).st_mtime)
    return times


def roots_of(pids: Iterable[int]) -> list[str]:
    return [default_root(vllm_processes.ProcFiles().variables(pid) or os.environ) for pid in pids]


def _change_keys(install: Install, salt: str | None = None) -> None:
    """With a new `salt`, no later start uses any folder that there is."""
    lock = write_lock.acquire(install.site_packages)
    try:
        if Store(install.site_packages).has_open_write():
            way = Hint("Finish or cancel it first", "recover")
            raise PatchbayError("A write was interrupted here, so nothing was set aside.", next_step=way)
        if hook.cannot_start(install):
            raise PatchbayError(
                f"The cache hook cannot start from {install.site_packages}, so nothing was set aside.",
                ["Python runs no .pth file there, and sitecustomize/ is taken."],
                "Start the server with a new VLLM_CACHE_ROOT.",
            )
        if hook.has_cache(install):
            with signals.uninterrupted():
                hook.retire_plain(install, salt)
    except OSError as error:
        raise error_class_for(error)(
            "The cache hook cannot be written, so nothing was set aside.",
            [path_and_cause(error)],
            "Run it as root or as the owner, or start the server with a new VLLM_CACHE_ROOT.",
        ) from error
    finally:
        os.close(lock)


def set_root_aside(root: str, is_in_use: bool, keyed: bool = True, with_kernels: bool = False) -> SetAside:
    done: list[str] = []
    try:
        for folder in hook_runtime.keyed_folders(root) if keyed else ():
            if not os.path.islink(folder):
                marker = hook_runtime.mark(folder, os.urandom(8).hex())
                os.utime(marker, (0, 0), follow_symlinks=False)
                done.append(os.path.basename(folder))
        built = built_in(root, os.listdir(root), with_kernels)
        if built and is_in_use:
            return SetAside(root, done, is_in_use=True)
        if built:
            spent = hook_runtime.open_folder(os.path.join(root, hook_runtime.spent_name()))
            try:
                for name in built:
                    os.rename(f"{root}/{name}", name, dst_dir_fd=spent)
                    done.append(name)
            finally:
                os.close(spent)
            hook_runtime.delete_oldest(root)
    except OSError as error:
        return SetAside(root, done, cause_of(error))
    return SetAside(root, done)


def default_root(variables: Mapping[str, str] = os.environ) -> str:
    """The cache folder of a vLLM with these variables, or of one that we would start."""
    default = os.path.join(variables.get("XDG_CACHE_HOME", "~/.cache"), "vllm")
    return os.path.abspath(os.path.expanduser(variables.get("VLLM_CACHE_ROOT", default)))


def _roots(named_roots: Sequence[str]) -> list[str]:
    named = (os.path.abspath(os.path.expanduser(root)) for root in named_roots)
    return list(dict.fromkeys(named)) or [default_root()]


def _size_of(folder: str) -> int:
    entries = files.walk(folder, on_error=files.ignore)
    return sum(entry.stat(follow_symlinks=False).st_size for entry in entries if not files.is_folder(entry))
