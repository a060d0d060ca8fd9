"""When each applied patch went on, and who put it on."""

from __future__ import annotations

from collections.abc import Mapping

from patchbay._ops.status import Reading
from patchbay._planning.state.status import PatchStatus, State
from patchbay._target.core.requests import HistoryEntry
from patchbay._target.store.rewind import numbered_entries


def applying_writes(reading: Reading) -> dict[str, HistoryEntry]:
    """The history entry that applied each patch, by patch id.

    A patch that another tool applied, or that a reinstall wiped, has none.
    """
    link, install = reading.environment
    numbers = {
        status.id: remembered.number
        for status in reading.statuses()
        if (remembered := reading.ledger.remembered.get(status.id))
        if not status.lost and status.state is not State.PRISTINE
    }
    found = link.call(numbered_entries, install, sorted(set(numbers.values()))) if numbers else []
    by_number = {entry.number: entry for entry in found}
    return {patch_id: by_number[number] for patch_id, number in numbers.items() if number in by_number}


def applied_last(reading: Reading, writes: Mapping[str, HistoryEntry]) -> str | None:
    """The id of the patch that went on last. One that is not in the history is dated by its files."""
    modified = reading.survey.snapshot.modified

    def moment(status: PatchStatus) -> tuple[float, int]:
        if entry := writes.get(status.id):
            return entry.time, entry.patches.index(status.id) if status.id in entry.patches else 0
        # A later patch may have touched some of its files, so the oldest one tells most.
        return min((modified.get(path, 0) for path in status.files), default=0), 0

    candidates = [status for status in reading.statuses() if status.is_on or status.id in writes]
    return max(candidates, key=moment).id if candidates else None
