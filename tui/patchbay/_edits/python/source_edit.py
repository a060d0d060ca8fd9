"""The base of every edit that finds its place in a Python module by its syntax."""

from __future__ import annotations

import ast
import sys
from abc import abstractmethod

from patchbay._edits.edit import EditState, Files, Finding
from patchbay._edits.manifest_table import Table
from patchbay._edits.python.syntax import ParsedModule, parse
from patchbay._edits.text import Text, decode, unify, whole_lines
from patchbay._edits.text_edit import TextEdit
from patchbay._target.core.python_source import parse_code

Function = ast.FunctionDef | ast.AsyncFunctionDef
DefinitionNode = Function | ast.ClassDef


class NoPlaceError(Exception):
    """The edit's place is not there, or not in a shape that can be edited."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.cause)
        self.finding = finding


class SourceEdit(TextEdit):
    @abstractmethod
    def compare(self, text: Text, memo: str | None) -> Finding:
        """As `judge`, but it may raise NoPlaceError."""

    def judge(self, text: Text, memo: str | None) -> Finding:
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
        """The function or class that a name such as `Class.method` leads to."""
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


def blocks(body: list[ast.stmt]) -> list[list[ast.stmt]]:
    """`body` and the blocks under its `if`, `try`, `with`, `match` and loops: all of one scope."""
    found = [body]
    for block in found:
        for statement in block:
            if not isinstance(statement, DefinitionNode):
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
        if isinstance(node, DefinitionNode)
        and node.name == name
        and not any(
            getattr(each, "attr", getattr(each, "id", "")) == "overload" for each in node.decorator_list
        )
    ]


def dotted_name(table: Table, key: str) -> str:
    name = table.text(key)
    if not all(part.isidentifier() for part in name.split(".")):
        raise table.error(key, "must be a Python name, such as get_model or Class.method")
    return name


def code_of(table: Table) -> tuple[str, str]:
    """The text of `code`, or of the file that `from` names; and which key gave it."""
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
    """One piece of code, or a list of the ways in which builds write it."""
    value = table.value(key, object, "")
    found = [value] if isinstance(value, str) else list(table.texts(key))
    if not found:
        raise table.error(key, "is an empty list")
    return [dedented(each) for each in found]


def dedented(code: str) -> str:
    code = unify(code).strip("\n").rstrip()
    if code[:1].isspace():
        from textwrap import dedent

        return dedent(code)
    return code
