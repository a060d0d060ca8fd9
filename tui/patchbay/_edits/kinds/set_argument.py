"""`set-argument`: sets one keyword argument of one call in a function."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from patchbay._edits.edit import AFTER, BEFORE, Edit, Finding, Table
from patchbay._edits.python.source_edit import (
    NoPlaceError,
    Site,
    StructuralEdit,
    dedented,
    dotted_name,
    fingerprint,
    indented,
    spellings,
    without_item,
)
from patchbay._edits.text import Offsets, Splice, Text
from patchbay._target.core.python_source import parse_code

MAX_QUOTED = 40


class SetArgument(StructuralEdit):
    """Sets one keyword argument of a call.

    Without `old`, the original call lacks the argument. The memo is the original argument.
    """

    def __init__(self, path: str, function: str, callee: str, keyword: str, old: dict[str, str], new: str):
        super().__init__(path, function, new)
        self._callee = callee
        self._keyword = keyword
        self._old = old  # fingerprint by spelling
        self._new = new
        self.new_code = f"{keyword}={new}"
        self._made = _value_fingerprint(new)

    def compare(self, text: Text, memo: str | None) -> Finding:
        call, argument = self._find(text)
        if argument is None and not self._old:
            return BEFORE
        expected = self._written(
            text, call, argument, self._new if memo else next(iter(self._old), self._new)
        )
        if argument is None:
            cause = f"{self._callee}(...) is not given {self._keyword}."
            return self.drift(text, self.source(text).span(call), cause, expected + ",\n")
        value = fingerprint(argument.value)
        if value == self._made:
            return AFTER
        if value in self._old.values():
            return BEFORE
        found = _quoted(argument.value, text.body[slice(*self.source(text).span(argument.value))])
        cause = f"{self._keyword} is {found}, which is neither the original nor the patched value."
        start, end = span = self.source(text).span(argument)
        expected = text.body[text.line_start(start) : start] + expected + text.body[end : text.next_line(end)]
        return self.drift(text, span, cause, expected, partly_made=memo is not None)

    def site(self, text: Text) -> Site:
        source = self.source(text)
        call, argument = self._find(text)
        if argument:
            return Site(*source.span(argument), source.indent(argument))
        start, end = source.span(call)
        last = max(_arguments(call), key=source.span, default=None)
        return Site(source.span(last)[1] if last else start, end, source.indent(last or call))

    def apply_text(self, text: Text) -> bytes:
        from patchbay._edits.python.libcst_rewrites import with_argument

        start, end = self.source(text).span(self._find(text)[0])
        indent = self.site(text).indent
        value = text.localized(indented(self._new, indent).lstrip(), start)
        code = with_argument(text.body[start:end], self._keyword, value, indent, text.line_end(start))
        return text.spliced(Splice(start, end, code, verbatim=True))

    def remember_text(self, text: Text) -> str | None:
        argument = self._find(text)[1]
        return text.body[slice(*self.source(text).span(argument))] if argument else ""

    def revert_text(self, text: Text, memo: str | None) -> Iterator[bytes]:
        source = self.source(text)
        call, argument = self._find(text)
        if argument is None:
            return
        span = source.span(argument)
        if not self._old:
            spans = sorted(source.span(node) for node in _arguments(call))
            opening = text.body.index("(", source.span(call.func)[1]) + 1
            previous_end = max((end for _, end in spans if end <= span[0]), default=opening)
            next_start = min(
                (start for start, _ in spans if start >= span[1]), default=source.span(call)[1] - 1
            )
            yield from without_item(text, span, previous_end, next_start)
            return
        restored = [Splice(*span, memo, verbatim=True)] if memo else []
        restored += [Splice(*span, self._written(text, call, argument, spelling)) for spelling in self._old]
        for leftovers in _leftovers(text, span, source.indent(argument)):
            for splice in restored:
                yield text.spliced(splice, *leftovers)

    def clear_text(self, text: Text, memo: str | None) -> bytes | None:
        return next(self.revert_text(text, memo), None)

    def _find(self, text: Text) -> tuple[ast.Call, ast.keyword | None]:
        function = self.definition(text, self.place)
        calls = [
            node
            for node in ast.walk(function)
            if isinstance(node, ast.Call) and f".{_name(node.func)}".endswith(f".{self._callee}")
        ]
        if len(calls) > 1:
            returned = [node.value for node in ast.walk(function) if isinstance(node, ast.Return)]
            if self._old:
                calls = [call for call in calls if self._argument(call)] or calls
            calls = [call for call in calls if call in returned] or calls
        if len(calls) != 1:
            cause = f"it calls {self._callee} {len(calls)} times, and must call it once."
            span = self.source(text).span(function)
            raise NoPlaceError(self.drift(text, span, cause, f"{self._callee}(..., {self._keyword}=...)\n"))
        return calls[0], self._argument(calls[0])

    def _argument(self, call: ast.Call) -> ast.keyword | None:
        return next((argument for argument in call.keywords if argument.arg == self._keyword), None)

    def _written(self, text: Text, call: ast.Call, argument: ast.keyword | None, value: str) -> str:
        return f"{self._keyword}={indented(value, self.source(text).indent(argument or call)).lstrip()}"


def _leftovers(text: Text, argument: Offsets, indent: str) -> list[list[Splice]]:
    """The ways to treat a comment beside the argument on a revert, as splices, the likeliest first.

    A script that pastes a commented value over several lines leaves a line of spaces under the comment. A
    person's comment has none, and stays unless the file as shipped proves otherwise.
    """
    rest = r"[^\r\n]*"
    remark = rf",([ \t]*#{rest}(?:\r?\n{indent}[ \t]+#{rest})*(\r?\n[ \t]*(?=\r?\n))?)"
    match = re.compile(remark).match(text.body, argument[1])
    if not match:
        return [[]]
    whole = [Splice(*match.span(1))]
    if match[2] and match[2].endswith((" ", "\t")):
        return [whole, []]
    return [[], whole, [Splice(match.start(1), match.start(2))]] if match[2] else [[], whole]


def _arguments(call: ast.Call) -> list[ast.expr | ast.keyword]:
    return [*call.args, *call.keywords]


def _name(node: ast.expr) -> str:
    names = []
    while isinstance(node, ast.Attribute):
        names.append(node.attr)
        node = node.value
    return ".".join([node.id if isinstance(node, ast.Name) else "?", *reversed(names)])


def _quoted(value: ast.expr, code: str) -> str:
    if isinstance(value, ast.Call):
        return f"{_name(value.func)}(...)"
    code = " ".join(code.split())
    return code if len(code) <= MAX_QUOTED else code[:MAX_QUOTED] + "..."


def _value_fingerprint(code: str) -> str:
    """The fingerprint of an argument's value. Empty if `code` cannot stand as one argument."""
    tree = parse_code(f"f(x={code}, y=0)")
    statement = tree.body[0] if isinstance(tree, ast.Module) and len(tree.body) == 1 else None
    call = statement.value if isinstance(statement, ast.Expr) else None
    if isinstance(call, ast.Call) and _name(call.func) == "f" and len(call.keywords) == 2:
        return fingerprint(call.keywords[0].value)
    return ""


def build(table: Table) -> list[Edit]:
    path, function, callee = table.path("file"), dotted_name(table, "function"), dotted_name(table, "call")
    keyword, new = table.text("argument"), dedented(table.text("new"))
    if not keyword.isidentifier():
        raise table.error("argument", "must be the name of a keyword argument")
    old = {
        spelling: _value_fingerprint(spelling)
        for spelling in (spellings(table, "old") if table.has("old") else ())
    }
    made = _value_fingerprint(new)
    if not made or not all(old.values()):
        raise table.error("old" if made else "new", "must be one Python expression")
    if made in old.values():
        raise table.error("new", "is the same as `old`")
    return [SetArgument(path, function, callee, keyword, old, new)]
