"""Gives each version of vLLM's code a cache folder of its own, so that compiled code is never stale.

Patchbay copies this file into an environment as _patchbay_cache.py. It runs when vLLM is imported, needs only
the standard library, and sets no variable. Patchbay removes it once the code is as it first found it.
"""

from __future__ import annotations

import copy
import fcntl
import functools
import hashlib
import json
import logging
import os
import re
import shutil
import stat
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.util import cache_from_source
from pathlib import Path
from types import ModuleType
from typing import Any

SETTINGS, OVERLAY_SETTINGS = "_patchbay_cache.json", "_patchbay_cache.overlay.json"
PLAIN = ""  # the key of the code that uses the cache folder itself
MAX_FOLDERS = 8
FOLDER_NAME = re.compile(r"patchbay-(spent-)?[0-9a-f]{16}(-\d+)?")
MARKER = ".other-code-since-"
_NOT_CODE = (".pyc", ".pyo", ".bak", ".orig", ".rej", "~", "__pycache__")
_MOUNTS = Path("/proc/self/mountinfo")
_MAY_BE_MIXED = "vLLM's cache may now hold a mix of old and new code"
_CLOCK_SLACK = 0.1  # seconds; files are stamped by a coarser clock
_PIECE_BYTES = 1 << 16
_UNCHECKED_HASH = b"\1\0\0\0"  # the flags of a .pyc, by PEP 552

ModuleStep = Callable[[Any], None]


class Settings:
    """The contents of _patchbay_cache.json."""

    mounted: Sequence[str] = ()  # the packages that a mount changes; each start finds them anew

    def __init__(self) -> None:
        # Each package that counts towards the key, with its digest before Patchbay first wrote to it.
        self.originals: dict[str, str] = {"vllm": ""}
        self.trusts_plain = False  # whether the plain folder holds only what the original code built
        # When the original code got the edits that Patchbay's first write took off, in nanoseconds, or 0.
        self.edited_at = 0
        self.kernels = ""  # the digest of the kernel sources that may use FlashInfer's plain folder
        self.salt = ""  # changed by `caches --set-aside`
        # After --keep-caches: the code's `key`, the key whose folder it `borrows`, and a `token`.
        self.kept: dict[str, str] = {}

    @classmethod
    def parse(cls, content: bytes) -> Settings:
        """Raises ValueError if the file is damaged."""
        settings, fields = cls(), json.loads(content)
        for name, default in vars(settings).items():
            if not isinstance(fields, dict) or not isinstance(fields.get(name), type(default)):
                raise ValueError(f"{name} is missing or malformed")
        vars(settings).update(fields)
        return settings

    def for_start(self, site: str, search_path: Iterable[str]) -> Settings:
        """These settings of `site`, and what they cannot know of: an overlay, another hook, and mounts."""
        whole, site = copy.copy(self), os.path.realpath(site)
        folders = dict.fromkeys([site, *map(os.path.realpath, search_path)])
        for path in (Path(folder, name) for folder in folders for name in (SETTINGS, OVERLAY_SETTINGS)):
            # An image made from a container has an empty file for each that was mounted.
            if path != Path(site, SETTINGS) and os.path.isfile(path) and (content := path.read_bytes()):
                other = self.parse(content)
                in_both = dict.fromkeys(whole.originals.keys() & other.originals.keys(), "")
                whole.originals = {**whole.originals, **other.originals, **in_both}
                whole.trusts_plain, whole.salt = False, whole.salt + other.salt
                whole.kernels = whole.kernels or other.kernels
        whole.mounted = _mounted_packages(site)
        return whole

    @property
    def packages(self) -> list[str]:
        return list(dict.fromkeys([*self.originals, *self.mounted]))

    def key_for(self, digests: Mapping[str, str], root: str | None = None) -> str:
        """The key of the code whose packages have these digests, in the cache `root` if that is known."""
        changed = [name for name, original in self.originals.items() if digests[name] != original]
        if self.trusts_plain and not changed and not (root and _holds_older_files(root, self.edited_at)):
            return PLAIN
        # A mount outlives the container, so what a new one first finds there is no original.
        counted = {name: digests[name] for name in ("vllm", *changed, *self.mounted)}
        return combined({**counted, "": self.salt})[:16]

    def folder_key(self, key: str) -> str:
        return self.kept["borrows"] if self.kept.get("key") == key else key


