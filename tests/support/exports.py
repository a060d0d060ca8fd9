"""Exporting patches from one small environment, to run in another."""

import os
import subprocess
import sys

from .venvs import numbered, unified

A = numbered(40)


def changing(text, *numbers):
    for number in numbers:
        text = text.replace(f"line_{number} = {number}\n", f"line_{number} = 'new'\n")
    return text


def several(catalog):
    """The patch `several`, which edits a file, adds one and removes one."""
    catalog.diff(
        "several",
        unified("vllm/a.py", A, changing(A, 5, 30))
        + unified("vllm/new/c.py", None, "c = 1\n")
        + unified("vllm/b.py", numbered(40, "other"), None),
    )


def export(patchbay, form, output, *arguments):
    patchbay("export", *arguments, "--format", form, "--output", output).ok()
    return output


def succeeds(ran):
    """The word that starts a mod's last line."""
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout.splitlines()[-1].partition(":")[0]


def run_mod(mod, venv, *arguments, python=sys.executable):
    """As a launcher does: from its folder, with no terminal."""
    variables = {"PATH": f"{os.path.dirname(python)}:/bin", "PATCHBAY_ENV": os.fspath(venv.root)}
    variables |= {name: os.environ[name] for name in ("HOME", "VLLM_CACHE_ROOT")}
    return subprocess.run(
        ["./run.sh", *arguments],
        cwd=mod,
        env=variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
