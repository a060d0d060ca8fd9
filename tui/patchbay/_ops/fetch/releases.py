"""Published vLLM releases. Only the files that are needed are fetched, and each only once."""

from __future__ import annotations

import contextlib
import inspect
import os
import shutil
from collections.abc import Callable, Iterable
from typing import Any, cast
from urllib.parse import unquote

from packaging.version import InvalidVersion, Version

from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Environment
from patchbay._ops.fetch import package_index
from patchbay._ops.fetch.http_client import HttpError, shown
from patchbay._ops.fetch.pip_download import download_wheel
from patchbay._ops.fetch.release_cache import ReleaseCache, releases_folder
from patchbay._ops.fetch.remote_file import RemoteFile
from patchbay._ops.fetch.wheels import Wheel
from patchbay._target.core.digests import digest
from patchbay._target.core.errors import PatchbayError, UsageError
from patchbay._target.core.install import Install, Process
from patchbay._target.discovery import install_finder
from patchbay._target.packages import resolver, snapshots
from patchbay._target.store import history
from patchbay._target.system import trees
from patchbay._target.system.safe_reads import is_within, names_or_empty
from patchbay._transports.link import Params, Result
from patchbay._transports.local import LocalLink

MAX_VERSION_LENGTH = 100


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
    listing = package_index.listing(dialogue)
    if listing.failures and not listing.versions:
        raise listing.failures[0]
    return list(dict.fromkeys(version.public for version in listing.versions))


def cached() -> list[str]:
    """The versions of which some files have been fetched before, oldest first. Asks no server."""
    versions = []
    for name in names_or_empty(releases_folder()):
        with contextlib.suppress(InvalidVersion):
            versions += [Version(name)] if ReleaseCache(name).rows else []
    return list(map(str, sorted(versions)))


