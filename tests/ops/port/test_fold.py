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


def test_status_offers_to_keep_the_edits_of_an_applied_patch_only(patchbay, venv):
    patchbay("apply", "fix").ok()
    venv.edit(PATH, "timeout=60", "timeout=61")
    venv.edit(PATH, '" ".join', '"-".join')
    said = patchbay("status").out
    assert "capture --into fix" in said and "capture --into other" not in said


@pytest.mark.parametrize("needs", ['needs = ["fix"]', ""])
def test_edits_to_a_stack_go_into_its_top(patchbay, venv, catalog, needs):
    upper = unified(PATH, changed(WORKER, *LONGER), changed(WORKER, "timeout=10", "timeout=61"))
    catalog.folder("upper", f'{needs}\n[[edit]]\nkind = "diff"\nfrom = "d"\n', {"d": upper})
    patchbay("apply", "fix", "upper").ok()
    venv.edit(PATH, "timeout=61", "timeout=62")
    assert not patchbay("status", "--json").patches["upper"]["needs_port"]
    refused = patchbay("capture", "--into", "fix")
    assert refused.status == 1 and "capture --into upper" in refused.err
    patchbay("capture", "--into", "upper").ok()
    patchbay("revert", "upper").ok()
    assert venv.read(PATH) == changed(WORKER, *LONGER)


def test_another_edited_patch_is_not_swallowed(patchbay, venv):
    patchbay("apply", "fix", "other").ok()
    venv.edit(PATH, "timeout=60", "timeout=61")
    venv.edit(PATH, '", ".join', '"-".join')
    refused = patchbay("capture", "--into", "fix")
    assert refused.status == 1 and "apply other --force" in refused.err
    patchbay("apply", "other", "--force").ok()
    patchbay("capture", "--into", "fix").ok()
    patchbay("revert", "other").ok()
    assert venv.read(PATH) == changed(WORKER, "timeout=10", "timeout=61")
