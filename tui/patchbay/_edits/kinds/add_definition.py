"""`add-definition`: a new function or class, in a module or inside a class."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from functools import cached_property

from patchbay._edits.edit import AFTER, BEFORE, Edit, Finding, Table
from patchbay._edits.python.source_edit import (
    DEFINITIONS,
    DefinitionNode,
    NoPlaceError,
    Site,
    StructuralEdit,
    code_of,
    dedented,
    definitions,
    dotted_name,
    fingerprint,
    indented,
    statements,
)
from patchbay._edits.text import Offsets, Splice, Text, decode


class AddDefinition(StructuralEdit):
    def __init__(
        self,
        path: str,
        code: str,
        node: DefinitionNode,
        others: Sequence[str],
        inside: str,
        before: str,
        marker: str,
    ) -> None:
        super().__init__(path, f"{inside}.{node.name}" if inside else node.name, marker + code)
        self._code = f"{marker}\n{code}" if marker else code
        self._node = node
        self._name = node.name
        self._others = others
        self._inside = inside
        self._before = before
        self._marker = marker
        self._gap = 1 if inside else 2
        self.new_code = self._spaced(self._code)

    @cached_property
    def _accepted(self) -> set[str]:
        """The fingerprints of our code, and of the other versions of it that the patch lists."""
        return {fingerprint(self._node), *self._others}

    def compare(self, text: Text, memo: str | None) -> Finding:
        found = definitions(self._scope(text), self._name)
        if len(found) == 1 and fingerprint(found[0]) in self._accepted:
            return AFTER
        markers = self._markers(text)
        if found:
            source = self.source(text)
            cause = (
                f"it is defined {len(found)} times."
                if len(found) > 1
                else f"its code is not the patch's (its fingerprint is {fingerprint(found[0])})."
            )
            start, end = source.span(found[-1])
            heading = self._comment_removals(text, found[-1])
            span = heading[-1].start if heading else start, end
            expected = indented(self._code, source.indent(found[-1]))
            return self.drift(text, span, cause, expected, partly_made=bool(memo or markers))
        if markers:
            return self.drift(
                text, markers[0], "its marker is there without it.", self._code, partly_made=True
            )
        self._insertion_point(text)
        return BEFORE

    def site(self, text: Text) -> Site:
        offset, indent = self._insertion_point(text)
        return Site(offset, offset, indent)

    def apply_text(self, text: Text) -> bytes:
        from patchbay._edits.python.libcst_rewrites import as_block

        offset, indent = self._insertion_point(text)
        return text.spliced(Splice(offset, offset, self._spaced(as_block(self._code, indent))))

    def remember_text(self, text: Text) -> str | None:
        return "added"

    def revert_text(self, text: Text, memo: str | None) -> Iterator[bytes]:
        node = definitions(self._scope(text), self._name)[-1]
        start, end = self.source(text).line_span(node)
        heading = self._comment_removals(text, node)
        while heading and heading[0].end == start:
            start = heading.pop(0).start
        for above in (not self._before, bool(self._before)):
            for gap in (self._gap, 3 - self._gap, 0):
                gaps = (gap, 0) if above else (0, gap)
                span = text.over_blank_lines((start, end), *gaps)
                yield text.spliced(Splice(*span), *heading)

    def clear_text(self, text: Text, memo: str | None) -> bytes | None:
        content = None
        while definitions(self._scope(text), self._name):
            content = next(self.revert_text(text, memo))
            text = decode(content)
        markers = self._markers(text)
        return text.spliced(*(Splice(*span) for span in markers)) if markers else content

    def _spaced(self, code: str) -> str:
        gap = "\n" * self._gap
        return code + gap if self._before else gap + code

    def _scope(self, text: Text) -> list[ast.stmt]:
        return (self.definition(text, self._inside) if self._inside else self.source(text).tree).body

    def _insertion_point(self, text: Text) -> tuple[int, str]:
        """Returns the offset at which the definition is inserted, and its indent."""
        source = self.source(text)
        if self._before:
            anchor = self.definition(text, f"{self._inside}.{self._before}".lstrip("."))
            start = source.line_span(anchor)[0]
            top = min((line[0] for line in text.comments_above(start)), default=start)
            return top or start, source.indent(anchor)  # comments that open the file stay first
        if not self._inside:
            return len(text.body), ""
        body = self._scope(text)
        if text.body[source.line_span(body[0])[0] : source.span(body[0])[0]].strip():
            cause = f"{self._inside} is written on one line, which leaves no room."
            raise NoPlaceError(self.drift(text, source.span(body[0]), cause, self._code))
        return source.line_span(body[-1])[1], source.indent(body[0])

    def _comment_removals(self, text: Text, node: DefinitionNode) -> list[Splice]:
        """Splices that remove the patch's own comments above the definition, the nearest first."""
        ours = [line.strip() for line in self._code.split("\n")]
        ours = ours[: next(index for index, line in enumerate(ours) if not line.startswith("#"))]
        removals = []
        for start, end in text.comments_above(self.source(text).line_span(node)[0]):
            if (comment := text.body[start:end].strip()) in ours:
                ours.remove(comment)
                removals.append(Splice(start, end))
        return removals

    def _markers(self, text: Text) -> list[Offsets]:
        lines = [text.lines(*span)[0] for span in text.find_all(self._marker)] if self._marker else []
        return [line for line in lines if text.body[slice(*line)].strip() == self._marker]


def build(table: Table) -> list[Edit]:
    path = table.path("file")
    code, key = code_of(table)
    code = dedented(code) + "\n"
    node, *others = statements(table, key, code)
    if others or not isinstance(node, DEFINITIONS):
        raise table.error(key, "must hold one function or class, and nothing else")
    # Only the comments that touch the definition go with it.
    lines = code.split("\n")[: node.end_lineno]
    head = min(part.lineno for part in (node, *node.decorator_list)) - 1
    lines = lines[max((index + 1 for index in range(head) if not lines[index].strip()), default=0) :]
    marker = (table.optional_text("marker") or "").strip()
    if marker and not (marker.startswith("#") and marker.isprintable()):
        raise table.error("marker", "must be one line of comment, starting with #")
    inside, before = (dotted_name(table, name) if table.has(name) else "" for name in ("inside", "before"))
    code = "\n".join(lines) + "\n"
    return [AddDefinition(path, code, node, table.texts("fingerprints"), inside, before, marker)]
