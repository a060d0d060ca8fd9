"""Repairs a damaged store from what can still be read. The caller holds the write lock."""

from __future__ import annotations

import os
from contextlib import suppress

from ..core.errors import Hint, Message
from ..system import files
from .history import next_to_redo
from .store_files import EMPTY, DamageError, Store, StoreState, UndoTops, encode


def repair_index(store: Store) -> list[Message]:
    """Repair the two files that a write cannot do without, and say what was done."""
    notes: list[Message] = []
    journal, journal_is_damaged = None, False
    try:
        journal = store.journal()
    except DamageError:
        journal_is_damaged = True
    try:
        state = store.state()
    except DamageError:
        # Whether an open write had committed is lost with the state, so it counts as not committed.
        numbers = [n for n in store.numbers() if journal is None or n < journal.entry.number]
        state = _replay(store, numbers)
        kept = _set_aside(store, store.state_path)
        _replace(store, store.state_path, encode(state))
        notes.append(f"Rebuilt Patchbay's damaged state from its history{kept}.")
    for path in (store.entry_path(state.last + 1), store.next_state_path, store.next_journal_path):
        if os.path.isdir(path):
            notes.append(f"Moved a folder out of the way of {path}{_set_aside(store, path)}.")
    if journal_is_damaged:
        kept = _set_aside(store, store.journal_path)
        number = state.last + 1 if os.path.lexists(store.entry_path(state.last + 1)) else state.last
        try:
            _replace(store, store.journal_path, encode(store.finished(number)))
            notes.append(f"Replaced a damaged journal by its copy{kept}.")
        except DamageError:
            files.remove(store.journal_path)
            notes += [f"Gave up a damaged journal{kept}.", Hint("Check the files", "audit")]
    return notes


def forget_what_is_lost(store: Store) -> list[str]:
    state = store.state()
    remembered = {
        patch: kept for patch, kept in state.remembered.items() if store.content(kept.record) is not None
    }
    undo = redo = None
    with suppress(DamageError):
        undo = state.stacks.undo and store.finished(state.stacks.undo).entry.number
    with suppress(DamageError):
        redo = state.stacks.redo if state.stacks.redo and next_to_redo(store, state) else None
    notes = [
        f"Forgot the damaged record of {patch}; its state is still read from the files."
        for patch in state.remembered
        if patch not in remembered
    ]
    if UndoTops(undo, redo) != state.stacks:
        notes.append("The next step of undo or redo was damaged, so that history ends here.")
    if notes:
        repaired = state._replace(stacks=UndoTops(undo, redo), remembered=remembered)
        _replace(store, store.state_path, encode(repaired))
    return notes


def _replay(store: Store, numbers: list[int]) -> StoreState:
    state = EMPTY
    for number in numbers:
        try:
            state = state.after(store.finished(number))
        except DamageError:
            state = state._replace(last=number, stacks=UndoTops())
    return state


def _set_aside(store: Store, path: str) -> str:
    """Keeps a damaged file or a folder in `rescued/`, and returns " (kept as PATH)", or "" if there is none.

    A file is copied, not moved, so that a kill leaves it damaged and not missing.
    """
    if not os.path.exists(path):
        return ""
    store.create(store.rescued)
    kept = os.path.join(store.rescued, f"{os.urandom(4).hex()}.{os.path.basename(path)}")
    if os.path.isfile(path):
        files.write_durably([store.new_file(kept, files.read_if_present(path) or b"")])
    else:
        os.rename(path, kept)
    return f" (kept as {kept})"


def _replace(store: Store, path: str, content: bytes) -> None:
    store.replace(path, content)
    files.sync_folders([store.folder])
