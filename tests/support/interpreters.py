"""Other Pythons than the one that runs the tests."""

import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cache import CACHE, OPERATOR_ENVIRONMENT

PYENV = Path(OPERATOR_ENVIRONMENT.get("PYENV_ROOT") or Path.home() / ".pyenv")
REPORT = "import ensurepip, sys; print('%d.%d' % sys.version_info[:2], sys.executable)"


@functools.cache
def find_python(version):
    """A working Python such as "3.9" on PATH, under pyenv, or where .ci/run installs one; else None."""
    name = f"python{version}"
    pyenv = sorted(PYENV.glob(f"versions/{version}.*/bin/{name}"))
    on_path = shutil.which(name, path=OPERATOR_ENVIRONMENT.get("PATH"))
    for candidate in [*pyenv, on_path, CACHE / name / "bin" / name]:
        if candidate and os.path.exists(candidate):
            # A pyenv shim exists for every version, and fails for those that are not selected.
            answer = subprocess.run([candidate, "-I", "-c", REPORT], capture_output=True, text=True).stdout
            if answer.startswith(f"{version} "):
                return os.path.realpath(answer.split(" ", 1)[1].strip())
    return None


def real_python(version):
    """That Python's path. Without it the test is skipped, but fails in CI."""
    found = find_python(version)
    if found is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs Python {version}")
    return found


if __name__ == "__main__":
    print(*(version for version in sys.argv[1:] if find_python(version) is None))
