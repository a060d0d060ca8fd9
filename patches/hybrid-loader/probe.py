"""Asks the real `get_model` for a target and for drafts, and sees which loader each would get."""

import os
import sys
from types import SimpleNamespace

from vllm.config.load import LoadConfig
from vllm.model_executor import model_loader


def loader_for(policy, role, draft_checkpoint):
    os.environ["INSTANTTENSOR_DRAFT_LOADER"] = policy
    models = {
        "target": SimpleNamespace(model="target", revision=None),
        "draft": SimpleNamespace(model=draft_checkpoint, revision=None),
    }
    config = SimpleNamespace(
        model_config=models["target"],
        load_config=LoadConfig(load_format="instanttensor"),
        speculative_config=SimpleNamespace(
            target_model_config=models["target"], draft_model_config=models["draft"]
        ),
    )
    chosen = model_loader.get_model(vllm_config=config, model_config=models[role])
    if chosen.load_format == "safetensors":
        return f"safetensors/{chosen.safetensors_load_strategy}"
    return chosen.load_format


# No weights are read: "loading" a model gives back the config that its loader was made with.
model_loader.get_model_loader = lambda load_config: SimpleNamespace(load_model=lambda *_, **__: load_config)

for policy, role, draft_checkpoint, wanted in [
    ("auto", "draft", "target", "safetensors/lazy"),
    ("auto", "target", "target", "instanttensor"),
    ("auto", "draft", "other", "instanttensor"),
    ("safetensors", "draft", "other", "safetensors/lazy"),
    ("instanttensor", "draft", "target", "instanttensor"),
]:
    if (got := loader_for(policy, role, draft_checkpoint)) != wanted:
        sys.exit(f"In mode {policy}, the {role} loads with {got}, not {wanted}.")
print("The draft loads with safetensors/lazy, and the target with instanttensor.")
