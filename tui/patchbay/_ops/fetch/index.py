"""Lists vLLM's wheels on the operator's package indexes, and ranks them as pip or uv would."""

from __future__ import annotations

import contextlib
import functools
import json
import math
import os
import platform
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from html.parser import HTMLParser
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

from packaging import tags
from packaging.utils import BuildTag, parse_wheel_filename
from packaging.version import Version

from patchbay._ops.dialogue import CancelledError, Dialogue, Impatient, NoAnswerError
from patchbay._ops.fetch import http_client
from patchbay._ops.fetch.http_client import HttpError
from patchbay._ops.fetch.index_settings import IndexSettings
from patchbay._ops.fetch.installer_config import Index, Strategy
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.text import public_url
from patchbay._target.system.files import names_or_empty, text_or_empty

FRESH_SECONDS = 30  # Long enough for one matrix to ask once.

_GLIBC_MINORS = range(60, 4, -1)
_LABEL = "Asking the package index about vLLM"
_JSON_PAGE = "application/vnd.pypi.simple.v1+json"
_ACCEPT = f"{_JSON_PAGE}, application/vnd.pypi.simple.v1+html; q=0.1, text/html; q=0.01"
_CHECK_SETTINGS = "Check the index that pip or uv is set to use (PIP_INDEX_URL, UV_DEFAULT_INDEX)."


class NoSuchReleaseError(PatchbayError):
    """Every index answered, and none has the release."""


class Link(NamedTuple):
    location: str  # an address, or a path on this machine
    checksum: str = ""  # as in sha256=HEX
    yanked: str | None = None  # the reason, which may be empty

    @property
    def file_name(self) -> str:
        path = unquote(urlsplit(self.location).path) if is_remote(self.location) else self.location
        return os.path.basename(path)

    def identity(self, validators: Callable[[], str]) -> str:
        """A text that changes when the file is replaced. With no checksum, a server's `validators` tell."""
        version = self.checksum
        if not version and is_remote(self.location):
            version = validators()
        elif not version and os.path.isfile(self.location):
            version = str(os.stat(self.location).st_ctime_ns)
        return f"{self.file_name} {version}"


class OfferedWheel(NamedTuple):
    link: Link
    version: Version
    fit: int  # the higher, the better its tags suit this machine
    build: BuildTag
    earlier_indexes: int  # how many indexes before its own have vLLM


