"""Runs a script under the environment's Python, in steps short enough to show progress and to cancel."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
from typing import NamedTuple

from ..core.errors import PatchbayError
from ..core.install import Install
from ..packages.resolver import Packages
from ..system.subprocesses import kill_group, start_apart, tail_of
from ..transaction.compile_check import usable_python

KEPT_OUTPUT_BYTES = 16 << 10
MAX_OUTPUT_BYTES = 64 << 20

# Each would make a trial pass or fail for a reason that is not the patch.
_MISLEADING = ("PATCHBAY_HOOKS", "PYTHONOPTIMIZE", "PYTHONINSPECT")


class VerifyProgress(NamedTuple):
    ending: str | None  # None while it runs; empty if it exited with status 0
    reports: list[str]  # the whole lines of the file `reports` in its folder
    output: str  # the end of stdout and stderr together


_running: dict[str, subprocess.Popen[bytes]] = {}


def start(install: Install, files: dict[str, bytes], paths: list[str], flags: list[str]) -> str | None:
    """Start `trial.py` in a temporary folder of `files`, beside `places.json`: where `paths` really are.

    Its stdin stays open for as long as we live, so that it can tell when it is orphaned.
    Returns a token, or None if the environment has no Python.
    """
    python = usable_python(install)
    if python is None:
        return None
    packages = Packages(install)
    places = json.dumps({path: packages.real_path(path) for path in paths}).encode()
    variables = {name: value for name, value in os.environ.items() if name not in _MISLEADING}
    folder = None
    try:
        folder = tempfile.mkdtemp(prefix="patchbay-verify-")
        for name, content in {**files, "places.json": places, "reports": b""}.items():
            with open(os.path.join(folder, os.path.basename(name)), "wb") as file:
                file.write(content)
        with open(os.path.join(folder, "output"), "ab") as output:
            _running[folder] = start_apart(
                [python, "-B", "-u", *flags, os.path.join(folder, "trial.py")],
                {**variables, "PYTHONDONTWRITEBYTECODE": "1"},
                output.fileno(),
                folder,
                stdin=subprocess.PIPE,
            )
    except OSError as error:
        if folder:
            shutil.rmtree(folder, ignore_errors=True)
        raise PatchbayError(f"{python} could not be started: {error}.") from error
    return folder


def wait(token: str, seconds: float) -> VerifyProgress:
    process = _process(token)
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(seconds)
    status = process.returncode
    try:
        with open(os.path.join(token, "reports"), encoding="ascii", errors="replace") as file:
            reports = file.read().split("\n")[:-1]
        with open(os.path.join(token, "output"), "rb") as output:
            tail, size = tail_of(output, KEPT_OUTPUT_BYTES), output.seek(0, os.SEEK_END)
    except OSError as error:
        raise PatchbayError(f"The results of the trial were lost: {error}.") from error
    if size > MAX_OUTPUT_BYTES:
        return VerifyProgress(f"it printed over {MAX_OUTPUT_BYTES >> 20} MB", reports, tail)
    if status is None or status == 0:
        return VerifyProgress(None if status is None else "", reports, tail)
    ending = (
        f"Python exited with status {status}" if status > 0 else f"Python died: {signal.strsignal(-status)}"
    )
    return VerifyProgress(ending, reports, tail)


def stop(token: str) -> None:
    """Ends it, with all that it started, and removes its folder."""
    process = _process(token)
    kill_group(process)
    process.communicate()
    del _running[token]
    shutil.rmtree(token, ignore_errors=True)


def _process(token: str) -> subprocess.Popen[bytes]:
    if token not in _running:
        raise PatchbayError("The trial ended with its connection.", next_step="Run it again.")
    return _running[token]
