"""The sample build's modules: a toy with the shapes that the built-in patches look for."""

PACKAGES = (
    "",
    "/config",
    "/model_executor",
    "/model_executor/models",
    "/v1",
    "/entrypoints",
    "/entrypoints/cli",
)

SHIPPED = {f"vllm{package}/__init__.py": "" for package in PACKAGES} | {
    "vllm/__init__.py": '"""A sample for trying Patchbay. It is not vLLM, and knows one answer."""\n',
    "vllm/envs.py": '''\
"""Settings that come from the environment."""

import os

ENGINE_READY_TIMEOUT = int(os.environ.get("VLLM_ENGINE_READY_TIMEOUT", "600"))
LOG_STATS_INTERVAL = 10.0
''',
    "vllm/logger.py": """\
import logging


class Logger(logging.LoggerAdapter):
    said = set()

    def info_once(self, message, *args):
        if (message, args) not in self.said:
            self.said.add((message, args))
            self.info(message, *args)


def init_logger(name):
    return Logger(logging.getLogger(name), {})
""",
    "vllm/config/__init__.py": """\
from dataclasses import dataclass, field, replace
from typing import Any

from vllm.config.load import LoadConfig

__all__ = ["LoadConfig", "ModelConfig", "VllmConfig", "replace"]


@dataclass
class ModelConfig:
    model: str
    revision: str | None = None


@dataclass
class VllmConfig:
    model_config: ModelConfig
    load_config: LoadConfig = field(default_factory=LoadConfig)
    cache_config: Any = None
    speculative_config: Any = None
""",
    "vllm/config/load.py": """\
from dataclasses import dataclass


@dataclass
class LoadConfig:
    load_format: str = "auto"
    safetensors_load_strategy: str | None = None
""",
    "vllm/model_executor/model_loader/__init__.py": '''\
"""Chooses how a model's weights are read."""

from dataclasses import dataclass

from vllm.config import LoadConfig, ModelConfig, VllmConfig
from vllm.logger import init_logger

logger = init_logger(__name__)

LOAD_FORMATS = ("auto", "instanttensor", "safetensors")


@dataclass
class SampleLoader:
    load_config: LoadConfig

    def load_model(self, vllm_config, model_config, prefix):
        return f"{prefix}{model_config.model} via {self.load_config.load_format}"


def get_model_loader(load_config: LoadConfig) -> SampleLoader:
    if load_config.load_format not in LOAD_FORMATS:
        raise ValueError(f"No loader reads {load_config.load_format}")
    return SampleLoader(load_config)


def get_model(
    *,
    vllm_config: VllmConfig,
    model_config: ModelConfig | None = None,
    prefix: str = "",
    load_config: LoadConfig | None = None,
) -> str:
    loader = get_model_loader(load_config or vllm_config.load_config)
    if model_config is None:
        model_config = vllm_config.model_config
    return loader.load_model(vllm_config, model_config, prefix)
''',
    "vllm/model_executor/model_loader/weight_utils.py": '''\
def maybe_remap_kv_scale_name(name, params_dict):
    """The parameter that a checkpoint's weight goes to, or None to skip it."""
    layer, _, leaf = name.rpartition(".")
    if leaf not in ("k_scale", "v_scale"):
        return name
    moved = f"{layer}.attn.{leaf}"
    return moved if moved in params_dict else None
''',
    "vllm/model_executor/models/deepseek_v2.py": """\
from vllm.model_executor.model_loader.weight_utils import maybe_remap_kv_scale_name


def load_weights(weights, params):
    for name, weight in weights:
        if placed := maybe_remap_kv_scale_name(name, params):
            params[placed] = weight
""",
    "vllm/model_executor/models/qwen3_dflash.py": '''\
"""The attention layer of a draft model."""

from vllm.v1.kv_cache import SlidingWindowSpec


class DFlashAttention:
    def __init__(self, head_size, sliding_window=None):
        self.head_size = head_size
        self.sliding_window = sliding_window

    def get_kv_cache_spec(self, vllm_config):
        if self.sliding_window:
            return SlidingWindowSpec(
                head_size=self.head_size,
                page_size_padded=getattr(
                    vllm_config.cache_config, "skip_page_size_padded", None
                ),
                sliding_window=self.sliding_window,
            )
        return None
''',
    "vllm/model_executor/models/sarvam.py": '''\
class SarvamMoEForCausalLM:
    """A name for the registry to find."""


class SarvamMLAForCausalLM:
    """A name for the registry to find."""
''',
    "vllm/model_executor/models/registry.py": """\
import importlib
from typing import NamedTuple

_TEXT_GENERATION_MODELS = {
    "SarvamMoEForCausalLM": ("sarvam", "SarvamMoEForCausalLM"),
    "SarvamMLAForCausalLM": ("sarvam", "SarvamMLAForCausalLM"),
}


class Registered(NamedTuple):
    module: str
    name: str

    def load_model_cls(self):
        return getattr(importlib.import_module(f".{self.module}", __package__), self.name)


class ModelRegistry:
    models = {name: Registered(*place) for name, place in _TEXT_GENERATION_MODELS.items()}
""",
    "vllm/v1/kv_cache.py": '''\
"""Sizes the KV cache."""

from dataclasses import dataclass


@dataclass
class SlidingWindowSpec:
    head_size: int
    sliding_window: int
    page_size_padded: int | None = None


def count_blocks(free_bytes, page_bytes):
    """How many pages fit in the memory that is left."""
    reserve = free_bytes // 20
    blocks = (free_bytes - reserve) // page_bytes
    if blocks < 1:
        raise MemoryError("No room for the KV cache")
    return blocks
''',
    "vllm/v1/scheduler.py": '''\
"""Picks the requests of the next step."""


def next_batch(waiting, token_budget):
    batch = []
    for request in waiting:
        if request.tokens > token_budget:
            break
        token_budget -= request.tokens
        batch.append(request)
    return batch
''',
    "vllm/model_executor/rope.py": '''\
"""Rotary position embeddings."""


def get_rope(head_size, neox=True):
    rotary_dim = head_size // 2
    style = "neox" if neox else "gptj"
    return f"{style} rope of {rotary_dim}"
''',
    "vllm/entrypoints/cli/main.py": '''\
"""`vllm serve`, on a free port of this machine's loopback."""

import json
import os
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

from vllm.model_executor.rope import get_rope

SHARDS = 4


def log(message):
    print(f"(APIServer pid={os.getpid()}) INFO {message}", flush=True)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply({"data": [{"id": "sample"}]})

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.reply({"choices": [{"text": " Paris."}]})

    def reply(self, body):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


def main():
    log(f"Building the model with {get_rope(128)}")
    for shard in range(1, SHARDS + 1):
        log(f"Loading weights: shard {shard} of {SHARDS}")
        time.sleep(0.8)
    server = HTTPServer(("127.0.0.1", 0), Handler)
    log("Application startup complete.")
    server.serve_forever()
''',
    "vllm/entrypoints/tool_parser.py": '''\
"""Reads tool calls out of a model's answer."""

import json


def parse_arguments(text):
    text = text.strip()
    if not text:
        return {}
    return json.loads(text)
''',
}
