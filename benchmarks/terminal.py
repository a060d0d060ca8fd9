"""Runs a program on a real pseudo-terminal, and watches what it draws."""

import fcntl
import os
import pty
import re
import select
import struct
import subprocess
import termios
import time

import psutil

ESCAPES = re.compile(rb"\x1b\[[0-9;?<>=$ ]*[a-zA-Z]")
PATIENCE_SECONDS = 60


class Screen:
    def __init__(self, *argv):
        self._terminal, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 24, 80, 0, 0))
        environment = {**os.environ, "TERM": "xterm-256color", "LANG": "C.UTF-8"}
        self._since = time.perf_counter()
        self._process = subprocess.Popen(argv, stdin=theirs, stdout=theirs, stderr=theirs, env=environment)
        os.close(theirs)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._process.kill()
        self._process.wait()
        os.close(self._terminal)

    def press(self, key):
        self._since = time.perf_counter()
        os.write(self._terminal, key.encode())

    def until(self, *texts):
        """Milliseconds from the start, or the last key, until all of these have been drawn."""
        drawn = b""
        while not all(text.encode() in ESCAPES.sub(b"", drawn) for text in texts):
            if not select.select([self._terminal], [], [], PATIENCE_SECONDS)[0]:
                raise SystemExit(f"Never drew {texts}; drew: {ESCAPES.sub(b'', drawn)[-2000:].decode()}")
            drawn += os.read(self._terminal, 1 << 16)
        return (time.perf_counter() - self._since) * 1000

    def settle(self, quiet_seconds):
        """The number of bytes drawn before it fell quiet for that long."""
        count = 0
        deadline = time.monotonic() + 10 * quiet_seconds + 2
        while time.monotonic() < deadline and select.select([self._terminal], [], [], quiet_seconds)[0]:
            count += len(os.read(self._terminal, 1 << 16))
        return count

    def megabytes(self):
        return psutil.Process(self._process.pid).memory_info().rss / 1e6
