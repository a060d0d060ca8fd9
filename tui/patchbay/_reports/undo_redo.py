"""Describes an undo or a redo, and the state that it left its patches in."""

from __future__ import annotations

from collections.abc import Iterable

from patchbay._planning.state.status import PatchStatus, State
from patchbay._target.core.requests import HistoryEntry, Request
from patchbay._target.core.text import count

_WORDS = {State.PATCHED: "back on", State.PRISTINE: "off"}


def describe_entry(entry: HistoryEntry) -> str:
    """An undo or a redo names the entry that it stepped over, as in "undo #3 (revert rope-fix)"."""
    if entry.steps is None:
        return entry.summary
    return f"{entry.action} #{entry.steps} ({entry.summary.removeprefix(f'{entry.action} ')})"


def step_label(request: Request) -> str:
    return "Undone" if request.action == "undo" else "Redone"


def step_effect(request: Request, statuses: Iterable[PatchStatus]) -> str:
    """How its patches stand, by `statuses` that were read from the disk afterwards."""
    files = [change for change in request.changes if change.before != change.after]
    if not files:
        return "no file had to change"
    states = {status.id: status.state for status in statuses}
    by_state: dict[State, list[str]] = {}
    for patch_id in request.patches:
        if patch_id in states:
            by_state.setdefault(states[patch_id], []).append(patch_id)
    said = [
        f"{', '.join(ids)} {'are' if ids[1:] else 'is'} {_WORDS.get(state, state.value)}"
        for state, ids in by_state.items()
    ]
    return "; ".join(said) or f"{count(len(files), 'file')} changed back"
