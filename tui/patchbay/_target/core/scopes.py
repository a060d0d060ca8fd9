"""Names the classes and functions around a line. It goes by indentation, so the code need not parse."""

from __future__ import annotations

import re
from collections.abc import Sequence

Scope = tuple[str, ...]  # the outermost first; empty at the top level

CLOSERS = (b")", b"]", b"}")
_DEFINITION = re.compile(rb"\s*(?:async\s+def|def|class)\s+([\w\x80-\xff]+)")
_TRIPLE_QUOTES = (b'"""', b"'''")
_QUOTE_OR_COMMENT = re.compile(rb"""["]{3}|'{3}|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|#.*""")


def indent_of(line: bytes) -> int:
    return len(line) - len(line.lstrip(b" \t"))


def is_code(line: bytes) -> bool:
    return line.lstrip()[:1] not in (b"", b"#")


def defined_name(line: bytes) -> str | None:
    found = _DEFINITION.match(line)
    return found[1].decode(errors="replace") if found else None


def depth_of(lines: Sequence[bytes]) -> int:
    """The indentation that these lines start at."""
    texts = [line for line in lines if is_code(line)] or [line for line in lines if line.strip()]
    return indent_of(texts[0]) + texts[0].lstrip().startswith(CLOSERS) if texts else 0


def parents(lines: Sequence[bytes], position: int, depth: int) -> list[int]:
    """The lines that open the blocks and brackets around code at this position, the innermost first."""
    in_string = _continued_strings(lines[:position])
    if position in in_string:  # A string's text may stand further left than its code.
        position = next(index for index in range(position, -1, -1) if index not in in_string)
        depth = depth_of(lines[position : position + 1])
    found = []
    for index in range(min(position, len(lines)) - 1, -1, -1):
        if depth == 0:
            break
        line = lines[index]
        if indent_of(line) < depth and _shows_depth(line) and index not in in_string:
            found.append(index)
            depth = indent_of(line)
    return found


def scope_at(lines: Sequence[bytes], position: int, depth: int) -> Scope:
    """The classes and functions around code of this depth at this position."""
    names = (defined_name(lines[index]) for index in reversed(parents(lines, position, depth)))
    return tuple(filter(None, names))


def function_of(lines: Sequence[bytes], index: int) -> str:
    """Names the definition that a line starts or is in, as "Class.method"."""
    line = lines[index : index + 1]
    if line and defined_name(line[0]):
        return ".".join(scope_at(lines, index + 1, depth_of(line) + 1))
    return ".".join(scope_at(lines, index, depth_of(line)))


def block_end(lines: Sequence[bytes], start: int) -> int:
    """The index just past the last line of the statement or definition that starts at `start`."""
    in_string, depth, end = _continued_strings(lines), indent_of(lines[start]), start + 1
    for index in range(start + 1, len(lines)):
        line = lines[index]
        if index not in in_string and _shows_depth(line) and indent_of(line) <= depth:
            break
        if is_code(line):
            end = index + 1
    return end


def _shows_depth(line: bytes) -> bool:
    return is_code(line) and not line.lstrip().startswith(CLOSERS)


def _continued_strings(lines: Sequence[bytes]) -> set[int]:
    """The indexes of the lines that start inside a triple-quoted string."""
    inside: set[int] = set()
    quote, opened = None, 0
    for index, line in enumerate(lines):
        if b'"""' in line or b"'''" in line:
            if quote:
                inside.update(range(opened + 1, index + 1))
            quote, opened = _open_quote(line, quote), index
    if quote:
        inside.update(range(opened + 1, len(lines) + 1))
    return inside


def _open_quote(line: bytes, quote: bytes | None) -> bytes | None:
    """The triple quote that is open after this line, given the one that was open before it."""
    while True:
        if quote:
            _, closed, line = line.partition(quote)
            if not closed:
                return quote
        if not (found := _QUOTE_OR_COMMENT.search(line)):
            return None
        quote, line = found[0] if found[0] in _TRIPLE_QUOTES else None, line[found.end() :]
