"""Real programs that a test runs."""

import os
import shutil
import sys
import time

import pytest

PATIENCE_SECONDS = 60


def require(*programs):
    """Their paths. Without one the test is skipped, but fails in CI."""
    folders = f"{os.environ['PATH']}:/usr/sbin:{os.path.dirname(sys.executable)}"
    found = [shutil.which(name, path=folders) for name in programs]
    for name, path in zip(programs, found, strict=True):
        if path is None:
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {name}")
    return found


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "what the test waits for never happened"
        time.sleep(0.02)
    return result
