"""Patchbay as it was first released, taken from git history and run as a program."""

import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.support.command import Ran
from tests.support.programs import require

COMMIT = "3985852"
ROOT = Path(__file__).parents[2]


class FirstRelease:
    def __init__(self, folder):
        (git,) = require("git")
        archived = subprocess.run([git, "-C", ROOT, "archive", COMMIT, "tui", "patches"], capture_output=True)
        if archived.returncode:
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs commit {COMMIT}")
        with tarfile.open(fileobj=io.BytesIO(archived.stdout)) as archive:
            for member in filter(tarfile.TarInfo.isfile, archive):
                (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
                (folder / member.name).write_bytes(archive.extractfile(member).read())
        self.sources = folder / "tui"
        assert self.python("import patchbay._writer").status == 0

    def python(self, code, *args):
        variables = {**os.environ, "PYTHONPATH": str(self.sources)}
        command = [sys.executable, "-c", code, *map(str, args)]
        done = subprocess.run(
            command, env=variables, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        return Ran(done.returncode, done.stdout, done.stderr)

    def __call__(self, *args):
        return self.python("import sys, patchbay; sys.exit(patchbay.main())", *args)
