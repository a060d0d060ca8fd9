"""git writes the diffs of generated commits, and `git apply` is the judge of what they mean."""

import os
import random
import shutil
import subprocess

import pytest

from patchbay._diffs.parser import parse
from patchbay._diffs.path_resolver import place
from patchbay._target.core.errors import PatchbayError
from tests.support.diffs import Tree

NAMES = ["a.py", "b.py", "c d.py", "é.py", 'q"t.py', "run.sh", "m/a.py", "m/n/b.py", "m/n", "m/x y/z", "data"]
NAMES += ["data/one.py", "data/two.py", "empty.py", "v1/core/pool.py"]
ENVIRON = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_SYSTEM": os.devnull}

# How git is asked for the diff, and what `git apply` then has to be told.
OPTIONS = {
    "diff HEAD~": "",
    "diff HEAD~ --no-renames": "",
    "diff HEAD~ -M20": "",
    "diff HEAD~ -C": "",
    "diff HEAD~ -C -C": "",
    "diff HEAD~ -B": "",
    "diff HEAD~ -B -M": "",
    "diff HEAD~ -B -C -C": "",
    "diff HEAD~ -U0": "--unidiff-zero",
    "diff HEAD~ -U1": "",
    "diff HEAD~ -U9": "",
    "diff HEAD~ -W": "",
    "diff HEAD~ --inter-hunk-context=6": "",
    "diff HEAD~ --patience": "",
    "diff HEAD~ --histogram": "",
    "diff HEAD~ --minimal": "",
    "diff HEAD~ --full-index --binary": "",
    "diff HEAD~ --patch-with-stat --summary": "",
    "diff HEAD~ -p --compact-summary --stat=40": "",
    "diff HEAD~ --patch-with-raw --numstat --dirstat": "",
    "diff HEAD~ --no-prefix": "-p0",
    "diff HEAD~ --src-prefix=old/ --dst-prefix=new/": "",
    "diff HEAD~ --src-prefix=x/before/ --dst-prefix=y/after/": "-p2",
    "diff HEAD~ --relative=vllm": "--directory=vllm",
    "diff HEAD HEAD~ -R": "",
    "-c diff.mnemonicPrefix diff HEAD~": "",
    "-c diff.mnemonicPrefix diff --cached HEAD~ --relative=vllm": "--directory=vllm",
    "-c core.quotePath=false diff HEAD~": "",
    "-c diff.suppressBlankEmpty diff HEAD~": "",
    "show -C": "",
    "log -p -1 --stat": "",
    "format-patch --stdout -1 -C -C": "",
    "format-patch --stdout -1 --no-stat": "",
    "format-patch --stdout -1 --attach": "",
}
# `git apply` cannot read these, and they mean what the plain diff does.
DECORATED = ["diff HEAD~ --color", "diff HEAD~ --color --color-moved", "diff HEAD~ --line-prefix=|"]


def git(folder, command, feed=None):
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.org"]
    return subprocess.run(
        ["git", *identity, *command.split()], cwd=folder, env=ENVIRON, input=feed, capture_output=True
    )


class Commits:
    """A tree is {path: (content, executable)}."""

    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.count = 0

    def lines(self, count):
        self.count += count
        made = [b"value_%d = %d\n" % (n, n * 7919) for n in range(self.count - count, self.count)]
        return [line + b"\n" * (self.chance.random() < 0.1) for line in made]

    def content(self):
        text = b"".join(self.lines(self.chance.choice([0, 1, 30, 40, 40])))
        return text.rstrip(b"\n") if self.chance.random() < 0.15 else text

    def edited(self, content):
        lines = content.splitlines(keepends=True)
        for _ in range(self.chance.randint(1, 3)):
            at = self.chance.randint(0, max(0, len(lines) - 1))
            lines[at : at + self.chance.randint(0, 2)] = self.lines(self.chance.randint(0, 2))
        return b"".join(lines)

    def free_name(self, tree):
        paths = [f"vllm/{name}" for name in NAMES]
        clash = [f"{path}/" for path in tree]
        return self.chance.choice(
            [p for p in paths if not any(f"{p}/".startswith(c) or c.startswith(f"{p}/") for c in clash)]
            or [f"vllm/n{self.count}.py"]
        )

    def first(self):
        tree = {"vllm/keep/k.py": (b"".join(self.lines(20)), False)}
        for _ in range(7):
            tree[self.free_name(tree)] = (self.content(), self.chance.random() < 0.3)
        return tree

    def next(self, old):
        tree = dict(old)
        # One plain edit says where the diff was made.
        tree["vllm/keep/k.py"] = (old["vllm/keep/k.py"][0] + self.lines(1)[0], False)
        waiting = self.chance.sample(sorted(set(old) - {"vllm/keep/k.py"}), min(5, len(old) - 1))
        while waiting:
            path = waiting.pop()
            content, bit = old[path]
            how = self.chance.choice(["edit", "delete", "add", "rename", "copy", "chmod", "swap", "rewrite"])
            if how in ("delete", "rename"):
                del tree[path]
            if how in ("edit", "copy", "chmod"):
                changed = self.edited(content) if self.chance.random() < 0.7 else content
                tree[path] = (changed, bit != (how == "chmod"))
            if how in ("rename", "copy"):
                moved = self.edited(content) if self.chance.random() < 0.5 else content
                tree[self.free_name(tree)] = (moved, bit != (self.chance.random() < 0.2))
            elif how in ("add", "delete"):
                tree[self.free_name(tree)] = (self.content(), self.chance.random() < 0.3)
            elif how == "rewrite":
                tree[path] = (self.content(), bit)
            elif how == "swap" and waiting:
                other = waiting.pop()
                tree[path], tree[other] = old[other], old[path]
        return tree