class IndexListing:
    """What the indexes offered at one time."""

    def __init__(self, settings: IndexSettings, dialogue: Dialogue) -> None:
        self.settings, self._dialogue = settings, dialogue
        self.failures: list[PatchbayError] = []
        self._wheels: list[OfferedWheel] = []
        self._having_vllm: list[Index] = []
        for index in settings.indexes:
            if self._having_vllm and settings.strategy is Strategy.FIRST_INDEX and not index.is_find_links:
                continue
            try:
                self._read(index, dialogue)
            except CancelledError:
                raise
            except PatchbayError as error:
                self.failures.append(error)
                if not self._goes_on_after(error, index):
                    self._wheels = []
                    break
        self.made_at = time.monotonic()

    @property
    def versions(self) -> list[Version]:
        """Oldest first. A yanked one is left out, though it is fetched if it is asked for by name."""
        return sorted({wheel.version for wheel in self._wheels if wheel.link.yanked is None})

    def gave_up_before(self, dialogue: Dialogue) -> bool:
        """Whether an index was given less time than `dialogue` would give it."""
        waits = [
            one.seconds if isinstance(one, Impatient) else math.inf for one in (self._dialogue, dialogue)
        ]
        return waits[0] < waits[1] and any(isinstance(error, NoAnswerError) for error in self.failures)

    def wheels_of(self, version: str) -> list[OfferedWheel]:
        """The wheels for `vllm==VERSION`, first the one that pip or uv takes. 1.0 also names 1.0+cu130."""
        wanted = Version(version)
        fitting = [w for w in self._wheels if wanted in (w.version, Version(w.version.public))]
        return sorted(fitting, key=self._preference, reverse=True)

    def identity_of(self, link: Link, dialogue: Dialogue) -> str:
        return link.identity(
            lambda: http_client.validators(link.location, self.settings, lambda *_: dialogue.progress(_LABEL))
        )

    def error_for_missing(self, version: str) -> PatchbayError:
        if self.failures:
            causes = [failure.title for failure in self.failures]
            title = f"Could not fetch vLLM {version} from your package index."
            return PatchbayError(title, causes, self.failures[0].steps)
        title = f"Your package index has no wheel of vLLM {version}."
        if not self.versions:
            searched = [f"There is no release at {public_url(index.url)}." for index in self.settings.indexes]
            return PatchbayError(title, searched, _CHECK_SETTINGS)
        details = [f"Its newest are {', '.join(map(str, self.versions[-6:]))}."]
        indexes = [index for index in self.settings.indexes if not index.is_find_links]
        if self.settings.strategy is Strategy.FIRST_INDEX and self._having_vllm not in ([], indexes[-1:]):
            details.append(f"As in uv, {public_url(self._having_vllm[0].url)} hides the indexes after it.")
            step = "Name a release that it has, or set UV_INDEX_STRATEGY=unsafe-first-match."
            return NoSuchReleaseError(title, details, step)
        return NoSuchReleaseError(title, details, "Name a release that it has.")

    def _preference(self, wheel: OfferedWheel) -> tuple[object, ...]:
        strategy, priority = self.settings.strategy, -wheel.earlier_indexes
        if strategy is Strategy.PIP:
            return wheel.link.yanked is None, wheel.version, wheel.fit, wheel.build
        if strategy is Strategy.BEST_MATCH:
            return wheel.version, priority, wheel.fit, wheel.build
        return priority, wheel.version, wheel.fit, wheel.build

    def _read(self, index: Index, dialogue: Dialogue) -> None:
        links = self._links_of(index, dialogue)
        if links is not None:
            self._wheels += _vllm_wheels(filter(self._may_follow, links), len(self._having_vllm))
            if not index.is_find_links:
                self._having_vllm.append(index)

    def _goes_on_after(self, error: PatchbayError, index: Index) -> bool:
        """pip skips an index that fails. uv stops, since a later index could hold an impostor."""
        if self.settings.strategy is Strategy.PIP or self.settings.is_offline:
            return True
        status = error.status if isinstance(error, HttpError) else None
        is_lenient = self.settings.strategy is not Strategy.FIRST_INDEX
        return status in index.ignored_statuses or (is_lenient and status in (401, 403))

    def _links_of(self, index: Index, dialogue: Dialogue) -> list[Link] | None:
        """The links on the index's page for vLLM. None if it has no such page."""
        page = index.vllm_page
        try:
            if not is_remote(page):
                return _local_links(_as_path(page))
            self._require_allowed(page)
            if urlsplit(page).path.endswith(".whl"):
                return [Link(*urldefrag(page))]
            reply = http_client.get(page, self.settings, lambda *_: dialogue.progress(_LABEL), accept=_ACCEPT)
            if reply.content_type == _JSON_PAGE:
                return _json_links(reply.url, reply.body)
            return _HtmlPage(reply.url, reply.body.decode(errors="replace")).links
        except HttpError as error:
            # PyTorch's index answers 403 for a package that it lacks, and uv knows that.
            is_pytorch = (urlsplit(page).hostname or "").endswith(".pytorch.org")
            if error.status == 404 or (error.status == 403 and is_pytorch):
                return None
            raise
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            raise PatchbayError(
                f"{public_url(page)} is no usable package index.", [], _CHECK_SETTINGS
            ) from None

    def _may_follow(self, link: Link) -> bool:
        try:
            if is_remote(link.location):
                self._require_allowed(link.location)
        except PatchbayError as error:
            if not self.failures:  # One is enough, for a page of hundreds of links.
                self.failures.append(error)
            return False
        return True

    def _require_allowed(self, url: str) -> None:
        if self.settings.is_offline:
            raise PatchbayError(f"{public_url(url)} was skipped: uv is set to be offline.", [], "Unset that.")
        if not self.settings.allows(url):
            step = "Use https, or name the host in PIP_TRUSTED_HOST."
            raise PatchbayError(f"{public_url(url)} was skipped: it is plain http.", [], step)


_lock = threading.Lock()
_latest: tuple[Dialogue, IndexListing] | None = None


