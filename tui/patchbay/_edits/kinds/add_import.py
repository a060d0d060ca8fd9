"""`add-import`: imports that land after the docstring and the `__future__` imports."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from patchbay._edits.edit import AFTER, BEFORE, Edit, Finding, Table
from patchbay._edits.python.source_edit import (
    ParsedModule,
    SourceEdit,
    code_of,
    fingerprint,
    share_a_line,
    statements,
)
from patchbay._edits.text import Splice, Text

_OWNER = "  # patchbay: "
_OPENING_COMMENTS = r"\s*?(?:[ \t]*#[^\r\n]*(?:\r\n|\r|\n))+"  # the shebang, encoding and licence


class AddImport(SourceEdit):
    """Adds imports to a module.

    If the file has one of them already, they are added with a comment that names the patch ("signed"), so
    that a revert removes only this patch's copy.
    """

    may_ship = goes_first = True

    def __init__(self, path: str, code: str, imports: list[ast.stmt], patch_id: str) -> None:
        super().__init__(path, "the imports", code)
        self._code = code
        self._wanted = [fingerprint(node) for node in imports]
        self._signature = _OWNER + patch_id
        lines = code.split("\n")
        for end in {node.end_lineno or node.lineno for node in imports}:
            lines[end - 1] += self._signature
        self._signed = "\n".join(lines)

    def compare(self, text: Text, memo: str | None) -> Finding:
        present = self._present(self.source(text), memo)
        return AFTER if all(present) else BEFORE

    def apply_text(self, text: Text) -> bytes:
        source = self.source(text)
        offset = _landing(source)
        return text.spliced(Splice(offset, offset, self._signed if self._is_taken(source) else self._code))

    def remember_text(self, text: Text) -> str | None:
        return "signed" if self._is_taken(self.source(text)) else None

    def revert_text(self, text: Text, memo: str | None) -> Iterator[bytes]:
        source = self.source(text)
        lines = sorted({source.line_span(node) for node in self._present(source, memo) if node})
        for start, end in text.find_all(self._signed) + text.find_all(self._code):
            if start <= lines[0][0] and lines[-1][1] <= end:
                yield text.spliced(Splice(start, end))
        yield text.spliced(*(Splice(*span) for span in lines))

    def _is_taken(self, source: ParsedModule) -> bool:
        return any(self._present(source, None))

    def _present(self, source: ParsedModule, memo: str | None) -> list[ast.stmt | None]:
        """For each import, our signed copy, or else an unsigned one."""
        signed: dict[str, ast.stmt] = {}
        plain: dict[str, ast.stmt] = {}
        body = source.tree.body
        for index, node in enumerate(body):
            if not isinstance(node, (ast.Import, ast.ImportFrom)):
                continue
            line = source.text.body[slice(*source.line_span(node))].rstrip()
            is_alone = not share_a_line(body[max(0, index - 1) : index + 2]) or line == self._code.rstrip()
            if line.endswith(self._signature):
                signed.setdefault(fingerprint(node), node)
            elif is_alone and _OWNER not in line:  # Another patch's copy leaves with that patch.
                plain.setdefault(fingerprint(node), node)
        found = signed if memo else plain | signed
        return [found.get(wanted) for wanted in self._wanted]


def _landing(source: ParsedModule) -> int:
    """The offset below all that must stay above any other import."""
    has_docstring = ast.get_docstring(source.tree, clean=False) is not None
    last = None
    for node in source.tree.body:
        is_future = isinstance(node, ast.ImportFrom) and node.module == "__future__"
        is_attached = last.end_lineno == node.lineno if last else has_docstring
        if not (is_future or is_attached):
            break
        last = node
    if last:
        return source.line_span(last)[1]
    opening = re.match(_OPENING_COMMENTS, source.text.body)
    return opening.end() if opening else 0


def build(table: Table) -> list[Edit]:
    path = table.path("file")
    code, key = code_of(table)
    imports = statements(table, key, code)
    if not all(isinstance(node, (ast.Import, ast.ImportFrom)) for node in imports):
        raise table.error(key, "must hold import statements only")
    return [AddImport(path, code, imports, table.patch_id)]
