"""Logs the edits that a Python script means to make in the packages' files, and whose anchor is not there.

A script that looks before it edits may be asking for a marker, or have another plan. So where its search
fails, a fork is told that it succeeded. If the fork then replaces that text, it was an anchor. If the script
itself does nothing that the fork does not, nothing made up for it.

It is copied into the script's system as `sitecustomize`, so it imports nothing of ours. It runs only in a
second run, whose bytes are not kept.
"""

from __future__ import annotations

import atexit
import builtins
import io
import marshal
import os
import re
import signal
import sys
import weakref
import zlib
from contextlib import suppress
from difflib import SequenceMatcher
from typing import Any, NamedTuple, NoReturn

_open, _compile, _print, _search, _subn = io.open, re.compile, print, re.search, re.subn
_PACKAGES = _compile("-packages/|vllm/")
# "Already patched, or another version" is a guess, and no plan.
_NOT_NEEDED = _compile(
    r"(?is)(?!.*\bor\b).*(?:already|upstream|optional|not (?:needed|required|applicable)|no need|unaffected)"
)
_CANNOT_BE_UNDONE = _compile(
    r"os\.(?:rmdir|link|symlink|system|exec|fork|posix_spawn|kill)|subprocess\.|shutil\.rmtree|socket\."
)
_FORK_SECONDS = 5
_MAX_FORKS = 200
_ALIKE = 0.8  # how much of their words two spellings of one anchor share


class _Course(NamedTuple):
    """What a run did."""

    deeds: set[str]  # the texts that it found, what it called needless, and each file as it left it
    sought: set[str]
    replacements: dict[str, str]  # for the anchors that it was told are there


_course = _Course(set(), set(), {})
_forks: dict[tuple[str, bool], _Course] = {}  # by the text that was sought, and the answer that it got
_latest: dict[str, str] = {}  # each file's text, as far as the script has edited it
_written: set[str] = set()
_files: weakref.WeakSet[Any] = weakref.WeakSet()
_edits: list[_Watched] = []


def _text(value: Any) -> str:
    value = getattr(value, "pattern", value)
    return bytes(value).decode(errors="replace") if isinstance(value, (bytes, bytearray)) else str(value)


def _is_library() -> bool:
    """Whether the code that called this module is no part of the script."""
    frame: Any = sys._getframe()
    while frame.f_back and frame.f_globals is globals():
        frame = frame.f_back
    return "/lib/python" in frame.f_code.co_filename


def _is_anchor(text: str) -> bool:
    # What a library does with a file is no edit, and neither is converting its white space.
    return bool(_search(r"(?<!\\)\w", text)) and not _is_library()


def _content(path: str) -> bytes | None:
    with suppress(OSError), _open(path, "rb") as file:
        return file.read()
    return None


def _ended() -> _Course:
    paths = filter(_PACKAGES.search, {*_written, *_latest})
    _course.deeds.update(f"{path} {zlib.crc32(text)}" for path in paths if (text := _content(path)))
    return _course


class _Fork:
    """A copy of the script that gets another answer to one search. It puts back the files that it writes."""

    current: _Fork | None = None

    def __init__(self, sought: str, answer: bool, report: int) -> None:
        self.sought, self.answer, self._report = sought, answer, report
        self._saved: dict[str, bytes | None] = {}
        descriptors = [file.fileno() for file in _files if not file.closed and file.seekable()]
        self._offsets = {number: os.lseek(number, 0, os.SEEK_CUR) for number in descriptors}
        for path in _written:
            self.save(path)
        for stream in range(3):
            os.dup2(os.open(os.devnull, os.O_RDWR), stream)
        signal.signal(signal.SIGALRM, lambda *_: self.end())
        signal.alarm(_FORK_SECONDS)

    def save(self, path: str) -> None:
        if path not in self._saved:
            self._saved[path] = _content(path)

    def end(self) -> NoReturn:
        _Fork.current = None
        try:
            signal.alarm(0)
            report = marshal.dumps(tuple(_ended()))
            for path, content in self._saved.items():
                if content is None and os.path.isfile(path):
                    os.unlink(path)
                elif content is not None and content != _content(path):
                    with _open(path, "wb") as file:
                        file.write(content)
            for number, offset in self._offsets.items():
                with suppress(OSError):
                    os.lseek(number, offset, os.SEEK_SET)
            with _open(self._report, "wb") as pipe:
                pipe.write(report)
        finally:
            os._exit(0)


