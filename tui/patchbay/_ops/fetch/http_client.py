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
from typing import IO, Any, NamedTuple
from urllib.parse import urljoin, urlsplit

import requests
import urllib3
from requests.adapters import HTTPAdapter
from requests.cookies import RequestsCookieJar
from requests.sessions import SessionRedirectMixin
from urllib3.exceptions import DecodeError, InsecureRequestWarning, InvalidHeader, ProtocolError

from patchbay._edits.kinds.add_file import is_page
from patchbay._ops.dialogue import Dialogue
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

Progress = Callable[[int, int | None], None]  # the bytes so far, and the total if it is known


class HttpError(PatchbayError):
    status: int | None = None  # what the server answered, if it got that far


class HttpReply(NamedTuple):
    body: bytes
    url: str  # after redirects
    content_type: str
    file_size: int  # of the whole file, where the body is a range of it


class Access:
    """How to reach servers. It is asked again at every redirect, so no host inherits another's trust.

    This base class sends no login. It uses the proxy variables and the usual certificates.
    """

    retries = 2
    timeout = SILENCE_SECONDS
    login_advice = "Check the address. A gated file on the hub needs `hf auth login`, or HF_TOKEN."
    certificate_advice = "If you trust its issuer, name that certificate's file in REQUESTS_CA_BUNDLE."

    @functools.cached_property
    def cookies(self) -> RequestsCookieJar:
        """Kept from one request to the next, as by pip: an index's page may set one that its files need."""
        return RequestsCookieJar()

    @functools.cached_property
    def connections(self) -> HTTPAdapter:
        """Kept open too: a wheel is read in many small ranges, each of which costs less than a handshake."""
        return _PerHostAdapter(self)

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
        raise _refusal(address, "the server sent nothing", "Check the address.")
    if not allow_page and (reply.content_type == "text/html" or is_page(reply.body)):
        raise _refusal(address, "the server sent a web page and not the file", _PAGE_ADVICE)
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
    transfer = _Transfer(url, access, body, len(span) if span else limit, span, accept)
    transfer.complete(progress)
    return HttpReply(
        body.getvalue(), transfer.final_url, transfer.content_type, transfer.file_size or transfer.received
    )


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


def _refusal(url: str, cause: str, next_step: str, status: int | None = None) -> HttpError:
    error = HttpError(f"Could not download {public_url(url)}: {cause}.", [], next_step)
    error.status = status
    return error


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
                cause = f"it redirects to {public_url(target)}, which is less secure"
                raise _refusal(url, cause, "Check the address.")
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


