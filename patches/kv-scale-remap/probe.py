"""Remaps each of the eight names through both modules, imported the way that vLLM's registry does it."""

import importlib
import sys

LAYER = "model.layers.0.self_attn"
SUFFIXES = [f"fa_{projection}.{part}" for projection in "qkv" for part in ("scale", "offset")]
SUFFIXES += ["indexer.q_rot", "indexer.k_rot"]

for module_name in ("models.deepseek_v2", "model_loader.weight_utils"):
    remap = importlib.import_module(f"vllm.model_executor.{module_name}").maybe_remap_kv_scale_name
    for suffix in SUFFIXES:
        wanted = f"{LAYER}.mla_attn.mla_attn.{suffix}"
        if (got := remap(f"{LAYER}.{suffix}", {wanted: None})) != wanted:
            sys.exit(f"{module_name} maps {suffix} to {got}, not to {wanted}.")
    if (got := remap(f"{LAYER}.k_scale", {})) is not None:
        sys.exit(f"{module_name} maps a scale that has no parameter to {got}, not to None.")
print("Both modules place all eight names, and skip a scale that has no parameter.")
