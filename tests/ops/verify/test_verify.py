import os
import shutil
import subprocess
import time

import psutil
import pytest

from patchbay._ops.dialogue import CancelledError, Dialogue
from patchbay._ops.environments import Scope
from patchbay._ops.status import read
from patchbay._ops.verify.verify import verify
from tests.support.command import COMMAND, run_patchbay
from tests.support.interpreters import real_python
from tests.support.probes import BROKEN
from tests.support.probes import patch as patch
from tests.support.probes import shipped as shipped
from tests.support.releases import Release
from tests.support.sshd import Sshd
from tests.support.venvs import unified


@pytest.fixture
def verified(venv, catalog):
    def run(*ids, dialogue=None):
        scope = Scope(str(venv.root), patches=[str(catalog.root)])
        found = verify(read(scope.for_writing()[0], scope.catalog()), ids, dialogue or Dialogue())
        return {verification.id: verification for verification in found}

    return run


@pytest.fixture
def once_applied(patchbay, verified):
    def run():
        patchbay("apply", "p", "--force").ok()
        return verified()["p"]

    return run


def outcomes(found):
    return {patch_id: verification.outcome.value for patch_id, verification in found.items()}


def test_an_unapplied_patch_never_passes(verified, patch):
    patch(probe="pass")
    patch(patch_id="bare")
    assert outcomes(verified("p", "bare")) == {"p": "not verifiable", "bare": "failed"}


def test_finding_the_fault_writes_nothing_there(patchbay, verified, patch, venv):
    patch(BROKEN)
    patchbay("apply", "p").ok()
    before = {path: path.lstat().st_mtime_ns for path in venv.root.rglob("*")}
    found = verified()["p"]
    assert found.has_failed and "ImportError: cannot import name 'no_such_name'" in found.summary
    assert {path: path.lstat().st_mtime_ns for path in venv.root.rglob("*")} == before


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        (BROKEN, "no_such_name"),
        ("import no_such_driver", "no_such_driver"),
        ("raise SystemExit(0)", "SystemExit"),
        ("import os; os._exit(0)", "Python exited"),
        ("import os; os.kill(os.getpid(), 9)", "Python died: Killed"),
        ("while True: print('x' * 1_000_000)", "printed over"),
    ],
)
def test_apply_rolls_back_a_patch_that_breaks_the_import(patchbay, patch, venv, code, cause):
    patch(code)
    before = venv.contents()
    ran = patchbay("apply", "p", "--verify")
    assert ran.status == 1
    assert "rolled back" in ran.err
    assert cause in ran.err
    assert venv.contents() == before
    assert patchbay("log", "--json").json["environments"][0]["history"] == []


@pytest.mark.parametrize(
    "keys",
    [
        {"file": "vllm/gpu/kernel.py"},
        {"edit": 'kind = "add-file"\nfile = "vllm/gpu/new.py"'},
        {"edit": 'kind = "add-file"\nfile = "vllm/new.py"', "code": "import vllm.gpu"},
        {
            "edit": 'kind = "runtime-hook"\nmodule = "vllm.gpu.kernel"\nfunction = "f"',
            "code": "def f(m): ...",
        },
        {"probe": "import vllm.gpu"},
        {"probe": "raise SystemExit(77)"},
        {"file": "vllm/sizes.json"},
    ],
)
def test_what_cannot_run_here_is_neither_a_pass_nor_the_patchs_fault(patchbay, verified, patch, keys):
    patch(**keys)
    (in_write,) = patchbay("apply", "p", "--verify", "--json").ok().json["environments"][0]["verification"]
    found = verified()["p"]
    assert in_write["outcome"] == found.outcome.value == "not verifiable"
    assert found.finding("node", strict=True) and not found.finding("node")


