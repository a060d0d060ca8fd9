"""A file's lines, with what its syntax tree says of them. It is parsed only when asked."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import cached_property

from patchbay._porting.outcomes import Lines
from patchbay._target.core.named_tuple import NamedTuple
from patchbay._target.core.python_source import tree_of

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class DefinitionSpan(NamedTuple):
    names: tuple[str, ...]  # the class and then the method
    start: int  # lines from 0, decorators included
    end: int
    is_class: bool


class Outline:
    def __init__(self, path: str, lines: Lines) -> None:
        self.path = path
        self.lines = lines

    @cached_property
    def tree(self) -> ast.Module | None:
        """The syntax tree. None for a file that is not Python, or does not parse."""
        if not self.path.endswith((".py", ".pyi")):
            return None
        return tree_of(b"".join(self.lines))

    @cached_property
    def definitions(self) -> list[DefinitionSpan]:
        """Every function and class in the file, each before those inside it."""
        return [
            DefinitionSpan(names, _start(node), node.end_lineno or 0, isinstance(node, ast.ClassDef))
            for node, names in self._statements
            if isinstance(node, _DEFINITIONS)
        ]

    def around(self, start: int, end: int) -> list[DefinitionSpan]:
        """The definitions that hold these lines, the innermost first."""
        return [each for each in reversed(self.definitions) if each.start <= start and end <= each.end]

    def splits_a_statement(self, position: int) -> bool:
        """Whether a line put here would be inside brackets or a string, or just after a decorator."""
        return any(_start(node) < position < _head_end(node) for node, _ in self._statements)

    def runs_only_one_of(self, first: int, second: int) -> bool:
        """Whether at most one of two lines can run.

        That is so if they are in alternative branches, or the branch of `first` ends in `return` or `raise`.
        """
        for node, _ in self._statements:
            branches = _branches(node)
            own = next((block for block in branches if _holds(block, first)), None)
            if own and not _holds(own, second):
                leaves = isinstance(own[-1], ast.Return | ast.Raise)
                if leaves or any(_holds(block, second) for block in branches):
                    return True
        return False

    @cached_property
    def _statements(self) -> list[tuple[ast.stmt, tuple[str, ...]]]:
        return list(_walk(self.tree, ())) if self.tree else []


def _walk(parent: ast.AST, names: tuple[str, ...]) -> Iterator[tuple[ast.stmt, tuple[str, ...]]]:
    for node in ast.iter_child_nodes(parent):
        inner = (*names, node.name) if isinstance(node, _DEFINITIONS) else names
        if isinstance(node, ast.stmt):
            yield node, inner
        if not isinstance(node, ast.expr):
            yield from _walk(node, inner)


def _branches(node: ast.stmt) -> list[list[ast.stmt]]:
    """The blocks of a statement, of which at most one runs."""
    if isinstance(node, ast.If):
        return [node.body, node.orelse]
    if isinstance(node, ast.Try):
        return [*(each.body for each in node.handlers), node.orelse]
    return [each.body for each in node.cases] if isinstance(node, ast.Match) else []


def _holds(block: list[ast.stmt], line: int) -> bool:
    return bool(block) and _start(block[0]) <= line < (block[-1].end_lineno or 0)


def _start(node: ast.stmt) -> int:
    return min([node.lineno, *(each.lineno for each in getattr(node, "decorator_list", ()))]) - 1


def _head_end(node: ast.stmt) -> int:
    """The end of a simple statement, or of the last expression in a compound one's header."""
    if not hasattr(node, "body") and not isinstance(node, ast.Match):
        return node.end_lineno or 0
    blocks = (ast.stmt, ast.ExceptHandler, ast.match_case)
    heads = (child for child in ast.iter_child_nodes(node) if not isinstance(child, blocks))
    return max([node.lineno, *(getattr(each, "end_lineno", 0) for head in heads for each in ast.walk(head))])
