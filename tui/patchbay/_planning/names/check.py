"""The name problems that a change brings. Those that the files had before are not counted."""

from __future__ import annotations

import ast
import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence

from patchbay._diffs.differ import edited_regions
from patchbay._edits.edit import PackageLayout
from patchbay._edits.python.source_edit import Function
from patchbay._planning.names.modules import (
    FUNCTIONS,
    Import,
    Modules,
    blocks_of,
    imports_of,
    module_name,
    names_of,
    parse,
)
from patchbay._planning.names.unaffected import (
    keep_only,
    may_declare_global,
    without_unaffected_functions,
)
from patchbay._planning.names.within_file import NameProblem, problems_in
from patchbay._target.core.hunks import lines_of
from patchbay._target.core.line_diff import Region

_EXCUSED = re.compile(rb"#\s*noqa:.*\bF821\b")  # the linters' code for an undefined name


def new_name_problems(
    changes: Iterable[tuple[str, bytes | None, bytes | None]],
    layout: PackageLayout,
    mentioning: Callable[[list[str]], list[str]] | None = None,
    on_parsed: Callable[[str, ast.Module | None], None] = lambda path, tree: None,
) -> list[NameProblem]:
    """Returns the undefined names, failing imports and repeats that these changes introduce.

    `changes` holds each path with its bytes before and after, and `layout` gives all other files.
    `mentioning` lists the files that hold any of some words. With it, a name that the change removes is also
    looked for in the imports of the files that stay as they are. `on_parsed` gets each changed file's tree,
    less the code that the change cannot affect, or None if the file does not parse.
    """
    files = {
        path: (before, after) for path, before, after in changes if path.endswith(".py") and before != after
    }
    edits = [_EditedFile(path, *versions, on_parsed) for path, versions in files.items()]
    problems = [problem for edit in edits for problem in edit.problems]
    lost = {name for edit in edits for name in edit.lost}
    if lost and mentioning and (others := [path for path in mentioning(sorted(lost)) if path not in files]):
        edits += [_EditedFile(path, source, source) for path, source in layout.contents(others).items()]
    imports = {edit: edit.imports_at_risk(lost) for edit in edits}
    after = Modules(layout, {path: versions[1] for path, versions in files.items()})
    before = Modules(layout, {path: versions[0] for path, versions in files.items()})
    failing = after.lacking(each for its in imports.values() for each in its)
    for edit, its in imports.items():
        if broken := {each[:3] for each in its if each in failing}:
            known = {
                each[:3] for each in before.lacking(each for each in edit.old_imports() if each[:3] in broken)
            }
            problems += [
                _problem(edit.path, each, failing[each]) for each in its if each[:3] in broken - known
            ]
    # Once for each file, at its first line.
    firsts = {(each.path, each.text): each for each in sorted(problems, reverse=True)}
    return sorted(firsts.values())


def _problem(path: str, failing: Import, reason: str) -> NameProblem:
    text = f"{reason} (under TYPE_CHECKING, so harmless to a server)" if failing.for_typing else reason
    return NameProblem(path, failing.line, "import", failing.name or failing.module, text, failing.for_typing)


class _EditedFile:
    def __init__(
        self,
        path: str,
        before: bytes | None,
        after: bytes | None,
        on_parsed: Callable[[str, ast.Module | None], None] = lambda path, tree: None,
    ) -> None:
        self.path = path
        self._before, self._after = before, after
        self._regions = edited_regions(before or b"", after or b"") if before != after else []
        # Not kept: the garbage collector would scan every tree again and again.
        tree = self._tree()
        inside = self._enclosing_functions(tree) if tree else {}
        self.lost = self._lost_names(tree, inside)  # names that it defined, or its own name if it is deleted
        self._reach = [(1, sys.maxsize)]  # the lines on which the change may bring a problem
        if tree and inside and len(inside) == len(self._regions):
            self._reach = [_lines_of(each) for each in inside.values()]
            lines = (after or b"").splitlines()
            text = b" ".join(line for first, last in self._reach for line in lines[first - 1 : last])
            keep_only(inside.values(), set(re.findall(r"\w+", text.decode(errors="replace"))), tree)
        self._imports = list(imports_of(path, tree)) if tree else []
        self.problems = self._own_problems(tree) if tree and self._regions else []
        on_parsed(path, tree)

    def _tree(self, lost: Sequence[bytes] = ()) -> ast.Module | None:
        after = self._after
        return parse(after and without_unaffected_functions(after, self._is_edited, lost)) or parse(after)

    def _own_problems(self, tree: ast.Module) -> list[NameProblem]:
        # Any function may use a name that is lost.
        if not self.lost and not any(
            first <= each.line <= last for each in problems_in(self.path, tree) for first, last in self._reach
        ):
            return []
        old, new = (
            problems_in(self.path, whole) if (whole := parse(source)) else []
            for source in (self._before, self._after)
        )
        more = Counter(each.text for each in new) - Counter(each.text for each in old)
        lines = (self._after or b"").splitlines()
        added = [
            each
            for each in new
            if each.text in more and not (each.kind == "undefined" and _EXCUSED.search(lines[each.line - 1]))
        ]
        on_new_lines = {each.text for each in added if self._is_edited(each.line, each.line)}
        return [
            each for each in added if each.text not in on_new_lines or self._is_edited(each.line, each.line)
        ]

    def imports_at_risk(self, lost: set[str]) -> list[Import]:
        imports = self._imports
        mentioned = [name for name in map(os.fsencode, lost) if name in (self._after or b"")]
        if mentioned and (tree := self._tree(mentioned)):
            imports = list(imports_of(self.path, tree))
        return [
            each
            for each in imports
            if self._is_edited(each.first_line, each.line) or lost & {each.name, *each.module.split(".")}
        ]

    def old_imports(self) -> list[Import]:
        tree = parse(self._before)
        return list(imports_of(self.path, tree)) if tree else []

    def _is_edited(self, first: int, last: int) -> bool:
        return any(start < last and end >= first for _, _, start, end in self._regions)

    def _enclosing_functions(self, tree: ast.Module) -> dict[Region, Function]:
        """Maps each edited region to the function around it, if its change cannot reach beyond that."""
        found: dict[Region, Function] = {}
        functions, old_lines = list(_functions(tree)), lines_of(self._before or b"")
        for region in self._regions:
            old_start, old_end, start, end = region
            removed = [line for line in old_lines[old_start:old_end] if line.strip()]
            for each in functions:
                if each.lineno <= start and end <= (each.end_lineno or 0):
                    is_deeper = all(line[: each.col_offset + 1].isspace() for line in removed)
                    if is_deeper and not may_declare_global(b"".join(removed)):
                        found[region] = each
        return found

    def _lost_names(self, tree: ast.Module | None, inside: Container[Region]) -> set[str]:
        if self._after is None:
            return {module_name(self.path).rpartition(".")[2]}
        if tree is None or self._before is None:
            return set()
        # Most changes stay inside functions, and parsing is the main cost here.
        if all(region in inside for region in self._regions if region[0] < region[1]):
            return set()
        old = parse(self._before)
        return names_of(old) - names_of(tree) - {"*"} if old else set()


def _lines_of(function: Function) -> tuple[int, int]:
    return min(each.lineno for each in (function, *function.decorator_list)), function.end_lineno or 0


def _functions(node: ast.AST) -> Iterator[Function]:
    """Yields the functions and methods that are not nested in another function."""
    for each in blocks_of(node):
        if isinstance(each, FUNCTIONS):
            yield each
        else:
            yield from _functions(each)
