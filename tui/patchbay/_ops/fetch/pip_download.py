"""Has pip download a whole wheel, for an index that Patchbay cannot read in parts."""

from __future__ import annotations

import contextlib
import glob
import os
import platform
import re

from patchbay._ops.dialogue import Dialogue
from patchbay._ops.fetch.package_index import NoSuchReleaseError, platforms
from patchbay._ops.fetch.pip_settings import pip_command, pip_variables
from patchbay._target.core.errors import PatchbayError
from patchbay._target.system.safe_reads import text_or_empty
from patchbay._target.system.subprocesses import Child

_ANNOUNCED_SIZE = re.compile(r"Downloading \S+\.whl \(([\d.]+) ?(MB|kB|bytes)\)")
_UNITS = {"MB": 1_000_000, "kB": 1000, "bytes": 1}


def download_wheel(version: str, scratch: str, dialogue: Dialogue) -> str:
    """Has pip download the wheel into the empty folder `scratch`, and returns its path.

    pip checks it against the digest that the index gives.
    """
    label = f"Downloading vLLM {version}"
    dialogue.progress(label)
    log = os.path.join(scratch, "pip.log")
    environment = pip_variables()
    environment.update(TMPDIR=scratch, PYTHONUNBUFFERED="1")
    done = 0

    def show_progress() -> None:
        nonlocal done
        done, total = _progress(scratch, log, done)
        dialogue.progress(label, done, total)

    command = _command(version, scratch)
    with open(log, "wb") as output, Child(command, environment=environment, stdout=output.fileno()) as pip:
        status = pip.wait(tick=show_progress)
    wheels = glob.glob(f"{glob.escape(scratch)}/*.whl")
    if status or len(wheels) != 1:
        raise _failure(version, text_or_empty(log))
    size = os.path.getsize(wheels[0])
    dialogue.progress(label, size, size)
    return wheels[0]


def _command(version: str, scratch: str) -> list[str]:
    return [
        *(*pip_command(), "download", f"vllm=={version}", f"--dest={scratch}"),
        *("--no-deps", "--only-binary=:all:", "--python-version=3.12", "--ignore-requires-python"),
        *("--no-cache-dir", "--no-input", "--no-color", "--progress-bar=off", "--disable-pip-version-check"),
        *(f"--platform={tag}" for tag in platforms(platform.machine())),
    ]


def _progress(scratch: str, log: str, done: int) -> tuple[int, int | None]:
    """The bytes downloaded so far, and the total if pip has announced it.

    It goes by the size of pip's growing file, since only new versions of pip report progress.
    """
    for path in glob.glob(f"{glob.escape(scratch)}/pip-*/*.whl"):
        with contextlib.suppress(FileNotFoundError):
            done = max(done, os.path.getsize(path))
    announced = _ANNOUNCED_SIZE.search(text_or_empty(log))
    return done, max(done, round(float(announced[1]) * _UNITS[announced[2]])) if announced else None


def _failure(version: str, log: str) -> PatchbayError:
    if "DO NOT MATCH THE HASHES" in log:
        return PatchbayError(
            f"The wheel of vLLM {version} does not have the checksum that the package index gives for it.",
            re.findall(r"(?:Expected|Got) .*", log),
            "Try again; if it stays so, tell whoever runs the index.",
        )
    offered = re.search(r"\(from versions: (\d.*)\)", log)
    if offered:
        return NoSuchReleaseError(version, offered[1].split(", "))
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    retries = [line for line in lines if "Retrying" in line]
    errors = [line for line in lines if line.lower().startswith("error")]
    return PatchbayError(
        f"Could not fetch vLLM {version} from your package index. pip said:",
        [line[:400] for line in [*retries[-1:], *(errors[-2:] or lines[-2:])]],
        "Check the network, and the index that pip or uv is set to use (PIP_INDEX_URL, UV_DEFAULT_INDEX).",
    )
