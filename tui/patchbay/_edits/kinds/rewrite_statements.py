"""`rewrite-statements`: replaces consecutive statements in a function."""

from __future__ import annotations

import ast
import json
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from patchbay._edits.edit import AFTER, BEFORE, Edit, Finding, Table
from patchbay._edits.python.source_edit import (
    Site,
    StructuralEdit,
    blocks,
    comments,
    dedented,
    dotted_name,
    fingerprint,
    indented,
    share_a_line,
    spellings,
    statements,
)
from patchbay._edits.text import Splice, Text, outside, unify
from patchbay._target.core.python_source import parse_code

Statements = list[ast.stmt]


class Wording(NamedTuple):
    code: str
    nodes: Statements
    prints: list[str]

    def lines(self, start: int, end: int) -> str:
        """The code of these statements, with the comments above them."""
        ends = [0, *(node.end_lineno or node.lineno for node in self.nodes)]
        return "".join(line + "\n" for line in self.code.split("\n")[ends[start] : ends[end]])


class RewriteStatements(StructuralEdit):
    """Replaces a run of statements in a function.

    Statements in both the old and the new code keep the file's formatting. The memo is the original run.
    """

    def __init__(self, path: str, function: str, old: list[Wording], new: Wording) -> None:
        super().__init__(path, function, new.code)
        self._old = old
        self._new = new
        self.new_code = new.code

    def compare(self, text: Text, memo: str | None) -> Finding:
        source = self.source(text)
        olds, news = self._matches(text)
        runs = [*news, *(run for _, run in olds)]
        if len(runs) == 1:
            run = runs[0]
            if source.stands_alone(run[0], run[-1]) and not share_a_line(run):
                return AFTER if news else BEFORE
            cause = "the statements share a line with other code."
        elif runs:
            run = runs[0]
            cause = f"the statements are there {len(runs)} times, and must be there once."
        else:
            run = self._similar_run(text) or self.definition(text, self.place).body
            cause = "its statements match neither the original nor the patched version."
        only_new = set(self._new.prints).difference(*(old.prints for old in self._old))
        partly_made = memo is not None or any(fingerprint(node) in only_new for node in run)
        expected = indented((self._new if partly_made else self._old[0]).code, source.indent(run[0]))
        return self.drift(text, source.line_span(run[0], run[-1]), cause, expected, partly_made)

    def site(self, text: Text) -> Site:
        source, (_, run) = self.source(text), self._original(text)
        return Site(*source.line_span(run[0], run[-1]), source.indent(run[0]))

    def apply_text(self, text: Text) -> bytes:
        from patchbay._edits.python.libcst_rewrites import with_statements

        start, end, indent = self.site(text)
        kept = _kept(self._original(text)[0], self._new)
        code = with_statements(unify(text.body[start:end]), indent, self._new.code, kept)
        return text.spliced(Splice(start, end, code))

    def remember_text(self, text: Text) -> str | None:
        start, end, indent = self.site(text)
        return json.dumps([indent, text.body[start:end]])

    def revert_text(self, text: Text, memo: str | None) -> Iterator[bytes]:
        run = self._matches(text)[1][0]
        was = self._remembered_code(text, run, memo)
        start, end = self._with_own_comments(text, run, self._new.code + was)
        # Comments that someone has added or removed since would be undone by the remembered text.
        ours = Counter(comments(self._new.code))
        if was and Counter(comments(text.body[start:end])) - ours == Counter(comments(was)) - ours:
            yield text.spliced(Splice(start, end, was, verbatim=True))
        remembered = _prints_of(was)
        for old in sorted(self._old, key=lambda spelling: spelling.prints != remembered):
            yield from self._reverted_to(old, text, run)

    def clear_text(self, text: Text, memo: str | None) -> bytes | None:
        run = self._similar_run(text)
        source = self.source(text)
        if not run or not source.stands_alone(run[0], run[-1]):
            return None
        was = self._remembered_code(text, run, memo)
        span = self._with_own_comments(text, run, self._new.code + was)
        shipped = indented(self._old[0].code, source.indent(run[0]))
        return text.spliced(Splice(*span, was or shipped, verbatim=bool(was)))

    def _reverted_to(self, old: Wording, text: Text, run: Statements) -> Iterator[bytes]:
        """Yields the file with `run` reverted to `old`, statement by statement to keep comments."""
        source = self.source(text)
        kept = _kept(old, self._new)
        spans = []
        for position, node in enumerate(run):
            code = self._new.lines(position, position + 1)
            blank_lines = len(code) - len(code.lstrip("\n"))
            spans.append(text.over_blank_lines(self._with_own_comments(text, [node], code), blank_lines))
        removals = [
            Splice(*span, indented(self._others_comments(text.body[slice(*span)]), source.indent(run[0])))
            for position, span in enumerate(spans)
            if position not in kept
        ]
        insertions = []
        anchors = [(-1, -1), *kept.items(), (len(run), len(old.nodes))]
        for (new_from, old_from), (new_to, old_to) in zip(anchors, anchors[1:]):
            if code := indented(old.lines(old_from + 1, old_to), source.indent(run[0])):
                has_next = new_from + 1 < len(run)
                offset = source.line_span(run[new_from + 1])[0] if has_next else spans[-1][1]
                insertions.append((spans[new_from + 1][0] if new_from + 1 < new_to else offset, code))
        yield text.spliced(*removals, *(Splice(offset, offset, code) for offset, code in insertions))
        tops = [min([offset, *(line[0] for line in text.comments_above(offset))]) for offset, _ in insertions]
        yield text.spliced(*removals, *(Splice(top, top, code) for top, (_, code) in zip(tops, insertions)))

    def _others_comments(self, code: str) -> str:
        """The comments in `code` that are not the patch's own, each on a line of its own."""
        theirs = Counter(comments(code)) - Counter(comments(self._new.code))
        return "".join(f"{comment}\n" for comment in theirs.elements())

    def _remembered_code(self, text: Text, run: Statements, memo: str | None) -> str:
        """The original code from the memo. Empty if there is none, or the block's indent has changed."""
        try:
            indent, code = json.loads(memo or "")
        except (ValueError, TypeError):
            return ""
        return str(code) if indent == self.source(text).indent(run[0]) else ""

    def _with_own_comments(self, text: Text, run: Statements, code: str) -> tuple[int, int]:
        """The run's lines, with any comment lines just above it that come from `code`."""
        start, end = self.source(text).line_span(run[0], run[-1])
        own = comments(code)
        for line in text.comments_above(start):
            if (comment := text.body[slice(*line)].strip()) not in own:
                break
            own.remove(comment)
            start = line[0]
        return start, end

    def _original(self, text: Text) -> tuple[Wording, Statements]:
        """The old statements in a text that reads BEFORE, and which wording they have."""
        return self._matches(text)[0][0]

    def _matches(self, text: Text) -> tuple[list[tuple[Wording, Statements]], list[Statements]]:
        source = self.source(text)
        found: dict[bool, dict[tuple[int, int], tuple[Wording, Statements]]] = {False: {}, True: {}}
        for block in blocks(self.definition(text, self.place).body):
            prints = [fingerprint(node) for node in block]
            for wording in (*self._old, self._new):
                for first in range(len(block)):
                    if prints[first : first + len(wording.prints)] == wording.prints:
                        run = block[first : first + len(wording.prints)]
                        span = source.span(run[0])[0], source.span(run[-1])[1]
                        found[wording is self._new].setdefault(span, (wording, run))
        olds, news = found[False], found[True]
        return (
            [olds[span] for span in outside(sorted(olds), sorted(news))],
            [news[span][1] for span in outside(sorted(news), sorted(olds))],
        )

    def _similar_run(self, text: Text) -> Statements | None:
        """Finds the unbroken run of statements with the same targets, tests or callees as the patch's."""
        roles = {_role(node) for wording in (*self._old, self._new) for node in wording.nodes}
        for block in blocks(self.definition(text, self.place).body):
            if hits := [index for index, node in enumerate(block) if _role(node) in roles]:
                return block[hits[0] : hits[-1] + 1] if hits[-1] - hits[0] + 1 == len(hits) else None
        return None


