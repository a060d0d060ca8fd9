import os
import shutil

import pytest

from patchbay._target.core.errors import PatchbayError
from patchbay._target.discovery.install_finder import at_path
from patchbay._target.packages.resolver import Packages, identity
from tests.support.checkouts import commit, editable
from tests.support.venvs import Venv


def real_path(install, path):
    return Packages(install).real_path(path)


@pytest.mark.parametrize("path", ["vllm/a.py", "vllm/new/deep.py", "new_package/x.py", "hook.pth"])
def test_a_path_lands_in_site_packages(venv, path):
    assert real_path(venv.install, path) == f"{venv.site}/{path}"


@pytest.mark.parametrize(
    "path",
    ["", "/etc/passwd", "vllm/../../x", "vllm//a.py", ".git/config", "vllm-0.35.0.dist-info/RECORD", "a\0"],
)
def test_a_path_that_is_in_no_package_is_refused(venv, path):
    with pytest.raises(PatchbayError, match="starts with a package's name"):
        real_path(venv.install, path)


@pytest.mark.parametrize("link", ["vllm/out", "out"])
def test_a_linked_folder_cannot_lead_out(venv, tmp_path, link):
    (venv.site / link).symlink_to(tmp_path)
    with pytest.raises(PatchbayError, match="leads out of its package"):
        real_path(venv.install, f"{link}/deeper/x.py")


def test_a_linked_file_is_not_followed(venv, tmp_path):
    (venv.site / "vllm/link.py").symlink_to(tmp_path / "cached.py")
    assert real_path(venv.install, "vllm/link.py") == f"{venv.site}/vllm/link.py"


def test_a_package_in_another_site_is_found_but_hooks_stay_in_ours(venv, tmp_path):
    other = Venv(tmp_path / "other")
    other.ship({"sitecustomize.py": "", "hook.pth": ""}, name="transformers")
    install = venv.install._replace(other_sites=(os.fspath(other.site),))
    assert real_path(install, "transformers/x.py") == f"{other.site}/transformers/x.py"
    for hook in ("sitecustomize.py", "hook.pth"):
        assert real_path(install, hook) == f"{venv.site}/{hook}"


@pytest.mark.parametrize("way", ["finder", "pth", "direct_url"])
def test_another_editable_package_resolves_to_its_checkout(venv, tmp_path, way):
    venv.ship({}, name="flashinfer")
    package = editable(venv, tmp_path / "sources", way, "flashinfer", tracked=False)
    assert real_path(venv.install, "flashinfer/x.py") == f"{package}/x.py"


def test_the_rest_of_vllms_checkout_is_out_of_reach(venv, tmp_path):
    package = editable(venv, tmp_path / "sources", "pth", tracked=False)
    shutil.copytree(package, package.with_name("tests"))
    assert real_path(at_path(os.fspath(venv.root)), "tests/a.py") == f"{venv.site}/tests/a.py"


def test_identity_changes_with_the_build_and_nothing_else(venv):
    venv.ship({"vllm/a.py": "one = 1\n"})
    first = identity(venv.install, "vllm")
    venv.write("vllm/a.py", "edited = 1\n")
    with open(venv.site / "vllm-0.35.0.dist-info/RECORD", "a") as record:
        record.write("vllm/__pycache__/a.cpython-312.pyc,,\n../../../bin/vllm,sha256=x,1\n")
    assert identity(venv.install, "vllm") == first
    venv.ship({"vllm/a.py": "two = 2\n"})
    assert identity(venv.install, "vllm") not in ("", first)


def test_a_name_that_nobody_installed_has_no_identity(venv):
    venv.write("mine/__init__.py", "")
    assert identity(venv.install, "mine") == ""


def test_an_editable_identity_follows_commits_to_the_package(venv, tmp_path):
    package = editable(venv, tmp_path / "sources")
    install = at_path(os.fspath(venv.root))
    first = identity(install, "vllm")
    (package.parent / "README").write_text("elsewhere")
    commit(package.parent)
    (package / "a.py").write_text("edited = 1\n")
    assert identity(install, "vllm") == first
    commit(package.parent)
    assert identity(install, "vllm") != first
