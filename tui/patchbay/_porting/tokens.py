"""Merges two changes of the same lines, where they touch different tokens."""

from __future__ import annotations

import re
from difflib import SequenceMatcher

from patchbay._target.core.named_tuple import NamedTuple

MAX_TOKENS = 4_000  # comparing is quadratic

# A string or a comment is one token, so that two edits of it never blend.
_TOKEN = re.compile(
    rb"""\#[^\r\n]*|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|\d[\w.]*|[\w\x80-\xff]+|\s+|[-+*/%<>=!&|^:]+|.""",
    re.DOTALL,
)


class _TokenChange(NamedTuple):
    start: int
    end: int
    new: tuple[bytes, ...]


def likeness(one: bytes, other: bytes) -> float:
    """How alike two texts are, from 0 to 1, by the words that they share."""
    first, second = (set(re.findall(rb"\w+", text)) for text in (one, other))
    return 2 * len(first & second) / (len(first) + len(second)) if first and second else 0.0


def same_code(one: bytes, other: bytes) -> bool:
    """Whether only comments and layout differ."""
    return _code(one) == _code(other)


def merge_tokens(old: bytes, patched: bytes, new: bytes) -> bytes | None:
    """Merges two edits of `old`, token by token.

    None if both sides changed one token, or tokens that are next to each other.
    """
    base, ours, theirs = (_TOKEN.findall(text) for text in (old, patched, new))
    if max(len(base), len(ours), len(theirs)) > MAX_TOKENS:
        return None
    upstream = _changes(base, theirs)
    own = [change for change in _changes(base, ours) if change not in upstream]
    for one in own:
        for other in upstream:
            if one.start <= other.end and other.start <= one.end and not _both_add_items(one, other):
                return None
    if _brings_back(own, upstream, base, theirs):
        return None
    pieces, done = [], 0
    for start, end, tokens in sorted([*upstream, *own], key=lambda change: change[:2]):
        pieces += [*base[done:start], *tokens]
        done = end
    return b"".join([*pieces, *base[done:]])


def _changes(base: list[bytes], side: list[bytes]) -> list[_TokenChange]:
    changes: list[_TokenChange] = []
    for tag, i1, i2, j1, j2 in SequenceMatcher(None, base, side, autojunk=False).get_opcodes():
        if tag != "equal":
            changes.append(_TokenChange(i1, i2, tuple(side[j1:j2])))
    return changes


def _both_add_items(one: _TokenChange, other: _TokenChange) -> bool:
    """Whether both changes only insert a comma and more, as when each adds an argument to one call."""
    return all(each.start == each.end and each.new[0] == b"," for each in (one, other))


def _brings_back(
    own: list[_TokenChange], upstream: list[_TokenChange], base: list[bytes], theirs: list[bytes]
) -> bool:
    """Whether the patch adds a use of a name that the new build has removed from these lines."""
    gone = {token for change in upstream for token in base[change.start : change.end]} - set(theirs)
    return any(token in gone and token.decode("latin-1").isidentifier() for each in own for token in each.new)


def _code(text: bytes) -> list[bytes]:
    """Its tokens, with the indentation of each statement, less comments and trailing commas."""
    code: list[bytes] = []
    brackets, indent = 0, b""
    for token in _TOKEN.findall(b"\n" + text):
        if token.isspace():
            if b"\n" in token and brackets <= 0:
                indent = token[token.rindex(b"\n") :]
        elif not token.startswith(b"#"):
            if token in (b")", b"]", b"}"):
                brackets -= 1
                if code[-1:] == [b","]:
                    code.pop()
            brackets += token in (b"(", b"[", b"{")
            code += [indent, token] if indent else [token]
            indent = b""
    return code
