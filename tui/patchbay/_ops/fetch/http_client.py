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
from requests.adapters import HTTPAdapter
from requests.sessions import SessionRedirectMixin
from urllib3.exceptions import DecodeError, InsecureRequestWarning, InvalidHeader, ProtocolError

from patchbay._edits.kinds.add_file import is_page
from patchbay._ops.dialogue import CancelledError, Dialogue, in_background
from patchbay._ops.environments import MAX_THREADS
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.text import public_url
from patchbay._target.system.files import text_or_empty

MAX_DOWNLOAD_BYTES = 64 << 20
SILENCE_SECONDS = 30.0
# A request may take this many times the longest silence, and as long again for each PATIENCE_BYTES it gets.
PATIENCE = 20
PATIENCE_BYTES = 8 << 20
MAX_RETRY_AFTER_SECONDS = 60
TIMEOUT_VARIABLE = "PATCHBAY_DOWNLOAD_TIMEOUT"
TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504, 520, 527)  # those that pip or uv retries

_HUB_HOSTS = ("huggingface.co", "www.huggingface.co", "hf.co")
_PAGE_ADVICE = "Check that the address names the raw file, and that no login or proxy page is in the way."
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
    body: bytes = b""


class Access:
    """How to reach servers. It is asked again at every redirect, so no host inherits another's trust.

    This base class sends no login. It uses the proxy variables and the usual certificates.
    """

    retries = 2
    timeout = SILENCE_SECONDS
    login_advice = "Check the address. A gated file on the hub needs `hf auth login`, or HF_TOKEN."
    certificate_advice = "If you trust its issuer, name that certificate's file in REQUESTS_CA_BUNDLE."

    @functools.cached_property
    def session(self) -> requests.Session:
        """Shared, since an index may set a cookie for its files, and a wheel is read in many ranges."""
        session, adapter = requests.Session(), _PerHostAdapter(self)
        session.trust_env = False  # This class decides on .netrc, proxies and certificates.
        session.headers.update({"User-Agent": "patchbay", "Accept-Encoding": "identity"})
        session.mount("http://", adapter)
        session.mount("https://", adapter)
        return session

    def authorization(self, url: str) -> str | None:
        """The Authorization header to send to `url`."""
        return None

    def authorization_after(self, status: int, url: str) -> str | None:
        """Another Authorization header to try, now that `url` has answered with this error."""
        return None

    def tls(self, url: str) -> ssl.SSLContext:
        return tls_context(bundles_in_environment())

    def proxies(self, url: str) -> dict[str, str]:
        return dict(requests.utils.get_environ_proxies(url))


class _HubAccess(Access):
    """Sends the operator's Hugging Face token to the hub, and nowhere else."""

    def __init__(self) -> None:
        self._token = _hub_token()

    def authorization(self, url: str) -> str | None:
        return f"Bearer {self._token}" if self._token and shares_login(hub_endpoint(), url) else None


def fetch(
    url: str,
    dialogue: Dialogue,
    *,
    label: str | None = None,
    limit: int = MAX_DOWNLOAD_BYTES,
    allow_page: bool = False,
    allow_empty: bool = False,
) -> bytes:
    """Downloads the file at `url`, or at HF_ENDPOINT for an address on the hub."""
    address = resolved(url)
    label = label or f"Downloading {urlsplit(url).path.rpartition('/')[2] or public_url(address)}"
    access = _HubAccess() if is_hub(url) else Access()
    reply = get(address, access, functools.partial(dialogue.progress, label), limit=limit)
    if not reply.body and not allow_empty:
        raise HttpError(address, "the server sent nothing")
    if not allow_page and (reply.content_type == "text/html" or is_page(reply.body)):
        raise HttpError(address, "the server sent a web page and not the file", _PAGE_ADVICE)
    dialogue.progress(label, len(reply.body), len(reply.body))
    return reply.body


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


def save(url: str, access: Access, progress: Progress, file: IO[bytes], limit: int) -> None:
    """Downloads into an open, empty file."""
    _Transfer(url, access, file, limit).complete(progress)


def shares_login(known: str, url: str) -> bool:
    """Whether a login for `known` may go to `url`: the same host and port, and no less secure."""
    return not SessionRedirectMixin().should_strip_auth(known, url)  # type: ignore[no-untyped-call]


def bundles_in_environment() -> tuple[str, ...]:
    bundle = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
    return (bundle,) if bundle else ()


