"""Patchbay, and what it exports, under an aarch64 Python."""

import json

import pytest

from tests.support.arm import ArmPython
from tests.support.command import run_patchbay
from tests.support.releases import install_release

pytestmark = pytest.mark.real
PATCH = "hybrid-loader"
LOADER = "vllm/model_executor/model_loader/__init__.py"


@pytest.fixture(scope="module")
def arm():
    arm = ArmPython()
    assert succeeded(arm.run("python3", "-c", "import platform; print(platform.machine())")) == "aarch64\n"
    return arm


@pytest.fixture
def release(arm, tmp_path):
    """A real release, in a venv of the aarch64 Python."""
    release = install_release("0.35.0", tmp_path / "venv")
    release.python.unlink()
    release.python.symlink_to(arm.python)
    return release


@pytest.fixture(scope="module")
def native(tmp_path_factory):
    """The same release, patched by this machine's own Python."""
    release = install_release("0.35.0", tmp_path_factory.mktemp("native") / "venv")
    run_patchbay("--env", release.root, "apply", PATCH).ok()
    return release


def succeeded(ran):
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


def test_a_patch_goes_on_is_audited_and_comes_off(arm, release, native, tmp_path):
    def patchbay(*arguments):
        return succeeded(arm.patchbay(tmp_path, "--env", release.root, *arguments))

    shipped = release.read(LOADER)
    patchbay("apply", PATCH)
    assert release.read(LOADER) == native.read(LOADER) != shipped
    (audited,) = json.loads(patchbay("audit", "--check", "--json"))["environments"]
    assert {file["path"]: file["patches"] for file in audited["files"]} == {LOADER: [PATCH]}
    patchbay("undo")
    assert release.read(LOADER) == shipped
    (status,) = json.loads(patchbay("status", PATCH, "--json"))["environments"]
    assert status["patches"][0]["state"] == "pristine"


def test_an_exported_mod_runs_with_nothing_but_python(arm, release, native, tmp_path):
    run_patchbay("--env", native.root, "export", PATCH, "--format=mod", "--output", tmp_path / "mod").ok()
    for expected in ("changed:", "unchanged:"):
        ran = arm.run("./run.sh", cwd=tmp_path / "mod", PATCHBAY_ENV=release.root, HOME=tmp_path)
        assert succeeded(ran).splitlines()[-1].startswith(expected)
    assert release.read(LOADER) == native.read(LOADER)
