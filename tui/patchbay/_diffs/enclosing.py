"""Names the function that a line is in. It goes by indentation, so the code need not parse."""

from __future__ import annotations

import re
from collections.abc import Sequence

_DEFINITION = re.compile(rb"\s*(?:async\s+def|def|class)\s+(\w+)\s*[(:\[]")
_SAYS_NOTHING_OF_DEPTH = re.compile(rb"\s*(?:[#)\]}]|$)")  # a comment, a closing bracket, or a blank line
_TRIPLE_QUOTE = re.compile(rb"\"{3}|'{3}")


def enclosing_names(lines: Sequence[bytes], index: int) -> str:
    """As "Class.method"; empty at the top level."""
    open_definitions: list[tuple[int, str]] = []
    quote = None
    for number, line in enumerate(lines[: index + 1]):
        if quote is None and (number == index or not _SAYS_NOTHING_OF_DEPTH.match(line)):
            indent = len(line) - len(line.lstrip()) + line.lstrip().startswith(b")")
            while open_definitions and open_definitions[-1][0] >= indent:
                open_definitions.pop()
            if found := _DEFINITION.match(line):
                open_definitions.append((indent, found[1].decode()))
        if quote or not line.lstrip().startswith(b"#"):
            for mark in _TRIPLE_QUOTE.findall(line):
                quote = mark if quote is None else None if mark == quote else quote
    return ".".join(name for _, name in open_definitions)
