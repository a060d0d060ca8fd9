"""The cache hook's files, and how each write changes them. `hook_runtime` is what they run.

_patchbay_cache.py          a copy of `hook_runtime`
_patchbay_cache.json        its settings; an overlay has its own beside them, so that it hides none
_patchbay_cache.pth         a finder that loads it when vLLM or FlashInfer is imported
sitecustomize/__init__.py   the same finder, only in a folder where Python runs no .pth file
"""

from __future__ import annotations

import json
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from ..core.errors import PatchbayError
from ..core.install import WORKSPACE, Install, digest
from ..core.python_source import STAY_FIRST
from ..core.requests import Change, Request
from ..packages.resolver import Packages
from ..store.store_files import Store, StoreState
from ..system.files import (
    NewFile,
    bytes_or_empty,
    file_access_in,
    folder_access_in,
    make_folder,
    read_if_present,
    remove,
    replace_durably,
    sync_folders,
)
from ..transaction import staged_files
from . import hook_runtime
from .hook_runtime import OVERLAY_SETTINGS, PLAIN, SETTINGS, Settings, combined

NAME = "_patchbay_cache"
RUNTIME, STARTER = f"{NAME}.py", f"{NAME}.pth"
# A package, since Python prefers that to a sitecustomize.py, which may be the operator's or a patch's.
CUSTOMIZER = "sitecustomize/__init__.py"
PATHS = (RUNTIME, SETTINGS, STARTER, CUSTOMIZER)  # in the order in which they can safely arrive
_HEADING = f"# Added by Patchbay, to keep vLLM's compile cache in step with its code: see {RUNTIME}\n"

# All that runs at each start of that Python. The runtime is run from its source, so it leaves no bytecode.
# PATCHBAY_HOOKS does not turn this off, since patched code would then fill the original's cache.
_START = f"""\
import os, sys
class Finder:
    package = '{NAME}'
    hook, is_loaded = None, False
    def find_spec(self, name, path=None, target=None):
{STAY_FIRST}\
        if not self.is_loaded and name.partition('.')[0] in ('vllm', 'flashinfer'):
            self.is_loaded = True
            try:
                site = [folder for folder in sys.path if os.path.isfile(f'{{folder}}/{RUNTIME}')][0]
                runtime = {{'__name__': self.package}}
                with open(f'{{site}}/{RUNTIME}', 'rb') as file:
                    exec(compile(file.read(), file.name, 'exec'), runtime)
                self.hook = runtime['CacheHook'](site)
            except Exception as error:
                warning = 'patchbay: compiled code may be stale, since {RUNTIME} failed:'
                print(warning, repr(error), file=sys.stderr)
        return self.hook and self.hook.find_spec(name, path, target)
if Finder.package not in [getattr(finder, 'package', None) for finder in sys.meta_path]:
    sys.meta_path.insert(0, Finder())
"""
_RUN_NEXT_CUSTOMIZER = """\
# Now the sitecustomize that this one hides.
from importlib import machinery, util
site = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
folders = list(dict.fromkeys(map(os.path.abspath, sys.path)))
if os.path.isfile(f'{site}/sitecustomize.py'):
    spec = util.spec_from_file_location(__name__, f'{site}/sitecustomize.py')
else:
    spec = machinery.PathFinder.find_spec(__name__, folders[folders.index(site) + 1 :])
if spec and spec.loader:
    sys.modules[__name__] = util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[__name__])
"""


class HookPlan(NamedTuple):
    # In the order in which to make them. None: the write changes code that will use the plain folder.
    changes: tuple[Change, ...] | None = ()
    leaves_plain: bool = False  # the code that it replaces uses the plain folder
    returns_to_plain: bool = False


def is_starter(path: str, content: bytes) -> bool:
    """Whether this start-up file is the hook's, with nothing added to it."""
    if path == STARTER:
        return content.startswith(_HEADING.encode()) and content.count(b"\n") == 2
    return path == CUSTOMIZER and content.startswith(_HEADING.encode())


def is_installed(install: Install) -> bool:
    return {RUNTIME, STARTER if install.reads_pth else CUSTOMIZER} <= _on_disk(install).keys()


def cannot_be_reached(install: Install) -> bool:
    """Whether its files are there, but none that this Python would run."""
    return RUNTIME in _on_disk(install) and not install.reads_pth and not is_installed(install)


def installed_at(install: Install) -> float:
    """Since when a start loads the hook: never, if it is not installed."""
    with suppress(OSError):
        return os.stat(f"{install.site_packages}/{STARTER}").st_mtime
    return math.inf


def avoids_plain(install: Install) -> bool:
    """Whether no start uses the plain folder, whatever its code."""
    settings = _stored_settings(_on_disk(install))
    if settings is None or not is_installed(install):
        return False
    return not (settings.trusts_plain or settings.kept or settings.kernels)


