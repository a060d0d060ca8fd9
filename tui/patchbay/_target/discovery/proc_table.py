"""The process table as /proc gives it, for targets that have nothing installed."""

from __future__ import annotations

import os

from ..core.install import Discovery, Install, Process
from ..system.safe_reads import bytes_or_empty, names_or_empty
from .install_finder import discover
from .vllm_processes import Attribution, ProcessTable


class ProcFiles(ProcessTable):
    def pids(self) -> list[int]:
        return [int(name) for name in names_or_empty("/proc") if name.isdigit()]

    def arguments(self, pid: int) -> list[str]:
        return _words(pid, "cmdline")

    def executable(self, pid: int) -> str:
        return _link(pid, "exe")

    def folder(self, pid: int) -> str:
        return _link(pid, "cwd")

    def variables(self, pid: int) -> dict[str, str]:
        return {name: value for name, _, value in (word.partition("=") for word in _words(pid, "environ"))}

    def parent(self, pid: int) -> int | None:
        return _status_field(pid, 4)

    def seconds_after_boot(self, pid: int) -> float | None:
        ticks = _status_field(pid, 22)
        return None if ticks is None else ticks / os.sysconf("SC_CLK_TCK")


def _words(pid: int, name: str) -> list[str]:
    text = os.fsdecode(bytes_or_empty(f"/proc/{pid}/{name}")).rstrip("\0")
    return text.split("\0") if text else []


def _link(pid: int, name: str) -> str:
    try:
        return os.readlink(f"/proc/{pid}/{name}").removesuffix(" (deleted)")
    except OSError:
        return ""


def _status_field(pid: int, number: int) -> int | None:
    """Numbered as in proc(5). The second field is a name that may hold spaces and brackets."""
    fields = bytes_or_empty(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    return int(fields[number - 3]) if len(fields) > number - 3 else None


def discover_with(table: ProcessTable) -> Discovery:
    """Installs that are serving come first."""
    found = discover([install.site_packages for _, install in Attribution(table).running()])
    return Discovery(found.installs, [*found.searched, "the environment of each running vLLM process"])


def discover_all() -> Discovery:
    return discover_with(ProcFiles())


def serving(install: Install) -> list[Process]:
    return Attribution(ProcFiles()).serving(install)
