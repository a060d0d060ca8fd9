"""Finds the tracebacks in a server's log, whatever prefixes, colours and other workers' lines surround them.

A log may repeat one traceback thousands of times. So one quick pass finds the distinct frames, and the text
around a frame is parsed only on demand.
"""

from __future__ import annotations

import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator
from functools import cache
from typing import BinaryIO, NamedTuple, cast

from patchbay._target.core.errors import PatchbayError, UsageError
from patchbay._target.system.files import cause_of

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
_SECONDARY_ERRORS = (
    "root cause",
    "Engine core initialization failed",
    "EngineDeadError",
    "died unexpectedly",
)


class Frame(NamedTuple):
    path: str  # as the log has it, so perhaps a path on another machine
    line: int
    function: str | None
    position: int  # in the log


class FrameContext(NamedTuple):
    source: str | None  # the code that the log shows for the frame
    depth: int  # how many frames lie between it and the error
    error: str | None
    is_low_priority: bool  # in a mere warning, or in a traceback that only reports another process's failure


class ServerLog:
    def __init__(self, content: bytes) -> None:
        self._content = _in_pythons_form(content)
        self.errors = self._errors()  # the latest first
        self.frames = self._frames()  # each once, the latest first

    def _distinct(self, pattern: re.Pattern[bytes], most: int) -> list[int]:
        """Where each distinct match last occurs, the latest first.

        It keeps `most` from both ends of the log, since the first error is often the cause of the others.
        """
        places = {match[0]: match.start() for match in pattern.finditer(self._content)}
        ordered = sorted(places.values(), reverse=True)
        return list(dict.fromkeys(ordered[:most] + ordered[-most:]))

    def _errors(self) -> list[str]:
        errors = []
        for position in self._distinct(_ROUGH_ERROR, MAX_ERRORS):
            kind = re.split(r"[^\w.]", self._prefix(position))[-1]
            rest = _decode(self._content[position : position + 1000]).partition("\n")[0].strip()
            if rest.startswith("Error: ") and kind:
                errors.append(kind + rest)
        return list(dict.fromkeys(errors))

    def _frames(self) -> list[Frame]:
        frames = []
        for position in self._distinct(_ROUGH_FRAME, MAX_FRAMES):
            if match := _FRAME.match(_decode(self._content[position : self._line_end(position)][:1500])):
                frames.append(Frame(match[1], int(match[2]), match[3], position))
        # FlashInfer compiles kernels as it starts.
        if any("ninja" in error.lower() for error in self.errors):
            found = {error.groups(): error.start() for error in re.finditer(_COMPILER_ERROR, self._content)}
            frames += [Frame(path.decode(), int(line), None, at) for (path, line), at in found.items()]
        return frames

    def around(self, frame: Frame) -> FrameContext:
        """Read the rest of the frame's traceback."""
        if not self._content.startswith(b"File ", frame.position):
            return FrameContext(None, 0, None, False)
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
        is_warning = any(word in prefix for word in ("WARNING", "INFO", "DEBUG"))
        return FrameContext(self.source_of(frame), depth, error, is_warning or is_secondary(error or ""))

    def source_of(self, frame: Frame) -> str | None:
        if not self._content.startswith(b"File ", frame.position):
            return None
        lines = self._lines_after(frame.position, self._prefix(frame.position).removesuffix("  "))
        line = next((text for text in lines if text.startswith("  ") or _ERROR.match(text)), "")
        return line.strip() if line.startswith("    ") and line.strip(" ^~") else None

    def _is_newest_first(self, frame: Frame) -> bool:
        """Whether the frame is in a stack that lists the newest call first.

        The dump after a segmentation fault does. Its frames have no comma before "in".
        """
        return b"%d in " % frame.line in self._content[frame.position : self._line_end(frame.position)]

    def _lines_after(self, position: int, prefix: str) -> Iterator[str]:
        """The lines after `position` that come from the same process, without their prefix."""
        same_process = _prefix_pattern(_blank_numbers(prefix))
        limit, is_first = min(len(self._content), position + _MAX_TRACEBACK_BYTES), True
        while position < limit:
            end = min(self._line_end(position + 2000), limit)
            lines = _decode(self._content[position:end]).split("\n")
            for line in lines[1:] if is_first else lines:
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
        return _decode(line, self._is_escaped(position)).rpartition("\n")[2]

    def _line_end(self, position: int) -> int:
        end = self._content.find(b"\n", position, position + _MAX_TRACEBACK_BYTES)
        return end if end >= 0 else min(len(self._content), position + _MAX_TRACEBACK_BYTES)


