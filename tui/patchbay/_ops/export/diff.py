"""One diff that `git apply` and `patch -p1` accept in site-packages."""

from __future__ import annotations

from typing import TYPE_CHECKING

from patchbay._diffs.differ import unified
from patchbay._ops.export.exact_hunks import ExactPatches
from patchbay._ops.export.mod import describe

if TYPE_CHECKING:
    from patchbay._ops.export.export import ExportOptions

USE = "Apply it in site-packages with: patch -p1 < {output}"


def render(lowered: ExactPatches, order: ExportOptions) -> bytes:
    diffs = (unified(*change, exact=True) for change in lowered.changes)
    return f"{describe(lowered)}\n\n".encode() + b"".join(diffs)
