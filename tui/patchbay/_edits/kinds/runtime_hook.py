"""`runtime-hook`: a function that is called with a module as it is imported. No file of that module changes.

Each hook is three added files of its own, so no two patches share anything:

    _patchbay_hook_NAME/__init__.py    a copy of `hook_runtime`
    _patchbay_hook_NAME/hook.py        the patch's code, which is not loaded until the hook fires
    _patchbay_hook_NAME.pth            a finder that loads the runtime when the module is asked for
"""

from __future__ import annotations

import os
import re

from patchbay._edits.edit import Bound, Edit, PackageLayout
from patchbay._edits.kinds.add_file import AddFile
from patchbay._edits.manifest_table import Table
from patchbay._edits.python.source_edit import code_of, definitions, dotted_name, statements
from patchbay._target.core.install import digest

PREFIX = "_patchbay_hook_"

# All that runs at each start of that Python. Importing even a small module there costs 4 ms where no .pyc
# can be written. `site` reads the .pth files of a venv twice, hence the look at `sys.meta_path`.
_START = """\
import os, sys
class Finder:
    package = {package!a}
    def find_spec(self, name, path=None, target=None):
        if name == {module!a}:
            return __import__(self.package).find_spec({patch_id!a}, {function!a}, name, path, target)
if os.environ.get('PATCHBAY_HOOKS', '').lower() not in ('off', '0'):
    if Finder.package not in [getattr(finder, 'package', None) for finder in sys.meta_path]:
        sys.meta_path.insert(0, Finder())
        if {module!a} in sys.modules:
            __import__(Finder.package).fire({patch_id!a}, {function!a}, {module!a})
"""


class Rendered(AddFile):
    """Ours and not the patch's: what an earlier Patchbay wrote here is as good as what this one would."""

    def accepts(self, content: bytes, memo: str | None) -> bool:
        return content == self.content or digest(content) == memo


class Starter(Rendered):
    def bind(self, layout: PackageLayout) -> Bound:
        """A note and no refusal, since another patch may add the module."""
        stem = (self.hooked_module or "").replace(".", "/")
        # One at a time: each that is absent costs a search of RECORD.
        forms = (f"{stem}.py", stem, f"{stem}.abi3.so")
        if stem.startswith("vllm/") and not any(layout.existing([form]) for form in forms):
            return Bound([self], [f"This build has no module {self.hooked_module} for its hook to fire on."])
        return Bound([self], [])


def build(table: Table) -> list[Edit]:
    module, function = dotted_name(table, "module"), table.text("function")
    code, key = code_of(table)
    if not definitions(statements(table, key, code), function):
        raise table.error("function", f"names {function}, which `{key}` does not define")
    unique = digest(f"{table.patch_id} {module} {function}".encode())[:6]
    package = f"{PREFIX}{re.sub('[^A-Za-z0-9]', '_', table.patch_id)[:80]}_{unique}"
    with open(os.path.join(os.path.dirname(os.path.dirname(__file__)), "hook_runtime.py"), "rb") as file:
        runtime = file.read()
    finder = _START.format(package=package, patch_id=table.patch_id, module=module, function=function)
    start = f"# A runtime patch, added by Patchbay: see {package}/\nimport sys; exec({finder!a}, {{}})\n"
    edits: list[Edit] = [
        AddFile(f"{package}/hook.py", table.file("from") if key == "from" else code.encode()),
        Rendered(f"{package}/__init__.py", runtime),
        Starter(f"{package}.pth", start.encode()),
    ]
    for edit in edits:
        edit.hooked_module = module
    return edits
