"""Splits a mailbox that `export` made into its patches."""

from __future__ import annotations

import re

_START = rb"(?m)^(?=From 0{40} Mon Sep 17 00:00:00 2001\r?$)"
_ID = rb"(?m)^X-Patchbay-Id: (\S+)"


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
