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


class MemoryImporter:
    """Imports `_target` from the sources that the link has sent, keyed by paths such as "core/errors.py"."""

    def __init__(self, sources: dict[str, bytes]) -> None:
        self._sources = {f"{PACKAGE}/{path}": source for path, source in sources.items()}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        stem = name.replace(".", "/")
        for file, is_package in ((f"{stem}/__init__.py", True), (f"{stem}.py", False)):
            if file in self._sources:
                return ModuleSpec(name, self, origin=file, is_package=is_package)  # type: ignore[arg-type]
        return None

    def get_source(self, name: str) -> str:
        return self._sources[f"{name.replace('.', '/')}.py"].decode()

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ and module.__spec__.origin
        file = module.__spec__.origin
        exec(compile(self._sources[file], file, "exec", dont_inherit=True), vars(module))


def start(packed: bytes, incoming: io.BufferedReader, pulse: float, patience: float) -> None:
    """Installs the importer, and serves until the link ends."""
    sys.meta_path.insert(0, MemoryImporter(marshal.loads(zlib.decompress(packed))))
    importlib.import_module(f"{PACKAGE}.rpc.server").RpcServer(incoming, pulse, patience).run()
