from tests.support.venvs import numbered, unified

A = numbered(40)


def test_undo_and_redo_say_how_the_patches_stand_afterwards(patchbay, catalog):
    catalog.diff("five", unified("vllm/a.py", A, A.replace("= 5\n", "= 500\n")))
    patchbay("apply", "five").ok()
    assert "Undone: five is off." in patchbay("undo").ok().out
    assert "Redone: five is back on." in patchbay("redo").ok().out


def test_a_patch_that_a_script_applied_is_back_on_after_its_revert_is_undone(patchbay, catalog, venv):
    catalog.diff("five", unified("vllm/a.py", A, A.replace("= 5\n", "= 500\n")))
    venv.edit("vllm/a.py", "= 5\n", "= 500\n")
    patchbay("revert", "five").ok()
    assert "Undone: five is back on." in patchbay("undo").ok().out


def test_undoing_a_new_version_says_that_the_earlier_is_on(patchbay, catalog):
    for value in (500, 600):
        catalog.diff("five", unified("vllm/a.py", A, A.replace("= 5\n", f"= {value}\n")))
        patchbay("apply", "five").ok()
    assert "Undone: five is on in an earlier version." in patchbay("undo").ok().out


def test_a_write_with_no_patch_counts_its_files(patchbay, venv):
    venv.write("vllm/stray.py", "stray = 1\n")
    patchbay("restore", "vllm/stray.py").ok()
    assert "Undone: 1 file changed back." in patchbay("undo").ok().out
