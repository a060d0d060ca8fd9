"""Single entries of the history, and the request that goes back to the moment after one of them."""

from __future__ import annotations

from contextlib import suppress

from ..core.digests import NOT_SHIPPED, digest
from ..core.errors import PatchbayError
from ..core.hints import Hint
from ..core.install import Install
from ..core.requests import Change, HistoryEntry, Request
from ..packages import resolver
from ..system.safe_reads import read_if_present
from .history import explaining_read_errors, refuse_another_build
from .store_files import Store, StoredPatch


def numbered_entries(install: Install, numbers: list[int]) -> list[HistoryEntry]:
    """The history's entries with these numbers, leaving out any that cannot be read."""
    store, found = Store(install.site_packages), []
    for number in numbers:
        with suppress(PatchbayError, OSError):
            found.append(store.finished(number).entry)
    return found


def rewind_request(install: Install, number: int) -> Request:
    """The request that takes back every write after entry `number`.

    It refuses to erase an edit that Patchbay did not make.
    """
    store, places = Store(install.site_packages), resolver.Packages(install)
    wanted: dict[str, str] = {}  # digests by path, as the walk back in time has reached them
    now: dict[str, bytes | None] = {}
    records: dict[str, StoredPatch | None] = {}
    edited: set[str] = set()
    with explaining_read_errors():
        state, target = store.state(), store.finished(number).entry
        for later in range(state.last, number, -1):
            journal = store.finished(later)
            refuse_another_build(install, journal, "take back")
            records.update(journal.records_before)
            for path, before, after in journal.entry.files:
                if path not in now:
                    now[path] = read_if_present(places.real_path(path))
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
            patch: store.required(kept.record) if kept else None
            for patch, kept in records.items()
            if _record(kept) != _record(state.remembered.get(patch))
        }
    summary = f"go back to #{number} ({target.summary})"
    return Request("rewind", summary, tuple(sorted(moved)), tuple(changes), moved, after_entry=state.last)


def _record(kept: StoredPatch | None) -> str | None:
    return kept.record if kept else None
