import pytest

from patchbay._ops.demo.sample import build_sample
from tests.support.command import run_patchbay

TOGGLED = ("draft-page", "hybrid-loader", "kv-scale-remap")


@pytest.fixture
def on_sample(tmp_path):
    sample = build_sample(str(tmp_path))
    return lambda *args: run_patchbay("--env", sample.env, "--patches", sample.catalog, *args)


def outcomes(ran):
    return [each["outcome"] for each in ran.json["environments"][0]["verification"]]


def test_the_sample_is_labelled_and_shows_four_states(on_sample):
    status = on_sample("status", "--json").ok()
    assert "sample" in status.json["environments"][0]["vllm_version"]
    assert {patch_id: each["state"] for patch_id, each in status.patches.items()} == {
        **dict.fromkeys(TOGGLED, "pristine"),
        "fair-batches": "patched",
        "kv-cache-fix": "drifted",
        "empty-tool-args": "upstream",
        "sarvam-models": "upstream",
    }


def test_the_built_ins_toggle_and_their_probes_follow(on_sample):
    assert outcomes(on_sample("apply", *TOGGLED, "--verify", "--json").ok()) == ["passed"] * 3
    on_sample("revert", *TOGGLED).ok()
    assert outcomes(on_sample("verify", *TOGGLED, "--json")) == ["failed"] * 3


def test_audit_has_something_unexplained_to_show(on_sample):
    files = on_sample("audit", "--json").json["environments"][0]["files"]
    assert {each["path"] for each in files if not each["explained"]} >= {"vllm/envs.py", "vllm/debug_dump.py"}
