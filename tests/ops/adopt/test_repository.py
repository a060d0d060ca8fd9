"""Every file of someone's repository ends up in a patch, or has a reason."""

import shutil

import pytest

from tests.support.adding import A, changed, diff
from tests.support.mods import EDIT
from tests.support.venvs import numbered


def test_namesakes_get_their_folders_names_and_a_second_copy_is_passed_over(adding, repository):
    one, other = diff(A, changed(A, 5)), diff(A, changed(A, 30))
    root = repository({"a/fix.patch": one, "b/fix.patch": other, "c/fix.patch": one})
    added = adding(root).ok()
    assert added.to_apply == ["fix", "b-fix"]
    assert added.by_file == {"a/fix.patch": "fix", "b/fix.patch": "b-fix", "c/fix.patch": None}


@pytest.mark.parametrize("other", ["mods/m/run.sh", "config.json"])
def test_a_zip_is_not_cut_down_to_one_of_its_sources(patchbay, repository, tmp_path, other):
    root = repository({"fix.patch": diff(A, changed(A, 30)), other: EDIT})
    ran = patchbay("add", shutil.make_archive(tmp_path / "all", "zip", root), "--yes")
    assert ran.status == 1 and "fix.patch" in ran.err and other.removesuffix("run.sh") in ran.err


def test_a_file_that_only_has_a_name_of_vllms_replaces_nothing(adding, venv, repository):
    (venv.site / "vllm/decode.py").write_text(f"{A}def decode(): ...\n")
    files = {
        "fix.patch": diff(A, changed(A, 30)),
        "tool/__init__.py": "",
        "tool/vllm/__init__.py": "from tool.vllm.a import Adapter\n",
        "tool/vllm/a.py": "class Adapter: ...\n",
        "kernels/decode_sparse.py": f"{A}def decode_sparse(): ...\n",
        "overlay/vllm/__init__.py": '"""So that the tests can import it."""\n',
        "overlay/vllm/new.py": "N = 1\n",
        "overlay/vllm/a.py": changed(A, 5),
    }
    root = repository(files)
    found = adding(root).ok().by_file
    taken = {"fix.patch": "fix", "overlay/vllm/new.py": "overlay", "overlay/vllm/a.py": "overlay"}
    assert found == {**dict.fromkeys(files), **taken}


HEADER = "# SPDX-License-Identifier: Apache-2.0\n# SPDX-FileCopyrightText: the vLLM project\n"


@pytest.mark.parametrize("names", [["small.py"], ["new.py"], ["small.py", "__init__.py", "Dockerfile"]])
def test_a_folder_is_no_tree_of_copies_by_its_name(adding, patchbay, venv, repository, names):
    venv.ship({"vllm/a.py": A, "vllm/small.py": f"{HEADER}THEIRS = 1\n"})
    own = {f"deploy/vllm/{name}": f"{HEADER}OURS = 1\n" for name in names}
    root = repository({"fix.patch": diff(A, changed(A, 30)), **own})
    added = adding(root).ok()
    assert added.by_file == {"fix.patch": "fix", **dict.fromkeys(own)}
    assert "--at" in added.reasons[f"deploy/vllm/{names[0]}"]
    assert patchbay("add", root / "deploy/vllm" / names[0]).status == 1
    adding(root / "deploy/vllm", at="vllm", id="meant").run_next_step()
    assert venv.read(f"vllm/{names[0]}") == f"{HEADER}OURS = 1\n"


def test_only_what_belongs_to_the_package_rides_along_with_a_copy(adding, venv, repository):
    venv.ship({"vllm/a.py": A, "vllm/b.py": numbered(20, "other")})
    files = {
        "vllm/a.py": (changed(A, 5), "repo"),
        "vllm/new.py": ("TABLE = 'table.yaml'\n", "repo"),
        "vllm/table.yaml": ("x: 1\n", "repo"),
        "vllm/configs/tuned.json": ("{}\n", "repo"),
        "vllm/b.py": ("UNRELATED = 1\n", None),
        "vllm/Dockerfile.rocm": ("FROM x\n", None),
        "vllm/config.yaml": ("port: 1\n", None),
        "vllm/fix.patch": (diff(A, changed(A, 30)), "fix"),
    }
    root = repository({name: text for name, (text, _) in files.items()})
    found = adding(root).ok().by_file
    assert found == {name: patch for name, (_, patch) in files.items()}


@pytest.mark.parametrize(
    "launch",
    [
        "( true; \\\n  nohup vllm serve m & )",
        'A=1 B="x y" timeout 60 .venv/bin/vllm serve m',
        "while :; do python3 -m vllm.entrypoints.openai.api_server; done",
    ],
)
def test_a_launcher_called_run_sh_does_not_own_its_repository(adding, repository, launch):
    root = repository({"run.sh": launch, "fix.patch": diff(A, changed(A, 30))})
    assert adding(root).ok().by_file == {"run.sh": None, "fix.patch": "fix"}


def test_an_original_beside_its_edited_copy_is_passed_over(adding, repository):
    root = repository({"original/a.py": A, "patched/a.py": changed(A, 5)})
    found = adding(root).ok().by_file
    assert found == {"original/a.py": None, "patched/a.py": "patched"}
