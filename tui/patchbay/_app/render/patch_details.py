"""What the app says of a patch above its diff, and of an entry in the history."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from patchbay._app.render.spans import advice, column, paragraphs
from patchbay._app.state.cluster import Cluster
from patchbay._planning.state.status import PatchStatus, State
from patchbay._reports.lines import Line, state_span
from patchbay._reports.times import short_time
from patchbay._reports.undo_redo import describe_entry
from patchbay._reports.wording import remarks
from patchbay._target.core.requests import HistoryEntry

if TYPE_CHECKING:
    from patchbay._ops.blame.blame import Suspect

MAX_PLAIN_NODES = 4  # with more, the table has to cut their names

_ROLES = {State.DRIFTED: "warning", State.INVALID: "bad"}


def about_patch(view: Cluster, patch_id: str, node: int, names: Sequence[str]) -> list[Line]:
    statuses = view.statuses[patch_id]
    status = statuses[node] or view.known(patch_id)[0]
    lines = paragraphs([status.title], "strong") if status.title else []
    if entry := view.nodes[node].applied_by.get(patch_id):
        lines.append([(f"Applied {when(entry.time)} by {entry.who}", "faint")])
    elif status.is_on:
        lines.append([("Not applied by Patchbay", "faint")])
    if patch_id in view.differing and len(names) > MAX_PLAIN_NODES:
        lines += [
            [("  ", ""), state_span(each.state, view.state_width + 2), (name, "")]
            for name, each in zip(names, statuses, strict=True)
            if each
        ]
    if status.hint and status.hint.verb == "diff":  # It is on the screen.
        status = status._replace(hint=None)
    lines += advice(remarks(status), _ROLES.get(status.state, "accent"))
    lines += paragraphs(status.misfits[1:], "warning", "  ")
    if status.needs:
        lines.append([(f"Needs {', '.join(status.needs)}.", "faint")])
    return [*lines, []] if lines else []


def suspicion(suspect: Suspect | None) -> list[Line]:
    if suspect is None:
        return []
    place = f"{suspect.path}:{suspect.line}" if suspect.line else suspect.path
    code = paragraphs([suspect.text.strip()] if suspect.text else [], "strong", "  ")
    return [[(f"▲ {suspect.why}", "warning")], [(f"  {place}", "accent")], *code, []]


def needs_force(status: PatchStatus) -> bool:
    return status.state is State.DRIFTED and not status.outdated and not status.lost


def purpose(status: PatchStatus, whole: bool) -> tuple[list[Line], list[Line]]:
    """Why the patch exists: what goes above its diff, and what goes beneath."""
    blocks = [" ".join(block.split()) for block in status.about.split("\n\n") if block.strip()]
    lines: list[Line] = [line for block in blocks for line in ([(block, "")], [])]
    return (lines, []) if whole else (lines[:2], lines[2:-1])


def ways_out_of_drift(off: bool, on: bool) -> Line:
    if not off and not on:
        return [("It cannot be forced on or off. ", ""), ("a", "key"), (" shows what else changed.", "")]
    return [
        *([("x", "key"), (" forces it off, ", "")] if off else []),
        *([("F", "key"), (" on, " if off else " forces it on, ", "")] if on else []),
        ("after a review.", ""),
    ]


def when(moment: float, form: str = "%b %d %H:%M") -> str:
    return time.strftime(form, time.localtime(moment))


def entry_line(entry: HistoryEntry, width: int) -> Line:
    moment = f"{short_time(entry.time)}  "
    return [(moment, "faint"), (column(describe_entry(entry), width - len(moment)), "")]
