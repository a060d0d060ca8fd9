"""Downloads over HTTP, which arrive whole or not at all, and can be cancelled."""

from __future__ import annotations

import functools
import http.client
import io
import os
import re
import ssl
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import IO, Any, NamedTuple
from urllib.parse import urljoin, urlsplit

import requests
import urllib3
from urllib3.exceptions import DecodeError, InvalidHeader, ProtocolError

from patchbay._ops.dialogue import CancelledError, in_background
from patchbay._ops.fetch.access import Access, seconds_in
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.text import public_url

MAX_DOWNLOAD_BYTES = 64 << 20
# A request may take this many times the longest silence, and as long again for each PATIENCE_BYTES it gets.
PATIENCE = 20
PATIENCE_BYTES = 8 << 20
MAX_RETRY_AFTER_SECONDS = 60
TIMEOUT_VARIABLE = "PATCHBAY_DOWNLOAD_TIMEOUT"
TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504, 520, 527)  # those that pip or uv retries

PAGE_ADVICE = "Check that the address names the raw file, and that no login or proxy page is in the way."
_NETWORK_ADVICE = "Check the network and the proxy variables (https_proxy, no_proxy), then try again."
_TIMEOUT_ADVICE = f"Check the network, or allow more seconds with {TIMEOUT_VARIABLE}."

Progress = Callable[[int, int | None], None]  # the bytes so far, and the total if it is known


class HttpError(PatchbayError):
    def __init__(
        self, url: str, cause: str, next_step: str = "Check the address.", status: int | None = None
    ) -> None:
        super().__init__(f"Could not download {public_url(url)}: {cause}.", [], next_step)
        self.status = status  # what the server answered, if it got that far


class NoRangesError(HttpError):
    """The server does not send parts of a file, but may send all of it."""


class HttpReply(NamedTuple):
    url: str  # after redirects
    content_type: str
    file_size: int  # of the whole file, where a range of it was asked for
    validators: str  # the headers that change with the file
    body: bytes = b""


def get(
    url: str,
    access: Access,
    progress: Progress,
    *,
    limit: int = MAX_DOWNLOAD_BYTES,
    span: range | None = None,
    accept: str = "*/*",
) -> HttpReply:
    """Downloads into memory. With `span`, it asks for those bytes only, and fails if it gets others."""
    body = io.BytesIO()
    reply = _Transfer(url, access, body, len(span) if span else limit, span, accept).complete(progress)
    return reply._replace(body=body.getvalue())


def save(url: str, access: Access, progress: Progress, file: IO[bytes], limit: int) -> HttpReply:
    """Downloads into an open, empty file."""
    return _Transfer(url, access, file, limit).complete(progress)


def validators(url: str, access: Access, progress: Progress) -> str:
    """Those of a file, by a request for its first byte, since a signed address allows no HEAD."""
    transfer = _Transfer(url, access, io.BytesIO(), 1, range(1), headers_only=True)
    return transfer.complete(progress).validators


