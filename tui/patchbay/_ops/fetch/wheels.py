"""Unpacks the readable part of a wheel, trusting nothing in it."""

from __future__ import annotations

import csv
import io
import os
import re
import zipfile

from patchbay._ops.dialogue import Dialogue
from patchbay._ops.fetch.zips import DAMAGE
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.install import digest
from patchbay._target.core.paths import path_problem
from patchbay._target.packages.distributions import recorded_digest
from patchbay._target.system.durable_writes import create_file

MAX_MEMBERS = 200_000
MAX_SOURCE_BYTES = 16 << 20  # Anything larger is a compiled program.
MAX_UNPACKED_BYTES = 2 << 30

_LIBRARY = re.compile(r"\.so(\.\d+)*$")
_RECORD = re.compile(r"[^/]+\.dist-info/RECORD")
_UNSOUND: tuple[type[Exception], ...] = (*DAMAGE, csv.Error, FileExistsError, NotADirectoryError)


def unpack_sources(wheel: str, folder: str, dialogue: Dialogue, label: str) -> None:
    """Fill the empty `folder`. Compiled files are left out, of RECORD too, so that an audit is clean."""
    try:
        with zipfile.ZipFile(wheel) as archive:
            members = _sources(archive)
            record, rows = _record(archive, members)
            for number, member in enumerate(members):
                dialogue.progress(label, number, len(members))
                if member.filename != record:
                    content = archive.read(member)
                    _check(member.filename, content, rows)
                    create_file(os.path.join(folder, member.filename), content)
    except _UNSOUND as error:
        raise PatchbayError(
            f"{os.path.basename(wheel)} is not a sound wheel.",
            [str(error)],
            "Try again; if it stays so, tell whoever runs your package index.",
        ) from error
    kept = io.StringIO()
    csv.writer(kept).writerows(rows[member.filename] for member in members if member.filename in rows)
    create_file(os.path.join(folder, record), kept.getvalue().encode())


def _sources(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    if len(archive.infolist()) > MAX_MEMBERS:
        raise ValueError(f"It holds more than {MAX_MEMBERS:,} files.")
    members = [member for member in archive.infolist() if not member.is_dir()]
    for member in members:
        # Below a stand-in folder, since a wheel may hold the .dist-info that a patch may not.
        if path_problem(f"site/{member.filename}"):
            raise ValueError(f"{member.filename!r} is not a plain path inside it.")
    sources = [m for m in members if m.file_size <= MAX_SOURCE_BYTES and not _LIBRARY.search(m.filename)]
    if sum(member.file_size for member in sources) > MAX_UNPACKED_BYTES:
        raise ValueError(f"It unpacks to more than {MAX_UNPACKED_BYTES:,} bytes.")
    return sources


def _record(archive: zipfile.ZipFile, members: list[zipfile.ZipInfo]) -> tuple[str, dict[str, list[str]]]:
    names = [member.filename for member in members if _RECORD.fullmatch(member.filename)]
    if len(names) != 1:
        raise ValueError(f"It has {len(names)} RECORD files, and not one.")
    rows = csv.reader(archive.read(names[0]).decode().splitlines())
    return names[0], {row[0]: row for row in rows if len(row) == 3}


def _check(name: str, content: bytes, rows: dict[str, list[str]]) -> None:
    field = rows[name][1] if name in rows else ""
    if field.partition("=")[0] == "sha256" and recorded_digest(field) != digest(content):
        raise ValueError(f"{name} does not have the digest that its RECORD gives.")
