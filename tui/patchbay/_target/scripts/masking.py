"""Hides the values that a script was given, wherever it prints them."""

from __future__ import annotations

import fcntl
import json
import os
import re
import shlex
import termios
import threading
import tty
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import IO
from urllib.parse import quote, unquote

from ..core.requests import Change
from ..core.text import public_text

HIDDEN = "***"
ARGUMENTS = "ARGUMENTS"  # what --public calls them
# Shorter values, such as 1 or yes, occur all over ordinary output and are no secret.
MIN_LENGTH = 4
# A value shorter than this is hidden only as a whole word, and only if the script was given it on purpose.
MIN_DISTINCT_LENGTH = 6

NAMES_A_SECRET = re.compile(
    r"(?i)(?:TOKEN|KEYS?|PWD?|PIN|\bPAT|_PAT|SALT)(?![A-Z])|SECRET|PASS|AUTH(?!OR(?![A-Z]))|CRED|HOOK"
)
TOKEN = r"\b(?:hf|gh[pousr]|github_pat|glpat|sk|pypi|xox[a-z])[_-][\w-]{16,}"

_SWITCH = re.compile(r"(?i:true|false)|--[a-z-]+")
_WHO_AND_WHERE = ("USER", "LOGNAME", "HOSTNAME")  # They occur in paths, and every process can see them.
_WORDS = (re.compile(r"[^\s,]+"), re.compile(r"""[^\s;&|()<>`"']+"""))
# Where a password stands: in a setting, a URL's login, or USER:PASSWORD, which is not ORG/IMAGE:TAG.
_PASSWORD_PLACES = (
    re.compile(r"""=["']?([^\s&;#"']+)|://([^\s/:@]*)(?::(\S+))?@"""),
    re.compile(r"(?<![\w./-])[\w.-]+:(?!/|v?\d+\.)(?=([^\s:]+)@)?([^\s:]{6,})"),
)
_FIELD = re.compile(r"[\w./+~-]+")
_RUN = re.compile(r"[^\W_]+")
# A word or a number, as in A3B, NVFP4, bfloat16 and Qwen3ForCausalLM.
_ORDINARY = re.compile(r".{,5}|(?:[A-Z]{,16}|[a-z]{,16})\d{,8}[a-z]?|(?:[A-Z][a-z]{2,12}\d?)+[A-Z]{,3}")
_DRAIN_SECONDS = 2.0


class Mask:
    """Replaces a variable's value with `${NAME}`, and an argument with `***`. Lines stay as they are.

    `inherited` are variables that the script only happens to have. Arguments and inherited values that name
    an existing file stay readable, as do bare options.
    """

    def __init__(
        self,
        variables: Mapping[str, str],
        arguments: Sequence[str] = (),
        inherited: Mapping[str, str] | None = None,
    ) -> None:
        labels = {
            part: f"${{{name}}}"
            for name, value in (inherited or {}).items()
            for part in _parts(value)
            if len(part) >= MIN_DISTINCT_LENGTH and name not in _WHO_AND_WHERE and not os.path.exists(part)
        }
        for argument in arguments:
            labels.update((part, HIDDEN) for part in _parts(argument) if not os.path.exists(part))
        for name, value in variables.items():
            labels.update((part, f"${{{name}}}") for part in _parts(value))
        self._labels = {
            spelling: os.fsencode(label) for part, label in labels.items() for spelling in _spellings(part)
        }
        longest_first = sorted(self._labels, key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(_pattern, longest_first)) or b"(?!)")

    def text(self, text: str) -> str:
        return public_text(self.data(text.encode(errors="surrogateescape")).decode(errors="replace"))

    def data(self, data: bytes) -> bytes:
        return self._pattern.sub(lambda found: self._labels[found[0]], data)

    def settled(self, data: bytes) -> int:
        """How much of a stream's `data` can be masked now. The rest may be the start of a value."""
        end = len(data)
        for value in self._labels:
            start = data.find(value[:1], max(0, len(data) - len(value) + 1), end)
            while start >= 0 and not value.startswith(data[start:]):
                start = data.find(value[:1], start + 1, end)
            end = end if start < 0 else start
        return min([end, *(found.start() for found in self._pattern.finditer(data) if found.end() > end)])


def secrets_written(
    given: Sequence[tuple[str, str]],
    changes: Sequence[Change],
    public_names: Collection[str],
    public_texts: Sequence[bytes] = (),
) -> dict[str, str]:
    """By the name of each `given` value that is not public, the first file that would hold it."""
    public = [*public_texts, *(os.fsencode(value) for name, value in given if name in public_names)]
    return {name: paths[0] for name, value in given if (paths := files_holding(value, changes, public))}


