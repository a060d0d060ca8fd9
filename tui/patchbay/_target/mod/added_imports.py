"""An `add-import` in a mod. It goes by what the file imports, as `apply` does, and needs no context."""

from __future__ import annotations

import ast

from ..core.imports import OWNER, opening_comments_end, preamble_end, usable_imports
from ..core.python_source import tree_of


class AddedImports:
    def __init__(self, spellings: tuple[str, ...], content: bytes) -> None:
        self._plain, self._signed = spellings
        self._content = content
        self._tree = tree_of(content)
        self._lines = content.splitlines(keepends=True)
        signature = OWNER + self._signed.rpartition(OWNER)[2].split()[0]
        usable = usable_imports(self._tree, self._lines_of, self._plain, signature) if self._tree else ()
        there = {ast.dump(node) for node, _ in usable}
        found = [ast.dump(node) in there for node in ast.parse(self._plain).body]
        self.has_any, self.has_all = any(found), all(found)

    def _lines_of(self, node: ast.stmt) -> str:
        return b"".join(self._lines[node.lineno - 1 : node.end_lineno]).decode(errors="replace")

    def made(self) -> bytes | None:
        """The file with the imports added, signed if it has any already.

        None if it does not parse, or its encoding or line ends are unusual.
        """
        content, code = self._content, self._signed if self.has_any else self._plain
        is_plain = (
            content.endswith(b"\n") and b"\r" not in content and content[:1].isascii() and code.isascii()
        )
        if self._tree is None or not is_plain:
            return None
        last = preamble_end(self._tree)
        offset = (
            sum(map(len, self._lines[: last.end_lineno]))
            if last
            else opening_comments_end(content.decode("latin-1"))
        )
        return content[:offset] + code.encode() + content[offset:]