def uncovered(install: Install, paths: Sequence[str]) -> list[str]:
    """Those of these files whose packages, as they are now, do not count towards the hook's key."""
    code = _Code(install)
    settings = code.at_start(_stored_settings(_on_disk(install)) or Settings())
    names = {*map(_package, paths)} - {"vllm", WORKSPACE, *settings.mounted}
    left_out = {
        name
        for name in names
        if name not in settings.originals
        or (settings.originals[name] and settings.originals[name] == code.digest(name))
    }
    return [path for path in paths if _package(path) in left_out]


def borrows_a_folder(install: Install) -> bool:
    """Whether the last write kept the old code's folder by `--keep-caches`."""
    settings = _stored_settings(_on_disk(install))
    return settings is not None and bool(settings.kept)


def kernels_apart_since(install: Install) -> float:
    """Since when a start builds FlashInfer's kernels apart: never, if the next will not."""
    settings = _stored_settings(_on_disk(install))
    if settings and "flashinfer" in settings.originals and _Code(install).kernels() != settings.kernels:
        sources = hook_runtime.code_files(f"{Packages(install).of('flashinfer').root}/data")
        with suppress(OSError):
            return max(os.stat(path).st_ctime for path in (f"{install.site_packages}/{SETTINGS}", *sources))
    return math.inf


def has_cache(install: Install, changes: Sequence[Change] = ()) -> bool:
    """Whether this vLLM has a cache folder for the hook to move, before or after these changes."""
    texts = [change.after or b"" for change in changes if change.path == "vllm/envs.py"]
    texts.append(bytes_or_empty(f"{install.package_dir}/envs.py"))
    return any(b"VLLM_CACHE_ROOT" in text for text in texts)


def was_written_without_hook(store: Store, state: StoreState) -> bool:
    """Whether the last write came from an older Patchbay, or kept the plain folder by `--keep-caches`."""
    with suppress(PatchbayError):
        return state.last > 0 and store.finished(state.last).hook_files is None
    return True


def plan(install: Install, store: Store, state: StoreState, request: Request) -> HookPlan:
    """What must happen to the hook in the same transaction as this request. Only reads."""
    if install.is_on_host:
        return HookPlan()
    present = _on_disk(install)
    if not present and not has_cache(install, request.changes):
        return HookPlan()
    edits = [change for change in request.changes if change.before != change.after]
    edits = [change for change in edits if _package(change.path) != WORKSPACE]
    is_trusted = not was_written_without_hook(store, state)
    if not present and is_trusted and not edits:
        return HookPlan()
    if not present and request.keep_caches:
        return HookPlan(None)
    code = _Code(install)
    settings = _settings(code, present, state, is_trusted)
    for name in sorted({_package(change.path) for change in edits} - settings.originals.keys()):
        settings.originals[name] = code.digest(name)
        if name == "flashinfer":
            settings.kernels = code.kernels()
    puts_on = any(request.records.values()) and request.steps is None and request.action != "bisect"
    if settings.edited_at and puts_on:
        # It may put back an edit that the plain folder was never built with. Only an undo promises no more.
        settings.trusts_plain = False
    takes_off = request.action == "restore" or not all(map(request.records.get, request.patches))
    is_foreign = request.action == "restore" or any(
        patch_id not in state.remembered and not request.records.get(patch_id) for patch_id in request.patches
    )
    # Edits that leave the original behind them came after the hook.
    may_predate = is_foreign and request.steps is None and code.key(settings, edits) != PLAIN
    if takes_off and (may_predate or not present):
        # No write made these edits, so a cache may hold what was built before them.
        times = (code.changed_at(change.path) for change in edits)
        settings.edited_at = max(settings.edited_at, *times, 0)
        settings.originals.update(dict.fromkeys({_package(change.path) for change in edits} - {"vllm"}, ""))
    needs_keys = settings.trusts_plain or request.keep_caches
    before = settings.folder_key(code.key(settings)) if needs_keys else None
    after = code.key(settings, edits) if needs_keys else None
    if edits:
        token, settings.kept = settings.kept.get("token") or os.urandom(8).hex(), {}
        if request.keep_caches and before is not None and after not in (PLAIN, before):
            settings.trusts_plain = settings.trusts_plain and before != PLAIN
            settings.kept = {"key": code.key(settings, edits), "borrows": before, "token": token}
    # A server that a trial starts may outlive the trial, and needs the hook to notice the roll-back.
    goes = after == PLAIN and request.action != "bisect" and not settings.edited_at
    wanted = {} if goes else _files_for(install, settings, request.is_mounted)
    leaves_plain = settings.trusts_plain and before == PLAIN and after != PLAIN
    if taken := [change.path for change in edits if change.path in {*present, *wanted}]:
        raise PatchbayError(
            "These files belong to Patchbay's cache hook, so nothing was written.",
            taken,
            "Leave them out. The hook goes by itself once the code is as Patchbay first found it.",
        )
    return HookPlan(_changes(present, wanted), leaves_plain, after == PLAIN != before)


