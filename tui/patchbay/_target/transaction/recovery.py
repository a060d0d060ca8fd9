"""Finishing or rolling back a write. Every step may be cut short and run again. The lock is held."""

from __future__ import annotations

import os
from contextlib import suppress

from ..core.errors import Hint, Message, PatchbayError
from ..core.install import NOT_SHIPPED, Install, digest
from ..packages.resolver import Packages
from ..store import history
from ..store.store_files import Journal, Store
from ..system import files
from . import staged_files
from .staged_files import Slot, around_the_hook, converted_folders, folders_above, renew_time, slot_for


def finish_or_roll_back(install: Install, store: Store) -> list[Message]:
    """Finish a write that had committed, or roll back one that had not. Says which."""
    if not store.has_open_write():
        return []
    state = store.state()
    journal = store.journal()
    if journal is None:
        _close(store)
        return ["Cleared away an interrupted write that had not changed any file."]
    slots, notes = locate(install, journal)
    if state.last >= journal.entry.number:
        tidy(store, slots)
        return [f"Finished the interrupted '{journal.entry.summary}'.", *notes]
    losses = roll_back(store, journal, slots, history.replaced_packages(install, journal))
    return [f"Rolled back the interrupted '{journal.entry.summary}'.", *notes, *losses]


def locate(install: Install, journal: Journal) -> tuple[list[Slot], list[str]]:
    slots, notes = [], []
    places = Packages(install)
    written = {*(path for path, _, _ in journal.entry.files), *journal.emptied}
    for index, file in enumerate((*journal.entry.files, *(journal.hook_files or ()))):
        if file[0] in journal.elsewhere:
            continue
        try:
            slots.append(slot_for(places, journal.token, index, file, written))
        except PatchbayError as error:
            notes.append(f"{file[0]} was left alone: {error.title}")
    return slots, notes


def tidy(store: Store, slots: list[Slot]) -> None:
    """After a commit: deletes the spare copies, prunes emptied folders, and closes the journal."""
    files.sync_folders([store.folder])
    files.remove_all(slot.spare for slot in slots)
    emptied = folders_above([slot for slot in slots if slot.after == NOT_SHIPPED])
    _prune(store, slots, emptied)
    _close(store)


def roll_back(store: Store, journal: Journal, slots: list[Slot], replaced: list[str]) -> list[Message]:
    """Puts back the files of a write that did not commit, and removes its traces from the store.

    Files of the `replaced` packages are left alone. Returns notes on those, and on any file lost or rescued.
    """
    notes: list[Message] = [
        f"{name} has been replaced by another build since, so its files were left alone." for name in replaced
    ]
    ours = [slot for slot in slots if slot.path.partition("/")[0] not in replaced]
    swapped = [slot for slot in ours if not os.path.lexists(slot.staged)]
    arrived, code, left = around_the_hook(journal, swapped)
    added = [slot for slot in code if slot.before == NOT_SHIPPED]
    others = [slot for slot in code if slot.before != NOT_SHIPPED]
    for slot in (*reversed(left), *added):
        _put_back(store, journal, slot)
    remade = _convert_back(journal, ours)
    for slot in others:
        staged_files.pin(slot)
        if not _put_back(store, journal, slot):
            notes.append(
                Hint(f"The earlier contents of {slot.path} are lost; get them", "restore", (slot.path,))
            )
    for slot in reversed(arrived):
        _put_back(store, journal, slot)
    for slot in slots:
        staged_files.unpin(slot)
    changed = {folder for slot in swapped for folder in (slot.folder, slot.staging_folder)}
    files.sync_folders(staged_files.drop_bytecode(slot.real for slot in swapped) | changed | remade)
    for slot in slots:
        # The spare first: without its staged file, it would mean that the two were swapped.
        files.remove(slot.spare)
        files.remove(slot.staged)
    _prune(store, slots, {p: real for p, real in folders_above(slots).items() if p in journal.new_folders})
    rescued = files.names_if_present(store.rescued)
    for slot in slots:
        notes += [
            f"{slot.path} had been edited since; that version is kept as {os.path.join(store.rescued, name)}."
            for name in sorted(rescued)
            if name.startswith(_rescue_prefix(slot))
        ]
    for path in (store.entry_path(journal.entry.number), *map(store.object_path, journal.new_objects)):
        files.remove(path)
    files.sync_folders([store.history, store.objects])
    _close(store)
    return notes


