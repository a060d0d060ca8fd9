"""`add-file`: a new file, from beside the `patch.toml` or from a URL."""

from __future__ import annotations

import re
from collections.abc import Iterator

from patchbay._edits.edit import AFTER, BEFORE, Download, Edit, EditState, Files, Finding
from patchbay._edits.manifest_table import Table
from patchbay._target.core.digests import digest
from patchbay._target.core.paths import is_bytecode


class AddFile(Edit):
    """Adds one file. The memo is the digest of what we wrote, which the patch may no longer give."""

    creates = True

    def __init__(self, path: str, content: bytes, tree: str | None = None) -> None:
        self.paths = (path,)
        self.tree = tree
        self.content = content

    def accepts(self, content: bytes, memo: str | None) -> bool:
        return content == self.content

    def inspect(self, files: Files, memo: str | None) -> Finding:
        content = files[self.paths[0]]
        if content is None:
            return BEFORE
        if self.accepts(content, memo):
            return AFTER
        cause = "the added file was edited." if memo else "the name is taken by a file with other contents."
        expected, found = (each.decode(errors="replace") for each in (self.content, content))
        return Finding(
            EditState.NEITHER, self.paths[0], 1, "", cause, expected, found, partly_made=bool(memo)
        )

    def apply(self, files: Files) -> Files:
        return {self.paths[0]: self.content}

    def remember(self, files: Files) -> str | None:
        return digest(self.content)

    def revert(self, files: Files, memo: str | None) -> Iterator[Files]:
        yield {self.paths[0]: None}

    def clear(self, files: Files, memo: str | None) -> Files | None:
        return {self.paths[0]: None}


class AddDownload(AddFile):
    download: Download

    def __init__(self, download: Download, payload: bytes | None = None) -> None:
        stand_in = f"# The file at {download.url}, downloaded when the patch is applied.\n".encode()
        super().__init__(download.path, stand_in if payload is None else payload)
        self.download = download

    def with_payload(self, payload: bytes) -> Edit:
        return AddDownload(self.download, payload)

    def accepts(self, content: bytes, memo: str | None) -> bool:
        known = self.download.sha256 or memo
        return content == self.content or known is None or digest(content) == known


def new_path(table: Table) -> str:
    path = table.path("file")
    if is_bytecode(path):
        raise table.error("file", "names bytecode, which Python writes and removes by itself")
    return path


def build(table: Table) -> list[Edit]:
    path = new_path(table)
    if not table.has("url"):
        if table.has("sha256"):
            raise table.error("sha256", "goes with `url` only")
        return [AddFile(path, table.file("from"))]
    if table.has("from"):
        raise table.error("from", "cannot be given together with `url`")
    url, sha256 = table.text("url"), table.optional_text("sha256")
    if not re.fullmatch(r"https?://[^\s/]\S*", url) or not url.isprintable():
        raise table.error("url", "must be an http:// or https:// address")
    if sha256 is not None and not re.fullmatch(r"[0-9a-fA-F]{64}", sha256):
        raise table.error("sha256", "must be 64 hexadecimal digits")
    return [AddDownload(Download(url, sha256 and sha256.lower(), path))]
