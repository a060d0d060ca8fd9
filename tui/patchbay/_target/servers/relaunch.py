"""Stops a process, and starts it again as it was started. Unlike a `Child`, what this starts outlives us."""

from __future__ import annotations

import os
import resource
import signal
import stat
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from typing import NamedTuple

from ..core.errors import DeniedError, PatchbayError
from ..core.install import Install
from ..discovery import supervisors
from ..discovery.supervisors import SESSION, START_TICKS, as_owner, opened, stat_field, words_in
from ..discovery.vllm_processes import ProcFiles, idle_ray_workers
from ..system import subprocesses
from ..system.files import names_or_empty, text_or_empty
from .listening import in_its_folder, options_of

GRACE_SECONDS = 30.0  # for a server to free its GPU
MAX_LOG_BYTES = 8 << 20

# Stands between a server and an output that cannot be read back, such as a pipe or a terminal. It gives us
# a copy for as long as we listen, and spares the server when either reader goes.
_RELAY = """# patchbay: passes on a server's output
import os
while chunk := os.read(0, 65536):
    for output in (2, 1):
        try:
            rest = chunk
            while rest:
                rest = rest[os.write(output, rest):]
        except OSError:
            pass
"""


class Account(NamedTuple):
    """Whose a process is, and what it may use."""

    user: int
    group: int
    groups: list[int]
    umask: int
    limits: list[tuple[int, int]]  # soft and hard, by the resource's number
    cpus: list[int]


class Launch(NamedTuple):
    """How a process was started. It may hold secrets: keep it in memory, and never show it."""

    arguments: list[str]
    variables: dict[str, str]
    folder: str
    outputs: tuple[str, str] = (os.devnull, os.devnull)  # stdout and stderr, as /proc names them
    account: Account | None = None  # None: ours
    socket_file: str = ""  # of --uds. It stays behind, and would block the next start.

    def __repr__(self) -> str:
        return "Launch(...)"


def launch_of(pid: int) -> Launch:
    """Raises unless we can stop this process, and start it again."""
    with as_owner(pid):
        arguments, variables = words_in(pid, "cmdline"), ProcFiles().variables(pid)
        folder = opened(pid, "cwd")
        stdout, stderr = (opened(*_last_writer(pid, number)) for number in (1, 2))
    if not arguments:
        raise PatchbayError(f"pid {pid} has just ended.")
    account = _account_of(pid)
    if not folder or os.geteuid() not in (0, account.user):
        raise DeniedError(f"pid {pid} belongs to user {account.user}, and this is user {os.geteuid()}.")
    if not supervisors.shares_namespace(pid, "mnt"):
        raise PatchbayError(f"pid {pid} runs in a container or sandbox of its own.")
    if folder.endswith(" (deleted)"):
        raise PatchbayError(f"The folder that pid {pid} was started in is gone.")
    if "" in variables:
        raise PatchbayError(f"pid {pid} has written its title over its variables.")
    return Launch(arguments, variables, folder, (stdout, stderr), account, socket_file_of(pid))


def socket_file_of(pid: int) -> str:
    """The path of a server's --uds, or "" if it has none."""
    with as_owner(pid):
        folder = opened(pid, "cwd")
    return next((os.path.join(folder, path) for path in options_of(pid).get("uds", [])), "")


def _account_of(pid: int) -> Account:
    lines = (line.partition(":") for line in text_or_empty(f"/proc/{pid}/status").splitlines())
    status = {name: rest.split() for name, _, rest in lines}
    rows = [line[26:].split()[:2] for line in text_or_empty(f"/proc/{pid}/limits").splitlines()[1:]]
    limits = [[int(word) if word.isdecimal() else resource.RLIM_INFINITY for word in row] for row in rows]
    return Account(
        int(status["Uid"][0]),
        int(status["Gid"][0]),
        list(map(int, status["Groups"])),
        int(status.get("Umask", ["022"])[0], 8),
        [(soft, hard) for soft, hard in limits],
        sorted(os.sched_getaffinity(pid)),
    )


def _last_writer(pid: int, descriptor: int) -> tuple[int, str]:
    """The process and link that lead to where an output ends up, past the relay of an earlier restart."""
    output = opened(pid, f"fd/{descriptor}")
    if output.startswith("pipe:"):
        for reader in ProcFiles().pids():
            if opened(reader, "fd/0") == output and _RELAY in words_in(reader, "cmdline"):
                return reader, "fd/1"
    return pid, f"fd/{descriptor}"


