"""Delays SIGHUP, SIGINT and SIGTERM until the current step ends, and rolls back open writes before exit."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import FrameType
from typing import Any

before_dying: list[Callable[[], None]] = []  # run, in order, before SIGTERM or SIGHUP ends us

_one_step_at_a_time = threading.RLock()
_main_thread_steps: list[None] = []
_postponed: list[int] = []
_previous: dict[int, Any] = {}


def guard() -> None:
    """Installs our handlers for SIGHUP, SIGINT and SIGTERM.

    It does nothing off the main thread, so call it before writing from another.
    """
    if not _on_main_thread():
        return
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        handler = signal.getsignal(number)
        if handler not in (_handle, signal.SIG_IGN, None):
            _previous[number] = handler
            signal.signal(number, _handle)


@contextmanager
def handling(handlers: Mapping[signal.Signals, Callable[[int, FrameType | None], object]]) -> Iterator[None]:
    """Installs these handlers for the block. A `guard` that wraps them meanwhile lets go of them too."""
    guarded = dict(_previous)
    earlier = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
        _previous.update(guarded)


@contextmanager
def uninterrupted() -> Iterator[None]:
    guard()
    steps = _main_thread_steps if _on_main_thread() else []
    steps.append(None)
    try:
        with _one_step_at_a_time:
            yield
    finally:
        steps.pop()
        while _on_main_thread() and not steps and _postponed:
            _handle(_postponed.pop(0), None)


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _handle(number: int, frame: FrameType | None) -> None:
    if _main_thread_steps:
        _postponed.append(number)
    elif callable(_previous[number]):
        _previous[number](number, frame)
    else:
        with uninterrupted():
            try:
                for clean_up in list(before_dying):
                    clean_up()
            finally:
                signal.signal(number, signal.SIG_DFL)
                os.kill(os.getpid(), number)
                os._exit(128 + number)  # Process 1 of a container outlives its own signal.
