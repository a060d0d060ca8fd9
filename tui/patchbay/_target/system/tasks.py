"""Long calls on a target. While one runs, other calls use its token to read its progress or to cancel it.

The operator's side is `long_call` in `_ops/dialogue.py`.
"""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import FrameType
from typing import Any, NamedTuple

from ..core.errors import PatchbayError


class TaskProgress(NamedTuple):
    done: int
    total: int | None
    step: str  # what it is doing now, or empty


class Task:
    """The progress of one long call, and whether it was cancelled.

    The work sets `done`, `total` and `step`, and calls `check` wherever it can stop.
    """

    def __init__(self) -> None:
        self.done = 0
        self.total: int | None = None
        self.step = ""
        self.cancelled = False
        self.ended = threading.Event()

    def check(self) -> None:
        if self.cancelled:
            raise PatchbayError("Cancelled.")


_tasks: dict[str, Task] = {}
_by_thread: dict[int, Task] = {}
_cancelled_early: set[str] = set()  # Calls run in threads, so `cancel` can overtake the call that it is for.
_lock = threading.Lock()


@contextmanager
def running(token: str) -> Iterator[Task]:
    """Registers this thread's work as the task `token` for the length of the block.

    Inside it, waiting for a child raises once the task is cancelled.
    """
    task = Task()
    with _lock:
        _tasks[token] = _by_thread[threading.get_ident()] = task
        task.cancelled = token in _cancelled_early
    try:
        task.check()
        yield task
    finally:
        with _lock:
            del _tasks[token], _by_thread[threading.get_ident()]
        task.ended.set()


def check() -> None:
    """Raises if this thread runs a task that has been cancelled."""
    if task := _by_thread.get(threading.get_ident()):
        task.check()


def progress(token: str, seconds: float) -> TaskProgress | None:
    """The task's progress after waiting `seconds`. None if it is not running, or as soon as it ends."""
    task = _tasks.get(token)
    if task is None or task.ended.wait(seconds):
        return None
    return TaskProgress(task.done, task.total, task.step)


def cancel(token: str) -> None:
    with _lock:
        if token in _tasks:
            _tasks[token].cancelled = True
        else:
            _cancelled_early.add(token)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


# Delays SIGHUP, SIGINT and SIGTERM until the current step ends, and rolls back open writes before exit.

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
