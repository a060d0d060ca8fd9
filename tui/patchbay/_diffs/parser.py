"""Reads a saved diff into a list of changes to files. It knows no environment, so paths are not resolved."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import datetime
from email import message_from_bytes

from patchbay._diffs import file_diff
from patchbay._diffs.commit_order import Section, is_newest_first, net_changes, one_after_another
from patchbay._diffs.file_diff import FileDiff, Labels, Side, git_names, side_of, text_of, unquoted
from patchbay._diffs.hunk_parser import MalformedError, read_context, read_unified, starts_file
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.hunks import BOM

# Of `git log --date=` default, local, rfc, iso and iso-strict.
_DATE_LAYOUTS = (
    "%a %b %d %H:%M:%S %Y %z",
    "%a %b %d %H:%M:%S %Y",
    "%a, %d %b %Y %H:%M:%S %z",
    "%Y-%m-%d %H:%M:%S %z",
    "%Y-%m-%dT%H:%M:%S%z",
)

_MAIL_START = rb"From \S+ +\w{3} \w{3} [ \d]\d "
# What git, Mercurial and quilt put above each commit.
COMMIT_HEADER = _MAIL_START + rb"|commit [0-9a-f]{7,}\b|Subject: |# HG changeset patch"

_FIRST_HUNK = rb"(?m)^([^\n]{1,40}?)(?:\+\+\+ [^\n]*\n\1@@|--- [^\n]*\n\1\*{15}|diff --git [^\n]*\n\1[a-z]+ )"
_COLOUR = rb"\x1b\[[0-9;]*m"
_ENCODED_MAIL = rb"(?mi)^Content-Transfer-Encoding: *(?:quoted-printable|base64)"
_SUMMARY_END = rb"(?m)^ [^\n|]+\|[^\n]*\n \d+ files? changed"
# Only the rows, or only the total, right below the line that ends the message.
_SHORT_SUMMARY = rb"\n---\n(?:(?: \S[^\n|]*\| +\d+ [-+]*\n)+| \d+ files? changed[^\n]*\n)\n+diff "
_COVER_LETTER = rb"Subject: \[[^\]\n]* 0+/\d+\]"


def unwrapped(saved: bytes) -> tuple[list[bytes], list[str]]:
    """Returns the diff's lines without line feeds, and the files of any diff that its message quotes."""
    text = _as_utf8(saved)
    if b"\n" not in text:
        text = text.replace(b"\r", b"\n")
    if b"\x1b[" in text and re.search(rb"(?m)^[^\n]{0,40}\x1b\[[0-9;]*m(?:@@|diff --git )", text):
        text = re.sub(_COLOUR, b"", text)
    if _is_encoded_mail(text):
        text = _mail_bodies(text)
    quoted: list[str] = []
    is_plain = b"\n@@" in text or b"\ndiff --git " in text or text.startswith(b"diff --git ")
    if not is_plain and (indented := re.search(_FIRST_HUNK, text)):
        indent = indented[1]
        inner = b"\n".join(
            b"" if line == indent.rstrip() else line.removeprefix(indent) for line in text.split(b"\n")
        )
        if _is_quoted(text[: indented.start()], indent):
            return [], _files_in(inner)
        text = inner
    # A carriage return on a line of the diff's own is the editor's; on the others alone, it is the file's.
    if b"\r" in text and re.search(rb"(?m)^(?:\+\+\+ |diff --git |\*{15})[^\n]*\r$", text):
        text = text.replace(b"\r\n", b"\n").removesuffix(b"\r")
    if b"Subject: " in text:
        text, quoted = _without_messages(text)
    return text.removesuffix(b"\n").split(b"\n"), quoted


def _as_utf8(saved: bytes) -> bytes:
    """Converts UTF-16, which PowerShell's `>` writes, to UTF-8, and drops any BOM."""
    if saved.startswith((b"\xff\xfe", b"\xfe\xff")):
        return saved.decode("utf-16", errors="replace").encode()
    return saved.removeprefix(BOM)


def _is_encoded_mail(text: bytes) -> bool:
    headers = text if re.match(_MAIL_START, text) else text.partition(b"\n@@")[0]
    return b"ncoding:" in headers and bool(re.search(_ENCODED_MAIL, headers))


def _mail_bodies(mailbox: bytes) -> bytes:
    bodies = []
    for mail in re.split(rb"(?m)^" + _MAIL_START + rb"[^\n]*\n", mailbox):
        try:
            parts = [part.get_payload(decode=True) for part in message_from_bytes(mail).walk()]
        except RecursionError:
            return mailbox
        bodies += [b"Subject: ", *(part for part in parts if isinstance(part, bytes))]
    return b"\n".join(bodies)


