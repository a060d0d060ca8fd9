"""What an exported mod knows of the vLLM that it runs on."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Optional

from ..core.digests import NOT_SHIPPED, digest
from ..core.install import Install, Snapshot
from ..core.requests import HistoryEntry, Remembered

FileTable = dict[str, Optional[bytes]]


class Build:
    """The install that a mod runs on: its files, their originals, and the patches and writes in its history.

    `entries` come newest first, and `stored` has earlier files from the store, by digest.
    """

    def __init__(
        self,
        install: Install,
        snapshot: Snapshot,
        remembered: Mapping[str, Remembered] | None = None,
        entries: Sequence[HistoryEntry] = (),
        stored: Mapping[str, bytes] | None = None,
        modules: frozenset[str] = frozenset(),
    ) -> None:
        self.install = install
        self.snapshot = snapshot
        self.stored = stored or {}
        self.modules = modules  # those that a hook waits for, and this build has
        self.applied = {name: kept for name, kept in (remembered or {}).items() if kept.same_install}
        self.records = {name: record_fields(kept.record) for name, kept in self.applied.items()}
        self._writes: dict[str, list[tuple[int, str, str]]] = {}
        for entry in entries:
            for path, before, after in entry.files:
                self._writes.setdefault(path, []).append((entry.number, before, after))
        self.originals: FileTable = {}  # each file as it shipped, where that is available
        for path, content in snapshot.files.items():
            shipped = snapshot.shipped.get(path)
            if self.is_as_shipped(path) or shipped == NOT_SHIPPED:
                self.originals[path] = content if shipped else None
            elif shipped and shipped in self.stored:
                self.originals[path] = self.stored[shipped]

    def is_as_shipped(self, path: str) -> bool:
        return self.snapshot.shipped.get(path) == digest(self.snapshot.files[path])

    def is_explained(self, path: str) -> bool:
        """Whether Patchbay's own writes lead from the shipped file to the one on the disk."""
        return self.snapshot.shipped.get(path) in self._versions(path)

    def is_untouched_since(self, path: str, number: int) -> bool:
        """Whether only Patchbay has written the file since that entry."""
        since = [write for write in self._writes.get(path, ()) if write[0] >= number]
        return len(self._versions(path)) > len(since)

    def beneath_patches(self, path: str) -> bytes | None:
        is_known = path in self.originals and self.is_explained(path)
        return self.originals[path] if is_known else self.snapshot.files[path]

    def _versions(self, path: str) -> list[str]:
        """The file's digests from now back, as far as the history accounts for them."""
        versions = [digest(self.snapshot.files[path])]
        for _, before, after in self._writes.get(path, ()):
            if after != versions[-1]:
                break
            versions.append(before)
        return versions


def record_fields(record: bytes) -> dict[str, Any]:
    """A patch's journal record, parsed from JSON. Empty if it is damaged."""
    with suppress(ValueError, RecursionError):
        fields = json.loads(record)
        if isinstance(fields, dict) and isinstance(fields.get("manifest"), dict):
            return fields
    return {}


def is_same_patch(one: dict[str, Any], other: dict[str, Any]) -> bool:
    """Of two records: whether they make the same edits, whatever their titles say."""
    sides = [(each.get("manifest", {}).get("edit"), each.get("files")) for each in (one, other)]
    return sides[0] == sides[1]
