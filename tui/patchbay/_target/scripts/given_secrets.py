"""Tells which of the values that a captured command is given, or writes, are secret.

A mod has its own text apart from its values, so each value counts. A command line is both at once.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

from ..core.requests import Change
from .masking import ARGUMENTS, MIN_DISTINCT_LENGTH, NAMES_A_SECRET, TOKEN

CREDENTIALS = "CREDENTIALS"  # what --public calls those that the command got elsewhere, as from a file

_SETTING = re.compile(r"(?s)([\w-]+)=(.*)")
_LOGIN_OPTIONS = ("-u", "--user", "-U", "--proxy-user")  # curl's, which take USER:PASSWORD
_SHELL_OPTION = re.compile(r"-[a-z]*c")
# In vLLM, a token or a key is seldom secret. These names are, whatever their value.
_CREDENTIAL = r"api[-_]?key|password|passwd|secret(?:_access)?(?:_key)?|(?:hf|auth|access)[-_]token"
_NAMES_A_CREDENTIAL = re.compile(
    rf"(?i:{_CREDENTIAL}|credential)|(?:(?<![BE]OS_|PAD_|UNK_|PER_)TOKEN|PASS|PWD?)$"
)
_READS_AS_CODE = re.compile(r"(?s)[A-Za-z]+|[\d-]+|[\w/]*[_.][\w./]*|.*[\s<(\[].*")
_NO_VALUE = re.compile(r"None|EMPTY|<.*>")
_PLACEHOLDER = re.compile(r"pass(?:word)?|[${<].*|[A-Z]+\d?(?:_[A-Z]+)+")  # in a file, for a credential
_NAME_IN_CODE = re.compile(r"(?:hf|sk|pypi)(?:[_-](?:[a-z]+|[A-Za-z\d]{1,15}))+")  # as hf_config_override_fn
# What stands between a name and its literal in code.
_ASSIGNED = r"""
    (?: ["']?\]?\ *[:=]                   # name = "…", "name": "…" or table["name"] = "…"
      | :[\w\ |.\[\]]+=                   # name: str | None = "…"
      | ["']\)\ *or                       # getenv("name") or "…"
      | ["'],\s*(?=["']\w[^\s"']*[\d-])   # getenv("name", "…"), unless that reads as one more name
    )\ *["']
"""
_SURELY_SECRET = re.compile(
    rf"""
      ://[^\s/:@]*:([^\s/@]+)@ | ://([^\s/:@]{{8,}})@  # a URL's password, or a token as its user
    | (?i:{_CREDENTIAL})                               # a header or a setting, or a literal in code
      (?:[:=]\ *(?=[\w+/=]*[\d-]) (?![\w.]*[(\[]) | {_ASSIGNED}) ([^\s"'\\,;&]{{8,}})
    | ({TOKEN})
    """,
    re.VERBOSE,
)
# It ends where code would fill in the rest, as in ?token={token}.
_QUERY_VALUE = re.compile(r"""(?<!&)[?&][\w.-]+(?<![Vv]ersion)=(?!=)([^\s&#"'`\\|$<>(){}]{6,})""")
_AFTER_SCHEME = re.compile(r"\b(?:[Bb]earer|Basic) +([\w.+/=%-]{8,})")
_HEX_KEY = re.compile(r"""(?i)(?:token|key)["']?[ :=]+["']?([\da-f]{32,})""")
_RUN = re.compile(r"(?i)[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}|[a-z\d]{16,}")
_QUOTED_RUN = re.compile(r"""(?i)(?:["']|Bearer )((?![\da-f]+["'])[a-z\d]{16,})["']""")  # hex is seldom a key
_CHECKSUM = re.compile(r"[\da-f]{40}|[\da-f]{64}|0x\w+")  # a git commit, a SHA-256 or a number
_WORD_OR_SIZE = re.compile(r"(?:[A-Z]|^)[a-z]{3,}|Int|[mnkxf](?:8|16|32|64|128|256)")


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
        if previous in _LOGIN_OPTIONS and ":" in word:
            name, value = "--password", word.partition(":")[2]
        elif setting and not _is_code(setting[1], word, argv, changes):
            name, value = setting.groups()
        else:
            is_option_value = re.fullmatch(r"--?\w[\w-]+", previous) and not word.startswith("-")
            name, value = previous if is_option_value else "", word
        if not value.startswith("$"):  # That only names another variable.
            label = name if name.isidentifier() else ARGUMENTS
            found += [(label, secret) for secret in _secrets_in(name, value)]
    # The files show a credential however it was quoted, and wherever it came from.
    text = os.fsdecode(b"\n".join(after for _, _, after in changes if after and b"\0" not in after))
    random = (run for run in _QUOTED_RUN.findall(text) if _is_random(run))
    for secret in dict.fromkeys([*_credentials_in(text), *random]):
        if not any(secret in known and known in text for _, known in found):
            found.append((ARGUMENTS if any(secret in word for word in argv) else CREDENTIALS, secret))
    return [(name, secret) for name, secret in found if not os.path.exists(secret)]


def _secrets_in(name: str, value: str) -> list[str]:
    bare = value.rstrip(",")
    is_named = _NAMES_A_CREDENTIAL.search(name) or (
        NAMES_A_SECRET.search(name) and not _READS_AS_CODE.fullmatch(bare)
    )
    if is_named and not _NO_VALUE.fullmatch(bare):
        return [value]
    return [
        *_credentials_in(value),
        *(text for text in _AFTER_SCHEME.findall(value) if not _READS_AS_CODE.fullmatch(text)),
        *filter(_is_random, _RUN.findall(value)),
    ]


def _credentials_in(text: str) -> list[str]:
    found = [*map("".join, _SURELY_SECRET.findall(text)), *_HEX_KEY.findall(text)]
    found = [one for one in found if not _NAME_IN_CODE.fullmatch(one) and not _PLACEHOLDER.fullmatch(one)]
    return found + _QUERY_VALUE.findall(text)


def _is_random(run: str) -> bool:
    """Whether letters and digits make no name, as CompressedTensorsW8A8Fp8 and m64n128k16 do."""
    is_mixed = len(re.findall(r"\d[A-Za-z]", run)) >= 2
    return is_mixed and not _CHECKSUM.fullmatch(run) and len(_WORD_OR_SIZE.sub("", run)) > len(run) * 0.6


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
