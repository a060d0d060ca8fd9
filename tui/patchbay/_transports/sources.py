"""The source of the `_target` modules, for a link to send and an export to carry.

A module is named from inside `_target`, as in "core.errors".
"""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterable
from importlib.machinery import SourceFileLoader

from patchbay import _target

# Parsing every module with `ast` would double the time that a connection takes to start.
_RELATIVE_IMPORT = re.compile(r"^ *from (\.+)([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def file_name(module: str) -> str:
    return module.replace(".", "/") + ".py"


def loader(module: str) -> SourceFileLoader:
    return SourceFileLoader(module, os.path.join(_target.__path__[0], file_name(module)))


def source(module: str) -> bytes:
    return loader(module).get_data(loader(module).path)


def with_imports(modules: Iterable[str]) -> set[str]:
    """`modules`, and all that they may import."""
    found: set[str] = set()
    waiting = list(modules)
    while waiting:
        module = waiting.pop()
        if module not in found:
            found.add(module)
            waiting += _imported_by(module)
    return found


@functools.cache
def _imported_by(module: str) -> list[str]:
    candidates = []
    for dots, named, imported in _RELATIVE_IMPORT.findall(source(module).decode()):
        origin = [*module.split(".")[: -len(dots)], *filter(None, [named])]
        candidates += [origin, *([*origin, name] for name in re.findall(r"\w+", imported))]
    return [name for name in map(".".join, candidates) if os.path.isfile(loader(name).path)]
