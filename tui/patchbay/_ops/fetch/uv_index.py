"""Translates the package indexes that the operator set up for uv into pip's variables."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlsplit

from patchbay._target.core.errors import PatchbayError
from patchbay._target.system.safe_reads import read_regular

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def as_pip_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """The PIP_ variables that make pip use uv's indexes. Empty if PIP_INDEX_URL or PIP_NO_INDEX is set."""
    if environ.get("PIP_INDEX_URL") or environ.get("PIP_NO_INDEX"):
        return {}
    sources = _Indexes(environ)
    sources.read_variables()
    for path in _config_files(environ):
        sources.read_file(path)
    variables = {"PIP_INDEX_URL": sources.defaults[0]} if sources.defaults else {}
    named = [*sources.defaults[:1], *sources.extras, *sources.links]
    # uv takes a plain http index as it is; pip passes over one unless its host is named.
    plain = [urlsplit(url).netloc.rpartition("@")[2] for url in named if url.startswith("http://")]
    lists = {
        "PIP_EXTRA_INDEX_URL": sources.extras,
        "PIP_FIND_LINKS": sources.links,
        "PIP_TRUSTED_HOST": plain,
    }
    for name, values in lists.items():
        if values:
            variables[name] = " ".join([*environ.get(name, "").split(), *values])
    if sources.no_index:
        variables["PIP_NO_INDEX"] = "1"
    if named and environ.get("SSL_CERT_FILE") and not environ.get("PIP_CERT"):
        variables["PIP_CERT"] = environ["SSL_CERT_FILE"]
    return variables


def _config_files(environ: Mapping[str, str]) -> list[str]:
    """The config files that `uv tool` reads, highest priority first. It ignores a project's own."""
    if environ.get("UV_CONFIG_FILE"):
        return [environ["UV_CONFIG_FILE"]]
    if environ.get("UV_NO_CONFIG", "").lower() in ("1", "true", "yes", "on"):
        return []
    user = environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    system = [*(environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"), "/etc"]
    found: list[str] = []
    for folders in ([user], system):
        found += [path for folder in folders if os.path.isfile(path := f"{folder}/uv/uv.toml")][:1]
    return found


class _Indexes:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self.environ = environ
        self.defaults: list[str] = []
        self.extras: list[str] = []
        self.links: list[str] = []
        self.no_index = False

    def read_variables(self) -> None:
        for variable, found in [
            ("UV_DEFAULT_INDEX", self.defaults),
            ("UV_INDEX_URL", self.defaults),
            ("UV_INDEX", self.extras),
            ("UV_EXTRA_INDEX_URL", self.extras),
        ]:
            for entry in self.environ.get(variable, "").split():
                named = re.fullmatch(r"([\w.-]+)=(.+)", entry)
                name, url = named.groups() if named else ("", entry)
                try:
                    found.append(self._address(url, name))
                except ValueError as error:
                    raise PatchbayError(f"{variable} is not an address.", [], "Correct it.") from error
        links = self.environ.get("UV_FIND_LINKS", "").split(",")
        self.links += [self._address(link) for link in links if link]

    def read_file(self, path: str) -> None:
        try:
            settings = tomllib.loads(read_regular(path).decode())
            folder = os.path.dirname(path)
            self._read_table(settings, folder)
            self._read_table(settings.get("pip", {}), folder)
        except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
            raise PatchbayError(
                f"Cannot read the package index from {path}.",
                [f"{type(error).__name__}: {error}"],
                "Correct the file, or name the index in PIP_INDEX_URL.",
            ) from error

    def _read_table(self, table: dict[str, Any], folder: str) -> None:
        for index in table.get("index", []):
            if not index.get("explicit"):
                usual = self.defaults if index.get("default") else self.extras
                found = self.links if index.get("format") == "flat" else usual
                found.append(self._address(index["url"], index.get("name", ""), folder))
        if "index-url" in table:
            self.defaults.append(self._address(table["index-url"], folder=folder))
        self.extras += [self._address(url, folder=folder) for url in table.get("extra-index-url", [])]
        self.links += [self._address(url, folder=folder) for url in table.get("find-links", [])]
        self.no_index |= table.get("no-index") is True

    def _address(self, url: str, name: str = "", folder: str = "") -> str:
        if "://" not in url:
            return "file://" + quote(os.path.abspath(os.path.join(folder, url)))
        parts = urlsplit(url)
        prefix = "UV_INDEX_" + re.sub(r"\W", "_", name).upper()
        login = [quote(self.environ.get(f"{prefix}_{key}", ""), safe="") for key in ("USERNAME", "PASSWORD")]
        if not any(login) or "@" in parts.netloc:
            return url
        return parts._replace(netloc=f"{':'.join(login)}@{parts.netloc}").geturl()
