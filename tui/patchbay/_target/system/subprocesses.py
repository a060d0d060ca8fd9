"""The one way to run another program. It can be cancelled, and nothing that it starts outlives Patchbay."""

from __future__ import annotations

import contextlib
import os
import select
import subprocess
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import IO

from ..core.named_tuple import NamedTuple
from . import signals, tasks
from .process_family import ChildGuard, end_family, new_mark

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
        heard = {child.stdout.fileno(): bytearray(), child.stderr.fileno(): bytearray()}
        unsent, open_pipes, pipes = memoryview(feed), len(heard), select.poll()
        for descriptor in heard:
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
                if descriptor not in heard:
                    unsent = _send(descriptor, unsent)
                    if not unsent:
                        pipes.unregister(descriptor)
                        child.stdin.close()
                elif chunk := os.read(descriptor, 1 << 20):
                    heard[descriptor] += chunk
                else:
                    pipes.unregister(descriptor)
                    open_pipes -= 1
        child.stdin.close()
        return Completed(child.wait(deadline - time.monotonic(), tick), *map(bytes, heard.values()))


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
