"""Reads zip archives, trusting nothing in them: wheels, here or on a server, and zipped mods."""

from __future__ import annotations

import bisect
import contextlib
import csv
import functools
import io
import re
import stat
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import IO

from patchbay._catalog.patch import MAX_PATCH_BYTES, MAX_PATCH_FILES
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.install import digest, is_clutter, path_problem
from patchbay._target.packages.distributions import recorded_digest
from patchbay._target.system.files import MAX_FILE_BYTES, open_regular

MAX_MEMBERS = 200_000
MAX_SOURCE_BYTES = 16 << 20  # Anything larger is a compiled program.
MAX_UNPACKED_BYTES = 2 << 30

_LIBRARY = re.compile(r"\.so(\.\d+)*$")
_RECORD = re.compile(r"[^/]+\.dist-info/RECORD")
_ENCRYPTED, _UTF8_NAME, _DOS_FOLDER = 0x1, 0x800, 0x10
# What reading an unsound archive raises.
_DAMAGE: tuple[type[Exception], ...] = (
    OSError,
    zipfile.BadZipFile,
    zlib.error,
    csv.Error,
    EOFError,
    ValueError,
    RuntimeError,
)
with contextlib.suppress(ImportError):  # A Python that was built from source often lacks it.
    from lzma import LZMAError

    _DAMAGE += (LZMAError,)


class UnusableWheelError(PatchbayError):
    def __init__(self, name: str, error: Exception) -> None:
        super().__init__(
            f"Cannot read the wheel {name}: {getattr(error, 'strerror', None) or str(error).rstrip('.')}.",
            next_step="Try again; if it stays so, tell whoever runs your package index.",
        )


class Wheel:
    """A wheel whose files are checked against its RECORD as they are read.

    `prefetch` is told which ranges of `file` are about to be read, so that a remote one needs few requests.
    """

    def __init__(
        self, file: IO[bytes], name: str, prefetch: Callable[[Iterable[range]], None] = lambda spans: None
    ) -> None:
        self._name, self._prefetch = name, prefetch
        with self._refusing_damage():
            self._archive = zipfile.ZipFile(file)
            self._members = _members(self._archive)
            self._starts = sorted(member.header_offset for member in self._archive.infolist())
            self._records = [name for name in self._members if _RECORD.fullmatch(name)]
            self._rows: dict[str, list[str]] = {}
            for record in self._records[:1]:
                # The version is read from METADATA, which lies close by.
                self._load([record.replace("/RECORD", "/METADATA"), record])
                self._rows = rows_of(b"".join(content for _, content in self.read([record])).decode())

    @functools.cached_property
    def sources(self) -> list[str]:
        """All of its files but the compiled ones."""
        with self._refusing_damage():
            return _sources(self._members.values())

    @property
    def paths(self) -> list[str]:
        return list(self._members)

    @property
    def record_path(self) -> str:
        if len(self._records) != 1:
            raise UnusableWheelError(self._name, ValueError(f"it has {len(self._records)} RECORD files"))
        return self._records[0]

    def record_of_sources(self) -> bytes:
        """A RECORD that lists exactly `sources`, so that an audit of them is clean."""
        text = io.StringIO()
        csv.writer(text).writerows(self._rows.get(name, [name, "", ""]) for name in self.sources)
        return text.getvalue().encode()

    def digest(self, name: str) -> str | None:
        return recorded_digest(self._rows[name][1]) if name in self._rows else None

    def files_with_digests(self, wanted: dict[str, str]) -> dict[str, bytes]:
        """Its files that have these digests, by path. One that RECORD rules out is not read."""
        possible = [path for path, sha256 in wanted.items() if self.digest(path) in (None, sha256)]
        return {path: content for path, content in self.read(possible) if digest(content) == wanted[path]}

    def read(self, names: Iterable[str]) -> Iterator[tuple[str, bytes]]:
        """Yields the name and content of each of `names` that it holds."""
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
        starts = [self._members[name].header_offset for name in names if name in self._members]
        ends = [*self._starts, self._archive.start_dir]
        self._prefetch(range(start, ends[bisect.bisect(self._starts, start)]) for start in starts)

    @contextlib.contextmanager
    def _refusing_damage(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            raise UnusableWheelError(self._name, error) from error


@contextlib.contextmanager
def local_wheel(path: str) -> Iterator[Wheel]:
    try:
        descriptor, _ = open_regular(path)
    except (OSError, ValueError) as error:
        raise UnusableWheelError(path, error) from error
    with open(descriptor, "rb") as file:
        yield Wheel(file, path)


def rows_of(record: str) -> dict[str, list[str]]:
    return {row[0]: row for row in csv.reader(record.splitlines()) if len(row) == 3}


def _members(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    if len(archive.infolist()) > MAX_MEMBERS:
        raise ValueError(f"it holds more than {MAX_MEMBERS:,} files.")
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
        raise ValueError(f"it unpacks to more than {MAX_UNPACKED_BYTES:,} bytes.")
    return [member.filename for member in sources]


def mod_files(origin: str, content: bytes) -> dict[str, bytes]:
    """Unpacks a mod's zip in memory, without the clutter that macOS and Windows add.

    The names have forward slashes.
    """
    files: dict[str, bytes] = {}
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = [entry for entry in archive.infolist() if not entry.filename.endswith(("/", "\\"))]
            if len(members) > MAX_PATCH_FILES or sum(entry.file_size for entry in members) > MAX_PATCH_BYTES:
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
    except _DAMAGE as error:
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
