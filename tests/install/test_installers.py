"""Patchbay as an operator gets it: built, installed and run outside the checkout."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from typing import NamedTuple

import pytest
from packaging.utils import canonicalize_name

from tests.support.cache import CACHE, run_as_operator
from tests.support.index import Index
from tests.support.interpreters import real_python
from tests.support.releases import RELEASES, cpu_vllm, install_release, release_requirements

pytestmark = pytest.mark.real

CHECKOUT = Path(__file__).parents[2]
BUILT_IN = {path.stem if path.is_file() else path.name for path in (CHECKOUT / "patches").iterdir()} - {
    "README"
}
UV = (sys.executable, "-m", "uv", "--no-python-downloads", f"--cache-dir={CACHE}/uv")
ELF_AARCH64 = 183


class Built(NamedTuple):
    clone: Path
    wheel: Path
    sdist: Path
    git: str


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """From a repository that holds the work tree as it is now, committed or not."""
    clone, dist = tmp_path_factory.mktemp("clone"), tmp_path_factory.mktemp("dist")
    listed = run_as_operator(
        "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT
    )
    for name in listed.split("\0"):
        if (CHECKOUT / name).is_file():
            (clone / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, clone / name)
    author = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    for words in (["init"], ["add", "."], [*author, "commit", "--message=All"]):
        run_as_operator("git", *words, cwd=clone)
    # This builds the wheel from the sdist, so whatever the sdist lacks, the wheel lacks too.
    run_as_operator(sys.executable, "-m", "build", f"--outdir={dist}", clone)
    return Built(clone, *dist.glob("*.whl"), *dist.glob("*.tar.gz"), f"git+{clone.as_uri()}")


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    return install_release("0.35.0", tmp_path_factory.mktemp("release") / "venv")


def with_uv_tool(source, python, home):
    variables = {"UV_TOOL_DIR": home / "tools", "UV_TOOL_BIN_DIR": home / "bin"}
    run_as_operator(*UV, "tool", "install", f"--python={python}", source, cwd=home, **variables)


def with_pipx(source, python, home):
    variables = {"PIPX_HOME": home / "pipx", "PIPX_BIN_DIR": home / "bin", "PIPX_MAN_DIR": home / "man"}
    # pipx's own pip, which takes longer to set up than all the rest, serves every test of one Python.
    variables["PIPX_SHARED_LIBS"] = home.parent / f"pipx-{Path(python).name}"
    variables["PIPX_DEFAULT_PYTHON"] = python
    command = (sys.executable, "-m", "pipx", "install", f"--python={python}", "--pip-args=--no-compile")
    run_as_operator(*command, source, cwd=home, PIPX_DEFAULT_BACKEND="pip", **variables)


def with_pip(source, python, home):
    run_as_operator(python, "-m", "venv", "--without-pip", home)
    run_as_operator(
        sys.executable, "-m", "pip", f"--python={home}", "install", "--no-compile", source, cwd=home
    )


def output_of(command, *args, cwd):
    done = subprocess.run([command, *args], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def states(command, env, cwd):
    report = json.loads(output_of(command, "status", "--json", "--env", env, cwd=cwd))
    return {patch["id"]: patch["state"] for patch in report["environments"][0]["patches"]}


def would_install(python, *arguments):
    """Names and versions, by pip's own resolver."""
    command = (sys.executable, "-m", "pip", f"--python={python}", "install", "--dry-run", "--quiet")
    report = json.loads(run_as_operator(*command, "--report=-", *arguments))
    return {
        canonicalize_name(each["metadata"]["name"]): each["metadata"]["version"] for each in report["install"]
    }


@pytest.mark.parametrize("version", ["3.10", "3.13"])
@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
@pytest.mark.parametrize("install", [with_uv_tool, with_pipx, with_pip])
def test_an_installed_patchbay_works_outside_the_checkout(
    built, release, tmp_path, monkeypatch, install, source, version
):
    install(getattr(built, source), real_python(version), tmp_path)
    command = tmp_path / "bin/patchbay"
    assert list(command.resolve().parents[1].glob(f"lib/python{version}/site-packages/patchbay/__init__.py"))
    found = states(command, release.root, tmp_path)
    assert found.keys() == BUILT_IN
    assert found["hybrid-loader"] == "pristine"
    assert "resolved_load_config" in output_of(
        command, "diff", "hybrid-loader", "--env", release.root, cwd="/"
    )
    with Index(monkeypatch) as index:
        index.publish("0.1")
        assert "inapplicable" in output_of(command, "matrix", "hybrid-loader", "--release", "0.1", cwd="/")
    shutil.rmtree(command.resolve().parents[1] / "lib")


def test_the_wheel_holds_every_source_and_patch_under_one_top_level_name(built):
    with zipfile.ZipFile(built.wheel) as wheel:
        names = {name for name in wheel.namelist() if not name.split("/")[0].endswith(".dist-info")}
    expected = {
        f"{inside}/{path.relative_to(built.clone / folder)}"
        for folder, inside in [("tui/patchbay", "patchbay"), ("patches", "patchbay/_builtin")]
        for path in (built.clone / folder).rglob("*")
        if path.is_file()
    }
    assert names == expected


def test_a_checkout_sets_itself_up_once_and_its_catalog_is_live(built, release, tmp_path):
    checkout = shutil.copytree(built.clone, tmp_path / "a checkout")
    run_as_operator(checkout / "run", "--version", cwd=tmp_path, PYTHON=real_python("3.10"))
    (checkout / ".venv/pip.log").unlink()
    shutil.copytree(checkout / "patches/hybrid-loader", checkout / "patches/added-later")
    assert states(checkout / "run", release.root, tmp_path).keys() == {*BUILT_IN, "added-later"}
    assert not (checkout / ".venv/pip.log").exists()


def test_installing_beside_vllm_replaces_nothing(built):
    python = cpu_vllm().python
    listing = run_as_operator(sys.executable, "-m", "pip", f"--python={python}", "list", "--format=json")
    present = {canonicalize_name(each["name"]) for each in json.loads(listing)}
    added = would_install(python, built.wheel).keys()
    assert {"vllm", "torch", "psutil"} <= present
    assert "vllm-patchbay" in added
    assert not added & present


def test_no_release_of_vllm_rules_out_what_patchbay_needs(built):
    needed = would_install(sys.executable, "--ignore-installed", built.wheel)
    shared = [
        (version, requirement)
        for version in RELEASES
        for requirement in release_requirements(version)
        if canonicalize_name(requirement.name) in needed
    ]
    assert "vllm" not in needed
    assert shared
    assert not [(v, each) for v, each in shared if needed[canonicalize_name(each.name)] not in each.specifier]


@pytest.mark.parametrize("version", ["3.10", "3.12", "3.13"])
def test_every_dependency_has_an_aarch64_wheel(built, tmp_path, version):
    target = (
        "--python-platform=aarch64-manylinux_2_28",
        f"--python-version={version}",
        f"--target={tmp_path}",
    )
    run_as_operator(*UV, "pip", "install", f"--python={sys.executable}", "--no-build", *target, built.wheel)
    assert {library.read_bytes()[18] for library in tmp_path.rglob("*.so")} == {ELF_AARCH64}
