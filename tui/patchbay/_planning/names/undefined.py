"""Finds the names that a file reads and does not define, or defines too late."""

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Callable, Container, Iterator
from typing import NamedTuple

from patchbay._planning.names.modules import (
    FUNCTIONS,
    IMPORTS,
    blocks_of,
    bound_by,
    bound_name,
    catches,
    names_of,
    sure_to_run,
    typing_only,
)
from patchbay._target.core.python_source import global_reads

# What Python gives every module or class, and the built-in names of its later versions.
_ALWAYS_THERE = {
    *dir(builtins),
    *("__file__", "__path__", "__cached__", "__builtins__", "__annotations__"),
    *("__class__", "__module__", "__qualname__", "__conditional_annotations__"),
    *("aiter", "anext", "EncodingWarning", "ExceptionGroup", "BaseExceptionGroup", "PythonFinalizationError"),
}
_MAKES_NAMES = re.compile(
    rb"(?:globals|vars|locals)\(\)(?:\.update|\.setdefault|\[.*\] *=[^=])|(?<![.\w])exec\("
)
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_SCOPES = (*FUNCTIONS, ast.Lambda, ast.ClassDef, *COMPREHENSIONS)
_CONDITIONAL = (ast.IfExp, ast.BoolOp, ast.Lambda, *COMPREHENSIONS)


class BadRead(NamedTuple):
    line: int
    name: str
    how: str  # completes a sentence about the name
    at_import: bool  # importing the module is sure to reach it


def bad_reads(source: bytes, tree: ast.Module, is_edited: Callable[[int, int], bool]) -> list[BadRead]:
    """The reads that raise NameError when they are reached. Only edited functions are searched for order."""
    if _MAKES_NAMES.search(source):
        return []
    defined = names_of(tree)
    found = []
    if "*" not in defined:
        undefined = global_reads(source, besides=defined | _ALWAYS_THERE)
        for_typing = names_of(tree, for_typing=True) if undefined else ()
        for read in reads_of(tree, undefined):
            how = "is defined only under TYPE_CHECKING" if read.id in for_typing else "is not defined"
            found.append((read, how))
    scopes, is_lazy = _edited_functions(tree, is_edited), _is_lazy(tree)
    for scope in (*scopes, tree) if "*" not in defined else scopes:
        found += [(read, "is used before it is set") for read in _early_reads(scope, is_lazy)]
    sure = set(evaluated_at_import(tree)) if found else set()
    return [BadRead(read.lineno, read.id, how, read in sure) for read, how in found]


def reads_of(tree: ast.Module, names: Container[str]) -> Iterator[ast.Name]:
    """Yields each place where running code looks one of these names up in the module."""
    is_lazy = _is_lazy(tree)
    waiting: list[tuple[ast.AST, tuple[ast.AST, ...]]] = [(tree, ())] if names else []
    while waiting:
        node, around = waiting.pop()
        if isinstance(node, ast.Name):
            # A class's own names are hidden from its methods.
            visible = [
                scope for scope in around if scope is around[-1] or not isinstance(scope, ast.ClassDef)
            ]
            if node.id in names and not any(node.id in _names_of_scope(scope) for scope in visible):
                yield node
            continue
        children = _running_children(node, is_lazy, bool(around) and isinstance(around[-1], FUNCTIONS))
        if isinstance(node, _SCOPES):
            outside = _evaluated_outside(node)
            waiting += [(child, around if child in outside else (*around, node)) for child in children]
        else:
            waiting += [(child, around) for child in children]


def _is_lazy(tree: ast.Module) -> bool:
    """Whether annotations are left unevaluated."""
    imports = (node for node in tree.body if isinstance(node, ast.ImportFrom) and node.module == "__future__")
    return any(alias.name == "annotations" for node in imports for alias in node.names)


