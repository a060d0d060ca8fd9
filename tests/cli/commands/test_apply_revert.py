import os

import pytest

from tests.support.one_patch import A, state
from tests.support.venvs import unified

pytestmark = pytest.mark.usefixtures("one")


def test_a_patch_goes_on_and_comes_off_byte_for_byte(patchbay, venv):
    shipped = venv.contents()
    assert state(patchbay) == "pristine"
    patchbay("apply", "one").ok()
    assert state(patchbay) == "patched"
    assert venv.read("vllm/a.py") == A.replace("= 10\n", "= 1000\n")
    patchbay("revert", "one").ok()
    assert venv.contents() == shipped


@pytest.mark.parametrize("commands", [["revert"], ["apply", "apply"], ["apply", "revert", "revert"]])
def test_a_repeat_succeeds_and_changes_nothing(patchbay, venv, commands):
    for command in commands[:-1]:
        patchbay(command, "one").ok()
    before = venv.contents(store=True)
    repeat = patchbay(commands[-1], "one", "--json").ok()
    assert repeat.json["environments"][0]["transaction"]["changed"] is False
    assert venv.contents(store=True) == before


def test_undo_and_redo_outlive_the_process_and_are_logged(patchbay):
    patchbay("apply", "one").ok()
    patchbay("undo").ok()
    assert state(patchbay) == "pristine"
    patchbay("redo").ok()
    assert state(patchbay) == "patched"
    assert patchbay("redo").status == 1
    history = patchbay("log", "--json").ok().json["environments"][0]["history"]
    assert [entry["action"] for entry in history] == ["redo", "undo", "apply"]
    assert history[-1]["patches"] == ["one"]
    assert "@" in history[-1]["who"]


def test_a_patch_that_does_not_compile_changes_nothing(patchbay, venv, catalog):
    catalog.diff("bad", unified("vllm/b.py", venv.read("vllm/b.py"), venv.read("vllm/b.py") + "return 1\n"))
    before = venv.contents(store=True)
    for extra in ([], ["--dry-run"]):
        refused = patchbay("apply", "one", "bad", *extra)
        assert refused.status == 1
        assert "vllm/b.py:41" in refused.err
    assert venv.contents(store=True) == before


def test_mode_and_a_hard_linked_twin_are_kept(patchbay, venv, tmp_path):
    (venv.site / "vllm/a.py").chmod(0o640)
    os.link(venv.site / "vllm/a.py", tmp_path / "twin.py")
    patchbay("apply", "one").ok()
    assert (venv.site / "vllm/a.py").stat().st_mode & 0o777 == 0o640
    assert (tmp_path / "twin.py").read_text() == A


def test_transcript(transcript, snapshot):
    transcript("apply", "one", "--dry-run")
    transcript("apply", "one")
    transcript("apply", "one")
    transcript("apply", "on")
    transcript("revert", "one")
    transcript("undo")
    transcript("redo")
    transcript("redo")
    transcript("log")
    assert transcript.text == snapshot
