"""The process table as /proc gives it, for targets that have nothing installed."""

from __future__ import annotations

import os

from ..core.install import Discovery, Install, Process
from ..system.safe_reads import names_or_empty
from .install_finder import discover
from .supervisors import PARENT, START_TICKS, stat_field, words_in
from .vllm_processes import Attribution, ProcessTable


class ProcFiles(ProcessTable):
    def pids(self) -> list[int]:
        return [int(name) for name in names_or_empty("/proc") if name.isdigit()]

    def arguments(self, pid: int) -> list[str]:
        return words_in(pid, "cmdline")

    def executable(self, pid: int) -> str:
        return _link(pid, "exe")

    def folder(self, pid: int) -> str:
        return _link(pid, "cwd")

    def variables(self, pid: int) -> dict[str, str]:
        return {name: value for name, _, value in (word.partition("=") for word in words_in(pid, "environ"))}

    def parent(self, pid: int) -> int | None:
        return stat_field(pid, PARENT)

    def seconds_after_boot(self, pid: int) -> float | None:
        ticks = stat_field(pid, START_TICKS)
        return None if ticks is None else ticks / os.sysconf("SC_CLK_TCK")


def _link(pid: int, name: str) -> str:
    try:
        return os.readlink(f"/proc/{pid}/{name}").removesuffix(" (deleted)")
    except OSError:
        return ""


def discover_with(table: ProcessTable) -> Discovery:
    """Finds the installs in the usual places, and those of running vLLM processes, which come first."""
    found = discover([install.site_packages for _, install in Attribution(table).running() if install])
    return Discovery(found.installs, [*found.searched, "the environment of each running vLLM process"])


def discover_all() -> Discovery:
    return discover_with(ProcFiles())


def running() -> list[tuple[Process, Install | None]]:
    return Attribution(ProcFiles()).running()


def serving(install: Install) -> list[Process]:
    return Attribution(ProcFiles()).serving(install)
