"""The undefined names, failing imports and repeats that a change brings. Earlier ones are not counted."""

from __future__ import annotations

import ast
import operator
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection, Container, Iterable, Iterator
from functools import lru_cache, partial
from typing import NamedTuple

from patchbay._edits.edit import Files
from patchbay._edits.kinds.add_file import AddDownload
from patchbay._planning.names.modules import (
    IMPORTS,
    MODEL_REGISTRY,
    NAME_TABLES,
    BuildFiles,
    Import,
    Modules,
    aliases_of,
    bound_name,
    imports_of,
    module_name,
    names_of,
    parse,
)
from patchbay._planning.names.undefined import bad_reads, evaluated_at_import
from patchbay._planning.state.part import id_of
from patchbay._planning.state.survey import Survey
from patchbay._target.core.install import in_workspace
from patchbay._target.core.line_diff import edited_regions
from patchbay._target.core.requests import Change

_EXCUSED = re.compile(rb"#\s*noqa:.*\bF821\b")  # the linters' code for an undefined name

_MAX_BITS = 128
_OPERATORS: dict[type[ast.operator], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.BitOr: operator.or_,
}

# Whether a change touches a range of lines, counted from 1.
IsEdited = Callable[[int, int], bool]


class NameProblem(NamedTuple):
    path: str
    line: int
    kind: str  # "undefined", "import", "repeated", "attribute", "unknown" or "call"
    name: str
    text: str
    for_typing: bool = False  # it cannot fail at run time
    at_import: bool = False  # importing the file is sure to fail
    module: str = ""  # that an import is from

    def __str__(self) -> str:
        return f"{self.path}:{self.line}: {self.text}"


def without(
    problems: Iterable[NameProblem],
    known: Iterable[NameProblem],
    key: Callable[[NameProblem], tuple[str, str]] = lambda problem: (problem.path, problem.text),
) -> list[NameProblem]:
    """The problems left when each known one cancels one like it, on any line. The last are cancelled."""
    problems = list(problems)
    surplus = Counter(map(key, problems))
    surplus.subtract(map(key, known))
    left = []
    for problem in problems:
        if surplus[key(problem)] > 0:
            surplus[key(problem)] -= 1
            left.append(problem)
    return left


def distinct(problems: Iterable[NameProblem]) -> list[NameProblem]:
    """The first of each problem that a file has several times, sorted by file and line."""
    firsts: dict[tuple[str, str], NameProblem] = {}
    for problem in sorted(problems, key=lambda problem: not problem.at_import):
        firsts.setdefault((problem.path, problem.text), problem)
    return sorted(firsts.values())


@lru_cache(maxsize=128)
def edited_lines(before: bytes | None, after: bytes | None) -> IsEdited:
    regions = edited_regions(before or b"", after or b"") if before != after else []
    starts, ends = [region[2] for region in regions], [region[3] for region in regions]
    return lambda first, last: bisect_left(ends, first) < bisect_left(starts, last)


def added_by_change(
    check: Callable[[bytes, ast.Module, IsEdited], list[NameProblem]],
    before: bytes | None,
    after: bytes | None,
) -> list[NameProblem]:
    """What `check` finds in a file after a change and not before it, blaming the edited lines first."""
    is_edited = edited_lines(before, after)
    found = check(after, tree, is_edited) if after and (tree := parse(after)) else []
    if not found:
        return []
    found.sort(key=lambda problem: (not is_edited(problem.line, problem.line), problem.line))
    known = check(before, old, edited_lines(after, before)) if before and (old := parse(before)) else []
    return without(found, known)


class FileFacts(NamedTuple):
    """What a change shows by its own file alone, so on any build. It is shared: do not change it."""

    parses: bool
    problems: list[NameProblem]
    lost_names: frozenset[str]  # those that the module no longer defines, or its own if it is deleted
    imports: list[Import]  # on edited lines
    module_reads: list[Import]
    attribute_reads: dict[str, int]  # a line for each name that the edited statements read


@lru_cache(maxsize=128)  # A review, its write and the check on types all ask, and parsing is their main cost.
def facts_of(change: Change) -> FileFacts:
    path, before, after = change
    if after is None:
        return FileFacts(False, [], frozenset([module_name(path).rpartition(".")[2]]), [], [], {})
    if (tree := parse(after)) is None:
        return FileFacts(False, [], frozenset(), [], [], {})
    is_edited, old = edited_lines(before, after), parse(before)
    nodes = list(edited_nodes(tree, is_edited))
    reads = (node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load))
    may_import = path == MODEL_REGISTRY or any(isinstance(node, IMPORTS) for node in nodes)
    imports = imports_of(path, tree) if may_import else ()
    return FileFacts(
        parses=True,
        problems=new_file_problems(*change),
        lost_names=names_of(old) - names_of(tree) - {"*"} if old else frozenset(),
        imports=[entry for entry in imports if is_edited(entry.first_line, entry.line)],
        module_reads=_module_reads(*change),
        attribute_reads={node.attr: node.lineno for node in reads},
    )


