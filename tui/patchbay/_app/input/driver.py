"""Reads the terminal so that esc is never lost.

Textual takes esc and the key after it, when they arrive together, for one key, and often drops the esc.
Over a slow link, "esc enter" on a review would then write what the operator had turned down.
"""

from __future__ import annotations

import os
import re
import select
import signal
from codecs import getincrementaldecoder

from textual import events
from textual._xterm_parser import XTermParser
from textual.drivers.linux_driver import LinuxDriver

POLL_SECONDS = 0.1
REST_OF_SEQUENCE_SECONDS = 0.05

_LONE_ESCAPE = re.compile(r"\x1b(?![\[O])")


class Driver(LinuxDriver):
    def run_input_thread(self) -> None:
        parser, decode = XTermParser(), getincrementaldecoder("utf-8")("replace").decode
        while not self.exit_event.is_set():
            typed = self._read(POLL_SECONDS)
            if typed is None:
                os.kill(os.getpid(), signal.SIGTERM)  # The terminal is gone, even if no SIGHUP says so.
                return
            if typed.endswith(b"\x1b"):
                typed += self._read(REST_OF_SEQUENCE_SECONDS) or b""
            for number, piece in enumerate(_LONE_ESCAPE.split(decode(typed))):
                if number:
                    self.process_message(events.Key("escape", None))
                for event in parser.feed(piece) if piece else ():
                    self.process_message(event)
            for event in parser.tick():
                self.process_message(event)

    def _read(self, seconds: float) -> bytes | None:
        try:
            ready = select.select([self.fileno], [], [], seconds)[0]
            return (os.read(self.fileno, 4096) or None) if ready else b""
        except OSError:
            return None
