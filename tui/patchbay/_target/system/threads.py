"""Jobs run side by side. concurrent.futures costs more to import than this saves."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

Result = TypeVar("Result")


def run_together(jobs: Sequence[Callable[[], Result]], threads: int) -> list[Result]:
    """Runs the jobs on up to `threads` threads, and returns their results in no order.

    Every job that began has ended before the first failure is raised.
    """
    waiting = iter(list(jobs))
    results: list[Result] = []
    failures: list[Exception] = []

    def work() -> None:
        try:
            for job in waiting:
                results.append(job())
        except Exception as error:
            failures.append(error)

    helpers = []
    with suppress(RuntimeError):  # At a container's limit of threads, fewer do the work.
        for _ in range(threads - 1):
            helper = threading.Thread(target=work, daemon=True)
            helper.start()
            helpers.append(helper)
    work()
    for helper in helpers:
        helper.join()
    if failures:
        raise failures[0]
    return results


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
