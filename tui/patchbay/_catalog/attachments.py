"""The files that a patch names: read from its folder, or from the copy that the journal keeps."""

from __future__ import annotations

import os

from patchbay._catalog.limits import MAX_PATCH_BYTES, MAX_PATCH_FILES, MAX_TREE_DEPTH
from patchbay._target.core.paths import is_bytecode, is_clutter
from patchbay._target.system import trees
from patchbay._target.system.safe_reads import read_regular


class FolderAttachments:
    """Reads a patch's files from its folder, within the size limits.

    What it has read is kept in `used`, which with the manifest is the patch's whole definition.
    """

    def __init__(self, folder: str) -> None:
        self.used: dict[str, bytes] = {}
        self._folder = os.path.realpath(folder)
        self._room = MAX_PATCH_BYTES

    def file(self, name: str) -> bytes:
        name = os.path.normpath(name)
        if name not in self.used:
            if len(self.used) >= MAX_PATCH_FILES:
                raise OSError(f"a patch may have at most {MAX_PATCH_FILES} files")
            self.used[name] = read_regular(self._inside(name), self._room)
            self._room -= len(self.used[name])
        return self.used[name]

    def tree(self, name: str) -> dict[str, bytes]:
        top, files = self._inside(name), {}
        for entry in trees.walk(top, skip=lambda entry: is_bytecode(entry.name) or is_clutter(entry.name)):
            path = entry.path[len(top) + 1 :]
            if path.count("/") > MAX_TREE_DEPTH:
                raise OSError(f"folders are nested more than {MAX_TREE_DEPTH} deep")
            if entry.is_dir() and entry.is_symlink():
                raise OSError(f"{path} is a link to a folder; copy the folder in")
            if not entry.is_dir():
                files[path] = self.file(os.path.join(name, path))
        return files

    def _inside(self, name: str) -> str:
        if "\0" in name:
            raise OSError("not a file name")
        path = os.path.realpath(os.path.join(self._folder, name))
        if os.path.isabs(name) or os.path.commonpath([path, self._folder]) != self._folder:
            raise OSError("outside the patch's own folder; copy it in")
        return path


class StoredAttachments:
    def __init__(self, files: dict[str, bytes]) -> None:
        self.used = files

    def file(self, name: str) -> bytes:
        try:
            return self.used[os.path.normpath(name)]
        except KeyError:
            raise OSError("not in the stored definition") from None

    def tree(self, name: str) -> dict[str, bytes]:
        folder = os.path.normpath(name)
        prefix = "" if folder == "." else folder + "/"
        return {path[len(prefix) :]: data for path, data in self.used.items() if path.startswith(prefix)}
