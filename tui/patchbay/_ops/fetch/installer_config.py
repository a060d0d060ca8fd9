"""Reads the configuration files and variables of pip and uv."""

from __future__ import annotations

import configparser
import os
import re
import sys
from collections.abc import Iterator
from enum import Enum
from io import StringIO
from typing import Any, NamedTuple
from urllib.parse import quote

from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.text import public_url
from patchbay._target.system.files import bytes_or_empty, read_regular

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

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


def pip_settings() -> dict[str, str]:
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


class UvSettings:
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
    if is_true(os.environ.get("UV_NO_CONFIG")):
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


def uv_stored_login(url: str, user: str | None) -> Login | None:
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


def is_true(text: str | None) -> bool:
    return (text or "").lower() in ("1", "y", "yes", "t", "true", "on")


def _user_config_folder() -> str:
    return os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")


def _system_config_folders() -> list[str]:
    return (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
