"""Downloads over HTTP that arrive whole or not at all."""

from __future__ import annotations

import http.client
import os
import re
import threading
import time
import urllib.error
import urllib.request
from email.message import Message
from typing import IO
from urllib.parse import quote, urlsplit

from patchbay._ops.dialogue import Dialogue
from patchbay._target.core.errors import PatchbayError

MAX_DOWNLOAD_BYTES = 64 << 20
SILENCE_SECONDS = 30.0
PATIENCE = 20  # A whole download may take this many times the longest silence.
TIMEOUT_VARIABLE = "PATCHBAY_DOWNLOAD_TIMEOUT"

_HUB = "https://huggingface.co"
_HUB_HOSTS = ("huggingface.co", "www.huggingface.co", "hf.co")
_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype\s+html|html|head|body|!--)", re.IGNORECASE)
_PAGE_ADVICE = "Check that the address names the raw file, and that no login or proxy page is in the way."
_NETWORK_ADVICE = "Check the network and the proxy variables (https_proxy, no_proxy), then try again."


def fetch(
    url: str,
    dialogue: Dialogue,
    *,
    label: str | None = None,
    limit: int = MAX_DOWNLOAD_BYTES,
    allow_page: bool = False,
) -> bytes:
    """The body at `url`, or at HF_ENDPOINT for an address on the hub."""
    transfer = _Transfer(_request(url), limit, _silence_seconds())
    label = label or f"Downloading {urlsplit(url).path.rpartition('/')[2] or transfer.shown}"
    deadline = time.monotonic() + transfer.silence * PATIENCE
    dialogue.progress(label)
    # On its own thread, so that a cancel need not wait for a silent server or a name lookup.
    transfer.start()
    try:
        while transfer.is_alive():
            if time.monotonic() > deadline:
                raise transfer.timed_out(f"it was not done after {transfer.silence * PATIENCE:g} seconds")
            transfer.join(0.05)
            dialogue.progress(label, len(transfer.body), transfer.total)
    finally:
        transfer.abandoned = True
    if transfer.failure:
        raise transfer.failure
    body = bytes(transfer.body)
    if not allow_page and (transfer.content_type == "text/html" or is_page(body)):
        raise transfer.refusal("the server sent a web page and not the file", _PAGE_ADVICE)
    dialogue.progress(label, len(body), len(body))
    return body


def is_page(content: bytes) -> bool:
    return _PAGE.match(content[:1024]) is not None


def shown(url: str) -> str:
    """`url` without the parts that may hold a secret."""
    return re.sub(r"(?<=//)[^/]*@", "", re.split("[?#]", url)[0])


def resolved(url: str) -> str:
    """Where `url` is really fetched from."""
    _refuse_unusable(url, shown(url))
    parts = urlsplit(url)
    if parts.hostname not in _HUB_HOSTS:
        return url
    endpoint = os.environ.get("HF_ENDPOINT", "").strip().rstrip("/") or _HUB
    _refuse_unusable(endpoint, f"HF_ENDPOINT ({shown(endpoint)})")
    return endpoint + parts._replace(scheme="", netloc="").geturl()


def _request(url: str) -> urllib.request.Request:
    parts = urlsplit(resolved(url))
    on_hub = urlsplit(url).hostname in _HUB_HOSTS
    path, query = (quote(part, safe="%/:=&?~+!$,;'@()*[]") for part in (parts.path, parts.query))
    request = urllib.request.Request(
        parts._replace(path=path, query=query).geturl(), headers={"User-Agent": "patchbay"}
    )
    token = os.environ.get("HF_TOKEN", "").strip()
    if on_hub and token:
        if not (token.isascii() and token.isprintable()):
            raise PatchbayError("HF_TOKEN holds a character that no token has.", [], "Set it again.")
        request.add_unredirected_header("Authorization", f"Bearer {token}")
    return request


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
    def __init__(self, request: urllib.request.Request, limit: int, silence: float) -> None:
        super().__init__(daemon=True)
        self.request, self.limit, self.silence = request, limit, silence
        self.shown = shown(request.full_url)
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

    def refusal(self, cause: str, next_step: str = _NETWORK_ADVICE) -> PatchbayError:
        return PatchbayError(f"Could not download {self.shown}: {cause}.", [], next_step)

    def timed_out(self, cause: str) -> PatchbayError:
        return self.refusal(cause, f"Check the network, or allow more seconds with {TIMEOUT_VARIABLE}.")

    def _receive(self) -> None:
        # A new opener each time reads the proxy variables as they are now.
        with urllib.request.build_opener(_SafeRedirects).open(self.request, timeout=self.silence) as response:
            self._read_headers(response.status, response.headers)
            while not self.abandoned and (chunk := response.read1(1 << 16)):
                self.body += chunk
                self._refuse_large(len(self.body))
        if self.total is not None and len(self.body) < self.total:
            raise self.refusal(f"it ended after {len(self.body)} of {self.total} bytes")
        if not self.body:
            raise self.refusal("the server sent nothing", "Check the address.")

    def _read_headers(self, status: int, headers: Message) -> None:
        if status != 200:
            raise self.refusal(f"the server answered {status} and not the whole file", "Check the address.")
        if (encoding := headers.get("Content-Encoding", "identity").lower()) != "identity":
            raise self.refusal(f"the server encoded it as {encoding!r} unasked", _PAGE_ADVICE)
        self.content_type = headers.get_content_type()
        if (length := headers.get("Content-Length", "").strip()).isdecimal():
            self.total = int(length)
            self._refuse_large(self.total)

    def _refuse_large(self, size: int) -> None:
        if size > self.limit:
            raise self.refusal(f"it is larger than the limit of {self.limit:,} bytes", "Check the address.")

    def _explained(self, error: Exception) -> Exception:
        if isinstance(error, urllib.error.HTTPError):
            error.close()
            answer = f"the server answered {error.code} {http.client.responses.get(error.code, '')}".strip()
            if error.code in (401, 403):
                return self.refusal(answer, "Check the address. A gated file on the hub needs HF_TOKEN.")
            later = error.code >= 500 or error.code == 429
            return self.refusal(answer, "Try again later." if later else "Check the address.")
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
