"""Asks a sliding-window draft layer for its KV cache spec while the target's pages are padded."""

import sys
from unittest.mock import MagicMock

from vllm.model_executor.models import qwen3_dflash

config = MagicMock()
config.cache_config.skip_page_size_padded = 4096
config.parallel_config.decode_context_parallel_size = 1
layer = MagicMock(
    sliding_window=1024,
    attn_type="decoder",
    num_kv_heads=8,
    head_size=64,
    head_size_v=64,
    kv_cache_dtype="auto",
    kv_cache_torch_dtype=None,
)
qwen3_dflash.SlidingWindowSpec = dict

padded = qwen3_dflash.DFlashAttention.get_kv_cache_spec(layer, config).get("page_size_padded")
if padded is not None:
    sys.exit(f"The draft takes over the target's padded page size, {padded}.")
print("The draft keeps its own page size.")