def _is_quoted(above: bytes, indent: bytes) -> bool:
    """Whether an indented diff is only quoted, in a reply, a commit message or a cover letter."""
    if b">" in indent:
        return bool(re.search(rb"(?m)^Subject: ", above))
    return bool(re.search(rb"(?m)^(?:commit [0-9a-f]{7,}\b|From [0-9a-f]{40,64} )", above))


def _without_messages(text: bytes) -> tuple[bytes, list[str]]:
    """Blanks out diffs that a mail's message only quotes.

    Returns the text, and the files that they name. A mail's own diff follows its `---` line and summary.
    """
    pieces, quoted = [], []
    # In a mailbox, a line such as `commit 1234abc` is the message's own.
    starts = rb"Subject: |" + _MAIL_START if re.match(_MAIL_START, text) else COMMIT_HEADER
    for mail in re.split(rb"(?m)^(?=" + starts + rb"|-- \n\d)", text):
        end = _message_end(mail) if mail.startswith(b"Subject: ") else 0
        if (names := _files_in(mail[:end])) or b"\n@@" in mail[:end]:
            quoted += names
            mail = b"Subject: " + b"\n" * mail.count(b"\n", 0, end) + mail[end:]
        pieces.append(mail)
    return b"".join(pieces), quoted


def _message_end(mail: bytes) -> int:
    if re.match(_COVER_LETTER, mail):
        return len(mail) - 1
    summaries = [summary.start() for summary in re.finditer(_SUMMARY_END, mail)]
    if not summaries:
        return short.start() if (short := re.search(_SHORT_SUMMARY, mail)) else 0
    if not re.search(rb"\n(?:diff |--- )", mail[summaries[-1] :]):
        return 0
    end = mail.rfind(b"\n---\n", 0, summaries[-1])
    if end >= 0 and b"\n@@" in mail[end : summaries[-1]]:  # a remark below the line may quote one too
        return summaries[0] - 1 if len(summaries) == 1 else 0
    return max(end, 0)


def _files_in(text: bytes) -> list[str]:
    names = [
        side_of(b"+++ " + (git or new)).name or side_of(b"--- " + old).name
        for git, old, new in re.findall(rb"(?m)^diff --git .* (\S+)$|^--- (.*)\n\+\+\+ (.*)", text)
    ]
    return list(dict.fromkeys(name for name in names if name))


MAX_DIFF_BYTES = 64 * 1024 * 1024
MAX_LINES = 2_000_000
MAX_NAME_BYTES = 8192
MAX_FILES = 20_000
MAX_HUNKS_PER_FILE = 5_000

_STARS = b"*" * 15
_OPENINGS = (b"diff --git ", b"--- ", b"*** ", b"@@", b"Binary files ")
_GIT_FIELDS = (
    *(b"old mode ", b"new mode ", b"new file mode", b"deleted file mode", b"index "),
    *(b"rename from ", b"rename to ", b"rename old ", b"rename new ", b"copy from ", b"copy to "),
    *(b"similarity ", b"dissimilarity ", b"Binary files ", b"GIT binary patch"),
)
_LINK_MODES = ("120000", "160000")  # a symbolic link, a submodule
_EMPTY_BLOBS = (b"e69de29bb2d1d6434b8b29ae775ad8c2e48c5391", b"473a0f4c3be8a93681a267e3b1e9a7dcda1185436fe1")


def parse(saved: bytes, origin: str, reverse: bool = False, strip: int | None = None) -> list[FileDiff]:
    """Parses a diff into its changes to files, in the order in which to apply them.

    A file comes once for each commit that touches it. `strip` is the N of `patch -pN`.
    """
    if len(saved) > MAX_DIFF_BYTES:
        raise PatchbayError(f"{origin} is larger than {MAX_DIFF_BYTES >> 20} MiB, the limit for a diff.")
    if saved.count(b"\n") > MAX_LINES:
        raise PatchbayError(f"{origin} has more than {MAX_LINES:,} lines, the limit for a diff.")
    lines, quoted = unwrapped(saved)
    try:
        files = _Reader(lines, reverse, strip).files()
    except MalformedError as error:
        raise PatchbayError(f"{origin}, {error}.", next_step="Correct it, or save the diff again.") from None
    if all(file.how == "mentioned" for file in files):
        raise _no_diff(saved, origin, [file.new or "" for file in files], quoted)
    if reverse:
        files = [file.reversed() for file in reversed(files)]
    return files + [FileDiff(name, name, (), "quoted") for name in quoted]


