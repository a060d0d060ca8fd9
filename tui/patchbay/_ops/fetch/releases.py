"""Published vLLM releases, and their cache. Only the files that are needed are fetched, and only once."""

from __future__ import annotations

import contextlib
import fcntl
import glob
import inspect
import os
import shutil
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from packaging.version import InvalidVersion, Version

from patchbay._ops.dialogue import CancelledError, Dialogue, Impatient, NoAnswerError
from patchbay._ops.environments import Environment
from patchbay._ops.fetch.wheels import Wheel, local_wheel, rows_of
from patchbay._ops.user_folders import release_site, releases_dir
from patchbay._target.caches import prebuilt
from patchbay._target.core.errors import PatchbayError, UsageError
from patchbay._target.core.install import Install, Process, digest, path_problem
from patchbay._target.discovery import install_finder
from patchbay._target.packages import bulk_reads, resolver, snapshots
from patchbay._target.packages.distributions import recorded_digest
from patchbay._target.store import history
from patchbay._target.system.files import (
    bytes_or_empty,
    create_file,
    is_folder,
    names_or_empty,
    read_regular,
    replace_file,
    text_or_empty,
    walk,
)
from patchbay._target.transaction.write_lock import try_to_take
from patchbay._transports.link import LocalLink, Params, Result

if TYPE_CHECKING:  # It is imported on use, since it loads requests, and `status` reads the cache.
    from patchbay._ops.fetch.remote_wheels import RemoteWheels

MAX_VERSION_LENGTH = 100
CHECK_PATIENCE_SECONDS = 3


def normal_version(version: str) -> str:
    """The version as the index spells it: `v0.35.0` is `0.35.0`."""
    with contextlib.suppress(InvalidVersion):
        if len(version) <= MAX_VERSION_LENGTH:
            return str(Version(version))
    raise UsageError(
        f"{version[:MAX_VERSION_LENGTH]!r} is not a version.", [], "Name a release, as in 0.35.0."
    )


def published(dialogue: Dialogue) -> list[str]:
    """The versions that the operator's indexes offer, oldest first."""
    from patchbay._ops.fetch import index

    listing = index.listing(dialogue)
    if listing.failures and not listing.versions:
        raise listing.failures[0]
    return list(dict.fromkeys(version.public for version in listing.versions))


class IndexCheck(NamedTuple):
    warnings: Sequence[str] = ()
    is_yanked: bool = False


def check_with_index(version: str, dialogue: Dialogue) -> IndexCheck:
    """Call it before reading a release that the operator names: its wheel may be yanked or replaced by now.

    The cache of a replaced wheel is emptied, unless an index failed, which may still have the cached one.
    """
    from patchbay._ops.fetch import index

    version, impatient = normal_version(version), Impatient(dialogue, CHECK_PATIENCE_SECONDS)
    try:
        listing = index.listing(impatient)
        wheels, failures = listing.wheels_of(version), listing.failures
        cache = ReleaseCache(_cache_name(version))
    except CancelledError:
        raise
    except PatchbayError:  # Reading the release reports faulty settings.
        return IndexCheck()
    try:
        if wheels and cache.origin and not failures:
            cache.empty_unless_from(listing.identity_of(wheels[0].link, impatient), dialogue)
    except CancelledError:
        raise
    except PatchbayError as error:
        failures = [error]
    warnings = []
    if failures and cache.rows:
        warnings.append(f"vLLM {version} is read from the cache, and may be out of date. {failures[0].title}")
    elif not wheels and cache.rows:
        warnings.append(f"vLLM {version} is read from the cache. Your package index no longer offers it.")
    elif failures and wheels and not isinstance(failures[0], NoAnswerError):  # The fetch waits longer.
        warnings.append(f"vLLM {version} comes from another index, since one failed. {failures[0].title}")
    if not wheels or (reason := wheels[0].link.yanked) is None:
        return IndexCheck(warnings)
    said = f' ("{" ".join(reason.split())[:200]}")' if reason.strip() else ""
    yank = f"vLLM {version} is yanked on your package index{said}. pip and uv take it only when pinned."
    return IndexCheck([*warnings, yank], is_yanked=True)


def cached() -> list[str]:
    """The versions of which some files came from the operator's indexes, oldest first. Asks no server."""
    versions = []
    for name in names_or_empty(releases_dir()):
        version = name.partition("@")[0]
        with contextlib.suppress(InvalidVersion, PatchbayError):  # `published` reports faulty settings.
            if name == _cache_name(version) and ReleaseCache(name).rows:
                versions.append(Version(version))
    return list(map(str, sorted(versions)))


