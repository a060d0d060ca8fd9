"""Empties the code that a change cannot affect, since going through it is most of the cost of a check."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Collection, Container, Sequence

from patchbay._planning.names.modules import FUNCTIONS, bound_name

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
    """Returns the source with `pass` for the body of each function that the change cannot affect.

    Every line keeps its number, and a function that may import a `lost` name keeps its body. It goes by
    indentation, so oddly laid out code may no longer parse.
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


def keep_only(edited: Collection[ast.AST], words: Container[str], node: ast.AST) -> None:
    """Prunes the tree under `node`, in place, to what is needed to check the `edited` functions.

    `words` are the words in their text. Other statements that set one of the words stay, less their values.
    """

    def is_needed(each: ast.stmt) -> bool:
        if isinstance(each, FUNCTIONS):
            is_emptied = len(each.body) == 1 and isinstance(each.body[0], ast.Pass)
            return each in edited or each.name in words or not is_emptied
        if isinstance(each, (ast.Import, ast.ImportFrom)):
            is_general = getattr(each, "module", "") == "__future__" or each.names[0].name == "*"
            return is_general or any(bound_name(name) in words for name in each.names)
        if isinstance(each, (ast.Assign, ast.AnnAssign)):
            each.value = each.value and ast.copy_location(ast.JoinedStr([]), each)
            targets = each.targets if isinstance(each, ast.Assign) else [each.target]
            return any(not isinstance(target, ast.Name) or target.id in words for target in targets)
        keep_only(edited, words, each)
        return not isinstance(each, ast.Expr)

    for each in (node, *getattr(node, "handlers", ())):
        for block in filter(None, (getattr(each, name, None) for name in ("body", "orelse", "finalbody"))):
            block[:] = list(filter(is_needed, block)) or [ast.copy_location(ast.Pass(), block[0])]
