"""One diff that `git apply` and `patch -p1` accept in site-packages."""

from __future__ import annotations

from collections.abc import Iterable

from patchbay._diffs.differ import unified
from patchbay._ops.export.contents import Contents
from patchbay._ops.export.mod import describe
from patchbay._ops.export.series import ChangedFile
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.paths import in_workspace


def render(contents: Contents, base_image: str | None) -> bytes:
    if outside := [file.change.path for file in contents.files if in_workspace(file.change.path)]:
        title = "A diff cannot hold files in the server's working folder, so nothing was exported."
        raise PatchbayError(title, outside, "Use the mod format.")
    return f"{describe(contents)}\n\n".encode() + git_diff(contents.files)


def git_diff(files: Iterable[ChangedFile]) -> bytes:
    """One git-style diff of these files.

    Removals come first, since a file may make way for a folder of its name.
    """
    ordered = sorted(files, key=lambda file: file.change.after is not None)
    return b"".join(unified(*change, exact=True, executable=executable) for change, executable in ordered)
