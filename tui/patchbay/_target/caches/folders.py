"""The target's half of `caches`: which folder the next start uses, and setting them all aside."""

from __future__ import annotations

import math
import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..core.errors import Hint, Message, PatchbayError, error_class_for
from ..core.install import WORKSPACE, Install
from ..core.requests import Request, write_step
from ..core.text import count
from ..discovery import interpreters, supervisors, vllm_processes
from ..packages.resolver import Packages
from ..store.store_files import Store
from ..system import files, signals
from ..system.files import bytes_or_empty, cause_of, is_package, names_or_empty, path_and_cause
from ..transaction import write_lock
from . import hook, hook_runtime

# What vLLM builds from its code. The rest of the plain folder, such as downloads, cannot be stale.
_BUILT = ("torch_compile_cache", "torch_aot_compile", "modelinfos", "startup_plan")
_RANK, _INDEX = re.compile(r"rank_\d+_\d+"), "*/vllm_compile_cache.py"  # the same in a user's `cache_dir`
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


def built_in(root: str, names: Sequence[str]) -> list[str]:
    """Those of a folder's names that vLLM built. A plain name alone could be anyone's."""
    ranks = [name for name in names if _RANK.fullmatch(name) and any(Path(root, name).glob(_INDEX))]
    is_a_root = any(name.startswith("torch_") and name in _BUILT for name in names) or (
        "modelinfos" in names and any(Path(root, "modelinfos").glob("vllm-*"))
    )
    built = [name for name in _BUILT if is_a_root and name in names] + ranks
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


# A checkout outlives its environment's hook, and another environment may run it with none. An older Patchbay
# wrote with none.


def was_built_beside_hook(install: Install) -> bool:
    """Whether something has written to a plain folder since the hook came."""
    return max(_known_build_times(install), default=0) > hook.installed_at(install)


def is_older_than_patches(install: Install, paths: Sequence[str]) -> bool | None:
    """Whether a plain folder holds what was built before these files changed. None if no hook is missing."""
    if hook.is_installed(install) or not hook.has_cache(install):
        return None
    packages, is_older_write = Packages(install), False
    with suppress(PatchbayError, OSError):
        store = Store(install.site_packages)
        if last := store.state().last:
            if (journal := store.finished(last)).keep_caches:
                return None
            is_older_write = journal.hook_files is None
    real = [packages.real_path(path) for path in paths if is_older_write or packages.of(path).editable]
    if not real:
        return None
    changed = max((os.stat(path).st_ctime for path in real if os.path.exists(path)), default=math.inf)
    return min(_known_build_times(install), default=math.inf) < changed


def _known_build_times(install: Install) -> list[float]:
    roots = {default_root(), *roots_of(process.pid for process in vllm_processes.serving(install))}
    return [time for root in roots for time in build_times(root)]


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


def set_root_aside(root: str, is_in_use: bool, keyed: bool = True) -> SetAside:
    done: list[str] = []
    try:
        for folder in hook_runtime.keyed_folders(root) if keyed else ():
            if not os.path.islink(folder):
                marker = hook_runtime.mark(folder, os.urandom(8).hex())
                os.utime(marker, (0, 0), follow_symlinks=False)
                done.append(os.path.basename(folder))
        built = built_in(root, os.listdir(root))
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


# Changes that cannot take effect, because something already built is loaded in place of the source.

_FLASHINFER_SOURCES = "flashinfer/data/"
_PREBUILT = "flashinfer_jit_cache"
_CUSTOMIZERS = (hook.CUSTOMIZER, "sitecustomize.py")  # in the order in which Python tries them


def prebuilt_warnings(install: Install, paths: Sequence[str]) -> list[str]:
    places = Packages(install)
    found = []
    for path in paths:
        with suppress(PatchbayError):
            if path in _CUSTOMIZERS:
                if winner := _customizer_instead(install, places.real_path(path)):
                    found.append(
                        f"The change to {path} cannot take effect: Python runs only one sitecustomize, and "
                        f"that is {winner}. Start the code from a .pth file or a `runtime-hook` instead."
                    )
            elif path.endswith(".py") and (winner := _imported_instead(places.real_path(path))):
                found.append(
                    f"The change to {path} cannot take effect: Python imports {winner}, beside it, instead."
                )
    sources = [path for path in paths if is_kernel_source(path)]
    if sources and os.path.isdir(places.of(_PREBUILT).root):
        what = sources[0] if len(sources) == 1 else count(len(sources), "FlashInfer source")
        found.append(
            f"The change to {what} cannot take effect in any kernel that {_PREBUILT} has prebuilt, "
            f"since FlashInfer loads those without reading its sources. "
            f"To have them compiled from source (slow, and needs nvcc): {_uninstall(install, places)}"
        )
    return found


def is_kernel_source(path: str) -> bool:
    return path.startswith(_FLASHINFER_SOURCES) and not path.endswith(".py")


def changes_a_kernel(request: Request) -> bool:
    return any(is_kernel_source(path) for path, before, after in request.changes if before != after)


def require_no_live_kernel_build(install: Install, way: Message) -> None:
    """For a write to a kernel. A server builds one at its first use, into the folder that it began with.

    In a container's mount that outlives the write, and FlashInfer rebuilds only for a newer source.
    """
    points = (point for _, _, point in files.mounts_in(bytes_or_empty("/proc/self/mountinfo")))
    mounts = (point for point in points if point != "/" and not point.startswith((*files.KERNEL, "/run")))
    if supervisors.in_container() and any(os.path.isdir(at) and os.access(at, os.W_OK) for at in mounts):
        starts = [server.started for server in vllm_processes.serving(install)]
        if starts and min(starts) < hook.kernels_apart_since(install):
            raise PatchbayError(
                "The live server could build the changed kernel, so nothing was written.",
                ["A container without that change would then load it from a mounted FlashInfer cache."],
                way,
            )


def _customizer_instead(install: Install, real: str) -> str | None:
    """The sitecustomize that Python finds before the one at `real`. The cache hook's runs the next."""
    folders = [install.site_packages]
    if install.python and install.reads_pth:
        folders = [*interpreters.search_path(install.python), *folders]
    for folder in folders:
        for name in _CUSTOMIZERS:
            found = os.path.join(folder, name)
            if os.path.realpath(found) == os.path.realpath(real):
                return None
            if os.path.isfile(found) and not hook.is_starter(name, bytes_or_empty(found)):
                return found
    return None


def _imported_instead(real: str) -> str | None:
    """The name of a package or compiled module that Python imports in place of this source file, if any."""
    folder, stem = os.path.split(real.removesuffix(".py"))
    if is_package(f"{folder}/{stem}"):
        return f"{stem}/"
    built = (name for name in names_or_empty(folder) if name.startswith(f"{stem}.") and name.endswith(".so"))
    return next(built, None)


def _uninstall(install: Install, places: Packages) -> str:
    names = {
        distribution.name
        for folder in places.site_folders
        for distribution in places.site(folder).distributions
        if distribution.name.startswith(_PREBUILT)
    }
    return shlex.join([install.python or "python3", "-m", "pip", "uninstall", *sorted(names or [_PREBUILT])])
