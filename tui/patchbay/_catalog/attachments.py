"""The files that a patch names: read from its folder, or from the copy that the journal keeps."""

from __future__ import annotations

import os
import stat

from patchbay._catalog.limits import MAX_PATCH_BYTES, MAX_PATCH_FILES, MAX_TREE_DEPTH
from patchbay._target.core.paths import is_bytecode


def read_limited(path: str, limit: int) -> bytes:
    """Raises OSError for anything but a regular file within the limit; a pipe would block for ever."""
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise OSError("not a regular file")
    if status.st_size > limit:
        raise OSError(f"over the limit of {limit / 2**20:.0f} MiB")
    with open(path, "rb") as file:
        return file.read()


class FolderAttachments:
    """Keeps what it reads in `used`, which with the manifest is the patch's whole definition."""

    def __init__(self, folder: str) -> None:
        self.used: dict[str, bytes] = {}
        self._folder = os.path.realpath(folder)
        self._room = MAX_PATCH_BYTES

    def file(self, name: str) -> bytes:
        name = os.path.normpath(name)
        if name not in self.used:
            if len(self.used) >= MAX_PATCH_FILES:
                raise OSError(f"a patch may have at most {MAX_PATCH_FILES} files")
            self.used[name] = read_limited(self._inside(name), self._room)
            self._room -= len(self.used[name])
        return self.used[name]

    def tree(self, name: str) -> dict[str, bytes]:
        return {path: self.file(os.path.join(name, path)) for path in self._walk(name, "")}

    def _walk(self, name: str, prefix: str) -> list[str]:
        if prefix.count("/") > MAX_TREE_DEPTH:
            raise OSError(f"folders are nested more than {MAX_TREE_DEPTH} deep")
        paths = []
        with os.scandir(self._inside(os.path.join(name, prefix))) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                path = prefix + entry.name
                if is_bytecode(path):
                    continue
                if entry.is_dir() and entry.is_symlink():
                    raise OSError(f"{path} is a link to a folder; copy the folder in")
                paths += self._walk(name, path + "/") if entry.is_dir() else [path]
        return paths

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
