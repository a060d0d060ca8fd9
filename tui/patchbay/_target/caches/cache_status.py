"""Whether an install's caches may be stale. Writes nothing."""

from __future__ import annotations

import os
from collections.abc import Sequence

from ..core.install import Install
from ..system.safe_reads import cause_of
from . import layout
from .outcomes import CachesAndServers, CacheState
from .provenance import CacheProvenance
from .shelf import Shelf


def is_switched_off() -> bool:
    return os.environ.get("PATCHBAY_CACHES") == "off"


def look_at(install: Install, named_roots: Sequence[str] = ()) -> CachesAndServers:
    """The state of each of the install's caches, and its live servers.

    The servers come too, since finding the caches takes a scan of the processes.
    """
    situation = CacheProvenance(install, named_roots=named_roots)
    return CachesAndServers([_state(situation, shelf) for shelf in situation.shelves], situation.servers)


def _state(situation: CacheProvenance, shelf: Shelf) -> CacheState:
    try:
        entries = layout.entries_of(shelf.root)
    except OSError as error:
        return CacheState(shelf.root, problem=cause_of(error))
    doubts = {entry.path: doubt for entry in entries if (doubt := situation.doubt(shelf, entry))}
    return CacheState(
        shelf.root,
        tuple(entry.path for entry in entries),
        tuple(
            entry.path for entry in entries if entry.path not in doubts and situation.is_known(shelf, entry)
        ),
        tuple(doubts.items()),
        len(shelf.shelved),
        sum(each.size for each in shelf.shelved),
    )
