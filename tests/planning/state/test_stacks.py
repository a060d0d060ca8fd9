import shutil
from itertools import permutations

import pytest

from tests.support.venvs import numbered, unified

A = numbered(40)


def forget(venv):
    shutil.rmtree(venv.site / ".patchbay")


@pytest.mark.parametrize("order", permutations("xyz"))
def test_patches_that_share_a_file_come_off_in_any_order(bench, patchbay, venv, order):
    for name, line in zip("xyz", (5, 20, 35), strict=True):
        bench.diff(name, A, f"= {line}\n", f"= {line}\n{name} = 1\n")
    patchbay("apply", "x", "y", "z").ok()
    for number, name in enumerate(order, 1):
        patchbay("revert", name).ok()
        assert bench.states(*order) == ["pristine"] * number + ["patched"] * (3 - number)
    assert venv.read("vllm/a.py") == A


def test_an_edit_elsewhere_is_not_drift_and_stays(bench, patchbay, venv):
    bench.diff("x", A, "= 20\n", "= 0\n")
    patchbay("apply", "x").ok()
    venv.edit("vllm/a.py", "= 2\n", "= 2\nmine = 1\n")
    assert bench.states("x") == ["patched"]
    patchbay("revert", "x").ok()
    assert venv.read("vllm/a.py") == A.replace("= 2\n", "= 2\nmine = 1\n")


@pytest.mark.parametrize("journal", [True, False])
@pytest.mark.parametrize(("low", "high"), ["ab", "ba"])
def test_a_covered_patch_reads_patched_and_comes_off_only_with_its_cover(
    bench, patchbay, venv, journal, low, high
):
    lower = bench.diff(low, A, "= 20\n", "= 'low'\n")
    bench.diff(high, lower, "'low'", "'high'")
    patchbay("apply", high, low).ok()
    if not journal:
        forget(venv)
    assert bench.states(low, high) == ["patched", "patched"]
    assert bench.status(low)["covered_by"] == [high]
    assert f"{low} is covered by {high}" in bench.refused("revert", low)
    assert "+line_20 = 'low'" in patchbay("diff", low).ok().out
    patchbay("revert", low, high).ok()
    assert venv.read("vllm/a.py") == A


@pytest.mark.parametrize("names", permutations("abc"))
def test_a_layer_that_serves_as_context_is_not_peeled_too_early(bench, patchbay, venv, names):
    first, second, third = names
    text = bench.diff(first, A, "= 20\n", "= 'first'\n", context=1)
    text = bench.diff(second, text, "= 23\n", "= 'second'\n")
    text = bench.diff(third, text, "= 26\n", "= 'third'\n", context=1)
    venv.write("vllm/a.py", text)
    assert bench.states(*names) == ["patched"] * 3
    assert second in bench.refused("revert", first)
    patchbay("revert", "--all").ok()
    assert venv.read("vllm/a.py") == A


def test_an_unapplied_patch_is_judged_on_top_of_its_needs(bench, patchbay, venv):
    lower = bench.diff("low", A, "= 20\n", "= 'low'\n")
    upper = bench.diff("high", lower, "'low'", "'high'", manifest='needs = ["low"]')
    assert bench.states("high") == ["pristine"]
    assert "+line_20 = 'high'" in patchbay("diff", "high").ok().out
    patchbay("apply", "high").ok()
    assert venv.read("vllm/a.py") == upper


def test_a_needed_patch_stays_until_its_dependant_goes(bench, patchbay):
    bench.diff("low", A, "= 5\n", "= 0\n")
    bench.diff("high", A, "= 30\n", "= 0\n", manifest='needs = ["low"]')
    patchbay("apply", "high").ok()
    assert "low is needed by high" in bench.refused("revert", "low")
    assert "erases high" in patchbay("revert", "low", "--force").ok().out
    assert bench.states("low", "high") == ["pristine", "pristine"]


@pytest.mark.parametrize(("needs", "cause"), [("nowhere", "not among your patches"), ("x", "circle")])
def test_needs_that_cannot_be_met_make_a_patch_inapplicable(bench, needs, cause):
    bench.diff("x", A, "= 5\n", "= 0\n", manifest=f'needs = ["{needs}"]')
    assert bench.states("x") == ["inapplicable"]
    assert cause in bench.refused("apply", "x")


def test_two_that_collide_are_refused_by_name_before_anything_is_written(bench, patchbay, venv):
    bench.diff("left", A, "= 20\n", "= 'left'\n")
    right = bench.diff("right", A, "= 20\n", "= 'right'\n")
    before = venv.contents(store=True)
    assert "right collides with left" in bench.refused("apply", "left", "right")
    assert "right collides with left" in bench.refused("apply", "left", "right", "--force")
    assert venv.contents(store=True) == before
    patchbay("apply", "left").ok()
    assert bench.status("right")["collides_with"] == ["left"]
    assert "right collides with left" in bench.refused("apply", "right")
    assert "erases left" in patchbay("apply", "right", "--force").ok().out
    assert venv.read("vllm/a.py") == right


@pytest.mark.parametrize(("first", "second"), ["xy", "yx"])
def test_a_declared_conflict_holds_both_ways(bench, patchbay, first, second):
    bench.diff("x", A, "= 5\n", "= 0\n", manifest='conflicts = ["y"]')
    bench.diff("y", A, "= 30\n", "= 0\n")
    assert f"{second} conflicts with {first}" in bench.refused("apply", first, second)
    patchbay("apply", first).ok()
    assert f"{second} conflicts with {first}" in bench.refused("apply", second)