def _cache_name(version: str) -> str:
    """Other indexes may have another wheel under the same version, so each set of them has its own cache."""
    from patchbay._ops.fetch.index_settings import IndexSettings

    return f"{version}@{IndexSettings().identity()}"


def known(dialogue: Dialogue) -> tuple[set[str], list[PatchbayError]]:
    """The versions that are cached or published, and the index's failure if it gave none."""
    try:
        return {*cached(), *published(dialogue)}, []
    except CancelledError:
        raise
    except PatchbayError as error:
        return set(cached()), [error]


def cached_files(wanted: dict[str, str]) -> dict[str, bytes]:
    """The files with these digests, by path, in any release that was fetched before. Asks no server."""
    found: dict[str, bytes] = {}
    for name in names_or_empty(releases_dir()):
        if rest := {path: sha256 for path, sha256 in wanted.items() if path not in found}:
            found.update(ReleaseCache(name).files_with_digests(rest))
    return found


class ReleaseCache:
    """The cached files of one release.

    Its RECORD lists every source file of the release, and a cached file counts only while it matches that.
    """

    def __init__(self, name: str) -> None:
        self.version = name.partition("@")[0]
        self.folder = os.path.join(releases_dir(), name)
        self.scratch = os.path.join(self.folder, "partial")
        self.site = release_site(name)
        self._origin = os.path.join(self.folder, "origin")
        self._rows: dict[str, list[str]] = {}

    @property
    def rows(self) -> dict[str, list[str]]:
        """RECORD, by path. Empty until something has been fetched."""
        if not self._rows and (records := self._records()):
            self._rows = rows_of(text_or_empty(records[0]))
        return self._rows

    def read(self, path: str) -> bytes | None:
        if path not in self.rows:
            return None
        try:
            content = read_regular(os.path.join(self.site, path))
        except OSError:
            return None
        return content if recorded_digest(self.rows[path][1]) in (None, digest(content)) else None

    def whole_wheel(self) -> str | None:
        """The path of the release's whole wheel, if one was downloaded and kept for its compiled files."""
        return next(filter(zipfile.is_zipfile, glob.glob(f"{glob.escape(self.folder)}/*.whl")), None)

    def files_with_digests(self, wanted: dict[str, str]) -> dict[str, bytes]:
        """The cached files that have these digests, by path."""
        paths = [path for path in wanted if not path_problem(path)]
        contents = {path: bytes_or_empty(os.path.join(self.site, path)) for path in paths}
        if whole := self.whole_wheel():
            with contextlib.suppress(PatchbayError), local_wheel(whole) as wheel:
                contents.update(wheel.files_with_digests(wanted))
        return {path: content for path, content in contents.items() if digest(content) == wanted[path]}

    def add(self, wheel: Wheel, paths: Iterable[str], dialogue: Dialogue) -> None:
        """Copies these source files from the wheel into the cache.

        Call it only inside `locked`. Each file appears whole, and RECORD last.
        """
        sources = set(wheel.sources) - {wheel.record_path}
        wanted = [path for path in sorted(sources.intersection(paths)) if not self._holds(wheel, path)]
        for number, (path, content) in enumerate(wheel.read(wanted)):
            if len(wanted) > 100:
                dialogue.progress(f"Unpacking vLLM {self.version}", number, len(wanted))
            self._put(path, content)
        for record_path in self._records():
            if not record_path.endswith(f"/{wheel.record_path}"):  # The index now offers another build.
                shutil.rmtree(os.path.dirname(record_path))
                self._rows = {}
        record = wheel.record_of_sources()
        if self.rows != rows_of(record.decode()):
            self._put(wheel.record_path, record, sync=True)
            self._rows = {}

    @property
    def origin(self) -> str:
        """The identity of the first wheel that its files came from. Empty before any fetch."""
        return os.fsdecode(bytes_or_empty(self._origin))

    def note_origin(self, identity: str) -> None:
        """Call it only inside `locked`."""
        replace_file(self._origin, os.fsencode(identity))

    def empty_unless_from(self, identity: str, dialogue: Dialogue) -> None:
        if self.origin != identity:
            with self.locked(dialogue):
                if self.origin not in ("", identity):  # Another Patchbay may have emptied it meanwhile.
                    # The note goes last, so that a kill leaves the rest of the job to the next command.
                    for name in {*os.listdir(self.folder)} - {"lock", "origin", "partial"}:
                        os.rename(f"{self.folder}/{name}", f"{self.scratch}/{name}")
                    os.remove(self._origin)

    @contextlib.contextmanager
    def locked(self, dialogue: Dialogue) -> Iterator[None]:
        """Holds this release's lock against other writers, and provides an empty `scratch` folder."""
        try:
            os.makedirs(self.folder, exist_ok=True)
            with open(os.path.join(self.folder, "lock"), "a") as lock:
                while not try_to_take(lock.fileno(), fcntl.LOCK_EX):
                    dialogue.progress(f"Waiting for another Patchbay to fetch vLLM {self.version}")
                    time.sleep(0.1)
                shutil.rmtree(self.scratch, ignore_errors=True)  # what a kill left behind
                os.mkdir(self.scratch)
                try:
                    yield
                finally:
                    shutil.rmtree(self.scratch, ignore_errors=True)
        except OSError as error:
            raise PatchbayError(
                f"Cannot keep vLLM {self.version} in {self.folder}: {error.strerror or error}.",
                next_step="Free some space, or point XDG_CACHE_HOME at a writable folder.",
            ) from error

    def _holds(self, wheel: Wheel, path: str) -> bool:
        content = self.read(path)
        return content is not None and wheel.digest(path) in (None, digest(content))

    def _records(self) -> list[str]:
        return glob.glob(f"{glob.escape(self.site)}/*.dist-info/RECORD")

    def _put(self, path: str, content: bytes, sync: bool = False) -> None:
        staged, final = os.path.join(self.scratch, "file"), os.path.join(self.site, path)
        create_file(staged, content)
        if sync:
            with open(staged, "rb") as file:
                os.fsync(file.fileno())
        os.makedirs(os.path.dirname(final), exist_ok=True)
        os.replace(staged, final)