def cover(install: Install, paths: Sequence[str], salt: str = "") -> bool:
    """Makes the hook cover files that no write changed, and returns whether it had not. Needs the lock.

    Nothing shows that the plain folder was built with their edits: other code may share it.
    """
    stored, settings = _stored_settings(_on_disk(install)), _current_settings(install, _Code(install))
    # Their originals are unknown, so they always count towards the key.
    settings.originals.update(dict.fromkeys({*map(_package, paths)} - {"vllm"}, ""))
    settings.trusts_plain, settings.salt = False, settings.salt + salt
    if "flashinfer" in map(_package, paths):
        settings.kernels = ""
    if is_installed(install) and stored and vars(stored) == vars(settings):
        return False
    _write_files(install, _files_for(install, settings))
    return True


def retire_plain(install: Install, salt: str | None = None) -> None:
    """Installs the hook so that no code uses the plain folder again. With a new `salt`, nor any other.

    The caller holds the lock. This is no part of a transaction, since no roll-back or undo may take it back.
    """
    settings = _current_settings(install, _Code(install))
    settings.trusts_plain, settings.kept, settings.kernels = False, {}, ""
    settings.salt = settings.salt if salt is None else salt
    _write_files(install, _files_for(install, settings))


def retire_folders(paths: Iterable[str]) -> None:
    """Marks the keyed folders among these, since a start that is killed cannot do so itself."""
    token = os.urandom(8).hex()
    for path in paths:
        if hook_runtime.FOLDER_NAME.fullmatch(os.path.basename(path)):
            with suppress(OSError):  # The hook marks it, unless its process is killed.
                hook_runtime.mark(path, token)


@contextmanager
def unshared_cache(install: Install) -> Iterator[Callable[[], None]]:
    """For a time in which the code changes outside a write: no later start uses what is compiled in it.

    The caller holds the lock. Yields the function that ends it, for a caller that may be killed.
    """
    present = _on_disk(install)

    def put_back() -> None:
        _write_files(install, present)

    try:
        if has_cache(install):
            settings = Settings()
            settings.salt = os.urandom(8).hex()
            _write_files(install, _files_for(install, settings))
        yield put_back
    finally:
        put_back()


def _write_files(install: Install, wanted: dict[str, bytes]) -> None:
    site = install.site_packages
    for path, _, content in _changes(_on_disk(install), wanted):
        real = os.path.join(site, path)
        if not os.path.isdir(os.path.dirname(real)):
            make_folder(os.path.dirname(real), folder_access_in(site))
        if content is None:
            remove(real)
        else:
            replace_durably(NewFile(real, content, file_access_in(site)))
        sync_folders([os.path.dirname(real), *staged_files.drop_bytecode([real])])
        if content is None and path == CUSTOMIZER:
            staged_files.remove_if_only_bytecode(os.path.dirname(real))


def next_folder(install: Install, root: str) -> str:
    """The folder that the next start with this cache root will use."""
    if not is_installed(install):
        return root
    settings = _stored_settings(_on_disk(install)) or Settings()
    return hook_runtime.folder_for(root, settings.folder_key(_Code(install).key(settings, root=root)))


def overlay_files(install: Install, paths: list[str], on_pythonpath: bool) -> dict[str, bytes]:
    """The hook for an overlay of these paths. It never uses the plain folder, which is the install's."""
    if not has_cache(install):
        return {}
    settings = Settings()
    beneath = _stored_settings(_on_disk(install)) or Settings()
    names = {*beneath.originals, *map(_package, paths), *_patched_packages(install)}
    settings.originals, settings.salt = dict.fromkeys(sorted(names), ""), beneath.salt
    is_patched = "flashinfer" in {*beneath.originals, *_patched_packages(install)}
    settings.kernels = (
        beneath.kernels if is_patched or "flashinfer" not in names else _Code(install).kernels()
    )
    files = _render(settings, needs_customizer=on_pythonpath or not install.reads_pth)
    files[OVERLAY_SETTINGS] = files.pop(SETTINGS)
    return {path: content for path, content in files.items() if path not in paths}


def cannot_start(install: Install) -> bool:
    """Whether both ways to start the hook are closed: no .pth runs, and `sitecustomize/` is not ours."""
    return not install.reads_pth and _customizer_is_taken(install)


