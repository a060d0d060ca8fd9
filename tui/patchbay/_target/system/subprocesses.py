"""Running a command on the target, so that nothing it starts is left behind."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import tempfile
from functools import partial
from typing import IO, NamedTuple

from ..core.errors import PatchbayError
from ..core.paths import path_problem
from . import durable_writes, signals

KEPT_OUTPUT_BYTES = 64 << 10


class Finished(NamedTuple):
    status: int | None  # None: stopped at its time limit
    output: str  # the end of stdout and stderr together


def run_beside(
    argv: list[str], files: dict[str, bytes], environment: dict[str, str], seconds: float
) -> Finished:
    """Run `argv` in a temporary folder of `files`, all executable. Nothing that it started outlives it."""
    with tempfile.TemporaryDirectory(prefix="patchbay-") as folder, tempfile.TemporaryFile() as output:
        for path, content in files.items():
            if problem := path_problem(path):
                raise PatchbayError(f"{path!r} {problem}, so the command was not run.")
            durable_writes.create_file(os.path.join(folder, path), content, 0o755)
        try:
            process = start_apart(argv, {**os.environ, **environment}, output.fileno(), folder)
        except OSError as error:
            raise PatchbayError(
                f"{argv[0]} cannot be run on the target: {error.strerror}.",
                next_step="Use an image that has it.",
            ) from error

        stop = partial(kill_group, process)
        signals.before_dying.append(stop)
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(seconds)
            status = process.returncode
        finally:
            signals.before_dying.remove(stop)
            stop()
        process.wait()
        return Finished(status, tail_of(output))


def start_apart(
    argv: list[str],
    environment: dict[str, str],
    output: int,
    folder: str | None = None,
    stdin: int = subprocess.DEVNULL,
) -> subprocess.Popen[bytes]:
    """In a session of its own, for `kill_group`. Both its streams go to `output`."""
    return subprocess.Popen(
        argv, cwd=folder, env=environment, stdin=stdin, stdout=output, stderr=output, start_new_session=True
    )


def kill_group(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


def tail_of(output: IO[bytes], size: int = KEPT_OUTPUT_BYTES) -> str:
    output.seek(max(0, output.seek(0, os.SEEK_END) - size))
    return output.read(size).decode(errors="replace")
