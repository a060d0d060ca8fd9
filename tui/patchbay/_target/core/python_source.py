"""Python source that may be broken: parsing it, and reading its strings and imports."""

from __future__ import annotations

import ast
import os
import re
import symtable
import threading
import warnings
from collections.abc import Container, Iterator, Sequence

# `catch_warnings`, and `ast.parse` in some 3.11 releases, are not safe across threads.
_PARSING = threading.RLock()
os.register_at_fork(  # or a child could wait for a thread that it does not have
    before=_PARSING.acquire, after_in_parent=_PARSING.release, after_in_child=_PARSING.release
)


def parse_code(code: str | bytes) -> ast.Module | SyntaxError:
    """The syntax tree, or a SyntaxError as a value.

    Never raises, and never prints the source's own warnings.
    """
    with _PARSING, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return ast.parse(code)
        except SyntaxError as error:
            return error
        except (RecursionError, MemoryError):
            return SyntaxError("it nests too deeply")
        except ValueError:
            return SyntaxError("it holds bytes that are not text")


def tree_of(code: str | bytes) -> ast.Module | None:
    tree = parse_code(code)
    return None if isinstance(tree, SyntaxError) else tree


def parse_expression(text: str) -> ast.Expression:
    """Raises as `ast.parse` does."""
    with _PARSING:
        return ast.parse(text, mode="eval")


def global_reads(code: bytes, besides: Container[str]) -> set[str]:
    """The other names that any part of the code looks up in its module. Empty if it does not compile."""
    with _PARSING, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            tables = [symtable.symtable(code.decode("utf-8-sig", "replace"), "source", "exec")]
        except (SyntaxError, RecursionError, MemoryError, ValueError):
            return set()
    for table in tables:
        tables += table.get_children()
    symbols = (
        table.lookup(name) for table in tables for name in table.get_identifiers() if name not in besides
    )
    return {symbol.get_name() for symbol in symbols if symbol.is_referenced() and symbol.is_global()}


def has_word(source: bytes, word: str) -> bool:
    return word.encode() in source and re.search(rf"\b{re.escape(word)}\b".encode(), source) is not None


# Checks the `strings` of a `[[require]]` or `[[upstream]]` table.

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
    if not all(b'"%b"' % text in content or b"'%b'" % text in content for text in wanted):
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


# Part of each hook's `find_spec`. A finder put in front of ours, as editable installs do, would bypass it.
STAY_FIRST = """\
        ahead = sys.meta_path[: sys.meta_path.index(self)] if self in sys.meta_path else []
        if any(type(finder).__name__ != 'Finder' or not hasattr(finder, 'package') for finder in ahead):
            sys.meta_path[: len(ahead) + 1] = [self, *ahead]
"""


def imported_at_top(path: str, source: bytes) -> list[str]:
    """The modules of vLLM that unindented `from` statements name. A text search, so it may list extras."""
    found = re.findall(rb"\nfrom (?=vllm\b|\.)(\.*)([\w.]*) import", b"\n" + source)
    above = [(path.split("/")[: -len(dots)] if dots else [], name.decode()) for dots, name in found]
    return [".".join([*package, name]).rstrip(".") for package, name in above]
