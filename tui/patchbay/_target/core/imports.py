"""Where an added import goes and how it is signed, for `add-import` and for an exported mod."""

from __future__ import annotations

import ast
import re

OWNER = "  # patchbay: "


def preamble_end(tree: ast.Module) -> ast.stmt | None:
    """The last statement that must stay above any other import."""
    last = None
    for index, node in enumerate(tree.body):
        is_future = isinstance(node, ast.ImportFrom) and node.module == "__future__"
        shares_line = last is not None and last.end_lineno == node.lineno
        if not (
            is_future or shares_line or (index == 0 and ast.get_docstring(tree, clean=False) is not None)
        ):
            break
        last = node
    return last


def opening_comments_end(text: str) -> int:
    """They hold the shebang, the encoding and the licence."""
    opening = re.match(r"(?:\s*?(?:[ \t]*#[^\r\n]*(?:\r\n|\r|\n))+)?", text)
    return opening.end() if opening else 0
