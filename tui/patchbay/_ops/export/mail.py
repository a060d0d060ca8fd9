"""A mailbox with one commit for each patch, as `git am` takes it in a checkout of vLLM."""

from __future__ import annotations

import base64
import re
from contextlib import suppress

from patchbay._ops.adopt.exported_mail import as_message
from patchbay._ops.export.contents import Contents
from patchbay._ops.export.diff import git_diff
from patchbay._ops.export.series import Commit
from patchbay._target.core.errors import PatchbayError

_START = f"From {'0' * 40} Mon Sep 17 00:00:00 2001"  # git's fixed date, by which tools know its mails
_GIT_SECONDS = 5


def render(contents: Contents, base_image: str | None) -> bytes:
    paths = [file.change.path for commit in contents.commits for file in commit.files]
    if outside := sorted({path for path in paths if not path.startswith("vllm/")}):
        title = "These files are no part of a vLLM checkout, so nothing was exported."
        raise PatchbayError(title, outside, "Leave their patches out, or use the diff or mod format.")
    author, total = _author(), len(contents.commits)
    return b"".join(
        _mail(commit, author, f"[PATCH {number}/{total}]" if total > 1 else "[PATCH]")
        for number, commit in enumerate(contents.commits, 1)
    )


def _mail(commit: Commit, author: str, label: str) -> bytes:
    from email.header import Header

    patch = commit.patch
    title = patch.title or patch.id
    subject = title if title.isascii() else Header(title, "utf-8").encode()
    message = as_message(patch.about) + "\n" if patch.about else ""
    body = f"{message}---\n".encode() + git_diff(commit.files)
    # git am drops carriage returns from a plain mail.
    is_plain = b"\r" not in body and b"\0" not in body
    headers = [
        _START,
        f"From: {author}",
        f"Subject: {label} {subject}",
        f"X-Patchbay-Id: {patch.id}",
        "MIME-Version: 1.0",
        "Content-Type: text/plain; charset=UTF-8",
        f"Content-Transfer-Encoding: {'8bit' if is_plain else 'base64'}",
    ]
    return "\n".join([*headers, "", ""]).encode() + (body if is_plain else base64.encodebytes(body)) + b"\n"


def _author() -> str:
    """The operator, as git knows them."""
    from email.utils import formataddr

    from patchbay._target.system import subprocesses

    with suppress(OSError, UnicodeError):
        status, output, _ = subprocesses.run(["git", "var", "GIT_AUTHOR_IDENT"], _GIT_SECONDS)
        if status == 0 and (known := re.match(r"(.+) <(.+)>", output.decode())):
            return formataddr((known[1], known[2]))
    return "Patchbay <patchbay@localhost>"
