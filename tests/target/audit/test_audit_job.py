import hashlib
import os
import shutil
import subprocess

import pytest

from patchbay._target.audit import hooks_and_copies, inventory
from patchbay._target.discovery.install_finder import at_path
from tests.support.interpreters import real_python
from tests.support.programs import require


def audited(venv):
    return inventory.run(os.urandom(8).hex(), venv.install, ["vllm"])


def hooks(venv):
    return {
        entry.name: entry for entry in audited(venv).influences if entry.location.startswith(str(venv.root))
    }


def test_changed_files_have_their_time_and_their_compile_error(venv):
    venv.write("vllm/a.py", "x = 1\ndef (\n")
    venv.write("vllm/new.py", "fine = 1\n")
    venv.write("vllm/nul.py", b"\0")
    (venv.site / "vllm/b.py").unlink()
    os.utime(venv.site / "vllm/a.py", (1000, 2000))
    (vllm,) = audited(venv).inventories
    assert vllm.compile_errors.keys() == {"vllm/a.py", "vllm/nul.py"}
    assert vllm.compile_errors["vllm/a.py"] == "line 2: invalid syntax"
    assert (vllm.modified["vllm/a.py"], "vllm/b.py" in vllm.modified) == (2000, False)


def test_a_broken_interpreter_does_not_hide_the_audit(venv):
    venv.write("vllm/a.py", "def (\n")
    install = venv.install._replace(python="/bin/false", python_version="3.8")
    assert list(inventory.run("token", install, ["vllm"]).inventories[0].compile_errors) == ["vllm/a.py"]


def test_backups_are_litter_and_what_python_could_load_is_not(venv):
    litter = ["a.py.bak", "a.py.orig", "a.py.rej", "a.py~", ".a.py.swp", "a.py.bak.20260101", "a.py.bak-fix"]
    for name in [*litter, "a.bak.py", "original.py", "a.bakery", "x.orig/a.txt"]:
        venv.write(f"vllm/{name}", "")
    assert audited(venv).inventories[0].litter == {f"vllm/{name}" for name in litter}


def test_a_hook_that_no_package_owns_shows_its_code_and_can_be_removed(venv, patchbay):
    venv.ship({"triton/__init__.py": "owned = True\n"}, name="triton")
    venv.write("fix.pth", "import os, triton_fix\n")
    venv.write("triton_fix.py", "import triton\ntriton.fixed = True\n")
    hook = hooks(venv)["fix.pth"]
    assert hook.alarming
    assert hook.code == "import os, triton_fix\n\n# triton_fix.py\nimport triton\ntriton.fixed = True\n"
    patchbay("restore", hook.path).ok()
    assert hooks(venv) == {}
    patchbay("undo").ok()
    assert hooks(venv)["fix.pth"].code == hook.code


def test_a_hook_that_restore_cannot_reach_has_no_path(venv, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import triton\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    (hook,) = [entry for entry in audited(venv).influences if entry.location.startswith(str(tmp_path))]
    assert (hook.alarming, hook.path) == (True, None)


def test_a_hook_of_a_conda_package_is_owned_until_it_is_edited(venv):
    venv.write("shim.pth", "import os\n")
    sha256 = hashlib.sha256(b"import os\n").hexdigest()
    (venv.root / "conda-meta").mkdir()
    (venv.root / "conda-meta/shim-1.0-py_0.json").write_text(f'{{"_path": "shim.pth", "sha256": "{sha256}"}}')
    assert hooks(venv)["shim.pth"].owner == "shim-1.0"
    venv.write("shim.pth", "import triton\n")
    assert hooks(venv)["shim.pth"].alarming


@pytest.mark.real
def test_the_hook_of_debians_python_is_owned():
    require("dpkg")
    listed = subprocess.check_output(["dpkg", "-S", "/etc/python3*/sitecustomize.py"], text=True)
    package, path = listed.splitlines()[0].split(": ")
    assert hooks_and_copies.system_owner(path) == package.partition(":")[0]


@pytest.mark.real
def test_the_hook_that_uv_puts_in_a_venv_is_owned_until_it_is_edited(venv, tmp_path):
    subprocess.run(
        [*require("uv"), "venv", "-q", "--python", real_python("3.9"), tmp_path / "uv"], check=True
    )
    (site,) = (tmp_path / "uv").glob("lib/*/site-packages")
    shutil.copytree(venv.site, site, dirs_exist_ok=True)

    def alarming():
        found = inventory.run("token", at_path(str(site)), ["vllm"]).influences
        return [entry.alarming for entry in found if entry.name == "_virtualenv.pth"]

    assert alarming() == [False]
    with open(site / "_virtualenv.py", "a") as module:
        module.write("import triton\n")
    assert alarming() == [True]
