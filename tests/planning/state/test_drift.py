"""A patch for another release needs a port. One that someone edited does not."""

import pytest

from tests.support.venvs import numbered, unified

A = numbered(60)
PATCHED = A.replace("= 10\n", "= 0\n").replace("= 30\n", "= 0\n").replace("= 50\n", "= 0\n")


@pytest.fixture(autouse=True)
def three_hunks(venv, catalog):
    venv.ship({"vllm/a.py": A})
    catalog.diff("x", unified("vllm/a.py", A, PATCHED))


def test_a_patch_for_another_release_counts_its_hunks_and_names_each_that_fails(bench, patchbay, venv):
    venv.ship({"vllm/a.py": A.replace("= 11\n", "= 'new'\n").replace("= 51\n", "= 'new'\n")})
    status = bench.status("x")
    assert (status["state"], status["needs_port"]) == ("drifted", True)
    assert (
        status["reason"].startswith("Needs a port: 1 of 3 hunks fit.")
        and "patchbay port x" in status["reason"]
    )
    for said in (" ".join(status["misfits"]), bench.refused("apply", "x"), patchbay("diff", "x").ok().out):
        assert "hunk 1 of 3" in said and "hunk 3 of 3" in said and "hunk 2" not in said
    assert "patchbay port x" in bench.refused("apply", "x")


@pytest.mark.parametrize("applied", [True, False])
def test_an_edit_to_the_install_is_no_reason_to_port(bench, patchbay, venv, applied):
    if applied:
        patchbay("apply", "x").ok()
    venv.edit("vllm/a.py", "= 11\n", "= 'mine'\n")
    status = bench.status("x")
    assert (status["state"], status["needs_port"]) == ("drifted", False)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("\tline_11 = 11\n", "indented by 1 tab, and the diff by no spaces"),
        ("line_11 = 11  \n", "2 spaces at its end"),
        ("line_11 = 11\r\n", "line end is CRLF"),
        ("line_11  = 11\n", "spacing inside"),
    ],
)
def test_white_space_is_named_also_beside_other_differences(bench, venv, line, cause):
    venv.ship({"vllm/a.py": A.replace("line_11 = 11\n", line).replace("= 13\n", "= 'new'\n")})
    assert cause in bench.status("x")["reason"]


def test_a_difference_at_the_end_of_a_long_line_shows(bench, venv):
    long = A.replace("= 11\n", f"= '{'x' * 90} old'\n")
    bench.diff("x", long, "= 10\n", "= 0\n")
    venv.ship({"vllm/a.py": long.replace("old", "new")})
    assert "new'`" in bench.status("x")["reason"] and "old'`" in bench.status("x")["reason"]


@pytest.mark.parametrize("versions", ["<0.35", ">=0.35"])
def test_a_nightly_between_two_ranges_is_judged_by_structure(bench, catalog, venv, versions):
    venv.ship({"vllm/a.py": A}, "0.35.0rc1.dev5+gabcdef012")
    bench.diff("y", A, "= 20\n", "= 0\n", manifest=f'versions = "{versions}"')
    assert bench.states("y") == ["pristine"]


def test_pip_is_not_advised_over_a_source_build(bench, venv):
    venv.ship({"vllm/a.py": A}, "0.35.0rc1.dev5+gabcdef012")
    bench.diff("y", A, "= 20\n", "= 0\n", manifest='versions = "<0.20"')
    said = bench.refused("apply", "y")
    assert "It is for vLLM <0.20" in said and "pip install" not in said


def test_a_patch_that_waits_for_another_needs_no_port(bench, patchbay):
    bench.diff(
        "a-top", bench.diff("mid", PATCHED, "line_10 = 0", "line_10 = 1"), "line_10 = 1", "line_10 = 2"
    )
    status = bench.status("a-top")
    assert (status["state"], status["needs_port"]) == ("drifted", False)
    assert "patchbay apply x mid a-top" in status["reason"]
    assert "patchbay apply x mid a-top" in bench.refused("apply", "a-top")
    patchbay("apply", "x", "mid", "a-top").ok()
