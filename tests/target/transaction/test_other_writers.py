"""Other Patchbays, and pip, at work on the same environment."""

import subprocess
import sys
import zipfile

import pytest

from patchbay._target.store import history
from tests.support.command import COMMAND
from tests.support.exports import A, changing
from tests.support.venvs import Venv, numbered, unified

pytestmark = pytest.mark.real


def all_at_once(venv, catalog, commands):
    prefix = [*COMMAND, "--env", venv.root, "--patches", catalog.root]
    running = [
        subprocess.Popen([*prefix, *command], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        for command in commands
    ]
    return [(process.communicate()[1], process.returncode) for process in running]


def test_twenty_writers_of_one_file_all_succeed_and_lose_nothing(venv, catalog):
    text, numbers = numbered(210), range(10, 201, 10)
    venv.ship({"vllm/a.py": text})
    before = venv.contents()
    for number in numbers:
        catalog.diff(f"p{number}", unified("vllm/a.py", text, changing(text, number)))
    assert [status for _, status in all_at_once(venv, catalog, [["apply", f"p{n}"] for n in numbers])] == [
        0
    ] * 20
    assert venv.read("vllm/a.py") == changing(text, *numbers)
    assert len(history.ledger(venv.install).remembered) == 20
    commands = [["revert", f"p{number}"] for number in numbers]
    assert [status for _, status in all_at_once(venv, catalog, commands)] == [0] * 20
    assert venv.contents() == before
    assert [entry.number for entry in history.entries(venv.install, None)] == list(range(40, 0, -1))


def test_twenty_writers_of_one_patch_apply_it_once(venv, catalog):
    catalog.diff("p", unified("vllm/a.py", A, A + "added = 1\n"))
    assert [status for _, status in all_at_once(venv, catalog, [["apply", "p"]] * 20)] == [0] * 20
    assert (venv.read("vllm/a.py"), len(history.entries(venv.install, None))) == (A + "added = 1\n", 1)


def test_undo_refuses_once_pip_has_upgraded_vllm(venv, catalog, patchbay, tmp_path):
    catalog.diff("p", unified("vllm/a.py", A, changing(A, 5)))
    patchbay("apply", "p").ok()
    built = Venv(tmp_path / "built")
    tags = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    built.ship({"vllm/a.py": changing(A, 5), "vllm-0.36.0.dist-info/WHEEL": tags}, "0.36.0")
    wheel = tmp_path / "vllm-0.36.0-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for path, content in built.contents().items():
            archive.writestr(path, content)
    pip = [sys.executable, "-m", "pip", "--python", venv.python, "install", "--quiet", "--no-index", wheel]
    subprocess.run(pip, check=True, capture_output=True)
    upgraded = venv.contents(store=True)
    ran = patchbay("undo")
    assert (ran.status, "is 0.36.0 now" in ran.err) == (1, True), ran.err
    assert venv.contents(store=True) == upgraded