def lay_out(folder, tree):
    shutil.rmtree(folder / "vllm", ignore_errors=True)
    for path, (content, bit) in tree.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)
        (folder / path).chmod(0o755 if bit else 0o644)


def read_back(folder):
    files = [path for path in (folder / "vllm").rglob("*") if path.is_file()]
    return {str(path.relative_to(folder)): (path.read_bytes(), os.access(path, os.X_OK)) for path in files}


def repository(folder, trees):
    folder.mkdir()
    git(folder, "init -q")
    for tree in trees:
        lay_out(folder, tree)
        git(folder, "add -A")
        assert git(folder, "commit -qm Change").returncode == 0
    return folder


def applied_by_git(folder, tree, diff, options):
    lay_out(folder, tree)
    return read_back(folder) if git(folder, f"apply {options}", diff).returncode == 0 else None


def applied(tree, diff, reverse=False):
    layout = Tree({path: content for path, (content, _) in tree.items()})
    placed = place(parse(diff, "x", reverse), "x", layout)
    assert not [note for note in placed.notes if "Not applied" in note or "miscounts" in note]

    def bit(path):
        wanted = placed.bits.on.get(path, path)
        return wanted if isinstance(wanted, bool) else tree.get(wanted, (b"", False))[1]

    return {path: (content, bit(path)) for path, content in layout.patched(diff, reverse=reverse).items()}


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(n, marks=pytest.mark.real) for n in range(3, 40))]
)
def test_under_each_of_gits_options_the_result_is_git_applys(tmp_path, seed):
    commits = Commits(seed)
    old = commits.first()
    new = commits.next(old)
    source = repository(tmp_path / "source", [old, new])
    agreed = 0
    for command, options in OPTIONS.items():
        diff = git(source, command).stdout
        expected = applied_by_git(tmp_path / "judge", old, diff, options)
        try:
            result = applied(old, diff)
        except (AssertionError, PatchbayError):
            assert expected is None, command  # With -B, git writes diffs that it refuses itself.
            continue
        assert result == new, command
        if expected:  # git apply gives a file that it moves its default mode, unless the diff has one.
            assert {path: file[0] for path, file in expected.items()} == {p: f[0] for p, f in new.items()}
            agreed += 1
    assert agreed > len(OPTIONS) * 0.7
    for command in DECORATED:
        assert applied(old, git(source, command).stdout) == new, command
    assert applied(new, git(source, "diff HEAD~ -C -C").stdout, reverse=True) == old


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.real) for n in range(1, 30))])
def test_a_series_of_commits_gives_the_last_ones_tree(tmp_path, seed):
    commits = Commits(f"series {seed}")
    trees = [commits.first()]
    for _ in range(3):
        trees.append(commits.next(trees[-1]))
    source = repository(tmp_path / "source", trees)
    for command in ("format-patch --stdout -3 -C -C", "log -p --reverse -3 -C"):
        assert applied(trees[0], git(source, command).stdout) == trees[-1], command


@pytest.mark.parametrize("option", ["-D", "--word-diff", "--word-diff=porcelain", "--color-words", "--stat"])
def test_a_diff_that_lacks_lines_is_refused(tmp_path, option):
    old = {"vllm/a.py": (b"x = 1\n    y = 2\nz = 3\n", False), "vllm/b.py": (b"gone = 1\n", False)}
    new = {"vllm/a.py": (b"x = 1\n    y = 5\nz = 3\n", False)}
    diff = git(repository(tmp_path / "source", [old, new]), f"diff HEAD~ {option}").stdout
    with pytest.raises(PatchbayError):
        applied(old, diff)


def test_the_command_leaves_the_disk_as_git_apply_does_and_reverts_it(tmp_path, venv, catalog, patchbay):
    for seed in range(6):
        commits = Commits(f"disk {seed}")
        old = commits.first()
        diff = git(
            repository(tmp_path / f"{seed}", [old, commits.next(old)]), "diff HEAD~ --no-renames"
        ).stdout
        shutil.rmtree(venv.site / "vllm")
        venv.ship({path: content for path, (content, _) in old.items()}, f"0.{seed}")
        old["vllm/__init__.py"] = (b"", False)
        lay_out(venv.site, old)
        catalog.diff("p", diff)
        patchbay("apply", "p").ok()
        assert read_back(venv.site) == applied_by_git(tmp_path / "judge", old, diff, "")
        patchbay("revert", "p").ok()
        assert read_back(venv.site) == old
        shutil.rmtree(next(venv.site.glob("*.dist-info")))
