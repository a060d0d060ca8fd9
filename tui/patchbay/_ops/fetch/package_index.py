"""Has pip fetch a vLLM wheel, so that the operator's index, credentials and certificates all apply."""

from __future__ import annotations

import contextlib
import glob
import importlib.util
import os
import platform
import re
import subprocess
import sys

from patchbay._ops.dialogue import Dialogue
from patchbay._ops.fetch.uv_index import as_pip_variables
from patchbay._target.core.errors import PatchbayError

_GLIBC_MINORS = range(60, 4, -1)
# Settings about what may be installed, which would stop a release from being looked at.
_LIFTED = {
    "PIP_CONSTRAINT": os.devnull,
    "PIP_REQUIREMENT": os.devnull,
    "PIP_REQUIRE_HASHES": "0",
    "PIP_REQUIRE_VIRTUALENV": "0",
    "PIP_QUIET": "0",
}
_ANNOUNCED_SIZE = re.compile(r"Downloading \S+\.whl \(([\d.]+) ?(MB|kB|bytes)\)")
_UNITS = {"MB": 1_000_000, "kB": 1000, "bytes": 1}


def download_wheel(version: str, scratch: str, dialogue: Dialogue) -> str:
    """Fetch into the empty folder `scratch`. pip holds the wheel to the digest that the index gives."""
    label = f"Downloading vLLM {version}"
    dialogue.progress(label)
    log = os.path.join(scratch, "pip.log")
    environment = {**os.environ, **as_pip_variables(os.environ), **_LIFTED}
    environment.update(TMPDIR=scratch, PYTHONUNBUFFERED="1")
    with open(log, "wb") as output:
        pip = subprocess.Popen(
            _command(version, scratch),
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
        )
    done = 0
    try:
        while pip.poll() is None:
            done, total = _progress(scratch, log, done)
            dialogue.progress(label, done, total)
            with contextlib.suppress(subprocess.TimeoutExpired):
                pip.wait(0.1)
    finally:
        pip.kill()
        pip.wait()
    wheels = glob.glob(f"{glob.escape(scratch)}/*.whl")
    if pip.returncode or len(wheels) != 1:
        raise _failure(version, _text(log))
    size = os.path.getsize(wheels[0])
    dialogue.progress(label, size, size)
    return wheels[0]


def platforms(machine: str) -> list[str]:
    """The best first. Only the Python in a wheel is read, so another processor's serves as well."""
    kinds = [*(f"manylinux_2_{minor}" for minor in _GLIBC_MINORS), "manylinux2014", "manylinux1", "linux"]
    machines = dict.fromkeys([machine.replace("arm64", "aarch64"), "x86_64", "aarch64"])
    return [f"{kind}_{each}" for each in machines for kind in kinds]


def _command(version: str, scratch: str) -> list[str]:
    spec = importlib.util.find_spec("pip")
    if spec is None or spec.origin is None:
        raise PatchbayError(
            f"Fetching vLLM {version} needs pip, which {sys.executable} lacks.",
            next_step="Install Patchbay again with its dependencies.",
        )
    return [
        # By its folder, since `-m pip` would run any pip.py in the working folder.
        *(sys.executable, os.path.dirname(spec.origin), "download", f"vllm=={version}", f"--dest={scratch}"),
        *("--no-deps", "--only-binary=:all:", "--python-version=3.12", "--ignore-requires-python"),
        *("--no-cache-dir", "--no-input", "--no-color", "--progress-bar=off", "--disable-pip-version-check"),
        *(f"--platform={tag}" for tag in platforms(platform.machine())),
    ]


def _progress(scratch: str, log: str, done: int) -> tuple[int, int | None]:
    """By the size of pip's growing file, which every version of pip has; only new ones report progress."""
    for path in glob.glob(f"{glob.escape(scratch)}/pip-*/*.whl"):
        with contextlib.suppress(FileNotFoundError):
            done = max(done, os.path.getsize(path))
    announced = _ANNOUNCED_SIZE.search(_text(log))
    return done, max(done, round(float(announced[1]) * _UNITS[announced[2]])) if announced else None


def _text(log: str) -> str:
    with open(log, encoding="utf-8", errors="replace") as file:
        return file.read()


def _failure(version: str, log: str) -> PatchbayError:
    if "DO NOT MATCH THE HASHES" in log:
        return PatchbayError(
            f"The wheel of vLLM {version} does not have the digest that the package index gives for it.",
            re.findall(r"(?:Expected|Got) .*", log),
            "Try again; if it stays so, tell whoever runs the index.",
        )
    offered = re.search(r"\(from versions: (\d.*)\)", log)
    if offered:
        return PatchbayError(
            f"Your package index has no wheel of vLLM {version}.",
            [f"Its newest are {', '.join(offered[1].split(', ')[-6:])}."],
            "Name a release that it has.",
        )
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    retries = [line for line in lines if "Retrying" in line]
    errors = [line for line in lines if line.lower().startswith("error")]
    return PatchbayError(
        f"Could not fetch vLLM {version} from your package index. pip said:",
        [line[:400] for line in [*retries[-1:], *(errors[-2:] or lines[-2:])]],
        "Check the network, and the index that pip or uv is set to use (PIP_INDEX_URL, UV_DEFAULT_INDEX).",
    )
