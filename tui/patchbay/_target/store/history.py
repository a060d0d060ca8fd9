"""Reading the history: the present state, the log, and the requests that undo and redo a write."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import NamedTuple

from ..core import codec
from ..core.errors import Hint, Message, PatchbayError, error_class_for
from ..core.install import NOT_SHIPPED, WORKSPACE, Install, digest
from ..core.requests import Change, ExportedMod, HistoryEntry, Ledger, Remembered, Request
from ..packages import resolver
from ..system import files
from ..system.files import path_and_cause, read_if_present
from ..transaction import write_lock
from ..transaction.compile_check import compile_errors
from ..transaction.staged_files import file_at
from .store_files import EMPTY, DamageError, Journal, Store, StoredPatch, StoreState


class NodeWrite(NamedTuple):
    """One node's part in a write to several nodes."""

    entry: HistoryEntry
    is_undone: bool
    nodes: tuple[tuple[str, str], ...]  # as in `Request`
    applied: tuple[str, ...]  # those of the entry's patches that it did not revert


@contextmanager
def explaining_read_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise error_class_for(error)(
            "A file cannot be read, so nothing was written.",
            [path_and_cause(error)],
            "Run this as a user who may read it, or check the disk.",
        ) from error


def ledger(install: Install) -> Ledger:
    store = Store(install.site_packages)
    damage: list[tuple[Message, ...]] = []

    @contextmanager
    def noting_damage() -> Iterator[None]:
        try:
            yield
        except OSError as error:
            damage.append(
                (f"Patchbay's history cannot be read: {path_and_cause(error)}. Try it as its owner.",)
            )
        except PatchbayError as error:
            damage.append(error.in_brief())

    state, busy, interrupted, next_undo, next_redo = EMPTY, False, False, None, None
    with noting_damage():
        if store.has_open_write():
            busy = write_lock.is_held(install.site_packages)
            # Look again: one writer may have just finished, and the next begun.
            interrupted = (
                not busy and store.has_open_write() and not write_lock.is_held(install.site_packages)
            )
    with noting_damage():
        state = store.state()
    identity = cache(lambda package: resolver.identity(install, package))
    remembered = {}
    for patch, stored_patch in state.remembered.items():
        with noting_damage():
            same_install = not any(
                resolver.is_replaced(name, was, identity(name))
                for name, was in stored_patch.identities.items()
            )
            record = store.required(stored_patch.record)
            remembered[patch] = Remembered(
                record, stored_patch.number, stored_patch.vllm_version, same_install
            )
    with noting_damage():
        next_undo = store.finished(state.stacks.undo).entry if state.stacks.undo else None
    with noting_damage():
        next_redo = next_to_redo(store, state).entry if state.stacks.redo else None
    first_damage = next(iter(damage), ())
    is_untried = mark_of(store, state.last) == Mark(UNTRIED)
    last_change = state.time
    with suppress(OSError):
        last_change = max(last_change or 0, os.stat(f"{_folder(store)}/{_ROLLED_BACK}").st_mtime)
    return Ledger(
        remembered, interrupted, busy, last_change, next_undo, next_redo, first_damage, state.last, is_untried
    )


def entries(install: Install, limit: int | None) -> list[HistoryEntry]:
    """Up to `limit` entries of the history, newest first, leaving out any that is damaged."""
    store = Store(install.site_packages)
    found: list[HistoryEntry] = []
    with explaining_read_errors():
        for number in range(store.state().last, 0, -1):
            if limit is not None and len(found) >= limit:
                break
            with suppress(DamageError):
                found.append(store.finished(number).entry)
    return found


def stored(install: Install, digests: list[str]) -> dict[str, bytes]:
    store = Store(install.site_packages)
    found = {}
    for name in digests:
        with suppress(OSError):
            content = store.content(name)
            if content is not None:
                found[name] = content
    return found


def step_request(install: Install, action: str, force: bool = False) -> Request:
    """The request for the next "undo" or "redo"."""
    store = Store(install.site_packages)
    with explaining_read_errors():
        state = store.state()
        number = state.stacks.undo if action == "undo" else state.stacks.redo
        if number is None:
            raise PatchbayError(f"There is nothing to {action}.", next_step=Hint("See the history", "log"))
        journal = store.finished(number) if action == "undo" else next_to_redo(store, state)
        return _step_request(install, store, state, journal, action, force)


def inverse_request(install: Install, entry: HistoryEntry) -> Request:
    """The request that takes back `entry`. It is stale unless that is still the newest."""
    request = step_request(install, "redo" if entry.action == "undo" else "undo")
    return request._replace(after_entry=entry.number)


def node_write(install: Install, group: str) -> NodeWrite | None:
    """This node's part in a write, or None if its history has no such write."""
    store = Store(install.site_packages)
    last_step: dict[int, str] = {}
    with explaining_read_errors():
        for number in range(store.state().last, 0, -1):
            with suppress(DamageError):
                journal = store.finished(number)
                if journal.entry.steps is not None:
                    last_step.setdefault(journal.entry.steps, journal.entry.action)
                elif journal.entry.group == group:
                    applied = tuple(sorted(patch for patch, kept in journal.records_after.items() if kept))
                    return NodeWrite(journal.entry, last_step.get(number) == "undo", journal.nodes, applied)
    return None


