"""Files with edits that no patch explains: what is refused, what is not, and what settles the doubt."""

import zipfile

import pytest

from tests.planning.state.test_line_origins import PATH, A, module
from tests.support.venvs import unified

PAD = "# x\n" * 10
TWINS, FIXED = module(one=None, two=None), module(one=None, two=7)


@pytest.mark.parametrize("context", [0, 1, 3])
@pytest.mark.parametrize("mine", ["= 'mine'\n", "= 10\nmine = 1\n"])
def test_a_hunk_that_is_like_no_other_place_goes_on_beside_a_hand_edit(bench, patchbay, venv, context, mine):
    after = bench.diff("x", A, "= 20\n", "= 'x'\n", context=context)
    venv.write(PATH, A.replace("= 10\n", mine))
    patchbay("apply", "x").ok()
    assert venv.read(PATH) == after.replace("= 10\n", mine)


@pytest.mark.parametrize("context", [0, 1, 3])
def test_a_twin_that_was_moved_onto_the_hunks_line_is_not_its_place(bench, catalog, venv, context):
    venv.ship({PATH: TWINS})
    catalog.diff("x", unified(PATH, TWINS, FIXED, context))
    venv.write(PATH, PAD + module(one=None, two=5))
    assert "unsure" in bench.refused("apply", "x")


def test_a_short_hunk_whose_new_line_is_elsewhere_is_not_pristine(bench, catalog, venv):
    block = "a = 1\nb = 2\nc = 3\n"
    shipped = A.replace("line_5 = 5\n", block).replace("line_30 = 30\n", block)
    venv.ship({PATH: shipped})
    head, _, tail = shipped.rpartition(block)
    catalog.diff("x", unified(PATH, shipped, f"{head}a = 1\nb = 'x'\nc = 3\n{tail}", 1))
    venv.write(PATH, f"{head}a = 0\nb = 'x'\nc = 0\n{tail}")
    assert bench.states("x") == ["drifted"]


@pytest.mark.parametrize("source", ["backup", "audit"])
def test_the_original_settles_which_twin_is_meant(bench, patchbay, catalog, venv, tmp_path, source):
    venv.ship({PATH: TWINS})
    catalog.diff("x", unified(PATH, TWINS, FIXED))
    venv.write(PATH, PAD + TWINS)
    assert "patchbay audit --fetch" in bench.refused("apply", "x")
    if source == "backup":
        venv.write(PATH + ".orig", TWINS)
    else:
        with zipfile.ZipFile(wheel := tmp_path / "vllm-0.35.0-py3-none-any.whl", "w") as archive:
            archive.writestr(PATH, TWINS)
        patchbay("audit", "--wheel", wheel).ok()
    patchbay("apply", "x").ok()
    assert venv.read(PATH) == PAD + FIXED


def test_our_change_moved_by_hand_into_the_twin_is_not_patched(bench, patchbay, catalog, venv):
    venv.ship({PATH: TWINS})
    catalog.diff("x", unified(PATH, TWINS, FIXED))
    patchbay("apply", "x").ok()
    venv.write(PATH, module(one=7, two=None))
    assert bench.states("x") == ["pristine"]


@pytest.mark.parametrize("has_shipped", [True, False])
@pytest.mark.parametrize("kind", ["hunks", "files"])
def test_half_of_a_forced_patch_comes_off_only_if_it_is_known_not_to_have_shipped(
    patchbay, catalog, venv, kind, has_shipped
):
    half = A.replace("= 5\n", "= 'five'\n")
    rest = unified("vllm/b.py", A, half) if kind == "files" else ""
    catalog.diff("x", unified(PATH, A, half if rest else half.replace("= 30\n", "= 0\n")) + rest)
    venv.ship({PATH: half if has_shipped else A, "vllm/b.py": A})
    venv.write(PATH, found := half + "mine = 1\n" * has_shipped)
    forced = patchbay("apply", "x", "--force").ok()
    assert ("a revert will leave it" in forced.out + forced.err) == has_shipped
    patchbay("revert", "x").ok()
    assert (venv.read(PATH), venv.read("vllm/b.py")) == (found if has_shipped else A, A)


@pytest.mark.parametrize(("edited", "state"), [("= 'x'\n", "drifted"), ("= 21\n", "upstream")])
def test_a_change_that_shipped_is_not_upstream_once_it_is_overwritten(bench, patchbay, venv, edited, state):
    shipped = bench.diff("x", A, "= 20\n", "= 'x'\n")
    venv.ship({PATH: shipped})
    venv.write(PATH + ".orig", shipped)
    venv.edit(PATH, edited, "= 'mine'\n")
    assert bench.states("x") == [state]
    patchbay("apply", "x", "--force").ok()
    assert "line_20 = 'x'\n" in venv.read(PATH)
