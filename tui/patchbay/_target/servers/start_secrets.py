"""The secrets that a container's start may give to its server, which cannot be asked once it is dead.

No script is parsed or run, so this errs towards too many. Never show or store what it returns.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice

from ..audit.traces import StartCommand, code_in, existing, places_of, start_scripts, words_in
from ..core.install import Install

_UNKNOWN = "\0"  # stands for what only running the script would tell
_MAX_DEPTH, _MAX_VALUES, _MAX_BYTES = 4, 50, 1 << 16
_EXPANSION = r"\$\{[^}\n]*\}|\$\([^)\n]*\)|`[^`\n]*`|\$\w+"
_QUOTED = r""""(?:\$\([^)\n]*\)|\$(?!\()|[^"$\n])*"|'[^'\n]*'|`[^`\n]*`"""
_WORD = rf"""(?:{_QUOTED}|\$\{{[^}}\n]*\}}|\$\([^)\n]*\)|[^\s,;&|<>()\[\]{{}}"'`])+"""
_WORDS = rf"""(?:[ \t,\[]*(?:\r?\n[ \t]*- +)?(?!["']?-|#){_WORD})+"""  # up to the next option
_PROSE = r" *[A-Za-z]+ +[A-Za-z]+ +[A-Za-z]"  # as in a script's help
_API_KEYS = rf"""(?m)(?:--api[-_]key["']?[=, \t]|^ *api[-_]key:|"api[-_]keys?": *)(?!{_PROSE})({_WORDS})"""
_SECRET_VARIABLE = re.compile(r"\b(?:\w+_)?(?:API_?KEYS|(?:API)?KEY|TOKEN|SECRET|PASSWORD|AUTH)\b")
_SECRET_FILE = re.compile(r"(?i)(?<![a-z])(?:api)?(?:key|token|secret|password)s?(?![a-z])")
_MIN_LENGTH = 10  # of what is only guessed to be a secret
_LONE_WORD = re.compile(rf"\s*(?![A-Z_]+=[^=])(?:[^\s/]{{{_MIN_LENGTH},512}}|[A-Za-z0-9+/]{{20,512}}=*)\s*")


def at_start(install: Install, start: StartCommand) -> list[str]:
    """Those in the container's command and variables, and in the files that these lead to."""
    texts = {path: code_in(path) for path in start_scripts(install, start)}
    # A variable before a name, or a `cd`, usually means a script's own folder or the one above.
    beside = [os.path.dirname(path) for path in texts]
    folders = {"/", start.folder, os.path.expanduser("~"), *beside, *map(os.path.dirname, beside)}
    for _ in range(2):  # A file of settings may name another.
        # No variable is filled in, since a script may set it anew. Its value is among the words.
        words = words_in("\n".join([*start.words, *start.variables.values(), *texts.values()]), {})
        folders.update(filter(os.path.isdir, _named(words, ["/"])))
        texts |= {path: code_in(path) for path in filter(_is_small_file, _named(words, folders))}
    # A script has too many ways to read a file, so any that looks like a key's counts.
    in_files = [
        word
        for path, text in texts.items()
        if _LONE_WORD.fullmatch(text) or (_SECRET_FILE.search(path) and " " not in text.strip())
        for word in text.split()[:_MAX_VALUES]
    ]
    return sorted({*in_files, *in_texts([shlex.join(start.words), *texts.values()], start.variables)})


def in_texts(texts: Sequence[str], variables: Mapping[str, str]) -> set[str]:
    """Each value of --api-key, and of a variable that is named as secrets are."""
    settings = _Settings([*texts, *variables.values()], variables)
    names = {*_SECRET_VARIABLE.findall(settings.text), *filter(_SECRET_VARIABLE.fullmatch, variables)}
    values = [*settings.matching(_API_KEYS), *settings.variable("VLLM_API_KEY")]
    values += [value for name in names for value in settings.variable(name) if len(value) >= _MIN_LENGTH]
    # A variable that follows the key may hold further options.
    parts = {part for value in values for part in value.split(_UNKNOWN)}
    return {part for part in parts if part and not re.search(r"(^|\s)--\w", part)}


def _named(words: Sequence[str], folders: Collection[str]) -> set[str]:
    return set(existing(place for word in words for place in places_of(word, folders)).values())


def _is_small_file(path: str) -> bool:
    is_kernels = path.startswith(("/proc/", "/sys/"))
    return not is_kernels and os.path.isfile(path) and os.path.getsize(path) < _MAX_BYTES


class _Settings:
    """Gives every value that a setting may have, since which lines run is not known."""

    def __init__(self, texts: Sequence[str], variables: Mapping[str, str]) -> None:
        self.text = re.sub(r"\\\r?\n", " ", "\n".join(texts)).replace('\\"', '"')
        self._variables = variables
        self._assigned: dict[tuple[str, int], list[str]] = {}

    def matching(self, pattern: str, depth: int = 0) -> list[str]:
        words = [word for found in re.findall(pattern, self.text) for word in re.findall(_WORD, found)]
        bare = dict.fromkeys(re.sub("[\"']", "", word) for word in words if word != "-")
        return [value for word in bare for value in islice(self._expanded(word, depth), _MAX_VALUES)]

    def variable(self, name: str, depth: int = 0) -> list[str]:
        if (name, depth) not in self._assigned:
            in_shell_or_python = rf"""\b{name}(?::?=| = |["']\]? *[=:,] *)({_WORD})"""
            self._assigned[name, depth] = self.matching(in_shell_or_python, depth)
        given = [self._variables[name]] if name in self._variables else []
        return given + self._assigned[name, depth]

    def _expanded(self, word: str, depth: int) -> Iterator[str]:
        found = re.search(_EXPANSION, word)
        if found is None:
            yield word
            return
        values = []
        if depth < _MAX_DEPTH and (variable := re.match(r"\$\{?(\w+)(?::?[-=]([^}]*))?", found[0])):
            values = [*self.variable(variable[1], depth + 1), *self._expanded(variable[2] or "", depth + 1)]
        for value in dict.fromkeys(filter(None, values)) or [_UNKNOWN]:
            for rest in self._expanded(word[found.end() :], depth):
                yield word[: found.start()] + value + rest
