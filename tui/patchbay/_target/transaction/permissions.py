"""The mode and owner that each file and folder of a write is to have."""

from __future__ import annotations

import os
from contextlib import suppress

from ..core.digests import NOT_SHIPPED
from ..core.requests import Request
from ..packages.resolver import Packages
from ..store.store_files import DamageError, Journal, Store, StoreState
from ..system import durable_writes
from ..system.durable_writes import Access


def reversed_entry(store: Store, state: StoreState, request: Request) -> Journal | None:
    """The write that an undo or a redo reverses."""
    top = state.stacks.redo if request.action == "redo" else state.stacks.undo
    return store.finished(top) if top and request.steps is not None else None


class Permissions:
    """Decides the mode and owner of each file and folder of a write.

    What comes back, by an undo or because its patch is taken off, comes back as it was.
    """

    def __init__(self, places: Packages, store: Store, state: StoreState, request: Request) -> None:
        self._bits = {bit.path: bit.on for bit in request.bits}
        self._files: dict[str, Access] = {}
        self._folders: dict[str, Access] = {}
        stepped = reversed_entry(store, state, request)
        applying = {} if stepped else _applying_entries(store, state, request)
        for journal in [stepped] if stepped else applying.values():
            self._recall(journal)
        modes = {path: stepped.access[path].mode for path in stepped.modes} if stepped else {}
        for bit in request.bits:
            kept = state.remembered.get(bit.as_before or "")
            if kept and kept.number in applying and (was := applying[kept.number].access.get(bit.path)):
                self._bits[bit.path] = bool(was.mode & 0o100)
        # The files that stay, and get another mode.
        self.new_modes: dict[str, int] = {}
        for path, before, after in request.changes:
            if before is not None and after is not None and (path in modes or path in self._bits):
                now = durable_writes.access_of(places.real_path(path)).mode
                if (wanted := modes.get(path, self._with_bit(path, now))) != now:
                    self.new_modes[path] = wanted

    def of_replaced_file(self, path: str, present: Access) -> Access:
        return present._replace(mode=self.new_modes.get(path, present.mode))

    def of_new_file(self, path: str, folder: str) -> Access:
        access = self._files.get(path) or durable_writes.file_access_in(folder)
        return access._replace(mode=self._with_bit(path, access.mode))

    def of_new_folder(self, path: str, real: str) -> Access:
        return self._folders.get(path) or durable_writes.folder_access_in(os.path.dirname(real))

    def _recall(self, journal: Journal) -> None:
        files = {path for path, before, _ in journal.entry.files if before != NOT_SHIPPED}
        for path, access in journal.access.items():
            (self._files if path in files else self._folders)[path] = access

    def _with_bit(self, path: str, mode: int) -> int:
        """`mode` with the execute bits as the request wants them. As in git, whoever may read may run."""
        if self._bits.get(path) in (None, bool(mode & 0o100)):
            return mode
        return mode | 0o100 | (mode & 0o044) >> 2 if self._bits[path] else mode & ~0o111


def _applying_entries(store: Store, state: StoreState, request: Request) -> dict[int, Journal]:
    """The writes that applied the patches which this one takes off or replaces, newest first."""
    if not request.bits and all(change.before is not None for change in request.changes):
        return {}
    numbers = {state.remembered[patch].number for patch in request.records if patch in state.remembered}
    entries = {}
    for number in sorted(numbers, reverse=True):
        with suppress(DamageError):  # A patch still comes off when its history is lost.
            entries[number] = store.finished(number)
    return entries
