"""What ./run and ./test say when they cannot set themselves up."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture(params=["run", "test"])
def script(request, tmp_path):
    shutil.copytree(CHECKOUT / "scripts", tmp_path / "scripts")
    return shutil.copy(CHECKOUT / request.param, tmp_path)


def complaint(script, **variables):
    done = subprocess.run([script], env={**os.environ, **variables}, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    return done.stderr


def test_without_a_python_the_version_needed_is_named(script, tmp_path):
    assert "Python 3.10 or newer" in complaint(script, PYTHON=f"{tmp_path}/python")


def test_without_ensurepip_the_package_that_has_it_is_named(script, tmp_path):
    (tmp_path / "ensurepip.py").write_text("raise ImportError")
    assert "apt install python3-venv" in complaint(script, PYTHON=sys.executable, PYTHONPATH=str(tmp_path))
    assert not (tmp_path / ".venv").exists()


def test_a_broken_venv_is_named_and_left_as_it_is(script, tmp_path):
    (tmp_path / ".venv").mkdir()
    (tmp_path / ".venv/pyvenv.cfg").write_text("home = /gone\n")
    assert "Remove it" in complaint(script)
    assert os.listdir(tmp_path / ".venv") == ["pyvenv.cfg"]
