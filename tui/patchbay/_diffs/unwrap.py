"""Takes off what editors, shells and mailers put around a diff."""

from __future__ import annotations

import re

from patchbay._diffs.file_names import side_of
from patchbay._target.core.hunks import BOM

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
    """The diff's lines, without their line feeds; and the files of any diff that its message only quotes."""
    text = _as_utf8(saved)
    if b"\n" not in text:
        text = text.replace(b"\r", b"\n")
    if b"\x1b[" in text and re.search(rb"(?m)^[^\n]{0,40}\x1b\[[0-9;]*m(?:@@|diff --git )", text):
        text = re.sub(_COLOUR, b"", text)
    if b"ncoding:" in text and _is_encoded_mail(text):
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
    from email import message_from_bytes

    bodies = []
    for mail in re.split(rb"(?m)^" + _MAIL_START + rb"[^\n]*\n", mailbox):
        try:
            parts = [part.get_payload(decode=True) for part in message_from_bytes(mail).walk()]
        except RecursionError:
            return mailbox
        bodies += [b"Subject: ", *(part for part in parts if isinstance(part, bytes))]
    return b"\n".join(bodies)


def _is_quoted(above: bytes, indent: bytes) -> bool:
    """Whether an indented diff is what a reply answers, or part of a commit's message or cover letter."""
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