class _Transfer(threading.Thread):
    """One download, with its retries.

    It has its own thread, so that a cancel need not wait for a silent server or a name lookup.
    """

    def __init__(
        self,
        url: str,
        access: Access,
        sink: IO[bytes],
        limit: int,
        span: range | None = None,
        accept: str = "*/*",
    ) -> None:
        super().__init__(daemon=True)
        self._url, self._access, self._sink, self._limit, self._span = url, access, sink, limit, span
        self._headers = {"User-Agent": "patchbay", "Accept": accept, "Accept-Encoding": "identity"}
        if span:
            self._headers["Range"] = f"bytes={span.start}-{span.stop - 1}"
        silence = os.environ.get(TIMEOUT_VARIABLE)
        self._silence = seconds_in(TIMEOUT_VARIABLE, silence) if silence else access.timeout
        self._abandoned = threading.Event()
        self._failure: Exception | None = None
        self._total: int | None = None
        self.received = 0
        self.final_url = url
        self.file_size = 0
        self.content_type = ""

    def complete(self, progress: Progress) -> None:
        """Runs the transfer to its end. `progress` may raise to cancel it."""
        started = time.monotonic()
        progress(0, None)
        self.start()
        try:
            while self.is_alive():
                allowed = self._silence * PATIENCE * (1 + self.received // PATIENCE_BYTES)
                if time.monotonic() > started + allowed:
                    raise self._timed_out(f"it was not done after {allowed:g} seconds")
                self.join(0.05)
                progress(self.received, self._total)
        finally:
            self._abandoned.set()
        if self._failure:
            raise self._failure

    def run(self) -> None:
        # Not mounted on the adapter, where it would neither cover a body that breaks off nor heed a cancel.
        retry = urllib3.Retry(total=self._access.retries, backoff_factor=0.25)
        while True:
            try:
                self._attempt()
                return
            except Exception as error:
                failure = self._explained(error)
                least_pause = _pause_before_retry(error, retry)
            if least_pause is None or not retry.total:
                break
            retry = retry.increment()
            if self._abandoned.wait(max(least_pause, retry.get_backoff_time())):
                break
        self._failure = failure

    def _attempt(self) -> None:
        self.received = 0
        self._sink.seek(0)
        self._sink.truncate()
        session = requests.Session()  # It is not closed, since its connections belong to `Access`.
        session.trust_env = False  # `Access` decides on .netrc, proxies and certificates.
        session.cookies = self._access.cookies
        session.mount("http://", self._access.connections)
        session.mount("https://", self._access.connections)
        with session.get(self._url, headers=self._headers, timeout=self._silence, stream=True) as reply:
            reply.raise_for_status()
            self._read_headers(reply)
            while not self._abandoned.is_set() and (chunk := reply.raw.read1(1 << 16, True)):
                self._require_within_limit(self.received + len(chunk))
                self._sink.write(chunk)
                self.received += len(chunk)
        if self._span and self.received < len(self._span):
            raise ProtocolError("The range is incomplete.")

    def _read_headers(self, reply: requests.Response) -> None:
        status, headers = reply.status_code, reply.headers
        encoding = headers.get("Content-Encoding", "identity").lower()
        if self._span:
            expected = f"bytes {self._span.start}-{self._span.stop - 1}/([0-9]{{1,15}})"
            part = re.fullmatch(expected, headers.get("Content-Range", "").strip())
            if status != 206 or not part or encoding != "identity":
                raise self._refusal("the server does not send parts of a file", status=status)
            self.file_size = int(part[1])
        elif status != 200:
            raise self._refusal(f"the server answered {status} and not the whole file", "Check the address.")
        if encoding != "identity" and encoding not in reply.raw.CONTENT_DECODERS:
            raise self._refusal(f"the server encoded it as {encoding!r} unasked", _PAGE_ADVICE)
        self.final_url = reply.url
        self.content_type = headers.get("Content-Type", "").partition(";")[0].strip().lower()
        self._total = reply.raw.length_remaining if encoding == "identity" else None
        self._require_within_limit(self._total or 0)

    def _require_within_limit(self, size: int) -> None:
        if size > self._limit:
            raise self._refusal(f"it is larger than the limit of {self._limit:,} bytes", "Check the address.")

    def _refusal(self, cause: str, next_step: str = _NETWORK_ADVICE, status: int | None = None) -> HttpError:
        return _refusal(self._url, cause, next_step, status)

    def _timed_out(self, cause: str) -> HttpError:
        return self._refusal(cause, f"Check the network, or allow more seconds with {TIMEOUT_VARIABLE}.")

    def _explained(self, error: Exception) -> Exception:
        """The error in the operator's terms. The libraries' own text may quote a password or a query."""
        if isinstance(error, requests.HTTPError) and error.response is not None:
            return self._refused_by_server(error.response.status_code)
        if not isinstance(error, requests.RequestException | urllib3.exceptions.HTTPError | ValueError):
            return error
        cause = _root_cause(error)
        if isinstance(cause, TimeoutError):
            return self._timed_out(f"the server was silent for {self._silence:g} seconds")
        if isinstance(error, ProtocolError):
            of_total = f" of {self._total}" if self._total else ""
            return self._refusal(f"it broke off after {self.received}{of_total} bytes")
        if isinstance(error, DecodeError):
            return self._refusal("the server encoded it wrongly", _PAGE_ADVICE)
        if isinstance(error, requests.TooManyRedirects):
            return self._refusal("it redirects in a circle", "Check the address.")
        if isinstance(error, requests.exceptions.InvalidSchema):
            return self._refusal("a SOCKS proxy needs the package PySocks", "Install it beside Patchbay.")
        if isinstance(cause, ssl.SSLCertVerificationError):
            return self._refusal(str(cause.strerror), self._access.certificate_advice)
        if isinstance(cause, OSError) and not isinstance(cause, requests.RequestException):
            return self._refusal(cause.strerror or str(cause))
        return self._refusal(f"the answer, the address or the proxy is malformed ({type(cause).__name__})")

    def _refused_by_server(self, status: int) -> HttpError:
        answer = f"the server answered {status} {http.client.responses.get(status, '')}".strip()
        if status in (401, 403):
            return self._refusal(answer, self._access.login_advice, status)
        is_transient = status in TRANSIENT_STATUSES or status >= 500
        return self._refusal(answer, "Try again later." if is_transient else "Check the address.", status)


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
