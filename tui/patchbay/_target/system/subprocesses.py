"""The one way to run another program. It can be cancelled, and nothing that it starts outlives Patchbay."""

from __future__ import annotations

import contextlib
import marshal
import os
import select
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import IO, NamedTuple

from . import signals, tasks

GRACE_AFTER_A_KILL_SECONDS = 0.5

_WAIT_IN_A_SHELL = 'read -r pid; read -r _; exec "$PYTHON" -I -S -B -c "$SCRIPT" $pid'
_SCRIPT = """
import marshal, os, shutil, sys, types
pid, *_ = *sys.argv[1:], *sys.stdin.read().split(), 0
end = types.FunctionType(marshal.loads(bytes.fromhex(os.environ["CODE"])), globals())
end(int(pid), os.environ["MARK"], float(os.environ["GRACE"]), None)
if os.environ["SCRATCH"]:
    shutil.rmtree(os.environ["SCRATCH"], ignore_errors=True)
"""


def new_mark() -> str:
    """The name of a variable that a child passes down, by which its daemons are found."""
    return f"PATCHBAY_CHILD_{os.urandom(8).hex().upper()}"


def end_family(pid: int, mark: str, grace: float, pause: Callable[[float], object] | None) -> None:
    """Ends `pid`, its session, every process that carries `mark`, and their descendants, and waits for them.

    They get SIGTERM and `grace` seconds before SIGKILL. With no `mark` or no /proc, only the process group is
    ended. A `pid` of 0 is unknown. `ChildGuard` runs this code in another Python, so it may use no global.
    """
    import os
    import signal
    import time

    known: set[tuple[int, bytes]] = set()  # each with its start time, since pids are reused
    whole_family = bool(mark) and os.path.exists("/proc/self/stat")

    def read(number: int, name: str) -> bytes:
        try:
            with open(f"/proc/{number}/{name}", "rb", buffering=0) as file:
                return file.readall()
        except OSError:
            return b""

    def living() -> list[int]:
        if not whole_family:
            try:
                return [] if not pid else [-pid] if os.getpgid(pid) == pid else [pid]
            except OSError:  # It has ended, but its group may live on.
                return [-pid]
        numbers = [int(name) for name in os.listdir("/proc") if name.isdigit()]
        rows = {number: read(number, "stat").rpartition(b") ")[2].split() for number in numbers}
        # A zombie is dead, unless it is the first of several threads.
        rows = {number: row for number, row in rows.items() if row and (row[0] != b"Z" or int(row[17]) > 1)}
        found = [
            number
            for number, row in rows.items()
            if (pid and pid in (number, int(row[3])))
            or (number, row[19]) in known
            or f"{mark}=".encode() in read(number, "environ")
        ]
        for parent in found:
            found += [number for number, row in rows.items() if int(row[1]) == parent and number not in found]
        known.update((number, rows[number][19]) for number in found)
        # A signal to the group also reaches a child that was forked since the scan.
        return list({-pid if pid and int(rows[number][2]) == pid else number for number in found})

    def send(number: int) -> bool:
        reached = False
        for target in living():
            try:
                os.kill(target, number)
                reached = True
            except (ProcessLookupError, PermissionError):
                continue
        return reached

    try:
        deadline = time.monotonic() + grace
        if grace and send(signal.SIGTERM):
            while send(0) and time.monotonic() < deadline:
                (pause or time.sleep)(0.05)
    finally:
        deadline = time.monotonic() + 10  # One that is stuck in a driver may never die.
        while send(signal.SIGKILL) and whole_family and time.monotonic() < deadline:
            time.sleep(0.005)


class ChildGuard:
    """A process that calls `end_family` when we are gone, which it learns from a pipe that closes.

    PR_SET_PDEATHSIG cannot do this: it fires when the parent's thread ends, and it misses grandchildren.
    The guard waits in a shell, which costs a millisecond and survives a `pkill python`.
    """

    def __init__(self, mark: str, grace: float, scratch: str | None) -> None:
        in_a_shell = ["/bin/sh", "-c", _WAIT_IN_A_SHELL]
        self._process = subprocess.Popen(
            in_a_shell if os.path.exists(in_a_shell[0]) else [sys.executable, "-ISB", "-c", _SCRIPT],
            env={
                "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", ""),
                "PYTHON": sys.executable,
                "SCRIPT": _SCRIPT,
                "CODE": marshal.dumps(end_family.__code__).hex(),
                "MARK": mark,
                "GRACE": str(min(grace, GRACE_AFTER_A_KILL_SECONDS)),
                "SCRATCH": scratch or "",
            },
            cwd="/",
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,  # out of reach of what is sent to our group or terminal
        )

    def watch(self, pid: int) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):  # Someone killed the guard, which is no reason to fail the work.
            self._process.stdin.write(b"%d\n" % pid)

    def dismiss(self) -> None:
        assert self._process.stdin
        self._process.kill()
        self._process.wait()
        self._process.stdin.close()


PIPE, DEVNULL, STDOUT = subprocess.PIPE, subprocess.DEVNULL, subprocess.STDOUT
KEPT_OUTPUT_BYTES = 64 << 10
TICK_SECONDS = 0.05
_REAP_SECONDS = 2.0


