"""Downloads over HTTP that arrive whole or not at all."""

from __future__ import annotations

import http.client
import os
import re
import ssl
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from email.message import Message
from functools import partial
from typing import IO
from urllib.parse import quote, urlsplit

from patchbay._ops.dialogue import Dialogue
from patchbay._ops.fetch import hub
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.named_tuple import NamedTuple

MAX_DOWNLOAD_BYTES = 64 << 20
SILENCE_SECONDS = 30.0
PATIENCE = 20  # A whole download may take this many times the longest silence.
TIMEOUT_VARIABLE = "PATCHBAY_DOWNLOAD_TIMEOUT"

_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype\s+html|html|head|body|!--)", re.IGNORECASE)
_PAGE_ADVICE = "Check that the address names the raw file, and that no login or proxy page is in the way."
_NETWORK_ADVICE = "Check the network and the proxy variables (https_proxy, no_proxy), then try again."


class HttpError(PatchbayError):
    status: int | None = None  # what the server answered, if it got that far


class ServerAccess(NamedTuple):
    """What a server needs beyond the address."""

    authorization: str | None = None  # sent to that host alone
    tls: ssl.SSLContext | None = None
    proxy: str | None = None  # in place of the proxy variables


class HttpReply(NamedTuple):
    body: bytes
    url: str  # after redirects
    content_type: str
    file_size: int  # of the whole file, where the body is a range of it


def fetch(
    url: str,
    dialogue: Dialogue,
    *,
    label: str | None = None,
    limit: int = MAX_DOWNLOAD_BYTES,
    allow_page: bool = False,
    allow_empty: bool = False,
) -> bytes:
    """The body at `url`, or at HF_ENDPOINT for an address on the hub."""
    address = resolved(url)
    token = hub.token() if hub.is_hub(url) else None
    label = label or f"Downloading {urlsplit(url).path.rpartition('/')[2] or shown(address)}"
    access = ServerAccess(f"Bearer {token}" if token else None)
    reply = get(address, access, partial(dialogue.progress, label), limit=limit)
    if not reply.body and not allow_empty:
        raise _refusal(address, "the server sent nothing", "Check the address.")
    if not allow_page and (reply.content_type == "text/html" or is_page(reply.body)):
        raise _refusal(address, "the server sent a web page and not the file", _PAGE_ADVICE)
    dialogue.progress(label, len(reply.body), len(reply.body))
    return reply.body


def get(
    url: str,
    access: ServerAccess,
    progress: Callable[[int, int | None], None],
    *,
    limit: int = MAX_DOWNLOAD_BYTES,
    span: range | None = None,
    accept: str = "*/*",
) -> HttpReply:
    """Makes one GET request.

    With `span`, it asks for those bytes only, and fails if the server sends others.
    """
    _refuse_unusable(url, shown(url))
    transfer = _Transfer(_request(url, access, span, accept), access, span, limit)
    deadline = time.monotonic() + transfer.silence * PATIENCE
    progress(0, None)
    # On its own thread, so that a cancel need not wait for a silent server or a name lookup.
    transfer.start()
    try:
        while transfer.is_alive():
            if time.monotonic() > deadline:
                raise transfer.timed_out(f"it was not done after {transfer.silence * PATIENCE:g} seconds")
            transfer.join(0.05)
            progress(len(transfer.body), transfer.total)
    finally:
        transfer.abandoned = True
    if transfer.failure:
        raise transfer.failure
    body = bytes(transfer.body)
    return HttpReply(body, transfer.final_url, transfer.content_type, transfer.file_size or len(body))


def is_page(content: bytes) -> bool:
    return _PAGE.match(content[:1024]) is not None


def shown(url: str) -> str:
    """`url` without the parts that may hold a secret."""
    return re.sub(r"(?<=//)[^/]*@", "", re.split("[?#]", url)[0])


def resolved(url: str) -> str:
    """Where `url` is really fetched from."""
    _refuse_unusable(url, shown(url))
    if not hub.is_hub(url):
        return url
    endpoint = hub.endpoint()
    _refuse_unusable(endpoint, f"HF_ENDPOINT ({shown(endpoint)})")
    return endpoint + urlsplit(url)._replace(scheme="", netloc="").geturl()


def _request(url: str, access: ServerAccess, span: range | None, accept: str) -> urllib.request.Request:
    parts = urlsplit(url)
    path, query = (quote(part, safe="%/:=&?~+!$,;'@()*[]") for part in (parts.path, parts.query))
    headers = {"User-Agent": "patchbay", "Accept": accept}
    if span:
        headers["Range"] = f"bytes={span.start}-{span.stop - 1}"
    request = urllib.request.Request(parts._replace(path=path, query=query).geturl(), headers=headers)
    if access.authorization:
        request.add_unredirected_header("Authorization", access.authorization)
    return request


def _refusal(url: str, cause: str, next_step: str, status: int | None = None) -> HttpError:
    error = HttpError(f"Could not download {shown(url)}: {cause}.", [], next_step)
    error.status = status
    return error


def _refuse_unusable(url: str, name: str) -> None:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not url.isprintable():
        raise PatchbayError(f"{name} is not an http or https address.", [], "Correct it and try again.")
    if "@" in parts.netloc:
        raise PatchbayError(
            f"{name} holds a user name or password, which Patchbay does not send.",
            next_step="Download the file yourself, and give Patchbay the copy.",
        )


