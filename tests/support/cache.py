"""Real parts that are slow to get, kept between runs and shared by parallel workers."""

import contextlib
import fcntl
import os
import shutil
import subprocess
from pathlib import Path

# Taken at import, before any test redirects HOME or XDG_*, which would hide pip's own configuration.
OPERATOR_ENVIRONMENT = dict(os.environ)
CACHE = Path(os.environ.get("PATCHBAY_TEST_CACHE") or Path.home() / ".cache/patchbay-tests").absolute()


@contextlib.contextmanager
def locked(name):
    (CACHE / "locks").mkdir(parents=True, exist_ok=True)
    with open(CACHE / "locks" / name, "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def built_once(name, build):
    """The cache's folder `name`, which `build(folder)` fills in place, since a venv cannot be moved."""
    folder = CACHE / name
    with locked(name):
        if not (folder / ".complete").exists():
            if folder.exists():
                shutil.rmtree(folder)
            build(folder)
            (folder / ".complete").touch()
    return folder


def run_as_operator(*command, cwd=None, **variables):
    """Run a set-up tool with the machine's own configuration, and return what it printed."""
    done = subprocess.run(
        [str(word) for word in command],
        env={**OPERATOR_ENVIRONMENT, **{name: str(value) for name, value in variables.items()}},
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, f"{command} failed:\n{done.stdout[-4000:]}{done.stderr[-4000:]}"
    return done.stdout
