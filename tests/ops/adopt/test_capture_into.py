import pytest

from tests.support.porting import HELPER, PATH, WORKER, changed
from tests.support.venvs import numbered, unified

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


def test_edits_to_patches_in_different_files_are_all_kept(patchbay, venv, catalog):
    catalog.diff("adds", unified("vllm/new.py", None, "n = 1\n"))
    patchbay("apply", "fix", "adds").ok()
    venv.edit(PATH, "timeout=60", "timeout=61")
    venv.write("vllm/new.py", "n = 2\n")
    refused = patchbay("capture", "--into", "fix")
    assert f"capture {PATH} --into fix" in refused.err and "--force" not in refused.err
    patchbay("capture", PATH, "--into", "fix").ok()
    patchbay("capture", "--into", "adds").ok()
    patchbay("revert", "fix", "adds").ok()
    patchbay("apply", "adds").ok()
    assert (venv.read(PATH), venv.read("vllm/new.py")) == (WORKER, "n = 2\n")


def test_naming_the_wrong_patch_leads_to_the_edited_one(patchbay, venv):
    patchbay("apply", "fix", "other").ok()
    venv.edit(PATH, "timeout=60", "timeout=61")
    refused = patchbay("capture", "--into", "other")
    assert f"capture {PATH} --into fix" in refused.err and "--force" not in refused.err


@pytest.mark.parametrize("version", ["0.35.0", "0.36.0"])
def test_an_edited_file_that_outlives_a_reinstall_does_not_hide_it(patchbay, venv, catalog, version):
    change = unified("vllm/b.py", HELPER, HELPER + "b = 1\n")
    catalog.diff("adds", change + unified("vllm/new.py", None, "n = 1\n"))
    patchbay("apply", "adds").ok()
    venv.write("vllm/new.py", "n = 2\n")
    venv.ship({PATH: WORKER, "vllm/b.py": HELPER}, version)
    assert patchbay("capture", "--into", "adds").status == 1
    for command in (["status"], ["port", "--wiped"], ["apply", "--wiped"]):
        ran = patchbay(*command)
        assert "vllm/new.py was left behind" in ran.out + ran.err
    assert venv.read("vllm/new.py") == "n = 2\n"
    (venv.site / "vllm/new.py").unlink()
    patchbay("apply", "--wiped").ok()
    assert (venv.read("vllm/b.py"), venv.read("vllm/new.py")) == (HELPER + "b = 1\n", "n = 1\n")


def test_a_new_patch_goes_on_top_of_a_captured_one_whose_lines_were_edited(patchbay, venv):
    patchbay("apply", "fix").ok()
    for number in (61, 62, 63):
        venv.edit(PATH, f"timeout={number - 1}", f"timeout={number}")
        patchbay("capture", "--id", f"try-{number}").ok()
    for number in (63, 62, 61):
        patchbay("revert", f"try-{number}").ok()
        assert venv.read(PATH) == changed(WORKER, "timeout=10", f"timeout={number - 1}")


def test_a_line_added_just_above_a_patched_one_can_be_captured(patchbay, venv, catalog):
    shipped = numbered(30)
    patched = shipped.replace("line_7 = 7", "seven = 7")
    venv.ship({PATH: shipped})
    catalog.diff("seven", unified(PATH, shipped, patched))
    patchbay("apply", "seven").ok()
    venv.edit(PATH, "seven = 7", "mine = 1\nseven = 7")
    patchbay("capture", "--id", "mine").ok()
    patchbay("revert", "mine").ok()
    assert venv.read(PATH) == patched


def test_captures_in_one_anothers_context_all_read_as_applied(patchbay, venv):
    venv.ship({PATH: numbered(30)})
    venv.write(f"{PATH}.orig", numbered(30))
    ids = [f"try-{line}" for line in (7, 9, 8, 6)]
    for patch_id in ids:
        venv.edit(PATH, f"line_{patch_id[-1]} =", f"mine_{patch_id[-1]} =")
        patchbay("capture", "--id", patch_id, PATH).ok()
    patches = patchbay("status", "--json").patches
    assert [patches[each]["state"] for each in ids] == ["patched"] * 4
    patchbay("revert", *ids).ok()
    assert venv.read(PATH) == numbered(30)


def test_patches_that_an_edit_hides_from_each_other_are_not_swallowed(patchbay, venv, catalog):
    shipped = numbered(30)
    venv.ship({PATH: shipped})
    catalog.diff("seven", unified(PATH, shipped, shipped.replace("line_7 = 7", "seven = 7")))
    patchbay("apply", "seven").ok()
    for patch_id, line in (("near", "line_6 = 6\n"), ("far", "line_22 = 22\n")):
        venv.edit(PATH, line, "")
        patchbay("capture", "--id", patch_id).ok()
    venv.edit(PATH, "line_9 = 9\n", "")
    patchbay("capture", "--into", "far").ok()
    patchbay("revert", "far").ok()
    assert venv.read(PATH) == shipped.replace("line_7 = 7", "seven = 7").replace("line_6 = 6\n", "")


def test_an_interrupted_capture_is_finished_by_repeating_it(patchbay, venv, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    patchbay("apply", "fix").ok()
    venv.edit(PATH, "engine.drain()", "engine.flush()")
    with monkeypatch.context() as patched:
        patched.setattr("patchbay._ops.adopt.capture.commit", interrupt)
        assert patchbay("capture", "--into", "fix").status == 130
    assert patchbay("status", "--json").patches["fix"]["outdated"]
    patchbay("capture", "--into", "fix").ok()
    patchbay("revert", "fix").ok()
    assert venv.read(PATH) == WORKER


def test_lines_that_the_new_text_dropped_are_not_captured_back(patchbay, venv, catalog):
    catalog.diff("fix", unified(PATH, WORKER, changed(changed(WORKER, *LONGER), *COMMAS)))
    (catalog.root / "other.patch").unlink()
    patchbay("apply", "fix").ok()
    catalog.diff("fix", unified(PATH, WORKER, changed(WORKER, *LONGER)))
    assert "An earlier version of fix is on" in patchbay("capture", "--into", "fix").err
