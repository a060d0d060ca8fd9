"""The login, certificates and proxy that each host gets, also in a chain of redirects."""

from __future__ import annotations

import functools
import os
import re
import ssl
from typing import Any

import requests
import urllib3
from requests.adapters import HTTPAdapter
from requests.sessions import SessionRedirectMixin
from urllib3.exceptions import InsecureRequestWarning

from patchbay._ops.environments import MAX_THREADS
from patchbay._target.core.errors import PatchbayError

SILENCE_SECONDS = 30.0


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