def _mounted_packages(site: str) -> list[str]:
    inside = re.escape(site.replace(" ", r"\040"))
    with suppress(OSError):
        names = re.findall(rf"(?m)^(?:\S+ ){{4}}{inside}/([\w.]+)", os.fsdecode(_MOUNTS.read_bytes()))
        code = (name for name in names if name.endswith(".py") or Path(site, name, "__init__.py").exists())
        return sorted(set(code) - {"_patchbay_cache.py", "sitecustomize"})
    return []


def is_code(name: str) -> bool:
    return not name.startswith(".") and not name.endswith(_NOT_CODE)


def code_files(root: str) -> Iterator[str]:
    """The files of the package, or the single file, at `root`."""
    if os.path.isfile(root):
        yield root
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = filter(is_code, subfolders)
        yield from (f"{folder}/{name}" for name in names if is_code(name))


def file_digest(path: str) -> str:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                return "unreadable"
            hashed = hashlib.sha256()
            while piece := file.read(_PIECE_BYTES):
                hashed.update(piece)
            return hashed.hexdigest()
    except OSError:
        return "unreadable"


def file_digests(root: str) -> dict[str, str]:
    """The digest of each of a package's files, by what follows `root` in its path."""
    return {path[len(root) :]: file_digest(path) for path in code_files(root)}


def combined(digests: Mapping[str, str]) -> str:
    """One digest of many. It is empty for a package that has no files."""
    return hashlib.sha256(json.dumps(sorted(digests.items())).encode()).hexdigest() if digests else ""


def kernels_digest(flashinfer: str) -> str:
    return combined(file_digests(f"{flashinfer}/data"))


def folder_for(root: str, key: str, token: str = "") -> str:
    """The folder inside `root` for this key, passing over any that other code has written to."""
    if key == PLAIN:
        return root
    folder, generation = os.path.join(root, f"patchbay-{key}"), 1
    while _holds_other_code(folder, token):
        generation += 1
        folder = os.path.join(root, f"patchbay-{key}-{generation}")
    return folder


def spent_name() -> str:
    """A name for a folder that no later start will read."""
    return f"patchbay-spent-{os.urandom(8).hex()}"


def mark(folder: str, token: str) -> str:
    """Notes that what is written to the folder from now on may come from other code. Returns the marker."""
    marker = os.path.join(folder, MARKER + token)
    with suppress(FileExistsError):
        os.close(os.open(marker, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644))
    return marker


def _holds_other_code(folder: str, own_token: str) -> bool:
    names = os.listdir(folder) if os.access(folder, os.R_OK) else []
    markers = [f"{folder}/{name}" for name in names if name.startswith(MARKER) and name != MARKER + own_token]
    if not markers:
        return False
    since = min(os.lstat(marker).st_mtime_ns for marker in markers)
    return any(stamp and stamp[-1] >= since for stamp in map(_stamp, code_files(folder)))


def _holds_older_files(root: str, time_ns: int) -> bool:
    """Whether the plain folder was written to before this time."""
    names = os.listdir(root) if time_ns and os.access(root, os.R_OK) else []
    plain = [f"{root}/{name}" for name in names if not FOLDER_NAME.fullmatch(name)]
    stamps = (_stamp(path) for folder in plain for path in code_files(folder))
    return any(stamp and stamp[-1] < time_ns for stamp in stamps)


def keyed_folders(root: str) -> list[str]:
    """Patchbay's folders inside `root`, those most worth keeping first."""
    found = []
    for name in os.listdir(root):
        if match := FOLDER_NAME.fullmatch(name):
            with suppress(FileNotFoundError):  # Another server has just deleted it.
                found.append((bool(match[1]), -os.lstat(f"{root}/{name}").st_mtime, f"{root}/{name}"))
    return [folder for _, _, folder in sorted(found)]


