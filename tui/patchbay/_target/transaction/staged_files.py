"""Where each file of a write lies, and the names of its two temporary copies."""

from __future__ import annotations

import os
from collections.abc import Container, Iterable

from ..core.named_tuple import NamedTuple
from ..core.paths import STORE_NAME
from ..packages.resolver import Packages
from ..system import safe_reads


class Slot(NamedTuple):
    path: str
    before: str  # digests
    after: str
    real: str
    staged: str  # the new bytes, until they are renamed into place
    spare: str  # the old file itself, so that rolling back is a rename and needs no free space
    inside: str | None  # a parent folder that this write makes from a file, or turns into one

    @property
    def folder(self) -> str:
        return os.path.dirname(self.real)

    @property
    def staging_folder(self) -> str:
        return os.path.dirname(self.staged)


def slot_for(
    packages: Packages, token: str, index: int, file: tuple[str, str, str], written: Container[str]
) -> Slot:
    """The `Slot` for one file of a write. `written` has all the paths of the write."""
    inside = next((parent for parent in parents(file[0]) if parent in written), None)
    # The temporary copies need a folder that exists both before the write and after it.
    stem = os.path.join(
        os.path.dirname(packages.real_path(inside or file[0])), f"{STORE_NAME}-{token}-{index}"
    )
    return Slot(*file, packages.real_path(file[0]), f"{stem}.new", f"{stem}.old", inside)


def parents(path: str) -> list[str]:
    """The folders above a logical path, outermost first."""
    parts = path.split("/")
    return ["/".join(parts[:end]) for end in range(1, len(parts))]


def file_at(real: str) -> bytes | None:
    """The file's bytes, or None if there is nothing at this path, or a folder."""
    return None if os.path.isdir(real) and not os.path.islink(real) else safe_reads.read_if_present(real)


def folders_above(slots: Iterable[Slot]) -> dict[str, str]:
    """The real folder for each logical one that leads to these files, parents first."""
    folders = {}
    for slot in slots:
        path, real = os.path.dirname(slot.path), slot.folder
        while path and path not in folders:
            folders[path] = real
            path, real = os.path.dirname(path), os.path.dirname(real)
    return dict(sorted(folders.items()))


def converted_folders(slots: Iterable[Slot]) -> dict[str, str]:
    """Of the folders above these files, those that replace a file or give way to one. Parents first."""
    folders = {
        path: real
        for slot in slots
        if slot.inside
        for path, real in folders_above([slot]).items()
        if len(path) >= len(slot.inside)
    }
    return dict(sorted(folders.items()))
