"""Original files of vLLM from the network: its release, those next to it, and the commit that it names."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from urllib.parse import quote

from packaging.version import InvalidVersion, Version

from patchbay._ops.dialogue import Dialogue
from patchbay._ops.user_folders import cache_dir
from patchbay._target.core.builds import commit_of
from patchbay._target.core.digests import digest
from patchbay._target.core.errors import PatchbayError
from patchbay._target.system.durable_writes import create_file
from patchbay._target.system.safe_reads import read_regular

NEIGHBOURS_EACH_WAY = 2
MAX_WHOLE_NEIGHBOURS = 2  # from an index that serves no ranges, where each is hundreds of megabytes
MAX_FILES_FROM_COMMIT = 200  # Each is a request.
SOURCE_VARIABLE = "PATCHBAY_VLLM_SOURCE"
_SOURCE = "https://raw.githubusercontent.com/vllm-project/vllm"
# These differ from one build to the next, so only the very release can have them.
_MADE_BY_BUILD = re.compile(r"^vllm/_version\.py$|\.so(\.\d+)*$")

Wanted = dict[str, str]  # a digest for each path
OriginalLookup = tuple[str, Callable[[Wanted], dict[str, bytes]]]  # its name, and how to look there


class PublishedOriginals:
    """Finds one build's original files in published releases and commits.

    It caches by digest both what was fetched and what could not be found.
    """

    def __init__(self, version: str | None, dialogue: Dialogue) -> None:
        self._dialogue = dialogue
        self._commit = commit_of(version)
        self._folder = os.path.join(cache_dir(), "originals")
        self._release: Version | None = None  # 0.35.0 for 0.35.0+cu130, which has the same Python files
        with contextlib.suppress(InvalidVersion):
            self._release = Version(Version(version or "").public)

    def may_have(self, path: str) -> bool:
        if not path.startswith("vllm/") or not (self._release or self._commit):
            return False
        return self._is_a_release or not _MADE_BY_BUILD.search(path)

    def worth_fetching(self, path: str, sha256: str) -> bool:
        return self.may_have(path) and not os.path.exists(self._miss_marker(sha256))

    def fetched_before(self, wanted: Wanted) -> dict[str, bytes]:
        """The wanted files that are in Patchbay's cache, by path. Asks no server."""
        found = {}
        for path, sha256 in wanted.items():
            with contextlib.suppress(OSError):
                found[path] = read_regular(os.path.join(self._folder, sha256))
        if wanted.keys() - found.keys() and os.path.isdir(cache_dir()):
            from patchbay._ops.fetch.release_cache import cached_originals

            found.update(cached_originals({path: wanted[path] for path in wanted.keys() - found.keys()}))
        return found

    def places(self) -> Iterator[OriginalLookup]:
        """The places to search on the network, the likeliest first.

        The index is asked for its list only once the release itself has failed.
        """
        if self._is_a_release:
            yield f"vLLM {self._release}", partial(self._in_release, str(self._release))
        if self._release:
            neighbours: list[Version] = []
            yield "the package index", partial(self._list_neighbours, self._release, neighbours)
            for number, version in enumerate(neighbours):
                is_likely = number < MAX_WHOLE_NEIGHBOURS
                yield f"vLLM {version}", partial(self._in_release, str(version), whole_wheel=is_likely)
        if self._commit:
            yield f"commit {self._commit}", self._in_commit

    def keep(self, content: bytes) -> None:
        self._store(os.path.join(self._folder, digest(content)), content)

    def note_unpublished(self, sha256: str) -> None:
        """Records that no published file has this digest, so that --fetch is not suggested for it again."""
        self._store(self._miss_marker(sha256), b"")

    @property
    def _is_a_release(self) -> bool:
        return self._release is not None and not self._release.is_devrelease

    def _miss_marker(self, sha256: str) -> str:
        return os.path.join(self._folder, f"{sha256}.not-near-{self._release}-{self._commit}")

    def _store(self, path: str, content: bytes) -> None:
        with contextlib.suppress(OSError):  # It is only a cache, and is checked when it is read.
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
            create_file(path, content)

    def _list_neighbours(self, ours: Version, found: list[Version], wanted: Wanted) -> dict[str, bytes]:
        from patchbay._ops.fetch.releases import published

        if not all(map(_MADE_BY_BUILD.search, wanted)):
            versions = [Version(each) for each in published(self._dialogue)]
            older = [each for each in reversed(versions) if each < ours][:NEIGHBOURS_EACH_WAY]
            newer = [each for each in versions if each > ours][:NEIGHBOURS_EACH_WAY]
            found += [each for each in versions if each == ours and not self._is_a_release]
            found += [side[n] for n in range(NEIGHBOURS_EACH_WAY) for side in (older, newer) if n < len(side)]
        return {}

    def _in_release(self, version: str, wanted: Wanted, whole_wheel: bool = True) -> dict[str, bytes]:
        from patchbay._ops.fetch.package_index import NoSuchReleaseError
        from patchbay._ops.fetch.releases import Release

        try:
            return Release(version, self._dialogue, whole_wheel).files_with_digests(wanted)
        except NoSuchReleaseError:
            return {}

    def _in_commit(self, wanted: Wanted) -> dict[str, bytes]:
        from patchbay._ops.fetch.http_client import HttpError, fetch

        source = os.environ.get(SOURCE_VARIABLE, "").rstrip("/") or _SOURCE
        paths = [path for path in wanted if not _MADE_BY_BUILD.search(path)]
        if len(paths) > MAX_FILES_FROM_COMMIT:
            raise PatchbayError(f"{len(paths):,} files are too many to download one by one.")
        found = {}
        for path in paths:
            url = f"{source}/{self._commit}/{quote(path)}"
            try:
                found[path] = fetch(url, self._dialogue, allow_page=path.endswith(".html"), allow_empty=True)
            except HttpError as error:
                if error.status != 404:
                    raise
        return found
