"""The rows of the patch list, and what is said of a patch above its diff."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from patchbay._app.cluster import Cluster
from patchbay._app.render.spans import column, id_column, message_lines, paragraphs, report_lines
from patchbay._app.session import Session
from patchbay._planning.state.status import PatchStatus, State
from patchbay._reports.lines import Line, short_time, state_span
from patchbay._reports.status import remarks_beside_diff
from patchbay._reports.verdict import findings_report
from patchbay._reports.writes import describe_entry
from patchbay._target.core.requests import HistoryEntry

if TYPE_CHECKING:
    from patchbay._ops.blame.blame import Suspect

MARK_WIDTH = 7  # " → off", or " Dec 24"
STATE_WIDTH = len("○ pristine")
MAX_ID_WIDTH = 36
MAX_NODE_WIDTH = 18
MAX_WHO_WIDTH = 20
MIN_TITLE_WIDTH = 12
MAX_PLAIN_NODES = 4  # with more, the table has to cut their names

_ROLES = {State.DRIFTED: "warning", State.INVALID: "bad"}


class PatchRows:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._view = view = session.view
        self.names = view.names
        self._writes = view.nodes[session.node].applied_by if view.nodes else {}
        name_width = min(max(map(len, self.names)) + 1, MAX_NODE_WIDTH) if self.names[1:] else 0
        self._state_width = max(view.state_width, name_width, STATE_WIDTH)
        self._id_width = min(view.id_width, MAX_ID_WIDTH)
        self._timed_width = max(
            (len(patch_id + self._time(patch_id)) for patch_id in self._writes), default=0
        )
        self._who_width = min(
            max((len(entry.who) for entry in self._writes.values()), default=0), MAX_WHO_WIDTH
        )

    @property
    def needed_width(self) -> int:
        states = len(self.names) * (self._state_width + 2) if self.names[1:] else self._state_width + 1
        return states + max(self._id_width, 8) + MARK_WIDTH + 4

    def heading(self, width: int) -> Line:
        id_width, cell = self._table_widths(width)
        heads = [
            (column(name, cell - 1) + " ", "key" if number == self._session.node else "faint")
            for number, name in enumerate(self.names)
        ]
        return [(" " * (id_width + MARK_WIDTH + 3), ""), *heads]

    def row(self, patch_id: str, width: int) -> Line:
        return self._of_nodes(patch_id, width) if self.names[1:] else self._of_one(patch_id, width)

    def _of_one(self, patch_id: str, width: int) -> Line:
        status, staged = self._view.known(patch_id)[0], patch_id in self._session.staged
        state_width = self._state_width
        if state_width + 1 + self._timed_width > width:
            # The one long state is listed last. In a tight list it takes no room from the other rows.
            state_width = max(STATE_WIDTH, len(state_span(status.state)[0]))
        room = width - state_width - 1
        mark, mark_role = self._mark(patch_id)
        if not staged and patch_id not in self._view.flagged and len(patch_id) + len(mark) > room:
            mark = ""  # The id matters more than the time, which the other pane has too.
        id_width = min(max(self._id_width, 8), room - len(mark))
        line = [
            state_span(status.state, state_width + 1),
            (
                id_column(patch_id, self._view.ids, id_width),
                "faint" if self._view.is_out_of_play(patch_id) and not staged else "",
            ),
            (mark.ljust(MARK_WIDTH), mark_role),
        ]
        room -= id_width + MARK_WIDTH + 1
        if 0 < self._who_width <= room + 8 and room >= 8:
            entry, who_width = self._writes.get(patch_id), min(self._who_width, room)
            line.append((" " + column(entry.who if entry else "", who_width), "faint"))
            room -= who_width + 1
        return [*line, (" " + column(status.title, room) if room >= MIN_TITLE_WIDTH else "", "faint")]

    def _of_nodes(self, patch_id: str, width: int) -> Line:
        view = self._view
        id_width, cell = self._table_widths(width)
        mark, mark_role = self._mark(patch_id)
        states = [
            state_span(status.state) if status else ("? unknown", "faint")
            for status in view.statuses[patch_id]
        ]
        return [
            (id_column(patch_id, view.ids, id_width), "faint" if view.is_out_of_play(patch_id) else ""),
            (mark.ljust(MARK_WIDTH), mark_role),
            (" ≠ " if patch_id in view.differing else "   ", "warning strong"),
            *((text[: cell - 1].ljust(cell), role) for text, role in states),
        ]

    def _table_widths(self, width: int) -> tuple[int, int]:
        id_width = max(min(self._id_width, width // 3), 5)
        cell = max((width - id_width - MARK_WIDTH - 3) // len(self.names), 2)
        return id_width, min(self._state_width + 2, cell)

    def _mark(self, patch_id: str) -> tuple[str, str]:
        """The staged change, else a sign of findings, else the time when the patch was applied."""
        if patch_id in self._session.staged:
            return " → on" if self._session.staged[patch_id] else " → off", "staged"
        if patch_id in self._view.flagged:
            return " ▲ warn", "warning"
        return self._time(patch_id), "faint"

    def _time(self, patch_id: str) -> str:
        entry = self._writes.get(patch_id)
        return f" {short_time(entry.time)}" if entry else ""


def about_patch(view: Cluster, patch_id: str, node: int) -> list[Line]:
    statuses = view.statuses[patch_id]
    status = statuses[node] or view.known(patch_id)[0]
    lines = paragraphs([status.title], "strong") if status.title else []
    lines += report_lines(
        findings_report(found for found in view.nodes[node].findings or () if found.patch == patch_id)
    )
    if entry := view.nodes[node].applied_by.get(patch_id):
        lines.append([(f"Applied {when(entry.time)} by {entry.who}", "faint")])
    elif status.is_on:
        lines.append([("Not applied by Patchbay", "faint")])
    if patch_id in view.differing and len(view.names) > MAX_PLAIN_NODES:
        lines += [
            [("  ", ""), state_span(status.state, view.state_width + 2), (name, "")]
            for name, status in zip(view.names, statuses, strict=True)
            if status
        ]
    lines += message_lines(remarks_beside_diff(status), _ROLES.get(status.state, "accent"))
    lines += paragraphs(status.misfits[1:], "warning", "  ")
    if status.needs:
        lines.append([(f"Needs {', '.join(status.needs)}.", "faint")])
    return [*lines, []] if lines else []


def suspect_lines(suspect: Suspect | None) -> list[Line]:
    if suspect is None:
        return []
    code = paragraphs([suspect.text.strip()] if suspect.text else [], "strong", "  ")
    origin = paragraphs([suspect.origin.sentence] if suspect.origin else [], "", "  ")
    return [[(f"▲ {suspect.why}", "warning")], [(f"  {suspect.place}", "accent")], *code, *origin, []]


def purpose(status: PatchStatus, whole: bool) -> tuple[list[Line], list[Line]]:
    """Splits the patch's description into the part above its diff and the part below."""
    blocks = [" ".join(block.split()) for block in status.about.split("\n\n") if block.strip()]
    lines: list[Line] = [line for block in blocks for line in ([(block, "")], [])]
    return (lines, []) if whole else (lines[:2], lines[2:-1])


def force_keys_line(off: bool, on: bool) -> Line:
    if not off and not on:
        return [("It cannot be forced on or off. ", ""), ("a", "key"), (" shows what else changed.", "")]
    line = [("x", "key"), (" forces it off, ", "")] if off else []
    if on:
        line += [("F", "key"), (" on, " if off else " forces it on, ", "")]
    return [*line, ("after a review.", "")]


def when(moment: float, form: str = "%b %d %H:%M") -> str:
    return time.strftime(form, time.localtime(moment))


def entry_line(entry: HistoryEntry, width: int) -> Line:
    moment = f"{short_time(entry.time)}  "
    return [(moment, "faint"), (column(describe_entry(entry), width - len(moment)), "")]