_held: dict[str, int] = {}  # our own end of each pipe that a server wrote to, so that a `tee` waits


def _hold_pipes(pid: int) -> None:
    with as_owner(pid):
        for writer, link in (_last_writer(pid, 1), _last_writer(pid, 2)):
            name = opened(writer, link)
            if name.startswith("pipe:") and name not in _held:
                with suppress(OSError):  # Nothing reads it any more.
                    _held[name] = os.open(f"/proc/{writer}/{link}", os.O_WRONLY | os.O_NONBLOCK)
                    os.set_blocking(_held[name], True)


def release_pipes() -> None:
    while _held:
        os.close(_held.popitem()[1])


def is_alive(pid: int, ticks: int) -> bool:
    """False for a zombie too, which has no memory."""
    return stat_field(pid, START_TICKS) == ticks and bool(text_or_empty(f"/proc/{pid}/statm").strip("0 \n"))


def stop(pid: int, ticks: int) -> None:
    """Ends a process and all that it started, and waits until they are gone."""
    if stat_field(pid, START_TICKS) not in (ticks, None):
        return  # The pid is another's by now.
    _hold_pipes(pid)
    subprocesses.end_family(pid, subprocesses.new_mark(), GRACE_SECONDS, None)
    if is_alive(pid, ticks):
        raise PatchbayError(f"pid {pid} does not end, even on SIGKILL.")


def workers_without_hooks(install: Install) -> list[int]:
    """Ray's idle workers that began before one of Patchbay's .pth files came. Ray replaces any that end."""
    site, newest = install.site_packages, 0.0
    for name in names_or_empty(site):
        if name.startswith("_patchbay_") and name.endswith(".pth"):
            with suppress(OSError):
                newest = max(newest, os.stat(f"{site}/{name}").st_ctime)
    return [worker.pid for worker in idle_ray_workers(install) if worker.started < newest] if newest else []


def end_workers_without_hooks(install: Install) -> None:
    for pid in workers_without_hooks(install):
        if (ticks := stat_field(pid, START_TICKS)) is not None:
            stop(pid, ticks)


def remove_socket_file(pid: int) -> None:
    """For a server that its container or its unit is about to stop."""
    for path in options_of(pid).get("uds", [])[:1]:
        with as_owner(pid):
            remove_socket(in_its_folder(pid, path))


def remove_socket(path: str) -> None:
    with suppress(OSError):
        if stat.S_ISSOCK(os.lstat(path).st_mode):
            os.unlink(path)


