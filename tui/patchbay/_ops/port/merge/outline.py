"""The structure of a source file, from its syntax tree or from its indentation.

Indentation also works on fragments and on other languages.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from patchbay._ops.port.merge.outcomes import Lines
from patchbay._target.core.python_source import tree_of
from patchbay._target.core.scopes import CLOSERS, indent_of, is_code

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)

_LEAVES_BLOCK = re.compile(rb"\s*(?:return|raise|continue|break)\b")
_QUOTES = re.compile(rb"\"\"\"|'''")
_EXPECTS_VALUE = re.compile(rb"(?:[=(\[{,+%]|\breturn)\s*[rRbBfF]{0,2}\Z")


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

    @cached_property
    def names(self) -> set[tuple[str, ...]]:
        return {span.names for span in self.definitions}

    def around(self, start: int, end: int) -> list[DefinitionSpan]:
        """The definitions that hold these lines, the innermost first."""
        return [span for span in reversed(self.definitions) if span.start <= start and end <= span.end]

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
        return [*(handler.body for handler in node.handlers), node.orelse]
    return [case.body for case in node.cases] if isinstance(node, ast.Match) else []


def _holds(block: list[ast.stmt], line: int) -> bool:
    return bool(block) and _start(block[0]) <= line < (block[-1].end_lineno or 0)


def _start(node: ast.stmt) -> int:
    return min([node.lineno, *(decorator.lineno for decorator in getattr(node, "decorator_list", ()))]) - 1


def _head_end(node: ast.stmt) -> int:
    """The end of a simple statement, or of the last expression in a compound one's header."""
    if not hasattr(node, "body") and not isinstance(node, ast.Match):
        return node.end_lineno or 0
    blocks = (ast.stmt, ast.ExceptHandler, ast.match_case)
    heads = (child for child in ast.iter_child_nodes(node) if not isinstance(child, blocks))
    return max([node.lineno, *(getattr(part, "end_lineno", 0) for head in heads for part in ast.walk(head))])


def is_distinctive(line: bytes) -> bool:
    """Whether a line is specific enough to identify a place, unlike `)` or `else:`."""
    text = line.strip()
    return len(text) > 2 and text not in (
        b"else:",
        b"try:",
        b"pass",
        b"return",
        b"continue",
        b'"""',
        b"finally:",
    )


def first_code(lines: Lines, start: int = 0) -> int | None:
    return next((index for index in range(start, len(lines)) if is_code(lines[index])), None)


def is_unreachable(lines: Lines, position: int, depth: int) -> bool:
    """Whether a statement here would follow a `return` or the like in its own block."""
    for index in range(position - 1, -1, -1):
        line = lines[index]
        if indent_of(line) <= depth and is_code(line) and not line.lstrip().startswith(CLOSERS):
            return indent_of(line) == depth and bool(_LEAVES_BLOCK.match(line))
    return False


def is_self_contained(block: Lines) -> bool:
    """Whether lines start and end at the edges of statements or list items."""
    code = [line for line in block if is_code(line)]
    if not code:
        return True
    return (
        indent_of(code[0]) == min(map(indent_of, code))
        and not code[0].lstrip().startswith(CLOSERS)
        and not code[-1].lstrip().startswith(b"@")
        and not code[-1].rstrip().endswith((b":", b"(", b"[", b"{"))
    )


def _inside_strings(block: Lines) -> set[int]:
    """The lines that start inside a string whose value is used. Moving one would change that value."""
    text, done = b"".join(block), 0
    inside: set[int] = set()
    for found in _QUOTES.finditer(text):
        if found.start() < done or (end := text.find(found[0], found.end())) < 0:
            continue
        if _EXPECTS_VALUE.search(text, 0, found.start()):
            inside.update(range(text.count(b"\n", 0, found.start()) + 1, text.count(b"\n", 0, end) + 1))
        done = end + 3
    return inside


def reindented(block: Lines, by: int, like: bytes) -> Lines | None:
    """Returns the block indented by `by` more columns, with the line end of `like`.

    None if a line cannot go that far left.
    """
    fixed = _inside_strings(block)
    stays = [index in fixed or not line.strip() for index, line in enumerate(block)]
    if any(not stay and indent_of(line) < -by for line, stay in zip(block, stays, strict=True)):
        return None
    filler = b"\t" if like.startswith(b"\t") else b" "
    moved = [
        line if stay else filler * by + line[max(0, -by) :] for line, stay in zip(block, stays, strict=True)
    ]
    if not like.endswith(b"\n"):
        return moved
    end = b"\r\n" if like.endswith(b"\r\n") else b"\n"
    return [line.rstrip(b"\r\n") + end if line.endswith(b"\n") else line for line in moved]
