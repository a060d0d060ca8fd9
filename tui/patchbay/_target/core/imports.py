"""Where an added import goes, and which imports are its own. Shared by `add-import` and exported mods."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator

OWNER = "  # patchbay: "


def usable_imports(
    tree: ast.Module, lines_of: Callable[[ast.stmt], str], code: str, signature: str
) -> Iterator[tuple[ast.stmt, bool]]:
    """The imports that a patch which adds `code` can count as its own, and whether each has its signature.

    Another patch's signed import is left out, and so is one that shares its line with other code.
    """
    body = tree.body
    for index, node in enumerate(body):
        if not isinstance(node, (ast.Import, ast.ImportFrom)):
            continue
        line = lines_of(node).rstrip()
        shares_line = (index > 0 and body[index - 1].end_lineno == node.lineno) or any(
            following.lineno == node.end_lineno for following in body[index + 1 : index + 2]
        )
        if line.endswith(signature):
            yield node, True
        elif OWNER not in line and (not shares_line or line == code.rstrip()):
            yield node, False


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
    """The offset just past a file's opening comments, which hold the shebang, encoding and licence."""
    opening = re.match(r"(?:\s*?(?:[ \t]*#[^\r\n]*(?:\r\n|\r|\n))+)?", text)
    return opening.end() if opening else 0
