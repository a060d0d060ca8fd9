"""A saved diff, as a list of changes to files. Paths stay as they were written."""

from __future__ import annotations

import re
from typing import NamedTuple

from patchbay._diffs.hunk_parser import MalformedError, read_context, read_unified, starts_file
from patchbay._diffs.unwrap import plain_lines
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.hunks import Hunk

MAX_DIFF_BYTES = 64 * 1024 * 1024
MAX_LINES = 2_000_000
MAX_NAME_BYTES = 8192
MAX_FILES = 20_000
MAX_HUNKS_PER_FILE = 5_000

_TIMESTAMP = r" +(?:\d{4}-\d\d-\d\d[ T]\d\d:\d\d|\w{3} \w{3} [ \d]\d \d\d:\d\d).*"
_EPOCH = ("1970-01-01", "1969-12-31", "Thu Jan  1 00:00:00 1970")
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_OPENINGS = (b"diff --git ", b"--- ", b"*** ", b"@@", b"Binary files ")
_STARS = b"*" * 15


class FileDiff(NamedTuple):
    old: str | None  # None: the file is new
    new: str | None  # None: the file is deleted
    hunks: tuple[Hunk, ...]
    how: str = ""  # "rename", "copy", "uncopy", or what no hunk can say: "binary", "link", "mode"
    miscounted: bool = False


def parse(saved: bytes, origin: str, reverse: bool = False) -> list[FileDiff]:
    """In the order to apply them. A file comes once for each commit that touches it."""
    if len(saved) > MAX_DIFF_BYTES:
        raise PatchbayError(f"{origin} is larger than {MAX_DIFF_BYTES >> 20} MiB, the limit for a diff.")
    if saved.count(b"\n") > MAX_LINES:
        raise PatchbayError(f"{origin} has more than {MAX_LINES:,} lines, the limit for a diff.")
    try:
        files = _Reader(plain_lines(saved), reverse).files()
    except MalformedError as error:
        raise PatchbayError(f"{origin}, {error}.", next_step="Correct it, or save the diff again.") from None
    if not files:
        is_page = saved.lstrip()[:15].lower().startswith((b"<!doctype", b"<html"))
        raise PatchbayError(
            f"{origin} is a web page, not a diff." if is_page else f"{origin} holds no diff.",
            next_step="Give the output of `git diff`, `git format-patch` or `diff -u`.",
        )
    if reverse:
        opposite = {"copy": "uncopy"}
        files = [
            file._replace(old=file.new, new=file.old, how=opposite.get(file.how, file.how))
            for file in reversed(files)
        ]
    return files


