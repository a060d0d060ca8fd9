"""The files that patches download, each checked against a checksum."""

from __future__ import annotations

import os
import re
import shlex

from patchbay._edits.edit import Download
from patchbay._edits.kinds.add_file import is_page, not_the_file
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.fetch import addresses, http_client
from patchbay._ops.fetch.web_pages import raw_url
from patchbay._ops.user_folders import state_dir
from patchbay._target.core.errors import PatchbayError, option_hint
from patchbay._target.core.install import digest
from patchbay._target.core.python_source import tree_of
from patchbay._target.core.text import public_url
from patchbay._target.system.files import read_regular, replace_file


def obtain(download: Download, dialogue: Dialogue, local_file: str | None = None) -> bytes:
    """Downloads a patch's file, or reads `local_file` in its place, and checks it.

    A `local_file` is trusted as the operator's own choice, unless the patch gives another sha256.
    """
    allow_page = download.path.endswith((".html", ".htm"))
    if local_file is None:
        source = public_url(addresses.resolved(download.url))
        label = f"Downloading {os.path.basename(download.path)}"
        content = addresses.fetch(raw_url(download.url), dialogue, label=label, allow_page=allow_page)
    else:
        source, content = local_file, _read_local(local_file, allow_page)
    if not download.sha256 and (kind := not_the_file(download.path, content)):
        wanted = "Python" if download.path.endswith(".py") else "the file"
        title = f"{source} is {kind} and not {wanted}, so nothing was written."
        raise PatchbayError(title, [content[:200].decode(errors="replace")], "Get the file itself.")
    if download.sha256:
        if digest(content) != download.sha256.lower():
            raise PatchbayError(
                f"{source} is not the file that the patch names, so nothing was written.",
                [f"expected sha256 {download.sha256}", f"found    sha256 {digest(content)}"],
                "Get the right file, or review this one and change sha256 in patch.toml.",
            )
    elif local_file is None:
        _require_accepted(download, content, dialogue)
    return content


def _read_local(path: str, allow_page: bool) -> bytes:
    advice = "Name a copy of the file that the patch would download."
    try:
        with open(path, "rb") as file:  # a pipe too, for <(curl URL)
            content = file.read(http_client.MAX_DOWNLOAD_BYTES + 1)
    except OSError as error:
        raise PatchbayError(f"Cannot read {path}: {error.strerror}.", [], advice) from error
    if len(content) > http_client.MAX_DOWNLOAD_BYTES:
        raise PatchbayError(
            f"{path} is over the limit of {http_client.MAX_DOWNLOAD_BYTES:,} bytes.", [], advice
        )
    if not content:
        raise PatchbayError(f"{path} is empty.", [], advice)
    if is_page(content) and not allow_page:
        raise PatchbayError(f"{path} is a saved web page and not the file itself.", [], advice)
    return content


def _require_accepted(download: Download, content: bytes, dialogue: Dialogue) -> None:
    """Asks once about a download with no checksum. After that only the same bytes pass, even with --yes."""
    note = os.path.join(state_dir(), "accepted", digest(download.url.encode())[:16])
    source, found = public_url(addresses.resolved(download.url)), digest(content)
    accepted = _accepted(note)
    if accepted is None:
        details = [source, f"sha256 {found}", f"{len(content):,} bytes, to become {download.path}"]
        dialogue.exhibit({source: content})
        if not dialogue.confirm("The patch gives no checksum for this download. Trust it?", details):
            raise PatchbayError(
                "The download has no checksum and was not accepted, so nothing was written.",
                details,
                option_hint("Give its sha256 in patch.toml, or accept it", "--yes"),
            )
        # Remembering a file that is about to fail the compile check would block the right one later.
        if not download.path.endswith(".py") or tree_of(content):
            _record(note, f"{found}  {source}\n")
    elif accepted != found:
        raise PatchbayError(
            f"{source} has changed since you accepted it, so nothing was written.",
            [f"accepted sha256 {accepted}", f"found    sha256 {found}"],
            f"To be asked about the new file, forget the old checksum with: rm {shlex.quote(note)}",
        )


def _accepted(note: str) -> str | None:
    advice = f"To be asked again, remove it with: rm {shlex.quote(note)}"
    try:
        start = read_regular(note)[:64]
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise PatchbayError(
            f"Cannot read the accepted checksum: {error.strerror}.", [note], advice
        ) from error
    if not re.fullmatch(rb"[0-9a-f]{64}", start):
        raise PatchbayError("The record of the accepted checksum is damaged.", [note], advice)
    return start.decode()


def _record(note: str, line: str) -> None:
    folder = os.path.dirname(note)
    try:
        replace_file(note, line.encode(), 0o600)
    except OSError as error:
        raise PatchbayError(
            f"Cannot record the accepted checksum in {folder}: {error.strerror}.",
            next_step="Point XDG_STATE_HOME at a writable folder, or give the file's sha256 in patch.toml.",
        ) from error
