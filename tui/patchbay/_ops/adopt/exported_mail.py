"""Splits a mailbox that `export` made into its patches."""

from __future__ import annotations

import re

_START = rb"(?m)^(?=From 0{40} Mon Sep 17 00:00:00 2001\r?$)"
_ID = rb"(?m)^X-Patchbay-Id: (\S+)"
# Lines that `git am` would take for the start of the diff, of a header, or of the next mail.
_MISREAD = r"(?=---|diff -|Index: |From[ :]|Subject:|Date:|\[PATCH)"


def as_message(about: str) -> str:
    return re.sub(f"(?mi)^{_MISREAD}", " ", about)


def about_in(mail: bytes) -> str:
    """The patch's `about` text from one exported mail, with the escaping of `as_message` undone."""
    from email import message_from_bytes

    body = message_from_bytes(mail).get_payload(decode=True)
    message = re.split(rb"(?m)^---\r?$", body if isinstance(body, bytes) else b"", maxsplit=1)[0]
    return re.sub(f"(?mi)^ {_MISREAD}", "", message.decode(errors="replace").replace("\r\n", "\n")).strip()


def exported_mails(mailbox: bytes) -> list[tuple[str, bytes]]:
    """Each patch's id and mail. Empty for any other text: a pull request's commits make one patch."""
    above, *mails = re.split(_START, mailbox)
    found = []
    for mail in mails:
        named = re.search(_ID, re.split(rb"\n\r?\n", mail, maxsplit=1)[0])
        if not named:
            return []
        found.append((named[1].decode(errors="replace"), mail))
    return [] if above.strip() else found
