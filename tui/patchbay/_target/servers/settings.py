"""What a container's start sets the server's API keys and cache folders to. A dead server cannot be asked.

No script is parsed or run. Its text is searched for the setting, and then for the variables in the value.
"""

from __future__ import annotations

import glob
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import islice

from ..audit.traces import StartCommand, start_texts
from ..core.install import Install
from ..discovery import vllm_processes
from ..discovery.supervisors import words_in
from ..system.files import text_or_empty

_UNKNOWN = "\0"  # stands for what only running the script would tell
_MAX_DEPTH, _MAX_VALUES = 4, 50
_EXPANSION = r"\$\{[^}\n]*\}|\$\([^)\n]*\)|`[^`\n]*`|\$\w+"
_QUOTED = r""""(?:\$\([^)\n]*\)|\$(?!\()|[^"$\n])*"|'[^'\n]*'|`[^`\n]*`"""
_WORD = rf"""(?:{_QUOTED}|\$\{{[^}}\n]*\}}|\$\([^)\n]*\)|[^\s,;&|<>()\[\]{{}}"'`])+"""
_WORDS = rf"""(?:[ \t,\[]*(?:\r?\n[ \t]*- +)?(?!["']?-|#){_WORD})+"""  # up to the next option
_API_KEYS = rf"""(?m)(?:--api[-_]key["']?[=, \t]|^api[-_]key:)({_WORDS})"""
_CONFIG = rf"""--config["']?[=, \t]+({_WORD})"""
_CACHE_DIR = rf"""\bcache[-_]dir["']?[=:, \t]+({_WORD})"""


def api_keys(install: Install, start: StartCommand) -> list[str]:
    """Never show or store them."""
    return keys_in(start_texts(install, start), start)


def keys_in(texts: list[str], start: StartCommand) -> list[str]:
    settings = _Settings(texts, start)
    values = [*settings.matching(_API_KEYS), *settings.variable("VLLM_API_KEY")]
    return sorted({part for value in values for part in value.split(_UNKNOWN) if part})


def cache_folders(install: Install, start: StartCommand, mounts: Sequence[str]) -> list[str]:
    """Each VLLM_CACHE_ROOT and `cache_dir` that the start, or a server that is up, names."""
    live = [shlex.join(words_in(process.pid, "cmdline")) for process in vllm_processes.serving(install)]
    settings = _Settings([*start_texts(install, start), *live], start)
    values = [*settings.matching(_CACHE_DIR), *settings.variable("VLLM_CACHE_ROOT")]
    values += [f"{folder}/vllm" for folder in settings.variable("XDG_CACHE_HOME")]
    # A folder that the script works out matters only if it is in a mount.
    values += [
        mount + rest
        for value in values
        if value.startswith(_UNKNOWN)
        for mount in mounts
        for rest in (value[1:], f"/{value}")
    ]
    paths = [settings.path(value) for value in values if value and not value.startswith(_UNKNOWN)]
    return [found for path in paths for found in glob.glob(glob.escape(path).replace(_UNKNOWN, "*"))]


class _Settings:
    """Gives every value that a setting may have, since which lines run is not known."""

    def __init__(self, texts: list[str], start: StartCommand) -> None:
        self._start = start
        self._text = re.sub(r"\\\r?\n", " ", "\n".join([shlex.join(start.words), *texts])).replace('\\"', '"')
        self._text = "\n".join([self._text, *map(self._read, self.matching(_CONFIG))])

    def matching(self, pattern: str, depth: int = 0) -> list[str]:
        words = [word for found in re.findall(pattern, self._text) for word in re.findall(_WORD, found)]
        bare = dict.fromkeys(re.sub("[\"']", "", word) for word in words if word != "-")
        return [value for word in bare for value in islice(self._expanded(word, depth), _MAX_VALUES)]

    def variable(self, name: str, depth: int = 0) -> list[str]:
        given = [self._start.variables[name]] if name in self._start.variables else []
        if name == "HOME":
            given.append(os.path.expanduser("~"))
        # As a shell sets it, or Python.
        return given + self.matching(rf"""\b{name}(?::?=|["']\]? *[=:,] *)({_WORD})""", depth)

    def path(self, value: str) -> str:
        return os.path.join(self._start.folder, os.path.expanduser(value))

    def _expanded(self, word: str, depth: int) -> Iterator[str]:
        found = re.search(_EXPANSION, word)
        if found is None:
            yield word
            return
        values = self._meanings(found[0], depth + 1) if depth < _MAX_DEPTH else []
        for value in dict.fromkeys(values or [_UNKNOWN]):
            for rest in self._expanded(word[found.end() :], depth):
                yield word[: found.start()] + value + rest

    def _meanings(self, expansion: str, depth: int) -> list[str]:
        if file := re.match(r"(?:\$\(|`)\s*(?:cat\s|[^<]*<)\s*([^\s|)`]+)", expansion):
            return [text for path in self._expanded(file[1], depth) if (text := self._read(path).strip())]
        if variable := re.match(r"\$\{?(\w+)(?::?[-=]([^}]*))?", expansion):
            default = list(self._expanded(variable[2], depth)) if variable[2] else []
            return self.variable(variable[1], depth) + default
        return []

    def _read(self, path: str) -> str:
        return "" if _UNKNOWN in path else text_or_empty(self.path(path))
