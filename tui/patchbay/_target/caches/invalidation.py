"""Around a write: sets aside what was cached from other code, and brings back what was cached from this.

A cache never stops a write, so nothing here raises for one: what could not be done is in the result.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress

from ..core.errors import PatchbayError
from ..core.install import Install
from ..core.paths import in_workspace
from ..core.write_steps import write_step
from ..store.store_files import Store
from ..system import signals
from ..system.safe_reads import cause_of
from ..transaction import phases
from . import late_entries, layout, roots
from .cache_status import is_switched_off
from .layout import CacheEntry
from .outcomes import CacheMoves
from .provenance import CacheProvenance
from .server_notes import ServerNotes, notes_path, write_notes
from .shelf import UNKNOWN_CODE, Shelf

_not_yet_final: dict[Install, tuple[str, list[str]]] = {}  # the token and the paths of each open write


def changes_code(paths: Sequence[str]) -> bool:
    return not all(map(in_workspace, paths))


@write_step
def before_write(install: Install, paths: list[str]) -> None:
    """Notes which code each entry was built from, while the files' times can still show it."""
    if is_switched_off():
        return
    situation = CacheProvenance(install, paths)
    for shelf in situation.shelves:
        with suppress(OSError, PatchbayError):  # `after_write` meets the same obstacle, and reports it.
            entries = [entry for entry in layout.entries_of(shelf.root) if shelf.label_of(entry) is None]
            labels = {entry.path: (entry.stamp, situation.built_from(shelf, entry)) for entry in entries}
            if known := {path: label for path, label in labels.items() if label[1] != UNKNOWN_CODE}:
                with shelf.changing():
                    shelf.labels.update(known)
                    shelf.packages = situation.code.packages


@write_step
def after_write(
    install: Install, paths: list[str], create: bool = False, keep: bool = False
) -> list[CacheMoves]:
    """Sets aside the cache entries built from other code, and brings back those built from this code.

    Call it once the files are in place, and again if they are rolled back. `create` makes the cache's folder,
    so that the next container knows what this one's server built from. `keep` moves nothing, and only notes
    the live servers in the install's own store.
    """
    if is_switched_off():
        return []
    situation = CacheProvenance(install, paths)
    old_server = max((each.started for each in situation.servers), default=None)
    watchers = _follow_servers(situation, old_server, watch=not keep)
    if keep:
        return []
    if token := _open_write(install):
        _not_yet_final[install] = token, paths
    if create and not os.path.lexists(roots.own_root()):
        situation.shelves.append(Shelf(roots.own_root()))
    possible = [CacheMoves(root, left_alone=True) for root in situation.possible_roots()]
    return [*_sort_out_all(situation, watchers, distrust=False), *possible]


@write_step
def set_all_aside(install: Install, named_roots: Sequence[str] = ()) -> list[CacheMoves]:
    """Sets aside every cache entry, and marks it so that it never comes back.

    This is for a change that Patchbay may be unable to see.
    """
    situation = CacheProvenance(install, named_roots=named_roots)
    noted = situation.notes.old_server
    still_live = noted is not None and any(each.started < noted + 1 for each in situation.servers)
    watchers = _follow_servers(situation, noted if still_live else None, watch=True)
    return _sort_out_all(situation, watchers, distrust=True)


def _follow_servers(situation: CacheProvenance, old_server: float | None, watch: bool) -> dict[str, int]:
    """Saves notes on the live servers and, with `watch`, starts a watcher for those still starting.

    The new notes end any earlier watcher. Returns the new watcher's pid for each cache that it watches.
    """
    starting = late_entries.servers_to_watch(situation.servers) if watch else []
    found = (*situation.named_roots, *situation.live_roots, *situation.notes.roots)
    notes = ServerNotes(tuple(dict.fromkeys(found)), old_server, os.urandom(8).hex() if starting else "")
    if notes != situation.notes:
        situation.notes = notes
        with suppress(OSError):  # Only on an install that cannot be written to, and so was not changed.
            write_notes(situation.store, notes)
            if starting:
                return late_entries.watch(
                    starting, situation.moment, notes_path(situation.store), notes.watch
                )
    return {}


