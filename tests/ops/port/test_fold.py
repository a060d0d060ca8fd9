import pytest

from tests.support.porting import HELPER, PATH, WORKER, changed
from tests.support.venvs import unified

LONGER = ("timeout=10", "timeout=60")
COMMAS = ('" ".join', '", ".join')


@pytest.fixture(autouse=True)
def two_patches(venv, catalog):
    venv.ship({PATH: WORKER, "vllm/b.py": HELPER})
    catalog.diff("fix", unified(PATH, WORKER, changed(WORKER, *LONGER)))
    catalog.diff("other", unified(PATH, WORKER, changed(WORKER, *COMMAS)))


@pytest.mark.parametrize(
    "by_hand", [("timeout=60", "timeout=61"), ("config.retries", "3"), ("engine.drain()", "engine.flush()")]
)
def test_hand_edits_come_off_and_go_on_with_the_patch_and_no_other(patchbay, venv, by_hand):
    patchbay("apply", "fix", "other").ok()
    venv.edit(PATH, *by_hand)
    edited = venv.read(PATH)
    patchbay("capture", "--into", "fix").ok()
    assert (venv.read(PATH), patchbay("status", "--json").patches["fix"]["state"]) == (edited, "patched")
    patchbay("revert", "fix").ok()
    assert venv.read(PATH) == changed(WORKER, *COMMAS)
    patchbay("apply", "fix").ok()
    assert venv.read(PATH) == edited


def test_a_patch_that_is_off_takes_no_edits(patchbay, venv, catalog):
    venv.write("vllm/new.py", "x = 1\n")
    ran = patchbay("capture", "--into", "fix")
    assert ran.status == 1 and "is not on" in ran.err
    assert not (catalog.root / "fix").exists()
