"""The package indexes, logins, certificates and proxies that the operator has set up for pip or uv.

uv's rules apply once uv's settings name an index, unless PIP_INDEX_URL or PIP_NO_INDEX is set.
"""

from __future__ import annotations

import base64
import configparser
import contextlib
import importlib.util
import ipaddress
import json
import os
import re
import shutil
import ssl
import sys
import threading
from collections.abc import Iterator
from enum import Enum
from io import StringIO
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlsplit

import requests

from patchbay._ops.fetch import http_client
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.text import public_url
from patchbay._target.system import subprocesses
from patchbay._target.system.files import bytes_or_empty, read_regular

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

DEFAULT_INDEX = "https://pypi.org/simple"
PIP_RETRIES, UV_RETRIES = 5, 3  # their defaults
KEYRING_SECONDS = 60

Login = tuple[str, str]  # a user name and a password


class Strategy(Enum):
    """How a wheel is chosen among several indexes. The values are those of uv's `index-strategy`."""

    PIP = "pip"
    FIRST_INDEX = "first-index"
    FIRST_MATCH = "unsafe-first-match"
    BEST_MATCH = "unsafe-best-match"


class Index(NamedTuple):
    """A place that offers wheels. The fields after `is_find_links` are those of uv's `[[index]]`."""

    url: str  # or a local path
    is_find_links: bool = False  # searched beside the indexes, whatever the strategy
    is_flat: bool = False
    name: str = ""
    is_default: bool = False
    is_explicit: bool = False
    authenticate: str = "auto"
    ignored_statuses: tuple[int, ...] = ()

    @property
    def vllm_page(self) -> str:
        return self.url if self.is_flat or self.is_find_links else f"{self.url.rstrip('/')}/vllm/"


class IndexSettings(http_client.Access):
    """Where pip or uv would look for vLLM, and how it would connect. A tie goes to the earlier index."""

    login_advice = "Check the login that pip or uv is set to use for that index."
    certificate_advice = "If you trust its issuer, name that certificate's file in PIP_CERT."

    def __init__(self) -> None:
        self._pip = pip = _pip_settings()
        is_pip_chosen = os.environ.get("PIP_INDEX_URL") or os.environ.get("PIP_NO_INDEX")
        uv = None if is_pip_chosen else _UvSettings()
        self._uv = uv = uv if uv and uv.names_an_index else None
        default = Index(pip.get("index-url", DEFAULT_INDEX))
        extras = [Index(url) for url in pip.get("extra-index-url", "").split()]
        links = [Index(url, is_find_links=True) for url in pip.get("find-links", "").split()]
        self._trusted_hosts = pip.get("trusted-host", "").lower().split()
        self._bundles = (*pip.get("cert", "").splitlines(), *http_client.bundles_in_environment())
        self._client_certificate = pip.get("client-cert")
        self._keyring = pip.get("keyring-provider", "auto")
        if self._keyring == "auto" and (uv or _is_true(pip.get("no-input"))):
            self._keyring = "disabled"
        self.strategy, self.is_offline = Strategy.PIP, False
        self.retries = _count_in("pip's retries", pip.get("retries", str(UV_RETRIES if uv else PIP_RETRIES)))
        if "timeout" in pip:
            self.timeout = http_client.seconds_in("pip's timeout", pip["timeout"])
        if uv:
            self._take_from(uv)
            self.indexes = [*uv.find_links, *uv.indexes_before(default), *extras, *links]
        else:
            self.indexes = [*links, default, *extras][::-1]  # Of equal wheels, pip takes the last.
        if _is_true(pip.get("no-index")) or (uv and uv.values.get("no-index")):
            self.indexes = [index for index in self.indexes if index.is_find_links]
        self._lock = threading.Lock()
        self._looked_up: dict[str, Login | None] = {}  # by the index's URL, or else the host

    def _take_from(self, uv: _UvSettings) -> None:
        self.strategy = uv.strategy()
        self.is_offline = _is_true(uv.value("offline"))
        self._keyring = uv.value("keyring-provider") or self._keyring
        self._trusted_hosts += [host.lower().rpartition("//")[2].rstrip("/") for host in uv.insecure_hosts]
        self._client_certificate = os.environ.get("SSL_CLIENT_CERT") or self._client_certificate
        named = [os.environ.get("SSL_CERT_FILE", ""), *os.environ.get("SSL_CERT_DIR", "").split(":")]
        self._bundles += tuple(filter(os.path.exists, named))
        if retries := os.environ.get("UV_HTTP_RETRIES"):
            self.retries = _count_in("UV_HTTP_RETRIES", retries)
        if timeout := os.environ.get("UV_HTTP_TIMEOUT"):
            self.timeout = http_client.seconds_in("UV_HTTP_TIMEOUT", timeout)

    def allows(self, url: str) -> bool:
        """Whether the address may be used. pip takes plain http only from this machine or a trusted host."""
        parts = urlsplit(url)
        return bool(self._uv) or parts.scheme == "https" or _is_loopback(parts.hostname) or self._trusts(url)

    def tls(self, url: str) -> ssl.SSLContext:
        return http_client.tls_context(self._bundles, self._client_certificate, not self._trusts(url))

    def proxies(self, url: str) -> dict[str, str]:
        scheme = urlsplit(url).scheme
        if self._uv and (proxy := self._uv.values.get(f"{scheme}-proxy")):
            is_exempt = requests.utils.should_bypass_proxies(url, ",".join(self._uv.no_proxy) or None)
            return {} if is_exempt else {scheme: str(proxy)}
        if "proxy" in self._pip:
            return {scheme: self._pip["proxy"]}
        return {} if _is_true(self._pip.get("no-proxy-env")) else super().proxies(url)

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
                if http_client.shares_login(index.url, url):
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
                stored = _uv_stored_login(url, user) if self._uv else None
                self._looked_up[service] = stored or _keyring_login(self._keyring, services, user)
            return self._looked_up[service]


