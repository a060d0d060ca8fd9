"""The built-in patches, on the sample's small modules."""

import subprocess
import sys

import pytest

from patchbay._ops.demo.sample_sources import SHIPPED

LOADER = "vllm/model_executor/model_loader/__init__.py"
DFLASH = "vllm/model_executor/models/qwen3_dflash.py"
REGISTRY = "vllm/model_executor/models/registry.py"
SARVAM = "vllm/model_executor/models/sarvam.py"
PADDING = SHIPPED[DFLASH][SHIPPED[DFLASH].index("getattr(") : SHIPPED[DFLASH].index("),\n") + 2]


@pytest.fixture(autouse=True)
def shipped(venv):
    venv.ship(SHIPPED)
    return venv.contents()


def status(patchbay, patch_id):
    return patchbay("status", patch_id, "--json").ok().patches[patch_id]


def python(venv, code):
    return subprocess.run([venv.python, "-B", "-c", code], capture_output=True, text=True)


def load_format(venv, mode, role, draft, given="'instanttensor'"):
    code = f"""
import enum, os
from types import SimpleNamespace
from vllm.config import *
from vllm.model_executor.model_loader import _instanttensor_draft_load_config as choose
os.environ["INSTANTTENSOR_DRAFT_LOADER"] = {mode!r}
Format = enum.Enum("Format", {{"FAST": "InstantTensor"}})
target, draft = ModelConfig("m", "r"), ModelConfig{draft}
config = VllmConfig(target, LoadConfig({given}), None, SimpleNamespace(draft_model_config=draft))
chosen = choose(config, {role}, None)
switched = f"{{chosen.load_format}}/{{chosen.safetensors_load_strategy}}"
print("same" if chosen is config.load_config else switched)
"""
    ran = python(venv, code)
    return (ran.stdout or ran.stderr).splitlines()[-1]


def test_hybrid_loader_switches_only_the_drafts_that_its_mode_names(patchbay, venv):
    patchbay("apply", "hybrid-loader").ok()
    for *case, wanted in [
        ("auto", "draft", ("m", "r"), "safetensors/lazy"),
        (" AUTO ", "draft", ("m", "r"), "Format.FAST", "safetensors/lazy"),
        ("auto", "draft", ("m", "other"), "same"),
        ("auto", "draft", ("other", "r"), "same"),
        ("auto", "target", ("m", "r"), "same"),
        ("safetensors", "draft", ("other", "r"), "safetensors/lazy"),
        ("safetensors", "draft", ("m", "r"), "'auto'", "same"),
        ("instanttensor", "draft", ("m", "r"), "same"),
    ]:
        assert load_format(venv, *case) == wanted, case
    assert load_format(venv, "", "target", ("m", "r"), "'auto'").startswith("ValueError: INSTANTTENSOR_DRAFT")


def test_hybrid_loader_leaves_the_signs_that_the_mod_looks_for(patchbay, venv):
    patchbay("apply", "hybrid-loader").ok()
    assert venv.read(LOADER).count("# spark-vllm mod: instanttensor-hybrid-draft-loader v1\n") == 1
    assert "resolved_load_config = _instanttensor_draft_load_config(" in venv.read(LOADER)


@pytest.mark.parametrize(
    ("old", "new"),
    [('"lazy"', '"eager"'), ("get_model_loader(resolved_load_config)", "get_model_loader(None)")],
)
def test_a_tampered_hybrid_loader_is_drifted_and_can_be_forced(patchbay, venv, shipped, old, new):
    patchbay("apply", "hybrid-loader").ok()
    patched = venv.contents()
    for command, wanted in (("apply", patched), ("revert", shipped)):
        venv.edit(LOADER, old, new)
        assert status(patchbay, "hybrid-loader")["state"] == "drifted"
        patchbay(command, "hybrid-loader", "--force").ok()
        assert venv.contents() == wanted


