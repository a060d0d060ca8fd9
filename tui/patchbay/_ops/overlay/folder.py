"""A new folder that appears whole or not at all."""

from __future__ import annotations

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from ..._writer import signals
from ..._writer.errors import PatchbayError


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


@contextmanager
def new_folder(output: str) -> Iterator[Folder]:
    """Built out of sight, and given its name only if the block ends well."""
    nearest = os.path.dirname(output)
    while not os.path.lexists(nearest):
        nearest = os.path.dirname(nearest)
    try:
        scratch = tempfile.mkdtemp(prefix=".patchbay-", dir=nearest)
        remove = partial(shutil.rmtree, scratch, ignore_errors=True)
        signals.before_dying.append(remove)
        try:
            yield Folder(scratch)
            for folder, _, _ in os.walk(scratch):
                os.chmod(folder, 0o755)
            refuse_existing(output)
            os.makedirs(os.path.dirname(output), exist_ok=True)
            os.rename(scratch, output)
        finally:
            remove()
            signals.before_dying.remove(remove)
    except OSError as error:
        raise PatchbayError(
            f"Cannot write {output}: {error.strerror}.", next_step="Give --output another place."
        ) from error