def test_a_patch_and_its_opposite_are_not_both_applied(bench, patchbay):
    after = bench.diff("forth", A, "= 20\n", "= 0\n")
    bench.diff("back", after, "= 0\n", "= 20\n")
    assert bench.states("forth", "back") == ["pristine", "upstream"]
    patchbay("apply", "forth").ok()
    assert bench.states("forth", "back") == ["patched", "pristine"]
    assert "back collides with forth" in bench.refused("apply", "back")


def test_the_same_change_under_two_ids_reads_patched_under_both(bench, patchbay, venv):
    for name in "xy":
        bench.diff(name, A, "= 20\n", "= 0\n")
    patchbay("apply", "x").ok()
    assert bench.states("x", "y") == ["patched", "patched"]
    assert "y makes the same change" in patchbay("revert", "x").ok().out
    assert venv.read("vllm/a.py") == A


def test_such_a_twin_does_not_block_a_new_text_of_the_applied_one(bench, patchbay, venv):
    for name in "xy":
        bench.diff(name, A, "= 20\n", "= 0\n")
    patchbay("apply", "x").ok()
    bench.diff("x", A, "= 20\n", "= 1\n")
    assert "y makes the same change" in patchbay("apply", "x").ok().out
    assert venv.read("vllm/a.py") == A.replace("= 20\n", "= 1\n")


def test_unless_an_applied_patch_needs_that_twin(bench, patchbay, catalog):
    for name in "xy":
        bench.diff(name, A, "= 20\n", "= 0\n")
    catalog.folder(
        "top", 'needs = ["y"]\n[[edit]]\nkind = "append"\nfile = "vllm/a.py"\ncode = "top = 1"\n', {}
    )
    patchbay("apply", "x").ok()
    patchbay("apply", "top").ok()
    assert "x is needed by top" in bench.refused("revert", "x")
    bench.diff("x", A, "= 20\n", "= 1\n")
    assert patchbay("apply", "x").status == 1 and bench.states("y") == ["patched"]
    patchbay("revert", "top", "x").ok()
    assert bench.states("x", "y", "top") == ["pristine"] * 3


def test_every_problem_is_reported_at_once(bench, catalog):
    catalog.diff("gone", unified("vllm/gone.py", "a = 1\n", "a = 2\n"))
    bench.diff("moved", A.replace("= 21\n", "= 0\n"), "= 20\n", "= 1\n")
    said = bench.refused("apply", "gone", "moved")
    assert "gone is inapplicable" in said
    assert "moved is drifted" in said


def test_a_patch_may_edit_a_file_that_it_adds(bench, patchbay, catalog, venv):
    manifest = """
    [[edit]]
    kind = "add-tree"
    file = "extra"
    from = "extra"
    [[edit]]
    kind = "replace"
    file = "extra/client.py"
    old = "x = 1"
    new = "x = 2"
    """
    catalog.folder("tree", manifest, {"extra/__init__.py": "", "extra/client.py": "x = 1\n"})
    shipped = venv.contents()
    assert bench.states("tree") == ["pristine"]
    patchbay("apply", "tree").ok()
    assert venv.read("extra/client.py") == "x = 2\n"
    patchbay("revert", "tree").ok()
    assert venv.contents() == shipped
    venv.write("extra/theirs.py", "")
    assert "taken" in bench.refused("apply", "tree", "--force")


def test_a_renamed_file_can_be_patched_under_its_new_name(bench, patchbay, catalog, venv):
    rename = "diff --git a/vllm/a.py b/vllm/c.py\nrename from vllm/a.py\nrename to vllm/c.py\n"
    catalog.diff("rename", rename)
    after = bench.diff("edit", A, "= 20\n", "= 0\n", path="vllm/c.py", manifest='needs = ["rename"]')
    shipped = venv.contents()
    patchbay("apply", "edit").ok()
    assert venv.read("vllm/c.py") == after
    assert "vllm/a.py" not in venv.contents()
    patchbay("revert", "--all").ok()
    assert venv.contents() == shipped


@pytest.mark.parametrize("order", permutations(["wide", "narrow"]))
def test_two_that_fit_in_one_order_only_go_on_in_that_order(bench, patchbay, venv, order):
    wide = bench.diff("wide", A, "= 20\n", "= 'wide'\n")
    bench.diff("narrow", A, "= 23\n", "= 'narrow'\n", context=1)
    patchbay("apply", *order).ok()
    assert venv.read("vllm/a.py") == wide.replace("= 23\n", "= 'narrow'\n")


def test_a_comment_beside_a_rewritten_statement_outlives_the_revert(patchbay, catalog, venv):
    venv.ship({"vllm/a.py": "def f():\n    x = 1\n    return x\n"})
    edit = 'kind = "rewrite-statements"\nfile = "vllm/a.py"\nfunction = "f"\nold = "x = 1"\nnew = "x = 2"'
    catalog.folder("x", f"[[edit]]\n{edit}")
    patchbay("apply", "x").ok()
    venv.edit("vllm/a.py", "x = 2", "x = 2  # mine")
    patchbay("revert", "x").ok()
    assert venv.read("vllm/a.py") == "def f():\n    x = 1\n    # mine\n    return x\n"


@pytest.mark.parametrize("applied", "xy")
def test_a_profile_holds_one_of_two_ids_for_one_change_and_either_satisfies_it(
    bench, patchbay, tmp_path, applied
):
    profile = tmp_path / "profile.toml"
    for name in "xy":
        bench.diff(name, A, "= 20\n", "= 0\n")
    patchbay("apply", applied).ok()
    assert patchbay("sync", profile, "--save", "--json").json["environments"][0]["profile"] == [applied]
    for name in "xy":
        profile.write_text(f'patches = ["{name}"]')
        patchbay("sync", profile, "--check").ok()
        assert "Nothing to change" in patchbay("sync", profile).ok().out