def new_file_problems(path: str, before: bytes | None, after: bytes | None) -> list[NameProblem]:
    """The undefined names and repeats that a change adds to one file."""
    lines = (after or b"").splitlines()
    return [
        problem
        for problem in added_by_change(partial(_problems_in, path), before, after)
        if not (problem.kind == "undefined" and _EXCUSED.search(lines[problem.line - 1]))
    ]


def _problems_in(path: str, source: bytes, tree: ast.Module, is_edited: IsEdited) -> list[NameProblem]:
    enums: set[str] = set()
    for statement in tree.body:
        if isinstance(statement, ast.ClassDef) and is_enum(statement, enums):
            enums.add(statement.name)
    undefined = [
        NameProblem(
            path, read.line, "undefined", read.name, f"{read.name} {read.how}", at_import=read.at_import
        )
        for read in bad_reads(source, tree, is_edited)
    ]
    repeats = [
        NameProblem(path, line, "repeated", name, f"the {what} {name} is given twice{where}")
        for node in edited_nodes(tree, is_edited)
        for what, where, given in _lists_in(node, enums)
        for line, name in _repeats(given)
    ]
    return sorted([*repeats, *undefined])


def edited_nodes(tree: ast.Module, is_edited: IsEdited) -> Iterator[ast.AST]:
    """Yields the nodes of the statements that a change touches."""
    waiting: list[ast.AST] = [tree]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.stmt):
            decorators = getattr(node, "decorator_list", None)
            first = decorators[0].lineno if decorators else node.lineno
            if not is_edited(first, node.end_lineno or first):
                continue
        yield node
        waiting += ast.iter_child_nodes(node)


def _lists_in(node: ast.AST, enums: Container[str]) -> Iterator[tuple[str, str, list[tuple[int, str]]]]:
    """Yields each list in the node that should hold no repeat, such as keywords or dictionary keys.

    Each comes as what the items are, where they are, and each item's line and text.
    """
    if isinstance(node, ast.Call):
        yield "keyword", "", [(keyword.lineno, keyword.arg) for keyword in node.keywords if keyword.arg]
    elif isinstance(node, ast.arguments):
        parameters = node.posonlyargs + node.args + node.kwonlyargs
        yield "parameter", "", [(parameter.lineno, parameter.arg) for parameter in parameters]
    elif isinstance(node, ast.Dict):
        entries = {  # The same entry twice does no harm.
            (ast.unparse(key), ast.dump(value)): key.lineno
            for key, value in zip(node.keys, node.values)
            if key and (isinstance(key, (ast.Name, ast.Attribute)) or _is_literal(key))
        }
        yield "dictionary key", "", sorted((line, key) for (key, _), line in entries.items())
    elif isinstance(node, ast.ClassDef) and is_enum(node, enums):
        members = list(members_of(node))
        where = f" in {node.name}"
        yield "enum member", where, [(line, name) for line, name, _ in members]
        values = [(line, ast.unparse(value)) for line, _, value in members if _is_literal(value)]
        yield "enum value", where, values


def _is_literal(node: ast.expr | None) -> bool:
    if isinstance(node, ast.Tuple):
        return all(map(_is_literal, node.elts))
    if isinstance(node, ast.BinOp):
        return _is_literal(node.left) and _is_literal(node.right)
    return _is_literal(node.operand) if isinstance(node, ast.UnaryOp) else isinstance(node, ast.Constant)


