"""Finds repeated definitions and possibly unset names that a merge introduces.

Code may do these things on purpose, so they are faults only when the merge brings them about.
"""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterator

from patchbay._planning.names.clashes import clashes_in
from patchbay._planning.names.modules import FUNCTIONS, blocks_of, names_of, parse
from patchbay._planning.names.unset_locals import unset_reads
from patchbay._planning.names.within_file import NameProblem

Versions = tuple[bytes | None, bytes | None]  # a file without the patch, and with it


def may_surprise(path: str, tree: ast.Module) -> bool:
    """A quick test of whether `surprises` could find anything in this file.

    The functions that the change leaves alone may be empty in `tree`.
    """
    return any(_oddities(path, tree, flow=True)) or _has_star(tree)


def surprises(path: str, new: Versions, old: Versions | None) -> list[NameProblem]:
    """Returns the repeated definitions and possibly unset names that only the merged file has.

    Those that the new build has are left out, as are those that the patch had on the `old` one, if known.
    """

    def found(source: bytes | None) -> list[NameProblem]:
        tree = parse(source)
        return list(_oddities(path, tree, flow=old is not None)) if tree else []

    def tally(source: bytes | None) -> Counter[str]:
        return Counter(each.text for each in found(source))

    merged = found(new[1])
    more = Counter(each.text for each in merged) - tally(new[0])
    if more and old:
        more -= tally(old[1]) - tally(old[0])
    known = set((new[0] or b"").splitlines())
    lines = (new[1] or b"").splitlines()
    # One for each text, on a line of the patch if there is one.
    ranked = sorted(merged, key=lambda each: lines[each.line - 1] not in known)
    return sorted({each.text: each for each in ranked if each.text in more}.values()) + (
        _hidden_by_a_star(path, new[1], old[1]) if old else []
    )


def _oddities(path: str, tree: ast.Module, flow: bool) -> Iterator[NameProblem]:
    yield from clashes_in(path, tree)
    for function in _functions(tree) if flow else ():
        for name, line in {each.id: each.lineno for each in reversed(unset_reads(function))}.items():
            yield NameProblem(path, line, "undefined", name, f"{name} may be used before it is set")


def _hidden_by_a_star(path: str, merged: bytes | None, patched: bytes | None) -> list[NameProblem]:
    """Finds uses of names that the old patched file defined, and the merged file leaves to an `import *`.

    After `import *` any name may be defined, so no others are reported.
    """
    tree = parse(merged)
    if not tree or not _has_star(tree) or not (old := parse(patched)):
        return []
    from pyflakes import checker, messages

    lost = names_of(old) - names_of(tree)
    return [
        NameProblem(path, each.lineno, "undefined", name, f"{name} is not defined, unless by an `import *`")
        for each in checker.Checker(tree, path).messages
        if isinstance(each, messages.ImportStarUsage) and (name := str(each.message_args[0])) in lost
    ]


def _has_star(tree: ast.Module) -> bool:
    return any(isinstance(each, ast.ImportFrom) and each.names[0].name == "*" for each in tree.body)


def _functions(node: ast.AST) -> Iterator[ast.FunctionDef | ast.AsyncFunctionDef]:
    for each in blocks_of(node):
        if isinstance(each, FUNCTIONS):
            yield each
        yield from _functions(each)