def _no_diff(saved: bytes, origin: str, mentioned: list[str], quoted: list[str]) -> PatchbayError:
    way = "Give the output of `git diff`, `git format-patch` or `diff -ruN`."
    if quoted:
        title = f"{origin} only quotes a diff in its message, and holds none of its own."
        return PatchbayError(title, quoted[:8], "To use the quoted diff, save it in a file by itself.")
    if mentioned:
        return PatchbayError(f"{origin} holds no diff. It only names these files:", mentioned[:8], way)
    is_page = saved.lstrip()[:15].lower().startswith((b"<!doctype", b"<html"))
    return PatchbayError(f"{origin} {'is a web page, not a diff' if is_page else 'holds no diff'}.", [], way)


class _Reader:
    def __init__(self, lines: list[bytes], reverse: bool, strip: int | None) -> None:
        self.lines = lines
        self.reverse = reverse
        self.at = 0
        self.commit = 0
        self.is_log = False
        self.dates: list[float] = []  # of a log's commits
        self.sections: list[Section] = []
        self.labels = Labels(strip)
        self.summarised: list[str] = []

    def files(self) -> list[FileDiff]:
        while self.at < len(self.lines):
            if self._line().startswith(_OPENINGS):
                self._section()
            else:
                self._remark(self._line())
        sections = [section._replace(file=self.labels.relabelled(section.file)) for section in self.sections]
        newest_first = self.is_log and self.commit > 1 and is_newest_first(sections, self.dates)
        if newest_first is None:
            cause = "nothing shows which of its commits came first, as `git format-patch` would"
            raise MalformedError(self.at - 1, cause)
        if newest_first:
            sections.sort(key=lambda section: -section.commit)
        if sections and not (sections := net_changes(sections)):
            raise MalformedError(self.at - 1, "its later commits take back all that the earlier ones do")
        return one_after_another(sections) + self._only_summarised()

    def _section(self) -> None:
        line = self._line()
        if line.startswith(b"diff --git "):
            self._git_file()
        elif self._at_names():
            self._plain_file()
        elif line.startswith(b"@@ -") or line == b"@@":
            last = self.sections[-1] if self.sections else None
            if last is None or last.file.how == "mentioned":
                raise MalformedError(self.at, "this hunk has no `---` and `+++` lines to name its file")
            self.sections[-1] = last._replace(file=self._with_hunks(last.file))
        else:
            self.at += 1
            if line.startswith(b"Binary files ") and b" and " in line and line.endswith(b" differ"):
                old, _, new = text_of(line[13:-7]).partition(" and ")
                self._add(FileDiff(old, new, (), "binary"))

    def _remark(self, line: bytes) -> None:
        """Reads a line between sections, which may start a commit, date it, or mention a file."""
        self.at += 1
        if line.startswith((b"From", b"commit ", b"Subject:", b"# HG ")) and re.match(COMMIT_HEADER, line):
            self.commit += 1
            self.is_log = self.is_log or line.startswith(b"commit ")
        elif self.is_log and line.startswith(b"Date: "):
            for layout in _DATE_LAYOUTS:
                with suppress(ValueError, OverflowError):
                    self.dates.append(datetime.strptime(text_of(line[6:]).strip(), layout).timestamp())
        elif line.startswith(file_diff.OPENINGS) and (name := file_diff.mentioned(line, self._line())):
            self._add(FileDiff(name, name, (), "mentioned"))
        elif line.startswith(b" ") and b" | " in line and (name := file_diff.in_summary(line)):
            self.summarised.append(name)
        elif line.startswith(b"Cannot display: file marked as a binary") and self.at > 2:  # Subversion
            name = text_of(self.lines[self.at - 3]).removeprefix("Index: ")
            self._add(FileDiff(name, name, (), "binary"))

    def _only_summarised(self) -> list[FileDiff]:
        """The files in git's diffstat that have no section, as when a diff was truncated or trimmed."""
        if not self.summarised:
            return []
        names = {name for section in self.sections for name in (section.file.old, section.file.new) if name}
        last_parts = {name.rpartition("/")[2] for name in names}
        ends = {"/".join(parts[-size:]) for n in names for parts in [n.split("/")] for size in range(1, 33)}

        def is_held(shown: str) -> bool:
            end = shown.removeprefix("...").lstrip("/")
            return end in ends or ("/" not in end and any(part.endswith(end) for part in last_parts))

        return [FileDiff(name, name, (), "mentioned") for name in self.summarised if not is_held(name)]

    def _add(self, file: FileDiff, blobs: tuple[bytes, bytes] | None = None) -> None:
        if max(len(file.old or ""), len(file.new or "")) > MAX_NAME_BYTES:
            raise MalformedError(self.at - 1, f"a file's name is longer than {MAX_NAME_BYTES:,} bytes")
        if len(self.sections) == MAX_FILES:
            raise MalformedError(self.at - 1, f"a diff may change at most {MAX_FILES:,} files")
        self.sections.append(Section(file, self.commit, blobs))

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

    def _sides(self) -> tuple[Side, Side]:
        old, new = side_of(self._line()), side_of(self._line(1))
        if old.name is None and new.name is None:
            raise MalformedError(self.at, "neither side names a file")
        self.at += 2
        return old, new

    def _plain_file(self) -> None:
        old, new = self._sides()
        if old.name and new.name:
            self.labels.learn(old.name, new.name, from_git=False)
        file = self._with_hunks(FileDiff(old.name, new.name, ()))
        if len(file.hunks) == 1 and old.name and new.name:
            hunk = file.hunks[0]
            before, after = (hunk.new, hunk.old) if self.reverse else (hunk.old, hunk.new)
            if hunk.line in (None, 1) and old.may_be_absent and not before:
                file = file._replace(old=None)
            elif hunk.line in (None, 1) and new.may_be_absent and not after:
                file = file._replace(new=None)
        self._add(file)

    def _git_file(self) -> None:
        first, both = self.at, text_of(self._line()[11:])
        self.at += 1
        fields: dict[bytes, bytes] = {}
        while self._line().startswith(_GIT_FIELDS):
            key = next(key for key in _GIT_FIELDS if self._line().startswith(key))
            fields[key.strip()] = self._line()[len(key) :].strip()
            self.at += 1
        file = self._from_git_header(both, fields)
        if self._at_names():
            old, new = self._sides()
            if file.how not in ("rename", "copy"):
                file = file._replace(old=file.old and old.name, new=file.new and new.name)
        if not file.old and not file.new:
            raise MalformedError(first, "neither side names a file")
        file = self._with_hunks(file)
        ids = re.match(rb"(\w+)\.\.(\w+)", fields.get(b"index", b""))
        if not file.hunks and file.how in ("", "rename", "copy") and ids and ids[1] != ids[2]:
            content = ids[1] if file.new is None else ids[2]
            is_empty = any(blob.startswith(content[:40]) for blob in _EMPTY_BLOBS)
            if file.new is None and not is_empty:
                file = file._replace(how="cut")
            elif (file.old and file.new) or not is_empty:
                raise MalformedError(first, "this file has no hunk, so the diff was probably cut short")
        if not file.hunks and not fields and file.old and file.new:
            file = file._replace(how="mentioned")
        self._add(file, ids and (ids[1], ids[2]))

    def _from_git_header(self, both: str, fields: dict[bytes, bytes]) -> FileDiff:
        def first_of(*keys: bytes) -> str:
            return next((unquoted(text_of(fields[key])) for key in keys if key in fields), "")

        source = first_of(b"rename from", b"rename old", b"copy from")
        target = first_of(b"rename to", b"rename new", b"copy to")
        old, new = git_names(both, source, target)
        how = ""
        if source and target:
            how = "copy" if b"copy from" in fields else "rename"
            self.labels.learn(old.removesuffix(source) + "_", new.removesuffix(target) + "_", from_git=True)
        else:
            self.labels.learn(old, new, from_git=True)
        was, now = first_of(b"old mode", b"deleted file mode"), first_of(b"new mode", b"new file mode")
        if b"Binary files" in fields or b"GIT binary patch" in fields:
            how = "binary"
        unchanged = first_of(b"index")[-7:].partition(" ")[2]
        if any(mode.endswith(_LINK_MODES) for mode in (was, now, unchanged)):
            how = "link"
        return FileDiff(
            None if b"new file mode" in fields else old,
            None if b"deleted file mode" in fields else new,
            (),
            how,
            was_executable=_is_executable(was),
            executable=_is_executable(now),
        )

    def _with_hunks(self, file: FileDiff) -> FileDiff:
        hunks, miscounted = list(file.hunks), file.miscounted
        while True:
            while not (line := self._line()).strip() and self.at < len(self.lines):
                self.at += 1
            is_unified = line.startswith(b"@@")
            if not is_unified and not (line.startswith(_STARS) and self._line(1).startswith(b"*** ")):
                break
            if len(hunks) == MAX_HUNKS_PER_FILE:
                raise MalformedError(self.at, f"one file may have at most {MAX_HUNKS_PER_FILE:,} hunks")
            body = (read_unified if is_unified else read_context)(self.lines, self.at, self.reverse)
            if body.hunk.old != body.hunk.new:
                hunks.append(body.hunk)
            self.at, miscounted = body.end, miscounted or body.miscounted
        return file._replace(hunks=tuple(hunks), miscounted=miscounted)


def _is_executable(mode: str) -> bool | None:
    return bool(int(mode, 8) & 0o100) if re.fullmatch(r"[0-7]{3,6}", mode) else None
