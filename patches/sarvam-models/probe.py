"""Loads both architectures' classes through vLLM's registry, as the server would."""

import sys

from vllm.model_executor.models.registry import ModelRegistry

for architecture in ("SarvamMoEForCausalLM", "SarvamMLAForCausalLM"):
    if architecture not in ModelRegistry.models:
        sys.exit(f"{architecture} is not registered.")
    ModelRegistry.models[architecture].load_model_cls()
print("The registry loads both Sarvam architectures.")
