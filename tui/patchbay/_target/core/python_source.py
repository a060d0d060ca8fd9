"""Python source that may be broken: parsing it, and reading its strings and imports."""

from __future__ import annotations

import ast
import re
import symtable
import threading
import warnings
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Union

# `catch_warnings`, and `ast.parse` in some 3.11 releases, are not safe across threads.
_PARSING = threading.Lock()


def parse_code(code: str | bytes) -> ast.Module | SyntaxError:
    """The syntax tree, or a SyntaxError as a value.

    Never raises, and never prints the source's own warnings.
    """
    with _PARSING, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return ast.parse(code)
        except SyntaxError as error:
            return error
        except (RecursionError, MemoryError):
            return SyntaxError("it nests too deeply")
        except ValueError:
            return SyntaxError("it holds bytes that are not text")


def tree_of(code: str | bytes) -> ast.Module | None:
    tree = parse_code(code)
    return None if isinstance(tree, SyntaxError) else tree


def global_reads(code: bytes, besides: Container[str]) -> set[str]:
    """The other names that any part of the code looks up in its module. Empty if it does not compile."""
    with _PARSING, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            tables = [symtable.symtable(code.decode("utf-8-sig", "replace"), "source", "exec")]
        except (SyntaxError, RecursionError, MemoryError, ValueError):
            return set()
    for table in tables:
        tables += table.get_children()
    symbols = (
        table.lookup(name) for table in tables for name in table.get_identifiers() if name not in besides
    )
    return {symbol.get_name() for symbol in symbols if symbol.is_referenced() and symbol.is_global()}


def has_word(source: bytes, word: str) -> bool:
    return word.encode() in source and re.search(rf"\b{re.escape(word)}\b".encode(), source) is not None


# Checks the `strings` of a `[[require]]` or `[[upstream]]` table.

# Not by parsing, which is slow, and fails on a broken file and on one for a newer Python.
_COMMENT_OR_STRING = (
    rb"(?s)#[^\r\n]*"
    rb'|"""([^"\\]*(?:(?:\\.|"(?!""))[^"\\]*)*)"""'
    rb"|'''([^'\\]*(?:(?:\\.|'(?!''))[^'\\]*)*)'''"
    rb'|"([^"\\\n]*(?:\\.[^"\\\n]*)*)"'
    rb"|'([^'\\\n]*(?:\\.[^'\\\n]*)*)'"
)


def has_strings(path: str, content: bytes | None, values: Sequence[str]) -> bool:
    """Whether the file exists, and has each value written out as a whole string literal."""
    if content is None:
        return False
    wanted = {value.encode() for value in values}
    if not all(b'"%b"' % text in content or b"'%b'" % text in content for text in wanted):
        return False
    if not wanted or not path.endswith(".py"):
        return True
    for literal in _literals(content, wanted):
        wanted.discard(literal)
        if not wanted:
            return True
    return False


def _literals(source: bytes, wanted: set[bytes]) -> Iterator[bytes]:
    """Yields the source's string literals that are in `wanted` or hold a `{`, also from inside f-strings."""
    for found in re.finditer(_COMMENT_OR_STRING, source):
        text = found[found.lastindex] if found.lastindex else None
        if text is not None and (text in wanted or b"{" in text):
            prefix = source[max(found.start() - 2, 0) : found.start()].lower().replace(b"r", b"")[-1:]
            if prefix != b"b":
                yield text
            if prefix == b"f":
                yield from _literals(text, wanted)


# Part of each hook's `find_spec`. A finder put in front of ours, as editable installs do, would bypass it.
STAY_FIRST = """\
        ahead = sys.meta_path[: sys.meta_path.index(self)] if self in sys.meta_path else []
        if any(type(finder).__name__ != 'Finder' or not hasattr(finder, 'package') for finder in ahead):
            sys.meta_path[: len(ahead) + 1] = [self, *ahead]
"""


def imported_at_top(path: str, source: bytes) -> list[str]:
    """The modules of vLLM that unindented `from` statements name. A text search, so it may list extras."""
    found = re.findall(rb"\nfrom (?=vllm\b|\.)(\.*)([\w.]*) import", b"\n" + source)
    above = [(path.split("/")[: -len(dots)] if dots else [], name.decode()) for dots, name in found]
    return [".".join([*package, name]).rstrip(".") for package, name in above]


