"""An install's servers as they are now, and whether each listens yet. Reads /proc, and sends nothing."""

from __future__ import annotations

import os
import re
import socket
import sys
import time
from typing import NamedTuple

from ..core.install import Install, Process
from ..discovery import supervisors, vllm_processes
from ..discovery.supervisors import START_TICKS, as_owner, opened, stat_field, words_in
from ..system.files import names_or_empty, text_or_empty

MAX_START_SECONDS = 30 * 60  # for a process that gives no sign of being ready, such as a Ray worker
UNSEEN_SERVER = "PATCHBAY_UNSEEN_SERVER"  # set beside a container in a restart loop
_TCP_LISTEN, _UNIX_LISTEN = "0A", "00010000"
_DEFAULT_PORT = 8000
_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_SETTING = re.compile(r"(?m)^([\w-]+):(.*(?:\n\s*- .*)*)")
_VALUE = re.compile(r""""([^"]*)"|'([^']*)'|#.*|- |([^\s,\[\]]+)""")

Options = dict[str, list[str]]  # by name, without the leading dashes


class ServerProcess(NamedTuple):
    """A `vllm serve`, without its workers."""

    process: Process
    ticks: int  # of its start. With the pid, that tells it from every other process.
    has_api: bool  # False for a --headless node
    is_ready: bool

    @property
    def identity(self) -> tuple[int, int]:
        return self.process.pid, self.ticks


class Look(NamedTuple):
    servers: list[ServerProcess]
    workers: list[Process]  # those that no server here started: Ray's, or a dead server's
    now: float

    @property
    def ray_workers(self) -> list[Process]:
        return [worker for worker in self.workers if worker.title.startswith("ray::")]


def look(install: Install) -> Look:
    leaders = _leaders(install)
    servers = [
        ServerProcess(process, ticks, has_api(process), not _is_starting(process))
        for process in leaders
        if is_server(process) and (ticks := stat_field(process.pid, START_TICKS)) is not None
    ]
    return Look(servers, [process for process in leaders if "::" in process.title], time.time())


def has_starting_server(install: Install) -> bool:
    """Whether a server may yet compile a mix of the old code and the new."""
    return UNSEEN_SERVER in os.environ or bool(starting_servers(install))


def starting_servers(install: Install) -> list[Process]:
    return list(filter(_is_starting, _leaders(install)))


def open_while_starting(install: Install) -> set[str]:
    """What the starting servers and their workers have open, as far as this user may see it."""
    leaders = {process.pid for process in starting_servers(install)}
    pids = [process.pid for process in vllm_processes.serving(install)] if leaders else []
    return {path for pid in pids if leaders & set(supervisors.ancestry(pid)) for path in _open_files(pid)}


def is_server(process: Process) -> bool:
    """False for a worker, and for other commands such as `vllm chat` and `vllm bench serve`."""
    program, *words = process.title.split() or [""]
    return "::" not in program and (words[:1] == ["serve"] or "api_server" in program)


def has_api(process: Process) -> bool:
    return is_server(process) and options_of(process.pid).get("headless", ["false"]) in (["false"], ["False"])


def _leaders(install: Install) -> list[Process]:
    """The install's processes, less those that another of them started."""
    processes = vllm_processes.serving(install)
    pids = {process.pid for process in processes}
    return [process for process in processes if not pids & set(supervisors.ancestry(process.pid)[1:])]


def _is_starting(process: Process) -> bool:
    if has_api(process) and _open_files(process.pid):
        return address_of(process.pid) is None
    return time.time() - process.started < MAX_START_SECONDS


def options_of(pid: int) -> Options:
    """A server's options, from its command line and its --config file. They may hold its API key."""
    options: Options = {}
    values: list[str] = []
    for word in words_in(pid, "cmdline"):
        if word.startswith("-"):
            name, has_value, value = word.lstrip("-").partition("=")
            values = options[name.replace("_", "-")] = [value] if has_value else []
        else:
            values.append(word)
    for path in options.get("config", [])[:1]:
        with as_owner(pid):
            options = {**_settings_in(text_or_empty(in_its_folder(pid, path))), **options}
    return options


def in_its_folder(pid: int, path: str) -> str:
    return os.path.join(f"/proc/{pid}/cwd", path)


def _settings_in(config: str) -> Options:
    """The top-level words and lists of a --config file. A target need not have a YAML library."""
    return {
        name.replace("_", "-"): [word for value in _VALUE.findall(text) if (word := "".join(value))]
        for name, text in _SETTING.findall(config.lstrip("\ufeff"))
    }


def address_of(pid: int) -> tuple[str, int] | str | None:
    """The host and port, or the socket's path, where the API listens. It does so once the model is loaded."""
    options, descriptors = options_of(pid), _open_files(pid)
    for path in options.get("uds", [])[:1]:
        rows = [row for row in _sockets(pid, "unix") if f"socket:[{row[6]}]" in descriptors]
        return path if any(row[3] == _UNIX_LISTEN and row[7:] == path.split() for row in rows) else None
    hosts = {
        int(row[1].partition(":")[2], 16): _host(row[1].partition(":")[0])
        for row in _sockets(pid, "tcp6") + _sockets(pid, "tcp")
        if row[3] == _TCP_LISTEN and f"socket:[{row[9]}]" in descriptors
    }
    named = [int(word) for word in options.get("port", [])[:1] if word.isdecimal() and int(word)]
    # Data-parallel engines meet on other ports while they start.
    is_parallel = any(name.startswith(("data-parallel", "dp")) for name in options)
    ports = named or [_DEFAULT_PORT, *([] if is_parallel else hosts)]
    return next(((hosts[port], port) for port in ports if port in hosts), None)


def _host(hexadecimal: str) -> str:
    """An address of /proc/net/tcp, which prints each 32 bits as a number."""
    words = re.findall(".{8}", hexadecimal)
    packed = b"".join(int(word, 16).to_bytes(4, sys.byteorder) for word in words)
    host = socket.inet_ntop(socket.AF_INET6 if words[1:] else socket.AF_INET, packed)
    return _LOOPBACK.get(host, host)


def _sockets(pid: int, kind: str) -> list[list[str]]:
    return [line.split() for line in text_or_empty(f"/proc/{pid}/net/{kind}").splitlines()[1:] if line]


def _open_files(pid: int) -> set[str]:
    """What a process has open. Empty if that is hidden from us."""
    with as_owner(pid):
        return {opened(pid, f"fd/{name}") for name in names_or_empty(f"/proc/{pid}/fd")} - {""}