def test_both_survive_comments_and_a_formatter(patchbay, venv):
    venv.edit(LOADER, "    if model_config is None:", "    # mine\n    if model_config is None:")
    patchbay("apply", "hybrid-loader", "draft-page").ok()
    layout = ["--isolated", "--no-cache", "--line-length=50", "--config=format.indent-style='tab'"]
    subprocess.run([sys.executable, "-m", "ruff", "format", *layout, venv.site / "vllm"], check=True)
    assert [status(patchbay, each)["state"] for each in ("hybrid-loader", "draft-page")] == ["patched"] * 2
    patchbay("revert", "--all").ok()
    assert [status(patchbay, each)["state"] for each in ("hybrid-loader", "draft-page")] == ["pristine"] * 2
    assert "# mine" in venv.read(LOADER)


def test_draft_page_takes_away_what_a_script_left_and_no_other_comment(patchbay, venv):
    commented = SHIPPED[DFLASH].replace(PADDING, PADDING + "\n                # The next argument's.")
    venv.ship({DFLASH: commented})
    venv.edit(DFLASH, PADDING, f"None,  # one\n{' ' * 20}# two\n{' ' * 20}# three\n{' ' * 16}")
    assert status(patchbay, "draft-page")["state"] == "patched"
    patchbay("revert", "draft-page").ok()
    assert venv.read(DFLASH) == commented


def test_another_value_of_the_page_size_is_drift(patchbay, venv):
    venv.edit(DFLASH, PADDING, "max(1, 2),")
    assert "page_size_padded is max(...)" in status(patchbay, "draft-page")["reason"]


def test_sarvam_models_goes_on_from_the_hub_and_passes_its_probe(patchbay, venv, web, monkeypatch):
    earlier = "".join(line for line in SHIPPED[REGISTRY].splitlines(True) if "Sarvam" not in line)
    venv.ship({path: text for path, text in SHIPPED.items() if path != SARVAM} | {REGISTRY: earlier})
    before = venv.contents()
    web.serve("/sarvamai/sarvam-105b/raw/main/sarvam.py", SHIPPED[SARVAM])
    monkeypatch.setenv("HF_ENDPOINT", web.url)
    assert "is not registered" in patchbay("verify", "sarvam-models").out
    assert "sarvam-models: passed" in patchbay("apply", "sarvam-models", "--yes", "--verify").ok().out
    patchbay("revert", "sarvam-models").ok()
    assert venv.contents() == before


@pytest.mark.parametrize("order", ["deepseek_v2, weight_utils", "weight_utils, deepseek_v2"])
def test_kv_scale_remap_reaches_both_modules_and_changes_no_file_of_vllm(patchbay, venv, shipped, order):
    patchbay("apply", "kv-scale-remap").ok()
    assert shipped.items() <= venv.contents().items()
    code = f"""
from importlib import import_module
deepseek_v2, weight_utils = "models.deepseek_v2", "model_loader.weight_utils"
for module in [import_module("vllm.model_executor." + name) for name in ({order})]:
    remap = module.maybe_remap_kv_scale_name
    print(remap("a.fa_k.scale", {{"a.mla_attn.mla_attn.fa_k.scale": 0}}))
    print(remap("a.mla_attn.fa_v.offset", {{}}), remap("a.k_scale", {{}}), remap("a.weight", {{}}))
"""
    assert python(venv, code).stdout == "a.mla_attn.mla_attn.fa_k.scale\na.fa_v.offset None a.weight\n" * 2


@pytest.mark.parametrize("state", ["pristine", "patched", "drifted"])
def test_status_does_not_load_libcst(patchbay, venv, state):
    if state == "patched":
        patchbay("apply", "hybrid-loader", "draft-page").ok()
    if state == "drifted":
        venv.edit(LOADER, "(load_config or vllm_config.load_config)", "(vllm_config.load_config)")
    assert status(patchbay, "hybrid-loader")["state"] == state
    code = (
        f"import patchbay, sys; patchbay.main(['status', '--env', {str(venv.root)!r}]); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "patchbay._edits.kinds.set_argument" in loaded
    assert "libcst" not in loaded
