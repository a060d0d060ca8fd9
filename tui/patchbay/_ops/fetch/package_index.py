"""Which wheels of vLLM the operator's package indexes offer, and where."""

from __future__ import annotations

import contextlib
import os
import platform
import threading
import time
from collections.abc import Iterator, Sequence
from html.parser import HTMLParser
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from patchbay._ops.dialogue import CancelledError, Dialogue
from patchbay._ops.fetch import http_client
from patchbay._ops.fetch.pip_settings import PipSettings, pip_variables
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.named_tuple import NamedTuple
from patchbay._target.system.safe_reads import names_or_empty, text_or_empty

FRESH_SECONDS = 30  # Long enough for one matrix to ask once.
_GLIBC_MINORS = range(60, 4, -1)
_LABEL = "Asking the package index about vLLM"


class NoSuchReleaseError(PatchbayError):
    def __init__(self, version: str, offered: Sequence[str]) -> None:
        super().__init__(
            f"Your package index has no wheel of vLLM {version}.",
            [f"Its newest are {', '.join(offered[-6:])}."],
            "Name a release that it has.",
        )


class OfferedWheel(NamedTuple):
    version: Version
    location: str  # an address, or a path on this machine
    rank: tuple[object, ...]  # among the wheels of one version, the highest is best


class IndexListing:
    def __init__(self, settings: PipSettings, dialogue: Dialogue) -> None:
        self.settings = settings
        self.made_at = time.monotonic()
        self.failures: list[PatchbayError] = []  # One index that is down does not hide the others.
        pages = [f"{index.rstrip('/')}/vllm/" for index in settings.indexes]
        locations: list[str] = []
        for page in [*settings.find_links, *pages]:
            try:
                locations += self._links_at(page, dialogue)
            except CancelledError:
                raise
            except PatchbayError as error:
                self.failures.append(error)
            except ValueError:
                title = f"{http_client.shown(page)} is no usable package index."
                self.failures.append(PatchbayError(title, [], "Correct it in pip's or uv's settings."))
        self._wheels = list(_vllm_wheels(locations))

    @property
    def versions(self) -> list[Version]:
        return sorted({wheel.version for wheel in self._wheels})

    def best(self, version: str) -> OfferedWheel | None:
        """The best wheel of that version, or None. As with pip's `==`, 1.0 also names 1.0+cu130."""
        fitting = [each for each in self._wheels if Version(version) in (each.version, _public(each.version))]
        return max(fitting, key=lambda each: (each.version == Version(version), each.rank), default=None)

    def _links_at(self, page: str, dialogue: Dialogue) -> list[str]:
        if not is_remote(page):
            return _local_links(_as_path(page))
        if not self.settings.allows(page):
            return []
        if urlsplit(page).path.endswith(".whl"):
            return [page]
        address, access = self.settings.access(page)
        try:
            reply = http_client.get(address, access, lambda *_: dialogue.progress(_LABEL), accept="text/html")
        except http_client.HttpError as error:
            if error.status == 404:
                return []
            if error.status in (401, 403):
                error.steps = ["Check the login that pip or uv is set to use for that index."]
            raise
        links = _Anchors(reply.url, reply.body.decode(errors="replace")).links
        return [link for link in links if is_remote(link) and self.settings.allows(link)]


_lock = threading.Lock()
_latest: tuple[dict[str, str], IndexListing] | None = None


def listing(dialogue: Dialogue, refresh: bool = False) -> IndexListing:
    """What the indexes offer, cached for `FRESH_SECONDS`. Threads that ask together share one answer."""
    global _latest
    variables, asked_at = pip_variables(), time.monotonic()
    while not _lock.acquire(timeout=0.1):
        dialogue.progress(_LABEL)
    try:
        known = _latest[1] if _latest and _latest[0] == variables else None
        if known and asked_at - known.made_at > FRESH_SECONDS:
            known = None
        if known is None or (refresh and known.made_at < asked_at):
            dialogue.progress(_LABEL)
            known = IndexListing(PipSettings(variables), dialogue)
            _latest = (variables, known)
        return known
    finally:
        _lock.release()


def is_remote(location: str) -> bool:
    return location.lower().startswith(("http://", "https://"))


def platforms(machine: str) -> list[str]:
    """The wheel platform tags to accept, the best first.

    Only the Python in a wheel is read, so another processor's serves as well.
    """
    kinds = [*(f"manylinux_2_{minor}" for minor in _GLIBC_MINORS), "manylinux2014", "manylinux1", "linux"]
    machines = dict.fromkeys([machine.replace("arm64", "aarch64"), "x86_64", "aarch64"])
    return [f"{kind}_{each}" for each in machines for kind in kinds]


def _public(version: Version) -> Version:
    return Version(version.public)


def _vllm_wheels(locations: list[str]) -> Iterator[OfferedWheel]:
    preferred = {name: -number for number, name in enumerate([*platforms(platform.machine()), "any"])}
    for location in locations:
        path = unquote(urlsplit(location).path) if is_remote(location) else location
        with contextlib.suppress(ValueError):  # an sdist, or any other link
            name, version, build, tags = parse_wheel_filename(os.path.basename(path))
            fits = [preferred[tag.platform] for tag in tags if tag.platform in preferred]
            if name == "vllm" and fits:
                yield OfferedWheel(version, location, (build, max(fits), not is_remote(location)))


def _as_path(location: str) -> str:
    is_url = location.startswith("file:")
    return unquote(urlsplit(location).path) if is_url else os.path.abspath(os.path.expanduser(location))


def _local_links(path: str) -> list[str]:
    """The locations that a local path offers: a folder of wheels, an index page or its folder, or a wheel."""
    page = os.path.join(path, "index.html") if os.path.isdir(path) else path
    if page.endswith(".whl"):
        return [page] if os.path.isfile(page) else []
    links = _Anchors(f"file://{page}", text_or_empty(page)).links
    linked = [_as_path(link) if link.startswith("file:") else link for link in links]
    return [*(os.path.join(path, name) for name in names_or_empty(path)), *linked]


class _Anchors(HTMLParser):
    def __init__(self, url: str, page: str) -> None:
        super().__init__()
        self._base = url
        self.links: list[str] = []
        self.feed(page)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if href := dict(attrs).get("href"):
            if tag == "base":
                self._base = urljoin(self._base, href)
            elif tag == "a":
                self.links.append(urldefrag(urljoin(self._base, href)).url)
