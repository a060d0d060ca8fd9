"""Builds a manifest's edits and checks. Only the edit kinds in use are imported."""

from __future__ import annotations

import pkgutil
from functools import cache
from importlib import import_module

from patchbay._edits import kinds
from patchbay._edits.edit import Edit, Table
from patchbay._target.core.python_source import ImportBoundary


@cache
def kind_names() -> list[str]:
    return sorted(module.name.replace("_", "-") for module in pkgutil.iter_modules(kinds.__path__))


def build_edits(table: Table) -> list[Edit]:
    kind = table.text("kind")
    if kind not in kind_names():
        raise table.error("kind", f'is "{kind}", which is none of {", ".join(kind_names())}')
    edits: list[Edit] = import_module(f".{kind.replace('-', '_')}", kinds.__name__).build(table)
    table.refuse_unknown_keys()
    return edits


def build_import_boundary(table: Table) -> ImportBoundary:
    package = table.path("package")
    lists = {key: table.texts(key) for key in ("roots", "forbid")}
    for key, names in lists.items():
        if not names or not all(
            part.isidentifier() for name in names for part in name.replace("/", ".").split(".")
        ):
            raise table.error(key, "must list at least one module, by name")
    return ImportBoundary(package, lists["roots"], lists["forbid"])
