"""Finds the originals of changed files. Any bytes with the checksum from install time will do.

`OriginalSearch` holds the one list of places to look, cheapest first.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple
from urllib.parse import quote
from weakref import WeakKeyDictionary

from packaging.version import InvalidVersion, Version

from patchbay._ops.dialogue import CancelledError, Dialogue
from patchbay._ops.environments import Environment
from patchbay._ops.fetch import releases
from patchbay._ops.fetch.wheels import UnusableWheelError, local_wheel
from patchbay._ops.user_folders import base_files, cached_originals
from patchbay._planning.state.survey import Survey
from patchbay._target.core.errors import PatchbayError, option_hint
from patchbay._target.core.install import digest
from patchbay._target.core.versions import commit_of
from patchbay._target.packages import copies
from patchbay._target.system.files import replace_file
from patchbay._transports import targets
from patchbay._transports.link import Link

NEIGHBOURS_EACH_WAY = 2
MAX_WHOLE_NEIGHBOURS = 2  # from an index that serves no ranges, where each is hundreds of megabytes
MAX_FILES_FROM_COMMIT = 200  # Each is a request.
SOURCE_VARIABLE = "PATCHBAY_VLLM_SOURCE"
_SOURCE = "https://raw.githubusercontent.com/vllm-project/vllm"
# These differ from one build to the next, so only the release itself can have them.
_MADE_BY_BUILD = re.compile(r"^vllm/_version\.py$|\.so(\.\d+)*$")

Wanted = dict[str, str]  # a digest for each path
Found = dict[str, bytes]  # by path


class OriginalSources(NamedTuple):
    """Where to look, beyond the places that are always tried."""

    wheels: tuple[str, ...] = ()  # on the operator's machine
    fetch: bool = False  # whether to use the network
    peers: tuple[Environment, ...] = ()  # the other nodes or environments that are open


class _Place(NamedTuple):
    name: str
    look: Callable[[Wanted], Found]
    may_have: Callable[[str], object] = lambda path: True


def require_wheels(sources: OriginalSources) -> None:
    """Refuses a --wheel that is not a wheel, before any work is done."""
    for wheel in sources.wheels:
        _in_wheel(wheel, {})


class OriginalSearch:
    """A search for some originals of one environment. A place that fails stops no other."""

    def __init__(self, environment: Environment, wanted: Wanted, dialogue: Dialogue) -> None:
        self.missing = dict(wanted)
        self.found: Found = {}
        self.failures: list[str] = []
        self._environment, self._dialogue = environment, dialogue
        version = environment.install.vllm_version
        self._commit = commit_of(version)
        self._release: Version | None = None  # 0.35.0 for 0.35.0+cu130, which has the same Python files
        with contextlib.suppress(InvalidVersion):
            self._release = Version(Version(version or "").public)
        self.offer(dict.fromkeys(wanted, b""))  # An empty file needs no search.

    def offer(self, contents: Found) -> None:
        """Takes those of `contents` that are missing originals."""
        for path, content in contents.items():
            if digest(content) == self.missing.get(path):
                self.found[path] = content
                del self.missing[path]

    def look_at_hand(self) -> None:
        """Searches only the places that are quick enough for `status`."""
        self._search(self._places_at_hand())

    def look_everywhere(self, sources: OriginalSources) -> None:
        self.look_at_hand()
        self._search(self._places_nearby(sources))
        if not sources.fetch:
            return
        asked, failed_nearby = set(self.missing), len(self.failures)
        self._search(self._published_places())
        for path in asked & self.found.keys():
            self.keep(path)
        if len(self.failures) == failed_nearby:
            for path in filter(self.may_be_published, self.missing):
                with contextlib.suppress(OSError):
                    replace_file(self._unpublished_marker(path), b"")

    def keep(self, path: str) -> None:
        """Caches an original that was found, so that it is at hand from now on."""
        with contextlib.suppress(OSError):
            cached_originals().put(self.found[path])

    def may_be_published(self, path: str) -> bool:
        if not path.startswith("vllm/") or not (self._release or self._commit):
            return False
        return self._is_a_release or not _MADE_BY_BUILD.search(path)

    def is_worth_fetching(self, path: str) -> bool:
        """Whether --fetch may find this missing original: it can be published, and was not sought in vain."""
        return self.may_be_published(path) and not os.path.exists(self._unpublished_marker(path))

    def _search(self, places: Iterator[_Place]) -> None:
        while self.missing and (place := next(places, None)):
            asked = {path: sha256 for path, sha256 in self.missing.items() if place.may_have(path)}
            with self._noting_failure(place.name):
                self.offer(place.look(asked) if asked else {})

    @contextlib.contextmanager
    def _noting_failure(self, place: str) -> Iterator[None]:
        try:
            yield
        except CancelledError:
            raise
        except PatchbayError as error:
            self.failures.append(f"Could not look in {place}. {error.one_line()}")

    def _places_at_hand(self) -> Iterator[_Place]:
        yield _Place("Patchbay's cache", cached_originals().find)
        yield _Place("the bases that were kept for porting", base_files().find)
        yield _Place("the releases that were fetched before", releases.cached_files)
        yield _Place(self._environment.label, partial(_in_install, self._environment))

    def _places_nearby(self, sources: OriginalSources) -> Iterator[_Place]:
        link, install = environment = self._environment
        self._dialogue.progress("Looking for the original files")
        for wheel in sources.wheels:
            yield _Place(wheel, partial(_in_wheel, wheel))
        machines = [link] if link.is_local else [link, targets.connect(targets.LOCAL)]
        for machine in machines:
            yield _Place(f"uv's cache on {machine.name}", partial(_in_uv_cache, machine))
        for peer in sources.peers:
            if peer != environment:
                yield _Place(peer.label, partial(_in_install, peer))
        for machine in machines:
            ours = install.site_packages if machine is link else None
            look = partial(_in_other_installs, machine, ours)
            yield _asked_once(link, f"the other environments on {machine.name}", look)
        if link.container:
            self._dialogue.progress("Looking for the original files in the container's image")
            yield _asked_once(link, "the container's image", partial(_in_image, environment))

    def _published_places(self) -> Iterator[_Place]:
        """The index is asked for the neighbours only once the release itself has failed."""
        if self._is_a_release:
            yield _Place(f"vLLM {self._release}", self._in_own_release, self.may_be_published)
        neighbours = []
        if self._release and any(map(_is_source, self.missing)):
            with self._noting_failure("the package index"):
                neighbours = self._neighbours(self._release)
        for number, version in enumerate(neighbours):
            release = releases.Release(str(version), self._dialogue, number < MAX_WHOLE_NEIGHBOURS)
            yield _Place(f"vLLM {version}", release.files_with_digests, _is_source)
        if self._commit:
            yield _Place(f"commit {self._commit}", self._in_commit, _is_source)

    @property
    def _is_a_release(self) -> bool:
        return self._release is not None and not self._release.is_devrelease

    def _unpublished_marker(self, path: str) -> str:
        name = f"{self.missing[path]}.not-near-{self._release}-{self._commit}"
        return os.path.join(cached_originals().folder, name)

    def _in_own_release(self, wanted: Wanted) -> Found:
        from patchbay._ops.fetch.index import NoSuchReleaseError

        release = releases.Release(str(self._release), self._dialogue)
        found: Found = {}
        with contextlib.suppress(NoSuchReleaseError):
            self.offer(release.files_with_digests(wanted))
            # The target may have another processor or CUDA version than the wheel that suits this machine.
            if rest := {path: sha256 for path, sha256 in wanted.items() if path in self.missing}:
                found = release.remote.files_in_other_builds(rest)
        return found

    def _neighbours(self, ours: Version) -> list[Version]:
        """The nearest releases, older and newer by turns."""
        versions = list(map(Version, releases.published(self._dialogue)))
        older = [version for version in reversed(versions) if version < ours]
        newer = [version for version in versions if version > ours]
        neighbours = [ours] if ours in versions and not self._is_a_release else []
        for distance in range(NEIGHBOURS_EACH_WAY):
            neighbours += [side[distance] for side in (older, newer) if distance < len(side)]
        return neighbours

    def _in_commit(self, wanted: Wanted) -> Found:
        from patchbay._ops.fetch.addresses import fetch
        from patchbay._ops.fetch.http_client import HttpError

        if len(wanted) > MAX_FILES_FROM_COMMIT:
            raise PatchbayError(f"{len(wanted):,} files are too many to download one by one.")
        source = os.environ.get(SOURCE_VARIABLE, "").rstrip("/") or _SOURCE
        found = {}
        for path in wanted:
            url = f"{source}/{self._commit}/{quote(path)}"
            try:
                found[path] = fetch(url, self._dialogue, allow_page=path.endswith(".html"), allow_empty=True)
            except HttpError as error:
                if error.status != 404:
                    raise
        return found


def find_originals(
    environment: Environment, survey: Survey, wanted: Wanted, sources: OriginalSources, dialogue: Dialogue
) -> OriginalSearch:
    """A finished search, for files of which `survey` may have read some."""
    search = OriginalSearch(environment, wanted, dialogue)
    for path in wanted:  # Reverting its patches may give a file back.
        if (stack := survey.stacks.at(path)) and (unpatched := stack.base[path]) is not None:
            search.offer({path: unpatched})
    search.look_everywhere(sources)
    # With these, every later reading of the states is exact too.
    for path in search.found.keys() & survey.stacks.lacking_originals():
        search.keep(path)
    return search


def _is_source(path: str) -> bool:
    return path.startswith("vllm/") and not _MADE_BY_BUILD.search(path)


def _in_install(environment: Environment, wanted: Wanted) -> Found:
    return environment.call(copies.in_install, wanted)


def _in_uv_cache(machine: Link, wanted: Wanted) -> Found:
    return machine.call(copies.in_uv_cache, wanted)


def _in_other_installs(machine: Link, besides: str | None, wanted: Wanted) -> Found:
    return machine.call(copies.in_other_installs, wanted, besides)


def _in_wheel(path: str, wanted: Wanted) -> Found:
    try:
        with local_wheel(path) as wheel:
            return wheel.files_with_digests(wanted)
    except UnusableWheelError as error:
        error.steps = [
            "Give the .whl file that this build was installed from.",
            option_hint("Or download the original", "--fetch"),
        ]
        raise


def _in_image(environment: Environment, wanted: Wanted) -> Found:
    link, install = environment
    if link.image_target is None:
        return {}
    with contextlib.closing(targets.connect(link.image_target)) as image:
        image.open(install.python or install.site_packages)
        return image.call(copies.in_install, install, wanted)


# By link, then by place and digest. The app asks again whenever its cursor moves.
_answers: WeakKeyDictionary[Link, dict[tuple[str, str], bytes | None]] = WeakKeyDictionary()


def _asked_once(link: Link, name: str, look: Callable[[Wanted], Found]) -> _Place:
    """A slow place, which is asked about each digest only once."""
    known = _answers.setdefault(link, {})

    def look_for_new(wanted: Wanted) -> Found:
        if new := {path: sha256 for path, sha256 in wanted.items() if (name, sha256) not in known}:
            found = look(new)
            known.update({(name, sha256): found.get(path) for path, sha256 in new.items()})
        return {path: content for path in wanted if (content := known[name, wanted[path]]) is not None}

    return _Place(name, look_for_new)