# The `import-boundary` check: what a package's roots can reach must not load certain modules on import.

ImportNode = Union[ast.Import, ast.ImportFrom]
ModuleFiles = Mapping[str, Union[bytes, None]]


class ImportBoundary:
    def __init__(self, package: str, roots: Sequence[str], forbid: Sequence[str]) -> None:
        self.folder = package.strip("./").replace(".", "/")
        self._package = self.folder.replace("/", ".")
        self._roots = roots
        self._forbid = forbid

    def violations(self, files: ModuleFiles) -> list[str]:
        """One message for each forbidden import, missing root or module that does not parse.

        `files` holds everything under `folder`. A package that is not there at all breaks no rule.
        """
        modules = {
            _module_name(path): (path, content)
            for path, content in sorted(files.items())  # a package sorts after a module of its name, and wins
            if content is not None and path.startswith(self.folder + "/") and path.endswith(".py")
        }
        roots = {root: _module_name(f"{self.folder}/{root}") for root in self._roots}
        problems = [
            (self.folder, 0, f"{self.folder} has no module {root}, which is named as a root")
            for root, name in roots.items()
            if modules and name not in modules
        ]
        pending = [parent for name in roots.values() for parent in _with_parents(name)]
        while pending:
            if (module := modules.pop(pending.pop(), None)) is None:
                continue
            path, content = module
            tree = parse_code(content)
            if isinstance(tree, SyntaxError):
                problems.append((path, 0, f"{path}:{tree.lineno or 1} does not parse: {tree.msg}"))
                continue
            for node, on_import in _imports(tree):
                names = _imported(node, path)
                pending += [parent for name in names for parent in _with_parents(name)]
                shown = {name: self._shown(node, name, path) for name in names if on_import}
                for name in dict.fromkeys(filter(None, shown.values())):
                    problems.append((path, node.lineno, f"{path}:{node.lineno} imports {name}"))
        return [message for *_, message in sorted(problems)]

    def _shown(self, node: ImportNode, name: str, path: str) -> str | None:
        """The forbidden module that importing `name` loads, as the statement calls it."""
        if self._package in _with_parents(name) and set(self._forbid) & set(_with_parents(self._package)):
            return None  # the package's own modules, where it lives inside a forbidden one
        candidates = [name] if isinstance(node, ast.Import) else [name.rpartition(".")[0], name]
        return next((module for module in candidates if set(_with_parents(module)) & set(self._forbid)), None)


def _imports(tree: ast.Module) -> Iterator[tuple[ImportNode, bool]]:
    """Each import that can run, and whether it does so as the module is imported."""
    pending: list[tuple[ast.AST, bool]] = [(tree, True)]
    while pending:
        node, on_import = pending.pop()
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            yield node, on_import
        elif isinstance(node, ast.If) and (value := _at_run_time(node.test)) is not None:
            pending += [(child, on_import) for child in (node.body if value else node.orelse)]
        elif not isinstance(node, ast.expr):
            on_import = on_import and not isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef))
            pending += [(child, on_import) for child in ast.iter_child_nodes(node)]


def _at_run_time(test: ast.expr) -> bool | None:
    """The value of a test that TYPE_CHECKING decides."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        value = _at_run_time(test.operand)
        return None if value is None else not value
    if isinstance(test, ast.BoolOp):
        deciding = isinstance(test.op, ast.Or)
        return deciding if deciding in map(_at_run_time, test.values) else None
    name = getattr(test, "id", None) or getattr(test, "attr", None)
    return False if name == "TYPE_CHECKING" else None


def _imported(node: ImportNode, path: str) -> list[str]:
    """The absolute names that a statement imports. `from a import b` gives `a.b`, which may be no module."""
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    base = path.split("/")[: -node.level] if node.level else []
    return [".".join([*base, *filter(None, [node.module]), alias.name]) for alias in node.names]


def _module_name(path: str) -> str:
    return path.removesuffix(".py").replace("/", ".").removesuffix(".__init__")


def _with_parents(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[:count]) for count in range(1, len(parts) + 1)]
