"""`runtime-hook`: a function that is called with a module as it is imported. No file of that module changes.

Each hook is three added files of its own, so no two patches share anything:

    _patchbay_hook_NAME/__init__.py    a copy of `hook_runtime`
    _patchbay_hook_NAME/hook.py        the patch's code, which is not loaded until the hook fires
    _patchbay_hook_NAME.pth            starts the runtime
"""

from __future__ import annotations

import os
import re

from ..._writer.install import digest
from ..edit import Edit
from ..source_edit import code_of, definitions, dotted_name, statements
from ..table import Table
from .add_file import AddFile

PREFIX = "_patchbay_hook_"


class Rendered(AddFile):
    """Ours and not the patch's: what an earlier Patchbay wrote here is as good as what this one would."""

    def accepts(self, content: bytes, memo: str | None) -> bool:
        return content == self.content or digest(content) == memo


def build(table: Table) -> list[Edit]:
    module, function = dotted_name(table, "module"), table.text("function")
    code, key = code_of(table)
    if not definitions(statements(table, key, code), function):
        raise table.error("function", f"names {function}, which `{key}` does not define")
    unique = digest(f"{table.patch_id} {module} {function}".encode())[:6]
    package = f"{PREFIX}{re.sub('[^A-Za-z0-9]', '_', table.patch_id)[:80]}_{unique}"
    with open(os.path.join(os.path.dirname(os.path.dirname(__file__)), "hook_runtime.py"), "rb") as file:
        runtime = file.read()
    start = f"import {package}; {package}.install({table.patch_id!a}, {module!a}, {function!a})\n"
    edits: list[Edit] = [
        Rendered(f"{package}/__init__.py", runtime),
        AddFile(f"{package}/hook.py", table.file("from") if key == "from" else code.encode()),
        Rendered(f"{package}.pth", start.encode()),
    ]
    for edit in edits:
        edit.hooked_module = module
    return edits