def _pip_settings() -> dict[str, str]:
    """Reads the settings of `pip download` from pip's config files and PIP_ variables.

    `pip config list` is not used, since recent versions do not say which of two files wins.
    """
    sections: dict[str, list[tuple[str, str]]] = {"global": [], "download": []}
    for path in _pip_config_files():
        file = configparser.RawConfigParser(inline_comment_prefixes=("#", ";"))
        try:
            file.read_file(StringIO(bytes_or_empty(path).decode("utf-8-sig"), newline=None))
        except (configparser.Error, ValueError) as error:
            # The error's own text quotes the line, which may hold a password.
            title = f"Cannot read pip's settings from {path} ({type(error).__name__})."
            raise PatchbayError(title, [], "Correct the file.") from None
        for name in filter(file.has_section, sections):
            sections[name] += file.items(name)
    pairs = [*sections["global"], *sections["download"]]
    pairs += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    aliases = {"default-timeout": "timeout", "pypi-url": "index-url"}
    settings = {}
    for written, value in pairs:
        key = written.lower().replace("_", "-").removeprefix("--")
        if value.strip():
            settings[aliases.get(key, key)] = value.strip()
    return settings


def _pip_config_files() -> list[str]:
    """The paths of pip's config files, as its manual lists them. Each overrides those before it."""
    named, home = os.environ.get("PIP_CONFIG_FILE", ""), os.path.expanduser("~")
    if named == os.devnull:
        return []
    shared = [f"{folder}/pip/pip.conf" for folder in _system_config_folders()]
    user = [] if os.path.exists(named) else [f"{home}/.pip/pip.conf", f"{_user_config_folder()}/pip/pip.conf"]
    return [*shared, "/etc/pip.conf", *user, f"{sys.prefix}/pip.conf", named]


