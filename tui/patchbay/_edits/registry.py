"""Finds an edit kind by its name, importing only the kinds in use."""

from __future__ import annotations

import os
from functools import cache
from importlib import import_module

from patchbay._edits import kinds
from patchbay._edits.edit import Edit
from patchbay._edits.manifest_table import Table


@cache
def kind_names() -> list[str]:
    files = os.listdir(kinds.__path__[0])
    return sorted(name[:-3].replace("_", "-") for name in files if name.endswith(".py") and name[0] != "_")


def build_edits(table: Table) -> list[Edit]:
    kind = table.text("kind")
    if kind not in kind_names():
        raise table.error("kind", f'is "{kind}", which is none of {", ".join(kind_names())}')
    edits: list[Edit] = import_module(f".{kind.replace('-', '_')}", kinds.__name__).build(table)
    table.refuse_unknown_keys()
    return edits
