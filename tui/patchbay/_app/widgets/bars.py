"""Widgets of one line."""

from __future__ import annotations

from collections.abc import Callable

from textual import events
from textual.strip import Strip

from patchbay._app.input.actions import Action
from patchbay._app.input.key_queue import Press
from patchbay._app.render.spans import width_of
from patchbay._app.widgets.line_view import Lines
from patchbay._reports.lines import Line

ALWAYS_SHOWN = {"escape", ":", "q", "?"}


class Bar(Lines):
    def __init__(self, line: Callable[[int], Line], role: str = "", classes: str = "") -> None:
        super().__init__(classes=classes)
        self._line = line
        self._role = role

    def render_line(self, y: int) -> Strip:
        return self.strip(self._line(self.size.width), self.size.width, self._role)


class KeyBar(Bar):
    """The keys that act just now, as many as fit. The ways out always show, and each can be clicked."""

    def __init__(self) -> None:
        super().__init__(self._fitted, "bar")
        self._shown: tuple[Line, list[tuple[str, Line, bool]]] = ([], [])
        self._ends: list[tuple[range, str]] = []

    def offer(self, lead: Line, actions: list[Action]) -> None:
        offers = [
            (
                action.keys.split()[0],
                [(f" {action.shown_keys[0]}", "key"), (f" {action.label} ", "")],
                not ALWAYS_SHOWN.isdisjoint(action.keys.split()),
            )
            for action in actions
            if action.label and action.why_not is None
        ]
        if (lead, offers) != self._shown:
            self._shown = (lead, offers)
            self.refresh()

    def _fitted(self, width: int) -> Line:
        lead, offers = self._shown
        line, self._ends = list(lead), []
        for number, (key, spans, always) in enumerate(offers):
            used = width_of(line)
            # On a narrow screen the first key and the last matter most.
            later = offers[number + 1 :]
            kept = later[-1:] if always or number == 0 else [each for each in later if each[2]]
            if used + width_of(spans) + sum(width_of(each[1]) for each in kept) <= width + 1:
                line += spans
                self._ends.append((range(used, used + width_of(spans)), key))
        return line

    def on_click(self, event: events.Click) -> None:
        for columns, key in self._ends:
            if event.x in columns:
                self.app.keyboard.put(Press(key))
