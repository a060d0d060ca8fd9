"""The package indexes, logins, certificates and proxies that the operator has set up for pip or uv.

uv's rules apply once uv's settings name an index, unless PIP_INDEX_URL or PIP_NO_INDEX is set.
"""

from __future__ import annotations

import base64
import contextlib
import importlib.util
import ipaddress
import json
import os
import platform
import re
import shutil
import ssl
import sys
import threading
from urllib.parse import unquote, urlsplit

import requests

from patchbay._ops.fetch.access import Access, bundles_in_environment, seconds_in, shares_login, tls_context
from patchbay._ops.fetch.installer_config import (
    Index,
    Login,
    Strategy,
    UvSettings,
    is_true,
    pip_settings,
    uv_stored_login,
)
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.install import digest
from patchbay._target.core.text import fingerprint, public_url
from patchbay._target.system import subprocesses

DEFAULT_INDEX = "https://pypi.org/simple"
PIP_RETRIES, UV_RETRIES = 5, 3  # their defaults
KEYRING_SECONDS = 60


class IndexSettings(Access):
    """Where pip or uv would look for vLLM, and how it would connect. A tie goes to the earlier index."""

    login_advice = "Check the login that pip or uv is set to use for that index."
    certificate_advice = "If you trust its issuer, name that certificate's file in PIP_CERT."

    def __init__(self) -> None:
        self._pip = pip = pip_settings()
        is_pip_chosen = os.environ.get("PIP_INDEX_URL") or os.environ.get("PIP_NO_INDEX")
        uv = None if is_pip_chosen else UvSettings()
        self._uv = uv = uv if uv and uv.names_an_index else None
        default = Index(pip.get("index-url", DEFAULT_INDEX))
        extras = [Index(url) for url in pip.get("extra-index-url", "").split()]
        links = [Index(url, is_find_links=True) for url in pip.get("find-links", "").split()]
        self._trusted_hosts = pip.get("trusted-host", "").lower().split()
        self._bundles = (*pip.get("cert", "").splitlines(), *bundles_in_environment())
        self._client_certificate = pip.get("client-cert")
        self._keyring = pip.get("keyring-provider", "auto")
        if self._keyring == "auto" and (uv or is_true(pip.get("no-input"))):
            self._keyring = "disabled"
        self.strategy, self.is_offline = Strategy.PIP, False
        self.retries = _count_in("pip's retries", pip.get("retries", str(UV_RETRIES if uv else PIP_RETRIES)))
        if "timeout" in pip:
            self.timeout = seconds_in("pip's timeout", pip["timeout"])
        if uv:
            self._take_from(uv)
            self.indexes = [*uv.find_links, *uv.indexes_before(default), *extras, *links]
        else:
            self.indexes = [*links, default, *extras][::-1]  # Of equal wheels, pip takes the last.
        if is_true(pip.get("no-index")) or (uv and uv.values.get("no-index")):
            self.indexes = [index for index in self.indexes if index.is_find_links]
        self._lock = threading.Lock()
        self._looked_up: dict[str, Login | None] = {}  # by the index's URL, or else the host

    def _take_from(self, uv: UvSettings) -> None:
        self.strategy = uv.strategy()
        self.is_offline = is_true(uv.value("offline"))
        self._keyring = uv.value("keyring-provider") or self._keyring
        self._trusted_hosts += [host.lower().rpartition("//")[2].rstrip("/") for host in uv.insecure_hosts]
        self._client_certificate = os.environ.get("SSL_CLIENT_CERT") or self._client_certificate
        named = [os.environ.get("SSL_CERT_FILE", ""), *os.environ.get("SSL_CERT_DIR", "").split(":")]
        self._bundles += tuple(filter(os.path.exists, named))
        if retries := os.environ.get("UV_HTTP_RETRIES"):
            self.retries = _count_in("UV_HTTP_RETRIES", retries)
        if timeout := os.environ.get("UV_HTTP_TIMEOUT"):
            self.timeout = seconds_in("UV_HTTP_TIMEOUT", timeout)

    def identity(self) -> str:
        """A digest of what decides which wheel a version means. A new login or proxy leaves it the same."""
        pages = [(_without_login(index.vllm_page), index.is_find_links) for index in self.indexes]
        return digest(json.dumps([pages, self.strategy.value, platform.machine()]).encode())[:16]

    def allows(self, url: str) -> bool:
        """Whether the address may be used. pip takes plain http only from this machine or a trusted host."""
        parts = urlsplit(url)
        return bool(self._uv) or parts.scheme == "https" or _is_loopback(parts.hostname) or self._trusts(url)

    def tls(self, url: str) -> ssl.SSLContext:
        return tls_context(self._bundles, self._client_certificate, not self._trusts(url))

    def proxies(self, url: str) -> dict[str, str]:
        scheme = urlsplit(url).scheme
        if self._uv and (proxy := self._uv.values.get(f"{scheme}-proxy")):
            is_exempt = requests.utils.should_bypass_proxies(url, ",".join(self._uv.no_proxy) or None)
            return {} if is_exempt else {scheme: str(proxy)}
        if "proxy" in self._pip:
            return {scheme: self._pip["proxy"]}
        return {} if is_true(self._pip.get("no-proxy-env")) else super().proxies(url)

    def authorization(self, url: str) -> str | None:
        """The login in the address, else in its index's, else in .netrc.

        A user name with no password is a token, unless .netrc or the keyring has a password for it.
        A server that is no index gets its .netrc login only once it has asked for one.
        """
        index = self._index_of(url)
        if index and index.authenticate == "never":
            return None
        user, password = self._written_login(url)
        if user is not None and password is not None:
            return _basic((user, password))
        login = self._looked_up.get(_service(url, index))
        if not login and index and (in_netrc := _netrc_login(url)) and user in (None, in_netrc[0]):
            login = in_netrc
        if not login and index and index.authenticate == "always":
            login = self._look_up(url, index)
        return _basic(login or (None if user is None else (user, "")))

    def authorization_after(self, status: int, url: str) -> str | None:
        index = self._index_of(url)
        if status not in (401, 403, 404) or (index and index.authenticate == "never"):
            return None
        login = self._look_up(url, index) if status == 401 or self._uv else None
        if not login and None in self._written_login(url) and (login := _netrc_login(url)):
            self._looked_up[_service(url, index)] = login
        return _basic(login)

    def _trusts(self, url: str) -> bool:
        names = {urlsplit(url).hostname, _host(url).lower(), *(["*"] if self._uv else [])}
        return not names.isdisjoint(self._trusted_hosts)

    def _index_of(self, url: str) -> Index | None:
        return next(iter(self._indexes_near(url)), None)

    def _indexes_near(self, url: str) -> list[Index]:
        """The indexes on the same server as `url`, the one with the nearest path first."""
        on_server = []
        for index in self.indexes:
            with contextlib.suppress(ValueError):  # A malformed one is reported when it is listed.
                if shares_login(index.url, url):
                    on_server.append(index)
        return sorted(on_server, key=lambda index: -_shared_path(index.url, url))

    def _written_login(self, url: str) -> tuple[str | None, str | None]:
        for parts in map(urlsplit, [url, *(index.url for index in self._indexes_near(url))]):
            if parts.username is not None:
                return unquote(parts.username), parts.password and unquote(parts.password)
        return None, None

    def _look_up(self, url: str, index: Index | None) -> Login | None:
        """Finds a login in uv's store or the keyring. It asks only once, since a keyring can be slow."""
        service, user = _service(url, index), self._written_login(url)[0] or None
        with self._lock:
            if service not in self._looked_up:
                services = [service, _host(url)]
                if self._uv:
                    services = [service.rstrip("/"), *services, f"{urlsplit(url).scheme}://{_host(url)}"]
                stored = uv_stored_login(url, user) if self._uv else None
                self._looked_up[service] = stored or _keyring_login(self._keyring, services, user)
            return self._looked_up[service]


