"""Empties the functions that a change cannot affect, since parsing them is most of the cost of a check."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

_FUNCTION = re.compile(
    rb"""
    ^(?P<indent>[ ]*)(?:async[ ])?def[ ]
    (?:[^\n#]*:\n | [^\n#]*\(\n (?:(?P=indent)[ ][^\n]*\n)* (?P=indent)\)[^\n#]*:\n)
    (?P<body>(?:(?P=indent)[ ][^\n]*\n | \n)+)
    """,
    re.MULTILINE | re.VERBOSE,
)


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
        reaches_out = b"global " in body or (b"import " in body and any(name in body for name in lost))
        ends_in_a_string = body.count(b'"""') % 2 or body.count(b"'''") % 2
        if not (is_edited(first, line) or reaches_out or ends_in_a_string):
            body = found["indent"] + b"    pass" + b"\n" * body.count(b"\n")
        pieces += [source[done : found.start("body")], body]
        done = found.end()
    return b"".join([*pieces, source[done:]])
