"""`add-import`: imports that land after the docstring and the `__future__` imports."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from patchbay._edits.edit import AFTER, BEFORE, Edit, Finding
from patchbay._edits.manifest_table import Table
from patchbay._edits.python.source_edit import SourceEdit, code_of, statements
from patchbay._edits.python.syntax import ParsedModule, fingerprint, is_docstring
from patchbay._edits.text import Splice, Text

_OWNER = "  # patchbay: "


class AddImport(SourceEdit):
    """Where the file has the import already, we add a signed copy, so that neither takes the other's away."""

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

    def make(self, text: Text) -> bytes:
        source = self.source(text)
        offset = _landing(source)
        return text.spliced(Splice(offset, offset, self._signed if self._is_taken(source) else self._code))

    def note(self, text: Text) -> str | None:
        return "signed" if self._is_taken(self.source(text)) else None

    def unmake(self, text: Text, memo: str | None) -> Iterator[bytes]:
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
        for node in source.tree.body:
            if isinstance(node, ast.Import | ast.ImportFrom):
                start, end = source.line_span(node)
                line = source.text.body[start:end].rstrip()
                if line.endswith(self._signature):
                    signed.setdefault(fingerprint(node), node)
                elif _OWNER not in line and (source.stands_alone(node) or line == self._code.rstrip()):
                    plain.setdefault(fingerprint(node), node)
        found = signed if memo else plain | signed
        return [found.get(each) for each in self._wanted]


def _landing(source: ParsedModule) -> int:
    last = None
    for index, node in enumerate(source.tree.body):
        is_future = isinstance(node, ast.ImportFrom) and node.module == "__future__"
        shares_line = last is not None and last.end_lineno == node.lineno
        if not (is_future or shares_line or (index == 0 and is_docstring(node))):
            break
        last = node
    if last:
        return source.line_span(last)[1]
    # The opening comments hold the shebang, the encoding and the licence.
    opening = re.match(r"(?:\s*?(?:[ \t]*#[^\r\n]*(?:\r\n|\r|\n))+)?", source.text.body)
    return opening.end() if opening else 0


def build(table: Table) -> list[Edit]:
    path = table.path("file")
    code, key = code_of(table)
    imports = statements(table, key, code)
    if not all(isinstance(node, ast.Import | ast.ImportFrom) for node in imports):
        raise table.error(key, "must hold import statements only")
    return [AddImport(path, code, imports, table.patch_id)]