def _role(node: ast.stmt) -> tuple[str, ...]:
    value = node.value if isinstance(node, ast.Expr) else None
    heads = [getattr(node, name, None) for name in ("target", "test")] + getattr(node, "targets", [])
    heads.append(value.func if isinstance(value, ast.Call) else value)
    prints = [fingerprint(head) for head in heads if head]
    return type(node).__name__, *(prints if prints or isinstance(node, ast.Return) else [fingerprint(node)])


def _kept(old: Wording, new: Wording) -> dict[int, int]:
    """Maps the index of each statement of `new` that is also in `old`, in order, to its index there."""
    kept: dict[int, int] = {}
    start = 0
    for position, statement_print in enumerate(new.prints):
        if statement_print in old.prints[start:]:
            kept[position] = old.prints.index(statement_print, start)
            start = kept[position] + 1
    return kept


def _prints_of(code: str) -> list[str]:
    tree = parse_code(f"if 1:\n{code}")
    block = tree.body[0] if isinstance(tree, ast.Module) else None
    return [fingerprint(node) for node in block.body] if isinstance(block, ast.If) else []


def _wording(table: Table, key: str, code: str) -> Wording:
    nodes = statements(table, key, code)
    if share_a_line(nodes):
        raise table.error(key, "must give each statement a line of its own")
    lines = code.split("\n")[: nodes[-1].end_lineno]
    return Wording("\n".join(lines) + "\n", nodes, [fingerprint(node) for node in nodes])


def build(table: Table) -> list[Edit]:
    path, function = table.path("file"), dotted_name(table, "function")
    old = [_wording(table, "old", code) for code in spellings(table, "old")]
    new = _wording(table, "new", dedented(table.text("new")))
    if any(spelling.prints == new.prints for spelling in old):
        raise table.error("new", "is the same as `old`")
    return [RewriteStatements(path, function, old, new)]
