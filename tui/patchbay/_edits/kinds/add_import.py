"""`add-import`: imports that land after the docstring and the `__future__` imports."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from patchbay._edits.edit import AFTER, BEFORE, Edit, Finding, Table
from patchbay._edits.python.source_edit import ParsedModule, SourceEdit, code_of, fingerprint, statements
from patchbay._edits.text import Splice, Text
from patchbay._target.core.python_source import OWNER, opening_comments_end, preamble_end, usable_imports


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
        self._signature = OWNER + patch_id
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

        def lines_of(node: ast.stmt) -> str:
            return source.text.body[slice(*source.line_span(node))]

        for node, is_signed in usable_imports(source.tree, lines_of, self._code, self._signature):
            (signed if is_signed else plain).setdefault(fingerprint(node), node)
        found = signed if memo else plain | signed
        return [found.get(wanted) for wanted in self._wanted]


def _landing(source: ParsedModule) -> int:
    last = preamble_end(source.tree)
    return source.line_span(last)[1] if last else opening_comments_end(source.text.body)


def build(table: Table) -> list[Edit]:
    path = table.path("file")
    code, key = code_of(table)
    imports = statements(table, key, code)
    if not all(isinstance(node, (ast.Import, ast.ImportFrom)) for node in imports):
        raise table.error(key, "must hold import statements only")
    return [AddImport(path, code, imports, table.patch_id)]