def _netrc_login(url: str) -> Login | None:
    try:
        return requests.utils.get_netrc_auth(url)
    except ValueError:  # not text; requests passes over any other fault of the file
        return None


def _keyring_login(provider: str, services: list[str], user: str | None) -> Login | None:
    """Asks the `keyring` program on PATH, or the package beside Patchbay, about each service in turn.

    Both run as a child with no terminal, so that neither can prompt or hang Patchbay.
    """
    commands = []
    if provider in ("auto", "subprocess") and (program := shutil.which("keyring")):
        commands.append([os.path.abspath(program)])
    if provider in ("auto", "import") and importlib.util.find_spec("keyring"):
        commands.append([sys.executable, "-m", "keyring"])
    for command in commands:
        for service in dict.fromkeys(services):
            question = ["get", service, user] if user else ["--mode=creds", "--output=json", "get", service]
            with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
                # From /, since `-m` would run any keyring.py in the working folder.
                status, answer, _ = subprocesses.run([*command, *question], KEYRING_SECONDS, folder="/")
                if status == 0 and user:
                    return user, answer.decode().rstrip("\n")
                if status == 0:
                    login = json.loads(answer)
                    return login["username"], login["password"]
    return None


def _basic(login: Login | None) -> str | None:
    if login is None:
        return None
    return "Basic " + base64.b64encode(os.fsencode(f"{login[0]}:{login[1]}")).decode()


def _service(url: str, index: Index | None) -> str:
    """The name under which pip first looks in the keyring."""
    return public_url(index.url).rstrip("/") + "/" if index else _host(url)


def _without_login(location: str) -> str:
    """A query may choose the wheels or be a token, so it is kept as a fingerprint."""
    if "://" not in location:
        return os.path.abspath(os.path.expanduser(location))
    public, query = public_url(location), location.partition("?")[2]
    return public + (query and fingerprint(query, salt=public))


def _host(url: str) -> str:
    return urlsplit(url).netloc.rpartition("@")[2]


def _shared_path(one: str, other: str) -> int:
    return len(os.path.commonpath([f"/{urlsplit(url).path}" for url in (one, other)]))


def _is_loopback(host: str | None) -> bool:
    try:
        return ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return host == "localhost"


def _count_in(setting: str, text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,6}", text):
        raise PatchbayError(f"{setting} is {text!r}.", [], "Set it to a whole number.")
    return int(text)