# pytest, rich and IPython write a frame as PATH:LINE.

_ROUGH_OTHER_FORM = re.compile(
    rb"\.py:\d+(?::? in |, in |: ?\r?\n|: [\w.]*(?:Error|Exception)\b)|\xe2\x9d\xb1|-> \d"
)
_OTHER_FRAME = re.compile(
    r"(?P<prefix>.*?)(?:File )?(?<![^\s\]])(?P<path>[^\s\"]+\.py):(?P<line>\d{1,9})"
    r"(?:[:,]? in (?P<function>[\w<>.]+)(?:\(.*)?|:(?: (?P<error>[\w.]*(?:Error|Exception)\b.*))?)? *"
)
_MARKED_SOURCE = re.compile(r".*?(?:❱|-*>) *(\d+) [│ ]*(.*)")
_BOXED = re.compile(r"(.*?)│ (.*) │\s*")
_PYTEST_ERROR = re.compile(r"(?<!\S)E {3,}(?=[\w.]+(?::|$))")


def _in_pythons_form(content: bytes) -> bytes:
    """Rewrites the frames of other traceback formats as Python writes them, each under its log prefix."""
    if not _ROUGH_OTHER_FORM.search(content):
        return content
    result: list[str] = []
    prefix, number, source_at = "", "", 0
    for line in _unboxed(_COLOUR.sub("", content.decode(errors="replace")).split("\n")):
        frame = _OTHER_FRAME.fullmatch(line.rstrip()) if ".py:" in line and len(line) < 1500 else None
        if frame and (frame["function"] or frame["error"] or line.rstrip().endswith(":") or "File " in line):
            prefix, number = frame["prefix"], frame["line"]
            function = f", in {frame['function'].rpartition('.')[2]}" if frame["function"] else ""
            result.append(f'{prefix}  File "{frame["path"]}", line {number}{function}')
            source_at = len(result)
            if ": in " not in line:  # Its source is not on the next line, if it is shown at all.
                result += [f"{prefix}    ^", *([prefix + frame["error"]] if frame["error"] else [])]
        elif number and (marked := _MARKED_SOURCE.fullmatch(line[:1500])) and marked[1] == number:
            result[source_at : source_at + 1], number = [f"{prefix}    {marked[2].strip()}"], ""
        else:
            result.append(_PYTEST_ERROR.sub("", line, count=1) if "E  " in line else line)
    return "\n".join(result).encode()


def _unboxed(lines: list[str]) -> Iterator[str]:
    """Takes rich's box away, and joins each path that it has wrapped."""
    held = ""
    for line in lines:
        boxed = _BOXED.fullmatch(line) if "│" in line and len(line) < 1500 else None
        if not boxed:
            yield line
            continue
        text, held = held + boxed[2].rstrip(), ""
        if re.fullmatch(r"[^\s❱]*/\S*", text) and boxed[2][-1:] != " " and not re.search(r"\.py:\d", text):
            held = text
        elif re.fullmatch(r"\S+\.py:\d*(?: in)?", text):
            held = text + (" " if boxed[2].endswith(" ") or text.endswith(" in") else "")
        else:
            yield boxed[1] + re.sub(r"(\.py:\d+)in ", r"\1 in ", text)


def is_secondary(error: str) -> bool:
    return any(phrase in error for phrase in _SECONDARY_ERRORS)


