"""Python source as `ast` sees it: cached trees, offsets into the text, and fingerprints."""

from __future__ import annotations

import ast
import hashlib
import re
from functools import lru_cache

from patchbay._edits.text import LINE_END, Offsets, Text
from patchbay._target.core.python_source import parse_code

PositionedNode = ast.stmt | ast.expr | ast.keyword

_STRING_OR_COMMENT = r"""(?s)('{3}|"{3}|'|")(?:\\.|[^\\])*?\1|(#[^\r\n]*)"""
_NOT_MEANING = {"ctx", "kind", "type_comment", "type_ignores"}


class ParsedModule:
    """A module that parses."""

    def __init__(self, text: Text, tree: ast.Module) -> None:
        self.text = text
        self.tree = tree
        ends = LINE_END if "\r" in text.body else "\n"
        self._starts = [0, *(match.end() for match in re.finditer(ends, text.body))]

    def line_offset(self, number: int) -> int:
        return self._starts[min(number, len(self._starts)) - 1]

    def span(self, node: PositionedNode) -> Offsets:
        start = self._offset(node.lineno, node.col_offset)
        if decorators := getattr(node, "decorator_list", None):
            start = self.text.body.rfind("@", 0, self.span(decorators[0])[0])
        return start, self._offset(node.end_lineno or node.lineno, node.end_col_offset or 0)

    def line_span(self, first: PositionedNode, last: PositionedNode | None = None) -> Offsets:
        """The whole lines from `first` to `last`."""
        end = self.span(last or first)[1]
        return self.text.line_start(self.span(first)[0]), self.text.next_line(end)

    def indent(self, node: PositionedNode) -> str:
        line = self.text.body[slice(*self.line_span(node))]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def stands_alone(self, first: PositionedNode, last: PositionedNode | None = None) -> bool:
        """Whether nothing but a comment shares these lines."""
        start, end = self.line_span(first, last)
        before = self.text.body[start : self.span(first)[0]]
        after = self.text.body[self.span(last or first)[1] : end]
        return not before.strip() and after.strip(" \t;,\r\n")[:1] in ("", "#")

    def _offset(self, line: int, column: int) -> int:
        start = self.line_offset(line)
        # `ast` counts columns in UTF-8 bytes.
        return start + len(self.text.body[start : start + column].encode()[:column].decode(errors="ignore"))


@lru_cache(maxsize=16)
def parse(text: Text) -> ParsedModule | SyntaxError:
    tree = parse_code(text.body)
    return tree if isinstance(tree, SyntaxError) else ParsedModule(text, tree)


def indented(code: str, indent: str) -> str:
    """`code` with every line moved right but the blank ones and those that continue a string."""
    strings = [match.span() for match in re.finditer(_STRING_OR_COMMENT, code) if not match[2]]

    def prefix(line: re.Match[str]) -> str:
        return "" if any(start < line.start() < end for start, end in strings) else indent

    return re.sub(r"(?m)^(?=.)", prefix, code)


def comments(code: str) -> list[str]:
    """The comments in whole lines of code, in order."""
    return [match[2].rstrip() for match in re.finditer(_STRING_OR_COMMENT, code) if match[2]]


def is_docstring(node: ast.AST) -> bool:
    value = node.value if isinstance(node, ast.Expr) else None
    return isinstance(value, ast.Constant) and isinstance(value.value, str)


def fingerprint(node: ast.AST) -> str:
    """A hash of the code that ignores comments and layout, and is the same under every Python.

    `ast.dump` will not do: new releases add fields, leave out empty ones, and split f-strings in other
    places.
    """
    words = []
    pending: list[object] = [node]
    while pending:
        item = pending.pop()
        if isinstance(item, list):
            words.append(f"[{len(item)}")
            pending.extend(reversed(item))
        elif isinstance(item, ast.AST):
            fields = _meaningful_fields(item)
            words.append(f"{type(item).__name__}({','.join(fields)})")
            pending.extend(reversed(fields.values()))
        else:
            words.append(hex(item) if type(item) is int else ascii(item))
    return hashlib.sha256(" ".join(words).encode()).hexdigest()[:32]


def _meaningful_fields(node: ast.AST) -> dict[str, object]:
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and is_docstring(node):
        return {"words": " ".join(str(node.value.value).split())}  # formatters re-indent docstrings
    if isinstance(node, ast.JoinedStr):
        parts: list[object] = [""]
        for part in node.values:
            if isinstance(part, ast.Constant):
                parts[-1] = f"{parts[-1]}{part.value!s}"
            else:
                parts += [part, ""]
        return {"parts": parts}
    fields = {name: getattr(node, name, None) for name in sorted(node._fields) if name not in _NOT_MEANING}
    return {name: value for name, value in fields.items() if value is not None and value != []}
