"""A file on a web server that reads like a local one, by HTTP range requests."""

from __future__ import annotations

import io
import os
from collections.abc import Iterable

from patchbay._ops.dialogue import Dialogue
from patchbay._ops.fetch import http_client
from patchbay._ops.fetch.http_client import HttpError, ServerAccess

TAIL_BYTES = 1 << 16  # A zip ends with the place of its table of contents.
JOINED_GAP_BYTES = 128 << 10  # Fetching this much more is quicker than another request.
MAX_SPAN_BYTES = 600 << 20


class RemoteFile(io.RawIOBase):
    """A seekable file that is read by HTTP ranges, and keeps what it has fetched.

    Raises HttpError where the server sends no ranges.
    """

    def __init__(self, url: str, access: ServerAccess, dialogue: Dialogue, label: str) -> None:
        self._url, self._access, self._dialogue, self._label = url, access, dialogue, label
        self._pieces: dict[int, bytes] = {}  # by offset
        self._position = 0
        self._received = 0
        # Not by a negative range, which some large indexes refuse.
        self.size = self._get(range(1), None).file_size
        self._received = 1
        self.load([range(max(0, self.size - TAIL_BYTES), self.size)])

    def load(self, spans: Iterable[range]) -> None:
        """Fetch these ahead of reading them, in few requests."""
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
                raise ValueError(f"It has a part of more than {MAX_SPAN_BYTES >> 20} MiB.")
            reply = self._get(span, total)
            if reply.file_size != self.size:
                raise HttpError(
                    f"{http_client.shown(self._url)} changed while it was read.", [], "Try again."
                )
            self._pieces[span.start] = reply.body
            self._received += len(span)

    def read(self, size: int | None = -1) -> bytes:
        end = self.size if size is None or size < 0 else min(self.size, self._position + size)
        span = range(self._position, end)
        self.load([span])
        self._position += len(span)
        return self._held(span) or b""

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self.size}[whence]
        if position < 0:
            raise OSError("a place before the start of the file")
        self._position = position
        return position

    def readable(self) -> bool:
        return True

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
