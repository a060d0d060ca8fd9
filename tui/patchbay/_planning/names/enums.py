"""The members of a file's enums, with their values where the source alone gives them."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Container, Iterator

_MAX_BITS = 128
_OPERATORS: dict[type[ast.operator], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.BitOr: operator.or_,
}


def is_enum(node: ast.ClassDef, own_enums: Container[str] = ()) -> bool:
    return any(name.endswith(("Enum", "Flag")) or name in own_enums for name in map(ast.unparse, node.bases))


def members_of(node: ast.ClassDef) -> Iterator[tuple[int, str, ast.expr]]:
    """Yields each enum member's line, name and value. Arithmetic and `auto()` are worked out."""
    bases = {name.rpartition(".")[2] for name in map(ast.unparse, node.bases)}
    counts_up = bases <= {"Enum", "IntEnum", "int"}  # Other classes have their own `auto()`.
    highest: int | None = 0
    for each in node.body:
        if isinstance(each, ast.FunctionDef) and each.name == "_generate_next_value_":
            counts_up = False
        if not isinstance(each, (ast.Assign, ast.AnnAssign)) or each.value is None:
            continue
        target = each.targets[0] if isinstance(each, ast.Assign) else each.target
        if not isinstance(target, ast.Name) or target.id.startswith("_"):
            continue
        number = _number(each.value)
        if counts_up and highest is not None and ast.unparse(each.value).endswith("auto()"):
            number = highest + 1
        highest = None if number is None or highest is None else max(highest, number)
        yield each.lineno, target.id, each.value if number is None else ast.Constant(number)


def _number(node: ast.expr) -> int | None:
    if isinstance(node, ast.Constant):
        return node.value if type(node.value) is int and node.value.bit_length() <= _MAX_BITS else None
    if not isinstance(node, ast.BinOp) or type(node.op) not in _OPERATORS:
        return None
    left, right = _number(node.left), _number(node.right)
    if left is None or right is None:
        return None
    if isinstance(node.op, (ast.Pow, ast.LShift)) and not 0 <= right <= _MAX_BITS:
        return None
    return _number(ast.Constant(_OPERATORS[type(node.op)](left, right)))
