"""Logs which `replace` and `re.sub` of a Python script match nothing in the packages' files that it reads.

It is copied into the script's system as `sitecustomize`, so it imports nothing of ours.
"""

from __future__ import annotations

import atexit
import builtins
import io
import os
import re
import sys
from typing import Any

_open = io.open
_latest: dict[str, str] = {}  # each file's text, as far as the script has edited it
_edits: list[Source] = []


class Source(str):
    """A file's text, which remembers the edit that gave it."""

    path = old = new = ""
    is_idle = False
    earlier: Source | None = None

    def _then(self, text: str, old: str = "", new: str = "", is_idle: bool = False) -> Source:
        later = Source(text)
        later.path, later.earlier, later.old, later.new, later.is_idle = self.path, self, old, new, is_idle
        _latest[self.path] = text
        # What a library does with the text is no edit, and neither is converting its white space.
        if re.search(r"(?<!\\)\w", old) and "/lib/python" not in sys._getframe(2).f_code.co_filename:
            _edits.append(later)
        return later

    def replace(self, old: str, new: str, /, *count: Any, **named: Any) -> Source:
        return self._then(str.replace(self, old, new, *count, **named), old, new, old not in self)

    def __add__(self, other: str) -> Source:
        return self._then(str.__add__(self, other))

    def __radd__(self, other: str) -> Source:
        return self._then(str.__add__(other, self))

    def __eq__(self, other: object) -> bool:
        """A script that finds the text unchanged knows of the miss, and decides for itself."""
        is_same = str.__eq__(self, other) is True
        for text in (self, other) if is_same else ():
            while isinstance(text, Source) and text.is_idle:
                text.is_idle, text = False, text.earlier
        return is_same

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


def _watched_open(*arguments: Any, **named: Any) -> Any:
    file = _open(*arguments, **named)
    if (
        isinstance(file, io.TextIOWrapper)
        and file.readable()
        and re.search("-packages/|vllm/", str(file.name))
    ):
        read, path = file.read, str(file.name)

        def watched_read(*size: int) -> Source:
            text = Source(read(*size))
            text.path = path
            return text

        vars(file)["read"] = watched_read
    return file


def _watched_sub(pattern: Any, repl: Any, string: Any, count: int = 0, flags: int = 0) -> Any:
    text, found = re.subn(pattern, repl, string, count=count, flags=flags)
    if not isinstance(string, Source):
        return text
    return string._then(text, getattr(pattern, "pattern", pattern), str(repl), not found)


def _write_log() -> None:
    for edit in _edits:
        # An edit for another release, or one that upstream has made, finds its result there in the end.
        # A deletion may tidy up after an earlier run, and its text is then added again.
        missed = edit.is_idle and (edit.new or edit.old) not in _latest[edit.path]
        with _open(f"{os.environ['PATCHBAY_STEPS']}.python", "ab", 0) as log:
            log.write(os.fsencode(f"{'-' if missed else '+'}{edit.old}\0"))


if __name__ == "sitecustomize":
    # A plain function would become a method where a class keeps it, as Python 3.10's pathlib does.
    vars(builtins)["open"] = vars(io)["open"] = _watched_open.__call__  # type: ignore[operator]
    vars(re)["sub"] = _watched_sub
    atexit.register(_write_log)