def files_holding(value: str, changes: Sequence[Change], public: Sequence[bytes]) -> list[str]:
    """The files that get the value, or a part of it that no `public` text has. Their names count too."""
    parts = [part for part in _parts(value) if not any(os.fsencode(part) in text for text in public)]
    spellings = [spelling for part in parts for spelling in _spellings(part)]
    pattern = re.compile(b"|".join(map(_pattern, spellings)) or b"(?!)")

    def found_in(path: str, content: bytes | None) -> set[bytes]:
        name = os.fsencode(path.partition("/")[2] or path)  # A package's name is no secret.
        return set() if content is None else {*pattern.findall(name), *pattern.findall(content)}

    return [
        os.fsdecode(pattern.sub(HIDDEN.encode(), os.fsencode(path)))
        for path, before, after in changes
        if found_in(path, after) - found_in(path, before)
    ]


@contextmanager
def masked_stderr(mask: Mask, copy: IO[bytes]) -> Iterator[int]:
    """Yield a descriptor whose output goes to our stderr, masked, and as it is to `copy`.

    It is a terminal if our stderr is one.
    """
    reader, writer = os.openpty() if os.isatty(2) else os.pipe()
    if os.isatty(writer):
        tty.setraw(writer)
        fcntl.ioctl(writer, termios.TIOCSWINSZ, fcntl.ioctl(2, termios.TIOCGWINSZ, bytes(8)))
    relay = threading.Thread(target=_relay, args=(reader, mask, copy), daemon=True)
    relay.start()
    try:
        yield writer
    finally:
        os.close(writer)
        relay.join(_DRAIN_SECONDS)  # A daemon that the command started may keep its copy open.


def _relay(reader: int, mask: Mask, copy: IO[bytes]) -> None:
    pending = shown = b""
    while True:
        try:
            chunk = os.read(reader, 1 << 16)
        except OSError:  # how a terminal reports its end
            chunk = b""
        with suppress(OSError, ValueError):  # The disk is full, or a daemon writes after the end.
            os.write(copy.fileno(), chunk)
        pending += chunk
        end = mask.settled(pending) if chunk else len(pending)
        # A prompt may end like the start of a value, so that much is shown without waiting.
        ready, pending = mask.data(pending[:end]), pending[end:]
        early = pending[: MIN_LENGTH - 1]
        unshown = (ready + early).removeprefix(shown)
        shown = early
        with suppress(OSError), open(2, "wb", closefd=False) as stderr:
            stderr.write(unshown)
        if not chunk:
            os.close(reader)
            return


def _is_maskable(value: str) -> bool:
    return len(value) >= MIN_LENGTH and not _SWITCH.fullmatch(value)


def _parts(value: str) -> set[str]:
    """What a script may take out of a value.

    Its lines, long words and passwords count however they look, and any other piece if it is unusual.
    """
    words = [word for pattern in _WORDS for word in pattern.findall(value)]
    with suppress(ValueError):
        words += shlex.split(value)
    parts = {line.strip() for line in value.splitlines()}
    parts.update(word for word in words if len(word) >= MIN_DISTINCT_LENGTH)
    for text in {value, *words}:
        placed = [part for place in _PASSWORD_PLACES for groups in place.findall(text) for part in groups]
        parts.update(placed, map(unquote, placed), _unusual_pieces(text), _unusual_pieces(unquote(text)))
    return {part for part in parts if _is_maskable(part) and part.splitlines() == [part]}


def _unusual_pieces(text: str) -> Iterator[str]:
    """The pieces between any punctuation that are more than words and numbers. A path has none."""
    for field in _FIELD.findall(text):
        if not re.match(r"~?/[^/]", field) and not os.path.exists(field):
            pieces = (field, *field.split("/"), *_RUN.findall(field))
            yield from (piece for piece in pieces if not all(map(_ORDINARY.fullmatch, _RUN.findall(piece))))


def _spellings(value: str) -> set[bytes]:
    """The value as it is, and as `set -x`, `printf %q`, `export -p`, Python, JSON and a URL write it."""
    raw = os.fsencode(value)
    escaped = (
        value.replace("'", "'\\''"),
        re.sub(r"([^\w%+./:=@-])", r"\\\1", value),
        re.sub(r'([\\"$`])', r"\\\1", value),
        "".join(chr(byte) if byte < 128 else f"\\{byte:o}" for byte in raw),
        repr(value)[1:-1],
        json.dumps(value)[1:-1],
        quote(raw, safe=""),
    )
    return {raw, *map(os.fsencode, escaped)}


def _pattern(value: bytes) -> bytes:
    literal = re.escape(value)
    return literal if len(value) >= MIN_DISTINCT_LENGTH else rb"(?<![^\W_])%b(?![^\W_])" % literal
