"""What an edit that is not a diff relies on beyond its hunks: that a text occurs once, that a name is free.

The export counts those things, and the mod counts them again on another build.
"""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterator, Sequence

from ..core.python_source import tree_of
from .bundle import Guard

# Its kind; the dotted name of the class or function that holds it; and what it is.
Fact = tuple[str, ...]

TEXT, DEFINITION, NAME, KEY, CALL, ARGUMENT, STATEMENT = (
    *("text", "definition", "assignment to", "key"),
    *("call of", "argument", "statement"),
)


def text_guard(text: str, before: bytes, after: bytes) -> Guard:
    was, now = (_occurrences(text, content) for content in (before, after))
    return Guard((TEXT, "", text), was, now - was)


def structure_guards(before: bytes, after: bytes, statements: bool) -> list[Guard]:
    """Guards for the code that an edit adds or removes, and for the definitions and calls that hold it.

    `statements` says that the edit rewrites whole statements.
    """
    was, now = _facts(before) or Counter(), _facts(after) or Counter()
    guards = {}
    for fact in sorted({*(was - now), *(now - was)}):
        kind, scope, *what = fact
        holders = [(DEFINITION, *scope.rpartition(".")[::2])] if scope else []
        is_in_new_code = any(holder not in was for holder in holders)
        if is_in_new_code or kind not in ((STATEMENT,) if statements else (DEFINITION, KEY, ARGUMENT)):
            continue
        is_free = kind == STATEMENT and now[fact] > was[fact]
        guards[fact] = Guard(fact, None if is_free else was[fact], now[fact] - was[fact])
        holders += [(NAME if kind == KEY else CALL, scope, what[0])] * (kind in (KEY, ARGUMENT))
        for holder in holders:
            guards.setdefault(holder, Guard(holder, was[holder], now[holder] - was[holder]))
    return list(guards.values())


def broken(guards: Sequence[Guard], before: bytes, after: bytes | None = None) -> str | None:
    """Why the edit cannot be trusted on these bytes. Without `after`, only its starting point is checked."""
    counts = [_counts(guards, content) for content in (before, after) if content is not None]
    for index, (fact, expected, change) in enumerate(guards):
        found = [None if each is None else each[index] for each in counts]
        if found[0] is None:
            return "this Python cannot parse it, so the patch's place cannot be confirmed."
        if expected not in (None, found[0]):
            return f"{_in_words(fact)} occurs {found[0]} times, and the patch was made for {expected}."
        if found[1:] not in ([], [found[0] + change]):
            return f"the hunk fits, but not in the place where it changes {_in_words(fact)}."
    return None


def _counts(guards: Sequence[Guard], content: bytes) -> list[int] | None:
    facts = _facts(content) if any(guard.fact[0] != TEXT for guard in guards) else Counter()
    if facts is None:
        return None
    return [_occurrences(fact[2], content) if fact[0] == TEXT else facts[fact] for fact, _, _ in guards]


def _in_words(fact: Fact) -> str:
    kind, scope, *what = fact
    shown = " ".join(" ".join(what).split())
    return f"the {kind} `{shown[:60]}`" + (f" in {scope}" if scope else "")


def _occurrences(text: str, content: bytes) -> int:
    return content.replace(b"\r\n", b"\n").count(text.encode())


def _facts(content: bytes) -> Counter[Fact] | None:
    tree = tree_of(content)
    return None if tree is None else Counter(_walk(tree, content.removeprefix(b"\xef\xbb\xbf").splitlines()))


def _walk(tree: ast.Module, lines: list[bytes]) -> Iterator[Fact]:
    def spelling(node: ast.stmt | ast.expr) -> str:
        """A node's source, with spaces and quotes normalised.

        Not `ast.dump`, which differs between Pythons.
        """
        own = lines[node.lineno - 1 : node.end_lineno]
        own[-1] = own[-1][: node.end_col_offset]
        own[0] = own[0][node.col_offset :]
        return " ".join(b" ".join(own).decode(errors="replace").replace("'", '"').split())

    todo: list[tuple[ast.AST, str, str]] = [(tree, "", "")]
    while todo:
        node, scope, target = todo.pop()
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            yield DEFINITION, scope, node.name
            scope = f"{scope}.{node.name}".lstrip(".")
        elif isinstance(node, (ast.If, ast.While)):
            yield STATEMENT, scope, spelling(node.test)
        elif isinstance(node, ast.stmt) and not hasattr(node, "body"):
            yield STATEMENT, scope, spelling(node)
        if isinstance(node, (ast.Assign, ast.AnnAssign)):
            target = spelling(node.targets[0] if isinstance(node, ast.Assign) else node.target)
            yield NAME, scope, target
        elif isinstance(node, ast.Dict):
            yield from ((KEY, scope, target, spelling(key)) for key in node.keys if key)
        elif isinstance(node, ast.Call):
            callee = spelling(node.func)
            yield CALL, scope, callee
            yield from (
                (ARGUMENT, scope, callee, f"{each.arg}={spelling(each.value)}") for each in node.keywords
            )
        todo += [(child, scope, target) for child in ast.iter_child_nodes(node)]
