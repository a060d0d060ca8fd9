"""A list with a cursor. It holds no rows, and asks for each one that it draws."""

from __future__ import annotations

from collections.abc import Callable

from textual.strip import Strip

from patchbay._app.input.actions import Action, grouped
from patchbay._app.widgets.line_view import LineView
from patchbay._reports.lines import Line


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

        self.when_its_turn_comes(act)

    def on_resize(self) -> None:
        self.scroll_to_line(min(self.top, max(self.cursor - self.page_height + 1, 0)))
        self._follow_cursor()

    def _follow_cursor(self) -> None:
        self.refresh()
        if self.size.height:
            self.scroll_to_line(max(min(self.top, self.cursor), self.cursor - self.page_height + 1))
