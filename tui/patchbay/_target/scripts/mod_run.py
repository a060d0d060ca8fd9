"""One run of a mod: what it is given, and the variables and folders that it expects."""

from __future__ import annotations

import os
import sys

from ..core.errors import PatchbayError
from ..core.install import Install
from ..core.named_tuple import NamedTuple
from ..core.paths import path_problem
from ..core.programs import is_program
from ..core.requests import Change
from ..system import durable_writes

# Where the images that mods are written for keep vLLM.
USUAL_SITES = (
    "/usr/local/lib/python3.12/dist-packages",
    "/opt/venv/lib/python3.12/site-packages",
    "/opt/env/lib/python3.12/site-packages",
)
MODS_FOLDER = "/workspace/mods"  # Both launchers copy a mod into it.


class ModRun(NamedTuple):
    name: str
    argv: list[str]
    files: dict[str, bytes]
    variables: dict[str, str]
    seconds: float
    base: list[Change]  # written first, as earlier mods would have; not counted as this mod's work

    @property
    def folder(self) -> str:
        return f"{MODS_FOLDER}/{self.name}"

    def require_safe_names(self) -> None:
        for name in (self.name, *self.files):
            if problem := path_problem(name):
                raise PatchbayError(f"The mod's file {name!r} {problem}, so the mod was not run.")

    def unpack(self, root: str) -> None:
        """Writes the mod's files into its folder under `root`.

        Zips and Windows lose execute bits, so whatever looks like a program gets one.
        """
        for name, content in self.files.items():
            runs = is_program(content) or os.path.splitext(name)[1] in ("", ".sh")
            durable_writes.create_file(f"{root}{self.folder}/{name}", content, 0o755 if runs else 0o644)


def variables(install: Install, site: str) -> dict[str, str]:
    """What mods read to find vLLM, when its site folder is seen at `site`."""
    package = install.package_dir if site == install.site_packages else f"{site}/vllm"
    return {
        "VLLM_ROOT": package,
        **dict.fromkeys(("PYTHON_ROOT", "VLLM_SITE_PACKAGES", "SITE_PACKAGES"), os.path.dirname(package)),
        "PYTHONDONTWRITEBYTECODE": "1",
        **({} if install.python else {"PYTHONPATH": site}),
    }


def is_temporary(path: str) -> bool:
    return path.startswith(("/tmp/", "/var/tmp/"))


def python_of(install: Install) -> str:
    return install.python or os.path.realpath(sys.executable)


def python_shim(install: Install) -> bytes:
    """A shell script that runs the install's Python.

    A link would not do: Python finds its venv by the path that it was started with.
    """
    quoted = python_of(install).replace("'", "'\\''")
    return os.fsencode(f"#!/bin/sh\nexec '{quoted}' \"$@\"\n")
