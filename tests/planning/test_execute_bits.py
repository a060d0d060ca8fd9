"""A patch is whole only with its execute bits."""

import os

import pytest

from tests.support.exports import A, changing, export, run_mod, succeeds
from tests.support.venvs import unified

PATH = "vllm/a.py"


def with_mode(old, new, line):
    header = f"diff --git a/{PATH} b/{PATH}\nold mode 100{old:o}\nnew mode 100{new:o}\n"
    return header + unified(PATH, A, changing(A, line))


def state(patchbay, patch_id="p"):
    return patchbay("status", "--json").patches[patch_id]["state"]


@pytest.fixture(autouse=True)
def shipped(venv):
    venv.ship({PATH: A})


@pytest.mark.parametrize(("old", "new"), [(0o644, 0o755), (0o755, 0o644)])
@pytest.mark.parametrize("by_patchbay", [True, False])
def test_a_wrong_bit_is_drift_that_apply_mends(patchbay, venv, catalog, old, new, by_patchbay):
    file = venv.site / PATH
    file.chmod(old)
    catalog.diff("p", with_mode(old, new, 5))
    if by_patchbay:
        patchbay("apply", "p").ok()
    else:
        venv.write(PATH, changing(A, 5))
    file.chmod(old)
    assert state(patchbay) == "drifted"
    patchbay("apply", "p").ok()
    assert (state(patchbay), file.stat().st_mode & 0o777) == ("patched", new)
    patchbay("undo").ok()
    assert (state(patchbay), venv.read(PATH)) == ("drifted", changing(A, 5))
    patchbay("revert", "p").ok()
    assert (venv.read(PATH), file.stat().st_mode & 0o777) == (A, old)


def test_the_later_patch_has_the_last_word_on_a_bit(patchbay, venv, catalog):
    catalog.diff("p", with_mode(0o644, 0o755, 5))
    catalog.diff("q", with_mode(0o755, 0o644, 30))
    patchbay("apply", "p").ok()
    patchbay("apply", "q").ok()
    assert (state(patchbay), state(patchbay, "q")) == ("patched", "patched")
    (venv.site / PATH).chmod(0o755)
    assert (state(patchbay), state(patchbay, "q")) == ("patched", "drifted")


def test_a_mod_sets_a_bit_that_was_lost(patchbay, venv, catalog, tmp_path):
    catalog.diff("p", with_mode(0o644, 0o755, 5))
    mod = export(patchbay, "mod", tmp_path / "mod", "p")
    patchbay("apply", "p").ok()
    (venv.site / PATH).chmod(0o644)
    assert [succeeds(run_mod(mod, venv)) for _ in range(2)] == ["changed", "unchanged"]
    assert os.access(venv.site / PATH, os.X_OK)


def test_a_captured_script_keeps_its_bit(patchbay, venv):
    venv.write("vllm/start.sh", "#!/bin/sh\n")
    (venv.site / "vllm/start.sh").chmod(0o755)
    patchbay("capture", "--id", "mine").ok()
    patchbay("revert", "mine").ok()
    patchbay("apply", "mine").ok()
    assert os.access(venv.site / "vllm/start.sh", os.X_OK)
