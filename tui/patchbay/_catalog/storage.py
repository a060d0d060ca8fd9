"""Puts a new patch into a catalog folder, whole or not at all."""

from __future__ import annotations

import os
import shutil

from patchbay._catalog.catalog import listing
from patchbay._catalog.patch import require_id
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.hints import option_hint
from patchbay._target.system.durable_writes import create_file


def require_free(folder: str, patch_id: str) -> None:
    require_id(patch_id)
    taken = [source for other, source in listing(folder) if other == patch_id]
    if taken or os.path.lexists(os.path.join(folder, patch_id)):
        source = taken[0] if taken else os.path.join(folder, patch_id)
        raise PatchbayError(
            f"{source} is there already.", next_step="Choose another id, or remove that first."
        )


def save(folder: str, patch_id: str, files: dict[str, bytes], beside_diff: bool = False) -> str:
    """Writes a new patch folder that holds `files`, `patch.toml` among them, and returns its path."""
    if not beside_diff:  # a bare diff of the same id, which the caller is replacing
        require_free(folder, patch_id)
    target = os.path.join(folder, patch_id)
    staging = os.path.join(folder, f".{patch_id}.{os.urandom(4).hex()}")  # A catalog skips dot names.
    try:
        for name, content in files.items():
            create_file(os.path.join(staging, name), content)
        os.rename(staging, target)
    except OSError as error:
        raise cannot_write(target, error) from None
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    return target


def cannot_write(path: str, error: OSError) -> PatchbayError:
    way = option_hint("Name a folder that you can write to", "--patches", "DIR")
    return PatchbayError(f"Cannot write {path}: {error.strerror}.", next_step=way)
