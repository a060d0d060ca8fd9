"""A process that cleans up if Patchbay gets SIGKILL, which no signal handler can catch."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable

from ..system.subprocesses import fork


class Watchdog:
    """A forked process that calls `clear_up` once we are gone, unless it is dismissed first.

    `clear_up` gets the last number passed to `tell`, or 0. The process shares our open files, so a lock that
    we hold lasts until it is done. It is a fork because `clear_up` needs our memory. To end a child and no
    more, `ChildGuard` does without one.
    """

    def __init__(self, clear_up: Callable[[int], object]) -> None:
        reader, self._writer = os.pipe()
        self._pid = fork()
        if self._pid == 0:
            try:
                os.setsid()  # out of reach of what is sent to our group or terminal
                os.close(self._writer)
                with open(reader, "rb") as pipe:
                    told = pipe.read().split()
                clear_up(int(told[-1]) if told else 0)
            finally:
                os._exit(0)
        os.close(reader)

    def tell(self, number: int) -> None:
        os.write(self._writer, b"%d " % number)

    def dismiss(self) -> None:
        os.kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)
        os.close(self._writer)
