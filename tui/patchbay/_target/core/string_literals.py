"""The test behind the `strings` of a `[[require]]` or `[[upstream]]` table."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

# Not by parsing, which is slow, and fails on a broken file and on one for a newer Python.
_COMMENT_OR_STRING = (
    rb"(?s)#[^\r\n]*"
    rb'|"""([^"\\]*(?:(?:\\.|"(?!""))[^"\\]*)*)"""'
    rb"|'''([^'\\]*(?:(?:\\.|'(?!''))[^'\\]*)*)'''"
    rb'|"([^"\\\n]*(?:\\.[^"\\\n]*)*)"'
    rb"|'([^'\\\n]*(?:\\.[^'\\\n]*)*)'"
)


def has_strings(path: str, content: bytes | None, values: Sequence[str]) -> bool:
    """Whether the file exists, and has each value written out as a whole string literal."""
    if content is None:
        return False
    wanted = {value.encode() for value in values}
    if not all(b'"%b"' % each in content or b"'%b'" % each in content for each in wanted):
        return False
    if not wanted or not path.endswith(".py"):
        return True
    for literal in _literals(content, wanted):
        wanted.discard(literal)
        if not wanted:
            return True
    return False


def _literals(source: bytes, wanted: set[bytes]) -> Iterator[bytes]:
    """Yields the source's string literals that are in `wanted` or hold a `{`, also from inside f-strings."""
    for found in re.finditer(_COMMENT_OR_STRING, source):
        text = found[found.lastindex] if found.lastindex else None
        if text is not None and (text in wanted or b"{" in text):
            prefix = source[max(found.start() - 2, 0) : found.start()].lower().replace(b"r", b"")[-1:]
            if prefix != b"b":
                yield text
            if prefix == b"f":
                yield from _literals(text, wanted)
