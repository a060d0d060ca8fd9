"""`import-boundary`: what a package's roots can reach must not load certain modules on import."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import Union

from patchbay._edits.edit import Files, Table
from patchbay._target.core.python_source import parse_code

ImportNode = Union[ast.Import, ast.ImportFrom]


class ImportBoundary:
    def __init__(self, package: str, roots: Sequence[str], forbid: Sequence[str]) -> None:
        self.folder = package.strip("./").replace(".", "/")
        self._package = self.folder.replace("/", ".")
        self._roots = roots
        self._forbid = forbid

    def violations(self, files: Files) -> list[str]:
        """One message for each forbidden import, missing root or module that does not parse.

        `files` holds everything under `folder`. A package that is not there at all breaks no rule.
        """
        modules = {
            _module_name(path): (path, content)
            for path, content in sorted(files.items())  # a package sorts after a module of its name, and wins
            if content is not None and path.startswith(self.folder + "/") and path.endswith(".py")
        }
        roots = {root: _module_name(f"{self.folder}/{root}") for root in self._roots}
        problems = [
            (self.folder, 0, f"{self.folder} has no module {root}, which is named as a root")
            for root, name in roots.items()
            if modules and name not in modules
        ]
        pending = [parent for name in roots.values() for parent in _with_parents(name)]
        while pending:
            if (module := modules.pop(pending.pop(), None)) is None:
                continue
            path, content = module
            tree = parse_code(content)
            if isinstance(tree, SyntaxError):
                problems.append((path, 0, f"{path}:{tree.lineno or 1} does not parse: {tree.msg}"))
                continue
            for node, on_import in _imports(tree):
                names = _imported(node, path)
                pending += [parent for name in names for parent in _with_parents(name)]
                shown = {name: self._shown(node, name, path) for name in names if on_import}
                for name in dict.fromkeys(filter(None, shown.values())):
                    problems.append((path, node.lineno, f"{path}:{node.lineno} imports {name}"))
        return [message for *_, message in sorted(problems)]

    def _shown(self, node: ImportNode, name: str, path: str) -> str | None:
        """The forbidden module that importing `name` loads, as the statement calls it."""
        if self._package in _with_parents(name) and set(self._forbid) & set(_with_parents(self._package)):
            return None  # the package's own modules, where it lives inside a forbidden one
        candidates = [name] if isinstance(node, ast.Import) else [name.rpartition(".")[0], name]
        return next((module for module in candidates if set(_with_parents(module)) & set(self._forbid)), None)


def build_import_boundary(table: Table) -> ImportBoundary:
    package = table.path("package")
    lists = {key: table.texts(key) for key in ("roots", "forbid")}
    for key, names in lists.items():
        if not names or not all(
            part.isidentifier() for name in names for part in name.replace("/", ".").split(".")
        ):
            raise table.error(key, "must list at least one module, by name")
    return ImportBoundary(package, lists["roots"], lists["forbid"])


def _imports(tree: ast.Module) -> Iterator[tuple[ImportNode, bool]]:
    """Each import that can run, and whether it does so as the module is imported."""
    pending: list[tuple[ast.AST, bool]] = [(tree, True)]
    while pending:
        node, on_import = pending.pop()
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            yield node, on_import
        elif isinstance(node, ast.If) and (value := _at_run_time(node.test)) is not None:
            pending += [(child, on_import) for child in (node.body if value else node.orelse)]
        elif not isinstance(node, ast.expr):
            on_import = on_import and not isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef))
            pending += [(child, on_import) for child in ast.iter_child_nodes(node)]


def _at_run_time(test: ast.expr) -> bool | None:
    """The value of a test that TYPE_CHECKING decides."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        value = _at_run_time(test.operand)
        return None if value is None else not value
    if isinstance(test, ast.BoolOp):
        deciding = isinstance(test.op, ast.Or)
        return deciding if deciding in map(_at_run_time, test.values) else None
    name = getattr(test, "id", None) or getattr(test, "attr", None)
    return False if name == "TYPE_CHECKING" else None


def _imported(node: ImportNode, path: str) -> list[str]:
    """The absolute names that a statement imports. `from a import b` gives `a.b`, which may be no module."""
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    base = path.split("/")[: -node.level] if node.level else []
    return [".".join([*base, *filter(None, [node.module]), alias.name]) for alias in node.names]


def _module_name(path: str) -> str:
    return path.removesuffix(".py").replace("/", ".").removesuffix(".__init__")


def _with_parents(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[:count]) for count in range(1, len(parts) + 1)]
