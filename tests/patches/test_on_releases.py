"""The built-in patches on published releases, and on a vLLM that really imports."""

import json
import shutil
import subprocess

import pytest

from tests.support.command import run_patchbay
from tests.support.releases import RELEASES, cpu_vllm, install_release
from tests.support.venvs import unified

pytestmark = pytest.mark.real

LOADER = "vllm/model_executor/model_loader/__init__.py"

ASK_GET_MODEL = """
import json
from types import SimpleNamespace
from vllm.config.load import LoadConfig
from vllm.model_executor.model_loader import DefaultModelLoader, get_model

DefaultModelLoader.load_model = lambda self, **_: self.load_config
target, draft = (SimpleNamespace(model="m", revision=None) for _ in range(2))
config = SimpleNamespace(
    model_config=target,
    load_config=LoadConfig(load_format="instanttensor"),
    speculative_config=SimpleNamespace(target_model_config=target, draft_model_config=draft),
)
target, draft = get_model(vllm_config=config), get_model(vllm_config=config, model_config=draft)
print(json.dumps([target.load_format, draft.load_format, draft.safetensors_load_strategy == "lazy"]))
"""


@pytest.fixture
def scratch(tmp_path):
    yield tmp_path / "release"
    shutil.rmtree(tmp_path / "release")


@pytest.fixture(scope="module")
def importable(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cpu")
    yield cpu_vllm(folder / "release")
    shutil.rmtree(folder)


@pytest.fixture
def release(importable):
    yield importable
    run_patchbay("--env", importable.root, "revert", "--all").ok()


def states(release):
    patches = run_patchbay("--env", release.root, "status", "--json").ok().patches
    return {patch_id: each["state"] for patch_id, each in patches.items()}


@pytest.mark.parametrize("version", ["0.18.1", "0.26.0", "0.35.0"])
def test_the_diff_on_screen_is_the_diff_that_is_written(version, scratch):
    options = ["hybrid-loader", "--json", "--env", install_release(version, scratch).root]
    shown = run_patchbay("diff", *options).ok().patches["hybrid-loader"]["diffs"]
    assert shown
    assert shown == run_patchbay("apply", "--dry-run", *options).ok().json["environments"][0]["diffs"]


@pytest.mark.parametrize("version", RELEASES)
def test_the_states_are_right_and_every_byte_comes_back(version, scratch, web, monkeypatch):
    release = install_release(version, scratch)
    web.serve("/sarvamai/sarvam-105b/raw/main/sarvam.py", "class SarvamMoEForCausalLM: ...\n")
    monkeypatch.setenv("HF_ENDPOINT", web.url)
    recent = RELEASES.index(version) >= RELEASES.index("0.18.1")
    wanted = {
        "draft-page": "inapplicable",
        "hybrid-loader": "pristine" if recent else "inapplicable",
        "kv-scale-remap": "pristine",
        "sarvam-models": "upstream" if recent else "pristine",
    }
    assert states(release) == wanted
    assert not web.seen
    shipped = release.contents()
    fitting = [patch_id for patch_id, state in wanted.items() if state == "pristine"]
    run_patchbay("--env", release.root, "apply", *fitting, "--yes").ok()
    assert len(web.seen) == (0 if recent else 1)
    # With no records, as in an image that someone else patched, is the harder way back.
    shutil.rmtree(release.site / ".patchbay")
    assert states(release) == wanted | dict.fromkeys(fitting, "patched")
    run_patchbay("--env", release.root, "revert", "--all").ok()
    run_patchbay("--env", release.root, "apply", *fitting, "--yes").ok()
    run_patchbay("--env", release.root, "revert", *fitting).ok()
    assert release.contents() == shipped


def test_the_real_get_model_follows_apply_and_undo(release):
    def loaders():
        return json.loads(subprocess.check_output([release.python, "-c", ASK_GET_MODEL]).splitlines()[-1])

    run_patchbay("--env", release.root, "apply", "hybrid-loader").ok()
    assert loaders() == ["instanttensor", "safetensors", True]
    run_patchbay("--env", release.root, "undo").ok()
    assert loaders() == ["instanttensor", "instanttensor", False]


@pytest.mark.parametrize(
    ("patch_id", "complaint"),
    [("hybrid-loader", "the draft loads with instanttensor"), ("kv-scale-remap", "maps fa_q.scale to")],
)
def test_a_probe_fails_until_its_patch_is_applied(release, patch_id, complaint):
    before = run_patchbay("--env", release.root, "verify", patch_id)
    assert before.status == 1
    assert complaint in before.out
    after = run_patchbay("--env", release.root, "apply", patch_id, "--verify").ok()
    hooks = " and saw 1 hook fire" if patch_id == "kv-scale-remap" else ""
    assert f"{patch_id}: passed. Imported 1 module{hooks}, and its probe passed." in " ".join(
        after.out.split()
    )


def test_a_diff_that_imports_a_missing_name_is_rolled_back(release, catalog):
    shipped = release.read(LOADER)
    catalog.diff("typo", unified(LOADER, shipped, shipped + "from vllm.config import NoSuchConfig\n"))
    ran = run_patchbay(
        "--env", release.root, "--patches", catalog.root, "apply", "typo", "--verify", "--force"
    )
    assert ran.status == 1
    assert "cannot import name 'NoSuchConfig'" in ran.err
    assert release.read(LOADER) == shipped


def test_a_release_without_its_dependencies_is_not_verifiable(scratch):
    release = install_release("0.35.0", scratch)
    ran = run_patchbay("--env", release.root, "apply", "hybrid-loader", "kv-scale-remap", "--verify").ok()
    assert ran.out.count(": not verifiable.") == 2