def _silence_seconds() -> float:
    text = os.environ.get(TIMEOUT_VARIABLE)
    if not text:
        return SILENCE_SECONDS
    if not re.fullmatch(r"[0-9]{1,6}(\.[0-9]+)?", text) or not float(text):
        raise PatchbayError(f"{TIMEOUT_VARIABLE} is {text!r}.", [], "Set it to a number of seconds above 0.")
    return float(text)


class _SafeRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(
        self,
        req: urllib.request.Request,
        fp: IO[bytes],
        code: int,
        msg: str,
        headers: http.client.HTTPMessage,
        newurl: str,
    ) -> urllib.request.Request | None:
        fp.close()  # urllib would read this body to its end, however long it is.
        if urlsplit(newurl).scheme not in ("https", urlsplit(req.full_url).scheme):
            raise urllib.error.URLError(f"it redirects to {shown(newurl)}, which is less secure")
        # For a GET all redirects are alike, and Python 3.10 does not know 308.
        following = super().redirect_request(req, fp, 302, msg, headers, newurl)
        token = req.get_header("Authorization")
        if following and token and urlsplit(newurl)[:2] == urlsplit(req.full_url)[:2]:
            following.add_unredirected_header("Authorization", token)  # The hub redirects within itself.
        return following

    http_error_308 = urllib.request.HTTPRedirectHandler.http_error_302


class _Transfer(threading.Thread):
    def __init__(
        self, request: urllib.request.Request, access: ServerAccess, span: range | None, limit: int
    ) -> None:
        super().__init__(daemon=True)
        self.request, self.access, self.span = request, access, span
        self.limit = len(span) if span else limit
        self.silence = _silence_seconds()
        self.final_url = request.full_url
        self.file_size = 0
        self.body = bytearray()
        self.total: int | None = None
        self.content_type = ""
        self.failure: Exception | None = None
        self.abandoned = False

    def run(self) -> None:
        try:
            self._receive()
        except Exception as error:
            self.failure = self._explained(error)

    def refusal(self, cause: str, next_step: str = _NETWORK_ADVICE, status: int | None = None) -> HttpError:
        return _refusal(self.request.full_url, cause, next_step, status)

    def timed_out(self, cause: str) -> PatchbayError:
        return self.refusal(cause, f"Check the network, or allow more seconds with {TIMEOUT_VARIABLE}.")

    def _receive(self) -> None:
        # A new opener each time reads the proxy variables as they are now.
        _, tls, proxy = self.access
        opener = urllib.request.build_opener(
            _SafeRedirects,
            urllib.request.HTTPSHandler(context=tls),
            urllib.request.ProxyHandler({"http": proxy, "https": proxy} if proxy else None),
        )
        with opener.open(self.request, timeout=self.silence) as response:
            self.final_url = response.url
            self._read_headers(response.status, response.headers)
            while not self.abandoned and (chunk := response.read1(1 << 16)):
                self.body += chunk
                self._refuse_large(len(self.body))
        if self.total is not None and len(self.body) < self.total:
            raise self.refusal(f"it ended after {len(self.body)} of {self.total} bytes")

    def _read_headers(self, status: int, headers: Message) -> None:
        if self.span:
            sent = f"bytes {self.span.start}-{self.span.stop - 1}/"
            whole = re.fullmatch(sent + "([0-9]{1,15})", headers.get("Content-Range", "").strip())
            if status != 206 or not whole:
                raise self.refusal("the server does not send parts of a file", status=status)
            self.total, self.file_size = len(self.span), int(whole[1])
        elif status != 200:
            raise self.refusal(f"the server answered {status} and not the whole file", "Check the address.")
        if (encoding := headers.get("Content-Encoding", "identity").lower()) != "identity":
            raise self.refusal(f"the server encoded it as {encoding!r} unasked", _PAGE_ADVICE)
        self.content_type = headers.get_content_type()
        if (length := headers.get("Content-Length", "").strip()).isdecimal():
            self.total = self.total or int(length)
            self._refuse_large(int(length))

    def _refuse_large(self, size: int) -> None:
        if size > self.limit:
            raise self.refusal(f"it is larger than the limit of {self.limit:,} bytes", "Check the address.")

    def _explained(self, error: Exception) -> Exception:
        if isinstance(error, urllib.error.HTTPError):
            error.close()
            answer = f"the server answered {error.code} {http.client.responses.get(error.code, '')}".strip()
            if error.code in (401, 403):
                step = "Check the address. A gated file on the hub needs `hf auth login`, or HF_TOKEN."
                return self.refusal(answer, step, error.code)
            later = error.code >= 500 or error.code == 429
            return self.refusal(answer, "Try again later." if later else "Check the address.", error.code)
        cause = error.reason if isinstance(error, urllib.error.URLError) else error
        if isinstance(cause, TimeoutError):
            return self.timed_out(f"the server was silent for {self.silence:g} seconds")
        if isinstance(cause, http.client.IncompleteRead):
            return self.refusal(f"it broke off after {len(self.body)} bytes")
        if isinstance(cause, OSError | str):
            return self.refusal(getattr(cause, "strerror", None) or str(cause))
        if isinstance(cause, http.client.HTTPException | ValueError):
            # Their text may quote a proxy's address with its password.
            return self.refusal(f"the answer or the proxy's address is malformed ({type(cause).__name__})")
        return error