class Child:
    """A running program. Use it in a `with` block, or call `stop`. Raises OSError if it cannot start.

    `attached` leaves it on our terminal; otherwise it has its own session, where Ctrl-C does not reach it.
    `group_only` spares what leaves its process group, as an ssh ControlPersist master does.
    `grace` is the time between SIGTERM and SIGKILL. `scratch` is a folder to remove if Patchbay is killed.
    """

    def __init__(
        self,
        argv: Sequence[str],
        *,
        environment: Mapping[str, str] | None = None,
        folder: str | None = None,
        stdin: int | None = DEVNULL,
        stdout: int | None = DEVNULL,
        stderr: int | None = STDOUT,
        attached: bool = False,
        group_only: bool = False,
        grace: float = 0,
        scratch: str | None = None,
        mark: str | None = None,
    ) -> None:
        tasks.check()
        self._mark = "" if group_only else mark or new_mark()
        self._grace = grace
        self._stopped = False
        variables = dict(os.environ if environment is None else environment)
        self._guard = ChildGuard(self._mark, grace, scratch)
        try:
            self._process = subprocess.Popen(
                argv,
                env={**variables, self._mark: "1"} if self._mark else variables,
                cwd=folder,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                bufsize=0,
                start_new_session=not attached,
            )
        except BaseException:
            self._guard.dismiss()
            raise
        self.pid = self._process.pid
        self.stdin, self.stdout, self.stderr = self._process.stdin, self._process.stdout, self._process.stderr
        self._guard.watch(self.pid)
        # First in the list, so that it is dead before anything is rolled back.
        signals.before_dying.insert(0, self._kill)

    def __enter__(self) -> Child:
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()
        for pipe in filter(None, (self.stdin, self.stdout, self.stderr)):
            pipe.close()

    @property
    def status(self) -> int | None:
        """None while it runs; minus the signal's number if one ended it."""
        return self._process.poll()

    def wait(self, seconds: float | None = None, tick: Callable[[], object] = lambda: None) -> int | None:
        """Its status, or None after `seconds`. `tick` is called often, and may raise to cancel."""
        deadline = time.monotonic() + (float("inf") if seconds is None else seconds)
        while True:
            with contextlib.suppress(subprocess.TimeoutExpired):
                return self._process.wait(max(0, min(TICK_SECONDS, deadline - time.monotonic())))
            tasks.check()
            tick()
            if time.monotonic() >= deadline:
                return None

    def stop(self, pause: Callable[[float], object] | None = None) -> None:
        """Ends it and all that it started. During the grace time, `pause` is called in place of sleep."""
        if self._stopped:
            return
        self._stopped = True
        try:
            end_family(self._pid_if_ours(), self._mark, self._grace, pause)
        finally:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_REAP_SECONDS)
            self._guard.dismiss()
            with contextlib.suppress(ValueError):
                signals.before_dying.remove(self._kill)

    def _kill(self) -> None:
        end_family(self._pid_if_ours(), self._mark, 0, None)

    def _pid_if_ours(self) -> int:
        reused = self._process.returncode is not None and os.path.exists(f"/proc/{self.pid}")
        return 0 if reused else self.pid


class Completed(NamedTuple):
    status: int | None  # None: stopped at its time limit
    stdout: bytes
    stderr: bytes


def run(
    argv: Sequence[str],
    seconds: float,
    *,
    feed: bytes = b"",
    environment: Mapping[str, str] | None = None,
    folder: str | None = None,
    tick: Callable[[], object] = lambda: None,
) -> Completed:
    """Runs a tool such as git or docker, and collects its output. Raises OSError if it cannot start."""
    deadline = time.monotonic() + seconds
    with Child(
        argv, environment=environment, folder=folder, stdin=PIPE, stdout=PIPE, stderr=PIPE, group_only=True
    ) as child:
        assert child.stdin and child.stdout and child.stderr
        outputs = {child.stdout.fileno(): bytearray(), child.stderr.fileno(): bytearray()}
        unsent, open_pipes, pipes = memoryview(feed), len(outputs), select.poll()
        for descriptor in outputs:
            pipes.register(descriptor, select.POLLIN)
        pipes.register(child.stdin, select.POLLOUT)
        os.set_blocking(child.stdin.fileno(), False)
        while open_pipes and time.monotonic() < deadline:
            tasks.check()
            tick()
            ended = child.status is not None
            ready = pipes.poll(0 if ended else TICK_SECONDS * 1000)
            if ended and not ready:
                break  # A daemon that it started may keep the pipes open.
            for descriptor, _ in ready:
                if descriptor not in outputs:
                    unsent = _send(descriptor, unsent)
                    if not unsent:
                        pipes.unregister(descriptor)
                        child.stdin.close()
                elif chunk := os.read(descriptor, 1 << 20):
                    outputs[descriptor] += chunk
                else:
                    pipes.unregister(descriptor)
                    open_pipes -= 1
        child.stdin.close()
        return Completed(child.wait(deadline - time.monotonic(), tick), *map(bytes, outputs.values()))


def _send(descriptor: int, unsent: memoryview) -> memoryview:
    try:
        return unsent[os.write(descriptor, unsent) :]
    except BrokenPipeError:
        return unsent[:0]


def fork() -> int:
    """`os.fork` without its warning about threads. The child must see to it that it ends when we do."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # about threads, whose locks the copy never takes
        return os.fork()


def tail_of(output: IO[bytes], size: int = KEPT_OUTPUT_BYTES) -> str:
    output.seek(max(0, output.seek(0, os.SEEK_END) - size))
    return output.read(size).decode(errors="replace")
