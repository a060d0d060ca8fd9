"""`runtime-hook`: a function that is called with a module as it is imported. No file of that module changes.

Each hook is three added files of its own, so no two patches share anything:

    _patchbay_hook_NAME/__init__.py    a copy of `hook_runtime`
    _patchbay_hook_NAME/hook.py        the patch's code, which is not loaded until the hook fires
    _patchbay_hook_NAME.pth            a finder that loads the runtime when the module is asked for
"""

from __future__ import annotations

import ast
import pkgutil
import re
from copy import copy

from patchbay._edits.edit import Bound, Edit, PackageLayout, Table
from patchbay._edits.kinds.add_file import AddFile
from patchbay._edits.python.source_edit import code_of, definitions, dotted_name, statements
from patchbay._target.core.install import digest
from patchbay._target.core.python_source import STAY_FIRST

PREFIX = "_patchbay_hook_"

# All that runs at each start of that Python. Importing even a small module there costs 4 ms where no .pyc
# can be written. `site` reads the .pth files of a venv twice, hence the look at `sys.meta_path`.
_START = """\
import os, sys
class Finder:
    package = {package!a}
    def find_spec(self, name, path=None, target=None):
{stay_first}\
        if name == {module!a}:
            return __import__(self.package).find_spec({patch_id!a}, {function!a}, name, path, target)
if os.environ.get('PATCHBAY_HOOKS', '').lower() not in ('off', '0'):
    if Finder.package not in [getattr(finder, 'package', None) for finder in sys.meta_path]:
        sys.meta_path.insert(0, Finder())
        if {module!a} in sys.modules:
            __import__(Finder.package).fire({patch_id!a}, {function!a}, {module!a})
"""
_FIRST_RUNTIME_SHA256 = "74af38694c0df56567d108836cb18239d3cafadc05628452f78ee4e663ebe06a"


class Rendered(AddFile):
    """A file that Patchbay generates. What an earlier version generated for the same hook counts too."""

    def __init__(self, path: str, content: bytes, earlier_sha256: str) -> None:
        super().__init__(path, content)
        self._earlier_sha256 = earlier_sha256

    def accepts(self, content: bytes, memo: str | None) -> bool:
        return content == self.content or digest(content) in (memo, self._earlier_sha256)


class Starter(Rendered):
    """The .pth file. It also holds what `why_idle` needs to tell that the hook cannot fire."""

    function_problem: str | None = None
    module_is_absent = False

    def bind(self, layout: PackageLayout) -> Bound:
        stem = (self.hooked_module or "").replace(".", "/")
        # One at a time: each that is absent costs a search of RECORD.
        forms = (f"{stem}.py", stem, f"{stem}.abi3.so")
        if not stem.startswith("vllm/") or any(layout.existing([form]) for form in forms):
            return Bound([self], [])
        bound = copy(self)
        bound.module_is_absent = True
        return Bound([bound], [])


def build(table: Table) -> list[Edit]:
    module, function = dotted_name(table, "module"), table.text("function")
    code, key = code_of(table)
    defined = definitions(statements(table, key, code), function)
    if not defined:
        raise table.error("function", f"names {function}, which `{key}` does not define")
    unique = digest(f"{table.patch_id} {module} {function}".encode())[:6]
    package = f"{PREFIX}{re.sub('[^A-Za-z0-9]', '_', table.patch_id)[:80]}_{unique}"
    runtime = pkgutil.get_data("patchbay._edits", "hook_runtime.py")  # An Ansible role runs us from a zip.
    assert runtime is not None

    def pth_file(stay_first: str) -> bytes:
        finder = _START.format(
            package=package, patch_id=table.patch_id, module=module, function=function, stay_first=stay_first
        )
        comment = f"# A runtime patch, added by Patchbay: see {package}/"
        return f"{comment}\nimport sys; exec({finder!a}, {{}})\n".encode()

    starter = Starter(f"{package}.pth", pth_file(STAY_FIRST), digest(pth_file("")))
    starter.function_problem = _function_problem(defined[-1])
    edits: list[Edit] = [
        AddFile(f"{package}/hook.py", table.file("from") if key == "from" else code.encode()),
        Rendered(f"{package}/__init__.py", runtime, _FIRST_RUNTIME_SHA256),
        starter,
    ]
    for edit in edits:
        edit.hooked_module = module
    return edits


def _function_problem(function: ast.AST) -> str | None:
    """Says why the function cannot work as a hook; None if it can.

    This is not an error in the patch file, since a hook that is applied like this must still come off.
    """
    if not isinstance(function, (ast.FunctionDef, ast.AsyncFunctionDef)) or function.decorator_list:
        return None
    if isinstance(function, ast.AsyncFunctionDef) or any(map(_yields, function.body)):
        return f"calling {function.name} does not run its body. Write it with no async or yield."
    arguments = function.args
    positional = len(arguments.posonlyargs) + len(arguments.args)
    too_many = positional - len(arguments.defaults) > 1 or None in arguments.kw_defaults
    if too_many or not (positional or arguments.vararg):
        return f"{function.name} is called with one argument, the module. Make it take that."
    return None


def _yields(node: ast.AST) -> bool:
    if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)):
        return False
    return isinstance(node, (ast.Yield, ast.YieldFrom)) or any(map(_yields, ast.iter_child_nodes(node)))
