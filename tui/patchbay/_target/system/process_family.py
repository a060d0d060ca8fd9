"""Ends a child together with everything that it started, also after Patchbay itself has been killed."""

from __future__ import annotations

import marshal
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress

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
        return found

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
