"""The LibCST half of the structural edits. Only `apply` imports it.

Each function is given the one call, dictionary or run of statements that `ast` found, never the whole
module: a rewrite then costs the same in any file, and cannot touch a byte outside its place.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar, cast

import libcst as cst

from patchbay._edits.python.source_edit import comments
from patchbay._target.core.errors import PatchbayError

Item = TypeVar("Item", bound=cst.Arg | cst.BaseDictElement)
Statement = cst.SimpleStatementLine | cst.BaseCompoundStatement

_TIGHT = cst.SimpleWhitespace("")


def with_argument(call_code: str, keyword: str, value: str, indent: str, line_end: str) -> str:
    """Sets a keyword argument of the call. A new one goes last, at `indent` if it gets its own line."""
    module, node = _expression(call_code, line_end)
    call = cst.ensure_type(node, cst.Call)
    new = _expression(value)[1]
    for argument in call.args:
        if argument.keyword and argument.keyword.value == keyword:
            return module.code_for_node(call.with_deep_changes(argument, value=new))
    added = cst.Arg(new, cst.Name(keyword), cst.AssignEqual(_TIGHT, _TIGHT))
    if not call.args:
        return module.code_for_node(call.with_changes(args=[added]))
    # LibCST gives the space before a call's `)` to its last argument, or to that argument's comma.
    *others, last = call.args
    closing = last.comma.whitespace_after if isinstance(last.comma, cst.Comma) else last.whitespace_after_arg
    if not isinstance(last.comma, cst.Comma):
        last = last.with_changes(whitespace_after_arg=_TIGHT)
    arguments, closing = _extended([*others, last], [added], closing, indent)
    arguments[-1] = arguments[-1].with_changes(whitespace_after_arg=closing)
    return module.code_for_node(call.with_changes(args=arguments))


def with_entries(dictionary_code: str, entries: list[str], indent: str, line_end: str) -> str:
    module, node = _expression(dictionary_code, line_end)
    dictionary = cst.ensure_type(node, cst.Dict)
    added = [cst.ensure_type(_expression(f"{{{entry}}}")[1], cst.Dict).elements[0] for entry in entries]
    if not dictionary.elements:
        return module.code_for_node(dictionary.with_changes(elements=added))
    elements, closing = _extended(dictionary.elements, added, dictionary.rbrace.whitespace_before, indent)
    return module.code_for_node(
        dictionary.with_changes(elements=elements, rbrace=cst.RightCurlyBrace(closing))
    )


def as_block(code: str, indent: str) -> str:
    """Formats unindented statements as a block at `indent`."""
    module, statements = _block(code, "")
    return _render(module, statements, indent)


def with_statements(run_code: str, indent: str, new_code: str, kept: dict[int, int]) -> str:
    """Replaces a run of statements with `new_code`.

    `kept` maps new statements to the old ones that stay. A removed statement's comments move to the next
    statement.
    """
    module, old = _block(run_code, indent)
    result = _block(new_code, "")[1]
    for position, origin in kept.items():
        result[position] = old[origin]
    carried: dict[int, list[cst.EmptyLine]] = {}
    for origin, statement in enumerate(old):
        if origin not in kept.values():
            after = max(
                (position + 1 for position, old_position in kept.items() if old_position < origin), default=0
            )
            carried.setdefault(min(after, len(result) - 1), []).extend(
                cst.EmptyLine(comment=cst.Comment(comment))
                for comment in comments(module.code_for_node(statement))
            )
    for position, statement in enumerate(result):
        lines = [*carried.get(position, ()), *statement.leading_lines]
        result[position] = statement.with_changes(leading_lines=[x for x in lines if position or x.comment])
    return _render(module, result, indent)


def _extended(
    items: Sequence[Item], added: list[Item], closing: cst.BaseParenthesizableWhitespace, indent: str
) -> tuple[list[Item], cst.BaseParenthesizableWhitespace]:
    """Appends `added` to `items` in their layout. Also returns the space before the closing bracket."""
    space = cst.SimpleWhitespace(" ")
    gaps: list[cst.BaseParenthesizableWhitespace] = [space] * len(added)
    if isinstance(closing, cst.ParenthesizedWhitespace):
        margin = cst.SimpleWhitespace(indent)
        gaps = [cst.ParenthesizedWhitespace(last_line=margin)] * len(added)
        gaps[0] = closing.with_changes(last_line=margin)  # the comments after the last item stay there
        closing = cst.ParenthesizedWhitespace(last_line=closing.last_line)
    comma = items[-1].comma
    commas = [cst.Comma(whitespace_after=gap) for gap in gaps]
    if isinstance(comma, cst.Comma):
        commas[0] = comma.with_changes(whitespace_after=gaps[0])
    endings = [*commas, cst.Comma() if isinstance(comma, cst.Comma) else comma]
    ended = [
        cast(Item, item.with_changes(comma=end))
        for item, end in zip([items[-1], *added], endings, strict=True)
    ]
    return [*items[:-1], *ended], closing


def _module(code: str) -> cst.Module:
    try:
        return cst.parse_module(code)
    except (cst.ParserSyntaxError, cst.CSTValidationError, RecursionError) as error:
        raise PatchbayError(
            "LibCST cannot parse the code that a structural edit rewrites.",
            [str(error)],
            "Write that edit as a `replace` or a diff.",
        ) from None


def _expression(code: str, line_end: str = "\n") -> tuple[cst.Module, cst.BaseExpression]:
    # In brackets, an expression may run over several lines.
    module = _module(f"[{code}]{line_end}")
    line = cst.ensure_type(module.body[0], cst.SimpleStatementLine)
    return module, cst.ensure_type(cst.ensure_type(line.body[0], cst.Expr).value, cst.List).elements[0].value


def _block(code: str, indent: str) -> tuple[cst.Module, list[Statement]]:
    if not indent:
        module = _module("pass\n" + code)  # or the first comments would be the module's header
        return module, list(module.body[1:])
    module = _module("if 1:\n" + code)
    block = cst.ensure_type(cst.ensure_type(module.body[0], cst.If).body, cst.IndentedBlock)
    statements = [node for node in block.body if isinstance(node, Statement)]
    # The parser took `indent` for the unit of indentation; blocks that use it must say so themselves.
    pinned = [node.visit(_PinIndent(module.default_indent)) for node in statements]
    return module.with_changes(default_indent="    "), [
        node for node in pinned if isinstance(node, Statement)
    ]


class _PinIndent(cst.CSTTransformer):
    def __init__(self, unit: str) -> None:
        super().__init__()
        self._unit = unit

    def on_leave(self, original_node: cst.CSTNodeT, updated_node: cst.CSTNodeT) -> cst.CSTNodeT:
        if isinstance(updated_node, cst.IndentedBlock | cst.Match) and updated_node.indent is None:
            return cast("cst.CSTNodeT", updated_node.with_changes(indent=self._unit))
        return updated_node


def _render(module: cst.Module, statements: list[Statement], indent: str) -> str:
    if not indent:
        return "".join(map(module.code_for_node, statements))
    return module.code_for_node(cst.IndentedBlock(statements, indent=indent)).removeprefix("\n")
