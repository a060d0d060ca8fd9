"""`git am` is the judge."""

import os
import shutil
import subprocess

import pytest

from tests.support.exports import A, changing, export
from tests.support.venvs import unified

ABOUT = "From: not the author\n---\ndiff -u is not the diff\nThe last line."
PROGRAM = "diff --git a/vllm/s.sh b/vllm/s.sh\nnew file mode 100755\n" + unified("vllm/s.sh", None, "true\n")


def git(folder, *args):
    variables = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_SYSTEM": os.devnull}
    command = ["git", "-c", "user.name=A", "-c", "user.email=a@example.org", *args]
    return subprocess.run(
        command, cwd=folder, env=variables, check=True, capture_output=True, text=True
    ).stdout


def package(root):
    files = (path for path in (root / "vllm").rglob("*") if path.is_file())
    return {str(path.relative_to(root)): (path.read_bytes(), os.access(path, os.X_OK)) for path in files}


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_each_patch_becomes_a_commit_with_its_title(patchbay, venv, catalog, tmp_path, ending):
    venv.ship({"vllm/a.py": A, "vllm/b.py": f"x = 1{ending}y = 1{ending}", "vllm/data": "d\n"})
    folder = unified("vllm/data", "d\n", None) + unified("vllm/data/x", None, "x\n")
    catalog.diff("lower", unified("vllm/a.py", A, changing(A, 5)) + PROGRAM + folder)
    edits = "".join(
        f'[[edit]]\nkind = "replace"\nfile = "vllm/{name}.py"\nold = "{old}"\nnew = "{new}"\n'
        for name, old, new in (("a", "new", "newer"), ("b", "x = 1", "x = 2"))
    )
    catalog.folder("upper", f'title = "Réglé"\nabout = """{ABOUT}"""\nneeds = ["lower"]\n{edits}')
    checkout, again = tmp_path / "checkout", tmp_path / "again"
    shutil.copytree(venv.site / "vllm", checkout / "vllm")
    for step in (["init"], ["add", "."], ["commit", "-m", "Release"]):
        git(checkout, *step)
    mailbox = export(patchbay, "mail", again.with_suffix(".patch"), "upper")
    git(checkout, "am", mailbox)
    assert git(checkout, "log", "--format=%s").splitlines() == ["Réglé", "lower", "Release"]
    assert git(checkout, "log", "-1", "--format=%b").split() == ABOUT.split()
    patchbay("apply", "upper").ok()
    assert package(checkout) == package(venv.site)
    patchbay("undo").ok()
    catalog.diff("again", mailbox.read_bytes())
    patchbay("apply", "again").ok()
    assert package(checkout) == package(venv.site)


def test_a_file_outside_vllm_is_refused_by_name(patchbay, catalog, tmp_path):
    catalog.diff("p", unified("plugin/__init__.py", None, "x = 1\n"))
    ran = patchbay("export", "p", "--format", "mail", "--output", tmp_path / "out")
    assert (ran.status, "plugin/__init__.py" in ran.err) == (1, True)
