"""The widgets. They draw spans of text with roles, so nothing is ever parsed as markup."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, cast

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.binding import Binding
from textual.content import Content
from textual.geometry import Region, Size
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.widget import Widget
from textual.widgets import Input

from patchbay._app.input import Action, Click, Press, grouped
from patchbay._app.render.spans import escaped, shortened, width_of
from patchbay._app.shell import Shell
from patchbay._reports.lines import Line


class SpanWidget(Widget):
    ALLOW_SELECT = False
    _base_style = Style()

    @property
    def shell(self) -> Shell:
        return cast(Shell, self.app)

    def render_lines(self, crop: Region) -> list[Strip]:
        self._base_style = self.rich_style  # Once, since Textual works it out from every ancestor.
        return super().render_lines(crop)

    def strip(self, line: Line, width: int, under: str = "", over: str = "") -> Strip:
        """Renders spans as a strip of exactly this width.

        The line's own roles override `under`, and are overridden by `over`.
        """
        base, style = self._base_style, self.shell.look.style
        segments = [Segment(escaped(text), base + style(f"{under} {role} {over}")) for text, role in line]
        return Strip(segments).adjust_cell_length(width, base + style(f"{under} {over}"))

    def queue_click(self, act: Callable[[], object]) -> None:
        """Queues what a click does behind the keys that came before it."""
        self.shell.keyboard.put(Click(self.screen, act))


class LineView(ScrollView, SpanWidget, can_focus=False, inherit_bindings=False):
    """A scrolling widget that draws only the lines in view."""

    pinned = 0  # lines above those that scroll

    def line_count(self, width: int) -> int:
        raise NotImplementedError

    def draw(self, index: int, width: int) -> Strip:
        """Renders the line at `index`. Pinned lines have negative indexes."""
        raise NotImplementedError

    def clicked(self, index: int, times: int) -> None:
        """A click on one of its lines."""

    def set_titles(self, title: str, subtitle: str = "") -> None:
        self.border_title = Content(escaped(title))
        self.border_subtitle = Content(escaped(subtitle))

    @property
    def top(self) -> int:
        return round(self.scroll_y)

    @property
    def page_height(self) -> int:
        return max(self.size.height - self.pinned, 1)

    @property
    def line_width(self) -> int:
        """The width for text: all but the scroll bar's column.

        Keys can arrive before the first layout, so the app's width stands in until then.
        """
        return max((self.size.width or self.app.size.width) - 1, 8)

    def scroll_to_line(self, top: int) -> None:
        self.measure()
        self.scroll_to(y=top, animate=False, force=True)
        self.refresh()

    def scroll_lines(self, lines: int) -> None:
        self.scroll_to_line(self.top + lines)

    def measure(self) -> None:
        """Tells the scroll bar how many lines there are now."""
        size = Size(0, self.line_count(self.line_width) + self.pinned)
        if self.show_vertical_scrollbar and size.height > self.size.height:
            # Only the bar's thumb changes, and an assignment would lay out and paint the whole page.
            self.set_reactive(Widget.virtual_size, size)
            self.vertical_scrollbar.window_virtual_size = size.height
        else:
            self.virtual_size = size

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return self.line_count(max(width - 1, 8)) + self.pinned

    def render_line(self, y: int) -> Strip:
        width, row = self.line_width, y - self.pinned
        index = row if row < 0 else self.top + row
        drawn = self.draw(index, width) if index < self.line_count(width) else self.strip([], width)
        return drawn.extend_cell_length(width + 1, self._base_style)

    def on_click(self, event: events.Click) -> None:
        at = event.get_content_offset(self)
        if at is None or at.y < self.pinned or at.x >= self.line_width:
            return
        index = self.top + at.y - self.pinned
        if index < self.line_count(self.line_width):
            self.clicked(index, event.chain)


class RowList(LineView):
    def __init__(
        self,
        row: Callable[[int, int], Line],
        moved: Callable[[], object] = lambda: None,
        chosen: Callable[[], object] = lambda: None,
        links: bool = False,
    ) -> None:
        """`row` takes an index and a width; a pinned heading has the index -1.

        A list of `links` shows no cursor, and one click chooses a row.
        """
        super().__init__()
        self._row = row
        self._moved = moved
        self._chosen = chosen
        self._links = links
        self.count = 0
        self.cursor = 0

    def fill(self, count: int, cursor: int = 0) -> None:
        self.count = count
        self.cursor = max(min(cursor, count - 1), 0)
        self.measure()
        self._follow_cursor()

    def move_to(self, index: int) -> None:
        index = max(min(index, self.count - 1), 0)
        if index != self.cursor:
            self.cursor = index
            self._follow_cursor()
            self._moved()

    def movements(self) -> list[Action]:
        return grouped(
            "Move",
            Action("j down", "Next row", lambda: self.move_to(self.cursor + 1)),
            Action("k up", "Previous row", lambda: self.move_to(self.cursor - 1)),
            Action("pagedown", "Next page of rows", lambda: self.move_to(self.cursor + self.page_height)),
            Action("pageup", "Previous page of rows", lambda: self.move_to(self.cursor - self.page_height)),
            Action("g home", "First row", lambda: self.move_to(0)),
            Action("G end", "Last row", lambda: self.move_to(self.count)),
        )

    def line_count(self, width: int) -> int:
        return self.count

    def draw(self, index: int, width: int) -> Strip:
        line = self._row(index, width - 1)
        if index == self.cursor and not self._links:
            return self.strip([("▌", "accent"), *line], width, "cursor", "over-cursor")
        return self.strip([(" ", ""), *line], width)

    def clicked(self, index: int, times: int) -> None:
        def act() -> object:
            self.move_to(index)
            return self._chosen() if self._links or times == 2 else None

        self.queue_click(act)

    def on_resize(self) -> None:
        self.scroll_to_line(min(self.top, max(self.cursor - self.page_height + 1, 0)))
        self._follow_cursor()

    def _follow_cursor(self) -> None:
        self.refresh()
        if self.size.height:
            self.scroll_to_line(max(min(self.top, self.cursor), self.cursor - self.page_height + 1))


# One-line widgets: the heading, the footer of keys, and a text field.

EXIT_KEYS = {"escape", ":", "q", "?"}
MAX_LENGTH = 4096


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
    exit_keys: list[_KeyCell]
    naming: list[Action]  # those that name what they act on, which takes a row of its own


class KeyBar(SpanWidget):
    """The footer: the keys that act just now, as many as fit.

    Those in `EXIT_KEYS` always show, and each key can be clicked.
    """

    def __init__(self) -> None:
        super().__init__()
        self._offer = _Offer([], [], [], [])

    def offer(self, lead: Line, actions: list[Action]) -> None:
        shown = [action for action in actions if action.label and (action.keeps_place or not action.why_not)]
        offer = _Offer(
            lead,
            [_slot(action) for action in shown if not action.subject and not _is_exit_key(action)],
            [_slot(action) for action in shown if _is_exit_key(action)],
            [
                Action(action.keys, "", list, action.label, subject=action.subject)
                for action in shown
                if action.subject
            ],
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
        lead, keys, exit_keys, naming = self._offer
        room = self.size.width + 1  # The last key's trailing space may fall off the end.
        if naming and y == 0:
            return _named(naming, room)
        row = [_KeyCell("", lead)]
        # On a narrow screen the first key and the last matter most.
        while exit_keys[1:] and _width([*row, *keys[:1], *exit_keys]) > room:
            exit_keys = exit_keys[1:]
        for slot in keys:
            if _width([*row, slot, *exit_keys]) <= room:
                row.append(slot)
        return [*row, _KeyCell("", [(" " * (room - _width([*row, *exit_keys])), "")]), *exit_keys]


def _is_exit_key(action: Action) -> bool:
    return not EXIT_KEYS.isdisjoint(action.keys.split())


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
        subject = shortened(escaped(action.subject), room - _width(slots) - 2)
        slot.spans.append((f"{subject}  " if subject else "", "faint"))
    return slots


def _width(slots: list[_KeyCell]) -> int:
    return sum(width_of(slot.spans) for slot in slots)


class Field(Input):
    def __init__(self, value: str = "", placeholder: str = "") -> None:
        super().__init__(escaped(value), escaped(placeholder), select_on_focus=False, compact=True)
        self.cursor_blink = False  # A blink is traffic on an idle link.

    def on_mount(self) -> None:
        self.cursor_position = len(self.value)

    def put(self, value: str) -> None:
        self.value = escaped(value)
        self.cursor_position = len(self.value)

    async def take(self, press: Press) -> None:
        if press.text:
            typed = " ".join(press.text[:MAX_LENGTH].splitlines())
            self.replace(escaped(typed)[: max(MAX_LENGTH - len(self.value), 0)], *self.selection)
            return
        for binding in Binding.make_bindings(Input.BINDINGS):
            if binding.key == press.key:
                await self.run_action(binding.action)