class _UvSettings:
    """uv's variables and its user and system uv.toml. As in `uv tool`, a project's own file is ignored."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}  # The first file to set a key wins.
        self.insecure_hosts = os.environ.get("UV_INSECURE_HOST", "").split()
        self.no_proxy: list[str] = []
        links = filter(None, map(str.strip, os.environ.get("UV_FIND_LINKS", "").split(",")))
        self.find_links = [Index(link, is_find_links=True) for link in links]
        # In a file, an `[[index]]` outranks the two older keys.
        self._configured: dict[str, list[Index]] = {"index": [], "extra-index-url": [], "index-url": []}
        for path in _uv_config_files():
            self._read_file(path)
        self._indexes = [
            *(index._replace(is_default=True) for index in self._in_variable("UV_DEFAULT_INDEX")),
            *self._in_variable("UV_INDEX"),
            *self._in_variable("UV_EXTRA_INDEX_URL"),
            *(index._replace(is_default=True) for index in self._in_variable("UV_INDEX_URL")),
            *(index for indexes in self._configured.values() for index in indexes),
        ]

    @property
    def names_an_index(self) -> bool:
        is_searched = any(index.is_default or not index.is_explicit for index in self._indexes)
        return bool(is_searched or self.find_links or self.values.get("no-index"))

    def value(self, key: str) -> str:
        """A setting that has both a key and a variable, which outranks it."""
        return str(os.environ.get("UV_" + key.upper().replace("-", "_")) or self.values.get(key, ""))

    def strategy(self) -> Strategy:
        name = self.value("index-strategy") or Strategy.FIRST_INDEX.value
        known = {strategy.value: strategy for strategy in Strategy if strategy is not Strategy.PIP}
        if name not in known:
            raise PatchbayError(f"uv's index-strategy is {name!r}.", [], f"Use one of: {', '.join(known)}.")
        return known[name]

    def indexes_before(self, fallback: Index) -> list[Index]:
        """The indexes in uv's order, which ends with the default one, or else with `fallback`."""
        unique: dict[str | int, Index] = {}
        for number, index in enumerate(self._indexes):
            unique.setdefault(index.name or number, index)
        default = next((index for index in unique.values() if index.is_default), fallback)
        ordered = [*(index for index in unique.values() if not index.is_default), default]
        return [_with_uv_login(index) for index in ordered if not index.is_explicit]

    def _in_variable(self, variable: str) -> Iterator[Index]:
        """Each entry is an address, NAME=ADDRESS, or the name of an index in uv.toml."""
        by_name = {index.name: index for index in reversed(self._configured["index"])}
        for entry in os.environ.get(variable, "").split():
            if named := re.fullmatch(r"([\w.-]+)=(.+)", entry):
                yield Index(named[2], name=named[1])
            elif entry in by_name:
                yield by_name[entry]._replace(is_default=False, is_explicit=False)
            else:
                yield Index(entry)

    def _read_file(self, path: str) -> None:
        try:
            settings = tomllib.loads(read_regular(path).decode("utf-8-sig"))
            for table in (settings.get("pip", {}), settings):
                self._read_table(table, os.path.dirname(path))
        except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
            raise PatchbayError(
                f"Cannot read the package index from {path}.",
                [f"{type(error).__name__}: {error}"],
                "Correct the file, or name the index in PIP_INDEX_URL.",
            ) from error

    def _read_table(self, table: dict[str, Any], folder: str) -> None:
        def located(url: str) -> str:
            return url if "://" in url else os.path.join(folder, url)

        for entry in table.get("index", []):
            index = Index(
                located(entry["url"]),
                is_flat=entry.get("format") == "flat",
                name=str(entry.get("name", "")),
                is_default=bool(entry.get("default")),
                is_explicit=bool(entry.get("explicit")),
                authenticate=entry.get("authenticate", "auto"),
                ignored_statuses=tuple(entry.get("ignore-error-codes", ())),
            )
            self._configured["index"].append(index)
        self._configured["extra-index-url"] += map(Index, map(located, table.get("extra-index-url", [])))
        if "index-url" in table:
            self._configured["index-url"].append(Index(located(table["index-url"]), is_default=True))
        self.find_links += [Index(located(url), is_find_links=True) for url in table.get("find-links", [])]
        self.insecure_hosts += map(str, table.get("allow-insecure-host", table.get("trusted-host", [])))
        self.no_proxy += map(str, table.get("no-proxy", []))
        self.values = {**table, **self.values}


def _uv_config_files() -> list[str]:
    """The paths of uv's config files, highest priority first."""
    if named := os.environ.get("UV_CONFIG_FILE"):
        return [named]
    if _is_true(os.environ.get("UV_NO_CONFIG")):
        return []
    found: list[str] = []
    for folders in ([_user_config_folder()], [*_system_config_folders(), "/etc"]):
        found += [path for folder in folders if os.path.isfile(path := f"{folder}/uv/uv.toml")][:1]
    return found


def _with_uv_login(index: Index) -> Index:
    """The index with the login from UV_INDEX_NAME_USERNAME and _PASSWORD in its address."""
    prefix = "UV_INDEX_" + re.sub(r"\W", "_", index.name).upper()
    user, password = (
        quote(os.environ.get(f"{prefix}_{key}", ""), safe="") for key in ("USERNAME", "PASSWORD")
    )
    if not (user or password):
        return index
    login = f"{user}:{password}" if password else user
    return index._replace(url=re.sub(r"^(https?://)([^/]*@)?", rf"\g<1>{login}@", index.url))


def _uv_stored_login(url: str, user: str | None) -> Login | None:
    """The login that `uv auth login` saved for the longest prefix of `url`."""
    data = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    path = os.path.join(os.environ.get("UV_CREDENTIALS_DIR") or f"{data}/uv/credentials", "credentials.toml")
    try:
        saved = {
            entry["service"]: (entry["username"], entry["password"])
            for entry in tomllib.loads(bytes_or_empty(path).decode()).get("credential", [])
            if "password" in entry and user in (None, entry["username"])
        }
        fitting = [service for service in saved if public_url(url).startswith(service.rstrip("/") + "/")]
    except (ValueError, TypeError, KeyError, AttributeError):
        raise PatchbayError(f"Cannot read uv's logins from {path}.", [], "Run: uv auth login") from None
    return saved[max(fitting, key=len)] if fitting else None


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


def _host(url: str) -> str:
    return urlsplit(url).netloc.rpartition("@")[2]


def _shared_path(one: str, other: str) -> int:
    return len(os.path.commonpath([f"/{urlsplit(url).path}" for url in (one, other)]))


def _is_loopback(host: str | None) -> bool:
    try:
        return ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return host == "localhost"


def _is_true(text: str | None) -> bool:
    return (text or "").lower() in ("1", "y", "yes", "t", "true", "on")


def _count_in(setting: str, text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,6}", text):
        raise PatchbayError(f"{setting} is {text!r}.", [], "Set it to a whole number.")
    return int(text)


def _user_config_folder() -> str:
    return os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")


def _system_config_folders() -> list[str]:
    return (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