def _sort_out_all(situation: CacheProvenance, watchers: dict[str, int], distrust: bool) -> list[CacheMoves]:
    with signals.uninterrupted():
        moves = {shelf.root: _sort_out(situation, shelf, distrust) for shelf in situation.shelves}
    for root, pid in watchers.items():
        # A first start has yet to make its cache. What is unfinished is now the watcher's to remove.
        moves[root] = moves.get(root, CacheMoves(root))._replace(watcher=pid, unfinished=())
    return [each for each in moves.values() if each != CacheMoves(each.root)]


def _sort_out(situation: CacheProvenance, shelf: Shelf, distrust: bool) -> CacheMoves:
    moves = None
    try:
        with shelf.changing():
            if distrust:
                shelf.shelved = [each._replace(code=UNKNOWN_CODE) for each in shelf.shelved]
            moves = _move_entries(situation, shelf, distrust)
            shelf.last_write, shelf.packages = situation.as_last_write(shelf), situation.code.packages
            shelf.trim()
    except (OSError, PatchbayError) as error:
        cause = cause_of(error) if isinstance(error, OSError) else "another Patchbay has it locked"
        return moves or _without_shelf(situation, shelf, distrust, cause)
    return moves


def _move_entries(situation: CacheProvenance, shelf: Shelf, distrust: bool) -> CacheMoves:
    entries = layout.entries_of(shelf.root)
    outdated = _outdated(situation, shelf, entries, distrust)
    now = situation.fingerprint(shelf)
    shelf.labels = {entry.path: (entry.stamp, outdated.get(entry, now)) for entry in entries}
    moved, stuck, unfinished, problem = [], [], [], None
    for entry, code in outdated.items():
        if situation.is_being_written(entry):
            unfinished.append(entry.path)
            continue
        try:
            shelf.set_aside(entry, code)
            moved.append(entry.path)
        except OSError as error:
            stuck.append(entry.path)
            problem = cause_of(error)
    returned = shelf.bring_back(now)
    return CacheMoves(shelf.root, tuple(moved), tuple(returned), tuple(stuck), problem, tuple(unfinished))


def _outdated(
    situation: CacheProvenance, shelf: Shelf, entries: list[CacheEntry], distrust: bool
) -> dict[CacheEntry, str]:
    """The entries not known to be built from the code on disk, each with the code that it was built from."""
    built = {entry: UNKNOWN_CODE if distrust else situation.built_from(shelf, entry) for entry in entries}
    return {entry: code for entry, code in built.items() if code != situation.fingerprint(shelf)}


def _without_shelf(situation: CacheProvenance, shelf: Shelf, distrust: bool, cause: str) -> CacheMoves:
    try:
        stuck = _outdated(situation, shelf, layout.entries_of(shelf.root), distrust)
    except OSError as error:
        return CacheMoves(shelf.root, problem=cause_of(error))
    return CacheMoves(
        shelf.root, stuck=tuple(entry.path for entry in stuck), problem=cause if stuck else None
    )


def _follow_roll_back() -> None:
    """Before this process dies, rolls back each open write and brings the caches into step again.

    A hang-up in a bisect trial rolls the files back, and must not leave what the trial compiled.
    """
    for install, (token, paths) in list(_not_yet_final.items()):
        if token == _open_write(install):
            with suppress(PatchbayError):  # It says that files were edited meanwhile, or `recover` is due.
                phases.abort(token)
            after_write(install, paths)


def _open_write(install: Install) -> str | None:
    with suppress(PatchbayError, OSError):
        journal = Store(install.site_packages).journal()
        return journal.token if journal else None
    return None


signals.before_dying.insert(0, _follow_roll_back)
