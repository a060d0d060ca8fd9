"""The checksum by which a file's bytes are known."""

from __future__ import annotations

import hashlib

NOT_SHIPPED = ""


def digest(content: bytes | None) -> str:
    """SHA-256 in hex. No file at all has the digest `NOT_SHIPPED`."""
    return NOT_SHIPPED if content is None else hashlib.sha256(content).hexdigest()
