"""Running a command on the target, beside files that were sent with it."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import tempfile
from typing import NamedTuple

from . import signals
from .errors import PatchbayError
from .paths import path_problem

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
            real = os.path.join(folder, path)
            os.makedirs(os.path.dirname(real), exist_ok=True)
            with open(real, "wb") as file:
                file.write(content)
            os.chmod(real, 0o755)
        try:
            process = subprocess.Popen(
                argv,
                cwd=folder,
                env={**os.environ, **environment},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        except OSError as error:
            raise PatchbayError(
                f"{argv[0]} cannot be run on the target: {error.strerror}.",
                next_step="Use an image that has it.",
            ) from error

        def stop() -> None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

        signals.before_dying.append(stop)
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(seconds)
            status = process.returncode
        finally:
            signals.before_dying.remove(stop)
            stop()
        process.wait()
        output.seek(max(0, output.seek(0, os.SEEK_END) - KEPT_OUTPUT_BYTES))
        return Finished(status, output.read().decode(errors="replace"))