class Release:
    """A published release, whose files are fetched when first needed. Safe to share between threads."""

    def __init__(self, version: str, dialogue: Dialogue, whole_wheel: bool = True) -> None:
        """Without `whole_wheel`, an index is given up if it is silent, or serves no ranges."""
        self._whole_wheel = whole_wheel
        self.version = normal_version(version)
        self._dialogue = dialogue
        self._checked: set[str] = set()  # found whole in the cache, or not in the release

    @cached_property
    def _cache(self) -> ReleaseCache:
        return ReleaseCache(_cache_name(self.version))

    @cached_property
    def remote(self) -> RemoteWheels:
        from patchbay._ops.fetch.remote_wheels import RemoteWheels

        return RemoteWheels(self.version, self._dialogue, self._whole_wheel)

    def paths(self) -> list[str]:
        """All of its files but the compiled ones."""
        self.require([])
        return list(self._cache.rows)

    def files(self, paths: Iterable[str]) -> dict[str, bytes | None]:
        """The contents of these files, fetched if need be. None for one that is absent or compiled."""
        paths = list(paths)
        self.require(paths)
        return {path: self._cache.read(path) for path in paths}

    def paths_with_digests(self, wanted: dict[str, str]) -> list[str]:
        """Those of these files to which its RECORD gives these digests. None of them is fetched."""
        self.require([])
        rows = self._cache.rows
        return [path for path in wanted if path in rows and recorded_digest(rows[path][1]) == wanted[path]]

    def compiled_modules(self) -> set[str]:
        """Its modules that have no source, which the cache's RECORD leaves out."""
        kept = os.path.join(self._cache.folder, "compiled")
        if not os.path.exists(kept):
            with self._cache.locked(self._dialogue), self._wheel() as (wheel, _):
                replace_file(kept, "\n".join(sorted(snapshots.compiled_among(wheel.paths))).encode())
        return set(text_or_empty(kept).splitlines())

    def environment(self) -> Environment:
        """The release as a read-only environment. Its link fetches each file when a call first needs it."""
        link = ReleaseLink(self)
        install = link.call(install_finder.at_path, self.require([]))
        return Environment(link, install._replace(writable=False))

    def files_with_digests(self, wanted: dict[str, str]) -> dict[str, bytes]:
        """Those files, compiled or not, that have these digests in its wheel. No other is fetched."""
        with self._cache.locked(self._dialogue), self._wheel() as (wheel, download):
            if download:  # Kept whole, since the cache's folder holds no compiled files.
                shutil.move(download, os.path.join(self._cache.folder, os.path.basename(download)))
            return wheel.files_with_digests(wanted)

    def require(self, paths: list[str]) -> str:
        """Fetches any of these files that are not cached, and returns the release's site folder.

        That folder is shared: never write there.
        """
        cache = self._cache
        paths = [path for path in paths if path not in self._checked]
        if (paths or not self._checked) and self._lacks(paths):
            with cache.locked(self._dialogue):
                if self._lacks(paths):  # Another Patchbay may have fetched them meanwhile.
                    self._fetch(paths)
        self._checked.update(paths)
        return cache.site

    @cached_property
    def python_paths(self) -> list[str]:
        return [path for path in self.paths() if path.endswith((".py", ".pyi"))]

    def _fetch(self, paths: list[str]) -> None:
        with self._wheel() as (wheel, download):
            # A whole download is several times the size of its sources, so only those are kept.
            self._cache.add(
                wheel, wheel.sources if download else _essential(wheel.sources) + paths, self._dialogue
            )

    def _lacks(self, paths: list[str]) -> bool:
        rows = self._cache.rows
        essential = _essential(rows)
        return not essential or any(p in rows and self._cache.read(p) is None for p in essential + paths)

    @contextlib.contextmanager
    def _wheel(self) -> Iterator[tuple[Wheel, str | None]]:
        """Opens the wheel that was kept, or else the index's. With a whole download comes its path."""
        if kept := self._cache.whole_wheel():
            with local_wheel(kept) as wheel:
                yield wheel, None
        else:
            with self.remote.best(self._cache.scratch) as (wheel, identity, download):
                if not self._cache.origin:
                    self._cache.note_origin(identity)
                yield wheel, download