@functools.cache  # Loading the certificates costs more than a request does.
def tls_context(bundles: tuple[str, ...], client: str | None = None, verify: bool = True) -> ssl.SSLContext:
    """Trusts these files or folders of certificates. With none, it trusts the system's and certifi's."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if not verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif not bundles:
        context.load_default_certs()
        bundles = (requests.utils.DEFAULT_CA_BUNDLE_PATH,)
    try:
        for bundle in map(os.path.expanduser, bundles):
            if os.path.isdir(bundle):
                context.load_verify_locations(capath=bundle)
            else:
                context.load_verify_locations(cafile=bundle)
        if client:
            context.load_cert_chain(os.path.expanduser(client), password="")  # never a prompt
    except OSError as error:
        raise PatchbayError(
            f"Cannot load the certificates that you have set up: {error.strerror or error}.",
            filter(None, [*bundles, client]),
            "Correct the file, or the variable or pip setting that names it.",
        ) from error
    return context


def seconds_in(setting: str, text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,6}(\.[0-9]+)?", text) or not float(text):
        raise PatchbayError(f"{setting} is {text!r}.", [], "Set it to a number of seconds above 0.")
    return float(text)


def is_hub(url: str) -> bool:
    return urlsplit(url).hostname in _HUB_HOSTS


def hub_endpoint() -> str:
    return os.environ.get("HF_ENDPOINT", "").strip().rstrip("/") or f"https://{_HUB_HOSTS[0]}"


def resolved(url: str) -> str:
    """Checks an address that a user or a patch gave, and returns where it is really fetched from."""
    _require_plain_address(url, public_url(url))
    if not is_hub(url):
        return url
    endpoint = hub_endpoint()
    _require_plain_address(endpoint, f"HF_ENDPOINT ({public_url(endpoint)})")
    return endpoint + urlsplit(url)._replace(scheme="", netloc="").geturl()


def _require_plain_address(url: str, name: str) -> None:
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


def _hub_token() -> str | None:
    """HF_TOKEN, else the token that `hf auth login` saved."""
    origin, token = "HF_TOKEN", os.environ.get("HF_TOKEN", "").strip()
    opted_out = os.environ.get("HF_HUB_DISABLE_IMPLICIT_TOKEN", "").upper() in ("1", "ON", "YES", "TRUE")
    if not token and not opted_out:
        cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
        home = os.environ.get("HF_HOME") or os.path.join(cache, "huggingface")
        origin = os.path.expandvars(os.path.expanduser(os.environ.get("HF_TOKEN_PATH") or f"{home}/token"))
        token = text_or_empty(origin).strip()
    if not (token.isascii() and token.isprintable()):
        raise PatchbayError(
            f"{origin} holds a character that no token has.", [], "Set it again, or run: hf auth login"
        )
    return token or None


class _PerHostAdapter(HTTPAdapter):
    """Gives each request of a chain of redirects the login, certificates and proxy of its own host."""

    def __init__(self, access: Access) -> None:
        super().__init__(pool_maxsize=MAX_THREADS)
        self._access = access

    def send(self, request: requests.PreparedRequest, *_: Any, **options: Any) -> requests.Response:
        url = str(request.url)
        options["proxies"] = self._access.proxies(url)
        sent = self._access.authorization(url)
        response = self._send_as(sent, request, options)
        if not response.ok:
            other = self._access.authorization_after(response.status_code, url)
            if other and other != sent:
                response.close()
                response = self._send_as(other, request, options)
        if response.is_redirect:
            response.close()  # requests would read this body to its end, however long it is.
            target = urljoin(url, response.headers["Location"])
            if urlsplit(target).scheme not in ("https", urlsplit(url).scheme):
                raise HttpError(url, f"it redirects to {public_url(target)}, which is less secure")
        return response

    def build_connection_pool_key_attributes(
        self, request: requests.PreparedRequest, verify: Any, cert: Any = None
    ) -> Any:
        host, pool = super().build_connection_pool_key_attributes(request, verify, cert)
        if host["scheme"] != "https":
            return host, pool
        context = self._access.tls(str(request.url))
        if context.verify_mode == ssl.CERT_NONE:
            urllib3.disable_warnings(InsecureRequestWarning)  # The operator has named this host as trusted.
        return host, {"ssl_context": context, "cert_reqs": context.verify_mode}

    def cert_verify(self, conn: Any, url: Any, verify: Any, cert: Any) -> None:
        """Does nothing, since the TLS context decides. requests would add its own certificates to it."""

    def _send_as(
        self, authorization: str | None, request: requests.PreparedRequest, options: dict[str, Any]
    ) -> requests.Response:
        request = request.copy()  # The next redirect starts from the original, which has no login.
        request.headers.pop("Authorization", None)
        if authorization:
            request.headers["Authorization"] = authorization
        return super().send(request, **options)


@dataclass
class _Transfer:
    """One download into `sink`, with its retries."""

    url: str
    access: Access
    sink: IO[bytes]
    limit: int
    span: range | None = None
    accept: str = "*/*"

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
        with self.access.session.get(self.url, headers=headers, timeout=self._silence, stream=True) as reply:
            reply.raise_for_status()
            file_size = self._check_headers(reply)
            while not self._abandoned.is_set() and (chunk := reply.raw.read1(1 << 16, True)):
                self._require_within_limit(self._received + len(chunk))
                self._received += self.sink.write(chunk)
        if self.span and self._received < len(self.span):
            raise ProtocolError("The range is incomplete.")
        content_type = reply.headers.get("Content-Type", "").partition(";")[0].strip().lower()
        return HttpReply(reply.url, content_type, file_size)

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
            raise HttpError(self.url, f"the server encoded it as {encoding!r} unasked", _PAGE_ADVICE)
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
            return refusal("the server encoded it wrongly", _PAGE_ADVICE)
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