def _forked(sought: str, answer: bool) -> bool:
    """Learns what the script would do with this answer. True in the fork, which has to give it."""
    if _Fork.current or (sought, answer) in _forks or len(_forks) >= _MAX_FORKS:
        return False
    reader, writer = os.pipe()
    if not (child := os.fork()):
        _Fork.current = _Fork(sought, answer, writer)
        return True
    os.close(writer)
    with _open(reader, "rb") as pipe:
        report = pipe.read()
    os.waitpid(child, 0)
    _forks[sought, answer] = _Course(*marshal.loads(report)) if report else _Course(set(), set(), {})
    return False


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    fork = _Fork.current
    if fork and (_CANNOT_BE_UNDONE.match(event) or (event == "os.mkdir" and not os.path.isdir(arguments[0]))):
        fork.end()
    if event in ("os.rename", "os.remove") or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
        names = [name for name in arguments[: 2 if event == "os.rename" else 1] if not isinstance(name, int)]
        for path in (os.path.abspath(os.fsdecode(name)) for name in names):
            if fork and os.path.isdir(path):
                fork.end()
            if os.path.isfile(path) or not os.path.exists(path):
                _written.add(path)
                if fork:
                    fork.save(path)


class _Watched:
    """A file's content, which remembers the edit that gave it."""

    plain: Any  # str or bytes
    path = old = new = ""
    is_idle = False
    is_heeded = False  # the script looked whether this edit fits
    is_pretended = False  # in a fork: it counts as changed by the anchor's edit
    earlier: _Watched | None = None

    def _then(self, content: Any, old: Any = "", new: Any = "", is_idle: bool = False) -> _Watched:
        later = _watched(content, self.path)
        later.earlier, later.old, later.new, later.is_idle = self, _text(old), _text(new), is_idle
        later.is_pretended = self.is_pretended
        _latest[self.path] = _text(content)
        if _is_anchor(later.old):
            _edits.append(later)
        if is_idle and _Fork.current and _Fork.current.answer and _Fork.current.sought == later.old:
            later._pretend()
        return later

    def _pretend(self) -> None:
        self.is_pretended = True
        _course.replacements[self.old] = self.new

    def _answer(self, needle: Any, is_there: bool) -> bool:
        """What the script is told of a text that it looks for."""
        sought, fork = _text(needle), _Fork.current
        if not _is_anchor(sought):
            return is_there
        _course.sought.add(sought)
        if fork:
            if fork.sought == sought and sought not in _course.replacements:
                is_there = fork.answer
            is_there = is_there or any(sought in new for new in _course.replacements.values())
        elif is_there:
            # After a miss, a check of the script's own result may accept the missed one as well.
            if any(edit.is_idle for edit in _edits) and any(sought in edit.new for edit in _edits):
                is_there = not _forked(sought, False)
        elif not (is_there := _forked(sought, True)):
            self._skipped(sought)
        if is_there:
            _course.deeds.add(sought)
        return is_there

    def _skipped(self, old: str) -> None:
        if (old, True) in _forks and (new := _forks[old, True].replacements.get(old)):
            self._then(self.plain.__getitem__(self, slice(None)), old, new, True).is_heeded = True

    def __contains__(self, needle: Any) -> bool:
        return self._answer(needle, self.plain.__contains__(self, needle))

    def count(self, needle: Any, *span: Any) -> Any:
        found = self.plain.count(self, needle, *span)
        return found if span else (found or 1) * self._answer(needle, found > 0)

    def find(self, needle: Any, *span: Any) -> Any:
        index = self.plain.find(self, needle, *span)
        if span:
            return index
        return max(index, 0) if self._answer(needle, index >= 0) else -1

    def replace(self, old: Any, new: Any, /, *count: Any, **named: Any) -> Any:
        content = self.plain.replace(self, old, new, *count, **named)
        return self._then(content, old, new, self.plain.find(self, old) < 0)

    def __getitem__(self, index: Any) -> Any:
        part = self.plain.__getitem__(self, index)
        return _watched(part, self.path) if isinstance(index, slice) else part

    def __add__(self, other: Any) -> Any:
        return self._then(self.plain.__add__(self, other))

    def __radd__(self, other: Any) -> Any:
        if not isinstance(other, self.plain):
            return NotImplemented
        return self._then(self.plain.__add__(other, self))

    def _heed(self) -> None:
        """The script has found that the last edits changed nothing."""
        edit: _Watched | None = self
        while edit is not None and edit.is_idle and not self.is_pretended:
            edit.is_heeded = True
            if _is_anchor(edit.old) and _forked(edit.old, True):
                edit._pretend()
                self.is_pretended = True
            edit = edit.earlier

    def __eq__(self, other: object) -> bool:
        if self.plain.__eq__(self, other) is not True:
            return False
        for text in (self, other):
            if isinstance(text, _Watched):
                text._heed()
        return self.is_pretended == getattr(other, "is_pretended", False)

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
    _files.add(file)
    if file.readable() and _PACKAGES.search(path := str(file.name)):
        read = file.read
        vars(file)["read"] = lambda *size: _watched(read(*size), os.path.abspath(path))
    return file


