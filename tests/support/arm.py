"""An aarch64 Python, as a DGX Spark has, run through qemu wherever this machine is not one."""

import platform
import subprocess
import sys
import zlib
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

import patchbay
from tests.support.cache import built_once, run_as_operator
from tests.support.programs import require

VERSION = "3.12"
PLATFORMS = ("manylinux2014_aarch64", "manylinux_2_28_aarch64")
# The kernel then starts every aarch64 program through qemu, but only inside this namespace.
_REGISTER = (
    "mount -t binfmt_misc none /proc/sys/fs/binfmt_misc && "
    "cat /usr/lib/binfmt.d/qemu-aarch64.conf >/proc/sys/fs/binfmt_misc/register && "
    'exec "$@"'
)


class ArmPython:
    def __init__(self):
        self._prefix = built_once(f"arm-python{VERSION}", _build_python)
        self._dependencies = built_once(
            f"arm-dependencies-{zlib.crc32(str(_requirements()).encode()):x}", _build_dependencies
        )
        self.python = self._prefix / f"bin/python{VERSION}"

    def run(self, *argv, cwd=None, **variables):
        """A command for which `python3` is the aarch64 one, with nothing of Patchbay's on its path."""
        emulation = []
        if platform.machine() != "aarch64":
            require("qemu-aarch64-static", "unshare")
            emulation = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", _REGISTER, "sh"]
        variables = {
            "PATH": f"{self._prefix}/bin:/usr/bin:/bin",
            "QEMU_LD_PREFIX": self._prefix / "aarch64-conda-linux-gnu/sysroot",
            **variables,
        }
        return subprocess.run(
            [*emulation, *map(str, argv)],
            env={name: str(value) for name, value in variables.items()},
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )

    def patchbay(self, home, *arguments):
        """This checkout, with the aarch64 wheels of its dependencies."""
        path = f"{Path(patchbay.__file__).parent.parent}:{self._dependencies}"
        settings = {"HOME": home, "PYTHONPATH": path, "PATCHBAY_CONTAINERS": "off"}
        return self.run(self.python, "-m", "patchbay", *arguments, **settings)


def _requirements():
    here = {"extra": "", "python_version": VERSION}
    declared = map(Requirement, metadata.requires("vllm-patchbay"))
    return [
        f"{each.name}{each.specifier}" for each in declared if not each.marker or each.marker.evaluate(here)
    ]


def _build_python(folder):
    run_as_operator(
        *(
            *require("micromamba"),
            "create",
            "--quiet",
            "--yes",
            "--platform=linux-aarch64",
            "--prefix",
            folder,
        ),
        *("--channel=conda-forge", f"python={VERSION}", "sysroot_linux-aarch64"),
    )


def _build_dependencies(folder):
    """Wheels only, so this fails if a dependency has none for aarch64."""
    run_as_operator(
        *(
            sys.executable,
            "-m",
            "pip",
            "install",
            "--only-binary=:all:",
            "--no-compile",
            f"--target={folder}",
        ),
        *(f"--python-version={VERSION}", *(f"--platform={each}" for each in PLATFORMS), *_requirements()),
    )
