"""Runs a function in a process that outlives Patchbay, and the connection that Patchbay came in by."""

from __future__ import annotations

import marshal
import sys
from collections.abc import Callable
from typing import Any

from . import subprocesses

_START_SECONDS = 30

# The first process waits until the second has left its group, which `run` ends.
_SCRIPT = """
import marshal, os, sys, types
code, arguments = marshal.loads(sys.stdin.buffer.read())
reader, writer = os.pipe()
if pid := os.fork():
    os.close(writer)
    os.read(reader, 1)
    sys.exit(print(pid))
os.setsid()
for stream in range(3):
    os.dup2(os.open(os.devnull, os.O_RDWR), stream)
os.closerange(3, 64)
types.FunctionType(code, globals())(*arguments)
"""


def start(name: str, function: Callable[..., None], *arguments: Any) -> int | None:
    """Runs `function` in a detached process, and returns its pid, or None if it could not start.

    `function` may use no global, and has to end by itself. `name` is what `ps` shows.
    """
    argv = [sys.executable, "-I", "-S", "-B", "-c", "import sys; exec(sys.stdin.buffer.readline())", name]
    feed = f"exec({_SCRIPT!r})\n".encode() + marshal.dumps((function.__code__, arguments))
    try:
        said = subprocesses.run(argv, _START_SECONDS, feed=feed, folder="/").stdout.strip()
    except OSError:
        return None
    return int(said) if said.isdigit() else None