def _watched_print(*values: Any, **named: Any) -> None:
    if any(isinstance(value, str) and _NOT_NEEDED.match(value) for value in values):
        _course.deeds.add(f"needless at line {sys._getframe(1).f_lineno}")
    _print(*values, **named)


def _watched_search(pattern: Any, string: Any, flags: int = 0) -> Any:
    found = _search(getattr(pattern, "_compiled", pattern), string, flags)
    if not isinstance(string, _Watched):
        return found
    return (found or _search("", "")) if string._answer(pattern, bool(found)) else None


def _substituted(pattern: Any, repl: Any, string: Any, count: int, flags: int) -> tuple[Any, int]:
    text, found = _subn(getattr(pattern, "_compiled", pattern), repl, string, count=count, flags=flags)
    if not isinstance(string, _Watched):
        return text, found
    # Without a match there is no telling what a function or a template would have written.
    is_literal = not callable(repl) and "\\" not in _text(repl)
    return string._then(text, pattern, repl if is_literal else "", not found), found


def _watched_sub(pattern: Any, repl: Any, string: Any, count: int = 0, flags: int = 0) -> Any:
    return _substituted(pattern, repl, string, count, flags)[0]


def _watched_subn(pattern: Any, repl: Any, string: Any, count: int = 0, flags: int = 0) -> Any:
    text, found = _substituted(pattern, repl, string, count, flags)
    if isinstance(text, _Watched) and not found:
        text._heed()
        found = int(text.old in _course.replacements)
    return text, found


class _WatchedPattern:
    """Stands in for a compiled pattern, whose type allows no subclass."""

    __class__ = re.Pattern  # type: ignore[assignment]

    def __init__(self, compiled: re.Pattern[Any]) -> None:
        self._compiled = compiled

    def __getattr__(self, name: str) -> Any:
        return getattr(self._compiled, name)

    def search(self, string: Any, *span: Any, **named: Any) -> Any:
        if span or named:
            return self._compiled.search(string, *span, **named)
        return _watched_search(self, string)

    sub = _watched_sub
    subn = _watched_subn


def _watched_compile(pattern: Any, flags: int = 0) -> Any:
    compiled = _compile(pattern, flags)
    return compiled if _is_library() else _WatchedPattern(compiled)


def _has_its_result(edit: _Watched) -> bool:
    # An edit that upstream has made finds its result there already. One for another release does in the end.
    # A deletion may tidy up after an earlier run, and its text is then added again.
    texts = [_text(edit), _latest[edit.path], _text(_content(edit.path) or b"")]
    return any((edit.new or edit.old) in text for text in texts)


def _is_one_of_two(edit: _Watched) -> bool:
    """Whether the script would look for this edit's result only if another's were not there."""
    instead = {text for (_, answer), fork in _forks.items() if not answer for text in fork.sought}
    return any(text in edit.new for text in instead - _course.sought)


def _is_made_up_for(edit: _Watched) -> bool:
    """Whether a script that knew of the miss had a plan for it. What cannot be told counts as one."""
    fork = _forks.get((edit.old, True))
    if not (fork and fork.replacements.get(edit.old)) or not _course.deeds <= fork.deeds:
        return True
    used = (other.old for other in _edits if other.path == edit.path and not other.is_idle)
    return any(SequenceMatcher(None, _words(edit.old), _words(old)).ratio() >= _ALIKE for old in used)


def _words(text: str) -> list[str]:
    return re.findall(r"\w+|\S", text)


def _is_missed(edit: _Watched) -> bool:
    if not edit.is_idle or _has_its_result(edit) or _is_one_of_two(edit):
        return False
    return not (edit.is_heeded and _is_made_up_for(edit))


def _write_log() -> None:
    if _Fork.current:
        _Fork.current.end()
    _ended()
    for edit in _edits:
        with _open(f"{os.environ['PATCHBAY_STEPS']}.python", "ab", 0) as log:
            log.write(os.fsencode(f"{'-' if _is_missed(edit) else '+'}{edit.old}\0"))


if __name__ == "sitecustomize":
    # A plain function would become a method where a class keeps it, as Python 3.10's pathlib does.
    vars(builtins)["open"] = vars(io)["open"] = _watched_open.__call__  # type: ignore[operator]
    vars(builtins)["print"] = _watched_print
    vars(re).update(sub=_watched_sub, subn=_watched_subn, search=_watched_search, compile=_watched_compile)
    sys.addaudithook(_audit)
    atexit.register(_write_log)
