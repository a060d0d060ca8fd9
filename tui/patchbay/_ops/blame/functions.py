"""The function around a line. It goes by indentation, so it also works in a file that does not compile."""

from __future__ import annotations

import re

from patchbay._diffs.enclosing import line_depths
from patchbay._target.core.named_tuple import NamedTuple

_HEADER = re.compile(rb"\s*(?:async\s+)?(?:def|class)\s+(\w+)")


class Block(NamedTuple):
    name: str | None  # None for a statement outside all functions
    lines: range  # counted from 1, with any decorators


def block_around(lines: list[bytes], line: int, function: str | None) -> Block:
    """The function, class or top-level statement that holds `line`.

    `function` is the name that the traceback gave, if any.
    """
    depths = line_depths(lines)
    start, depth, name = line - 1, 1 << 30, None
    for index in range(line - 1, -1, -1):
        here = depths[index]
        if here is not None and here < depth:
            start, depth = index, here
            header = _HEADER.match(lines[index])
            name = header[1].decode() if header else None
            # A frame on a `def` line belongs to the code that is defining the function.
            if depth == 0 or (name and (index < line - 1 or function in (None, name))):
                break
    ends = (
        index for index in range(line, len(lines)) if (here := depths[index]) is not None and here <= depth
    )
    end = next(ends, len(lines))
    while end > line and (not lines[end - 1].strip() or lines[end - 1].lstrip().startswith(b"#")):
        end -= 1
    while name and start and lines[start - 1].lstrip().startswith(b"@"):
        start -= 1
    if name and function == "<module>":
        return Block(None, range(start + 1, line + 1))
    return Block(name, range(start + 1, end + 1))