def delete_oldest(root: str) -> None:
    """Deletes the folders beyond the bound, except those that a live server has locked."""
    for folder in keyed_folders(root)[MAX_FOLDERS:]:
        with suppress(OSError):
            lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # Renamed first, since vLLM cannot start from a half-deleted folder.
                leaving = os.path.join(root, spent_name())
                os.rename(folder, leaving)
                shutil.rmtree(leaving)
            finally:
                os.close(lock)


def open_folder(folder: str) -> int:
    """Opens a folder of the cache. If it is new, whoever may write to the cache may write to it."""
    root = os.path.dirname(folder)
    os.makedirs(root, exist_ok=True)
    parent, is_new = os.stat(root), False
    with suppress(FileExistsError):
        os.mkdir(folder)
        is_new = True
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    if is_new:
        with suppress(OSError):
            os.fchmod(descriptor, stat.S_IMODE(parent.st_mode) | 0o700)
            os.fchown(descriptor, parent.st_uid, parent.st_gid)
    return descriptor


def _private_root() -> str:
    """In place of a cache that cannot be written. vLLM runs what it finds there, so it must be ours alone."""
    root = os.path.join(tempfile.gettempdir(), f"patchbay-cache-{os.getuid()}")
    os.makedirs(root, 0o700, exist_ok=True)
    found = os.lstat(root)
    return root if (found.st_uid, found.st_mode & 0o077) == (os.getuid(), 0) else tempfile.mkdtemp()


def _has_unreadable(folder: str) -> bool:
    for place, subfolders, names in os.walk(folder):
        needs = dict.fromkeys(filter(is_code, names), os.R_OK) | dict.fromkeys(subfolders, os.R_OK | os.X_OK)
        for name, mode in needs.items():
            if not os.access(f"{place}/{name}", mode) and os.path.exists(f"{place}/{name}"):
                return True
    return False


