"""`verify` as a command. Its rules are tested in tests/ops/verify."""

import pytest

from tests.support.command import run_patchbay
from tests.support.probes import BROKEN
from tests.support.probes import patch as patch
from tests.support.probes import shipped as shipped

PROBE = "import vllm.a\nassert vllm.a.value == 2, 'still one'\nprint('two')"


def verifications(ran):
    return {entry["id"]: entry for entry in ran.json["environments"][0]["verification"]}


def test_transcript(transcript, patch, snapshot):
    patch(probe="import vllm.a\nif vllm.a.value != 2: raise SystemExit('still one')")
    patch("raise SystemExit(3)", patch_id="broken")
    patch(file="vllm/sizes.json", patch_id="data")
    transcript("verify", "p")
    transcript("apply", "p", "data", "--verify")
    transcript("verify")
    transcript("verify", "--strict")
    transcript("apply", "broken", "--verify")
    assert transcript.text == snapshot


def test_a_probe_passes_when_applied_and_fails_when_not(patchbay, patch):
    patch(probe=PROBE)
    unapplied = patchbay("verify", "p", "--json")
    assert unapplied.status == 1 and "AssertionError: still one" in verifications(unapplied)["p"]["summary"]
    patchbay("apply", "p").ok()
    found = verifications(patchbay("verify", "--json").ok())["p"]
    assert (found["outcome"], found["detail"], found["modules"]) == ("passed", "two", ["vllm.a"])


def test_a_patch_that_breaks_an_import_fails(patchbay, patch):
    patch(BROKEN)
    patchbay("apply", "p").ok()
    ran = patchbay("verify", "--json")
    assert (ran.status, verifications(ran)["p"]["outcome"]) == (1, "failed")


def test_apply_keeps_a_patch_that_passes(patchbay, patch, venv):
    patch()
    assert verifications(patchbay("apply", "p", "--verify", "--json").ok())["p"]["outcome"] == "passed"
    assert "value = 2" in venv.read("vllm/a.py")


def test_apply_proves_a_patch_that_was_on_already(patchbay, patch):
    patch(BROKEN)
    patchbay("apply", "p").ok()
    ran = patchbay("apply", "p", "--verify")
    assert (ran.status, "patchbay revert p" in ran.err) == (1, True)


def test_a_folder_with_no_python_is_not_verifiable(patch, venv, catalog, tmp_path):
    patch()
    bare = venv.site.rename(tmp_path / "bare")
    ran = run_patchbay("--env", bare, "--patches", catalog.root, "apply", "p", "--verify", "--json").ok()
    assert verifications(ran)["p"]["outcome"] == "not verifiable"


@pytest.mark.parametrize(
    "words", [["verify", "--timeout", "0"], ["verify", "nope"], ["apply", "p", "--verify", "-n"]]
)
def test_wrong_usage_is_refused(patchbay, patch, words):
    patch()
    assert patchbay(*words).status == 2