def equivalent_command(entry: HistoryEntry, action: str) -> Hint | None:
    """The command that has the effect of this undo or redo, but works from the files as they are now."""
    if not entry.patches or entry.action not in ("apply", "revert", "capture"):
        return None
    if (action == "undo") == (entry.action == "revert"):
        return Hint("Put the patch on", "apply", entry.patches)
    return Hint("Take the patch off", "revert", entry.patches)


def next_to_redo(store: Store, state: StoreState) -> Journal:
    undo = store.finished(state.stacks.redo or 0)
    return store.finished(undo.entry.steps or 0)


def replaced_packages(install: Install, journal: Journal) -> list[str]:
    return [
        name
        for name, was in journal.identities.items()
        if resolver.is_replaced(name, was, resolver.identity(install, name))
    ]


def refuse_another_build(install: Install, journal: Journal, action: str) -> None:
    entry = journal.entry

    def change_of(name: str) -> str:
        if name == "vllm" and entry.vllm_version != install.vllm_version:
            return f"vLLM was {entry.vllm_version} then, and is {install.vllm_version} now."
        if name == WORKSPACE and (folder := resolver.workspace_used(install, journal.identities)):
            return f"The workspace was {folder} then. Name that in the variable PATCHBAY_WORKSPACE."
        return f"{name} has been replaced by another build since."

    details = list(map(change_of, replaced_packages(install, journal)))
    if details:
        raise PatchbayError(
            f"Cannot {action} '{entry.summary}': it would put one build's files into another.",
            details,
            ["Nothing was written.", Hint("See what fits this build", "status")],
        )


def _step_request(
    install: Install, store: Store, state: StoreState, journal: Journal, action: str, force: bool
) -> Request:
    entry = journal.entry
    refuse_another_build(install, journal, action)
    changes, edited = [], {}
    packages = resolver.Packages(install)
    for path, before, after in entry.files:
        expected, wanted = (after, before) if action == "undo" else (before, after)
        found = file_at(packages.real_path(path))
        if digest(found) == wanted:
            changes.append(Change(path, found, found))
            continue
        if digest(found) != expected:
            edited[path] = found
        old = None if wanted == NOT_SHIPPED else _old_bytes(store, wanted, entry, action)
        changes.append(Change(path, found, old))
    if edited and not force:
        raise _would_erase(install, entry, action, edited)
    records = journal.records_before if action == "undo" else journal.records_after
    return Request(
        action,
        f"{action} {entry.summary}",
        entry.patches,
        tuple(changes),
        {
            patch: _old_bytes(store, saved.record, entry, action) if saved else None
            for patch, saved in records.items()
        },
        steps=entry.number,
        after_entry=state.last,
    )


def _would_erase(
    install: Install, entry: HistoryEntry, action: str, edited: dict[str, bytes | None]
) -> PatchbayError:
    present = {path: content for path, content in edited.items() if content is not None}
    broken = compile_errors(install, present)
    details = [
        f"{path} was edited afterwards, and no longer compiles ({broken[path]})."
        if path in broken
        else f"{path} was {'edited' if path in present else 'removed'} afterwards."
        for path in edited
    ]
    # Apply and revert need the file, and refuse a result that does not compile.
    hint = None if broken or len(present) < len(edited) else equivalent_command(entry, action)
    return PatchbayError(
        f"Cannot {action} '{entry.summary}': it would erase a change made since.",
        details,
        [
            "Nothing was written.",
            *([hint._replace(lead=f"{hint.lead} and keep that change")] if hint else []),
            Hint("Overwrite it (a copy is kept)", action, flags=("--force",)),
        ],
    )


def overwritten_edits(install: Install, request: Request) -> list[str]:
    """For a forced undo or redo: where the history keeps each edited file that it replaces."""
    store = Store(install.site_packages)
    with explaining_read_errors():
        known = {path: versions for path, *versions in store.finished(request.steps or 0).entry.files}
    return [
        f"The edited {change.path} is overwritten. Its copy: {store.object_path(digest(change.before))}"
        for change in request.changes
        if change.before is not None and digest(change.before) not in known[change.path]
    ]


def _old_bytes(store: Store, name: str, entry: HistoryEntry, action: str) -> bytes:
    try:
        return store.required(name)
    except DamageError as error:
        raise PatchbayError(
            "The saved files for this step are lost, so nothing was written.",
            error.details,
            equivalent_command(entry, action) or Hint("See what differs from the original", "audit"),
        ) from error


# Reads history entries by number, and builds the request that rolls back to one of them.


def numbered_entries(install: Install, numbers: list[int]) -> list[HistoryEntry]:
    """The history's entries with these numbers, leaving out any that cannot be read."""
    store, found = Store(install.site_packages), []
    for number in numbers:
        with suppress(PatchbayError, OSError):
            found.append(store.finished(number).entry)
    return found


