"""Calls one patch's function with a module, right after that module is imported.

Patchbay copies this file into an environment, where a finder from the .pth file of the same name turns to
it once that module is asked for. It needs nothing but the standard library. Set PATCHBAY_HOOKS=off to start
Python without it.
"""

from __future__ import annotations

import importlib
import sys
from typing import Any

failures: list[str] = []  # for `patchbay verify`
_searching: set[str] = set()


def find_spec(patch_id: str, function: str, name: str, path: Any, target: Any) -> Any:
    """Leaves the finding to the other finders, and wraps the loader that they choose."""
    if name in _searching:  # our own finder, asked in its turn below
        return None
    _searching.add(name)
    try:
        specs = (each.find_spec(name, path, target) for each in sys.meta_path if hasattr(each, "find_spec"))
        spec: Any = next(filter(None, specs), None)
    finally:
        _searching.remove(name)
    if spec and spec.loader is None and spec.submodule_search_locations is not None:
        from importlib.util import module_from_spec

        module_from_spec(spec)  # gives a namespace package its loader
    if spec and hasattr(spec.loader, "exec_module"):
        spec.loader = Loader(spec.loader, patch_id, function, name)
    return spec


def fire(patch_id: str, function: str, name: str, module: object = None) -> None:
    try:
        # A module may put another object in its place, and that is what its importers get.
        getattr(importlib.import_module(".hook", __name__), function)(sys.modules.get(name, module))
    except Exception as error:
        import logging

        failures.append(f"Its hook on {name} failed: {type(error).__name__}: {error}")
        logging.getLogger("patchbay").exception("patchbay: %s: %s", patch_id, failures[-1])


class Loader:
    def __init__(self, loader: Any, patch_id: str, function: str, name: str) -> None:
        self._loader = loader
        self._hook = patch_id, function, name

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def get_code(self, name: str) -> Any:
        """For `python -m`, which runs the code itself: the hooks fire just before its main block."""
        import ast

        tree = ast.parse(self._loader.get_source(name) or "", self._loader.get_filename(name))
        if not tree.body:
            return self._loader.get_code(name)
        tests = [ast.unparse(each.test) if isinstance(each, ast.If) else "" for each in tree.body]
        guards = [index for index, test in enumerate(tests) if "__name__" in test and "__main__" in test]
        place = guards[-1] if guards else len(tree.body)
        loader: Any = self
        while hasattr(loader, "_hook"):  # Each further hook on this module is a loader inside this one.
            patch_id, function, _ = loader._hook
            call = f"__import__({type(loader).__module__!a}).fire({patch_id!a}, {function!a}, __name__)"
            tree.body.insert(place, ast.parse(call).body[0])
            loader = loader._loader
        return compile(tree, self._loader.get_filename(name), "exec", dont_inherit=True)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        fire(*self._hook, module)
