"""Finds local variables that a function may read before it has set them."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from patchbay._planning.names.modules import FUNCTIONS, bound_name

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)

# The names that are sure to be set. None stands for code that is never reached.
_Known = frozenset[str] | None


def unset_reads(function: ast.FunctionDef | ast.AsyncFunctionDef) -> list[ast.Name]:
    """Returns the reads of local variables that may not be set yet.

    Conditions are not compared, so some of these are harmless. One that a merge adds rarely is.
    """
    flow = _Flow()
    flow.block(function.body, frozenset(_parameters(function.args)))
    return [each for each in flow.doubtful if each.id in flow.assigned - flow.declared]


class _Flow:
    def __init__(self) -> None:
        self.doubtful: list[ast.Name] = []
        self.assigned: set[str] = set()
        self.declared: set[str] = set()  # global or nonlocal

    def block(self, statements: list[ast.stmt], known: _Known) -> _Known:
        for each in statements:
            known = None if known is None else self._statement(each, known)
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
            return _common(*(self.block(each.body, self._run(known, each.pattern)) for each in node.cases))
        elif hasattr(node, "handlers"):  # `try`, with or without a star
            return self._try(node, known)  # type: ignore[arg-type]
        elif isinstance(node, ast.AnnAssign):
            return self._run(known, node.value, node.target) if node.value else known
        else:
            if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
                self.doubtful += [node.target] * (node.target.id not in known)
            known = self._run(known, node)
            return None if _leaves(node) else known
        return known

    def _try(self, node: ast.Try, known: frozenset[str]) -> _Known:
        ends = [self.block(node.orelse, self.block(node.body, known))]
        ends += [self.block(each.body, known | {each.name or ""}) for each in node.handlers]
        after, cleaned = _common(*ends), self.block(node.finalbody, known.union(*map(_stored, node.body)))
        return None if after is None or cleaned is None else after.union(*map(_stored, node.finalbody))

    def _run(self, known: frozenset[str], *nodes: ast.AST) -> frozenset[str]:
        for node in nodes:
            reads, stored, early = _names_in(node)
            self.doubtful += [each for each in reads if each.id not in known and each.id not in early]
            known = self._set(known, *early, *stored)
        return known

    def _set(self, known: frozenset[str], *names: str) -> frozenset[str]:
        self.assigned.update(names)
        return known.union(names)


def _common(*ends: _Known) -> _Known:
    reached = [each for each in ends if each is not None]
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
        elif isinstance(node, _COMPREHENSIONS):
            inner, own, assigned = _names_in(*ast.iter_child_nodes(node))
            reads += [each for each in inner if each.id not in own]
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
    return (each.arg for each in ast.iter_child_nodes(arguments) if isinstance(each, ast.arg))
