"""Finds the modules of a repository that a new patch uses, and that no patch brings."""

from __future__ import annotations

import ast
import os
import re
import sys
from collections.abc import Collection, Iterator

from patchbay._ops.adopt.counterparts import Counterparts, imports_of, is_module
from patchbay._planning.names.modules import MODEL_REGISTRY
from patchbay._target.core.python_source import tree_of
from patchbay._target.core.requests import Change
from patchbay._target.system.files import bytes_or_empty


def needed_modules(
    change: Change, modules: Collection[str], supplied: Collection[str], known: Counterparts
) -> Iterator[tuple[str, str | None]]:
    """Each of `modules` that the change begins to use, with its place if the use tells that."""
    if not change.path.endswith(".py"):
        return
    folder = os.path.dirname(change.path)
    before, after = change.before or b"", change.after or b""
    imports = imports_of(after, folder) - imports_of(before, folder)
    strings = _names_in_strings(after) - _names_in_strings(before)
    words = {word for name in imports | strings for word in name.split(".")}

    def is_there(stem: str) -> bool:
        paths = [f"{stem}.py", f"{stem}/__init__.py"]
        return any(path in supplied for path in paths) or known.has_any([stem, *paths])

    for module in modules:
        own = module.removesuffix(".py").removesuffix("/__init__")
        word = os.path.basename(own)
        if word not in words:
            continue
        for name in sorted(imports | strings):
            parts = name.split(".")
            if word not in parts or parts[0] in sys.stdlib_module_names:
                continue
            stem = "/".join(parts[: parts.index(word) + 1])
            if name in imports or name != word:
                if (parts[0] == "vllm" or own.endswith(f"/{stem}")) and not is_there(stem):
                    yield module, stem + module.removeprefix(own)
            # A bare word in a string, as in vLLM's registries, which mostly mean the module beside them.
            elif not is_there(f"{folder}/{word}") and not is_there(word):
                content = bytes_or_empty(module)
                is_supplied = any(path.endswith(f"/{word}.py") for path in supplied)
                if is_module(content) and not is_supplied and not known.other_package(module, content):
                    yield module, f"{folder}/{word}.py" if change.path == MODEL_REGISTRY else None


def _names_in_strings(code: bytes) -> set[str]:
    """The strings that could name a module: "a", "a.b.Class", and "a.b" of "a.b:Class"."""
    tree = tree_of(code)
    return {
        found[1]
        for node in (ast.walk(tree) if tree else ())
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
        if (found := re.fullmatch(r"\.?(\w+(?:\.\w+)*)(?::\w+)?", node.value))
    }
