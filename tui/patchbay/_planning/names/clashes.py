"""Finds what one block defines twice, so that the later hides the earlier or fails."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from patchbay._planning.names.modules import FUNCTIONS, blocks_of, imported_as
from patchbay._planning.names.within_file import NameProblem

_EXTENDING = ("overload", ".setter", ".getter", ".deleter", ".register")


def clashes_in(path: str, node: ast.AST, prefix: str = "") -> Iterator[NameProblem]:
    is_scope = isinstance(node, (ast.Module, ast.ClassDef))
    seen: dict[str, str | None] = {}
    for each in blocks_of(node):
        for name, origin in _definitions(path, each) if is_scope else ():
            if name in seen and name != "_" and (origin is None or origin != seen[name]):
                yield NameProblem(path, each.lineno, "repeated", name, f"{prefix}{name} is defined twice")  # type: ignore[attr-defined]
            seen[name] = origin
        yield from clashes_in(
            path, each, f"{prefix}{each.name}." if isinstance(each, ast.ClassDef) else prefix
        )
    yield from _repeated_options(path, getattr(node, "body", []))


def _definitions(path: str, node: ast.AST) -> list[tuple[str, str | None]]:
    """Each name that a statement defines afresh, with what it imports: the same import twice does no harm."""
    if isinstance(node, (*FUNCTIONS, ast.ClassDef)):
        called = (each.func if isinstance(each, ast.Call) else each for each in node.decorator_list)
        return [] if any(ast.unparse(each).endswith(_EXTENDING) for each in called) else [(node.name, None)]
    if isinstance(node, (ast.Assign, ast.AnnAssign)):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        names = [each.id for each in targets if isinstance(each, ast.Name)]
        if isinstance(node.value, (ast.Dict, ast.Constant)) or node.value is None:
            return [(name, None) for name in names]
        read = {each.id for each in ast.walk(node.value) if isinstance(each, ast.Name)}
        return [(name, None) for name in names if name not in read]
    return [(name, origin) for name, origin in imported_as(path, node) if name != "*"]


def _repeated_options(path: str, block: list[ast.stmt]) -> Iterator[NameProblem]:
    """Yields a problem for each command-line option that a block adds twice with `add_argument`.

    When the server starts, argparse refuses these. A parser's groups share its options.
    """
    seen: set[tuple[str, str]] = set()
    for each in block:
        if isinstance(each, ast.Assign):  # It may be another parser from here on.
            seen -= {key for key in seen if key[0] and key[0] in map(ast.unparse, each.targets)}
        call = each.value if isinstance(each, ast.Expr) else None
        if (
            isinstance(call, ast.Call)
            and isinstance(call.func, ast.Attribute)
            and call.func.attr == "add_argument"
        ):
            parser = ast.unparse(call.func.value)
            for option in (str(one.value) for one in call.args if isinstance(one, ast.Constant)):
                key = ("" if parser.endswith("group") else parser, option)
                if key in seen:
                    yield NameProblem(
                        path, each.lineno, "repeated", option, f"the option {option} is added twice"
                    )
                seen.add(key)
