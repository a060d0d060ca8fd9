"""Keys, pastes and clicks wait in one queue, and each is acted on only once the one before it is done."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import Callable

from textual import events

from patchbay._target.core.named_tuple import NamedTuple


class Press(NamedTuple):
    key: str  # the character itself where it prints one, else Textual's name
    text: str = ""  # what it types into a field; for the key "paste", all that was pasted


class Click(NamedTuple):
    """A click, which means something only on the page where it was made."""

    page: object
    act: Callable[[], object]


def presses_of(event: events.Key) -> list[Press]:
    # Nothing here is bound to alt, so it is an esc that came just before the key.
    before = [Press("escape")] if "alt+" in event.key else []
    key = event.key.replace("alt+", "").replace("ctrl+j", "enter")  # as typed before the app was up
    typed = (
        event.character if event.character and event.character.isprintable() and "ctrl+" not in key else ""
    )
    return [*before, Press(typed if typed.strip() else key, typed)]


class Keyboard:
    def __init__(self) -> None:
        self._waiting: deque[Press | Click] = deque()
        self._arrived = asyncio.Event()
        self.idle = asyncio.Event()  # every input so far has been dealt with
        self.last_used = 0.0

    def put(self, item: Press | Click) -> None:
        self._waiting.append(item)
        self.last_used = time.monotonic()
        self.idle.clear()
        self._arrived.set()

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    async def next(self) -> Press | Click:
        while not self._waiting:
            self._arrived.clear()
            self.idle.set()
            await self._arrived.wait()
        return self._waiting.popleft()

    def forget_typed_ahead(self, but: str = "") -> None:
        """Drops all queued input except presses of the key `but`.

        Keys typed before an unexpected question were meant for something else, and must not answer it.
        """
        self._waiting = deque(item for item in self._waiting if isinstance(item, Press) and item.key == but)
