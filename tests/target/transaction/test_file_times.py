"""What is built by file times, bytecode and FlashInfer's kernels, follows every write and roll-back."""

import os
import subprocess

import pytest

from tests.support.venvs import numbered, unified

HEADER = "flashinfer/data/include/k.cuh"
VALUE = "import vllm.a; print(vllm.a.line_10, vllm.a.line_20)"


def same_size(number, path="vllm/a.py"):
    return unified(path, numbered(40), numbered(40).replace(f"= {number}\n", "= 99\n"))


def python(venv, code, prefix):
    variables = {"PYTHONPYCACHEPREFIX": os.fspath(prefix)}
    return subprocess.check_output([venv.python, "-c", code], env=variables, text=True).strip()


def test_bytecode_under_our_prefix_is_dropped(patchbay, venv, catalog, tmp_path, monkeypatch):
    catalog.diff("one", same_size(10))
    unchecked = "invalidation_mode=c.PycInvalidationMode.UNCHECKED_HASH"
    python(venv, f"import py_compile as c; c.compile('{venv.site}/vllm/a.py', {unchecked})", tmp_path / "pyc")
    monkeypatch.setenv("PYTHONPYCACHEPREFIX", os.fspath(tmp_path / "pyc"))
    patchbay("apply", "one").ok()
    assert python(venv, VALUE, tmp_path / "pyc") == "99 20"


def test_bytecode_under_a_prefix_that_only_the_server_has_is_outdated(patchbay, venv, catalog, tmp_path):
    catalog.diff("one", same_size(10))
    for command, served in [("apply", "99 20"), ("revert", "10 20")] * 3:
        patchbay(command, "one").ok()
        assert python(venv, VALUE, tmp_path / "pyc") == served


def test_no_trial_runs_the_bytecode_of_another(patchbay, venv, catalog, tmp_path):
    for name, number in (("a", 30), ("b", 40), ("c", 10), ("d", 20)):
        catalog.diff(name, same_size(number))
        patchbay("apply", name).ok()
    check = (
        f"PYTHONPYCACHEPREFIX={tmp_path}/pyc",
        venv.python,
        "-c",
        "from vllm import a; assert a.line_10 == 10",
    )
    assert "revert c" in patchbay("bisect", "--", "env", *check).out
    assert python(venv, VALUE, tmp_path / "pyc") == "99 99"


@pytest.fixture
def build(venv, tmp_path):
    """A command that rebuilds the kernel from a newer source, as ninja does, and fails if it is patched."""
    venv.ship({HEADER: numbered(40)}, "0.6.0", "flashinfer")
    source, built = venv.site / HEADER, tmp_path / "k.so"
    os.utime(source, (1e9, 1e9))
    return [
        "sh",
        "-c",
        f"[ -e {built} -a ! {source} -nt {built} ] || cp {source} {built}; ! grep -q 99 {built}",
    ]


def test_a_trial_leaves_no_stale_kernel(patchbay, catalog, build):
    catalog.diff("kernel", same_size(10, HEADER))
    catalog.diff("other", same_size(20))
    patchbay("apply", "kernel").ok()
    patchbay("apply", "other").ok()
    assert "revert kernel" in patchbay("bisect", "--", *build).out
    assert subprocess.run(build).returncode == 1


def test_a_failed_capture_leaves_no_stale_kernel(patchbay, venv, build):
    script = f"echo 99 >> {venv.site / HEADER}; {build[-1]}"
    assert patchbay("capture", "--id", "kernel", "--", "sh", "-c", script).status == 1
    assert subprocess.run(build).returncode == 0