@pytest.mark.parametrize(
    "keys",
    [
        {"edit": 'kind = "add-file"\nfile = "vllm/new.py"', "code": BROKEN},
        {"edit": 'kind = "add-file"\nfile = "extra.py"', "code": BROKEN},
        {
            "file": "vllm/sizes.json",
            "more": '[[edit]]\nkind = "append"\nfile = "vllm/sizes.py"\ncode = "a = 1"',
        },
        {
            "file": "vllm/gpu/kernel.py",
            "more": f'[[edit]]\nkind = "append"\nfile = "vllm/a.py"\ncode = "{BROKEN}"',
        },
        {"edit": 'kind = "runtime-hook"\nmodule = "vllm.a"\nfunction = "f"', "code": "def f(m): m.nothing"},
        {"edit": 'kind = "runtime-hook"\nmodule = "vllm.a"\nfunction = "f"', "code": "def f(m): exit(3)"},
        {"probe": "import os; os._exit(3)"},
        {"probe": "import no_such_driver"},
    ],
)
def test_a_fault_that_the_patch_brought_fails(once_applied, patch, keys):
    patch(**keys)
    assert once_applied().outcome.value == "failed"


@pytest.mark.parametrize(
    ("init", "after", "outcome"),
    [
        ("", "import no_such_thing\nimport torch\n", "failed"),
        ("", "import torch\nimport no_such_thing\n", "failed"),
        ("", "undefined\nimport torch\n", "failed"),
        ("import torch\n", "import no_such_thing\nimport torch\n", "failed"),
        ("import torch\n", "from vllm.b import no_such_name\nimport torch\n", "failed"),
        ("", "import json\nimport torch\n", "not verifiable"),
        ("", "import triton\nimport torch\n", "not verifiable"),
        ("", "import vllm.b\nimport torch\n", "not verifiable"),
        ("import torch\n", "import triton\nimport torch\n", "not verifiable"),
    ],
)
def test_a_missing_torch_excuses_only_the_errors_that_are_there_anyway(
    once_applied, catalog, venv, init, after, outcome
):
    venv.ship({"vllm/__init__.py": init, "vllm/a.py": "import torch\n", "vllm/b.py": "import triton\n"})
    catalog.diff("p", unified("vllm/a.py", "import torch\n", after))
    assert once_applied().outcome.value == outcome


@pytest.mark.parametrize("init", ["", "import torch\n"])
def test_a_patch_fails_if_it_takes_a_name_from_a_module_that_it_does_not_touch(
    once_applied, patchbay, catalog, venv, init
):
    venv.ship({"vllm/__init__.py": init, "vllm/a.py": "old = 1\n", "vllm/b.py": "from vllm.a import old\n"})
    catalog.diff("p", unified("vllm/a.py", "old = 1\n", "new = 1\n"))
    assert "vllm/b.py:1: old is imported" in patchbay("apply", "p", "--verify").err
    assert once_applied().outcome.value == "failed"


def test_a_hook_passes_only_if_it_was_seen_to_fire(once_applied, verified, patch, venv):
    patch("def f(m): ...", edit='kind = "runtime-hook"\nmodule = "vllm.a"\nfunction = "f"')
    assert "saw 1 hook fire" in once_applied().summary
    # Looking for the module loads the hook's runtime; the module itself then comes from elsewhere.
    stand_in = (
        "import importlib.util as u, sys\nsys.modules['vllm.a'] = u.module_from_spec(u.find_spec('vllm.a'))\n"
    )
    venv.write("vllm/__init__.py", stand_in)
    assert verified()["p"].summary == "Its hook did not run."


def test_the_blame_falls_on_the_patch_that_broke_the_module(patchbay, verified, patch):
    patch(BROKEN)
    patch(file="vllm/b.py", patch_id="innocent")
    patchbay("apply", "p", "innocent").ok()
    assert outcomes(verified()) == {"p": "failed", "innocent": "not verifiable"}


def test_two_broken_patches_do_not_excuse_each_other(patchbay, verified, patch):
    patch(BROKEN)
    patch("1 / 0", patch_id="q")
    assert patchbay("apply", "p", "q", "--verify").status == 1
    patchbay("apply", "p", "q").ok()
    assert outcomes(verified()) == {"p": "failed", "q": "failed"}


def test_another_copy_on_the_python_path_is_not_taken_for_this_one(
    once_applied, patch, tmp_path, monkeypatch
):
    (tmp_path / "other/vllm").mkdir(parents=True)
    (tmp_path / "other/vllm/__init__.py").touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "other"))
    patch()
    verification = once_applied()
    assert (verification.outcome.value, "other/vllm" in verification.summary) == ("not verifiable", True)


