"""Reads an `import-boundary` check from a patch's manifest."""

from __future__ import annotations

from patchbay._edits.manifest_table import Table
from patchbay._target.core.import_boundary import ImportBoundary as ImportBoundary


def build(table: Table) -> ImportBoundary:
    package = table.path("package")
    lists = {key: table.texts(key) for key in ("roots", "forbid")}
    for key, names in lists.items():
        if not names or not all(
            part.isidentifier() for name in names for part in name.replace("/", ".").split(".")
        ):
            raise table.error(key, "must list at least one module, by name")
    return ImportBoundary(package, lists["roots"], lists["forbid"])
