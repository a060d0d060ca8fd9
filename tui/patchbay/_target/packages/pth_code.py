"""The folders that the code in a `.pth` file adds to sys.path. The code is read, and never run."""

from __future__ import annotations

import ast
import os
from collections.abc import Callable

_ADDERS = ("sys.path.insert", "sys.path.append", "site.addsitedir")
_PATH_FUNCTIONS: dict[str, Callable[..., str]] = {
    "join": os.path.join,
    "Path": os.path.join,
    "joinpath": os.path.join,
    "dirname": os.path.dirname,
    **dict.fromkeys(("abspath", "realpath", "normpath", "resolve", "str", "fspath"), os.path.normpath),
}


def added_folders(line: str, site: str) -> list[tuple[str, bool]]:
    """Each folder that exists, and whether it goes ahead of the site folder."""
    try:
        statements = ast.parse(line).body
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        return []
    known = {"sitedir": site}  # a variable of site.py that such lines can see
    found = []
    for statement in statements:
        if isinstance(statement, ast.Assign) and (value := _path_or_none(statement.value, site, known)):
            known.update({target.id: value for target in statement.targets if isinstance(target, ast.Name)})
        for call in ast.walk(statement):
            if isinstance(call, ast.Call) and call.args and _dotted(call.func) in _ADDERS:
                folder = _path_or_none(call.args[-1], site, known)
                if folder and os.path.isabs(folder) and os.path.isdir(folder):
                    found.append((os.path.realpath(folder), _dotted(call.func) == "sys.path.insert"))
    return found


def _path_or_none(node: ast.expr, site: str, known: dict[str, str]) -> str | None:
    try:
        return _path(node, site, known)
    except (LookupError, TypeError, RecursionError):
        return None


def _path(node: ast.expr, site: str, known: dict[str, str]) -> str:
    """Raises LookupError for an expression that would have to be run."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return node.value
    if isinstance(node, ast.Name):
        return known[node.id]
    if isinstance(node, ast.BinOp) and isinstance(node.op, (ast.Add, ast.Div)):
        left, right = _path(node.left, site, known), _path(node.right, site, known)
        return left + right if isinstance(node.op, ast.Add) else os.path.join(left, right)
    if isinstance(node, ast.Subscript) and _dotted(node.value).endswith(".__path__"):
        return os.path.join(site, *_dotted(node.value).split(".")[:-1])
    if isinstance(node, ast.Attribute) and node.attr == "__file__":
        module = os.path.join(site, *_dotted(node.value).split("."))
        return f"{module}/__init__.py" if os.path.isdir(module) else f"{module}.py"
    if isinstance(node, ast.Attribute) and node.attr == "parent":
        return os.path.dirname(_path(node.value, site, known))
    if isinstance(node, ast.Call):
        arguments = list(node.args)
        name = _dotted(node.func).rpartition(".")[2]
        if isinstance(node.func, ast.Attribute) and name in ("resolve", "joinpath"):
            arguments.insert(0, node.func.value)
        return _PATH_FUNCTIONS[name](*(_path(each, site, known) for each in arguments))
    raise LookupError


def _dotted(node: ast.expr) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    if isinstance(node, ast.Call) and _dotted(node.func) == "__import__" and node.args:
        return str(getattr(node.args[0], "value", ""))
    return node.id if isinstance(node, ast.Name) else ""
