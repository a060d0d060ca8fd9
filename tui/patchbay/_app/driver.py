"""Reads the terminal so that esc is never lost, and pasted text is told from keys as far as it can be.

Textual takes esc and the key after it, when they arrive together, for one key, and often drops the esc.
Over a slow link, "esc enter" on a review would then write what the operator had turned down.
"""

from __future__ import annotations

import os
import re
import select
import signal
from codecs import getincrementaldecoder
from collections.abc import Iterator, Sequence

from textual import events
from textual._xterm_parser import XTermParser
from textual.drivers.linux_driver import LinuxDriver
from textual.message import Message

POLL_SECONDS = 0.1
REST_OF_SEQUENCE_SECONDS = 0.05
REST_OF_UNMARKED_PASTE_SECONDS = 0.3
REST_OF_MARKED_PASTE_SECONDS = 5
MAX_TYPED_BYTES = 200  # More than this at once is a paste, whose rest may still be on its way.
PASTE_START, PASTE_END = b"\x1b[200~", b"\x1b[201~"

_LONE_ESCAPE = re.compile(r"\x1b(?![\[O])")
_UNFINISHED_SEQUENCE = re.compile(rb"\x1b(\[\d*)?\Z")
_SEQUENCE = re.compile(rb"\x1b\[[0-?]*[@-~]")


class Burst(events.Event):
    """Keys that came all at once: typed ahead on a slow link, or a short paste that is not marked."""

    def __init__(self, keys: list[events.Key]) -> None:
        super().__init__()
        self.keys = keys


def messages_of(typed: str, parser: XTermParser) -> Iterator[Message]:
    """The keys and clicks of one read, in order."""
    messages: list[Message] = []
    for number, piece in enumerate(_LONE_ESCAPE.split(typed)):
        if number:
            messages.append(events.Key("escape", None))
        if piece:
            messages += parser.feed(piece)
    messages += parser.tick()
    keys: list[events.Key] = []
    for message in messages:
        if isinstance(message, events.Key):
            keys.append(message)
            continue
        if isinstance(message, events.MouseDown):  # It moves the cursor, so the keys before it go first.
            yield from _together(keys)
            keys = []
        yield message
    yield from _together(keys)


def _together(keys: list[events.Key]) -> Sequence[Message]:
    return [Burst(keys)] if len(keys) > 1 else keys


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
            for message in messages_of(decode(typed), parser):
                self.process_message(message)
            if pasted:
                self.process_message(events.Paste(pasted.decode(errors="replace")))

    def _split_off_paste(self, burst: bytes) -> tuple[bytes, bytes, bytes]:
        """The keys before a paste, the whole of the paste, and the keys after it."""
        before, marked, start = burst.partition(PASTE_START)
        if not marked and len(_SEQUENCE.sub(b"", burst)) <= MAX_TYPED_BYTES:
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
