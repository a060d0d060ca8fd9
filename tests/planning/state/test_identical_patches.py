"""A hunk whose context occurs twice, after other edits have moved the lines."""

import shutil

import pytest

from tests.support.venvs import numbered, unified

BLOCK = numbered(8, "same")
SHIPPED = numbered(20, "head") + BLOCK + numbered(7, "gap") + BLOCK + numbered(5, "tail")
PATCHED = "same_4 = 4\npatched = True\n".join(SHIPPED.rsplit("same_4 = 4\n", 1))
PADDING = numbered(15, "pad")


@pytest.fixture(autouse=True)
def twin(venv, catalog, patchbay):
    venv.ship({"vllm/a.py": SHIPPED})
    catalog.diff("twin", unified("vllm/a.py", SHIPPED, PATCHED))
    catalog.diff("pad", unified("vllm/a.py", SHIPPED, PADDING + SHIPPED))
    patchbay("apply", "twin").ok()


@pytest.mark.parametrize("padded_by_patch", [True, False])
def test_it_stays_patched_and_comes_off_where_it_went_on(bench, patchbay, venv, padded_by_patch):
    patchbay("apply", "pad").ok() if padded_by_patch else venv.write("vllm/a.py", PADDING + PATCHED)
    assert (bench.status("twin")["state"], bench.status("twin")["covered_by"]) == ("patched", [])
    patchbay("apply", "twin").ok()
    patchbay("revert", "twin").ok()
    assert venv.read("vllm/a.py") == PADDING + SHIPPED


def test_with_no_journal_peeling_to_the_shipped_bytes_finds_it(bench, patchbay, venv):
    patchbay("apply", "pad").ok()
    shutil.rmtree(venv.site / ".patchbay")
    patchbay("revert", "twin").ok()
    assert venv.read("vllm/a.py") == PADDING + SHIPPED
    patchbay("revert", "--all").ok()
    assert venv.read("vllm/a.py") == SHIPPED


def test_tampering_with_it_is_drift_though_its_twin_still_fits(bench, venv):
    venv.edit("vllm/a.py", "patched = True", "patched = False")
    assert "twin is drifted" in bench.refused("apply", "twin")
