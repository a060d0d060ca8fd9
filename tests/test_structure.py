"""Rules of the source tree that import-linter does not hold."""

import ast
import graphlib
from collections import Counter
from pathlib import Path

import grimp

import patchbay


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions and under TYPE_CHECKING count."""
    graph = grimp.build_graph("patchbay", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports)


def type_names(source):
    """Of the classes and the aliases, private or not."""
    for node in ast.parse(source).body:
        if isinstance(node, ast.ClassDef):
            yield node.name.lstrip("_")
        elif isinstance(node, ast.Assign) and not isinstance(node.value, ast.Call):
            names = (ast.unparse(target).lstrip("_") for target in node.targets)
            yield from (name for name in names if name[:1].isupper() and not name.isupper())


def test_no_type_name_means_two_things():
    sources = (path.read_text() for path in Path(patchbay.__file__).parent.rglob("*.py"))
    names = Counter(name for source in sources for name in type_names(source))
    assert [name for name, uses in names.items() if uses > 1] == []
