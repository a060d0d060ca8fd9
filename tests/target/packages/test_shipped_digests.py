import csv
import os
import shutil
import subprocess

import pytest

from patchbay._target.audit import inventory
from patchbay._target.core.install import NOT_SHIPPED, digest
from patchbay._target.discovery.install_finder import at_path
from patchbay._target.packages.snapshots import git_contents, snapshot
from tests.support.checkouts import commit, editable, git, link_to


@pytest.fixture
def package(venv, tmp_path):
    venv.ship({"vllm/a.py": "shipped\n"})
    package = editable(venv, tmp_path / "sources")
    (package / "a.py").write_text("edited\n")
    return package


def head(venv):
    return git_contents(at_path(os.fspath(venv.root)), ["vllm/a.py"]).get("vllm/a.py")


def audit(venv):
    return inventory.run("token", at_path(os.fspath(venv.root)), ["vllm"]).inventories[0]


def test_head_is_the_evidence_and_what_the_build_made_has_none(venv, package):
    for name in ("new.py", "_C.so"):
        (package / name).write_text("")
    git(package, "add", "a.py")
    taken = snapshot(at_path(os.fspath(venv.root)), ["vllm/a.py", "vllm/new.py", "vllm/_C.so"])
    assert taken.shipped == {"vllm/a.py": digest(b"shipped\n"), "vllm/new.py": NOT_SHIPPED}


def test_an_ordinary_install_inside_a_repository_has_no_git_bytes(venv, tmp_path):
    git(tmp_path, "init")
    commit(tmp_path)
    assert head(venv) is None


def test_a_linked_work_tree_has_its_own_head(venv, package, tmp_path):
    git(package, "worktree", "add", tmp_path / "branch")
    commit(package.parent)
    link_to(venv, tmp_path / "branch")
    assert head(venv) == b"shipped\n"


def test_a_sha256_repository_is_evidence_too(venv, package):
    shutil.rmtree(package.parent / ".git")
    git(package.parent, "init", "--object-format=sha256")
    commit(package.parent)
    (package / "__init__.py").write_text("edited\n")
    assert [difference.path for difference in audit(venv).differences] == ["vllm/__init__.py"]


def test_the_operators_git_variables_are_not_followed(venv, package, monkeypatch):
    monkeypatch.setenv("GIT_OBJECT_DIRECTORY", "/nowhere")
    assert head(venv) == b"shipped\n"


def test_without_git_there_is_no_evidence_and_the_audit_says_why(venv, package, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    assert snapshot(at_path(os.fspath(venv.root)), ["vllm/a.py"]).shipped == {}
    assert "git is not installed" in audit(venv).no_evidence


def test_a_repository_that_does_not_track_the_package_is_no_evidence(venv, package):
    git(package.parent, "rm", "-rf", "--cached", "vllm")
    git(package.parent, "commit", "--message", "Untrack")
    assert "does not hold it" in audit(venv).no_evidence


def test_the_repositorys_config_runs_nothing_and_git_writes_nothing(venv, package, tmp_path):
    repository, trap = package.parent, f"touch {tmp_path}/ran; false"
    (package / "new.py").write_text("")
    (repository / ".gitattributes").write_text("* filter=trap diff=trap\n")
    lost = git(repository, "rev-parse", "HEAD:vllm/a.py").strip()
    (repository / ".git/objects" / lost[:2] / lost[2:]).unlink()
    for key in (
        "core.fsmonitor",
        "core.pager",
        "filter.trap.clean",
        "filter.trap.smudge",
        "diff.trap.textconv",
    ):
        git(repository, "config", key, trap)
    lazy = {"url": os.fspath(tmp_path), "promisor": "true", "uploadpack": trap}
    for key, value in lazy.items():
        git(repository, "config", f"remote.origin.{key}", value)

    def state():
        return {path: path.stat().st_mtime_ns for path in repository.rglob("*")}

    before = state()
    assert head(venv) is None
    assert [each.change for each in audit(venv).differences] == ["modified", "added"]
    assert state() == before
    assert not (tmp_path / "ran").exists()
    subprocess.run(["git", "-C", repository, "status"], capture_output=True)
    assert (tmp_path / "ran").exists()


@pytest.mark.real
def test_a_checkout_that_another_user_owns_is_read(venv, package):
    subprocess.run(["chown", "-R", "54321", package.parent], check=True)
    with pytest.raises(subprocess.CalledProcessError):
        git(package, "status")
    assert head(venv) == b"shipped\n"


def test_a_record_with_every_field_in_quotes_is_evidence(venv):
    venv.ship({"vllm/a.py": "a = 1\n", "vllm/b,c.py": "b = 1\n"})
    (record,) = venv.site.glob("vllm-*.dist-info/RECORD")
    rows = [line.rsplit(",", 2) for line in record.read_text().splitlines()]
    with record.open("w", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows([path.strip('"'), *rest] for path, *rest in rows)
    shipped = snapshot(venv.install, ["vllm/a.py", "vllm/b,c.py"]).shipped
    assert shipped == {"vllm/a.py": digest(b"a = 1\n"), "vllm/b,c.py": digest(b"b = 1\n")}
