"""The first code to run on a target: it makes `_target` importable from memory, then serves.

It arrives before there is a package to belong to, so it imports nothing relatively.
"""

from __future__ import annotations

import importlib
import io
import marshal
import sys
import zlib
from importlib.machinery import ModuleSpec
from types import ModuleType

PACKAGE = "patchbay_target"
BYTECODE = f"{sys.implementation.cache_tag}-{sys.version_info.releaselevel}"


class MemoryImporter:
    """Imports `_target` from the modules that the link has sent.

    Each comes as bytecode, for a Python of the sender's version, and as source for any other.
    """

    def __init__(self, modules: dict[str, bytes]) -> None:
        self.modules = modules

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, module = name.partition(".")
        is_folder = not module or any(each.startswith(f"{module}.") for each in list(self.modules))
        if package != PACKAGE or not (is_folder or module in self.modules):
            return None
        return ModuleSpec(name, self, is_package=is_folder)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__.partition(".")[2]
        if name in self.modules:
            made_by, bytecode, source = marshal.loads(self.modules[name])
            if made_by == BYTECODE:
                code = marshal.loads(zlib.decompress(bytecode))
            else:
                code = compile(zlib.decompress(source), f"{PACKAGE}/{name}.py", "exec", dont_inherit=True)
            exec(code, vars(module))


def start(
    modules: dict[str, bytes], incoming: io.BufferedReader, entry: str, pulse: float, patience: float
) -> None:
    """Installs the importer, and calls the function that serves.

    `entry` names that, as `wire.name_of` does.
    """
    sys.meta_path.insert(0, MemoryImporter(modules))
    module, _, function = entry.rpartition(".")
    getattr(importlib.import_module(f"{PACKAGE}.{module}"), function)(modules, incoming, pulse, patience)
