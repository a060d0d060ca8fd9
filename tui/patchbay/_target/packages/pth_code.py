"""The folders that the code in a `.pth` file adds to sys.path. The code is read, and never run."""

from __future__ import annotations

import ast
import os
from collections.abc import Callable

_ADDERS = ("sys.path.insert", "sys.path.append", "site.addsitedir")
_IMPORTERS = ("__import__", "import_module", "find_spec")
_PACKAGE_FOLDERS = (".__path__", ".submodule_search_locations")
_SITE_KEYS = ("purelib", "platlib")
_PATH_FUNCTIONS: dict[str, Callable[..., str]] = {
    "join": os.path.join,
    "Path": os.path.join,
    "joinpath": os.path.join,
    "dirname": os.path.dirname,
    **dict.fromkeys(("abspath", "realpath", "normpath", "resolve", "str", "fspath"), os.path.normpath),
}


def added_folders(line: str, site: str) -> list[tuple[str, bool]]:
    """The existing folders that a `.pth` line adds to sys.path, and whether each goes ahead of `site`."""
    try:
        statements = ast.parse(line).body
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        return []
    known = {"sitedir": site}  # a variable of site.py that such lines can see
    found = []
    for statement in statements:
        if isinstance(statement, ast.Assign) and (value := _path_or_none(statement.value, site, known)):
            known.update({target.id: value for target in statement.targets if isinstance(target, ast.Name)})
        elif isinstance(statement, (ast.Assign, ast.Import)):
            known.update({name: _module(module, site, known) for name, module in _aliases(statement)})
        for call in ast.walk(statement):
            if isinstance(call, ast.Call) and call.args and _dotted(call.func) in _ADDERS:
                folder = _path_or_none(call.args[-1], site, known)
                if folder and os.path.isabs(folder) and os.path.isdir(folder):
                    found.append((os.path.realpath(folder), _dotted(call.func) == "sys.path.insert"))
    return found


def _aliases(statement: ast.Assign | ast.Import) -> list[tuple[str, str]]:
    """The (name, module) pairs for the names that a statement gives to modules, or to their specs."""
    if isinstance(statement, ast.Import):
        return [(each.asname, each.name) for each in statement.names if each.asname]
    module = _dotted(statement.value)
    return [(each.id, module) for each in statement.targets if module and isinstance(each, ast.Name)]


def _path_or_none(node: ast.expr, site: str, known: dict[str, str]) -> str | None:
    try:
        return _path(node, site, known)
    except (LookupError, TypeError, RecursionError):
        return None


def _path(node: ast.expr, site: str, known: dict[str, str]) -> str:
    """The path that an expression evaluates to. Raises LookupError if it would have to be run."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return node.value
    if isinstance(node, ast.Name):
        return known[node.id]
    if isinstance(node, ast.BinOp) and isinstance(node.op, (ast.Add, ast.Div)):
        left, right = _path(node.left, site, known), _path(node.right, site, known)
        return left + right if isinstance(node.op, ast.Add) else os.path.join(left, right)
    if isinstance(node, ast.JoinedStr):
        return "".join(_path(each, site, known) for each in node.values)
    if isinstance(node, ast.FormattedValue):
        return _path(node.value, site, known)
    if _is_site(node):
        return site
    if isinstance(node, ast.Subscript) and _dotted(node.value).endswith(_PACKAGE_FOLDERS):
        return _module(_dotted(node.value).rpartition(".")[0], site, known)
    if isinstance(node, ast.Attribute) and node.attr in ("__file__", "origin"):
        module = _module(_dotted(node.value), site, known)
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


def _is_site(node: ast.expr) -> bool:
    """Whether the expression is one of the usual ways to ask for the site folder."""
    if isinstance(node, ast.Subscript):
        key = getattr(node.slice, "value", None)
        is_first_site = (
            isinstance(node.value, ast.Call) and _dotted(node.value.func) == "site.getsitepackages"
        )
        return key in ("sitedir", *_SITE_KEYS) or (is_first_site and key == 0)
    if isinstance(node, ast.Call) and node.args and _dotted(node.func) == "sysconfig.get_path":
        return getattr(node.args[0], "value", None) in _SITE_KEYS
    return False


def _module(dotted: str, site: str, known: dict[str, str]) -> str:
    """The path of a module with this dotted name, less any `.py`."""
    first, *rest = dotted.split(".")
    return os.path.join(known.get(first) or os.path.join(site, first), *rest)


def _dotted(node: ast.expr) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    if isinstance(node, ast.Call) and _dotted(node.func).rpartition(".")[2] in _IMPORTERS and node.args:
        return str(getattr(node.args[0], "value", ""))
    return node.id if isinstance(node, ast.Name) else ""