class Hanging:
    """A probe that starts a process of its own, says so, and never ends."""

    def __init__(self, folder):
        self._note = folder / "pid"
        self.probe = (
            "import os, subprocess\n"
            "child = subprocess.Popen(['sleep', '600'])\n"
            f"os.symlink(str(child.pid), {str(self._note)!r})\n"
            "child.wait()\n"
        )

    def has_started(self):
        return self._note.is_symlink()

    def has_ended(self):
        try:
            return psutil.Process(int(self._note.readlink().name)).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def hanging(patch, tmp_path):
    hanging = Hanging(tmp_path)
    patch(probe=hanging.probe)
    return hanging


def test_a_probe_that_hangs_is_stopped_with_its_children(patchbay, hanging):
    patchbay("apply", "p").ok()
    ran = patchbay("verify", "--timeout", "2")
    assert ran.status == 1 and "timed out after 2 s" in ran.out
    eventually(hanging.has_ended)


def test_cancelling_stops_the_child(hanging, verified):
    class Impatient(Dialogue):
        def progress(self, *_):
            if hanging.has_started():
                raise CancelledError

    with pytest.raises(CancelledError):
        verified("p", dialogue=Impatient())
    eventually(hanging.has_ended)


@pytest.mark.parametrize("number", [2, 9, 15])
def test_a_signal_during_apply_leaves_no_child_and_no_unproved_patch(
    patchbay, hanging, venv, catalog, number
):
    before = venv.contents()
    command = [*COMMAND, "--env", venv.root, "--patches", catalog.root, "apply", "p", "--verify"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        eventually(hanging.has_started)
        process.send_signal(number)
    eventually(hanging.has_ended)
    if number == 9:
        patchbay("recover").ok()
    assert venv.contents() == before


@pytest.mark.real
@pytest.mark.parametrize("version", ["3.9", "3.13"])
def test_it_works_over_ssh_under_the_targets_own_python(patch, catalog, venv, tmp_path, monkeypatch, version):
    target = Release(tmp_path / "target", venv.version, version)
    shutil.copytree(venv.site, target.site)
    target.link_interpreter(os.path.realpath(real_python(version)))
    patch(BROKEN, patch_id="broken")
    patch(
        "def f(module):\n    module.value = 3\n",
        edit='kind = "runtime-hook"\nmodule = "vllm.a"\nfunction = "f"',
        probe=f"import sys, vllm.a\nassert vllm.a.value == 3 and sys.version.startswith('{version}.')",
    )
    with Sshd() as sshd:
        sshd.add_host("node")
        sshd.use(monkeypatch)
        options = ["--on", "ssh:node", "--env", target.root, "--patches", catalog.root, "--verify"]
        assert "p: passed" in run_patchbay("apply", "p", *options).ok().out
        assert "broken failed verification" in run_patchbay("apply", "broken", *options).err
    assert target.read("vllm/a.py") == "value = 1\n"


@pytest.mark.real
def test_a_probe_on_a_node_dies_with_patchbays_process_there(hanging, catalog, venv, tmp_path, monkeypatch):
    target = Release(tmp_path / "target", venv.version, "3.9")
    shutil.copytree(venv.site, target.site)
    target.link_interpreter(os.path.realpath(real_python("3.9")))
    with Sshd() as sshd:
        sshd.add_host("node")
        sshd.use(monkeypatch)
        options = ["--on", "ssh:node", "--env", target.root, "--patches", catalog.root]
        with subprocess.Popen([*COMMAND, "verify", "p", *options], stderr=subprocess.DEVNULL):
            eventually(hanging.has_started)
            probe = psutil.Process(int((tmp_path / "pid").readlink().name)).parent()
            probe.parent().kill()
            eventually(hanging.has_ended)


def test_deleting_a_module_that_another_imports_is_rolled_back(patchbay, venv, catalog):
    catalog.diff("p", unified("vllm/a.py", "value = 1\n", None))
    assert patchbay("apply", "p", "--verify").status == 1
    assert venv.read("vllm/a.py") == "value = 1\n"


@pytest.mark.parametrize(("package", "status"), [("no_such_driver", 0), ("no_such_package", 1)])
def test_a_new_module_is_excused_only_for_a_package_that_vllm_needs_too(patchbay, catalog, package, status):
    catalog.diff("p", unified("vllm/new.py", None, f"import {package}\n"))
    assert patchbay("apply", "p", "--verify").status == status
