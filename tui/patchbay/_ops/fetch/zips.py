"""Reads zips that nothing vouches for into memory: a mod's, or some files of a wheel."""

from __future__ import annotations

import contextlib
import io
import stat
import zipfile
import zlib

from patchbay._catalog.limits import MAX_PATCH_BYTES, MAX_PATCH_FILES
from patchbay._ops.dialogue import Dialogue
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.paths import path_problem
from patchbay._target.system.safe_reads import MAX_FILE_BYTES, open_regular

# What zipfile raises for an unsound archive, beside OSError.
DAMAGE: tuple[type[Exception], ...] = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError)
with contextlib.suppress(ImportError):  # A Python that was built from source often lacks it.
    from lzma import LZMAError

    DAMAGE += (LZMAError,)
_UNREADABLE: tuple[type[Exception], ...] = (OSError, *DAMAGE)


def mod_files(origin: str, content: bytes) -> dict[str, bytes]:

    files: dict[str, bytes] = {}
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = [each for each in archive.infolist() if not each.filename.endswith(("/", "\\"))]
            if len(members) > MAX_PATCH_FILES or sum(each.file_size for each in members) > MAX_PATCH_BYTES:
                raise ValueError(f"it holds over {MAX_PATCH_FILES:,} files or {MAX_PATCH_BYTES >> 20} MiB")
            for member in members:
                name = member.filename.replace("\\", "/").removeprefix("./")
                is_link = stat.S_ISLNK(member.external_attr >> 16)
                if problem := "is a symbolic link" if is_link else path_problem(name):
                    raise ValueError(f"{name!r} {problem}")
                if not name.startswith("__MACOSX/"):
                    with archive.open(member) as file:
                        files[name] = file.read(member.file_size)
    except _UNREADABLE as error:
        raise PatchbayError(f"Cannot unpack {origin}: {error}.", next_step="Give the mod's folder.") from None
    return files


def wheel_files(wheel: str, paths: list[str], dialogue: Dialogue) -> dict[str, bytes | None]:

    try:
        with open(open_regular(wheel)[0], "rb") as file, zipfile.ZipFile(file) as archive:
            members = {}
            for number, path in enumerate(paths):
                dialogue.progress("Reading the wheel", number, len(paths) if len(paths) > 100 else None)
                members[path] = _member(archive, path)
            return members
    except _UNREADABLE as error:
        raise PatchbayError(
            f"Cannot read the wheel {wheel}: {getattr(error, 'strerror', None) or error}.",
            next_step="Give the .whl file that this build was installed from, or use --fetch.",
        ) from error


def _member(archive: zipfile.ZipFile, path: str) -> bytes | None:
    try:
        member = archive.getinfo(path)
    except KeyError:
        return None
    if member.file_size > MAX_FILE_BYTES:
        return None
    with archive.open(member) as file:
        return file.read(member.file_size + 1)
