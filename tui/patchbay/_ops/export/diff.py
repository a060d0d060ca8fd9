"""One diff that `git apply` and `patch -p1` accept in site-packages."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..._diffs.compare import unified
from .lowering import Lowered
from .mod import describe

if TYPE_CHECKING:
    from .operation import Order

USE = "Apply it in site-packages with: patch -p1 < {output}"


def render(lowered: Lowered, order: Order) -> bytes:
    diffs = (unified(*change, exact=True) for change in lowered.changes)
    return f"{describe(lowered)}\n\n".encode() + b"".join(diffs)