def _convert_back(journal: Journal, slots: list[Slot]) -> set[str]:
    """Removes the folders that replaced a file, and makes again those that a file replaced."""
    added = [slot for slot in slots if slot.before == NOT_SHIPPED]
    for real in reversed(converted_folders(added).values()):
        staged_files.remove_if_only_bytecode(real)
    remade = converted_folders(slot for slot in slots if slot.before != NOT_SHIPPED)
    for path, real in remade.items():
        if not os.path.isdir(real):
            os.mkdir(real)
        files.grant(real, journal.access[path])
    return set(remade.values())


def _put_back(store: Store, journal: Journal, slot: Slot) -> bool:
    if os.path.isdir(slot.real):
        return slot.before == NOT_SHIPPED
    found = files.read_if_present(slot.real)
    has_spare = os.path.lexists(slot.spare)
    only_its_mode_changed = slot.before == slot.after and has_spare
    if digest(found) == slot.before and not only_its_mode_changed:
        return True
    is_foreign = digest(found) != slot.after
    if is_foreign and not has_spare and slot.before != NOT_SHIPPED:
        return True  # The write never reached this file, so the edit is all that it holds.
    spare = files.read_if_present(slot.spare)
    if digest(spare) != slot.before:
        old = store.content(slot.before)
        if old is None or not os.path.isdir(slot.folder):
            return False
        # Edited through a hard link, unless it is our own copy cut short.
        if spare is not None and not old.startswith(spare):
            _rescue(store, slot, slot.spare, spare)
        files.remove(slot.spare)
        files.write_durably([files.NewFile(slot.spare, old, journal.access[slot.path])])
    if is_foreign and found is not None:
        _rescue(store, slot, slot.real, found)
    if os.path.lexists(slot.spare):
        renew_time(slot.spare, slot.path)
        os.rename(slot.spare, slot.real)
    else:
        files.remove(slot.real)
    return True


def _rescue_prefix(slot: Slot) -> str:
    return os.path.basename(slot.spare).partition("-")[2].removesuffix("old")


def _rescue(store: Store, slot: Slot, source: str, content: bytes) -> None:
    store.create(store.rescued)
    name = f"{_rescue_prefix(slot)}{digest(content)[:8]}.{os.path.basename(slot.path)[-50:]}"
    files.write_durably([store.new_file(os.path.join(store.rescued, name), content, files.access_of(source))])
    files.sync_folders([store.rescued])


def _prune(store: Store, slots: list[Slot], folders: dict[str, str]) -> None:
    for path, real in reversed(folders.items()):
        # The root of a package that lies elsewhere is how that package is found.
        if "/" in path or os.path.dirname(real) == os.path.realpath(store.site_packages):
            staged_files.remove_if_only_bytecode(real)
    gone = [real for real in folders.values() if not os.path.isdir(real)]
    files.sync_folders([*(slot.staging_folder for slot in slots), *map(os.path.dirname, gone)])


def _close(store: Store) -> None:
    """Ends a write by removing its journal and temporary state, and the store itself if that is empty.

    Needs no fsync: a journal that comes back after a power cut is recovered again, to the same end.
    """
    for path in (store.next_state_path, store.next_journal_path, store.journal_path):
        files.remove(path)
    if not os.path.exists(store.state_path):
        with suppress(OSError):  # An empty store does no harm.
            for folder in (store.objects, store.history, store.folder):
                files.remove_if_empty(folder)
