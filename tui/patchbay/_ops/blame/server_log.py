"""Finds the tracebacks in a server's log, whatever prefixes, colours and other workers' lines surround them.

A log may repeat one traceback thousands of times. So one quick pass finds the distinct frames, and the text
around a frame is read only if someone asks about it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache

from patchbay._target.core.named_tuple import NamedTuple

MAX_FRAMES = 2000
MAX_ERRORS = 20
_MAX_PREFIX_BYTES = 400
_MAX_TRACEBACK_BYTES = 256 << 10

_ROUGH_FRAME = re.compile(rb"File [^,\n]{3,1024}(?:,[^,\n]{0,1024})??, line [^,\n]{1,40}")
_ROUGH_ERROR = re.compile(rb"Error[:\x1b\\][^\n]{0,600}")
_COLOUR = re.compile(r"(?:\x1b|\\u001[bB]|\\x1b|#033|\^\[)\[[0-9;]*[A-Za-z]")
_FRAME = re.compile(r'File "(.+?)", line (\d{1,9})\b(?:,? in ([\w<>.]+))?')
_COMPILER_ERROR = rb"(?<![\w./+-])(/[\w./+-]{3,1024})[(:](\d{1,9})(?:\)|:\d+)?: (?:fatal )?error"
_ERROR = re.compile(r"[\w.]*(?:Error|Exception|Exit|Interrupt)\b.*|[\w.]*[A-Z]\w*: .*")
# These say only that another process failed.
_ECHOES = ("root cause", "Engine core initialization failed", "EngineDeadError", "died unexpectedly")


class Frame(NamedTuple):
    path: str  # as the log has it, so perhaps a path on another machine
    line: int
    function: str | None
    position: int  # in the log


class Surroundings(NamedTuple):
    source: str | None  # the code that the log shows for the frame
    depth: int  # how many frames lie between it and the error
    error: str | None
    is_aside: bool  # in a mere warning, or in a traceback that only reports another process's failure


class ServerLog:
    def __init__(self, content: bytes) -> None:
        self._content = content
        self.errors = self._errors()  # the latest first
        self.frames = self._frames()  # each once, the latest first

    def _errors(self) -> list[str]:
        places = {match[0]: match.start() for match in _ROUGH_ERROR.finditer(self._content)}
        ordered = sorted(places.values(), reverse=True)
        errors = []
        # Both ends: the first error is often the cause of all the others.
        for position in dict.fromkeys(ordered[:MAX_ERRORS] + ordered[-MAX_ERRORS:]):
            kind = re.split(r"[^\w.]", self._prefix(position))[-1]
            rest = _plain(self._content[position : position + 1000]).partition("\n")[0].strip()
            if rest.startswith("Error: ") and kind:
                errors.append(kind + rest)
        return list(dict.fromkeys(errors))

    def _frames(self) -> list[Frame]:
        places = {match[0]: match.start() for match in _ROUGH_FRAME.finditer(self._content)}
        ordered = sorted(places.values(), reverse=True)
        frames = []
        for position in dict.fromkeys(ordered[:MAX_FRAMES] + ordered[-MAX_FRAMES:]):
            if match := _FRAME.match(_plain(self._content[position : self._line_end(position)][:1500])):
                frames.append(Frame(match[1], int(match[2]), match[3], position))
        if any(
            "ninja" in error.lower() for error in self.errors
        ):  # FlashInfer compiles kernels as it starts.
            found = {each.groups(): each.start() for each in re.finditer(_COMPILER_ERROR, self._content)}
            frames += [Frame(path.decode(), int(line), None, at) for (path, line), at in found.items()]
        return frames

    def around(self, frame: Frame) -> Surroundings:
        if not self._content.startswith(b"File ", frame.position):
            return Surroundings(None, 0, None, False)
        prefix = self._prefix(frame.position)
        depth, error = 0, None
        for line in self._lines_after(frame.position, prefix.removesuffix("  ")):
            if line.startswith("  File "):
                depth += 1
            elif line.startswith(("Traceback ", "Thread ", "Extension modules")):
                break
            elif _ERROR.match(line):
                error = line.strip()
                break
        if error is None and self._is_newest_first(frame):
            depth = -depth
        is_aside = any(word in prefix for word in ("WARNING", "INFO", "DEBUG")) or is_echo(error or "")
        return Surroundings(self.source_of(frame), depth, error, is_aside)

    def source_of(self, frame: Frame) -> str | None:
        if not self._content.startswith(b"File ", frame.position):
            return None
        lines = self._lines_after(frame.position, self._prefix(frame.position).removesuffix("  "))
        line = next((each for each in lines if each.startswith("  ") or _ERROR.match(each)), "")
        return line.strip() if line.startswith("    ") and line.strip(" ^~") else None

    def _is_newest_first(self, frame: Frame) -> bool:
        """Whether the frame is in a stack that lists the newest call first.

        The dump after a segmentation fault does, and is told by having no comma before "in".
        """
        return b"%d in " % frame.line in self._content[frame.position : self._line_end(frame.position)]

    def _lines_after(self, position: int, prefix: str) -> Iterator[str]:
        """The lines after `position` that come from the same process, without their prefix."""
        same_process = _prefix_pattern(_mask(prefix))
        limit, is_first = min(len(self._content), position + _MAX_TRACEBACK_BYTES), True
        while position < limit:
            end = min(self._line_end(position + 2000), limit)
            for line in _plain(self._content[position:end]).split("\n")[is_first:]:
                if match := same_process.match(line):
                    yield line[match.end() :].partition(" [repeated ")[0]
                elif is_first and self._is_escaped(position):
                    yield line  # A JSON record that holds the whole traceback has the prefix only once.
            position, is_first = end + 1, False

    def _is_escaped(self, position: int) -> bool:
        return self._content.startswith(b'File \\"', position)

    def _prefix(self, position: int) -> str:
        before = self._content[max(0, position - _MAX_PREFIX_BYTES) : position]
        line = before[before.rfind(b"\n") + 1 :]
        return _plain(line, self._is_escaped(position)).rpartition("\n")[2]

    def _line_end(self, position: int) -> int:
        end = self._content.find(b"\n", position, position + _MAX_TRACEBACK_BYTES)
        return end if end >= 0 else min(len(self._content), position + _MAX_TRACEBACK_BYTES)


def is_echo(error: str) -> bool:
    return any(phrase in error for phrase in _ECHOES)


def _plain(raw: bytes, is_json: bool = False) -> str:
    """Decodes log bytes, removing colours and undoing the escapes of a JSON log."""
    text = _COLOUR.sub("", raw.decode(errors="replace")).replace("\r\n", "\n").replace("\r", "\n")
    if "\\" in text and (is_json or 'File \\"' in text or '\\n"' in text):
        return re.sub(r"\\(u[0-9a-f]{4}|.)", _unescaped, text)
    return text


def _unescaped(match: re.Match[str]) -> str:
    escape = match[1]
    return chr(int(escape[1:], 16)) if escape[1:] else {"n": "\n", "r": "", "t": "\t"}.get(escape, escape)


def _mask(prefix: str) -> str:
    """Replaces the numbers in a log prefix with NUL, except those that identify the process.

    The others, such as times, change from line to line.
    """
    return re.sub(
        r"((?:pid=|ip=|rank|[TPDE]P|Worker_?|\w-(?=\d+ +\|))[\d.]+)|\d+", lambda m: m[1] or "\0", prefix
    )


@cache
def _prefix_pattern(masked: str) -> re.Pattern[str]:
    return re.compile(r"\d+".join(map(re.escape, masked.split("\0"))))
