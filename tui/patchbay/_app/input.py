"""Actions, and the queue in which keys, pastes and clicks wait their turn.

Keys, the footer, the palette and help are all drawn from a page's one list of actions.
"""

from __future__ import annotations

import asyncio
import re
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


# A burst is spelled with one character for each key. \0 stands for the arrows and the like.
_SPELLING = {"enter": "\n", "tab": "\t", "escape": "\x1b", "ctrl+c": "\x1b"}
_NAME = re.compile(r"(?<=[/:])[\w.-]+")
_INTO_FIELD = re.compile(r"[^\n\x1b]*\n?")
_MOVE = r"[jkgGq\t\0\x1b]"
_PREPARE = rf"(?: {_MOVE} | [ uw] | /[\w.-]*\n )"
_TYPE_AHEAD = re.compile(
    rf"""
      {_PREPARE}* (?: [/:][\w.-]* )?            # no write
    | {_PREPARE}* (?: x | \nz? | wv ) [jkuq\0\x1b]*  # one write, which z may take back
    | \x1b* [zZ] q?
    | {_MOVE}* [^xzZ\n] {_MOVE}*                # any one other key, among moves
    """,
    re.VERBOSE,
)


def presses_of_burst(keys: list[events.Key], in_field: bool) -> list[Press]:
    """Judges keys that came together, before any acts: all but the usual type-ahead is one paste.

    Letters are keys here, so most text would otherwise do something.
    """
    presses = [press for key in keys for press in presses_of(key, in_burst=True)]
    spelled = "".join(press.text or _SPELLING.get(press.key, "\0") for press in presses)
    at = typed.end() if in_field and (typed := _INTO_FIELD.match(spelled)) else 0
    if not _TYPE_AHEAD.fullmatch(spelled, at):
        return [Press("paste", re.sub(r"[\0\x1b]", "", spelled), in_burst=True)]
    # A name is text too, so that it cannot act on a page that has no filter.
    for name in reversed(list(_NAME.finditer(spelled, at))):
        presses[name.start() : name.end()] = [Press("paste", name[0], in_burst=True)]
    return presses


class BurstError(CancelledError):
    def __init__(self) -> None:
        super().__init__()
        self.title = "Ignored: the keys came all at once, like a paste. Press one at a time."


class Keyboard:
    def __init__(self) -> None:
        self._waiting: deque[Press | Click] = deque()
        self._arrived = asyncio.Event()
        self.idle = asyncio.Event()  # every input so far has been dealt with
        self.last_used = 0.0
        self._in_burst = False  # of the key that is being acted on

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
        return item

    def refuse_burst(self) -> None:
        """Raises if the key came in a burst. Call it before a confirmation, which needs a key of its own."""
        if self._in_burst:
            self.forget_typed_ahead()
            raise BurstError

    def forget_typed_ahead(self, but: str = "") -> None:
        """Drops all queued input except presses of the key `but`.

        Keys typed before an unexpected question were meant for something else, and must not answer it.
        """
        self._waiting = deque(item for item in self._waiting if isinstance(item, Press) and item.key == but)
