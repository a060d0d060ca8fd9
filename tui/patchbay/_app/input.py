"""Actions, the queue in which keys, pastes and clicks wait their turn, and the reading of the terminal.

Keys, the footer, the palette and help are all drawn from a page's one list of actions.
"""

from __future__ import annotations

import asyncio
import os
import re
import select
import signal
import time
from codecs import getincrementaldecoder
from collections import deque
from collections.abc import Callable, Coroutine
from typing import NamedTuple

from textual import events
from textual._xterm_parser import XTermParser
from textual.drivers.linux_driver import LinuxDriver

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


# Reads the terminal so that esc is never lost, and pasted text never acts as keys.
# Textual takes esc and the key after it, when they arrive together, for one key, and often drops the esc.
# Over a slow link, "esc enter" on a review would then write what the operator had turned down.

POLL_SECONDS = 0.1
REST_OF_SEQUENCE_SECONDS = 0.05
REST_OF_UNMARKED_PASTE_SECONDS = 0.3
REST_OF_MARKED_PASTE_SECONDS = 5
PASTE_START, PASTE_END = b"\x1b[200~", b"\x1b[201~"

_LONE_ESCAPE = re.compile(r"\x1b(?![\[O])")
_UNFINISHED_SEQUENCE = re.compile(rb"\x1b(\[\d*)?\Z")
_FRAME = re.compile(rb'File "[^"]+", line \d|Traceback \(most recent')


def looks_pasted(burst: bytes) -> bool:
    """Whether bytes that came all at once are a log, from a terminal that does not mark its pastes."""
    sentences = [line for line in burst.splitlines() if len(line) >= 30 and len(line.split()) >= 4]
    return len(sentences) >= 3 or bool(_FRAME.search(burst))


class Driver(LinuxDriver):
    def run_input_thread(self) -> None:
        parser, decode = XTermParser(), getincrementaldecoder("utf-8")("replace").decode
        left_over = b""
        while not self.exit_event.is_set():
            typed = left_over or self._read(POLL_SECONDS)
            if typed is None:
                os.kill(os.getpid(), signal.SIGHUP)  # The terminal is gone, even if no signal says so.
                return
            if _UNFINISHED_SEQUENCE.search(typed):
                typed += self._read(REST_OF_SEQUENCE_SECONDS) or b""
            typed, pasted, left_over = self._split_off_paste(typed)
            for number, piece in enumerate(_LONE_ESCAPE.split(decode(typed))):
                if number:
                    self.process_message(events.Key("escape", None))
                for event in parser.feed(piece) if piece else ():
                    self.process_message(event)
            for event in parser.tick():
                self.process_message(event)
            if pasted:
                self.process_message(events.Paste(pasted.decode(errors="replace")))

    def _split_off_paste(self, burst: bytes) -> tuple[bytes, bytes, bytes]:
        """The keys before a paste, the whole of the paste, and the keys after it."""
        before, marked, start = burst.partition(PASTE_START)
        if not marked and not looks_pasted(burst):
            return burst, b"", b""
        text = bytearray(start if marked else burst)
        patience = REST_OF_MARKED_PASTE_SECONDS if marked else REST_OF_UNMARKED_PASTE_SECONDS
        searched = 0
        while text.find(PASTE_END, searched) < 0 and (more := self._read(patience)):
            searched = max(len(text) - len(PASTE_END), 0)
            text += more
        pasted, _, after = bytes(text).partition(PASTE_END)
        return before if marked else b"", pasted, after

    def _read(self, seconds: float) -> bytes | None:
        try:
            ready = select.select([self.fileno], [], [], seconds)[0]
            return (os.read(self.fileno, 4096) or None) if ready else b""
        except OSError:
            return None
