"""The first code to run on a target: it makes the writer importable from memory, then serves.

It arrives before there is a package to belong to, so it imports nothing relatively.
"""

from __future__ import annotations

import importlib
import io
import marshal
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

PACKAGE = "patchbay_writer"


class MemoryImporter:
    """Each module is marshalled source or code, and is compiled only if it is imported."""

    def __init__(self, modules: dict[str, bytes]) -> None:
        self.modules = modules

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, module = name.partition(".")
        if package != PACKAGE or (module and module not in self.modules):
            return None
        return ModuleSpec(name, self, is_package=not module)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__.partition(".")[2]
        if name:
            code = marshal.loads(self.modules[name])
            if isinstance(code, bytes):
                code = compile(code, f"{PACKAGE}/{name}.py", "exec", dont_inherit=True)
            exec(code, vars(module))


def start(modules: dict[str, bytes], incoming: io.BufferedReader, pulse: float, patience: float) -> None:
    sys.meta_path.insert(0, MemoryImporter(modules))
    importlib.import_module(f"{PACKAGE}.serve").Server(modules, incoming, pulse, patience).run()