class _Reader:
    def __init__(self, lines: list[bytes], reverse: bool) -> None:
        self.lines = lines
        self.reverse = reverse
        self.at = 0

    def files(self) -> list[FileDiff]:
        files: list[FileDiff] = []
        while self.at < len(self.lines):
            line = self.lines[self.at]
            if not line.startswith(_OPENINGS):
                self.at += 1
            elif line.startswith(b"diff --git "):
                files += self._git_file()
            elif self._at_names():
                files.append(self._with_hunks(FileDiff(*self._names(), ())))
            elif line.startswith(b"@@ -") or line == b"@@":
                if not files:
                    raise MalformedError(self.at, "this hunk has no `---` and `+++` lines to name its file")
                files[-1] = self._with_hunks(files[-1])
            elif line.startswith(b"Binary files ") and b" and " in line and line.endswith(b" differ"):
                old, _, new = _text(line[13:-7]).partition(" and ")
                files.append(FileDiff(old, new, (), "binary"))
                self.at += 1
            else:
                self.at += 1
            if files and max(len(files[-1].old or ""), len(files[-1].new or "")) > MAX_NAME_BYTES:
                raise MalformedError(self.at - 1, f"a file's name is longer than {MAX_NAME_BYTES:,} bytes")
            if len(files) > MAX_FILES:
                raise MalformedError(self.at - 1, f"a diff may change at most {MAX_FILES:,} files")
        return files

    def _line(self, ahead: int = 0) -> bytes:
        return self.lines[self.at + ahead] if self.at + ahead < len(self.lines) else b""

    def _at_names(self) -> bool:
        if self._line().startswith(b"*** "):
            return self._line(1).startswith(b"--- ") and self._line(2).startswith(_STARS)
        if self._line().startswith(b"--- ") and self._line(1).startswith(b"+++ "):
            if not starts_file(self.lines, self.at) and not self._line(3).startswith(b"@@"):
                raise MalformedError(self.at, "no hunk follows these file names")
            return True
        return False

    def _names(self) -> tuple[str | None, str | None]:
        old, new = _name(self._line()), _name(self._line(1))
        if old is None and new is None:  # some builds date every file to 1970
            old, new = _name(self._line(), dated=False), _name(self._line(1), dated=False)
        if old is None and new is None:
            raise MalformedError(self.at, "neither side names a file")
        self.at += 2
        return old, new

    def _git_file(self) -> list[FileDiff]:
        first = self.at
        old: str | None
        new: str | None
        old, new = _git_names(_text(self._line()[11:]))
        how = ""
        self.at += 1
        while True:
            line = self._line()
            if line.startswith((b"rename from ", b"copy from ")):
                how, _, name = _text(line).split(" ", 2)
                old = "a/" + _unquoted(name)
            elif line.startswith((b"rename to ", b"copy to ")):
                new = "b/" + _unquoted(_text(line).split(" ", 2)[2])
            elif line.startswith(b"new file mode"):
                old = None
            elif line.startswith(b"deleted file mode"):
                new = None
            elif line.startswith((b"old mode ", b"new mode ")):
                how = how or "mode"
            elif line.startswith((b"Binary files ", b"GIT binary patch")):
                how = "binary"
            elif not line.startswith((b"index ", b"similarity ", b"dissimilarity ")):
                break
            if line.endswith((b" 120000", b" 160000")):
                how = "link"
            self.at += 1
        if self._at_names():
            named = self._names()
            if how not in ("rename", "copy"):
                old, new = old and named[0], new and named[1]
        if not old and not new:
            raise MalformedError(first, "neither side names a file")
        file = self._with_hunks(FileDiff(old, new, (), how))
        if file.hunks and how == "mode":
            return [file._replace(how="")]
        if not file.hunks and not how and old and new:
            if self.at > first + 1:
                raise MalformedError(first, "this file has no hunk, so the diff was probably cut short")
            return []
        return [file]

    def _with_hunks(self, file: FileDiff) -> FileDiff:
        hunks, miscounted = list(file.hunks), file.miscounted
        while True:
            while self.at < len(self.lines) and not self._line().strip():
                self.at += 1
            if not self._line().startswith((b"@@", _STARS)):
                break
            is_unified = self._line().startswith(b"@@")
            if not is_unified and not self._line(1).startswith(b"*** "):
                break
            if len(hunks) == MAX_HUNKS_PER_FILE:
                raise MalformedError(self.at, f"one file may have at most {MAX_HUNKS_PER_FILE:,} hunks")
            body = (read_unified if is_unified else read_context)(self.lines, self.at, self.reverse)
            if body.hunk.old != body.hunk.new:
                hunks.append(body.hunk)
            self.at, miscounted = body.end, miscounted or body.miscounted
        return FileDiff(file.old, file.new, tuple(hunks), file.how, miscounted)


def _text(line: bytes) -> str:
    return line.decode(errors="replace")


def _name(line: bytes, dated: bool = True) -> str | None:
    """The path of a `---` or `+++` line; None where it stands for no file."""
    name, _, date = _text(line[4:]).strip().partition("\t")
    if " " in name and (stamp := re.search(_TIMESTAMP, " ".join(name.split()))):
        name, date = stamp.string[: stamp.start()], stamp[0].strip()
    if name == "/dev/null" or (dated and date.startswith(_EPOCH)):
        return None
    return _unquoted(name.rstrip()) or None


def _git_names(both: str) -> tuple[str, str]:
    if both.startswith('"') and (quoted := re.match(_QUOTED, both)):
        return _unquoted(quoted[0]), _unquoted(both[quoted.end() + 1 :])
    middle = len(both) // 2
    if both[middle : middle + 1] == " ":  # the same name twice, which may hold spaces
        return both[:middle], both[middle + 1 :]
    old, _, new = both.partition(" ")
    return old, _unquoted(new)


def _unquoted(name: str) -> str:
    """git writes unusual names as C strings."""
    if len(name) < 2 or name[0] != '"' or name[-1] != '"':
        return name

    def unescaped(escape: re.Match[bytes]) -> bytes:
        if len(escape[1]) == 3:
            return bytes([int(escape[1], 8)])
        return escape[1] if escape[1] in b'"\\' else escape[0]

    return _text(re.sub(rb"\\([0-3][0-7]{2}|.)", unescaped, name[1:-1].encode()))
