"""`add-file`: a new file, from beside the `patch.toml` or from a URL."""

from __future__ import annotations

import re
from collections.abc import Iterator

from patchbay._edits.edit import AFTER, BEFORE, Download, Edit, EditState, Files, Finding, Table
from patchbay._target.core.install import digest, is_bytecode
from patchbay._target.core.python_source import tree_of
from patchbay._target.core.text import public_url

_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype\s+html|html|head|body|!--)", re.IGNORECASE)
# What servers send in place of a file: XML, JSON or one line of text.
_ERROR = re.compile(
    rb'\s*(<\?xml[^>]*>\s*)?<Error>|\s*\{\s*"(error|errors|message|detail)"\s*:.{0,1000}\Z'
    rb"|(\w+ ){0,3}(\d{3}:? )?(not found|forbidden|unauthorized|access denied|bad gateway|too many requests"
    rb"|internal server error|service unavailable|invalid username or password)\.?\s*\Z",
    re.IGNORECASE | re.DOTALL,
)


def is_page(content: bytes) -> bool:
    return _PAGE.match(content[:1024]) is not None


def not_the_file(path: str, content: bytes) -> str | None:
    """What a download holds, if that plainly is not the file that was meant for `path`."""
    if not content.strip():
        return "empty"
    if is_page(content) and not path.endswith((".html", ".htm")):
        return "a web page"
    if content.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer"
    if _ERROR.match(content[:2048]):
        return "a server's error message"
    if path.endswith(".py") and re.match(rb'\s*\{\s*"', content):  # It would compile.
        return "JSON"
    return None


class AddFile(Edit):
    """Adds one file. The memo is the digest of what was written, since the patch may change later."""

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
        expected, found = (data.decode(errors="replace") for data in (self.content, content))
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
        stand_in = (
            f"# The file at {public_url(download.url)}, downloaded when the patch is applied.\n".encode()
        )
        super().__init__(download.path, stand_in if payload is None else payload)
        self.download = download
        self.placeholder = stand_in

    def with_payload(self, payload: bytes) -> Edit:
        return AddDownload(self.download, payload)

    def accepts(self, content: bytes, memo: str | None) -> bool:
        known = self.download.sha256 or memo
        return content == self.content or (digest(content) == known if known else not self._flaw(content))

    def inspect(self, files: Files, memo: str | None) -> Finding:
        finding, content = super().inspect(files, memo), files[self.paths[0]]
        if finding.form is EditState.NEITHER and (flaw := self._flaw(content or b"")):
            return finding._replace(cause=f"it is {flaw}, as a failed download leaves it.")
        return finding

    def _flaw(self, content: bytes) -> str | None:
        flaw = not_the_file(self.paths[0], content)
        return flaw or (
            "not whole Python" if self.paths[0].endswith(".py") and not tree_of(content) else None
        )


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
