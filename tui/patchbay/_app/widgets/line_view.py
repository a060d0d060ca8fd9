"""The bases of every widget: one that draws spans, and one that scrolls numbered lines of them."""

from __future__ import annotations

from collections.abc import Callable
from typing import cast

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.content import Content
from textual.geometry import Region, Size
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.widget import Widget

from patchbay._app.input.key_queue import Click
from patchbay._app.render.spans import harmless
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
        segments = [Segment(harmless(text), base + style(f"{under} {role} {over}")) for text, role in line]
        return Strip(segments).adjust_cell_length(width, base + style(f"{under} {over}"))

    def when_its_turn_comes(self, act: Callable[[], object]) -> None:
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
        self.border_title = Content(harmless(title))
        self.border_subtitle = Content(harmless(subtitle))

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