class _Start:
    """A process that we started, and what it has written since."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._files: list[tuple[str, int]] = []  # each with its size at the start
        self._copied = bytearray()
        with ExitStack() as stack:
            outputs = {name: self._open(name, stack) for name in dict.fromkeys(launch.outputs)}
            self.process = _spawn(launch, subprocess.DEVNULL, *(outputs[name] for name in launch.outputs))

    def log(self, size: int) -> bytes:
        content = b""
        for path, start in self._files:
            with suppress(OSError), open(path, "rb") as file:
                end = file.seek(0, os.SEEK_END)
                file.seek(max(start if start <= end else 0, end - size))
                content += file.read(size)
        return content + bytes(self._copied[-size:])

    def _open(self, name: str, stack: ExitStack) -> int:
        output, account = _open_output(name), self._launch.account
        stack.callback(os.close, output)
        if stat.S_ISREG((status := os.fstat(output)).st_mode):
            self._files.append((name, status.st_size))
            return output
        (incoming, inlet), (copy, copy_inlet) = os.pipe(), os.pipe()
        for descriptor in (incoming, inlet, copy_inlet):
            stack.callback(os.close, descriptor)
        if account:  # The server may open /dev/stdout anew.
            os.fchown(inlet, account.user, -1)
        threading.Thread(target=self._keep_copy, args=(copy,), daemon=True).start()
        python = self._launch.arguments[0] if account else sys.executable  # one that its user may run
        relay = self._launch._replace(arguments=[python, "-I", "-S", "-c", _RELAY])
        _spawn(relay, incoming, output, copy_inlet)
        return inlet

    def _keep_copy(self, descriptor: int) -> None:
        with open(descriptor, "rb", buffering=0) as pipe:
            while chunk := pipe.read(1 << 16):
                self._copied += chunk
                del self._copied[:-MAX_LOG_BYTES]


def _open_output(name: str) -> int:
    """Opens an output anew. One that is gone, such as a closed terminal, becomes /dev/null."""
    if name in _held:
        return os.dup(_held[name])
    with suppress(OSError):
        if name == opened(1, "fd/1") and name.startswith("pipe:"):  # the container's log
            return os.open("/proc/1/fd/1", os.O_WRONLY)
        # The server's user may have put a link there since, and we may be root.
        if name.startswith("/") and os.path.realpath(name) == name:
            flags = os.O_WRONLY | os.O_APPEND | os.O_NOCTTY | os.O_NOFOLLOW | os.O_NONBLOCK
            descriptor = os.open(name, flags)
            os.set_blocking(descriptor, True)
            return descriptor
    return os.open(os.devnull, os.O_WRONLY)


_spawned: list[subprocess.Popen[bytes]] = []  # Kept, since Python warns of a dropped one that still runs.


def _spawn(launch: Launch, *streams: int) -> subprocess.Popen[bytes]:
    account = launch.account
    stdin, stdout, stderr = streams
    process = subprocess.Popen(
        launch.arguments,
        env=launch.variables,
        cwd=launch.folder,
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        start_new_session=True,
        preexec_fn=(lambda: _become(account)) if account else None,
    )
    _spawned[:] = [*(earlier for earlier in _spawned if earlier.poll() is None), process]
    return process


def _become(account: Account) -> None:
    for number, limit in enumerate(account.limits):
        with suppress(OSError, ValueError):  # Only root may raise a hard limit.
            resource.setrlimit(number, limit)
    with suppress(OSError):
        os.sched_setaffinity(0, account.cpus)
    os.umask(account.umask)
    if os.geteuid() == 0:
        if sorted(os.getgroups()) != sorted(account.groups):
            os.setgroups(account.groups)
        os.setgid(account.group)
        os.setuid(account.user)


_starts: dict[int, _Start] = {}


def start(launch: Launch) -> tuple[int, int]:
    """Returns the new process's pid and start ticks."""
    remove_socket(launch.socket_file)
    if supervisors.in_container():
        launch = launch._replace(variables={**launch.variables, supervisors.RELAUNCHED: "1"})
    try:
        started = _Start(launch)
    except subprocess.SubprocessError as error:
        raise DeniedError("It cannot be started as its own user.") from error
    pid = started.process.pid
    _starts[pid] = started
    return pid, stat_field(pid, START_TICKS) or 0


def exit_status(pid: int) -> int | None:
    """Of a process that this link started. None while it runs, or if that is not known."""
    return _starts[pid].process.poll() if pid in _starts else None


def log_of(pid: int, size: int) -> bytes:
    """The end of what a process that this link started has written."""
    return _starts[pid].log(size) if pid in _starts else b""


def left_something_running(pid: int) -> bool:
    """Whether a command that we started, and that has ended, still has a job in the background."""
    table = ProcFiles()
    return any(stat_field(other, SESSION) == pid and table.arguments(other) for other in table.pids())


# sparkrun's watchdog ends the container when the server ends, so it is taken away for the restart.


class Watchdog(NamedTuple):
    launch: Launch
    pid: int
    pid_file: str


def watchdog_of(server: int) -> Watchdog | None:
    found = supervisors.watchdog_over(supervisors.ancestry(server))
    return Watchdog(launch_of(found[0]), *found) if found else None


def disarm(watchdog: Watchdog) -> None:
    deadline = time.monotonic() + GRACE_SECONDS
    while words_in(watchdog.pid, "cmdline") == watchdog.launch.arguments:
        if time.monotonic() > deadline:
            raise PatchbayError("The launcher's watchdog does not end.")
        with suppress(ProcessLookupError):
            os.kill(watchdog.pid, signal.SIGKILL)
        time.sleep(0.01)


def arm(watchdog: Watchdog, server: int) -> None:
    """Starts the watchdog again, over the new server."""
    with as_owner(server):
        descriptor = os.open(watchdog.pid_file, os.O_WRONLY | os.O_TRUNC | os.O_NOFOLLOW)
    with open(descriptor, "w") as file:
        file.write(f"{server}\n")
    _spawn(watchdog.launch, subprocess.DEVNULL, subprocess.DEVNULL, subprocess.DEVNULL)
