"""What one file's syntax tree shows by itself: undefined names, and things that are given twice."""

from __future__ import annotations

import ast
from collections.abc import Container, Iterable, Iterator

from patchbay._planning.names.enums import is_enum, members_of
from patchbay._planning.names.typing_only import run_time_uses
from patchbay._target.core.named_tuple import NamedTuple


class NameProblem(NamedTuple):
    path: str
    line: int
    kind: str  # "undefined", "import" or "repeated"
    name: str
    text: str
    for_typing: bool = False  # it cannot fail at run time

    def __str__(self) -> str:
        return f"{self.path}:{self.line}: {self.text}"


def problems_in(path: str, tree: ast.Module) -> list[NameProblem]:
    enums: set[str] = set()
    for each in tree.body:
        if isinstance(each, ast.ClassDef) and is_enum(each, enums):
            enums.add(each.name)
    unseen = [
        NameProblem(path, use.lineno, "undefined", use.id, f"{use.id} is defined only under TYPE_CHECKING")
        for use in run_time_uses(tree)
    ]
    repeats = [
        NameProblem(path, line, "repeated", name, f"the {what} {name} is given twice{where}")
        for node in _nodes_with_lists(tree)
        for what, where, given in _lists_in(node, enums)
        for line, name in _repeats(given)
    ]
    return sorted([*repeats, *unseen, *_undefined(path, tree)])


def _undefined(path: str, tree: ast.Module) -> Iterator[NameProblem]:
    from pyflakes import checker, messages

    try:
        found = checker.Checker(tree, path).messages
    except RecursionError:
        return
    for each in found:
        if isinstance(each, (messages.UndefinedName, messages.UndefinedExport, messages.UndefinedLocal)):
            name = str(each.message_args[0])
            how = (
                "is used before it is set" if isinstance(each, messages.UndefinedLocal) else "is not defined"
            )
            yield NameProblem(path, each.lineno, "undefined", name, f"{name} {how}")


def _nodes_with_lists(tree: ast.Module) -> Iterator[ast.AST]:
    """Yields every call, parameter list, dictionary and class in the tree.

    Quicker than `ast.walk`, which goes through three generators for each node.
    """
    waiting: list[object] = [tree]
    while waiting:
        node = waiting.pop()
        if isinstance(node, list):
            waiting += node
        elif isinstance(node, ast.AST) and not isinstance(node, (ast.Name, ast.Constant)):
            if isinstance(node, (ast.Call, ast.arguments, ast.Dict, ast.ClassDef)):
                yield node
            waiting += [getattr(node, name, None) for name in node._fields]


def _lists_in(node: ast.AST, enums: Container[str]) -> Iterator[tuple[str, str, list[tuple[int, str]]]]:
    """Yields each list in the node that should hold no repeat, such as keywords or dictionary keys.

    Each comes as what the items are, where they are, and each item's line and text.
    """
    if isinstance(node, ast.Call):
        yield "keyword", "", [(each.lineno, each.arg) for each in node.keywords if each.arg]
    elif isinstance(node, ast.arguments):
        yield (
            "parameter",
            "",
            [(each.lineno, each.arg) for each in node.posonlyargs + node.args + node.kwonlyargs],
        )
    elif isinstance(node, ast.Dict):
        keys = [key for key in node.keys if isinstance(key, (ast.Name, ast.Attribute)) or _is_literal(key)]
        yield "dictionary key", "", [(key.lineno, ast.unparse(key)) for key in keys if key]
    elif isinstance(node, ast.ClassDef) and is_enum(node, enums):
        members = list(members_of(node))
        where = f" in {node.name}"
        yield "enum member", where, [(line, name) for line, name, _ in members]
        yield (
            "enum value",
            where,
            [(line, ast.unparse(value)) for line, _, value in members if _is_literal(value)],
        )


def _is_literal(node: ast.expr | None) -> bool:
    if isinstance(node, ast.Tuple):
        return all(map(_is_literal, node.elts))
    if isinstance(node, ast.BinOp):
        return _is_literal(node.left) and _is_literal(node.right)
    return _is_literal(node.operand) if isinstance(node, ast.UnaryOp) else isinstance(node, ast.Constant)


def _repeats(given: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    seen = set()
    for line, name in given:
        if name in seen:
            yield line, name
        seen.add(name)
