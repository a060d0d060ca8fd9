"""Teaches `maybe_remap_kv_scale_name` where DeepSeek's extra attention scales belong."""

import functools
import importlib

SUFFIXES = (
    *(f"fa_{projection}.{part}" for part in ("scale", "offset") for projection in "qkv"),
    *(f"indexer.{projection}_rot" for projection in "qk"),
)


def wrap_remap(deepseek_v2):
    weight_utils = importlib.import_module("vllm.model_executor.model_loader.weight_utils")
    # After a reload, what deepseek_v2 imported from weight_utils is our own wrapper.
    current = deepseek_v2.maybe_remap_kv_scale_name
    shipped = getattr(current, "without_extra_scales", current)

    @functools.wraps(shipped)
    def remap(name, params_dict):
        placed = shipped(name, params_dict)
        if placed is None:  # vLLM skips a scale that it cannot place
            return None
        suffix = next((each for each in SUFFIXES if placed.endswith(each)), None)
        if suffix is None:
            return placed
        nested = placed.replace(suffix, "mla_attn.mla_attn." + suffix)
        return nested if nested in params_dict else nested.replace(".mla_attn", "")

    remap.without_extra_scales = shipped
    deepseek_v2.maybe_remap_kv_scale_name = weight_utils.maybe_remap_kv_scale_name = remap
