"""Teaches `maybe_remap_kv_scale_name` where DeepSeek's extra attention scales belong."""

import functools

SUFFIXES = (
    *(f"fa_{projection}.{part}" for part in ("scale", "offset") for projection in "qkv"),
    *(f"indexer.{projection}_rot" for projection in "qk"),
)


def wrap_remap(weight_utils):
    shipped = weight_utils.maybe_remap_kv_scale_name

    @functools.wraps(shipped)
    def remap(name, params_dict):
        placed = shipped(name, params_dict)
        if placed is None:  # vLLM skips a scale that it cannot place
            return None
        suffix = next(filter(placed.endswith, SUFFIXES), None)
        if suffix is None:
            return placed
        nested = placed.replace(suffix, "mla_attn.mla_attn." + suffix)
        return nested if nested in params_dict else nested.replace(".mla_attn", "")

    weight_utils.maybe_remap_kv_scale_name = remap
