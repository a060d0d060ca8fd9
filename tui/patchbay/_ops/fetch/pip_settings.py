"""The indexes, logins and certificates that the operator has set up for pip or uv."""

from __future__ import annotations

import base64
import configparser
import functools
import importlib.util
import ipaddress
import netrc
import os
import ssl
import sys
from io import StringIO
from urllib.parse import unquote, urlsplit

from patchbay._ops.fetch.http_client import ServerAccess
from patchbay._ops.fetch.uv_index import as_pip_variables
from patchbay._target.core.errors import PatchbayError
from patchbay._target.system.safe_reads import bytes_or_empty

DEFAULT_INDEX = "https://pypi.org/simple"
# Settings about what may be installed, which would stop a release from being looked at.
_LIFTED = {
    "PIP_CONSTRAINT": os.devnull,
    "PIP_REQUIREMENT": os.devnull,
    "PIP_REQUIRE_HASHES": "0",
    "PIP_REQUIRE_VIRTUALENV": "0",
    "PIP_QUIET": "0",
}


def pip_command() -> list[str]:
    spec = importlib.util.find_spec("pip")
    if spec is None or spec.origin is None:
        raise PatchbayError(
            f"Fetching a release needs pip, which {sys.executable} lacks.",
            next_step="Install Patchbay again with its dependencies.",
        )
    # By its folder, since `-m pip` would run any pip.py in the working folder.
    return [sys.executable, os.path.dirname(spec.origin)]


def pip_variables() -> dict[str, str]:
    return {**os.environ, **as_pip_variables(os.environ), **_LIFTED}


class PipSettings:
    """The indexes, logins and certificates that `pip download` would use."""

    def __init__(self, variables: dict[str, str]) -> None:
        self._variables = variables
        self._values = _read_settings(variables)
        self.find_links = self._words("find-links")
        indexes = [self._values.get("index-url", DEFAULT_INDEX), *self._words("extra-index-url")]
        no_index = self._values.get("no-index", "").lower() in ("1", "y", "yes", "t", "true", "on")
        self.indexes = [] if no_index else indexes

    def allows(self, url: str) -> bool:
        """Whether pip would use this address: https, or plain http to this machine or a trusted host."""
        parts = urlsplit(url)
        return parts.scheme == "https" or _is_loopback(parts.hostname or "") or self._trusts(url)

    def access(self, url: str) -> tuple[str, ServerAccess]:
        """`url` without its login, and what to send with it."""
        parts = urlsplit(url)
        host = parts.netloc.rpartition("@")[2]
        login = self._login(url, host)
        authorization = login and "Basic " + base64.b64encode(login.encode()).decode()
        tls = None
        if parts.scheme == "https":
            names = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
            bundle = self._values.get("cert") or next(filter(None, map(self._variables.get, names)), None)
            tls = _tls_context(bundle, self._values.get("client-cert"), not self._trusts(url))
        return parts._replace(netloc=host).geturl(), ServerAccess(
            authorization, tls, self._values.get("proxy")
        )

    def _words(self, key: str) -> list[str]:
        return self._values.get(key, "").split()

    def _trusts(self, url: str) -> bool:
        parts = urlsplit(url)
        return not {parts.hostname, parts.netloc.rpartition("@")[2]}.isdisjoint(self._words("trusted-host"))

    def _login(self, url: str, host: str) -> str | None:
        """The `user:password` for `url`: from the address, the nearest index on the same host, or .netrc."""
        known = sorted([*self.indexes, *self.find_links], key=lambda each: -_shared_path(each, url))
        for parts in map(urlsplit, [url, *known]):
            if parts.username is not None and parts.netloc.rpartition("@")[2] == host:
                return f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        path = os.path.expanduser(self._variables.get("NETRC") or "~/.netrc")
        try:
            entry = netrc.netrc(path).authenticators(urlsplit(url).hostname or "")
        except (OSError, ValueError, netrc.NetrcParseError):
            return None
        return f"{entry[0] or entry[1]}:{entry[2]}" if entry else None


def _read_settings(variables: dict[str, str]) -> dict[str, str]:
    """Reads pip's download settings from its config files and PIP_ variables.

    `pip config list` is not used, since recent versions do not say which of two files wins.
    """
    sections: dict[str, list[tuple[str, str]]] = {"global": [], "download": []}
    for path in _config_files(variables):
        file = configparser.RawConfigParser()
        try:
            file.read_file(StringIO(bytes_or_empty(path).decode("utf-8-sig"), newline=None))
        except (configparser.Error, ValueError) as error:
            # The error's own text quotes the line, which may hold a password.
            title = f"Cannot read pip's settings from {path} ({type(error).__name__})."
            raise PatchbayError(title, [], "Correct the file.") from None
        for name in filter(file.has_section, sections):
            sections[name] += file.items(name)
    pairs = [*sections["global"], *sections["download"]]
    pairs += [(name[4:], value) for name, value in variables.items() if name.startswith("PIP_")]
    return {key.lower().replace("_", "-").removeprefix("--"): value for key, value in pairs if value}


def _config_files(variables: dict[str, str]) -> list[str]:
    """The paths of pip's config files, as its manual lists them. Each overrides those before it."""
    named, home = variables.get("PIP_CONFIG_FILE", ""), os.path.expanduser("~")
    if named == os.devnull:
        return []
    shared = [
        f"{folder}/pip/pip.conf" for folder in (variables.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    ]
    config_home = variables.get("XDG_CONFIG_HOME") or f"{home}/.config"
    user = [] if os.path.exists(named) else [f"{home}/.pip/pip.conf", f"{config_home}/pip/pip.conf"]
    return [*shared, "/etc/pip.conf", *user, f"{sys.prefix}/pip.conf", named]


def _shared_path(one: str, other: str) -> int:
    return len(os.path.commonpath([f"/{urlsplit(url).path}" for url in (one, other)]))


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@functools.cache  # Loading the certificates costs more than a request does.
def _tls_context(bundle: str | None, client: str | None, verify: bool) -> ssl.SSLContext:
    bundle = bundle and os.path.expanduser(bundle)
    try:
        if bundle and os.path.isdir(bundle):
            context = ssl.create_default_context(capath=bundle)
        else:
            context = ssl.create_default_context(cafile=bundle)
        if client:
            context.load_cert_chain(os.path.expanduser(client), password="")  # never a prompt
    except OSError as error:
        raise PatchbayError(
            f"Cannot load the certificates that pip is set to use: {error.strerror or error}.",
            filter(None, [bundle, client]),
            "Correct `cert` or `client-cert` in pip's settings.",
        ) from error
    if not verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context
