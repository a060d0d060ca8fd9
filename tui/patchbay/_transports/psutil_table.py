"""This machine's process table, through psutil."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import psutil

from patchbay._target.discovery.vllm_processes import ProcessTable

Fact = TypeVar("Fact")


class PsutilTable(ProcessTable):
    def __init__(self) -> None:
        self._processes: dict[int, psutil.Process] = {}

    def _ask(self, pid: int, question: Callable[[psutil.Process], Fact], hidden: Fact) -> Fact:
        try:
            if pid not in self._processes:
                self._processes[pid] = psutil.Process(pid)
            return question(self._processes[pid])
        except (psutil.Error, OSError):
            return hidden

    def pids(self) -> list[int]:
        return psutil.pids()

    def arguments(self, pid: int) -> list[str]:
        return self._ask(pid, psutil.Process.cmdline, [])

    def executable(self, pid: int) -> str:
        return self._ask(pid, psutil.Process.exe, "")

    def folder(self, pid: int) -> str:
        return self._ask(pid, psutil.Process.cwd, "")

    def variables(self, pid: int) -> dict[str, str]:
        return self._ask(pid, psutil.Process.environ, {})

    def parent(self, pid: int) -> int | None:
        return self._ask(pid, psutil.Process.ppid, None)

    def seconds_after_boot(self, pid: int) -> float | None:
        return self._ask(pid, lambda process: process.create_time() - psutil.boot_time(), None)