def listing(dialogue: Dialogue) -> IndexListing:
    """What the indexes offer. The threads of one operation, which share a dialogue, share one answer.

    So an index that is down costs its retries once, and not once for each release.
    """
    global _latest
    operation = dialogue.outer if isinstance(dialogue, Impatient) else dialogue
    while not _lock.acquire(timeout=0.1):
        operation.progress(_LABEL)
    try:
        is_fresh = _latest and time.monotonic() < _latest[1].made_at + FRESH_SECONDS
        if not (_latest and is_fresh and _latest[0] is operation) or _latest[1].gave_up_before(dialogue):
            dialogue.progress(_LABEL)
            _latest = (operation, IndexListing(IndexSettings(), dialogue))
        return _latest[1]
    finally:
        _lock.release()


def is_remote(location: str) -> bool:
    return location.lower().startswith(("http://", "https://"))


def _vllm_wheels(links: Iterable[Link], earlier_indexes: int) -> Iterator[OfferedWheel]:
    native, foreign = _native_tags(), _foreign_platforms(platform.machine())
    for link in links:
        with contextlib.suppress(ValueError):  # an sdist, or any other link
            name, version, build, wheel_tags = parse_wheel_filename(link.file_name)
            fits = [native[tag] for tag in wheel_tags if tag in native]
            fits += [foreign[tag.platform] for tag in wheel_tags if tag.platform in foreign]
            if name == "vllm" and fits:
                yield OfferedWheel(link, version, max(fits), build, earlier_indexes)


@functools.cache
def _native_tags() -> dict[tags.Tag, int]:
    """A positive rank for each tag that an installer accepts here."""
    return {tag: rank for rank, tag in enumerate(reversed(list(tags.sys_tags())), start=1)}


def _foreign_platforms(machine: str) -> dict[str, int]:
    """A rank of at most 0 for each Linux platform. Such a wheel serves too, since nothing is run from it."""
    kinds = [*(f"manylinux_2_{minor}" for minor in _GLIBC_MINORS), "manylinux2014", "manylinux1", "linux"]
    machines = dict.fromkeys([machine.replace("arm64", "aarch64"), "x86_64", "aarch64"])
    names = [f"{kind}_{processor}" for processor in machines for kind in kinds]
    return {name: -number for number, name in enumerate([*names, "any"])}


def _as_path(location: str) -> str:
    is_url = location.startswith("file:")
    return unquote(urlsplit(location).path) if is_url else os.path.abspath(os.path.expanduser(location))


def _local_links(path: str) -> list[Link] | None:
    """The links in a folder of wheels, an index page or its folder, or to a single wheel."""
    if not os.path.exists(path):
        return None
    page = os.path.join(path, "index.html") if os.path.isdir(path) else path
    if page.endswith(".whl"):
        return [Link(page)]
    links = {}
    for link in _HtmlPage(Path(page).as_uri(), text_or_empty(page)).links:
        location = link.location if is_remote(link.location) else _as_path(link.location)
        links[location] = link._replace(location=location)
    files = [os.path.join(path, name) for name in names_or_empty(path)]
    return [*links.values(), *(Link(file) for file in files if file not in links)]


def _json_links(url: str, page: bytes) -> list[Link]:
    links = []
    for file in json.loads(page)["files"]:
        sha256 = file.get("hashes", {}).get("sha256")
        yanked = file.get("yanked") or None
        if link := _link(url, file["url"], yanked and (yanked if isinstance(yanked, str) else "")):
            links.append(link._replace(checksum=f"sha256={sha256}") if sha256 else link)
    return links


def _link(page_url: str, target: str, yanked: str | None) -> Link | None:
    """None for a link from a server to a file on this machine."""
    location, fragment = urldefrag(urljoin(page_url, target))
    is_usable = is_remote(location) or (location.startswith("file:") and not is_remote(page_url))
    return Link(location, fragment.partition("&")[0], yanked) if is_usable else None


class _HtmlPage(HTMLParser):
    def __init__(self, url: str, page: str) -> None:
        super().__init__()
        self._url = self._base = url
        self.links: list[Link] = []
        self.feed(page)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        if not (href := attributes.get("href")):
            return
        yanked = (attributes["data-yanked"] or "") if "data-yanked" in attributes else None
        if tag == "base":
            self._base = urljoin(self._url, href)
        elif tag == "a" and (link := _link(self._url, urljoin(self._base, href), yanked)):
            self.links.append(link)
