"""The base of every edit that finds its place in a Python module by its syntax."""

from __future__ import annotations

import ast
import hashlib
import re
import sys
from abc import abstractmethod
from collections.abc import Iterator
from functools import lru_cache
from textwrap import dedent
from typing import NamedTuple, Union

from patchbay._edits.edit import EditState, Files, Finding, Table
from patchbay._edits.text import LINE_END, Offsets, Splice, Text, decode, unify, whole_lines
from patchbay._edits.text_edit import TextEdit
from patchbay._target.core.python_source import parse_code

Function = Union[ast.FunctionDef, ast.AsyncFunctionDef]
DefinitionNode = Union[Function, ast.ClassDef]
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class NoPlaceError(Exception):
    """The code to edit is missing, or has a shape that cannot be edited."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.cause)
        self.finding = finding


class SourceEdit(TextEdit):
    @abstractmethod
    def compare(self, text: Text, memo: str | None) -> Finding:
        """As `inspect_text`, but it may raise NoPlaceError."""

    def inspect_text(self, text: Text, memo: str | None) -> Finding:
        try:
            return self.compare(text, memo)
        except NoPlaceError as error:
            return error.finding

    def clear(self, files: Files, memo: str | None) -> Files | None:
        try:
            cleared = super().clear(files, memo)
        except NoPlaceError:
            return None
        return cleared if cleared and self.fits(cleared, None) else None

    def source(self, text: Text) -> ParsedModule:
        source = parse(text)
        if isinstance(source, SyntaxError):
            version = "{}.{}".format(*sys.version_info)
            cause = f"the file does not parse under Python {version}, which runs Patchbay: {source.msg}."
            raise NoPlaceError(Finding(EditState.NEITHER, self.path, source.lineno, cause=cause))
        return source

    def missing(self, cause: str) -> NoPlaceError:
        return NoPlaceError(Finding(EditState.MISSING, self.path, cause=cause))

    def definition(self, text: Text, dotted: str) -> DefinitionNode:
        """Finds the function or class with a dotted name such as `Class.method`."""
        names = dotted.split(".")
        # Most builds lack most places, and saying so should not cost a parse.
        scope = self.source(text).tree.body if names[0] in text.body else []
        for depth, name in enumerate(names, 1):
            found = definitions(scope, name)
            if not found:
                raise self.missing(f"this build does not define {'.'.join(names[:depth])}.")
            if len(found) > 1:
                span = self.source(text).line_span(found[1])
                raise NoPlaceError(self.drift(text, span, f"{name} is defined {len(found)} times.", ""))
            scope = found[0].body
        return found[0]


class Site(NamedTuple):
    """The text that a structural edit replaces, and the indent of its new lines."""

    start: int
    end: int
    indent: str


class StructuralEdit(SourceEdit):
    """An edit that LibCST makes. Its result depends only on `new_code` and the site, so a mod can hold it."""

    costly = True
    new_code: str

    @abstractmethod
    def site(self, text: Text) -> Site:
        """Return the place that `apply_text` changes in a text that reads BEFORE."""


def blocks(body: list[ast.stmt]) -> list[list[ast.stmt]]:
    """`body` and its nested `if`, `try`, `with`, `match` and loop blocks, which share its scope."""
    found = [body]
    for block in found:
        for statement in block:
            if not isinstance(statement, DEFINITIONS):
                parts = [statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
                inner = (
                    getattr(part, name, None) for part in parts for name in ("body", "orelse", "finalbody")
                )
                found.extend(filter(None, inner))
    return found


def definitions(body: list[ast.stmt], name: str) -> list[DefinitionNode]:
    return [
        node
        for block in blocks(body)
        for node in block
        if isinstance(node, DEFINITIONS)
        and node.name == name
        and not any(
            getattr(decorator, "attr", getattr(decorator, "id", "")) == "overload"
            for decorator in node.decorator_list
        )
    ]


def share_a_line(nodes: list[ast.stmt]) -> bool:
    """Whether any of these consecutive statements starts on the line where the one before ends."""
    return any(first.end_lineno == second.lineno for first, second in zip(nodes, nodes[1:]))


def dotted_name(table: Table, key: str) -> str:
    name = table.text(key)
    if not all(part.isidentifier() for part in name.split(".")):
        raise table.error(key, "must be a Python name, such as get_model or Class.method")
    return name


def code_of(table: Table) -> tuple[str, str]:
    """Returns the text of `code`, or of the file that `from` names, and which of the two keys was used."""
    if not table.has("from"):
        key, code = "code", table.text("code")
    elif table.has("code"):
        raise table.error("from", "cannot be given together with `code`")
    else:
        key, code = "from", decode(table.file("from")).body
    if not code.strip():
        raise table.error(key, "is empty")
    return whole_lines(code), key


def statements(table: Table, key: str, code: str) -> list[ast.stmt]:
    tree = parse_code(code)
    if isinstance(tree, SyntaxError):
        raise table.error(
            key, f"is not Python: {tree.msg}" + (f" (line {tree.lineno})" if tree.lineno else "")
        )
    if not tree.body:
        raise table.error(key, "holds no code")
    return tree.body


def spellings(table: Table, key: str) -> list[str]:
    """Reads a key that holds one piece of code, or a list of its variants in different builds."""
    value = table.value(key, object, "")
    found = [value] if isinstance(value, str) else list(table.texts(key))
    if not found:
        raise table.error(key, "is an empty list")
    return [dedented(spelling) for spelling in found]


def dedented(code: str) -> str:
    code = unify(code).strip("\n").rstrip()
    if code[:1].isspace():
        return dedent(code)
    return code


# Python source as `ast` sees it: cached trees, offsets into the text, and fingerprints.

PositionedNode = Union[ast.stmt, ast.expr, ast.keyword]

_STRING_OR_COMMENT = r"""(?s)('{3}|"{3}|'|")(?:\\.|[^\\])*?\1|(#[^\r\n]*)"""
_NOT_MEANING = {"ctx", "kind", "type_comment", "type_ignores"}


class ParsedModule:
    """A module that parses."""

    def __init__(self, text: Text, tree: ast.Module) -> None:
        self.text = text
        self.tree = tree
        ends = LINE_END if "\r" in text.body else "\n"
        self._starts = [0, *(match.end() for match in re.finditer(ends, text.body))]

    def line_offset(self, number: int) -> int:
        return self._starts[min(number, len(self._starts)) - 1]

    def span(self, node: PositionedNode) -> Offsets:
        start = self._offset(node.lineno, node.col_offset)
        if decorators := getattr(node, "decorator_list", None):
            start = self.text.body.rfind("@", 0, self.span(decorators[0])[0])
        return start, self._offset(node.end_lineno or node.lineno, node.end_col_offset or 0)

    def line_span(self, first: PositionedNode, last: PositionedNode | None = None) -> Offsets:
        """The whole lines from `first` to `last`."""
        end = self.span(last or first)[1]
        return self.text.line_start(self.span(first)[0]), self.text.next_line(end)

    def indent(self, node: PositionedNode) -> str:
        line = self.text.body[slice(*self.line_span(node))]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def stands_alone(self, first: PositionedNode, last: PositionedNode | None = None) -> bool:
        """Whether these nodes have their lines to themselves, apart from a comment."""
        start, end = self.line_span(first, last)
        before = self.text.body[start : self.span(first)[0]]
        after = self.text.body[self.span(last or first)[1] : end]
        return not before.strip() and after.strip(" \t;,\r\n")[:1] in ("", "#")

    def _offset(self, line: int, column: int) -> int:
        start = self.line_offset(line)
        # `ast` counts columns in UTF-8 bytes.
        return start + len(self.text.body[start : start + column].encode()[:column].decode(errors="ignore"))


@lru_cache(maxsize=16)
def parse(text: Text) -> ParsedModule | SyntaxError:
    tree = parse_code(text.body)
    return tree if isinstance(tree, SyntaxError) else ParsedModule(text, tree)


def indented(code: str, indent: str) -> str:
    """Indents `code`, except blank lines and lines inside a multi-line string."""
    strings = [match.span() for match in re.finditer(_STRING_OR_COMMENT, code) if not match[2]]

    def prefix(line: re.Match[str]) -> str:
        return "" if any(start < line.start() < end for start, end in strings) else indent

    return re.sub(r"(?m)^(?=.)", prefix, code)


def comments(code: str) -> list[str]:
    """The comments in whole lines of code, in order."""
    return [match[2].rstrip() for match in re.finditer(_STRING_OR_COMMENT, code) if match[2]]


def is_docstring(node: ast.AST) -> bool:
    value = node.value if isinstance(node, ast.Expr) else None
    return isinstance(value, ast.Constant) and isinstance(value.value, str)


def fingerprint(node: ast.AST) -> str:
    """A hash of the code that ignores comments and layout, and is the same under every Python.

    `ast.dump` will not do: new releases add fields, leave out empty ones, and split f-strings in other
    places.
    """
    words = []
    pending: list[object] = [node]
    while pending:
        item = pending.pop()
        if isinstance(item, list):
            words.append(f"[{len(item)}")
            pending.extend(reversed(item))
        elif isinstance(item, ast.AST):
            fields = _meaningful_fields(item)
            words.append(f"{type(item).__name__}({','.join(fields)})")
            pending.extend(reversed(fields.values()))
        else:
            words.append(hex(item) if type(item) is int else ascii(item))
    return hashlib.sha256(" ".join(words).encode()).hexdigest()[:32]


def _meaningful_fields(node: ast.AST) -> dict[str, object]:
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and is_docstring(node):
        return {"words": " ".join(str(node.value.value).split())}  # formatters re-indent docstrings
    if isinstance(node, ast.JoinedStr):
        parts: list[object] = [""]
        for part in node.values:
            if isinstance(part, ast.Constant):
                parts[-1] = f"{parts[-1]}{part.value!s}"
            else:
                parts += [part, ""]
        return {"parts": parts}
    fields = {name: getattr(node, name, None) for name in sorted(node._fields) if name not in _NOT_MEANING}
    return {name: value for name, value in fields.items() if value is not None and value != []}


# Removes an argument or a dictionary entry without LibCST, reversing how it was added.


def without_item(text: Text, item: Offsets, previous_end: int, next_start: int) -> Iterator[bytes]:
    """Yields the file with one argument or dictionary entry removed, in each likely layout.

    `previous_end` and `next_start` are the edges of its neighbours, or of the brackets.
    """
    before, after = _bare(text.body[previous_end : item[0]]), _bare(text.body[item[1] : next_start])
    comma_before, comma_after = before.find(","), after.find(",")
    # `ast` leaves an item's own parentheses out of its span.
    start = item[0] - len(before[comma_before + 1 :].lstrip())
    end = item[1] + len(after.partition(",")[0].rstrip())
    past_comma = item[1] + comma_after + 1 if comma_after >= 0 else end
    line_start, line_end = text.line_start(start), text.next_line(past_comma)
    if not text.body[line_start:start].strip() and not _bare(text.body[past_comma:line_end]).strip():
        lines = Splice(line_start, line_end)
        if comma_after < 0 <= comma_before:
            yield text.spliced(Splice(previous_end + comma_before, previous_end + comma_before + 1), lines)
        yield text.spliced(lines)
    elif comma_before >= 0 and "#" not in text.body[previous_end + comma_before : start]:
        yield text.spliced(Splice(previous_end + comma_before, end))
    else:
        spaced = comma_after >= 0 and text.body.startswith(" ", past_comma)
        yield text.spliced(Splice(start, past_comma + spaced))


def _bare(gap: str) -> str:
    """The text between two items, with its comments blanked out."""
    return re.sub(r"#[^\r\n]*", lambda comment: " " * len(comment[0]), gap)
