"""The indexes, logins and certificates that the operator has set up for pip or uv."""

from __future__ import annotations

import ast
import base64
import functools
import importlib.util
import ipaddress
import netrc
import os
import re
import ssl
import sys
from collections.abc import Callable
from urllib.parse import unquote, urlsplit

from patchbay._ops.fetch.http_client import Access
from patchbay._ops.fetch.uv_index import as_pip_variables
from patchbay._target.core.errors import PatchbayError
from patchbay._target.system import subprocesses

DEFAULT_INDEX = "https://pypi.org/simple"
PIP_SECONDS = 60
# Settings about what may be installed, which would stop a release from being looked at.
_LIFTED = {
    "PIP_CONSTRAINT": os.devnull,
    "PIP_REQUIREMENT": os.devnull,
    "PIP_REQUIRE_HASHES": "0",
    "PIP_REQUIRE_VIRTUALENV": "0",
    "PIP_QUIET": "0",
}
_SECTIONS = ("global", "download", ":env:")  # each overrides those before it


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
    """As pip itself reports them, so that its files count just as they do for `pip download`."""

    def __init__(self, variables: dict[str, str], tick: Callable[[], None]) -> None:
        self._variables = variables
        command = [*pip_command(), "config", "list"]
        status, output, complaint = subprocesses.run(command, PIP_SECONDS, environment=variables, tick=tick)
        said = output.decode(errors="replace")
        if status != 0:
            lines = (said + complaint.decode(errors="replace")).splitlines()
            raise PatchbayError("Cannot read pip's settings.", lines[-3:], "Correct the file that pip names.")
        rows = re.findall(r"""(?m)^([^.\s]+)\.([\w-]+)=(['"].*['"])$""", said)
        self._values: dict[str, str] = {
            key: value
            for wanted in _SECTIONS
            for section, key, text in rows
            if section == wanted and (value := ast.literal_eval(text))
        }
        self.find_links = self._words("find-links")
        indexes = [self._values.get("index-url", DEFAULT_INDEX), *self._words("extra-index-url")]
        no_index = self._values.get("no-index", "").lower() in ("1", "y", "yes", "t", "true", "on")
        self.indexes = [] if no_index else indexes

    def allows(self, url: str) -> bool:
        """Like pip: plain http only on this machine, or to a host that is marked as trusted."""
        parts = urlsplit(url)
        return parts.scheme == "https" or _is_loopback(parts.hostname or "") or self._trusts(url)

    def access(self, url: str) -> tuple[str, Access]:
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
        return parts._replace(netloc=host).geturl(), Access(authorization, tls, self._values.get("proxy"))

    def _words(self, key: str) -> list[str]:
        return self._values.get(key, "").split()

    def _trusts(self, url: str) -> bool:
        parts = urlsplit(url)
        return not {parts.hostname, parts.netloc.rpartition("@")[2]}.isdisjoint(self._words("trusted-host"))

    def _login(self, url: str, host: str) -> str | None:
        """From the address, else from the nearest index on the same host, else from .netrc."""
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
