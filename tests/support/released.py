"""Patchbay as it was released, taken from git history and run as a program."""

import compileall
import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.support.command import Ran
from tests.support.programs import require

FIRST, SECOND = "3985852", "f1c4858"
ROOT = Path(__file__).parents[2]


class Released:
    def __init__(self, commit, folder):
        (git,) = require("git")
        archived = subprocess.run([git, "-C", ROOT, "archive", commit, "tui", "patches"], capture_output=True)
        if archived.returncode:
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs commit {commit}")
        with tarfile.open(fileobj=io.BytesIO(archived.stdout)) as archive:
            for member in filter(tarfile.TarInfo.isfile, archive):
                (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
                (folder / member.name).write_bytes(archive.extractfile(member).read())
        self.sources = folder / "tui"
        compileall.compile_dir(self.sources, quiet=2)  # Under PYTHONDONTWRITEBYTECODE, each run would.
        assert self.python("import patchbay; print(patchbay.__file__)").out.startswith(str(self.sources))

    def python(self, code, *args):
        variables = {**os.environ, "PYTHONPATH": str(self.sources)}
        command = [sys.executable, "-c", code, *map(str, args)]
        done = subprocess.run(
            command, env=variables, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        return Ran(done.returncode, done.stdout, done.stderr)

    def __call__(self, *args):
        return self.python("import sys, patchbay; sys.exit(patchbay.main())", *args)
