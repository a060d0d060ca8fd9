"""Rules of the source tree that import-linter does not hold."""

import ast
import graphlib
import re
import sys
from pathlib import Path

import grimp

import patchbay


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions and under TYPE_CHECKING count."""
    graph = grimp.build_graph("patchbay", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports)


# The app and the choice of a command's module; and code that runs alone, in another Python.
MAY_IMPORT_LATE = (
    "_app/",
    "__init__.py",
    "_cli/main.py",
    "_edits/hook_runtime.py",
    "_target/verify/child_script.py",
    "_target/system/subprocesses.py",
)
MAY_BE_IMPORTED_LATE = ("patchbay._ops.fetch", "patchbay._ops.port", "patchbay._edits.python.libcst_rewrites")


def imports_in_functions(path):
    functions = (ast.FunctionDef, ast.AsyncFunctionDef)
    for function in ast.walk(ast.parse(path.read_text())):
        for node in ast.walk(function) if isinstance(function, functions) else ():
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield "patchbay" if node.level else node.module


def test_only_slow_operations_and_other_peoples_packages_are_imported_inside_functions():
    root = Path(patchbay.__file__).parent
    ours = {"patchbay", *sys.stdlib_module_names} - {"tomllib"}  # It stands in for tomli.
    late = [
        (path.name, module)
        for path in root.rglob("*.py")
        if not path.relative_to(root).as_posix().startswith(MAY_IMPORT_LATE)
        for module in imports_in_functions(path)
        if module.partition(".")[0] in ours and not module.startswith(MAY_BE_IMPORTED_LATE)
    ]
    assert late == []


def test_python_is_parsed_only_under_the_lock():
    """Two threads in `ast.parse` end in a SystemError on some 3.11 releases. The hook runs alone."""
    root = Path(patchbay.__file__).parent
    parses = re.compile(r"ast\.parse\(|literal_eval\((?!parse_expression)")
    found = {
        path.relative_to(root).as_posix() for path in root.rglob("*.py") if parses.search(path.read_text())
    }
    assert found == {"_target/core/python_source.py", "_edits/hook_runtime.py"}
