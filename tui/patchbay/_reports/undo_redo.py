"""Describes a write that has been made, an undo or a redo included."""

from __future__ import annotations

from collections.abc import Iterable

from patchbay._planning.state.status import PatchStatus, State
from patchbay._target.core.hints import Hint
from patchbay._target.core.requests import HistoryEntry, Request
from patchbay._target.core.text import count

_WORDS = {State.PATCHED: "back on", State.PRISTINE: "off"}


def describe_entry(entry: HistoryEntry) -> str:
    """A history entry's summary.

    An undo or a redo adds the number of the entry that it acted on, as in "undo revert rope-fix (#3)".
    """
    return entry.summary if entry.steps is None else f"{entry.summary} (#{entry.steps})"


def done_label(request: Request) -> str:
    return "Done" if request.steps is None else "Undone" if request.action == "undo" else "Redone"


def way_back(request: Request) -> Hint:
    return Hint("Take it back", "redo" if request.action == "undo" else "undo")


def effect_of(request: Request, statuses: Iterable[PatchStatus]) -> str:
    """What a write did. For an undo or a redo: how its patches stand, by `statuses` read afterwards."""
    if request.steps is None:
        return request.summary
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
