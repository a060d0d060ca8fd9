"""Takes off what editors, shells and mailers put around a diff."""

from __future__ import annotations

import re

from patchbay._target.core.hunks import BOM

_FIRST_HUNK = rb"(?m)^([ \t>]+)(?:\+\+\+ [^\n]*\n\1@@|--- [^\n]*\n\1\*{15})"
_COLOUR = rb"\x1b\[[0-9;]*m"
_ENCODED_MAIL = rb"(?mi)^Content-Transfer-Encoding: *(?:quoted-printable|base64)"


def plain_lines(saved: bytes) -> list[bytes]:
    """The diff's lines, without their line feeds."""
    text = _as_utf8(saved)
    if b"\n" not in text:
        text = text.replace(b"\r", b"\n")
    if b"\x1b[" in text and re.search(rb"(?m)^\x1b\[[0-9;]*m@@", text):
        text = re.sub(_COLOUR, b"", text)
    if b"ncoding:" in text and re.search(_ENCODED_MAIL, text.partition(b"\n@@")[0]):
        text = _mail_bodies(text)
    if b"\n@@" not in text and (indented := re.search(_FIRST_HUNK, text)):
        indent = indented[1]
        text = b"\n".join(
            b"" if line == indent.rstrip() else line.removeprefix(indent) for line in text.split(b"\n")
        )
    # A carriage return on a line of the diff's own is the editor's; on the others alone, it is the file's.
    if b"\r" in text and re.search(rb"(?m)^(?:\+\+\+ |diff --git |\*{15})[^\n]*\r$", text):
        text = text.replace(b"\r\n", b"\n").removesuffix(b"\r")
    return text.removesuffix(b"\n").split(b"\n")


def _as_utf8(saved: bytes) -> bytes:
    """PowerShell's `>` writes UTF-16."""
    if saved.startswith((b"\xff\xfe", b"\xfe\xff")):
        return saved.decode("utf-16", errors="replace").encode()
    return saved.removeprefix(BOM)


def _mail_bodies(mailbox: bytes) -> bytes:
    from email import message_from_bytes

    bodies = []
    for mail in re.split(rb"(?m)^From \S+ +\w{3} \w{3} [ \d]\d [^\n]*\n", mailbox):
        try:
            parts = [part.get_payload(decode=True) for part in message_from_bytes(mail).walk()]
        except RecursionError:
            return mailbox
        bodies += [part for part in parts if isinstance(part, bytes)]
    return b"\n".join(bodies)