def _stamp(path: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def _pass_over_unchecked_bytecode(package: str) -> None:
    """Python never compares such bytecode with its source, and a write cannot know each server's prefix."""
    if sys.pycache_prefix:
        with suppress(FileNotFoundError), open(cache_from_source(f"{package}/__init__.py"), "rb") as file:
            if file.read(8)[4:] == _UNCHECKED_HASH:
                sys.pycache_prefix = os.path.join(sys.pycache_prefix, "patchbay")


@contextmanager
def _logging_failure(consequence: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        logging.getLogger("patchbay").error("patchbay: %s (%s: %s)", consequence, type(error).__name__, error)


class CacheHook:
    """The hook in one process. It is asked about every import from `vllm` or `flashinfer` onwards."""

    def __init__(self, site: str) -> None:
        self._settings = Settings()
        with _logging_failure(f"{SETTINGS} is damaged, so only vLLM's own files key its cache"):
            if Path(site, SETTINGS).exists() or not Path(site, OVERLAY_SETTINGS).exists():
                self._settings = Settings.parse(Path(site, SETTINGS).read_bytes())
        with _logging_failure("an overlay's settings are damaged, so its packages may not key the cache"):
            self._settings = self._settings.for_start(site, sys.path)
        self._searching: set[str] = set()
        self._roots = {name: self._locate(site, name) for name in self._settings.packages}
        self._settings_path = f"{site}/{SETTINGS}"
        self._stamps = self._current_stamps()
        self._digests: dict[str, str] = {}  # by real path
        self._package_digests: dict[str, str] = {}
        self._folders: dict[str, str] = {}  # by cache root
        self._spent_name = spent_name()
        self._opened: set[str] = set()
        with _logging_failure("bytecode under PYTHONPYCACHEPREFIX may be stale"):
            _pass_over_unchecked_bytecode(self._roots["vllm"])
        self._wraps = {"vllm.envs": self._wrap_envs, "vllm.compilation.backends": self._wrap_backend}
        if "flashinfer" in self._roots:
            self._wraps["flashinfer.jit.env"] = self._wrap_flashinfer

    def find_spec(self, name: str, path: Any, target: Any) -> Any:
        if self._folders and name.partition(".")[0] in self._roots:
            with _logging_failure(_MAY_BE_MIXED):
                self._check_import(name, path)
        wrap = self._wraps.get(name)
        spec = wrap and self._ask_other_finders(name, path, target)
        if wrap and spec:
            with _logging_failure(f"compiled code may be stale, since {name} cannot be hooked"):
                spec.loader.exec_module = _followed_by(spec.loader.exec_module, name, wrap)
        return spec

    def folder(self, root: str) -> str:
        """Where this process caches what vLLM would put in `root`."""
        self._package_digests = self._package_digests or self._read_packages()
        if self._current_stamps() != self._stamps:
            # The code has changed under this process, so what it builds fits neither version.
            return self._usable(os.path.join(root, self._spent_name))
        if root not in self._folders:
            own_key = self._settings.key_for(self._package_digests, root)
            key = self._settings.folder_key(own_key)
            token = self._settings.kept["token"] if key != own_key else ""
            folder = self._folders[root] = folder_for(root, key, token)
            if key != PLAIN:
                folder = self._folders[root] = self._usable(folder, token)
                if token:
                    with suppress(OSError):  # Then nothing else can be written there either.
                        mark(folder, token)
        return self._folders[root]

    def _read_packages(self) -> dict[str, str]:
        digests = {}
        hooks_are_off = os.environ.get("PATCHBAY_HOOKS", "").lower() in ("off", "0")
        for name, root in self._roots.items():
            files = {} if hooks_are_off and name.startswith("_patchbay_hook_") else file_digests(root)
            self._digests.update({root + inside: found for inside, found in files.items()})
            digests[name] = combined(files)
        return digests

    def _usable(self, folder: str, token: str = "") -> str:
        """The folder, or else a private one. torch writes as it loads, and keeps some files to one user."""
        if os.access(self._opening(folder), os.W_OK) and not _has_unreadable(folder):
            return folder
        with suppress(OSError):
            root, name = os.path.split(folder)
            # Each model's `cache_dir` must stay apart there too.
            private = os.path.join(_private_root(), combined({os.path.abspath(root): ""})[:16])
            return self._opening(folder_for(private, name.removeprefix("patchbay-"), token))
        return folder

    def _opening(self, folder: str) -> str:
        """Makes the folder, and locks it against deletion for as long as this process lives."""
        if folder not in self._opened:
            self._opened.add(folder)
            with suppress(OSError):  # vLLM reports a cache that it cannot write to.
                descriptor = open_folder(folder)
                with suppress(OSError):
                    os.utime(descriptor)
                with suppress(OSError):  # Some network file systems cannot lock a folder.
                    fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
                delete_oldest(os.path.dirname(folder))
        return folder

    def _check_import(self, name: str, path: Any) -> None:
        """Marks our folders if this module has changed since the key was taken."""
        stems = [f"{folder}/{name.rpartition('.')[2]}" for folder in path or ()]
        for source in (stem + ending for stem in stems for ending in (".py", "/__init__.py")):
            was_touched = _stamp(source) != self._stamps.get(source)
            if was_touched and file_digest(source) != self._digests.get(source):
                self._mark_folders()

    def _check_all(self, since: float | None = None) -> None:
        """Marks our folders if anything has changed, since a compilation may read any file."""
        with _logging_failure(_MAY_BE_MIXED):
            if self._opened and self._current_stamps() != self._stamps:
                self._mark_folders(since)

    def _mark_folders(self, since: float | None = None) -> None:
        for folder in self._opened:
            with suppress(OSError):  # It was passed over, and we build nothing there.
                marker = mark(folder, self._spent_name)
                if since:
                    os.utime(marker, (since, min(since, os.stat(marker).st_mtime)))

    def _current_stamps(self) -> dict[str, tuple[int, int, int] | None]:
        """With that of the settings, which a first write to another package changes."""
        files = (path for root in self._roots.values() for path in code_files(root))
        return {path: _stamp(path) for path in (self._settings_path, *files)}

    def _locate(self, site: str, name: str) -> str:
        """Where Python will import this top-level name from, which may be a checkout or an overlay."""
        module, beside = name.removesuffix(".py"), f"{site}/{name}"
        spec = self._ask_other_finders(module, None, None) if module.isidentifier() else None
        if spec is None or (module != name and os.path.isfile(beside)):
            return beside
        if module != name:
            return str(spec.origin) if str(spec.origin).endswith(name) else beside
        folders = list(spec.submodule_search_locations or ())
        return beside if beside in folders else next(filter(os.path.isdir, folders), beside)

    def _ask_other_finders(self, name: str, path: Any, target: Any) -> Any:
        if name in self._searching:  # our own finder, asked in its turn below
            return None
        self._searching.add(name)
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            return next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._searching.remove(name)

    def _wrap_envs(self, envs: Any) -> None:
        plain_root = envs.environment_variables["VLLM_CACHE_ROOT"]
        envs.environment_variables["VLLM_CACHE_ROOT"] = lambda: self._folder_or_spent(plain_root())

    def _wrap_backend(self, backends: Any) -> None:
        """Covers the two caches that lie outside VLLM_CACHE_ROOT: a user's `cache_dir`, and torch's own."""
        compile_graph = backends.VllmBackend.__call__

        @functools.wraps(compile_graph)
        def keyed(backend: Any, *args: Any, **kwargs: Any) -> Any:
            with _logging_failure("compiled code may be stale, since the cache hook failed"):
                self._key_cache_dir(backend.compilation_config)
                self._key_torch_cache()
            began = time.time() - _CLOCK_SLACK
            self._check_all()
            try:
                return compile_graph(backend, *args, **kwargs)
            finally:
                self._check_all(began)

        backends.VllmBackend.__call__ = keyed

    def _key_cache_dir(self, config: Any) -> None:
        # vLLM keeps the folder of its first compilation in the same field.
        given = config.cache_dir
        if given and not any(f"{given}/".startswith(os.path.join(folder, "")) for folder in self._opened):
            config.cache_dir = self._folder_or_spent(given)

    def _key_torch_cache(self) -> None:
        folder = sys.modules["vllm.envs"].environment_variables["VLLM_CACHE_ROOT"]()
        config: Any = sys.modules.get("torch.compiler.config")
        if config and folder in self._opened and os.path.basename(folder) not in config.cache_key_tag:
            config.cache_key_tag += os.path.basename(folder)

    def _wrap_flashinfer(self, env: Any) -> None:
        """Builds patched kernels apart: a container without the patch has older sources, so keeps them."""
        root, token = self._roots["flashinfer"], self._spent_name
        kernels = kernels_digest(root)
        if kernels in ("", self._settings.kernels):
            return
        folder = self._opening(folder_for(str(env.FLASHINFER_JIT_DIR.parent), kernels[:16]))
        env.FLASHINFER_JIT_DIR = Path(folder, env.FLASHINFER_JIT_DIR.name)
        env.FLASHINFER_GEN_SRC_DIR = Path(folder, env.FLASHINFER_GEN_SRC_DIR.name)
        # A write renames a file into place, which its folder's time shows. There are far fewer folders.
        stamps = {place: _stamp(place) for place, _, _ in os.walk(f"{root}/data")}

        class Watched(ModuleType):
            """A kernel is built at its first use, which may come after a write."""

            def __getattribute__(self, name: str) -> Any:
                if name == "FLASHINFER_JIT_DIR" and any(_stamp(at) != was for at, was in stamps.items()):
                    stamps.update({place: _stamp(place) for place in stamps})
                    if kernels_digest(root) != kernels:
                        with suppress(OSError):  # Then no kernel can be written there either.
                            mark(folder, token)
                return super().__getattribute__(name)

        env.__class__ = Watched

    def _folder_or_spent(self, root: str) -> str:
        with _logging_failure("this start compiles anew, since the cache hook failed"):
            return self.folder(root)
        return self._usable(os.path.join(root, self._spent_name))


def _followed_by(execute: ModuleStep, name: str, wrap: ModuleStep) -> ModuleStep:
    def exec_module(module: Any) -> None:
        execute(module)
        if module.__name__ == name:  # A loader may serve other modules too.
            with _logging_failure(f"compiled code may be stale, since the hook on {name} failed"):
                wrap(module)

    return exec_module
