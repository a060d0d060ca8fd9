"""Logs which `replace` and `sub` of a Python script match nothing in the packages' files that it reads.

It is copied into the script's system as `sitecustomize`, so it imports nothing of ours.
"""

from __future__ import annotations

import atexit
import builtins
import io
import os
import re
import sys
from contextlib import suppress
from typing import Any

_open, _compile = io.open, re.compile
_latest: dict[str, str] = {}  # each file's text, as far as the script has edited it
_edits: list[_Watched] = []


def _text(value: Any) -> str:
    return bytes(value).decode(errors="replace") if isinstance(value, (bytes, bytearray)) else str(value)


def _is_library(depth: int) -> bool:
    """Whether the code that many calls above the caller is no part of the script."""
    return "/lib/python" in sys._getframe(depth + 1).f_code.co_filename


class _Watched:
    """A file's content, which remembers the edit that gave it."""

    plain: Any  # str or bytes
    path = old = new = ""
    is_idle = False
    earlier: _Watched | None = None

    def _then(self, content: Any, old: Any = "", new: Any = "", is_idle: bool = False) -> _Watched:
        later = _watched(content, self.path)
        later.earlier, later.old, later.new, later.is_idle = self, _text(old), _text(new), is_idle
        _latest[self.path] = _text(content)
        # What a library does with the text is no edit, and neither is converting its white space.
        if re.search(r"(?<!\\)\w", later.old) and not _is_library(2):
            _edits.append(later)
        return later

    def replace(self, old: Any, new: Any, /, *count: Any, **named: Any) -> Any:
        content = self.plain.replace(self, old, new, *count, **named)
        return self._then(content, old, new, self.plain.find(self, old) < 0)

    def __add__(self, other: Any) -> Any:
        return self._then(self.plain.__add__(self, other))

    def __radd__(self, other: Any) -> Any:
        if not isinstance(other, self.plain):
            return NotImplemented
        return self._then(self.plain.__add__(other, self))

    def __eq__(self, other: object) -> bool:
        """A script that finds the text unchanged knows of the miss, and decides for itself."""
        is_same = self.plain.__eq__(self, other) is True
        for text in (self, other) if is_same else ():
            while isinstance(text, _Watched) and text.is_idle:
                text.is_idle, text = False, text.earlier
        return is_same

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return int(self.plain.__hash__(self))


class _WatchedText(_Watched, str):
    plain = str


class _WatchedBytes(_Watched, bytes):
    plain = bytes

    def decode(self, *arguments: Any, **named: Any) -> Any:
        return _watched(bytes.decode(self, *arguments, **named), self.path)


def _watched(content: Any, path: str) -> _Watched:
    watched = _WatchedText(content) if isinstance(content, str) else _WatchedBytes(content)
    watched.path = path
    return watched


def _watched_open(*arguments: Any, **named: Any) -> Any:
    file = _open(*arguments, **named)
    if file.readable() and re.search("-packages/|vllm/", path := str(file.name)):
        read = file.read
        vars(file)["read"] = lambda *size: _watched(read(*size), path)
    return file


def _watched_sub(pattern: Any, repl: Any, string: Any, count: int = 0, flags: int = 0) -> Any:
    text, found = re.subn(pattern, repl, string, count=count, flags=flags)
    if not isinstance(string, _Watched):
        return text
    return string._then(text, getattr(pattern, "pattern", pattern), repl, not found)


class _WatchedPattern:
    """Stands in for a compiled pattern, whose type allows no subclass."""

    __class__ = re.Pattern  # type: ignore[assignment]

    def __init__(self, compiled: re.Pattern[Any]) -> None:
        self._compiled = compiled

    def __getattr__(self, name: str) -> Any:
        return getattr(self._compiled, name)

    sub = _watched_sub


def _watched_compile(pattern: Any, flags: int = 0) -> Any:
    compiled = _compile(pattern, flags)
    return compiled if _is_library(1) else _WatchedPattern(compiled)


def _is_missed(edit: _Watched) -> bool:
    # An edit that upstream has made finds its result there already. One for another release does in the end.
    # A deletion may tidy up after an earlier run, and its text is then added again.
    texts = [_text(edit), _latest[edit.path]]
    with suppress(OSError), _open(edit.path, "rb") as file:
        texts.append(_text(file.read()))
    return not any((edit.new or edit.old) in text for text in texts)


def _write_log() -> None:
    for edit in _edits:
        with _open(f"{os.environ['PATCHBAY_STEPS']}.python", "ab", 0) as log:
            log.write(os.fsencode(f"{'-' if edit.is_idle and _is_missed(edit) else '+'}{edit.old}\0"))


if __name__ == "sitecustomize":
    # A plain function would become a method where a class keeps it, as Python 3.10's pathlib does.
    vars(builtins)["open"] = vars(io)["open"] = _watched_open.__call__  # type: ignore[operator]
    vars(re).update(sub=_watched_sub, compile=_watched_compile)
    atexit.register(_write_log)
