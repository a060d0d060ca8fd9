"""Tells which of the values that a captured command is given are secret.

A mod has its own text apart from its values, so each value counts. A command line is both at once.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

from ..core.requests import Change
from .masking import ARGUMENTS, MIN_DISTINCT_LENGTH, NAMES_A_SECRET, TOKEN

_SETTING = re.compile(r"(?s)([\w-]+)=(.*)")
_SHELL_OPTION = re.compile(r"-[a-z]*c")
_IN_A_TEXT = re.compile(
    rf"""
      ://[^\s/:@]*:([^\s/@]+)@ | ://([^\s/:@]{{8,}})@  # a URL's password, or a token as its user
    | [?&][\w.-]+=([^\s&#"'\\]{{8,}})                  # a value in its query
    | (?i:\bbearer)\ +([\w.+/=-]{{8,}})
    | (?i:api[-_]?key|password|secret|(?:hf|auth|access)[-_]token)  # a header, or a literal in code
      (?::\ *(?=\S*\d) | ["']?\ *[:=]\ *["']) ([\w.+/=-]{{8,}})
    | ({TOKEN})
    """,
    re.VERBOSE,
)
_NAME_IN_CODE = re.compile(r"(?:hf|sk|pypi)(?:_[a-z][a-z\d]{0,15})+|\$.*")  # as hf_config_override_fn
# A whole word that is no name: a long run of letters, with digits strewn among them. A git commit is not.
_RANDOM = re.compile(r"(?![\da-f]{40}\Z)(?=.*[^\W_]{16})(?=(?:.*?\d[A-Za-z]){3})[\w+=-]{16,512}")


def given_secrets(
    argv: Sequence[str], inherited: Mapping[str, str], changes: Sequence[Change]
) -> list[tuple[str, str]]:
    """Each secret, after the name that --public knows it by."""
    found = [
        (name, secret)
        for name, value in inherited.items()
        for secret in _secrets_in(name, value)
        if len(secret) >= MIN_DISTINCT_LENGTH
    ]
    words = list(_words(argv))
    for previous, word in zip(["", *words], words):
        setting = _SETTING.fullmatch(word)
        if setting and not _is_code(setting[1], word, argv, changes):
            name, value = setting.groups()
        else:
            is_option_value = re.fullmatch(r"--[\w-]+", previous) and not word.startswith("-")
            name, value = previous if is_option_value else "", word
        if not value.startswith("$"):  # That only names another variable.
            secrets = [value] if _RANDOM.fullmatch(value[:513]) else _secrets_in(name, value)
            found += [(name if name.isidentifier() else ARGUMENTS, secret) for secret in secrets]
    return [(name, secret) for name, secret in found if not os.path.exists(secret)]


def _secrets_in(name: str, value: str) -> list[str]:
    if NAMES_A_SECRET.search(name):
        return [value]
    found = map("".join, _IN_A_TEXT.findall(value))
    return [text for text in found if not _NAME_IN_CODE.fullmatch(text)]


def _is_code(name: str, setting: str, argv: Sequence[str], changes: Sequence[Change]) -> bool:
    """Whether a word such as key=len is text that the command writes, and no variable."""
    is_read = any(re.search(rf"\$\{{?{name}\b", word) for word in argv)
    is_written = any(os.fsencode(setting) in (change.after or b"") for change in changes)
    return name.isidentifier() and not name.isupper() and is_written and not is_read


def _words(argv: Sequence[str]) -> Iterator[str]:
    """The words of a command line, with those of a script after -c in its place."""
    for previous, word in zip(["", *argv], argv):
        if not _SHELL_OPTION.fullmatch(previous):
            yield word
            continue
        lexer = shlex.shlex(word, posix=True, punctuation_chars=True)
        lexer.whitespace_split, lexer.commenters = True, ""
        try:
            inner = list(lexer)
        except ValueError:  # A comment or a here-document may hold a lone quote.
            inner = [part.strip("'\"") for part in re.split(r"[\s;&|()<>]+", word)]
        yield from _words(inner)
