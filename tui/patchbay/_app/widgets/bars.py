"""The heading's line, and the footer of keys."""

from __future__ import annotations

from collections.abc import Callable

from textual import events
from textual.strip import Strip

from patchbay._app.input.actions import Action
from patchbay._app.input.key_queue import Press
from patchbay._app.render.spans import harmless, shortened, width_of
from patchbay._app.widgets.line_view import SpanWidget
from patchbay._reports.lines import Line
from patchbay._target.core.named_tuple import NamedTuple

WAYS_OUT = {"escape", ":", "q", "?"}


class Bar(SpanWidget):
    def __init__(self, line: Callable[[int], Line], role: str = "", classes: str = "") -> None:
        super().__init__(classes=classes)
        self._line = line
        self._role = role

    def render_line(self, y: int) -> Strip:
        return self.strip(self._line(self.size.width), self.size.width, self._role)


class _KeyCell(NamedTuple):
    key: str  # empty for a gap
    spans: Line


class _Offer(NamedTuple):
    lead: Line
    keys: list[_KeyCell]
    ways_out: list[_KeyCell]
    naming: list[Action]  # those that name what they act on, which takes a row of its own


class KeyBar(SpanWidget):
    """The footer: the keys that act just now, as many as fit.

    Those in `WAYS_OUT` always show, and each key can be clicked.
    """

    def __init__(self) -> None:
        super().__init__()
        self._offer = _Offer([], [], [], [])

    def offer(self, lead: Line, actions: list[Action]) -> None:
        shown = [each for each in actions if each.label and (each.keeps_place or not each.why_not)]
        offer = _Offer(
            lead,
            [_slot(each) for each in shown if not each.subject and not _leads_out(each)],
            [_slot(each) for each in shown if _leads_out(each)],
            [Action(each.keys, "", list, each.label, subject=each.subject) for each in shown if each.subject],
        )
        if offer != self._offer:
            self._offer = offer
            self.styles.height = 2 if offer.naming else 1
            self.refresh()

    def render_line(self, y: int) -> Strip:
        return self.strip([span for slot in self._row(y) for span in slot.spans], self.size.width, "bar")

    def on_click(self, event: events.Click) -> None:
        end = 0
        for key, spans in self._row(event.y):
            start, end = end, end + width_of(spans)
            if key and start <= event.x < end:
                self.shell.keyboard.put(Press(key))

    def _row(self, y: int) -> list[_KeyCell]:
        lead, keys, ways_out, naming = self._offer
        room = self.size.width + 1  # The last key's trailing space may fall off the end.
        if naming and y == 0:
            return _named(naming, room)
        row = [_KeyCell("", lead)]
        # On a narrow screen the first key and the last matter most.
        while ways_out[1:] and _width([*row, *keys[:1], *ways_out]) > room:
            ways_out = ways_out[1:]
        for slot in keys:
            if _width([*row, slot, *ways_out]) <= room:
                row.append(slot)
        return [*row, _KeyCell("", [(" " * (room - _width([*row, *ways_out])), "")]), *ways_out]


def _leads_out(action: Action) -> bool:
    return not WAYS_OUT.isdisjoint(action.keys.split())


def _slot(action: Action) -> _KeyCell:
    spans = [(f" {action.shown_keys[0]}", "key"), (f" {action.label} ", "")]
    if action.why_not or action.unsure:
        return _KeyCell("", [(" " * width_of(spans), "")])
    return _KeyCell(action.keys.split()[0], spans)


def _named(actions: list[Action], room: int) -> list[_KeyCell]:
    """Builds footer cells that name what each action acts on.

    The first subject gets the room that it needs, and the others what is left.
    """
    slots = list(map(_slot, actions))
    for action, slot in zip(actions, slots, strict=True):
        subject = shortened(harmless(action.subject), room - _width(slots) - 2)
        slot.spans.append((f"{subject}  " if subject else "", "faint"))
    return slots


def _width(slots: list[_KeyCell]) -> int:
    return sum(width_of(slot.spans) for slot in slots)
