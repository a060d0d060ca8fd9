"""`add-entries`: adds keys at the end of a dictionary literal that is assigned to a name."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from patchbay._edits.edit import AFTER, BEFORE, Edit, Finding, Table
from patchbay._edits.python.source_edit import (
    NoPlaceError,
    ParsedModule,
    Site,
    StructuralEdit,
    blocks,
    dedented,
    dotted_name,
    fingerprint,
    indented,
    parse,
    without_item,
)
from patchbay._edits.text import Offsets, Splice, Text, decode


class CollectionEntry(NamedTuple):
    name: str
    code: str
    value: str  # its fingerprint


class AddEntries(StructuralEdit):
    def __init__(self, path: str, dictionary: str, entries: dict[str, CollectionEntry]) -> None:
        super().__init__(path, dictionary, "".join(entry.code for entry in entries.values()))
        self._entries = entries  # by the fingerprint of the key
        self.new_code = ", ".join(entry.code for entry in entries.values())

    def compare(self, text: Text, memo: str | None) -> Finding:
        node = self._find(text)
        present = self._present(node)
        if not present:
            return BEFORE
        intact = [
            key
            for index, key in present.items()
            if fingerprint(node.values[index]) == self._entries[key].value
        ]
        if len(present) == len(self._entries) and set(intact) == set(self._entries):
            return AFTER
        keys = list(present.values())
        key = next(key for key in self._entries if keys.count(key) != 1 or key not in intact)
        fault = {0: "is missing", 1: "has another value"}.get(keys.count(key), "is there more than once")
        source = self.source(text)
        span = _span(source, node, min(present))[0], _span(source, node, max(present))[1]
        indent = source.indent(node.values[min(present)])
        expected = "".join(indented(entry.code, indent) + ",\n" for entry in self._entries.values())
        return self.drift(text, span, f"{self._entries[key].name} {fault}.", expected, bool(intact or memo))

    def site(self, text: Text) -> Site:
        source, node = self.source(text), self._find(text)
        start, end = source.span(node)
        if not node.keys:
            return Site(start, end, source.indent(node))
        return Site(source.span(node.values[-1])[1], end, source.indent(node.keys[-1] or node.values[-1]))

    def apply_text(self, text: Text) -> bytes:
        from patchbay._edits.python.libcst_rewrites import with_entries

        start, end = self.source(text).span(self._find(text))
        indent = self.site(text).indent
        entries = [
            text.localized(indented(entry.code, indent).lstrip(), start) for entry in self._entries.values()
        ]
        code = with_entries(text.body[start:end], entries, indent, text.line_end(start))
        return text.spliced(Splice(start, end, code, verbatim=True))

    def remember_text(self, text: Text) -> str | None:
        return "added"

    def revert_text(self, text: Text, memo: str | None) -> Iterator[bytes]:
        source, node = self.source(text), self._find(text)
        present = self._present(node)
        if not present:
            return
        # Neighbours come out together, unless a comment lies between them.
        first = last = max(present)
        while (
            first - 1 in present
            and "#" not in text.body[_span(source, node, first - 1)[1] : _span(source, node, first)[0]]
        ):
            first -= 1
        opening, closing = source.span(node)
        previous_end = _span(source, node, first - 1)[1] if first else opening + 1
        next_start = _span(source, node, last + 1)[0] if last + 1 < len(node.keys) else closing - 1
        span = _span(source, node, first)[0], _span(source, node, last)[1]
        for content in without_item(text, span, previous_end, next_start):
            yield from self.revert_text(decode(content), memo) if min(present) < first else [content]

    def clear_text(self, text: Text, memo: str | None) -> bytes | None:
        return next(self.revert_text(text, memo), None)

    def _present(self, node: ast.Dict) -> dict[int, str]:
        # A registry has hundreds of keys, so fingerprint only those that could be ours.
        names = {entry.name for entry in self._entries.values()}
        keys = {
            index: fingerprint(key)
            for index, key in enumerate(node.keys)
            if key and not (isinstance(key, ast.Constant) and repr(key.value) not in names)
        }
        return {index: key for index, key in keys.items() if key in self._entries}

    def _find(self, text: Text) -> ast.Dict:
        scope, _, name = self.place.rpartition(".")
        owner = self.definition(text, scope) if scope else self.source(text).tree
        assignments = [
            node
            for block in blocks(owner.body)
            for node in block
            if isinstance(node, (ast.Assign, ast.AnnAssign))
            for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
            if isinstance(target, ast.Name) and target.id == name
        ]
        if not assignments:
            raise self.missing(f"this build does not define {self.place}.")
        found = [node.value for node in assignments if isinstance(node.value, ast.Dict)]
        if len(found) != 1:
            cause = f"it is written out as a dictionary {len(found)} times, and must be once."
            raise NoPlaceError(
                self.drift(text, self.source(text).span(assignments[-1]), cause, f"{name} = {{...}}\n")
            )
        return found[0]


def _span(source: ParsedModule, node: ast.Dict, index: int) -> Offsets:
    return source.span(node.keys[index] or node.values[index])[0], source.span(node.values[index])[1]


def build(table: Table) -> list[Edit]:
    path, dictionary = table.path("file"), dotted_name(table, "dictionary")
    source = parse(decode(f"{{\n{dedented(table.text('entries'))}\n}}".encode()))
    statement = (
        source.tree.body[0] if isinstance(source, ParsedModule) and len(source.tree.body) == 1 else None
    )
    node = statement.value if isinstance(statement, ast.Expr) else None
    if not (isinstance(source, ParsedModule) and isinstance(node, ast.Dict) and node.keys and all(node.keys)):
        raise table.error("entries", 'must be dictionary entries, as in "key": value, "other": value')
    entries = {}
    for index, key in enumerate(filter(None, node.keys)):
        code = source.text.body[slice(*_span(source, node, index))]
        if isinstance(parse(decode(f"{{{code}}}".encode())), SyntaxError):  # the span cut its parentheses
            code = f"{ast.unparse(key)}: {ast.unparse(node.values[index])}"
        name = repr(key.value) if isinstance(key, ast.Constant) else ast.unparse(key)
        entries[fingerprint(key)] = CollectionEntry(name, code, fingerprint(node.values[index]))
    if len(entries) < len(node.keys):
        raise table.error("entries", "gives one key twice")
    return [AddEntries(path, dictionary, entries)]
