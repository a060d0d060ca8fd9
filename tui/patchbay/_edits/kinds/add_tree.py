"""`add-tree`: a new folder, as one added file for each file in it."""

from __future__ import annotations

from patchbay._edits.edit import Edit, Table
from patchbay._edits.kinds.add_file import AddFile, new_path
from patchbay._target.core.install import is_bytecode, path_problem


def build(table: Table) -> list[Edit]:
    folder = new_path(table)
    edits: list[Edit] = []
    for name, content in sorted(table.tree("from").items()):
        if problem := path_problem(f"{folder}/{name}"):
            raise table.error("from", f"holds {name!r}, which {problem}")
        if not is_bytecode(name):
            edits.append(AddFile(f"{folder}/{name}", content, folder))
    if not edits:
        raise table.error("from", "names a folder with no files in it")
    return edits
