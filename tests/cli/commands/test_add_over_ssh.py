import os
import subprocess

import pytest

from tests.support.command import COMMAND
from tests.support.interpreters import real_python
from tests.support.mods import EDIT, make_mod
from tests.support.sshd import Sshd, wait_until
from tests.support.venvs import numbered

pytestmark = pytest.mark.real


@pytest.fixture
def node(tmp_path, monkeypatch):
    """The option that names a host whose Python is the oldest that the writer runs on."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python3").symlink_to(real_python("3.9"))
    with Sshd() as sshd:
        sshd.use(monkeypatch)
        sshd.add_host("node", environment={"PATH": f"{tmp_path}/bin:{os.defpath}"})
        yield "--on=ssh:node"


def test_a_mod_runs_in_a_sandbox_on_the_target(patchbay, venv, tmp_path, node):
    added = patchbay("add", make_mod(tmp_path / "mod", EDIT), "--id", "mod", "--yes", "--json", node).ok()
    assert added.patches["mod"]["files"] == ["vllm/a.py"] and venv.read("vllm/a.py") == numbered(40)


def test_a_command_is_captured_on_the_target(patchbay, venv, node):
    assert "| said" in patchbay("capture", "--id", "x", node, "--", "sh", "-c", EDIT + "echo said").ok().err
    assert "line_5 = 500" in venv.read("vllm/a.py")
    patchbay("undo", node).ok()
    assert venv.read("vllm/a.py") == numbered(40)


def test_the_target_rolls_a_command_back_when_the_operator_is_gone(venv, catalog, tmp_path, node):
    ready = tmp_path / "ready"
    options = [node, "--env", venv.root, "--patches", catalog.root, "--id", "x"]
    script = f"{EDIT} touch {ready}; sleep 600"
    with subprocess.Popen([*COMMAND, "capture", *options, "--", "sh", "-c", script]) as operator:
        wait_until(ready.exists)
        assert venv.read("vllm/a.py") != numbered(40)
        operator.kill()
    wait_until(lambda: venv.read("vllm/a.py") == numbered(40))
