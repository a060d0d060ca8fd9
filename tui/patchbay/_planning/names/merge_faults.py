"""Finds repeated definitions and possibly unset names that a merge introduces.

Code may do these things on purpose, so they are faults only when the merge brings them about.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from patchbay._planning.names.check import IsEdited, NameProblem, added_by_change
from patchbay._planning.names.modules import (
    FUNCTIONS,
    blocks_of,
    bound_name,
    imported_as,
    names_of,
    parse,
    statements_in,
)
from patchbay._planning.names.undefined import COMPREHENSIONS, reads_of

_EXTENDING = ("overload", ".setter", ".getter", ".deleter", ".register")

# The names that are sure to be set. None stands for code that is never reached.
_Known = frozenset[str] | None


def suspect_code(path: str, before: bytes | None, after: bytes | None, flow: bool) -> list[NameProblem]:
    """The repeated definitions that a change adds to a file, and with `flow` the locals that may be unset."""

    def check(source: bytes, tree: ast.Module, is_edited: IsEdited) -> list[NameProblem]:
        return list(_suspects_in(path, tree, flow))

    return added_by_change(check, before, after)


def _suspects_in(path: str, tree: ast.Module, flow: bool) -> Iterator[NameProblem]:
    yield from clashes_in(path, tree)
    if not flow:
        return
    for function in statements_in(tree):
        if isinstance(function, FUNCTIONS):
            first_lines = {read.id: read.lineno for read in reversed(unset_reads(function))}
            for name, line in first_lines.items():
                yield NameProblem(path, line, "undefined", name, f"{name} may be used before it is set")


def hidden_by_star_import(path: str, merged: bytes | None, patched: bytes | None) -> list[NameProblem]:
    """Finds uses of names that the old patched file defined, and the merged file leaves to an `import *`.

    After `import *` any name may be defined, so no others are reported.
    """
    tree = parse(merged)
    if not tree or not _has_star(tree) or not (old := parse(patched)):
        return []
    lost = names_of(old) - names_of(tree)
    return [
        NameProblem(
            path, read.lineno, "undefined", read.id, f"{read.id} is not defined, unless by an `import *`"
        )
        for read in reads_of(tree, lost)
    ]


def _has_star(tree: ast.Module) -> bool:
    return any(isinstance(node, ast.ImportFrom) and node.names[0].name == "*" for node in tree.body)


def clashes_in(path: str, node: ast.AST, prefix: str = "") -> Iterator[NameProblem]:
    is_scope = isinstance(node, (ast.Module, ast.ClassDef))
    seen: dict[str, str | None] = {}
    for statement in blocks_of(node):
        for name, origin in _definitions(path, statement) if is_scope else ():
            if name in seen and name != "_" and (origin is None or origin != seen[name]):
                line = statement.lineno  # type: ignore[attr-defined]
                yield NameProblem(path, line, "repeated", name, f"{prefix}{name} is defined twice")
            seen[name] = origin
        yield from clashes_in(
            path, statement, f"{prefix}{statement.name}." if isinstance(statement, ast.ClassDef) else prefix
        )
    yield from _repeated_options(path, getattr(node, "body", []))


def _definitions(path: str, node: ast.AST) -> list[tuple[str, str | None]]:
    """Each name that a statement defines afresh, with what it imports: the same import twice does no harm."""
    if isinstance(node, (*FUNCTIONS, ast.ClassDef)):
        called = (
            decorator.func if isinstance(decorator, ast.Call) else decorator
            for decorator in node.decorator_list
        )
        extends = any(ast.unparse(decorator).endswith(_EXTENDING) for decorator in called)
        return [] if extends else [(node.name, None)]
    if isinstance(node, (ast.Assign, ast.AnnAssign)):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        names = [target.id for target in targets if isinstance(target, ast.Name)]
        if isinstance(node.value, (ast.Dict, ast.Constant)) or node.value is None:
            return [(name, None) for name in names]
        read = {child.id for child in ast.walk(node.value) if isinstance(child, ast.Name)}
        return [(name, None) for name in names if name not in read]
    return [(name, origin) for name, origin in imported_as(path, node) if name != "*"]


def _repeated_options(path: str, block: list[ast.stmt]) -> Iterator[NameProblem]:
    """Yields a problem for each command-line option that a block adds twice with `add_argument`.

    When the server starts, argparse refuses these. A parser's groups share its options.
    """
    seen: set[tuple[str, str]] = set()
    for statement in block:
        if isinstance(statement, ast.Assign):  # It may be another parser from here on.
            seen -= {key for key in seen if key[0] and key[0] in map(ast.unparse, statement.targets)}
        call = statement.value if isinstance(statement, ast.Expr) else None
        if (
            isinstance(call, ast.Call)
            and isinstance(call.func, ast.Attribute)
            and call.func.attr == "add_argument"
        ):
            parser = ast.unparse(call.func.value)
            for option in (str(one.value) for one in call.args if isinstance(one, ast.Constant)):
                key = ("" if parser.endswith("group") else parser, option)
                if key in seen:
                    yield NameProblem(
                        path, statement.lineno, "repeated", option, f"the option {option} is added twice"
                    )
                seen.add(key)


def unset_reads(function: ast.FunctionDef | ast.AsyncFunctionDef) -> list[ast.Name]:
    """Returns the reads of local variables that may not be set yet.

    Conditions are not compared, so some of these are harmless. One that a merge adds rarely is.
    """
    flow = _Flow()
    flow.block(function.body, frozenset(_parameters(function.args)))
    return [read for read in flow.doubtful if read.id in flow.assigned - flow.declared]


class _Flow:
    def __init__(self) -> None:
        self.doubtful: list[ast.Name] = []
        self.assigned: set[str] = set()
        self.declared: set[str] = set()  # global or nonlocal

    def block(self, statements: list[ast.stmt], known: _Known) -> _Known:
        for statement in statements:
            known = None if known is None else self._statement(statement, known)
        return known

    def _statement(self, node: ast.stmt, known: frozenset[str]) -> _Known:
        if isinstance(node, (ast.Global, ast.Nonlocal)):
            self.declared.update(node.names)
        elif isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            return self._set(known, node.name)
        elif isinstance(node, ast.If):
            known = self._run(known, node.test)
            return _common(self.block(node.body, known), self.block(node.orelse, known))
        elif isinstance(node, (ast.For, ast.AsyncFor, ast.While)):
            # A loop is taken to run at least once, as most code assumes.
            head = (node.test,) if isinstance(node, ast.While) else (node.iter, node.target)
            known = self._run(known, *head)
            self.block(node.body, known)
            self.block(node.orelse, known := known.union(*map(_stored, node.body)))
        elif isinstance(node, (ast.With, ast.AsyncWith)):
            return self.block(node.body, self._run(known, *node.items))
        elif isinstance(node, ast.Match):
            known = self._run(known, node.subject)
            return _common(*(self.block(case.body, self._run(known, case.pattern)) for case in node.cases))
        elif hasattr(node, "handlers"):  # `try`, with or without a star
            return self._try(node, known)  # type: ignore[arg-type]
        elif isinstance(node, ast.AnnAssign):
            return self._run(known, node.value, node.target) if node.value else known
        else:
            updated = node.target if isinstance(node, ast.AugAssign) else None
            if isinstance(updated, ast.Name) and updated.id not in known:
                self.doubtful.append(updated)
            known = self._run(known, node)
            return None if _leaves(node) else known
        return known

    def _try(self, node: ast.Try, known: frozenset[str]) -> _Known:
        ends = [self.block(node.orelse, self.block(node.body, known))]
        ends += [self.block(handler.body, known | {handler.name or ""}) for handler in node.handlers]
        after, cleaned = _common(*ends), self.block(node.finalbody, known.union(*map(_stored, node.body)))
        return None if after is None or cleaned is None else after.union(*map(_stored, node.finalbody))

    def _run(self, known: frozenset[str], *nodes: ast.AST) -> frozenset[str]:
        for node in nodes:
            reads, stored, early = _names_in(node)
            self.doubtful += [read for read in reads if read.id not in known and read.id not in early]
            known = self._set(known, *early, *stored)
        return known

    def _set(self, known: frozenset[str], *names: str) -> frozenset[str]:
        self.assigned.update(names)
        return known.union(names)


def _common(*ends: _Known) -> _Known:
    reached = [end for end in ends if end is not None]
    return frozenset.intersection(*reached) if reached else None


def _leaves(node: ast.stmt) -> bool:
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        called = node.value.func
        return getattr(called, "id", getattr(called, "attr", "")) in ("exit", "_exit", "assert_never")
    if isinstance(node, ast.Assert):
        return isinstance(node.test, ast.Constant) and not node.test.value
    return isinstance(node, (ast.Return, ast.Raise, ast.Continue, ast.Break))


def _names_in(*nodes: ast.AST) -> tuple[list[ast.Name], list[str], list[str]]:
    """Returns the names that these nodes read, those that they set, and those that a `:=` in them sets."""
    reads: list[ast.Name] = []
    stored, early = [], []
    waiting = list(reversed(nodes))
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            reads.append(node)
        elif isinstance(node, ast.Attribute):  # With names, most of the nodes.
            waiting.append(node.value)
        elif isinstance(node, COMPREHENSIONS):
            inner, own, assigned = _names_in(*ast.iter_child_nodes(node))
            reads += [read for read in inner if read.id not in own]
            early += assigned
        elif not isinstance(node, (ast.Lambda, ast.Constant)):
            if isinstance(node, ast.NamedExpr):
                early.append(node.target.id)
            elif name := bound_name(node):
                stored.append(name)
            if not isinstance(node, (ast.Name, *FUNCTIONS, ast.ClassDef)):
                waiting += reversed(list(ast.iter_child_nodes(node)))
    return reads, stored, early


def _stored(node: ast.AST) -> list[str]:
    return _names_in(node)[1]


def _parameters(arguments: ast.arguments) -> Iterator[str]:
    return (child.arg for child in ast.iter_child_nodes(arguments) if isinstance(child, ast.arg))
