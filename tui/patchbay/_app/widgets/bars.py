"""Widgets of one line."""

from __future__ import annotations

from collections.abc import Callable

from textual import events
from textual.strip import Strip

from ..actions import Action
from ..keyboard import Press
from ..spans import Line, width_of
from .lines import Lines


class Bar(Lines):
    def __init__(self, line: Callable[[int], Line], role: str = "", classes: str = "") -> None:
        super().__init__(classes=classes)
        self._line = line
        self._role = role

    def render_line(self, y: int) -> Strip:
        return self.strip(self._line(self.size.width), self.size.width, self._role)


class KeyBar(Bar):
    """The keys that act just now, as many as fit. The last one always shows, and each can be clicked."""

    def __init__(self) -> None:
        super().__init__(self._fitted, "bar")
        self._shown: tuple[Line, list[tuple[str, Line]]] = ([], [])
        self._ends: list[tuple[range, str]] = []

    def offer(self, lead: Line, actions: list[Action]) -> None:
        offers = [
            (action.keys.split()[0], [(f" {action.shown_keys[0]}", "key"), (f" {action.label} ", "")])
            for action in actions
            if action.label and action.why_not is None
        ]
        if (lead, offers) != self._shown:
            self._shown = (lead, offers)
            self.refresh()

    def _fitted(self, width: int) -> Line:
        lead, offers = self._shown
        line, self._ends = list(lead), []
        for offer in offers:
            key, spans = offer
            used = width_of(line)
            kept = 0 if offer is offers[-1] else width_of(offers[-1][1])
            if used + width_of(spans) + kept <= width + 1:
                line += spans
                self._ends.append((range(used, used + width_of(spans)), key))
        return line

    def on_click(self, event: events.Click) -> None:
        for columns, key in self._ends:
            if event.x in columns:
                self.app.keyboard.put(Press(key))
