"""Reads zips from anywhere into memory: a mod's, or some files of a wheel."""

from __future__ import annotations

import contextlib
import io
import stat
import zipfile
import zlib

from patchbay._catalog.limits import MAX_PATCH_BYTES, MAX_PATCH_FILES
from patchbay._ops.dialogue import Dialogue
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.hints import option_hint
from patchbay._target.core.paths import is_clutter, path_problem
from patchbay._target.system.safe_reads import MAX_FILE_BYTES, open_regular

_ENCRYPTED, _UTF8_NAME, _DOS_FOLDER = 0x1, 0x800, 0x10
# What zipfile raises for an unsound archive, beside OSError.
DAMAGE: tuple[type[Exception], ...] = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError)
with contextlib.suppress(ImportError):  # A Python that was built from source often lacks it.
    from lzma import LZMAError

    DAMAGE += (LZMAError,)
_UNREADABLE: tuple[type[Exception], ...] = (OSError, *DAMAGE)


def mod_files(origin: str, content: bytes) -> dict[str, bytes]:
    """Unpacks a mod's zip in memory, without the clutter that macOS and Windows add.

    The names have forward slashes.
    """
    files: dict[str, bytes] = {}
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = [each for each in archive.infolist() if not each.filename.endswith(("/", "\\"))]
            if len(members) > MAX_PATCH_FILES or sum(each.file_size for each in members) > MAX_PATCH_BYTES:
                raise ValueError(f"it holds over {MAX_PATCH_FILES:,} files or {MAX_PATCH_BYTES >> 20} MiB")
            for member in members:
                name = _name_of(member)
                if is_clutter(name) or (member.external_attr & _DOS_FOLDER and not member.file_size):
                    continue
                is_link = stat.S_ISLNK(member.external_attr >> 16)
                if problem := "is a symbolic link" if is_link else path_problem(name):
                    raise ValueError(f"{name!r} {problem}")
                if member.flag_bits & _ENCRYPTED:
                    raise ValueError("it is protected by a password")
                with archive.open(member) as file:
                    files[name] = file.read(member.file_size)
    except _UNREADABLE as error:
        if not zipfile.is_zipfile(io.BytesIO(content)):
            raise PatchbayError(
                f"Cannot unpack {origin}: it is cut short or damaged.", next_step="Copy or download it again."
            ) from None
        raise PatchbayError(
            f"Cannot unpack {origin}: {error}.", next_step="Unpack it, and give the folder."
        ) from None
    return files


def _name_of(member: zipfile.ZipInfo) -> str:
    name = member.filename
    if not member.flag_bits & _UTF8_NAME:
        with contextlib.suppress(UnicodeError):  # macOS writes UTF-8 without saying so.
            name = name.encode("cp437").decode()
    return name.replace("\\", "/").removeprefix("./")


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
            next_step=[
                "Give the .whl file that this build was installed from.",
                option_hint("Or download the original", "--fetch"),
            ],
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
