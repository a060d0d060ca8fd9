"""Runs the programs that lead to a target: ssh, docker and podman."""

from __future__ import annotations

import os
import re
import select
import threading
import time

from patchbay._target.system import subprocesses
from patchbay._target.system.subprocesses import PIPE, Child

KEPT_STDERR_BYTES = 16 << 10
MAX_BANNER_BYTES = 1 << 20
EXIT_SECONDS = 2.0
FACT = "patchbay-fact "
_FACT_LINE = re.compile(FACT.encode() + rb"([a-z-]+)=([!-~]*)\n")


class SilenceError(Exception):
    """Nothing arrived in time."""


def run_briefly(command: list[str], seconds: float) -> tuple[bool, str]:
    """Runs a command, and returns whether it succeeded in time, with its output if so and else its error."""
    try:
        status, output, complaint = subprocesses.run(command, seconds, environment=_without_prompts())
    except OSError as error:
        return False, f"{command[0]}: {error.strerror}"
    if status is None:
        return False, f"{command[0]} did not answer within {seconds:g} s"
    return status == 0, (complaint if status else output).decode(errors="replace")


def _without_prompts() -> dict[str, str]:
    return {**os.environ, "SSH_ASKPASS_REQUIRE": "never"}


class ClientProcess:
    """A running client, with reads that time out and its stderr kept. One thread reads, and one writes."""

    def __init__(self, command: list[str], timeout: float) -> None:
        # In its own session: Ctrl-C does not reach it in mid-write, and it has no terminal to prompt on.
        self._process = process = Child(
            command, environment=_without_prompts(), stdin=PIPE, stdout=PIPE, stderr=PIPE, group_only=True
        )
        assert process.stdin and process.stdout and process.stderr
        self._stdin, self._stdout, self._stderr = process.stdin, process.stdout, process.stderr
        self._timeout = timeout
        self._poll = select.poll()
        self._poll.register(self._stdout, select.POLLIN)
        self._poll.register(self._stderr, select.POLLIN)
        self.banner = ""  # what came in place of a greeting: docker prints some errors there
        self._unread = b""
        self._complaint = b""
        self._facts: dict[str, str] = {}
        self._facts_changed = threading.Condition()

    @property
    def complaint(self) -> str:
        return self._complaint.decode(errors="replace")

    @property
    def status(self) -> int | None:
        return self._process.status

    def fact(self, key: str) -> str | None:
        """What the route's own command reported on stderr, beside the link."""
        with self._facts_changed:
            self._facts_changed.wait_for(lambda: key in self._facts or self._stderr.closed, self._timeout)
            return self._facts.get(key)

    def expect(self, pattern: re.Pattern[bytes]) -> re.Match[bytes]:
        """Reads until `pattern` matches, past whatever a login prints. Raises SilenceError or EOFError."""
        deadline = time.monotonic() + self._timeout
        seen = b""
        while not (match := pattern.search(seen)):
            if len(seen) > MAX_BANNER_BYTES or time.monotonic() > deadline:
                raise SilenceError
            chunk = self._read(1 << 16, deadline)
            if not chunk:
                self.banner = seen[-KEPT_STDERR_BYTES:].decode(errors="replace")
                raise EOFError
            seen += chunk
        self._unread = seen[match.end() :]
        return match

    def read(self, size: int) -> bytes:
        if self._unread:
            chunk, self._unread = self._unread[:size], self._unread[size:]
            return chunk
        return self._read(size, time.monotonic() + self._timeout)

    def write(self, content: bytes) -> None:
        rest = memoryview(content)
        while rest:
            rest = rest[self._stdin.write(rest) :]

    def close_input(self) -> None:
        self._stdin.close()

    def kill(self) -> None:
        self._process.stop()

    def end(self, wait: bool) -> None:
        """Read the rest of its stderr, and leave no process behind."""
        self._poll.unregister(self._stdout)
        deadline = time.monotonic() + (EXIT_SECONDS if wait else 0)
        # Not until stderr ends: an ssh ControlPersist master may keep it open.
        while self.status is None and time.monotonic() < deadline:
            if self._poll.poll(2):
                self._read_stderr()
        self._process.stop()
        if self._poll.poll(0):
            self._read_stderr()
        self._stdout.close()
        with self._facts_changed:
            self._stderr.close()
            self._facts_changed.notify_all()

    def _read(self, size: int, deadline: float) -> bytes:
        while True:
            ready = dict(self._poll.poll(max(0, deadline - time.monotonic()) * 1000))
            if self._stderr.fileno() in ready:
                self._read_stderr()
            if self._stdout.fileno() in ready:
                return self._stdout.read(size)
            if time.monotonic() >= deadline:
                raise SilenceError

    def _read_stderr(self) -> None:
        chunk = self._stderr.read(1 << 16)
        if not chunk:
            self._poll.unregister(self._stderr)
        stderr = self._complaint + chunk
        with self._facts_changed:
            self._facts.update((key.decode(), value.decode()) for key, value in _FACT_LINE.findall(stderr))
            self._facts_changed.notify_all()
        self._complaint = _FACT_LINE.sub(b"", stderr)[-KEPT_STDERR_BYTES:]
