"""The target's end of a link: runs each call in a thread, and rolls back when the operator is gone."""

from __future__ import annotations

import contextlib
import io
import os
import signal
import threading
import time
from typing import Any

from ..core.errors import Hint, PatchbayError, from_os_error
from ..core.requests import is_write_step
from ..system import signals
from . import wire

GRACE_SECONDS = 1.0
_HANG_UPS = (signal.SIGALRM, signal.SIGHUP, signal.SIGINT, signal.SIGTERM)


class _HungUp(BaseException):
    """Raised into the main thread by a signal."""


class RpcServer:
    def __init__(self, incoming: io.BufferedReader, pulse: float, patience: float) -> None:
        self._incoming = incoming
        self._pulse = pulse
        self._patience = patience
        self._outgoing = os.fdopen(os.dup(1), "wb")
        self._sending = threading.Lock()
        self._running: dict[threading.Thread, bool] = {}  # whether each is a step of a write
        self._listening = True

    def run(self) -> None:
        # What a call prints or starts must not reach the frames.
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        if os.getpgrp() != os.getpid():
            os.setpgid(0, 0)
        for number in _HANG_UPS:
            signal.signal(number, self._hang_up)
        threading.Thread(target=self._send_pulses, daemon=True).start()
        try:
            with contextlib.suppress(EOFError, _HungUp):
                while True:
                    self._accept(wire.receive(self._read))
        finally:
            self._listening = False
            self._shut_down()
        os._exit(0)  # threads may still be blocked on the dead link

    def _hang_up(self, number: int, frame: object) -> None:
        if self._listening:
            self._listening = False
            raise _HungUp

    def _read(self, size: int) -> bytes:
        # A link that goes silent never closes, and would hold the lock for ever.
        signal.setitimer(signal.ITIMER_REAL, self._patience)
        return self._incoming.read1(size)

    def _accept(self, message: Any) -> None:
        number, name, args, kwargs = message
        # Imported here, since threads that import modules in a cycle can see them half made.
        try:
            function = wire.named(name)
        except Exception as error:
            self._send(wire.encode((number, False, _unexpected(name, error))))
            return
        thread = threading.Thread(target=self._call, args=(number, name, function, args, kwargs), daemon=True)
        self._running[thread] = is_write_step(function)
        thread.start()

    def _call(self, number: int, name: str, function: Any, args: Any, kwargs: Any) -> None:
        try:
            frame = wire.encode((number, True, function(*args, **kwargs)))
        except PatchbayError as error:
            frame = wire.encode((number, False, error))
        except OSError as error:
            frame = wire.encode((number, False, from_os_error(error)))
        except BaseException as error:  # unanswered, the caller would wait for ever
            frame = wire.encode((number, False, _unexpected(name, error)))
        del self._running[threading.current_thread()]
        self._send(frame)

    def _send(self, frame: bytes) -> None:
        # If the link is broken, the reading side finds out and shuts down.
        with self._sending, contextlib.suppress(OSError):
            self._outgoing.write(frame)
            self._outgoing.flush()

    def _send_pulses(self) -> None:
        while True:
            time.sleep(self._pulse)
            self._send(wire.PULSE)

    def _shut_down(self) -> None:
        """Waits for any running step of a write, stops all other calls, and rolls back."""
        while any(writes and thread.is_alive() for thread, writes in self._running.copy().items()):
            time.sleep(0.01)
        if self._running:
            os.killpg(0, signal.SIGTERM)
            _roll_back_open_work()
            deadline = time.monotonic() + GRACE_SECONDS
            while self._running and time.monotonic() < deadline:
                time.sleep(0.01)
        _roll_back_open_work()


def _roll_back_open_work() -> None:
    """Rolls back open writes, and runs whatever else has asked to be run before this process ends."""
    with signals.uninterrupted():
        for clean_up in list(signals.before_dying):
            with contextlib.suppress(PatchbayError):  # Nobody is left to tell; `status` will show it.
                clean_up()


def _unexpected(name: str, error: BaseException) -> PatchbayError:
    return PatchbayError(
        f"{name} failed on the target.",
        [f"{type(error).__name__}: {error}"],
        Hint("See where the target stands", "status"),
    )