class Release:
    """A published release, whose files are fetched when first needed. Safe to share between threads."""

    def __init__(self, version: str, dialogue: Dialogue, whole_wheel: bool = True) -> None:
        """Without `whole_wheel`, an index that serves no ranges is an error, not a large download."""
        self._whole_wheel = whole_wheel
        self.version = normal_version(version)
        self._dialogue = dialogue
        self._cache = ReleaseCache(self.version)
        self._remote: Wheel | None = None  # kept, since opening it is most of the cost

    def paths(self) -> list[str]:
        """All of its files but the compiled ones."""
        self.require([])
        return list(self._cache.rows)

    def files(self, paths: Iterable[str]) -> dict[str, bytes | None]:
        """The contents of these files, fetched if need be. None for one that is absent or compiled."""
        paths = list(paths)
        self.require(paths)
        return {path: self._cache.read(path) for path in paths}

    def environment(self) -> Environment:
        """The release as a read-only environment. Its link fetches each file when a call first needs it."""
        link = ReleaseLink(self)
        install = link.call(install_finder.at_path, self.require([]))
        return Environment(link, install._replace(writable=False))

    def files_with_digests(self, wanted: dict[str, str]) -> dict[str, bytes]:
        """Those files, compiled or not, for which its RECORD gives these digests. No other is fetched."""

        def read(wheel: Wheel, _: bool) -> dict[str, bytes]:
            return dict(wheel.read(path for path, sha256 in wanted.items() if wheel.digest(path) == sha256))

        with self._cache.locked(self._dialogue):
            return self._with_wheel(read, keep_download=True)

    def require(self, paths: list[str]) -> str:
        """Fetches any of these files that are not cached, and returns the release's site folder.

        That folder is shared: never write there.
        """
        cache = self._cache

        def missing() -> bool:
            essential = _essential(cache.rows)
            return not essential or any(p in cache.rows and cache.read(p) is None for p in essential + paths)

        def add(wheel: Wheel, temporary: bool) -> None:
            # A whole download is several times the size of its sources, so only those are kept.
            wanted = wheel.sources if temporary else _essential(wheel.sources) + paths
            cache.add(wheel, [p for p in wanted if not _is_cached(cache, wheel, p)], self._dialogue)

        if missing():
            with cache.locked(self._dialogue):
                if missing():
                    self._with_wheel(add, keep_download=False)
        return cache.site

    def _with_wheel(self, work: Callable[[Wheel, bool], Result], keep_download: bool) -> Result:
        """Calls `work` on the release's wheel: a kept one, one read by HTTP ranges, or else a whole download.

        `work` is told whether the wheel is a temporary download.
        """
        path = self._cache.whole_wheel()
        if path is None:
            try:
                self._remote = self._remote or self._offered_wheel()
                if self._remote:
                    return work(self._remote, False)
            except HttpError:  # pip may still get through: it knows keyrings, and more kinds of proxy.
                self._remote = None
                if not self._whole_wheel:
                    raise
            if not self._whole_wheel:
                raise PatchbayError(f"Could not find vLLM {self.version} on your package index.")
            path = download_wheel(self.version, self._cache.scratch, self._dialogue)
            if keep_download:
                path = shutil.move(path, os.path.join(self._cache.folder, os.path.basename(path)))
        with contextlib.closing(Wheel(path, path)) as wheel:
            return work(wheel, is_within(path, self._cache.scratch))

    def _offered_wheel(self) -> Wheel | None:
        """Opens the wheel that the index offers. None if only pip can tell whether there is one."""
        listing = package_index.listing(self._dialogue)
        if not listing.best(self.version):
            listing = package_index.listing(self._dialogue, refresh=True)
        offered = listing.best(self.version)
        if offered is None:
            if listing.failures or not listing.versions:
                return None
            raise package_index.NoSuchReleaseError(self.version, list(map(str, listing.versions)))
        if not package_index.is_remote(offered.location):
            return Wheel(offered.location, offered.location) if os.access(offered.location, os.R_OK) else None
        url, access = listing.settings.access(offered.location)
        remote = RemoteFile(url, access, self._dialogue, f"Downloading vLLM {self.version}")
        return Wheel(remote, unquote(shown(url)))


def _essential(paths: Iterable[str]) -> list[str]:
    """The paths among these that a folder needs to be found as an install of vLLM with a version."""
    return [path for path in paths if path == "vllm/__init__.py" or path.endswith(".dist-info/METADATA")]


def _is_cached(cache: ReleaseCache, wheel: Wheel, path: str) -> bool:
    content = cache.read(path)
    return content is not None and wheel.digest(path) in (None, digest(content))


class ReleaseLink(LocalLink):
    """Fetches what a call is about to read. For a call that it does not know, that is every source file."""

    _READ_ONLY_RECORD = (
        install_finder.at_path,
        history.ledger,
        history.stored,
        resolver.identity,
        snapshots.existing,
    )

    def __init__(self, release: Release) -> None:
        self._release = release

    def call(self, function: Callable[Params, Result], *args: Params.args, **kwargs: Params.kwargs) -> Result:
        release, called = self._release, cast(object, function)
        given: dict[str, Any] = inspect.signature(function).bind(*args, **kwargs).arguments
        if called is snapshots.ending_with:
            ours = (path for path in release.paths() if path.startswith("vllm/"))
            return cast(Result, sorted(path for path in ours if f"/{path}".endswith(f"/{given['tail']}")))
        if called is snapshots.snapshot:
            folders = tuple(f"{place}/" for place in (*given["paths"], *given.get("trees", ())))
            under = [path for path in release.paths() if path.startswith(folders)]
            release.require([*given["paths"], *given.get("trees", ()), *under])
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
        entries = list(trees.walk(source))
        os.makedirs(site)
        for number, entry in enumerate(entries):
            dialogue.progress(f"Copying vLLM {version}", number, len(entries))
            copy = site + entry.path[len(source) :]
            if trees.is_folder(entry):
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
