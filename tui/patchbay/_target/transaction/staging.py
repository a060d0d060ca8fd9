"""The forward half of a write: describe it, save what it replaces, and lay the new files beside the old."""

from __future__ import annotations

import errno
import os
import time
from contextlib import suppress

from ..core.digests import NOT_SHIPPED, digest
from ..core.install import Install
from ..core.requests import HistoryEntry, Request
from ..packages import resolver
from ..store.store_files import Journal, Store, StoredPatch, StoreState, UndoTops, encode
from ..system import durable_writes
from ..system.durable_writes import Access, NewFile
from . import bytecode
from .permissions import Permissions, reversed_entry
from .preflight import user_name
from .staged_files import Slot, converted_folders, file_at, folders_above, slot_for

_NO_HARD_LINK = (errno.EPERM, errno.EMLINK, errno.ENOTSUP, errno.EXDEV, errno.ENOSYS)


class StagedWrite:
    """One write: its journal, and the steps that stage its files and swap them in.

    Making one only reads. Its steps raise OSError, and leave the rest to recovery.
    """

    def __init__(self, install: Install, store: Store, state: StoreState, request: Request) -> None:
        self.install, self.store, self.state, self.request = install, store, state, request
        self._contents: dict[str, bytes] = {}
        token = os.urandom(6).hex()
        places = resolver.Packages(install)
        self._permissions = Permissions(places, store, state, request)
        files = tuple(
            (change.path, self._keep(change.before), self._keep(change.after))
            for change in request.changes
            if change.before != change.after or change.path in self._permissions.new_modes
        )
        written = {path for path, _, _ in files}
        self.slots = [slot_for(places, token, index, file, written) for index, file in enumerate(files)]
        self._folders = folders_above(self.slots)
        self._reversed = reversed_entry(store, state, request)
        entry = HistoryEntry(
            state.last + 1,
            time.time(),
            request.who or user_name(os.geteuid()),
            request.action,
            request.summary,
            tuple(request.patches),
            files,
            install.vllm_version,
            request.group,
            request.steps,
        )
        paths = [change.path for change in request.changes] or [path for path, _ in request.relies_on]
        names = {path.partition("/")[0] for path in paths or ["vllm"]} | {name for _, name in request.touches}
        identities = {name: resolver.identity(install, name) for name in sorted(names)}
        records = self._records(entry, identities)
        self.journal = Journal(
            entry,
            token,
            identities,
            self._present_access(),
            [path for path, real in self._folders.items() if not os.path.isdir(real)],
            [name for name in self._contents if not os.path.lexists(store.object_path(name))],
            {patch: state.remembered.get(patch) for patch in records},
            records,
            state.stacks,
            self._stacks(entry.number),
            self._permissions.new_modes,
            request.nodes,
        )

    def stage(self) -> None:
        """Writes all that needs free space: the journal, the store's copies and the staged files.

        The journal comes first, to name all that may be left.
        """
        store, journal = self.store, encode(self.journal)
        store.create(store.objects, store.history)
        durable_writes.write_durably([store.new_file(store.next_journal_path, journal)])
        os.rename(store.next_journal_path, store.journal_path)
        durable_writes.sync_folders([store.folder])
        durable_writes.write_durably(
            [
                *self._unsaved_objects(),
                store.new_file(store.entry_path(self.journal.entry.number), journal),
                store.new_file(store.next_state_path, encode(self.state.after(self.journal))),
            ]
        )
        durable_writes.sync_folders([store.objects, store.history])
        converted = converted_folders(self.slots)
        self._make_folders([path for path in self.journal.new_folders if path not in converted])
        durable_writes.write_durably(
            [self._new_file(slot) for slot in self.slots if slot.after != NOT_SHIPPED]
        )
        for slot in self.slots:
            mode = self.journal.modes.get(slot.path)
            if mode is not None and durable_writes.access_of(slot.staged).mode != mode:
                os.chmod(slot.staged, mode)  # The old file's ACL brought the old mode with it.
            if NOT_SHIPPED not in (slot.before, slot.after):
                self._keep_spare(slot)

    def swap(self) -> None:
        rest = self._make_way()
        # New files first and removals last, so that a server that starts meanwhile finds what it imports.
        for slot in sorted(rest, key=lambda slot: (slot.after == NOT_SHIPPED, slot.before != NOT_SHIPPED)):
            if slot.after == NOT_SHIPPED:
                os.rename(slot.real, slot.spare)
            else:
                os.rename(slot.staged, slot.real)
        changed = bytecode.drop(slot.real for slot in self.slots)
        changed |= {folder for slot in self.slots for folder in (slot.folder, slot.staging_folder)}
        changed |= {os.path.dirname(self._folders[path]) for path in self.journal.new_folders}
        durable_writes.sync_folders(changed)
        for slot in self.slots:
            if digest(file_at(slot.real)) != slot.after:
                raise OSError(errno.EIO, "Reads back different from what was written", slot.real)

    def _make_way(self) -> list[Slot]:
        """Clears each name that turns from a file into a folder, or back. Returns the slots left to swap."""
        converted, rest = converted_folders(self.slots), []
        for slot in self.slots:
            if slot.after == NOT_SHIPPED and (slot.inside or slot.path in converted):
                os.rename(slot.real, slot.spare)
            else:
                rest.append(slot)
        for real in reversed(converted.values()):
            bytecode.remove_if_only_bytecode(real)
        self._make_folders([path for path in self.journal.new_folders if path in converted])
        return rest

    def _make_folders(self, paths: list[str]) -> None:
        for path in paths:
            real = self._folders[path]
            durable_writes.make_folder(real, self._permissions.of_new_folder(path, real))

    def _keep(self, content: bytes | None) -> str:
        name = digest(content)
        if content is not None:
            self._contents[name] = content
        return name

    def _records(self, entry: HistoryEntry, identities: dict[str, str]) -> dict[str, StoredPatch | None]:
        earlier = self._reversed.records_before if self._reversed else {}
        touched: dict[str, dict[str, str]] = {}
        for patch, name in self.request.touches:
            touched.setdefault(patch, {})[name] = identities[name]
        records: dict[str, StoredPatch | None] = {}
        for patch, record in self.request.records.items():
            kept = StoredPatch(
                self._keep(record), entry.number, entry.vllm_version, touched.get(patch, identities)
            )
            was = earlier.get(patch)
            records[patch] = None if record is None else was if was and was.record == kept.record else kept
        return records

    def _stacks(self, number: int) -> UndoTops:
        if self._reversed is None:
            return UndoTops(undo=number)
        if self.request.action == "redo":
            return UndoTops(self.request.steps, self._reversed.stacks_before.redo)
        return UndoTops(self._reversed.stacks_before.undo, number)

    def _present_access(self) -> dict[str, Access]:
        present = {slot.path: slot.real for slot in self.slots if slot.before != NOT_SHIPPED}
        present.update(folders_above([slot for slot in self.slots if slot.after == NOT_SHIPPED]))
        return {path: durable_writes.access_of(real) for path, real in present.items()}

    def _unsaved_objects(self) -> list[NewFile]:
        like = {name: self.journal.access.get(s.path) for s in self.slots for name in (s.before, s.after)}
        unsaved = []
        for name, content in self._contents.items():
            with suppress(PermissionError):  # Another operator's private copy gives way to ours.
                if self.store.content(name) is not None:
                    continue
            unsaved.append(self.store.new_file(self.store.object_path(name), content, like.get(name)))
        return unsaved

    def _new_file(self, slot: Slot) -> NewFile:
        content = self._contents[slot.after]
        if slot.before != NOT_SHIPPED:
            access = self._permissions.of_replaced_file(slot.path, self.journal.access[slot.path])
            return NewFile(slot.staged, content, access, replaces=slot.real)
        return NewFile(slot.staged, content, self._permissions.of_new_file(slot.path, slot.staging_folder))

    def _keep_spare(self, slot: Slot) -> None:
        if os.path.islink(slot.real):
            os.symlink(os.readlink(slot.real), slot.spare)
            return
        try:
            os.link(slot.real, slot.spare)
        except OSError as error:
            if error.errno not in _NO_HARD_LINK:
                raise
            access = self.journal.access[slot.path]
            durable_writes.write_durably(
                [NewFile(slot.spare, self._contents[slot.before], access, replaces=slot.real)]
            )
