import pytest

from tests.support.venvs import numbered, unified

A, B = numbered(40), numbered(40, "other")
TAMPERINGS = [
    ("= 'x'\n", "= 'tampered'\n"),
    ("line_21 = 21\n", ""),
    ("line_19 = 19\n", "line_19 = 19\nnew = 1\n"),
]


@pytest.mark.parametrize(("old", "new"), TAMPERINGS)
@pytest.mark.parametrize("verb", ["apply", "revert"])
def test_force_ends_drift_keeps_distant_edits_and_can_be_undone(bench, patchbay, venv, verb, old, new):
    patched = bench.diff("x", A, "= 20\n", "= 'x'\n")
    patchbay("apply", "x").ok()
    drifted = patched.replace(old, new) + "mine = 1\n"
    venv.write("vllm/a.py", drifted)
    assert f"patchbay {verb} x --force" in bench.refused(verb, "x")
    patchbay(verb, "x", "--force").ok()
    assert venv.read("vllm/a.py") == (patched if verb == "apply" else A) + "mine = 1\n"
    patchbay("undo").ok()
    assert venv.read("vllm/a.py") == drifted


@pytest.mark.parametrize("verb", ["apply", "revert"])
def test_a_half_applied_patch_is_drifted_until_forced(bench, patchbay, catalog, venv, verb):
    new_a, new_b = A + "a = 1\n", B + "b = 1\n"
    catalog.diff("x", unified("vllm/a.py", A, new_a) + unified("vllm/b.py", B, new_b))
    venv.write("vllm/a.py", new_a)
    assert "vllm/b.py" in bench.status("x")["reason"]
    assert "x is drifted" in bench.refused(verb, "x")
    patchbay(verb, "x", "--force").ok()
    assert (venv.read("vllm/a.py"), venv.read("vllm/b.py")) == ((new_a, new_b) if verb == "apply" else (A, B))


def test_reverting_leaves_shipped_code_alone_when_it_has_moved_on(bench, patchbay, venv):
    bench.diff("x", A, "= 20\n", "= 'x'\n")
    moved = A.replace("= 20\n", "= 'newer'\n")
    venv.ship({"vllm/a.py": moved})
    assert bench.states("x") == ["drifted"]
    patchbay("revert", "x", "--force").ok()
    assert venv.read("vllm/a.py") == moved


def test_shipped_code_that_force_displaced_comes_back_with_a_revert(bench, patchbay, venv):
    patched = bench.diff("x", A, "= 20\n", "= 'x'\n")
    moved = A.replace("= 20\n", "= 'newer'\n")
    venv.ship({"vllm/a.py": moved})
    patchbay("apply", "x", "--force").ok()
    assert venv.read("vllm/a.py") == patched
    patchbay("revert", "x").ok()
    assert venv.read("vllm/a.py") == moved


def test_force_refuses_to_guess_at_a_place(bench, venv):
    bench.diff("x", A, "= 20\n", "= 'x'\n")
    venv.write("vllm/a.py", "rewritten = True\n")
    assert "patchbay restore vllm/a.py" in bench.refused("apply", "x", "--force")


def test_force_spares_a_healthy_patch_in_the_same_file(bench, patchbay, venv):
    bench.diff("x", A, "= 10\n", "= 'x'\n")
    only_y = bench.diff("y", A, "= 30\n", "= 'y'\n")
    patchbay("apply", "x", "y").ok()
    venv.edit("vllm/a.py", "line_11 = 11\n", "")
    assert "x is drifted" in bench.refused("revert", "--all")
    patchbay("revert", "x", "--force").ok()
    assert venv.read("vllm/a.py") == only_y


@pytest.mark.parametrize("content", [None, "", "rewritten = True\n"])
def test_a_patched_file_that_was_destroyed_is_drift_and_not_another_build(bench, patchbay, venv, content):
    requirement = '[[require]]\nfile = "vllm/a.py"\nstrings = ["turbo"]'
    shipped = A + "mode = 'turbo'\n"
    venv.ship({"vllm/a.py": shipped})
    bench.diff("x", shipped, "= 20\n", "= 'x'\n", manifest=requirement)
    patchbay("apply", "x").ok()
    (venv.site / "vllm/a.py").unlink() if content is None else venv.write("vllm/a.py", content)
    assert "x should be on" in bench.refused("status", "--check")
    assert "x is drifted" in bench.refused("revert", "x")
    patchbay("revert", "x", "--force").ok()
    assert venv.read("vllm/a.py") == shipped


def test_a_replaced_number_that_has_grown_is_drift(bench, patchbay, catalog, venv):
    catalog.folder(
        "x", '[[edit]]\nkind = "replace"\nfile = "vllm/a.py"\nold = "e_20 = 20"\nnew = "e_20 = 200"'
    )
    patchbay("apply", "x").ok()
    venv.edit("vllm/a.py", "= 200", "= 2000")
    assert bench.states("x") == ["drifted"]
    patchbay("revert", "x", "--force").ok()
    assert venv.read("vllm/a.py") == A


def test_revert_all_does_not_pass_over_a_tampered_patch_that_someone_else_applied(
    bench, patchbay, catalog, venv
):
    patched = A.replace("= 5\n", "= 'x'\n").replace("= 30\n", "= 'y'\n")
    catalog.diff("x", unified("vllm/a.py", A, patched))
    venv.write("vllm/a.py", patched.replace("'y'", "'tampered'"))
    assert "x is drifted" in bench.refused("revert", "--all")
    patchbay("revert", "--all", "--force").ok()
    assert venv.read("vllm/a.py") == A
