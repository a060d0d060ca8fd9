"""Finds code that runs with a name that only a type checker sees. Linters take such a name as defined."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterator

from patchbay._planning.names.modules import FUNCTIONS, bound_by, names_of, typing_only


def run_time_uses(tree: ast.Module) -> Iterator[ast.Name]:
    if not any(map(typing_only, tree.body)):
        return
    defined = names_of(tree)
    unseen = names_of(tree, for_typing=True) - defined - set(dir(builtins))
    if not unseen or "*" in defined:
        return
    is_lazy = any(
        isinstance(each, ast.ImportFrom) and any(alias.name == "annotations" for alias in each.names)
        for each in tree.body
    )
    waiting: list[tuple[ast.AST, tuple[ast.AST, ...]]] = [(tree, ())]
    while waiting:
        node, around = waiting.pop()
        if isinstance(node, ast.Name):
            if node.id in unseen and not any(node.id in bound_by(each) for each in around):
                yield node
            continue
        skipped: list[object] = [*typing_only(node)]
        in_function = bool(around) and isinstance(around[-1], FUNCTIONS)
        if is_lazy or (isinstance(node, ast.AnnAssign) and in_function):
            skipped += [getattr(node, "annotation", None), getattr(node, "returns", None)]
        if type(node).__name__ == "TypeAlias":  # Its value is evaluated only on demand.
            continue
        if isinstance(node, (*FUNCTIONS, ast.ClassDef)) or (isinstance(node, ast.stmt) and not around):
            around += (node,)
        waiting += [(each, around) for each in ast.iter_child_nodes(node) if each not in skipped]
