"""Long calls on a target. While one runs, other calls use its token to read its progress or to cancel it.

The operator's side is `long_call` in `_ops/dialogue.py`.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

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
