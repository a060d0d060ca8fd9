"""Names the function that a line is in. It goes by indentation, so the code need not parse."""

from __future__ import annotations

import re
from collections.abc import Sequence

_DEFINITION = re.compile(rb"\s*(?:async\s+def|def|class)\s+([\w\x80-\xff]+)\s*[(:\[]")
_SAYS_NOTHING_OF_DEPTH = re.compile(rb"\s*(?:[#)\]}]|$)")  # a comment, a closing bracket, or a blank line
_QUOTE_OR_COMMENT = re.compile(rb"""["]{3}|'{3}|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|#.*""")


def enclosing_names(lines: Sequence[bytes], index: int) -> str:
    """Names the definitions around a line, as "Class.method". Empty at the top level."""
    open_definitions: list[tuple[int, str]] = []
    quote = None
    for number, line in enumerate(lines[: index + 1]):
        if quote is None and (number == index or not _SAYS_NOTHING_OF_DEPTH.match(line)):
            indent = len(line) - len(line.lstrip()) + line.lstrip().startswith(b")")
            while open_definitions and open_definitions[-1][0] >= indent:
                open_definitions.pop()
            if found := _DEFINITION.match(line):
                open_definitions.append((indent, found[1].decode(errors="replace")))
        quote = _open_quote(line, quote)
    return ".".join(name for _, name in open_definitions)


def line_depths(lines: Sequence[bytes]) -> list[int | None]:
    """Returns each line's indentation.

    None for a line whose indentation says nothing: blank, a comment, a closing bracket, or in a string.
    """
    depths: list[int | None] = []
    quote = None
    for line in lines:
        depths.append(None if quote or _SAYS_NOTHING_OF_DEPTH.match(line) else len(line) - len(line.lstrip()))
        quote = _open_quote(line, quote)
    return depths


def starts_in_string(lines: Sequence[bytes], index: int) -> bool:
    quote = None
    for line in lines[:index]:
        quote = _open_quote(line, quote)
    return quote is not None


def _open_quote(line: bytes, quote: bytes | None) -> bytes | None:
    """The triple quote that is open after this line, given the one that was open before it."""
    if b'"""' not in line and b"'''" not in line:
        return quote
    while True:
        if quote:
            _, closed, line = line.partition(quote)
            if not closed:
                return quote
        if not (found := _QUOTE_OR_COMMENT.search(line)):
            return None
        quote, line = found[0] if found[0] in (b'"""', b"'''") else None, line[found.end() :]