def _decode(raw: bytes, is_json: bool = False) -> str:
    """Decodes log bytes, removing colours and undoing the escapes of a JSON log."""
    text = _COLOUR.sub("", raw.decode(errors="replace")).replace("\r\n", "\n").replace("\r", "\n")
    if "\\" in text and (is_json or 'File \\"' in text or '\\n"' in text):
        return re.sub(r"\\(u[0-9a-f]{4}|.)", _unescaped, text)
    return text


def _unescaped(match: re.Match[str]) -> str:
    escape = match[1]
    return chr(int(escape[1:], 16)) if escape[1:] else {"n": "\n", "r": "", "t": "\t"}.get(escape, escape)


def _blank_numbers(prefix: str) -> str:
    """Replaces the numbers in a log prefix with NUL, except those that identify the process.

    The others, such as times, change from line to line.
    """
    return re.sub(
        r"((?:pid=|ip=|rank|[TPDE]P|Worker_?|\w-(?=\d+ +\|))[\d.]+)|\d+", lambda m: m[1] or "\0", prefix
    )


@cache
def _prefix_pattern(masked: str) -> re.Pattern[str]:
    return re.compile(r"\d+".join(map(re.escape, masked.split("\0"))))


# Reads the input of `blame`: a log from a file, a pipe or pasted text, or a single PATH:LINE.

MAX_LOG_BYTES = 256 << 20
WAYS_TO_GIVE_A_LOG = "Give the server's log as a file or through a pipe, or give one place as PATH:LINE."


def load_evidence(given: str) -> ServerLog:
    """Reads a log from a file's name, a PATH:LINE, or pasted text.

    Of a file over the size limit, only the end is read.
    """
    path = os.path.expanduser(given.strip())
    if not os.path.lexists(path):
        if place := re.fullmatch(r"(\S[^\n\"]*\.\w+):(\d{1,9})(?::\d*)?", path):
            return ServerLog(os.fsencode(f'File "{place[1]}", line {place[2]}\n'))
        if "\n" in path or 'File "' in path or "Error: " in path:
            return evidence_in(given)
    try:
        with open(path, "rb") as file:  # a pipe too, for <(docker logs NAME)
            if not os.path.isfile(path):
                return evidence_from(file)
            file.seek(max(0, os.path.getsize(path) - MAX_LOG_BYTES))
            return evidence_in(file.read())
    except (OSError, ValueError) as error:
        cause = cause_of(error) if isinstance(error, OSError) else "that is not a file's name"
        raise UsageError(f"Cannot read the log {path}: {cause}.", next_step=WAYS_TO_GIVE_A_LOG) from None


def evidence_from(stream: BinaryIO) -> ServerLog:
    return evidence_in(_read_stream(stream))


def evidence_in(log: str | bytes) -> ServerLog:
    content = log.encode(errors="replace") if isinstance(log, str) else log
    if content.startswith(b"\x1f\x8b"):
        content = _decompress(content)
    if content.startswith((b"\xff\xfe", b"\xfe\xff")):  # as PowerShell's > writes it
        content = content.decode("utf-16", "replace").encode()
    if not content or content.isspace():
        raise PatchbayError(
            "The log is empty.",
            next_step="vLLM also logs to stderr, so add 2>&1 to the command that shows the log.",
        )
    return ServerLog(content)


def _read_stream(file: BinaryIO) -> bytes:
    content = file.read(MAX_LOG_BYTES + 1)
    if len(content) > MAX_LOG_BYTES:
        raise PatchbayError(
            f"The log is larger than {MAX_LOG_BYTES >> 20} MiB.", next_step="Give only its end, with tail."
        )
    return content


def _decompress(content: bytes) -> bytes:
    try:
        return _read_stream(cast(BinaryIO, gzip.GzipFile(fileobj=io.BytesIO(content))))
    except (OSError, EOFError, zlib.error) as error:
        raise PatchbayError(
            f"The log is a damaged gzip file: {error}.", next_step="Give what zcat can still read of it."
        ) from None
