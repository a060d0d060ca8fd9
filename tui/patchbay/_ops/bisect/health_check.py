"""Runs the operator's command on this machine, and leaves nothing of it running."""

from __future__ import annotations

import os
import select
import time
from collections import deque
from collections.abc import Callable, Sequence

from patchbay._target.core.errors import UsageError
from patchbay._target.core.hints import Hint
from patchbay._target.core.named_tuple import NamedTuple
from patchbay._target.system.subprocesses import PIPE, TICK_SECONDS, Child

KEPT_LINES = 20
MAX_LINE_BYTES = 4096
GRACE_SECONDS = 10.0  # for a server to free its GPU


class HealthResult(NamedTuple):
    status: int | None  # None: stopped at the time limit
    output: tuple[str, ...]  # its last lines


class HealthCheck(NamedTuple):
    command: Sequence[str]
    seconds: float | None = None
    echo: Callable[[str], None] = lambda line: None

    def run(self, tick: Callable[[], None]) -> HealthResult:
        """Runs the command until it ends or times out. `tick` is called often, and may raise to stop it."""
        try:
            child = Child(self.command, stdout=PIPE, grace=GRACE_SECONDS)
        except OSError as error:
            way = Hint("Run a pipeline or a list of commands", "bisect", flags=("--", "sh", "-c", "COMMANDS"))
            raise UsageError(f"Cannot run {self.command[0]}: {error.strerror}.", next_step=way) from None
        with child:
            assert child.stdout
            output = _Output(child.stdout.fileno(), self.echo)
            deadline = time.monotonic() + (self.seconds or float("inf"))
            try:
                while (status := child.status) is None and time.monotonic() < deadline:
                    tick()
                    output.follow(TICK_SECONDS)
            finally:
                # A server left over from one run would answer the next with the wrong code.
                child.stop(pause=output.hold)
            return HealthResult(status, output.ending())


class _Output:
    def __init__(self, descriptor: int, echo: Callable[[str], None]) -> None:
        self._descriptor = descriptor
        self._echo = echo
        self._unfinished = b""
        self._lines: deque[str] = deque(maxlen=KEPT_LINES)

    def take(self, seconds: float) -> bytes:
        if not select.select([self._descriptor], [], [], seconds)[0]:
            return b""
        chunk = os.read(self._descriptor, 1 << 20)
        if not chunk:
            time.sleep(seconds / 10)  # It closed its output, and may still run for long.
        return chunk

    def follow(self, seconds: float) -> None:
        self._show(self.take(seconds))

    def hold(self, seconds: float) -> None:
        """Buffers output without showing it, so that the pipe does not fill. The terminal may be gone."""
        self._unfinished = (self._unfinished + self.take(seconds))[-(1 << 20) :]

    def ending(self) -> tuple[str, ...]:
        self._show(self.take(0))
        self._show(b"\n" if self._unfinished else b"")
        return tuple(self._lines)

    def _show(self, chunk: bytes) -> None:
        *lines, unfinished = (self._unfinished + chunk).split(b"\n")
        self._unfinished = unfinished[-MAX_LINE_BYTES:]
        for line in lines:
            # Of a progress bar, only how it ended.
            text = line.rstrip(b"\r").rpartition(b"\r")[2][:MAX_LINE_BYTES].decode(errors="replace")
            self._lines.append(text)
            self._echo(text)
