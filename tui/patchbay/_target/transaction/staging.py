"""The forward half of a write: describe it, save what it replaces, and lay the new files beside the old."""

from __future__ import annotations

import errno
import os
import time
from contextlib import suppress

from ..core.install import NOT_SHIPPED, Install, digest
from ..core.requests import Change, HistoryEntry, Request
from ..packages import resolver
from ..store.store_files import Journal, Store, StoredPatch, StoreState, UndoTops, encode
from ..system.files import Access, NewFile, access_of, make_folder, sync_folders, write_durably
from . import staged_files
from .preflight import user_name
from .staged_files import (
    Permissions,
    Slot,
    around_the_hook,
    converted_folders,
    file_at,
    folders_above,
    reversed_entry,
    slot_for,
)

_NO_HARD_LINK = (errno.EPERM, errno.EMLINK, errno.ENOTSUP, errno.EXDEV, errno.ENOSYS)


class StagedWrite:
    """One write: its journal, and the steps that stage its files and swap them in.

    Making one only reads. Its steps raise OSError, and leave the rest to recovery.
    """

    def __init__(
        self,
        install: Install,
        store: Store,
        state: StoreState,
        request: Request,
        hook_changes: tuple[Change, ...] | None,
    ) -> None:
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
        hook_files = tuple((path, self._keep(old), self._keep(new)) for path, old, new in hook_changes or ())
        written = {path for path, _, _ in files}
        # A trial is never committed, and an empty folder would still import.
        emptied = staged_files.emptied_folders(places, files) if request.action == "bisect" else ()
        written.update(emptied)
        slots = [
            slot_for(places, token, index, file, written) for index, file in enumerate((*files, *hook_files))
        ]
        self.slots = [slot for slot in slots if slot.path not in request.elsewhere]
        self._elsewhere = [slot for slot in slots if slot.path in request.elsewhere]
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
            request.mod,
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
            None if hook_changes is None else hook_files,
            request.elsewhere,
            emptied,
            request.keep_caches,
        )

    def stage(self) -> None:
        """Writes all that needs free space: the journal, the store's copies and the staged files.

        The journal comes first, to name all that may be left.
        """
        store, journal = self.store, encode(self.journal)
        store.create(store.objects, store.history)
        write_durably([store.new_file(store.next_journal_path, journal)])
        os.rename(store.next_journal_path, store.journal_path)
        sync_folders([store.folder])
        write_durably(
            [
                *self._unsaved_objects(),
                store.new_file(store.entry_path(self.journal.entry.number), journal),
                store.new_file(store.next_state_path, encode(self.state.after(self.journal))),
            ]
        )
        sync_folders([store.objects, store.history])
        converted = converted_folders(self.slots)
        self._make_folders([path for path in self.journal.new_folders if path not in converted])
        write_durably([self._new_file(slot) for slot in self.slots if slot.after != NOT_SHIPPED])
        for slot in self.slots:
            mode = self.journal.modes.get(slot.path)
            if mode is not None and access_of(slot.staged).mode != mode:
                os.chmod(slot.staged, mode)  # The old file's ACL brought the old mode with it.
            if NOT_SHIPPED not in (slot.before, slot.after):
                self._keep_spare(slot)
                if slot.path.endswith(".py") and os.path.exists(slot.real):
                    staged_files.outdate_bytecode(
                        slot.staged, slot.real, is_trial=self.request.action == "bisect"
                    )

    def swap(self) -> None:
        arriving, code, leaving = around_the_hook(self.journal, self.slots)
        for slot in arriving:
            os.rename(slot.staged, slot.real)
        rest = self._make_way(code)
        # New files first and removals last, so that a server that starts meanwhile finds what it imports.
        rest.sort(key=lambda slot: (slot.after == NOT_SHIPPED, slot.before != NOT_SHIPPED))
        for slot in (*rest, *leaving):
            if slot.after == NOT_SHIPPED:
                os.rename(slot.real, slot.spare)
            else:
                staged_files.pin(slot)
                os.rename(slot.staged, slot.real)
                staged_files.unpin(slot)
        for slot in self._elsewhere:
            with suppress(OSError):  # In a mounted folder, that is for the host to do.
                staged_files.drop_bytecode([slot.real])
        changed = staged_files.drop_bytecode(slot.real for slot in self.slots)
        changed |= {folder for slot in self.slots for folder in (slot.folder, slot.staging_folder)}
        changed |= {os.path.dirname(self._folders[path]) for path in self.journal.new_folders}
        sync_folders(changed)
        for slot in self.slots:
            if digest(file_at(slot.real)) != slot.after:
                raise OSError(errno.EIO, "Reads back different from what was written", slot.real)

    def _make_way(self, slots: list[Slot]) -> list[Slot]:
        """Clears each name that turns from a file into a folder, or back. Returns the slots left to swap."""
        converted, rest = converted_folders(slots), []
        for slot in slots:
            if slot.after == NOT_SHIPPED and (slot.inside or slot.path in converted):
                os.rename(slot.real, slot.spare)
            else:
                rest.append(slot)
        for real in reversed(converted.values()):
            staged_files.remove_if_only_bytecode(real)
        self._make_folders([path for path in self.journal.new_folders if path in converted])
        return rest

    def _make_folders(self, paths: list[str]) -> None:
        for path in paths:
            real = self._folders[path]
            make_folder(real, self._permissions.of_new_folder(path, real))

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
        if self._reversed is None and self.request.action in ("undo", "redo"):
            return self.state.stacks  # It is a step in the host's history.
        if self._reversed is None:
            return UndoTops(undo=number)
        if self.request.action == "redo":
            return UndoTops(self.request.steps, self._reversed.stacks_before.redo)
        return UndoTops(self._reversed.stacks_before.undo, number)

    def _present_access(self) -> dict[str, Access]:
        slots = (*self.slots, *self._elsewhere)
        present = {slot.path: slot.real for slot in slots if slot.before != NOT_SHIPPED}
        present.update(folders_above([slot for slot in self.slots if slot.after == NOT_SHIPPED]))
        return {path: access_of(real) for path, real in present.items()}

    def _unsaved_objects(self) -> list[NewFile]:
        slots = (*self.slots, *self._elsewhere)
        like = {name: self.journal.access.get(s.path) for s in slots for name in (s.before, s.after)}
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
            if not slot.pinned:
                os.link(slot.real, slot.spare)
                return
        except OSError as error:
            if error.errno not in _NO_HARD_LINK:
                raise
        access = self.journal.access[slot.path]
        write_durably([NewFile(slot.spare, self._contents[slot.before], access, replaces=slot.real)])
        if slot.pinned:  # Its time must differ from that of the new bytes, for which bytecode may be made.
            old = os.stat(slot.real)
            os.utime(slot.spare, ns=(old.st_atime_ns, old.st_mtime_ns))
