"""The rows of the patch list: a state and an id, or with several nodes, a table of states."""

from __future__ import annotations

from patchbay._app.render.header import node_names
from patchbay._app.render.spans import column
from patchbay._app.state.session import Session
from patchbay._reports.lines import Line, state_span
from patchbay._reports.times import short_time

MARK_WIDTH = 7  # " → off", or " Dec 24"
STATE_WIDTH = len("○ pristine")
MAX_ID_WIDTH = 36
MAX_NODE_WIDTH = 18
MAX_WHO_WIDTH = 20
MIN_TITLE_WIDTH = 12


class PatchRows:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._view = view = session.view
        self.names = node_names(view.environments)
        self._writes = view.nodes[session.node].applied_by if view.nodes else {}
        name_width = min(max(map(len, self.names)) + 1, MAX_NODE_WIDTH) if self.names[1:] else 0
        self._state_width = max(view.state_width, name_width, STATE_WIDTH)
        self._id_width = min(view.id_width, MAX_ID_WIDTH)
        self._timed_width = max((len(each + self._time(each)) for each in self._writes), default=0)
        self._who_width = min(
            max((len(each.who) for each in self._writes.values()), default=0), MAX_WHO_WIDTH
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
        room, (mark, mark_role) = width - state_width - 1, self._mark(patch_id)
        if not staged and len(patch_id) + len(mark) > room:
            mark = ""  # The id matters more than the time, which the other pane has too.
        id_width = min(max(self._id_width, 8), room - len(mark))
        line = [
            state_span(status.state, state_width + 1),
            (
                column(patch_id, id_width),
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
        view, (id_width, cell), (mark, mark_role) = (
            self._view,
            self._table_widths(width),
            self._mark(patch_id),
        )
        states = [
            state_span(each.state) if each else ("? unknown", "faint") for each in view.statuses[patch_id]
        ]
        return [
            (column(patch_id, id_width), "faint" if view.is_out_of_play(patch_id) else ""),
            (mark.ljust(MARK_WIDTH), mark_role),
            (" ≠ " if patch_id in view.differing else "   ", "warning strong"),
            *((text[: cell - 1].ljust(cell), role) for text, role in states),
        ]

    def _table_widths(self, width: int) -> tuple[int, int]:
        id_width = max(min(self._id_width, width // 3), 5)
        cell = max((width - id_width - MARK_WIDTH - 3) // len(self.names), 2)
        return id_width, min(self._state_width + 2, cell)

    def _mark(self, patch_id: str) -> tuple[str, str]:
        """What is staged for it, or else when it went on."""
        if patch_id in self._session.staged:
            return " → on" if self._session.staged[patch_id] else " → off", "staged"
        return self._time(patch_id), "faint"

    def _time(self, patch_id: str) -> str:
        entry = self._writes.get(patch_id)
        return f" {short_time(entry.time)}" if entry else ""