class _Code:
    """The digests of an install's packages, as the hook will find them. Each file is read once."""

    def __init__(self, install: Install) -> None:
        self._packages = Packages(install)
        self._files: dict[str, dict[str, str]] = {}

    def digest(self, name: str, changes: Iterable[Change] = ()) -> str:
        if name not in self._files:
            self._files[name] = hook_runtime.file_digests(self._packages.of(name).root)
        files = dict(self._files[name])
        for path, _, after in changes:
            if _package(path) == name and all(map(hook_runtime.is_code, path.split("/")[1:])):
                files.pop(path[len(name) :], None)
                if after is not None:
                    files[path[len(name) :]] = digest(after)
        return combined(files)

    def kernels(self) -> str:
        return hook_runtime.kernels_digest(self._packages.of("flashinfer").root)

    def at_start(self, settings: Settings) -> Settings:
        with suppress(OSError, ValueError):  # The hook, too, goes on without damaged settings.
            return settings.for_start(self._packages.install.site_packages, self._packages.site_folders)
        return settings

    def key(self, settings: Settings, changes: Sequence[Change] = (), root: str | None = None) -> str:
        settings = self.at_start(settings)
        return settings.key_for({name: self.digest(name, changes) for name in settings.packages}, root)

    def changed_at(self, path: str) -> int:
        """When the file last changed, by a time that `cp -p` cannot set back. The present, if it is gone."""
        try:
            return os.stat(self._packages.real_path(path)).st_ctime_ns
        except OSError:
            return time.time_ns()


def _current_settings(install: Install, code: _Code) -> Settings:
    store = Store(install.site_packages)
    state = store.state()
    return _settings(code, _on_disk(install), state, not was_written_without_hook(store, state))


def _settings(code: _Code, present: dict[str, bytes], state: StoreState, is_trusted: bool) -> Settings:
    settings = _stored_settings(present)
    if settings is None and is_trusted and not present:
        settings = Settings()
        settings.originals["vllm"], settings.trusts_plain = code.digest("vllm"), True
    if settings is None or not is_trusted:
        # What was patched without the hook has no known original, so it always counts towards the key.
        settings = settings or Settings()
        settings.originals = {**dict.fromkeys(_packages_in(state), ""), **settings.originals}
    return settings


def _stored_settings(present: dict[str, bytes]) -> Settings | None:
    with suppress(ValueError, RecursionError):
        return Settings.parse(present.get(SETTINGS, b""))
    return None


def _patched_packages(install: Install) -> set[str]:
    with suppress(PatchbayError, OSError):
        return _packages_in(Store(install.site_packages).state())
    return set()


def _packages_in(state: StoreState) -> set[str]:
    return {name for patch in state.remembered.values() for name in patch.identities} - {WORKSPACE}


def _on_disk(install: Install) -> dict[str, bytes]:
    found = {path: read_if_present(f"{install.site_packages}/{path}") for path in PATHS}
    if not is_starter(CUSTOMIZER, found[CUSTOMIZER] or b""):
        del found[CUSTOMIZER]
    return {path: content for path, content in found.items() if content is not None}


def _files_for(install: Install, settings: Settings, is_mounted: bool = False) -> dict[str, bytes]:
    """A container that mounts the folder may have it only on its PYTHONPATH."""
    is_needed = is_mounted or not install.reads_pth or CUSTOMIZER in _on_disk(install)
    return _render(settings, needs_customizer=is_needed and not _customizer_is_taken(install))


def _customizer_is_taken(install: Install) -> bool:
    content = read_if_present(f"{install.site_packages}/{CUSTOMIZER}")
    return content is not None and not is_starter(CUSTOMIZER, content)


def _render(settings: Settings, needs_customizer: bool) -> dict[str, bytes]:
    loader: Any = hook_runtime.__loader__  # The source may be in a folder, in a zip or in memory.
    files = {
        RUNTIME: loader.get_source(hook_runtime.__name__),
        SETTINGS: json.dumps(vars(settings), indent=1, sort_keys=True) + "\n",
        STARTER: f"{_HEADING}import sys; exec({_START!a}, {{}})\n",
    }
    if needs_customizer:
        files[CUSTOMIZER] = f"{_HEADING}import os, sys\nexec({_START!a}, {{}})\n{_RUN_NEXT_CUSTOMIZER}"
    return {path: text.encode() for path, text in files.items()}


def _changes(present: dict[str, bytes], wanted: dict[str, bytes]) -> tuple[Change, ...]:
    changes = (
        Change(path, present.get(path), wanted.get(path)) for path in (PATHS if wanted else PATHS[::-1])
    )
    return tuple(change for change in changes if change.before != change.after)


def _package(path: str) -> str:
    return path.partition("/")[0]
