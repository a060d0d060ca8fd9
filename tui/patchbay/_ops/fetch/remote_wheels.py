"""Opens a release's wheels on an index: in place, by HTTP ranges, or else as a whole download."""

from __future__ import annotations

import contextlib
import hashlib
import io
import os
from collections.abc import Iterable, Iterator
from functools import partial
from typing import IO, cast

from patchbay._ops.dialogue import Dialogue, Impatient
from patchbay._ops.fetch import http_client, index
from patchbay._ops.fetch.access import Access
from patchbay._ops.fetch.http_client import HttpError, NoRangesError
from patchbay._ops.fetch.index import Link
from patchbay._ops.fetch.wheels import Wheel, local_wheel
from patchbay._target.core.errors import PatchbayError

MAX_WHEEL_BYTES = 8 << 30
MAX_SPAN_BYTES = 600 << 20
TAIL_BYTES = 1 << 16  # A zip ends with the place of its table of contents.
JOINED_GAP_BYTES = 128 << 10  # Fetching this much more is quicker than another request.


class RemoteWheels:
    """The wheels of one release. Unless it `may_download`, an index that is silent is given up."""

    def __init__(self, version: str, dialogue: Dialogue, may_download: bool) -> None:
        self._version, self._may_download = version, may_download
        self._dialogue = dialogue if may_download else Impatient(dialogue)
        self._label = f"Downloading vLLM {version}"
        self._opened: dict[Link, Wheel] = {}  # Opening a remote wheel is most of the cost of reading it.
        self._validators: dict[Link, str] = {}

    @contextlib.contextmanager
    def best(self, scratch: str) -> Iterator[tuple[Wheel, str, str | None]]:
        """Opens the one that pip or uv would take, with its identity, and a whole download's path."""
        (link, *_), access = self._offered()
        path = None
        try:
            opening = self._in_place(link, access)
        except NoRangesError:
            if not self._may_download:
                raise
            path = os.path.join(scratch, link.file_name)
            self._validators[link] = _download(
                link, path, access, partial(self._dialogue.progress, self._label)
            )
            opening = local_wheel(path)
        with opening as wheel:
            yield wheel, link.identity(lambda: self._validators[link]), path

    def files_in_other_builds(self, wanted: dict[str, str]) -> dict[str, bytes]:
        """Those with these digests in its wheels for other processors or CUDA versions, by ranges only."""
        links, access = self._offered()
        found: dict[str, bytes] = {}
        for link in links[1:]:
            if rest := {path: sha256 for path, sha256 in wanted.items() if path not in found}:
                with contextlib.suppress(NoRangesError), self._in_place(link, access) as wheel:
                    found.update(wheel.files_with_digests(rest))
        return found

    def _offered(self) -> tuple[list[Link], Access]:
        """The links to them, of which there is at least one, the best first."""
        listing = index.listing(self._dialogue)
        if not (wheels := listing.wheels_of(self._version)):
            raise listing.error_for_missing(self._version)
        return [wheel.link for wheel in wheels], listing.settings

    def _in_place(self, link: Link, access: Access) -> contextlib.AbstractContextManager[Wheel]:
        if not index.is_remote(link.location):
            return local_wheel(link.location)
        if link not in self._opened:
            remote = _RemoteFile(link.location, access, self._dialogue, self._label)
            self._opened[link] = Wheel(cast("IO[bytes]", remote), link.file_name, remote.prefetch)
            self._validators[link] = remote.validators
        return contextlib.nullcontext(self._opened[link])


def _download(link: Link, path: str, access: Access, progress: http_client.Progress) -> str:
    """Downloads a whole wheel to `path`, checks its checksum, and returns its validators."""
    algorithm, _, expected = link.checksum.lower().partition("=")
    with open(path, "w+b") as file:
        reply = http_client.save(link.location, access, progress, file, MAX_WHEEL_BYTES)
        if algorithm not in ("md5", "sha1", "sha224", "sha256", "sha384", "sha512"):
            return reply.validators
        file.seek(0)
        found = hashlib.new(algorithm)
        while chunk := file.read(1 << 20):
            found.update(chunk)
    if found.hexdigest() != expected:
        raise PatchbayError(
            f"{link.file_name} does not have the checksum that the package index gives for it.",
            [f"expected {algorithm} {expected}", f"found    {algorithm} {found.hexdigest()}"],
            "Try again; if it stays so, tell whoever runs the index.",
        )
    return reply.validators


class _RemoteFile(io.RawIOBase):
    """A seekable file that is read by HTTP ranges, and keeps what it has fetched.

    Raises NoRangesError where the server sends no ranges.
    """

    def __init__(self, url: str, access: Access, dialogue: Dialogue, label: str) -> None:
        self._url, self._access, self._dialogue, self._label = url, access, dialogue, label
        self._pieces: dict[int, bytes] = {}  # by offset
        self._position = 0
        self._received = 0
        # Not by a negative range, which some large indexes refuse.
        first = self._get(range(1), None)
        self.size, self.validators = first.file_size, first.validators
        self._received = 1
        self.prefetch([range(max(0, self.size - TAIL_BYTES), self.size)])

    def prefetch(self, spans: Iterable[range]) -> None:
        """Fetches these ranges before they are read, in few requests."""
        joined: list[range] = []
        for span in sorted(spans, key=lambda span: span.start):
            span = range(span.start, min(span.stop, self.size))
            if not span or self._held(span) is not None:
                continue
            if joined and span.start - joined[-1].stop <= JOINED_GAP_BYTES:
                span = range(joined[-1].start, max(joined.pop().stop, span.stop))
            joined.append(span)
        total = self._received + sum(map(len, joined))
        for span in joined:
            if len(span) > MAX_SPAN_BYTES:
                raise ValueError(f"it has a part of more than {MAX_SPAN_BYTES >> 20} MiB.")
            reply = self._get(span, total)
            if reply.file_size != self.size:
                raise HttpError(self._url, "it changed while it was read", "Try again.")
            self._pieces[span.start] = reply.body
            self._received += len(span)

    def read(self, size: int | None = -1) -> bytes:
        end = self.size if size is None or size < 0 else min(self.size, self._position + size)
        span = range(self._position, end)
        self.prefetch([span])
        self._position += len(span)
        return self._held(span) or b""

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self.size}[whence]
        if position < 0:
            raise OSError("a place before the start of the file")
        self._position = position
        return position

    def seekable(self) -> bool:
        return True

    def _held(self, span: range) -> bytes | None:
        for start, piece in self._pieces.items():
            if start <= span.start and span.stop <= start + len(piece):
                return piece[span.start - start : span.stop - start]
        return None

    def _get(self, span: range, total: int | None) -> http_client.HttpReply:
        def progress(done: int, _: int | None) -> None:
            self._dialogue.progress(self._label, self._received + done, total)

        return http_client.get(self._url, self._access, progress, span=span)