def _repeats(given: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    seen = set()
    for line, name in given:
        if name in seen:
            yield line, name
        seen.add(name)


def is_enum(node: ast.ClassDef, own_enums: Container[str] = ()) -> bool:
    return any(name.endswith(("Enum", "Flag")) or name in own_enums for name in map(ast.unparse, node.bases))


def members_of(node: ast.ClassDef) -> Iterator[tuple[int, str, ast.expr]]:
    """Yields each enum member's line, name and value. Arithmetic and `auto()` are worked out."""
    bases = {name.rpartition(".")[2] for name in map(ast.unparse, node.bases)}
    counts_up = bases <= {"Enum", "IntEnum", "int"}  # Other classes have their own `auto()`.
    highest: int | None = 0
    for statement in node.body:
        if isinstance(statement, ast.FunctionDef) and statement.name == "_generate_next_value_":
            counts_up = False
        if not isinstance(statement, (ast.Assign, ast.AnnAssign)) or statement.value is None:
            continue
        target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
        if not isinstance(target, ast.Name) or target.id.startswith("_"):
            continue
        number = _number(statement.value)
        if counts_up and highest is not None and ast.unparse(statement.value).endswith("auto()"):
            number = highest + 1
        highest = None if number is None or highest is None else max(highest, number)
        yield statement.lineno, target.id, statement.value if number is None else ast.Constant(number)


def _number(node: ast.expr) -> int | None:
    if isinstance(node, ast.Constant):
        return node.value if type(node.value) is int and node.value.bit_length() <= _MAX_BITS else None
    if not isinstance(node, ast.BinOp) or type(node.op) not in _OPERATORS:
        return None
    left, right = _number(node.left), _number(node.right)
    if left is None or right is None:
        return None
    if isinstance(node.op, (ast.Pow, ast.LShift)) and not 0 <= right <= _MAX_BITS:
        return None
    return _number(ast.Constant(_OPERATORS[type(node.op)](left, right)))


def new_name_problems(
    changes: Iterable[tuple[str, bytes | None, bytes | None]], build: BuildFiles, pending: Files
) -> list[NameProblem]:
    """The undefined names, failing imports and repeats that these changes introduce.

    `changes` holds each path with its bytes before and after. Other files are in `pending`, or in `build`.
    A name that the changes remove is also looked for in the files that stay as they are.
    """
    edited = python_changes(changes)
    before = Modules(build, {**pending, **{change.path: change.before for change in edited}})
    files = {**pending, **{change.path: change.after for change in edited}}
    after = Modules(build, files)
    problems: list[NameProblem] = []
    lost: set[str] = set()
    at_risk: dict[Change, list[Import]] = {}  # Checking all imports would read most of vLLM.
    for change in edited:
        facts = facts_of(change)
        problems += facts.problems
        lost |= facts.lost_names
        at_risk[change] = [*_from_modules(facts.module_reads, after), *facts.imports]
    if lost:
        by_path = {change.path: change for change in edited}
        for path, source in {**build.contents(build.mentioning(sorted(lost))), **files}.items():
            known = at_risk.setdefault(by_path.get(path, Change(path, source, source)), [])
            known += [entry for entry in _imports_of_names(path, source, lost) if entry not in known]
    return sorted([*problems, *_import_problems(at_risk, before, after)])


def python_changes(changes: Iterable[tuple[str, bytes | None, bytes | None]]) -> list[Change]:
    return [
        Change(path, before, after)
        for path, before, after in changes
        if _can_be_imported(path) and before != after
    ]


def _can_be_imported(path: str) -> bool:
    """False for a backup such as vllm/.bak/x.py, whose faults can never reach a server."""
    stem = path.removesuffix(".py")
    if in_workspace(path):  # A plugin there is loaded by its path.
        return stem != path
    # The top folder may have any name, if a .pth file leads to it.
    return stem != path and "." not in stem and all(map(str.isidentifier, stem.split("/")[1:-1]))


def _import_problems(
    at_risk: dict[Change, list[Import]], before: Modules, after: Modules
) -> list[NameProblem]:
    """The imports that fail after the changes, and did not before."""
    failing = after.lacking(entry for imports in at_risk.values() for entry in imports)
    pairs = ((change.path, entry) for change, imports in at_risk.items() for entry in imports)
    problems = [_import_problem(*found) for found in after.circular(pairs)]
    for change, imports in at_risk.items():
        if broken := {entry.target for entry in imports if entry in failing}:
            earlier = [
                *_imports(change.path, change.before),
                *_from_modules(_module_reads(change.path, change.after, change.before), before),
            ]
            earlier = [entry for entry in earlier if entry.target in broken]
            broken -= {entry.target for entry in before.lacking(earlier)}
            problems += [
                _import_problem(change.path, entry, failing[entry])
                for entry in imports
                if entry in failing and entry.target in broken
            ]
    return sorted(problems)


def _imports_of_names(path: str, source: bytes | None, names: set[str]) -> list[Import]:
    if not _can_be_imported(path) or not any(name.encode() in (source or b"") for name in names):
        return []
    own = (entry for entry in _imports(path, source) if not entry.is_standard)
    return [entry for entry in own if names & {entry.name, *entry.module.split(".")}]


def _module_reads(path: str, before: bytes | None, after: bytes | None) -> list[Import]:
    """Reads of `module.name` on edited lines, as the imports that they amount to.

    They are those that every import makes, and all like `envs.NAME`, which a type checker passes.
    """
    if not after or not (tree := parse(after)):
        return []
    is_edited = edited_lines(before, after)
    nodes = [
        node
        for node in edited_nodes(tree, is_edited)
        if isinstance(node, ast.Attribute) and is_edited(node.lineno, node.lineno)
    ]
    if not nodes:
        return []
    aliases, sure = aliases_of(path, tree), set(evaluated_at_import(tree))
    reads = []
    for node in nodes:
        first, dot, rest = ast.unparse(node.value).partition(".")
        module = aliases.get(first, "") + dot + rest
        if module.partition(".")[0] != "vllm":
            continue
        if _is_in_table(module, node.attr):
            is_judged = not _may_provide(after, node.attr)
        else:
            is_judged = (
                node in sure
                and isinstance(node.ctx, ast.Load)
                and not _may_provide(b"\n".join(after.splitlines()[: node.lineno - 1]), node.attr)
                and not _is_rebound(tree, first)
            )
        if is_judged:
            reads.append(
                Import(module, node.attr, False, node.lineno, node.lineno, node in sure, is_read=True)
            )
    return reads


def _may_provide(source: bytes, attribute: str) -> bool:
    return bool(re.search(rf"(?:has|set)attr\(.*{attribute}|\.{attribute} *=[^=]".encode(), source))


def _is_rebound(tree: ast.Module, name: str) -> bool:
    """Whether anything but an import sets this name."""
    return any(bound_name(node) == name for node in ast.walk(tree) if not isinstance(node, ast.alias))


def _is_in_table(module: str, name: str) -> bool:
    return module in NAME_TABLES and name.isupper()


def _from_modules(reads: list[Import], modules: Modules) -> list[Import]:
    """Those of the reads that are from a module of this build, and not from some other object."""
    return [
        read for read in reads if _is_in_table(read.module, read.name or "") or modules.is_module(read.module)
    ]


def _imports(path: str, source: bytes | None) -> Iterable[Import]:
    return imports_of(path, tree) if (tree := parse(source)) else ()


def _import_problem(path: str, failing: Import, reason: str) -> NameProblem:
    text = f"{reason} (under TYPE_CHECKING, so harmless to a server)" if failing.for_typing else reason
    name = failing.name or failing.module
    return NameProblem(
        path, failing.line, "import", name, text, failing.for_typing, failing.at_import, failing.module
    )


# The name problems of the patches that are on, each blamed on the patch that brings it.

_ANY_NAME = b"def __getattr__(name): ...\n"


def name_faults(survey: Survey, ids: Collection[str], build: BuildFiles) -> dict[str, list[NameProblem]]:
    """The problems that these applied patches bring, by patch. `survey` has files in place of `build`'s."""
    problems = new_name_problems(patched_files(survey, ids), build, files_of(survey))
    return by_patch(survey, ids, problems)


def files_of(survey: Survey) -> Files:
    """A survey's files. One that has not been downloaded yet may hold any name."""
    edits = (edit for subject in survey.subjects.by_key.values() for edit in subject.edits)
    placeholders = {edit.placeholder for edit in edits if isinstance(edit, AddDownload)}
    files = survey.snapshot.files
    return {path: _ANY_NAME if content in placeholders else content for path, content in files.items()}


def patched_files(survey: Survey, ids: Iterable[str]) -> list[Change]:
    """The Python files of these patches: with no patch on, and as they are."""
    paths = dict.fromkeys(path for patch_id in ids for path in survey.on_disk(patch_id).paths)
    stacks = {path: stack for path in paths if (stack := survey.stacks.at(path))}
    files = files_of(survey)
    return python_changes((path, stack.base[path], files[path]) for path, stack in stacks.items())


def by_patch(
    survey: Survey, ids: Collection[str], problems: Iterable[NameProblem]
) -> dict[str, list[NameProblem]]:
    """Sorts problems by the patch to blame. Those of a patch outside `ids` are left out."""
    found: dict[str, list[NameProblem]] = {}
    for problem in problems:
        for patch_id in _to_blame(survey, ids, problem):
            if patch_id in ids:
                found.setdefault(patch_id, []).append(problem)
    # Only now, since two patches may bring the same problem to one file.
    return {patch_id: distinct(its) for patch_id, its in found.items()}


def _to_blame(survey: Survey, ids: Collection[str], problem: NameProblem) -> list[str]:
    """The patch that added the line, else those that changed a line with the name, else those nearby."""
    if stack := survey.stacks.at(problem.path):
        lines = stack.layers.weaves[problem.path].view(stack.layers.everything)
        if problem.line < len(lines) and lines[problem.line][2] in stack.layers.by_key:
            return [id_of(lines[problem.line][2])]
    involved = [
        (path, stack.layers)
        for path in survey.snapshot.files
        if path == problem.path or module_name(path) == problem.module or not problem.module
        if (stack := survey.stacks.at(path))
    ]
    naming = {
        id_of(key)
        for path, layers in involved
        for _, text, added_by, removed_by in layers.weaves[path].lines
        for key in (added_by, removed_by)
        if key and key in layers.by_key and problem.name.encode() in text
    }
    near = {path for path, _ in involved if problem.module or path == problem.path}
    in_file = [patch_id for patch_id in ids if near.intersection(survey.on_disk(patch_id).paths)]
    return [patch_id for patch_id in in_file if patch_id in naming] or sorted(naming) or in_file or list(ids)
