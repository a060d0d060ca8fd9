"""Runs the script of `verify` under the environment's Python."""

from __future__ import annotations

import json
import os
import signal
import tempfile
import time
from contextlib import ExitStack
from typing import IO, NamedTuple

from ..core.errors import PatchbayError
from ..core.install import Install
from ..packages.resolver import Packages
from ..system import tasks
from ..system.files import create_file, read_regular
from ..system.subprocesses import TICK_SECONDS, Child, tail_of
from ..transaction.compile_check import usable_python

KEPT_OUTPUT_BYTES = 16 << 10
MAX_OUTPUT_BYTES = 64 << 20

# Each would make a trial pass or fail for a reason that is not the patch.
_MISLEADING = ("PATCHBAY_HOOKS", "PYTHONOPTIMIZE", "PYTHONINSPECT")


class ScriptResult(NamedTuple):
    ending: str  # what went wrong; empty if it exited with status 0
    timed_out: bool
    reports: list[str]  # the whole lines of the file `reports` in its folder
    output: str  # the end of stdout and stderr together


def run(
    token: str, install: Install, files: dict[str, bytes], paths: list[str], flags: list[str], seconds: float
) -> ScriptResult | None:
    """Runs `trial.py` in a temporary folder with `files` and `places.json`, the real paths of `paths`.

    Returns None if the environment has no Python.
    """
    python = usable_python(install)
    if python is None:
        return None
    packages = Packages(install)
    places = json.dumps({path: packages.real_path(path) for path in paths}).encode()
    variables = {name: value for name, value in os.environ.items() if name not in _MISLEADING}
    variables["PYTHONDONTWRITEBYTECODE"] = "1"
    try:
        with tasks.running(token), ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="patchbay-verify-"))
            output = stack.enter_context(tempfile.TemporaryFile("a+b"))
            for name, content in {**files, "places.json": places, "reports": b""}.items():
                create_file(os.path.join(folder, os.path.basename(name)), content)
            argv = [python, "-B", "-u", *flags, os.path.join(folder, "trial.py")]
            with Child(
                argv, environment=variables, folder=folder, stdout=output.fileno(), scratch=folder
            ) as child:
                ending, timed_out = _wait(child, output, seconds)
            reports = read_regular(os.path.join(folder, "reports")).decode("ascii", "replace")
            return ScriptResult(
                ending, timed_out, reports.split("\n")[:-1], tail_of(output, KEPT_OUTPUT_BYTES)
            )
    except OSError as error:
        raise PatchbayError(f"The check could not be run with {python}: {error}.") from error


def _wait(child: Child, output: IO[bytes], seconds: float) -> tuple[str, bool]:
    deadline = time.monotonic() + seconds
    while (status := child.wait(TICK_SECONDS)) is None:
        if os.fstat(output.fileno()).st_size > MAX_OUTPUT_BYTES:
            return f"it printed over {MAX_OUTPUT_BYTES >> 20} MB", False
        if time.monotonic() > deadline:
            return f"it timed out after {seconds:g} s", True
    if status < 0:
        return f"Python died: {signal.strsignal(-status)}", False
    return f"Python exited with status {status}" if status else "", False
