"""What an installer wrote down about a distribution: its name, its version and its RECORD."""

from __future__ import annotations

import binascii
import os
from bisect import bisect_left
from collections.abc import Iterable

from ..core.digests import digest
from ..system.safe_reads import bytes_or_empty, is_package, names_or_empty, text_or_empty

OWN_PREFIX = "_patchbay_"  # of the top-level names that runtime hooks add
_FROM_URLSAFE = bytes.maketrans(b"-_", b"+/")
_FILES_THAT_TELL_BUILDS_APART = 40


def normalized(name: str) -> str:
    return name.lower().replace("-", "_").replace(".", "_")


def recorded_digest(field: str) -> str | None:
    """RECORD's `sha256=…` in hex; None for an empty field or another algorithm."""
    algorithm, _, value = field.partition("=")
    if algorithm != "sha256" or not value.isascii():
        return None
    if len(value) == 64:  # Some build tools write hex, against the standard.
        return value.lower()
    try:
        raw = binascii.a2b_base64(value.encode().translate(_FROM_URLSAFE) + b"==")
    except binascii.Error:
        return None
    return raw.hex() if len(raw) == 32 else None


def _least_quoted(record: str) -> str:
    """Removes needless CSV quotes, since the functions below expect them only around odd paths."""
    if ',"sha256=' not in record:  # vLLM's own quotes hundreds of paths, and rewriting it is slow.
        return record
    import re

    return re.sub(r'(?m)^(?:"([^",\n]*)"|(.*)),"?([^",\n]*)"?,"?(\d*)"?\r?$', r"\1\2,\3,\4", record)


def record_lines(record: str, top: str) -> list[str]:
    """The lines of a RECORD for `top` and what lies under it, less bytecode."""
    starts = (f"{top}/", f"{top},", f'"{top}/')
    return [line for line in record.splitlines() if line.startswith(starts) and ".pyc," not in line]


def record_rows(record: str, top: str) -> dict[str, str]:
    """The hash field of each of those lines, by path."""
    rows = {}
    for line in record_lines(record, top):
        fields = line.rsplit(",", 2)
        path = fields[0]
        if path[0] == '"':
            path = path[1:-1].replace('""', '"')
        if len(fields) == 3 and not path.endswith((".pyo", "/")) and "/../" not in path and "\0" not in path:
            rows[path] = fields[1]
    return rows


def hash_fields(record: str, paths: Iterable[str]) -> dict[str, str]:
    """RECORD's hash field for each of `paths` that it lists, found without parsing every line.

    The paths must hold no comma or quote.
    """
    lines = sorted(record.split("\n"))  # Installers write them in order, so this is quick.
    fields = {}
    for path in paths:
        line = lines[bisect_left(lines, f"{path}-") - 1]  # "-" is the character after ","
        if line.startswith(f"{path},"):
            fields[path] = line.split(",")[1]
    return fields


class Distribution:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.name = normalized(os.path.splitext(os.path.basename(folder))[0].partition("-")[0])
        self._record: str | None = None

    def text(self, name: str) -> str:
        return text_or_empty(os.path.join(self.folder, name))

    @property
    def record(self) -> str:
        if self._record is None:
            self._record = _least_quoted(self.text("RECORD"))
        return self._record

    @property
    def version(self) -> str | None:
        headers = (self.text("METADATA") or self.text("PKG-INFO")).partition("\n\n")[0]
        for line in headers.splitlines():
            if line.startswith("Version:") and line[8:].strip().isprintable():
                return line[8:].strip() or None
        return os.path.splitext(os.path.basename(self.folder))[0].partition("-")[2].partition("-")[0] or None

    @property
    def label(self) -> str:
        return f"{self.name} {self.version or ''}".strip()

    def ships(self, top: str) -> bool:
        record = self.record
        if top not in record:
            return False
        return record.startswith((f"{top}/", f"{top},")) or f"\n{top}/" in record or f"\n{top}," in record


class SiteFolder:
    """One folder of installed distributions, as it is now. Make a new one for each operation."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.names = names_or_empty(folder)
        self.distributions = [
            Distribution(f"{folder}/{name}")
            for name in self.names
            if name.endswith((".dist-info", ".egg-info"))
        ]

    def named(self, name: str) -> list[Distribution]:
        wanted = normalized(name)
        return [found for found in self.distributions if found.name == wanted]

    def installed(self, path: str) -> bool:
        """Whether `path` is inside this folder, and some RECORD lists it."""
        inner = os.path.relpath(os.path.realpath(path), os.path.realpath(self.folder))
        return not inner.startswith("../") and any(found.ships(inner) for found in self.distributions)

    def owners(self, top: str) -> list[Distribution]:
        """The distributions that installed a top-level name. A namespace package has several."""
        if top.startswith(OWN_PREFIX):
            return []  # Spares every `status` a read of every RECORD.
        owners = [found for found in self.named(top) if found.ships(top)]
        if not owners or not is_package(f"{self.folder}/{top}"):
            owners = [found for found in self.distributions if found.ships(top)]
        names = dict.fromkeys(owner.name for owner in owners)
        return [self._on_disk([owner for owner in owners if owner.name == name], top) for name in names]

    def _on_disk(self, builds: list[Distribution], top: str) -> Distribution:
        """Of several builds of one distribution, the one whose RECORD best matches the files.

        Copying one install over another leaves two RECORDs.
        """
        if len(builds) == 1:
            return builds[0]
        rows = [record_rows(build.record, top) for build in builds]
        disputed = [
            path
            for path in sorted(set().union(*rows))
            if path.endswith(".py") and all(path in each for each in rows)
            if len({each[path] for each in rows}) > 1
        ][:_FILES_THAT_TELL_BUILDS_APART]
        found = {path: digest(bytes_or_empty(f"{self.folder}/{path}")) for path in disputed}
        agreement = [sum(recorded_digest(each[path]) == found[path] for path in disputed) for each in rows]
        return builds[agreement.index(max(agreement))]


def rows_of(owners: Iterable[Distribution], top: str) -> dict[str, str]:
    rows: dict[str, str] = {}
    for owner in owners:
        rows.update(record_rows(owner.record, top))
    return rows
