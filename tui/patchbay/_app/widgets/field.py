"""One line of text to edit, fed from the app's own queue of keys."""

from __future__ import annotations

from textual.binding import Binding
from textual.widgets import Input

from patchbay._app.input.key_queue import Press
from patchbay._app.render.spans import harmless

MAX_LENGTH = 4096


class Field(Input):
    def __init__(self, value: str = "", placeholder: str = "") -> None:
        super().__init__(harmless(value), harmless(placeholder), select_on_focus=False, compact=True)
        self.cursor_blink = False  # A blink is traffic on an idle link.

    def on_mount(self) -> None:
        self.cursor_position = len(self.value)

    def put(self, value: str) -> None:
        self.value = harmless(value)
        self.cursor_position = len(self.value)

    async def take(self, press: Press) -> None:
        if press.text:
            typed = " ".join(press.text[:MAX_LENGTH].splitlines())
            self.replace(harmless(typed)[: max(MAX_LENGTH - len(self.value), 0)], *self.selection)
            return
        for binding in Binding.make_bindings(Input.BINDINGS):
            if binding.key == press.key:
                await self.run_action(binding.action)
