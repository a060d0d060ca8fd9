"""Runs the operator's command on this machine, and leaves nothing of it running."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import subprocess
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from patchbay._target.core.errors import UsageError

KEPT_LINES = 20
MAX_LINE_BYTES = 4096
GRACE_SECONDS = 10.0  # for a server to free its GPU
_TICK_SECONDS = 0.05


class HealthResult(NamedTuple):
    status: int | None  # None: stopped at the time limit
    output: tuple[str, ...]  # its last lines


class HealthCheck(NamedTuple):
    command: Sequence[str]
    seconds: float | None = None
    echo: Callable[[str], None] = lambda line: None

    def run(self, tick: Callable[[], None]) -> HealthResult:
        """`tick` is called often, and may raise to stop it."""
        try:
            process = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                bufsize=0,
                start_new_session=True,
            )
        except OSError as error:
            way = "For a pipeline or a list of commands, use: patchbay bisect -- sh -c '...'"
            raise UsageError(f"Cannot run {self.command[0]}: {error.strerror}.", next_step=way) from None
        assert process.stdout
        with process.stdout:
            output = _Output(process.stdout.fileno(), self.echo)
            deadline = time.monotonic() + (self.seconds or float("inf"))
            try:
                while (status := process.poll()) is None and time.monotonic() < deadline:
                    tick()
                    output.follow(_TICK_SECONDS)
            finally:
                _stop_group(process, output)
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
        """Keeps its pipe from filling, without touching a terminal that may be gone."""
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


def _stop_group(process: subprocess.Popen[bytes], output: _Output) -> None:
    """A server left over from one run would answer the next with the wrong code."""
    deadline = time.monotonic() + GRACE_SECONDS
    try:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGTERM)
            while _group_is_alive(process.pid) and time.monotonic() < deadline:
                output.hold(_TICK_SECONDS)
    finally:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)


def _group_is_alive(group: int) -> bool:
    """Not by signal 0, which also reaches the zombies that a container's first process never reaps."""
    import psutil

    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getpgid(pid) == group and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                return True
    return False
