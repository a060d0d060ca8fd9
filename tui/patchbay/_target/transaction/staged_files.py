"""Where each file of a write lies, with its two temporary neighbours."""

from __future__ import annotations

import os
from typing import NamedTuple

from ..core.paths import STORE_NAME
from ..packages.resolver import Packages


class Slot(NamedTuple):
    path: str
    before: str  # digests
    after: str
    real: str
    staged: str  # the new bytes, until they are renamed into place
    spare: str  # the old file itself, so that rolling back is a rename and needs no free space

    @property
    def folder(self) -> str:
        return os.path.dirname(self.real)


def slot_for(packages: Packages, token: str, index: int, file: tuple[str, str, str]) -> Slot:
    real = packages.real_path(file[0])
    stem = os.path.join(os.path.dirname(real), f"{STORE_NAME}-{token}-{index}")
    return Slot(*file, real, f"{stem}.new", f"{stem}.old")


def folders_above(slots: list[Slot]) -> dict[str, str]:
    """The real folder for each logical one that leads to these files, parents first."""
    folders = {}
    for slot in slots:
        path, real = os.path.dirname(slot.path), slot.folder
        while path and path not in folders:
            folders[path] = real
            path, real = os.path.dirname(path), os.path.dirname(real)
    return dict(sorted(folders.items()))
