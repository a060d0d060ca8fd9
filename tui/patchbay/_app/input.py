"""Actions, and the queue in which keys, pastes and clicks wait their turn.

Keys, the footer, the palette and help are all drawn from a page's one list of actions.
"""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import Callable, Coroutine
from typing import NamedTuple

from textual import events

from patchbay._ops.dialogue import CancelledError

HELP_KEYS = "? f1"

_SHOWN = {
    "escape": "esc",
    "up": "↑",
    "down": "↓",
    "left": "←",
    "right": "→",
    "pageup": "pgup",
    "pagedown": "pgdn",
}


class Action(NamedTuple):
    keys: str  # separated by spaces; empty for one that only the palette has
    description: str
    run: Callable[[], object]  # awaited, if it returns something to await
    label: str = ""  # with one, it is in the footer while it can act
    why_not: str | None = None
    group: str = ""
    aliases: str = ""  # further words that find it in the palette: the command line's, above all
    subject: str = ""  # what it would act on, for the footer to name
    keeps_place: bool = False  # it can act on other rows, so the footer leaves a gap for it
    unsure: bool = False  # it may be tried, but the footer does not offer it
    rereads: bool = False  # `why_not` is a claim about the disk, so that is read again before it is made

    @property
    def shown_keys(self) -> list[str]:
        return [_SHOWN.get(key, key) for key in self.keys.split()]


def unless(possible: object, reason: str) -> str | None:
    """Returns `reason` if the action is not possible, and else None: a value for `Action.why_not`."""
    return None if possible else reason


def grouped(group: str, *actions: Action) -> list[Action]:
    return [action._replace(group=group) for action in actions]


async def perform(act: Callable[[], object]) -> None:
    if isinstance(outcome := act(), Coroutine):
        await outcome


class Press(NamedTuple):
    key: str  # the character itself where it prints one, else Textual's name
    text: str = ""  # what it types into a field; for the key "paste", all that was pasted
    in_burst: bool = False  # it came together with other keys, so it may be part of an unmarked paste


class Click(NamedTuple):
    """A click, which means something only on the page where it was made."""

    page: object
    act: Callable[[], object]


def presses_of(event: events.Key, in_burst: bool = False) -> list[Press]:
    # Nothing here is bound to alt, so it is an esc that came just before the key.
    before = [Press("escape", "", in_burst)] if "alt+" in event.key else []
    key = event.key.replace("alt+", "").replace("ctrl+j", "enter")  # as typed before the app was up
    typed = (
        event.character if event.character and event.character.isprintable() and "ctrl+" not in key else ""
    )
    return [*before, Press(typed if typed.strip() else key, typed, in_burst)]


class BurstError(CancelledError):
    def __init__(self) -> None:
        super().__init__()
        self.title = "Stopped: the keys came all at once, like a paste. Press one at a time."


class Keyboard:
    def __init__(self) -> None:
        self._waiting: deque[Press | Click] = deque()
        self._arrived = asyncio.Event()
        self.idle = asyncio.Event()  # every input so far has been dealt with
        self.last_used = 0.0
        self._in_burst = False  # of the key that is being acted on
        self._way_back = ""  # "undo" or "redo", once a burst has written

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
        item = self._waiting.popleft()
        self._in_burst = isinstance(item, Press) and item.in_burst
        if not self._in_burst:
            self._way_back = ""
        return item

    def refuse_burst(self) -> None:
        """Raises if the key came in a burst. Call it before anything that z does not take back."""
        if self._in_burst:
            self.forget_typed_ahead()
            raise BurstError

    def admit_step(self, step: str) -> None:
        """Lets bursts move the history by one "write", "undo" or "redo", and after that only back again."""
        if self._way_back not in ("", step):
            self.refuse_burst()
        if self._in_burst:
            self._way_back = "redo" if step == "undo" else "undo"

    def forget_typed_ahead(self, but: str = "") -> None:
        """Drops all queued input except presses of the key `but`.

        Keys typed before an unexpected question were meant for something else, and must not answer it.
        """
        self._waiting = deque(item for item in self._waiting if isinstance(item, Press) and item.key == but)
