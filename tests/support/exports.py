"""Exporting patches from one small environment, to run in another."""

import importlib.util
import os
import py_compile
import subprocess
import sys
from pathlib import Path

from .venvs import numbered, unified

A = numbered(40)
_BYTECODE = {}  # by source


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


def with_bytecode(mod):
    """For a test that runs many mods: compiling its program is most of a mod's run."""
    for path in list(mod.rglob("*.py")):
        source, cached = path.read_bytes(), Path(importlib.util.cache_from_source(path))
        if source not in _BYTECODE:
            py_compile.compile(path, cached, invalidation_mode=py_compile.PycInvalidationMode.CHECKED_HASH)
            _BYTECODE[source] = cached.read_bytes()
        cached.parent.mkdir(exist_ok=True)
        cached.write_bytes(_BYTECODE[source])
    return mod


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
