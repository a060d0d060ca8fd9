"""Reads files out of a published wheel, here or on a server, trusting nothing in it."""

from __future__ import annotations

import bisect
import contextlib
import csv
import io
import os
import re
import zipfile
from collections.abc import Iterable, Iterator
from typing import IO, cast

from patchbay._ops.fetch.remote_file import RemoteFile
from patchbay._ops.fetch.zips import DAMAGE
from patchbay._target.core.digests import digest
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.paths import path_problem
from patchbay._target.packages.distributions import recorded_digest
from patchbay._target.system.safe_reads import MAX_FILE_BYTES

MAX_MEMBERS = 200_000
MAX_SOURCE_BYTES = 16 << 20  # Anything larger is a compiled program.
MAX_UNPACKED_BYTES = 2 << 30

_LIBRARY = re.compile(r"\.so(\.\d+)*$")
_RECORD = re.compile(r"[^/]+\.dist-info/RECORD")
_UNSOUND: tuple[type[Exception], ...] = (*DAMAGE, csv.Error)


class Wheel:
    def __init__(self, source: str | RemoteFile, name: str) -> None:
        self._source, self._name = source, os.path.basename(name)
        with self._refusing_damage():
            self._archive = zipfile.ZipFile(cast("str | IO[bytes]", source))
            self._members = _members(self._archive)
            self._starts = sorted(member.header_offset for member in self._archive.infolist())
            self.sources = _sources(self._members.values())  # all but compiled files
            records = [name for name in self.sources if _RECORD.fullmatch(name)]
            if len(records) != 1:
                raise ValueError(f"It has {len(records)} RECORD files, and not one.")
            self.record_path = records[0]
            self._rows: dict[str, list[str]] = {}
            # The version is read from METADATA, which lies close by.
            self._load([self.record_path, self.record_path.replace("/RECORD", "/METADATA")])
            self._rows = rows_of(self._archive.read(self.record_path).decode())

    def close(self) -> None:
        self._archive.close()

    def record_of_sources(self) -> bytes:
        """A RECORD that lists exactly `sources`, so that an audit of them is clean."""
        text = io.StringIO()
        csv.writer(text).writerows(self._rows.get(name, [name, "", ""]) for name in self.sources)
        return text.getvalue().encode()

    def digest(self, name: str) -> str | None:
        return recorded_digest(self._rows[name][1]) if name in self._rows else None

    def read(self, names: Iterable[str]) -> Iterator[tuple[str, bytes]]:
        """Those of `names` that it holds, each checked against its RECORD."""
        held = [n for n in names if n in self._members and self._members[n].file_size <= MAX_FILE_BYTES]
        with self._refusing_damage():
            self._load(held)
        for name in held:
            with self._refusing_damage():
                content = self._archive.read(name)
                if self.digest(name) not in (None, digest(content)):
                    raise ValueError(f"{name} does not have the checksum that its RECORD gives.")
            yield name, content

    def _load(self, names: list[str]) -> None:
        if isinstance(self._source, RemoteFile):
            starts = [self._members[name].header_offset for name in names if name in self._members]
            ends = [*self._starts, self._archive.start_dir]
            self._source.load(range(start, ends[bisect.bisect(self._starts, start)]) for start in starts)

    @contextlib.contextmanager
    def _refusing_damage(self) -> Iterator[None]:
        try:
            yield
        except _UNSOUND as error:
            raise PatchbayError(
                f"{self._name} is not a usable wheel.",
                [str(error)],
                "Try again; if it stays so, tell whoever runs your package index.",
            ) from error


def rows_of(record: str) -> dict[str, list[str]]:
    return {row[0]: row for row in csv.reader(record.splitlines()) if len(row) == 3}


def _members(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    if len(archive.infolist()) > MAX_MEMBERS:
        raise ValueError(f"It holds more than {MAX_MEMBERS:,} files.")
    members = {member.filename: member for member in archive.infolist() if not member.is_dir()}
    for name in members:
        # Below a stand-in folder, since a wheel may hold the .dist-info that a patch may not.
        if path_problem(f"site/{name}"):
            raise ValueError(f"{name!r} is not a plain path inside it.")
    for folder in {name.rpartition("/")[0] for name in members}:
        while folder:
            if folder in members:
                raise ValueError(f"{folder!r} is both a file and a folder.")
            folder = folder.rpartition("/")[0]
    return members


def _sources(members: Iterable[zipfile.ZipInfo]) -> list[str]:
    sources = [m for m in members if m.file_size <= MAX_SOURCE_BYTES and not _LIBRARY.search(m.filename)]
    if sum(member.file_size for member in sources) > MAX_UNPACKED_BYTES:
        raise ValueError(f"It unpacks to more than {MAX_UNPACKED_BYTES:,} bytes.")
    return [member.filename for member in sources]