def rewind_request(install: Install, number: int) -> Request:
    """The request that undoes every write after entry `number`.

    It refuses to erase an edit that Patchbay did not make.
    """
    store, packages = Store(install.site_packages), resolver.Packages(install)
    wanted: dict[str, str] = {}  # digests by path, as the walk back in time has reached them
    now: dict[str, bytes | None] = {}
    records: dict[str, StoredPatch | None] = {}
    edited: set[str] = set()
    with explaining_read_errors():
        state = store.state()
        target = store.finished(number).entry.summary if number else "before the first write"
        for later in range(state.last, number, -1):
            journal = store.finished(later)
            refuse_another_build(install, journal, "take back")
            records.update(journal.records_before)
            for path, before, after in journal.entry.files:
                if path not in now:
                    now[path] = read_if_present(packages.real_path(path))
                if wanted.get(path, digest(now[path])) not in (before, after):
                    edited.add(path)
                wanted[path] = before
        if edited:
            raise PatchbayError(
                f"Cannot go back to #{number}: it would erase edits that Patchbay did not make.",
                sorted(edited),
                Hint("See those edits", "audit"),
            )
        changes = [
            Change(path, now[path], None if name == NOT_SHIPPED else store.required(name))
            for path, name in sorted(wanted.items())
            if name != digest(now[path])
        ]
        moved = {
            patch: store.required(stored_patch.record) if stored_patch else None
            for patch, stored_patch in records.items()
            if _record(stored_patch) != _record(state.remembered.get(patch))
        }
    summary = f"go back to #{number} ({target})"
    return Request("rewind", summary, tuple(sorted(moved)), tuple(changes), moved, after_entry=state.last)


def _record(stored_patch: StoredPatch | None) -> str | None:
    return stored_patch.record if stored_patch else None


# The patches of each exported mod at its last run. One that changed nothing has no entry in the history.


def last_runs(install: Install) -> list[ExportedMod]:
    """Unrelated mods may have one name."""
    with suppress(ValueError):  # Then each mod knows only what it applied itself.
        content = files.bytes_or_empty(Store(install.site_packages).mods_path)
        return codec.decode(list[ExportedMod], json.loads(content))
    return []


def note_run(install: Install, run: ExportedMod, replaced: list[ExportedMod]) -> None:
    store, runs = Store(install.site_packages), last_runs(install)
    noted = [*(other for other in runs if other not in (run, *replaced)), run]
    with suppress(OSError, PatchbayError):  # Its patches are in place all the same.
        if set(noted) != set(runs) and store.state().last:
            store.replace(store.mods_path, json.dumps(list(map(codec.encode, noted))).encode())


# How each state of the history fared on the server: `trials/N.json` is of the state after entry N.
# State 0 is the one before the first write.

_ROLLED_BACK = "rolled-back"
UNTRIED, SERVED, FAILED, CANCELLED = "untried", "served", "failed", "cancelled"


@codec.stored("verdict group reason")
class Mark(NamedTuple):
    verdict: str
    group: str = ""  # shared by the nodes that were tried together
    reason: str = ""


def marks(install: Install) -> dict[int, Mark]:
    """By the number of the history's entry."""
    store = Store(install.site_packages)
    stems = (name.removesuffix(".json") for name in files.names_or_empty(_folder(store)))
    newest = store.state().last
    numbers = [int(stem) for stem in stems if stem.isdecimal() and int(stem) <= newest]
    return {number: found for number in numbers if (found := mark_of(store, number))}


def mark_of(store: Store, number: int) -> Mark | None:
    with suppress(ValueError):  # A state with no mark that can be read is not known to have served.
        return codec.decode(Mark, json.loads(files.bytes_or_empty(f"{_folder(store)}/{number:d}.json")))
    return None


def mark(install: Install, number: int, new: Mark) -> None:
    store = Store(install.site_packages)
    store.create(_folder(store))
    store.replace(f"{_folder(store)}/{number:d}.json", json.dumps(codec.encode(new)).encode())


def mark_open_write(install: Install) -> None:
    """Marks the write that holds the lock as untried, so that it is never final without its mark."""
    mark(install, Store(install.site_packages).state().last + 1, Mark(UNTRIED))


def note_roll_back(install: Install) -> None:
    """Dates the code to now, for a server that began in a trial. The files have their old times back."""
    store = Store(install.site_packages)
    store.create(_folder(store))
    store.replace(f"{_folder(store)}/{_ROLLED_BACK}", b"")


def is_running_state(install: Install, number: int, started: float) -> bool:
    """Whether a server that started then has the state after entry `number`, which no trial has failed."""
    store = Store(install.site_packages)
    has_failed = (earlier := mark_of(store, number)) is not None and earlier.verdict == FAILED
    return not has_failed and (number == 0 or store.finished(number).entry.time < started)


def _folder(store: Store) -> str:
    return os.path.join(store.folder, "trials")
