"""Diffs of several files or commits, through the command line."""

import subprocess

import pytest

from tests.support.exports import A
from tests.support.venvs import numbered, unified

FILES = {"vllm/a.py": A, "vllm/b.py": numbered(40, "other")}


@pytest.mark.parametrize(
    "commits",
    [
        ["mv a.py z.py", "mv z.py a.py"],
        ["mv a.py z.py", "echo X=1 >> z.py", "mv z.py y.py", "mv y.py a.py; echo Y=1 >> a.py"],
        ["mv a.py z.py; echo X=1 >> z.py", "mv z.py a.py; sed -i /X=1/d a.py"],
        ["seq 30 > n.py", "mv n.py m.py", "rm m.py"],
        ["cp a.py n.py", "rm n.py"],
        ["cp a.py n.py", "mv n.py m.py", "rm m.py"],
        ["mv a.py z.py", "mv z.py y.py"],
        ["mv a.py z.py", "rm z.py"],
        ["chmod +x a.py", "echo X=1 >> a.py", "chmod -x a.py"],
        ["mv a.py ../../kept", "mv ../../kept a.py; chmod +x a.py"],
    ],
    ids="; ".join,
)
@pytest.mark.parametrize("saved_by", ["format-patch --stdout", "log -p", "log -p --reverse"])
def test_a_series_gives_gits_files_and_comes_off(patchbay, venv, catalog, tmp_path, commits, saved_by):
    def git(*arguments):
        command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org", *arguments]
        return subprocess.run(command, cwd=folder.parent, check=True, capture_output=True, text=True).stdout

    def texts(root):
        return {path.name: (path.read_text(), path.stat().st_mode & 0o100) for path in root.glob("?.py")}

    folder = tmp_path / "checkout/vllm"
    folder.mkdir(parents=True)
    for path, text in FILES.items():
        (folder.parent / path).write_text(text)
    venv.ship(FILES)
    shipped = texts(folder)
    git("init")
    for day, commit in enumerate(["true", "echo B=1 >> b.py", *commits], 1):
        subprocess.run(commit, shell=True, cwd=folder, check=True)
        git("add", "-A")
        git("commit", "-m", "Change", f"--date=2025-01-0{day}T12:00:00")
    catalog.diff("p", git(*saved_by.split(), "-C", "-C", f"-{len(commits) + 1}"))
    patchbay("apply", "p").ok()
    assert texts(venv.site / "vllm") == texts(folder)
    patchbay("revert", "p").ok()
    assert texts(venv.site / "vllm") == shipped


def test_apply_names_a_file_that_the_diff_only_mentions(patchbay, venv, catalog):
    venv.ship(FILES)
    catalog.diff("p", unified("vllm/a.py", A, A + "X = 1\n") + "Only in b/vllm: extra.py\n")
    assert "extra.py" in patchbay("apply", "p").ok().out


def test_a_log_whose_order_matters_and_does_not_show_is_refused(patchbay, venv, catalog):
    venv.ship(FILES)
    section = f"commit {'1' * 40}\n\ndiff --git a/vllm/a.py b/vllm/a.py\nold mode 100644\nnew mode 100755\n"
    catalog.diff(
        "p",
        section
        + f"commit {'3' * 40}\n\ndiff --git a/vllm/a.py b/vllm/z.py\n"
        + "copy from vllm/a.py\ncopy to vllm/z.py\n",
    )
    assert "which of its commits came first" in patchbay("apply", "p").err
