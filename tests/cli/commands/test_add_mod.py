import pytest

from tests.support.mods import EDIT, FAR_AWAY, make_mod, make_recipe

pytestmark = pytest.mark.real


def test_json_has_the_outcome_and_what_the_patch_leaves_out(patchbay, catalog, tmp_path):
    mod = make_mod(tmp_path / "m", f"{EDIT}echo > ~/.bashrc; echo done")
    added = patchbay("add", mod, "--yes", "--json").ok()
    patch = added.json["patch"]
    assert (patch["outcome"], patch["folder"]) == ("adopted", str(catalog.root / "m"))
    assert patch["unheld"] == ["It added files outside the packages: /root/.bashrc."]
    assert added.patches["m"]["files"] == ["vllm/a.py"]


def test_transcript(transcript, tmp_path, snapshot):
    mods = {
        "whole": f"{EDIT}echo patched",
        "more": f"{EDIT}echo > ~/.bashrc; sleep 600 &",
        "half": f"{EDIT}cp gone.py . 2>/dev/null || true",
        "fails": "echo no anchor; exit 3",
        "idle": "true",
        "own-path": 'echo "P = \'$PWD/data\'" >> "$VLLM_ROOT/a.py"',
    }
    for name, script in mods.items():
        transcript("add", make_mod(tmp_path / name, script), "--yes")
    transcript("add", make_mod(tmp_path / "slow", "sleep 600"), "--yes", "--timeout", "0.2")
    recipe = make_recipe(tmp_path / "spark", "r", {"far": FAR_AWAY})
    transcript("add", recipe, "--yes")
    transcript("sync", recipe)
    transcript("sync", recipe, "--check")
    assert transcript.text == snapshot
