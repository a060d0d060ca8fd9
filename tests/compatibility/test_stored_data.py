"""What an earlier release stored opens with today's code, and comes off."""

import shutil
import subprocess

import pytest

from tests.support.command import run_patchbay
from tests.support.venvs import Venv, numbered, unified

pytestmark = pytest.mark.slow

A = numbered(40)
LOWER = A.replace("line_5 = 5", "line_5 = 50")
UPPER = LOWER.replace("line_5 = 50", "line_5 = 500")
TWINS = "def one():\n    limit = 1\n    return limit\n\n\ndef two():\n    limit = 1\n    return limit\n"
SHIPPED = {
    "vllm/a.py": A,
    "vllm/b.py": numbered(40, "other"),
    "vllm/twins.py": TWINS,
    "vllm/gone.py": "G = 1\n",
}
MANIFESTS = {
    "replaced": 'kind = "replace"\nfile = "vllm/b.py"\nold = "other_9 = 9"\nnew = "other_9 = 90"',
    "appended": 'kind = "append"\nfile = "vllm/b.py"\ncode = "APPENDED = 1"',
    "imported": 'kind = "add-import"\nfile = "vllm/twins.py"\ncode = "import os"',
    "hooked": 'kind = "runtime-hook"\nmodule = "vllm.a"\nfunction = "f"\ncode = "def f(m): m.hooked = 1"',
}
DIFFS = {
    "lower": unified("vllm/a.py", A, LOWER),
    "upper": unified("vllm/a.py", LOWER, UPPER),
    "cut": unified("vllm/a.py", A, A.replace("line_30 = 30\n", ""), context=0),
    "twin": unified("vllm/twins.py", TWINS, "limit = 2".join(TWINS.rsplit("limit = 1", 1))),
    "files": unified("vllm/new/c.py", None, "C = 1\n") + unified("vllm/gone.py", "G = 1\n", None),
}
IDS = [*DIFFS, *MANIFESTS]


@pytest.fixture
def old(release, venv, catalog):
    venv.ship(SHIPPED)
    for patch_id, diff in DIFFS.items():
        catalog.diff(patch_id, diff)
    for patch_id, edit in MANIFESTS.items():
        catalog.folder(patch_id, f"[[edit]]\n{edit}\n")
    return lambda *args: release("--env", venv.root, "--patches", catalog.root, *args).ok()


def states(patchbay, ids=IDS):
    return {each["state"] for each in patchbay("status", *ids, "--json").ok().patches.values()}


def test_its_history_steps_back_and_forth(old, patchbay, venv):
    shipped = venv.contents()
    old("apply", *DIFFS)
    old("apply", *MANIFESTS)
    patched = venv.contents()
    old("undo")
    history = patchbay("log", "--json").ok().json["environments"][0]["history"]
    assert [entry["action"] for entry in history] == ["undo", "apply", "apply"]
    patchbay("redo").ok()
    assert venv.contents() == patched and states(patchbay) == {"patched"}
    patchbay("audit", "--check").ok()
    patchbay("undo").ok()
    patchbay("undo").ok()
    assert venv.contents() == shipped


def test_what_it_applied_comes_off_one_by_one_with_the_patch_files_gone(old, patchbay, venv, catalog):
    shipped = venv.contents()
    old("apply", *IDS)
    shutil.rmtree(catalog.root)
    catalog.root.mkdir()
    assert states(patchbay) == {"patched"}
    for patch_id in ("cut", "twin", "upper", "lower", "files", *MANIFESTS):
        patchbay("revert", patch_id).ok()
    assert venv.contents() == shipped


def test_the_patches_that_it_made_and_its_profile_give_the_same_bytes(old, patchbay, venv, tmp_path):
    shipped = venv.contents()
    (tmp_path / "theirs.diff").write_text(unified("vllm/a.py", A, A.replace("line_20 = 20", "line_20 = 0")))
    old("add", tmp_path / "theirs.diff")
    old("apply", "theirs", "replaced")
    venv.edit("vllm/b.py", "other_30 = 30", "other_30 = 0")
    old("capture", "--id", "mine")
    old("sync", tmp_path / "profile.toml", "--save")
    patched = venv.contents()
    patchbay("sync", tmp_path / "profile.toml", "--check").ok()
    patchbay("revert", "--all").ok()
    assert venv.contents() == shipped
    patchbay("sync", tmp_path / "profile.toml").ok()
    assert venv.contents() == patched


def test_its_overlay_receipt_still_tells_a_change(old, patchbay, venv, tmp_path):
    old("overlay", "lower", "--output", tmp_path / "overlay")
    patchbay("overlay", "--check", tmp_path / "overlay").ok()
    venv.edit("vllm/a.py", "line_1 = 1", "line_1 = 2")
    assert patchbay("overlay", "--check", tmp_path / "overlay").status == 1


def test_what_its_exported_mod_did_comes_off(old, venv, tmp_path):
    other = Venv(tmp_path / "other")
    other.ship(SHIPPED)
    shipped = other.contents()
    old("apply", *IDS)
    old("export", "--all", "--format", "mod", "--output", tmp_path / "mod")
    subprocess.run([tmp_path / "mod/run.sh", "--env", other.root], check=True, capture_output=True)
    assert other.contents() == venv.contents()
    assert states(lambda *args: run_patchbay("--env", other.root, *args)) == {"patched"}
    run_patchbay("--env", other.root, "revert", "--all").ok()
    assert other.contents() == shipped