def _essential(paths: Iterable[str]) -> list[str]:
    """The paths among these that a folder needs to be found as an install of vLLM with a version."""
    return [path for path in paths if path == "vllm/__init__.py" or path.endswith(".dist-info/METADATA")]


class ReleaseLink(LocalLink):
    """Fetches what a call is about to read. For a call that it does not know, that is every source file."""

    _READ_ONLY_RECORD = (
        install_finder.at_path,
        history.ledger,
        history.stored,
        resolver.identity,
        snapshots.existing,
    )

    _READ_ONLY_PYTHON = (
        bulk_reads.python_files,
        bulk_reads.python_files_with,
        bulk_reads.absent_words,
        prebuilt.warnings,
        snapshots.mentioning,
        snapshots.import_graph,
    )

    def __init__(self, release: Release) -> None:
        self._release = release

    def call(self, function: Callable[Params, Result], *args: Params.args, **kwargs: Params.kwargs) -> Result:
        release, called = self._release, cast(object, function)
        given: dict[str, Any] = inspect.signature(function).bind(*args, **kwargs).arguments
        if called is snapshots.ending_with:
            ours = (path for path in release.paths() if path.startswith("vllm/"))
            return cast(Result, sorted(path for path in ours if f"/{path}".endswith(f"/{given['tail']}")))
        if called is snapshots.compiled_modules:
            return cast(Result, release.compiled_modules())
        if called is snapshots.snapshot:
            above = tuple(f"{place}/" for place in (*given["paths"], *given.get("trees", ())))
            under = [path for path in release.paths() if path.startswith(above)]
            release.require([*given["paths"], *given.get("trees", ()), *under])
        elif called in self._READ_ONLY_PYTHON:
            release.require(release.python_paths)
        elif called not in self._READ_ONLY_RECORD:
            release.require(release.paths())
        return super().call(function, *args, **kwargs)

    def serving(self, install: Install) -> list[Process]:
        return []


def unpacked(version: str, dialogue: Dialogue) -> str:
    """A site folder with that release, less its compiled files. It is shared: never write there."""
    release = Release(version, dialogue)
    return release.require(release.paths())


def throwaway(version: str, folder: str, dialogue: Dialogue) -> str:
    """A writable site folder with that release, made inside `folder`, which the caller removes."""
    source, site = unpacked(version, dialogue), os.path.join(folder, "site-packages")
    try:
        entries = list(walk(source))
        os.makedirs(site)
        for number, entry in enumerate(entries):
            dialogue.progress(f"Copying vLLM {version}", number, len(entries))
            copy = site + entry.path[len(source) :]
            if is_folder(entry):
                os.mkdir(copy)
            else:
                shutil.copyfile(entry.path, copy)
    except OSError as error:
        raise PatchbayError(
            f"Cannot copy vLLM {version} to {site}.",
            [error.strerror or str(error)[:300]],
            "Free some space, or point TMPDIR at a folder that has some.",
        ) from error
    return site
