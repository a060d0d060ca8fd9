"""Builds a manifest's edits. Only the edit kinds in use are imported."""

from __future__ import annotations

import pkgutil
from importlib import import_module
from importlib.util import find_spec

from patchbay._edits import kinds
from patchbay._edits.edit import Edit, Table


def kind_names() -> list[str]:
    return sorted(module.name.replace("_", "-") for module in pkgutil.iter_modules(kinds.__path__))


def build_edits(table: Table) -> list[Edit]:
    kind = table.text("kind")
    module = f"{kinds.__name__}.{kind.replace('-', '_')}"
    if not kind.replace("-", "").isalnum() or kind.startswith("-") or not find_spec(module):
        raise table.error("kind", f'is "{kind}", which is none of {", ".join(kind_names())}')
    edits: list[Edit] = import_module(module).build(table)
    table.refuse_unknown_keys()
    return edits
