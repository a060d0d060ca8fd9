"""Execute bits in states and plans. They are no part of a file's bytes, and RECORD does not list them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from patchbay._diffs.commit_order import BitChanges
from patchbay._planning.state.status import State
from patchbay._target.core.install import Snapshot
from patchbay._target.core.requests import Change, ExecuteBit


class PlannedBits(NamedTuple):
    bits: tuple[ExecuteBit, ...]
    changes: tuple[Change, ...]  # the plan's own, and the files whose mode alone changes
    executable: tuple[str, ...]  # for the snapshot after the plan


def state_with_bits(
    state: State | None, bits: BitChanges, snapshot: Snapshot, journaled: bool
) -> tuple[State, str | None] | None:
    """Returns a patch's state and reason if its execute bits decide them; else None.

    `state` is the state by file contents, or None if the patch changes no bytes.
    """
    wanted = _declared(bits)
    if not wanted or state not in (None, State.UPSTREAM):
        return None
    if state is None and (missing := [path for path in wanted if snapshot.files.get(path) is None]):
        return State.INAPPLICABLE, f"{missing[0]}: this build has no such file."
    if _unmet(wanted, snapshot):
        return State.PRISTINE, None
    if journaled:
        return State.PATCHED, None
    return None if state else (State.UPSTREAM, f"{next(iter(wanted))} already has the mode that it sets.")


def wrong_bits(bits: BitChanges, snapshot: Snapshot) -> dict[str, str]:
    """For a patch whose bytes are in place: each file whose bit is not as it says, and how it differs."""
    wanted = _declared(bits)
    return {
        path: f"{path} lacks the execute bit that the patch gives it."
        if wanted[path]
        else f"{path} has the execute bit, which the patch removes."
        for path in _unmet(wanted, snapshot)
    }


def plan_bits(
    off: Iterable[tuple[str, BitChanges]],
    on: Iterable[BitChanges],
    snapshot: Snapshot,
    changes: Iterable[Change],
) -> PlannedBits:
    """Works out which execute bits a write must set or clear.

    `off` has each patch's id, topmost first; `on` is in the order of applying.
    """
    programs = set(snapshot.executable)
    planned: dict[str, ExecuteBit] = {}
    tables = [*((patch_id, bits.off) for patch_id, bits in off), *((None, bits.on) for bits in on)]
    for patch_id, table in tables:
        values = {path: bit if isinstance(bit, bool) else bit in programs for path, bit in table.items()}
        for path, value in values.items():
            planned[path] = ExecuteBit(path, value, patch_id)
            if value:
                programs.add(path)
            else:
                programs.discard(path)
    changed = {change.path: change for change in changes}
    kept = []
    for path, bit in planned.items():
        content = changed[path].after if path in changed else snapshot.files.get(path)
        if content is not None and (path in changed or bit.on != (path in snapshot.executable)):
            changed.setdefault(path, Change(path, content, content))
            kept.append(bit)
    return PlannedBits(tuple(kept), tuple(changed[path] for path in sorted(changed)), tuple(sorted(programs)))


def _declared(bits: BitChanges) -> dict[str, bool]:
    return {path: bit for path, bit in bits.on.items() if isinstance(bit, bool)}


def _unmet(wanted: Mapping[str, bool], snapshot: Snapshot) -> list[str]:
    return [
        path
        for path, bit in wanted.items()
        if snapshot.files.get(path) is not None and bit != (path in snapshot.executable)
    ]