@dataclass
class _Transfer:
    """One download into `sink`, with its retries."""

    url: str
    access: Access
    sink: IO[bytes]
    limit: int
    span: range | None = None
    accept: str = "*/*"
    headers_only: bool = False

    def __post_init__(self) -> None:
        silence = os.environ.get(TIMEOUT_VARIABLE)
        self._silence = seconds_in(TIMEOUT_VARIABLE, silence) if silence else self.access.timeout
        self._abandoned = threading.Event()
        self._received = 0
        self._total: int | None = None

    def complete(self, progress: Progress) -> HttpReply:
        """Runs it on another thread, so that `progress` can cancel it during a silence or a name lookup."""
        started = time.monotonic()
        outcome: Future[HttpReply] = Future()
        progress(0, None)
        in_background(self._with_retries, outcome)
        try:
            while not outcome.done():
                allowed = self._silence * PATIENCE * (1 + self._received // PATIENCE_BYTES)
                if time.monotonic() > started + allowed:
                    raise HttpError(self.url, f"it was not done after {allowed:g} seconds", _TIMEOUT_ADVICE)
                wait([outcome], 0.05)
                progress(self._received, self._total)
        finally:
            self._abandoned.set()
        return outcome.result()

    def _with_retries(self) -> HttpReply:
        # Not mounted on the adapter, where it would neither cover a body that breaks off nor heed a cancel.
        retry = urllib3.Retry(total=self.access.retries, backoff_factor=0.25)
        while True:
            try:
                return self._attempt()
            except (requests.RequestException, urllib3.exceptions.HTTPError, ValueError) as error:
                least_pause = _pause_before_retry(error, retry)
                if least_pause is None or not retry.total:
                    raise self._explained(error) from None
            retry = retry.increment()
            if self._abandoned.wait(max(least_pause, retry.get_backoff_time())):
                raise CancelledError

    def _attempt(self) -> HttpReply:
        self._received = 0
        self.sink.seek(0)
        self.sink.truncate()
        headers = {"Accept": self.accept}
        if self.span:
            headers["Range"] = f"bytes={self.span.start}-{self.span.stop - 1}"
        with self.access.session.get(
            self.url, headers=headers, timeout=self._silence, stream=True, hooks={"response": _check_redirect}
        ) as reply:
            reply.raise_for_status()
            size = reply.headers.get("Content-Range", reply.headers.get("Content-Length", ""))
            said = " ".join([reply.headers.get("ETag", ""), reply.headers.get("Last-Modified", "")])
            said += f" {size.rpartition('/')[2]}"
            if self.headers_only:
                return HttpReply(reply.url, "", 0, said)
            file_size = self._check_headers(reply)
            while not self._abandoned.is_set() and (chunk := reply.raw.read1(1 << 16, True)):
                self._require_within_limit(self._received + len(chunk))
                self._received += self.sink.write(chunk)
        if self.span and self._received < len(self.span):
            raise ProtocolError("The range is incomplete.")
        content_type = reply.headers.get("Content-Type", "").partition(";")[0].strip().lower()
        return HttpReply(reply.url, content_type, file_size, said)

    def _check_headers(self, reply: requests.Response) -> int:
        """Refuses what was not asked for. For a range, it returns the size of the whole file."""
        status, file_size = reply.status_code, 0
        encoding = reply.headers.get("Content-Encoding", "identity").lower()
        if self.span:
            expected = f"bytes {self.span.start}-{self.span.stop - 1}/([0-9]{{1,15}})"
            part = re.fullmatch(expected, reply.headers.get("Content-Range", "").strip())
            if status != 206 or not part or encoding != "identity":
                raise NoRangesError(self.url, "the server does not send parts of a file", _NETWORK_ADVICE)
            file_size = int(part[1])
        elif status != 200:
            raise HttpError(self.url, f"the server answered {status} and not the whole file")
        if encoding != "identity" and encoding not in reply.raw.CONTENT_DECODERS:
            raise HttpError(self.url, f"the server encoded it as {encoding!r} unasked", PAGE_ADVICE)
        self._total = reply.raw.length_remaining if encoding == "identity" else None
        self._require_within_limit(self._total or 0)
        return file_size

    def _require_within_limit(self, size: int) -> None:
        if size > self.limit:
            raise HttpError(self.url, f"it is larger than the limit of {self.limit:,} bytes")

    def _explained(self, error: Exception) -> HttpError:
        """The error in the operator's terms. The libraries' own text may quote a password or a query."""
        if isinstance(error, requests.HTTPError) and error.response is not None:
            return self._refused_by_server(error.response.status_code)
        cause, refusal = _root_cause(error), functools.partial(HttpError, self.url)
        if isinstance(cause, TimeoutError):
            return refusal(f"the server was silent for {self._silence:g} seconds", _TIMEOUT_ADVICE)
        if isinstance(error, ProtocolError):
            of_total = f" of {self._total}" if self._total else ""
            return refusal(f"it broke off after {self._received}{of_total} bytes", _NETWORK_ADVICE)
        if isinstance(error, DecodeError):
            return refusal("the server encoded it wrongly", PAGE_ADVICE)
        if isinstance(error, requests.TooManyRedirects):
            return refusal("it redirects in a circle")
        if isinstance(error, requests.exceptions.InvalidSchema):
            return refusal("a SOCKS proxy needs the package PySocks", "Install it beside Patchbay.")
        if isinstance(cause, ssl.SSLCertVerificationError):
            return refusal(str(cause.strerror), self.access.certificate_advice)
        if isinstance(cause, OSError) and not isinstance(cause, requests.RequestException):
            return refusal(cause.strerror or str(cause), _NETWORK_ADVICE)
        kind = type(cause).__name__
        return refusal(f"the answer, the address or the proxy is malformed ({kind})", _NETWORK_ADVICE)

    def _refused_by_server(self, status: int) -> HttpError:
        answer = f"the server answered {status} {http.client.responses.get(status, '')}".strip()
        advice = "Check the address."
        if status in (401, 403):
            advice = self.access.login_advice
        elif status in TRANSIENT_STATUSES or status >= 500:
            advice = "Try again later."
        may_be_the_range = self.span and status not in (401, 404, *TRANSIENT_STATUSES)
        return (NoRangesError if may_be_the_range else HttpError)(self.url, answer, advice, status)


def _check_redirect(reply: requests.Response, **_: Any) -> None:
    if reply.is_redirect:
        reply.close()  # requests would read this body to its end, however long it is.
        target = urljoin(reply.url, reply.headers["Location"])
        if urlsplit(target).scheme not in ("https", urlsplit(reply.url).scheme):
            raise HttpError(reply.url, f"it redirects to {public_url(target)}, which is less secure")


def _pause_before_retry(error: Exception, retry: urllib3.Retry) -> float | None:
    """The seconds that the server asks us to wait, or 0. None if another try would not help."""
    if isinstance(error, requests.HTTPError) and error.response is not None:
        if error.response.status_code not in TRANSIENT_STATUSES:
            return None
        try:
            asked = retry.get_retry_after(error.response.raw) or 0
        except InvalidHeader:
            return 0
        return asked if asked <= MAX_RETRY_AFTER_SECONDS else None
    if isinstance(_root_cause(error), ssl.SSLCertVerificationError):
        return None
    is_network = isinstance(error, requests.ConnectionError | requests.Timeout | urllib3.exceptions.HTTPError)
    return 0 if is_network and not isinstance(error, DecodeError) else None


def _root_cause(error: BaseException) -> BaseException:
    while (earlier := error.__cause__ or error.__context__) is not None:
        error = earlier
    return error
