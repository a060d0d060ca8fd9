"""Reads what `add` is given, with the complete patches of a folder, an archive or an export."""

from __future__ import annotations

import os
import tempfile

from patchbay._catalog.catalog import read_folder
from patchbay._catalog.forms import whole_folder
from patchbay._ops.adopt.sources import (
    Diff,
    Finished,
    Mod,
    Packaged,
    bundle_name,
    default_id,
    inside,
    recognise,
    unreadable,
)
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.export.read_back import exported_patches
from patchbay._target.core.errors import PatchbayError
from patchbay._target.system.files import create_file


def read_source(source: str, dialogue: Dialogue) -> Diff | Mod | list[Packaged]:
    found = recognise(source, dialogue)
    if not isinstance(found, Finished):
        return found
    origin, files, folders = found
    if files is None:
        try:
            return [_packaged(origin, default_id(origin), origin)]
        except OSError as error:
            raise unreadable(source, error) from None
    if name := bundle_name(files):
        return [Packaged(origin, patch, folder) for patch, folder in exported_patches(name, files[name])]
    return [_unpacked(origin, files, folder) for folder in folders]


def _unpacked(origin: str, files: dict[str, bytes], folder: str) -> Packaged:
    with tempfile.TemporaryDirectory() as scratch:
        try:
            for name, content in inside(files, folder).items():
                create_file(os.path.join(scratch, name), content)
            return _packaged(origin, default_id(folder or origin), scratch, f"{origin}/{folder}".rstrip("/"))
        except OSError as error:
            raise PatchbayError(
                f"Cannot unpack {origin}: {error.strerror}.", next_step="Give its folder."
            ) from None


def _packaged(origin: str, patch_id: str, folder: str, shown_as: str | None = None) -> Packaged:
    patch = read_folder(patch_id, folder, shown_as)
    return Packaged(origin, patch, whole_folder(patch))
