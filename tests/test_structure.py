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


def test_no_class_name_means_two_things():
    names = Counter(
        node.name
        for path in Path(patchbay.__file__).parent.rglob("*.py")
        for node in ast.parse(path.read_text()).body
        if isinstance(node, ast.ClassDef)
    )
    assert [name for name, uses in names.items() if uses > 1] == []
