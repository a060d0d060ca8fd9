"""Writes that change an execute bit, or turn a file into a folder and back."""

import os
import shutil

import pytest

from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.requests import ExecuteBit
from patchbay._target.transaction import phases
from tests.support.writes import commit, crash, redo, request, tree, undo, without_store

TO_FOLDER = {"vllm/data": None, "vllm/data/deep/x.py": "x = 1\n", "vllm/data/y": "y\n"}
TO_FILE = {"vllm/pack": "p\n", "vllm/pack/deep/x.py": None, "vllm/pack/y": None}


@pytest.fixture(autouse=True)
def shipped(venv):
    venv.ship(
        {"vllm/s.sh": "s\n", "vllm/data": "d\n", "vllm/pack/deep/x.py": "x = 0\n", "vllm/pack/y": "y\n"}
    )
    for path, bits in {"s.sh": 0o640, "data": 0o750, "pack/deep": 0o750, "pack/y": 0o755}.items():
        (venv.site / "vllm" / path).chmod(bits)


def mode(venv, path):
    return (venv.site / path).stat().st_mode & 0o777


def files(venv):
    return without_store(tree(venv.site))


@pytest.mark.parametrize("content", ["s\n", "other\n"])
def test_the_bit_goes_on_for_those_who_may_read_and_is_undone_and_redone(venv, content):
    before = files(venv)
    commit(venv, {"vllm/s.sh": content}, bits=(ExecuteBit("vllm/s.sh", True),))
    after = files(venv)
    assert mode(venv, "vllm/s.sh") == 0o750
    undo(venv)
    assert files(venv) == before
    redo(venv)
    assert files(venv) == after


def test_the_bit_goes_off_and_a_new_file_can_have_it(venv):
    bits = (ExecuteBit("vllm/data", False), ExecuteBit("vllm/new.sh", True))
    commit(venv, {"vllm/data": "d\n", "vllm/new.sh": "n\n"}, bits=bits)
    assert (mode(venv, "vllm/data"), mode(venv, "vllm/new.sh")) == (0o640, 0o755)


def test_a_change_of_mode_does_not_reach_a_hard_link_in_uvs_cache(venv, tmp_path):
    os.link(venv.site / "vllm/s.sh", tmp_path / "cached")
    commit(venv, {"vllm/s.sh": "s\n"}, bits=(ExecuteBit("vllm/s.sh", True),))
    assert (tmp_path / "cached").stat().st_mode & 0o777 == 0o640


def test_an_aborted_change_of_mode_is_taken_back(venv):
    before = tree(venv.site)
    wanted = request(venv, {"vllm/s.sh": "s\n"}, bits=(ExecuteBit("vllm/s.sh", True),))
    token = phases.prepare(venv.install, wanted).token
    phases.swap(token)
    assert mode(venv, "vllm/s.sh") == 0o750
    phases.abort(token)
    assert tree(venv.site) == before


def test_taking_a_patch_off_gives_the_bit_from_before_it_and_not_the_one_in_its_diff(venv):
    commit(venv, {"vllm/data": "e\n"}, {"p": b"record"}, bits=(ExecuteBit("vllm/data", True),))
    commit(venv, {"vllm/data": "d\n"}, {"p": None}, bits=(ExecuteBit("vllm/data", False, "p"),))
    assert mode(venv, "vllm/data") == 0o750


def test_what_a_patch_removed_comes_back_with_its_mode_after_other_writes(venv):
    before = files(venv)
    commit(venv, {"vllm/pack/deep/x.py": None, "vllm/pack/y": None}, {"p": b"record"})
    commit(venv, {"vllm/s.sh": "t\n"})
    commit(venv, {"vllm/pack/deep/x.py": "x = 0\n", "vllm/pack/y": "y\n", "vllm/s.sh": "s\n"}, {"p": None})
    assert files(venv) == before


def test_a_file_comes_back_even_if_its_history_is_lost(venv):
    commit(venv, {"vllm/data": None}, {"p": b"record"})
    shutil.rmtree(venv.site / ".patchbay/history")
    commit(venv, {"vllm/data": "d\n"}, {"p": None})
    assert venv.read("vllm/data") == "d\n"


@pytest.mark.parametrize("change", [TO_FOLDER, TO_FILE], ids=["to a folder", "to a file"])
def test_a_file_and_a_folder_change_places_and_back(venv, change):
    before = files(venv)
    commit(venv, change)
    after = files(venv)
    assert {path: venv.contents().get(path) for path in change} == {
        path: text and text.encode() for path, text in change.items()
    }
    undo(venv)
    assert files(venv) == before
    redo(venv)
    assert files(venv) == after


@pytest.mark.parametrize("swapped", [False, True])
def test_a_killed_conversion_is_rolled_back(venv, swapped):
    before = tree(venv.site)
    crash(venv, TO_FOLDER | TO_FILE, swapped)
    phases.recover(venv.install)
    assert tree(venv.site) == before


def test_bytecode_does_not_keep_a_folder_from_becoming_a_file_and_other_files_do(venv):
    venv.write("vllm/pack/deep/__pycache__/x.cpython-39.pyc", "stale")
    venv.write("vllm/pack/deep/mine.txt", "mine")
    with pytest.raises(PatchbayError, match=r"also holds vllm/pack/deep/mine\.txt"):
        commit(venv, TO_FILE)
    (venv.site / "vllm/pack/deep/mine.txt").unlink()
    commit(venv, TO_FILE)
    assert venv.read("vllm/pack") == "p\n"
