"""An overlay's folder as it is filled, with the digest of each file."""

from __future__ import annotations

import hashlib
import os

from patchbay._target.core.errors import PatchbayError


class Folder:
    """Readable by all, whatever the umask: the server in a container is seldom the user who built it."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._hashes: dict[str, hashlib._Hash] = {}

    def append(self, path: str, content: bytes, executable: bool = False) -> None:
        real = os.path.join(self._root, path)
        os.makedirs(os.path.dirname(real), exist_ok=True)
        with open(real, "ab") as file:
            file.write(content)
            os.fchmod(file.fileno(), 0o755 if executable else 0o644)
        self._hashes.setdefault(path, hashlib.sha256()).update(content)

    def digests(self) -> dict[str, str]:
        return {path: self._hashes[path].hexdigest() for path in sorted(self._hashes)}


def refuse_existing(output: str) -> None:
    if os.path.lexists(output):
        raise PatchbayError(
            f"{output} already exists, so nothing was written.",
            next_step="Remove it, or give --output a new name.",
        )
