"""The base of every widget: numbered lines of spans, of which only those in view are drawn."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from rich.segment import Segment
from textual import events
from textual.content import Content
from textual.geometry import Size
from textual.strip import Strip
from textual.widget import Widget

from patchbay._app.input.key_queue import Pointed
from patchbay._app.render.spans import harmless
from patchbay._reports.lines import Line

if TYPE_CHECKING:
    from patchbay._app.app import PatchbayApp

WHEEL_LINES = 3


class Lines(Widget):
    app: PatchbayApp
    ALLOW_SELECT = False

    top = 0
    pinned = 0  # lines above those that scroll

    def line_count(self, width: int) -> int:
        return 1

    def draw(self, index: int, width: int) -> Strip:
        """Pinned lines have negative indexes."""
        raise NotImplementedError

    def strip(self, line: Line, width: int, under: str = "", over: str = "") -> Strip:
        base, style = self.rich_style, self.app.look.style
        segments = [Segment(harmless(text), base + style(f"{under} {role} {over}")) for text, role in line]
        return Strip(segments).adjust_cell_length(width, base + style(f"{under} {over}"))

    def entitle(self, title: str, subtitle: str = "") -> None:
        self.border_title = Content(harmless(title))
        self.border_subtitle = Content(harmless(subtitle))

    @property
    def page_height(self) -> int:
        return max(self.size.height - self.pinned, 1)

    @property
    def line_width(self) -> int:
        """The last column is the scroll bar's. Keys can arrive before the first layout."""
        return max((self.size.width or self.app.size.width) - 1, 8)

    @property
    def last_top(self) -> int:
        return max(self.line_count(self.line_width) - self.page_height, 0)

    def scroll_to_line(self, top: int) -> None:
        self.top = max(min(top, self.last_top), 0)
        self.refresh()

    def scroll_lines(self, lines: int) -> None:
        self.scroll_to_line(min(self.top, self.last_top) + lines)

    def when_its_turn_comes(self, act: Callable[[], object]) -> None:
        self.app.keyboard.put(Pointed(self.screen, act))

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return self.line_count(max(width - 1, 8)) + self.pinned

    def render_line(self, y: int) -> Strip:
        width, row = self.line_width, y - self.pinned
        count, height = self.line_count(width), self.page_height
        top = min(self.top, self.last_top)
        index = row if row < 0 else top + row
        drawn = self.draw(index, width) if index < count else self.strip([], width)
        length = max(height * height // max(count, 1), 1)
        start = round((height - length) * top / max(count - height, 1))
        on_thumb = count > height and start <= row < start + length
        return Strip.join([drawn, self.strip([("┃" if on_thumb else " ", "rule")], 1)])

    def clicked(self, index: int, times: int) -> None:
        """A click on one of its lines."""

    def on_click(self, event: events.Click) -> None:
        at = event.get_content_offset(self)
        if at is None or at.y < self.pinned:
            return
        row = at.y - self.pinned
        index = min(self.top, self.last_top) + row
        if at.x >= self.line_width and self.last_top:
            self.scroll_to_line(self.last_top * row // max(self.page_height - 1, 1))
        elif index < self.line_count(self.line_width):
            self.clicked(index, event.chain)

    def on_mouse_scroll_down(self) -> None:
        self.scroll_lines(WHEEL_LINES)

    def on_mouse_scroll_up(self) -> None:
        self.scroll_lines(-WHEEL_LINES)