def _running_children(node: ast.AST, is_lazy: bool, in_function: bool) -> list[ast.AST]:
    """A node's children, less those that never run and those whose NameError is caught."""
    if isinstance(node, ast.expr):
        return list(ast.iter_child_nodes(node))
    if type(node).__name__ == "TypeAlias":  # Its value is evaluated only on demand.
        return [node.name]  # type: ignore[attr-defined]
    skipped: list[object] = [*typing_only(node)]
    if is_lazy or (isinstance(node, ast.AnnAssign) and in_function):
        skipped += [getattr(node, "annotation", None), getattr(node, "returns", None)]
    if isinstance(node, (ast.Try, ast.With)) and catches(node, {"NameError", "UnboundLocalError"}):
        skipped += node.body
    children = list(ast.iter_child_nodes(node))
    return [child for child in children if child not in skipped] if skipped else children


def _evaluated_outside(scope: ast.AST) -> list[ast.AST]:
    return [*getattr(scope, "decorator_list", ()), *getattr(scope, "bases", ())]


def _names_of_scope(scope: ast.AST) -> Container[str | None]:
    type_parameters = {parameter.name for parameter in getattr(scope, "type_params", ())}
    if isinstance(scope, ast.ClassDef):
        return names_of(ast.Module(scope.body, [])) | type_parameters
    return bound_by(scope) | type_parameters


def _edited_functions(node: ast.AST, is_edited: Callable[[int, int], bool]) -> list[ast.AST]:
    found: list[ast.AST] = []
    for child in blocks_of(node):
        if isinstance(child, ast.stmt) and is_edited(child.lineno, child.end_lineno or child.lineno):
            if isinstance(child, FUNCTIONS):
                found.append(child)
            found += _edited_functions(child, is_edited)
    return found


def _early_reads(scope: ast.AST, is_lazy: bool) -> list[ast.Name]:
    """The reads of a scope's own names that come before every statement that sets them, outside any loop."""
    is_module = isinstance(scope, ast.Module)
    first_set: dict[str, int] = {}
    reads: list[tuple[ast.Name, int]] = []  # each with the last line that can run before it
    waiting: list[tuple[ast.AST, int]] = [(statement, 0) for statement in getattr(scope, "body", ())]
    while waiting:
        node, loop_end = waiting.pop()
        while isinstance(node, ast.Attribute):
            node = node.value
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            reads.append((node, max(node.lineno, loop_end)))
            continue
        # An alias has no line before Python 3.10, so its statement stands for it.
        for name in filter(None, map(bound_name, node.names if isinstance(node, IMPORTS) else [node])):
            line = node.lineno  # type: ignore[attr-defined]
            first_set[name] = min(line, first_set.get(name, line))
        if isinstance(node, (ast.Name, ast.Constant, *IMPORTS)):
            continue
        if isinstance(node, _SCOPES):
            waiting += [(child, loop_end) for child in _evaluated_outside(node)]
            continue
        # In these, a later line can run first.
        if isinstance(node, (*_LOOPS, ast.IfExp)) or hasattr(node, "handlers"):
            loop_end = max(loop_end, getattr(node, "end_lineno", 0))
        waiting += [(child, loop_end) for child in _running_children(node, is_lazy, not is_module)]
    given = _ALWAYS_THERE if is_module else bound_by(scope.args)  # type: ignore[attr-defined]
    early = [read for read, reach in reads if first_set.get(read.id, 0) > reach and read.id not in given]
    shared = _set_from_elsewhere(scope) if early else ()
    return [read for read in early if read.id not in shared]


def _set_from_elsewhere(scope: ast.AST) -> set[str]:
    names: set[str] = set()
    for node in ast.walk(scope):
        if isinstance(node, (ast.Global, ast.Nonlocal)):
            names.update(node.names)
        elif isinstance(node, ast.NamedExpr):
            names.add(node.target.id)
    return names


def evaluated_at_import(tree: ast.Module) -> Iterator[ast.AST]:
    """Yields the expressions that every import of the module evaluates."""
    waiting = [part for statement in sure_to_run(tree) for part in _own_parts(statement)]
    while waiting:
        node = waiting.pop()
        yield node
        if not isinstance(node, _CONDITIONAL):
            waiting += ast.iter_child_nodes(node)


def _own_parts(statement: ast.stmt) -> list[ast.AST]:
    if isinstance(statement, ast.Assert):
        return [statement.test]
    parts = ast.iter_child_nodes(statement)
    return [part for part in parts if isinstance(part, (ast.expr, ast.arguments, ast.keyword, ast.withitem))]
