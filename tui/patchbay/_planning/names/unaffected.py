"""Empties the code that a change cannot affect, since going through it is most of the cost of a check."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Collection, Sequence

from patchbay._planning.names.modules import FUNCTIONS, blocks_of

_FUNCTION = re.compile(
    rb"""
    ^(?P<indent>[ ]*)(?:async[ ])?def[ ]
    (?:[^\n#]*:\n | [^\n#]*\(\n (?:(?P=indent)[ ][^\n]*\n)* (?P=indent)\)[^\n#]*:\n)
    (?P<body>(?:(?P=indent)[ ][^\n]*\n | (?:\#[^\n]*)?\n | (?!(?P=indent)[ ])[ ]+\#[^\n]*\n)+)
    """,
    re.MULTILINE | re.VERBOSE,
)
_GLOBAL = re.compile(rb"global [\w, ]+[;#\\\r\n]")


def may_declare_global(code: bytes) -> bool:
    return _GLOBAL.search(code) is not None


def without_unaffected_functions(
    source: bytes, is_edited: Callable[[int, int], bool], lost: Sequence[bytes] = ()
) -> bytes:
    """Every line keeps its number, and a function that may import a `lost` name keeps its body.

    It goes by indentation, so oddly laid out code may no longer parse.
    """
    pieces, done, line = [], 0, 1
    for found in _FUNCTION.finditer(source):
        first = line + source.count(b"\n", done, found.start())
        line, body = first + found[0].count(b"\n"), found["body"]
        reaches_out = may_declare_global(body) or (b"import " in body and any(name in body for name in lost))
        ends_in_a_string = body.count(b'"""') % 2 or body.count(b"'''") % 2
        if not (is_edited(first, line) or reaches_out or ends_in_a_string):
            body = found["indent"] + b"    pass" + b"\n" * body.count(b"\n")
        pieces += [source[done : found.start("body")], body]
        done = found.end()
    return b"".join([*pieces, source[done:]])


def empty_all_but(edited: Collection[ast.AST], node: ast.AST) -> None:
    """For a change that stays inside the `edited` functions. All else keeps only the names that it sets."""
    for each in blocks_of(node):
        if isinstance(each, (ast.Assign, ast.AnnAssign)):
            nothing = ast.copy_location(ast.Constant(None), each)
            each.value = each.value and nothing
            if isinstance(each, ast.AnnAssign):
                each.annotation = nothing
        elif not isinstance(each, FUNCTIONS):
            empty_all_but(edited, each)
        elif each not in edited and isinstance(each.body[-1], ast.Pass) and len(each.body) == 1:
            each.args = ast.arguments([], [], None, [], [], None, [])
            each.decorator_list, each.returns = [], None
