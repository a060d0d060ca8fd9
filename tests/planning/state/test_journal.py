"""Patches whose text, catalog or vLLM has changed since they were applied."""

import pytest

from tests.support.venvs import numbered, unified

A = numbered(40)


@pytest.mark.parametrize("fate", [None, "not a diff at all"])
def test_a_patch_that_left_the_catalog_or_broke_still_shows_and_comes_off(
    bench, patchbay, catalog, venv, fate
):
    bench.diff("x", A, "= 20\n", "= 0\n")
    patchbay("apply", "x").ok()
    catalog.diff("x", fate) if fate else (catalog.root / "x.patch").unlink()
    assert bench.states("x") == ["patched"]
    assert "history" in bench.status("x")["notes"][0]
    patchbay("revert", "x").ok()
    assert venv.read("vllm/a.py") == A
    patchbay("undo").ok()
    assert bench.states("x") == ["patched"]


@pytest.mark.parametrize(("old", "new"), [("= 20\n", "= 'second'\n"), ("= 35\n", "= 'elsewhere'\n")])
def test_apply_swaps_an_earlier_text_for_todays_in_one_step(bench, patchbay, venv, old, new):
    first = bench.diff("x", A, "= 20\n", "= 'first'\n")
    patchbay("apply", "x").ok()
    second = bench.diff("x", A, old, new)
    assert (bench.status("x")["state"], bench.status("x")["outdated"]) == ("drifted", True)
    assert "-line_20 = 'first'" in patchbay("diff", "x").ok().out
    patchbay("apply", "x").ok()
    assert venv.read("vllm/a.py") == second
    assert bench.states("x") == ["patched"]
    patchbay("undo").ok()
    assert venv.read("vllm/a.py") == first
    patchbay("revert", "x").ok()
    assert venv.read("vllm/a.py") == A


def test_a_text_that_lost_a_hunk_is_outdated_though_all_its_edits_are_there(bench, patchbay, catalog, venv):
    less = A.replace("= 5\n", "= 0\n")
    catalog.diff("x", unified("vllm/a.py", A, less.replace("= 30\n", "= 0\n")))
    patchbay("apply", "x").ok()
    catalog.diff("x", unified("vllm/a.py", A, less))
    patchbay("apply", "x").ok()
    assert venv.read("vllm/a.py") == less


def test_a_new_text_that_does_not_fit_leaves_the_old_one_applied(bench, patchbay, venv):
    first = bench.diff("x", A, "= 20\n", "= 'first'\n")
    patchbay("apply", "x").ok()
    bench.diff("x", A.replace("= 21\n", "= 0\n"), "= 20\n", "= 'second'\n")
    assert "stays applied" in bench.refused("apply", "x")
    assert venv.read("vllm/a.py") == first


def test_a_reworded_patch_is_still_patched(bench, patchbay, venv):
    bench.diff("x", A, "= 20\n", "= 0\n", manifest='title = "Old"')
    patchbay("apply", "x").ok()
    bench.diff("x", A, "= 20\n", "= 0\n", manifest='title = "New"', context=5)
    assert (bench.status("x")["state"], bench.status("x")["title"]) == ("patched", "New")
    patchbay("revert", "x").ok()
    assert venv.read("vllm/a.py") == A


@pytest.mark.parametrize("version", ["0.35.0", "0.36.0"])
def test_wiped_patches_are_named_and_those_that_fit_go_back(bench, patchbay, catalog, venv, version):
    bench.diff("fits", A, "= 5\n", "= 'fits'\n")
    absorbed = bench.diff("absorbed", A, "= 15\n", "= 'absorbed'\n")
    bench.diff("moved", A, "= 25\n", "= 'moved'\n")
    adds = unified("vllm/a.py", A, A.replace("= 35\n", "= 'adds'\n")) + unified(
        "vllm/new.py", None, "n = 1\n"
    )
    catalog.diff("adds", adds)
    ids = ["fits", "absorbed", "moved", "adds"]
    patchbay("apply", *ids).ok()
    venv.ship({"vllm/a.py": absorbed.replace("= 25\n", "= 'newer'\n")}, version)
    assert bench.states(*ids) == ["pristine", "upstream", "drifted", "drifted"]
    assert [bench.status(name)["lost"]["fits"] for name in ids] == [True, False, False, True]
    assert bench.status("adds")["lost"] == {
        "applied_on": "0.35.0",
        "left_behind": ["vllm/new.py"],
        "fits": True,
    }
    assert patchbay("undo").status == 1
    assert patchbay("apply", "--wiped").status == 1  # One is left off.
    assert bench.states(*ids) == ["patched", "upstream", "drifted", "patched"]
    patchbay("revert", "--all").ok()
    assert [bench.status(name)["lost"] for name in ids] == [None] * 4
    assert venv.read("vllm/a.py") == absorbed.replace("= 25\n", "= 'newer'\n")
    assert "vllm/new.py" not in venv.contents()


def test_revert_clears_what_an_upgrade_left_behind(bench, patchbay, catalog, venv):
    catalog.diff("x", unified("vllm/a.py", A, A + "a = 1\n") + unified("vllm/new.py", None, "n = 1\n"))
    patchbay("apply", "x").ok()
    venv.ship({"vllm/b.py": ""}, "0.36.0")
    assert "Left behind: vllm/new.py" in patchbay("status").ok().out
    patchbay("revert", "x").ok()
    assert "vllm/new.py" not in venv.contents()
    assert bench.states("x") == ["inapplicable"]


def test_a_file_that_an_upgrade_left_behind_gets_the_patchs_new_text(patchbay, catalog, venv):
    edit = unified("vllm/a.py", A, A + "a = 1\n")
    catalog.diff("x", edit + unified("vllm/new.py", None, "n = 1\n"))
    patchbay("apply", "x").ok()
    venv.ship({"vllm/a.py": A}, "0.36.0")
    catalog.diff("x", edit + unified("vllm/new.py", None, "n = 2\n"))
    patchbay("apply", "--wiped").ok()
    assert (venv.read("vllm/a.py"), venv.read("vllm/new.py")) == (A + "a = 1\n", "n = 2\n")
