"""What a module offers and what it imports, read from its source."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Container, Iterable, Iterator
from functools import cache, lru_cache
from typing import NamedTuple, Protocol

from patchbay._edits.edit import Files
from patchbay._edits.text import decode
from patchbay._target.core.python_source import imported_at_top, tree_of

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
IMPORTS = (ast.Import, ast.ImportFrom)
_NAMED = (*FUNCTIONS, ast.ClassDef, ast.ExceptHandler)
_CATCH_IMPORT_ERRORS = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}
# Modules whose `__getattr__` looks names up in a table of strings.
NAME_TABLES = ("vllm", "vllm.envs")
MODEL_REGISTRY = "vllm/model_executor/models/registry.py"
_TABLE_LOOKUP = re.compile(rb"(?<!environ)\[name\]")
_MAKES_NAMES = re.compile(rb"globals\(\)|vars\(\)|sys\.modules\[|(?<![.\w])exec\(")
# Reading a module makes none, and vllm/envs.py reads its own.
_MAKES_MODULES = re.compile(rb"sys\.modules(?!\[\w+\]\.\w|\.get\()[\[.]|__path__|meta_path")
_VLLM_VERSION = re.compile(r"(?<![.\w])__version(_tuple)?__|vllm[._]*version", re.IGNORECASE)


class BuildFiles(Protocol):
    """What the checks ask of a build."""

    def existing(self, paths: list[str]) -> set[str]: ...

    def contents(self, paths: list[str]) -> Files: ...

    def mentioning(self, words: list[str]) -> list[str]:
        """The Python files that may import one of these names."""

    def compiled_modules(self, folders: list[str]) -> set[str]:
        """The modules in these folders that have no source, as in `vllm/_C`."""

    def import_graph(self, modules: list[str]) -> dict[str, list[str]]:
        """What these modules import at their top, and so on for each of those."""

    def lacking_in_library(self, imports: list[str]) -> list[str]:
        """Those of `imports`, each "module:name" or "module:", that the standard library lacks."""


class Import(NamedTuple):
    module: str
    name: str | None  # None for `import module`
    for_typing: bool  # under TYPE_CHECKING, so it never runs
    line: int
    first_line: int  # of its statement
    at_import: bool = False  # importing the file is sure to run it
    is_read: bool = False  # it is `module.name` in an expression
    is_standard: bool = False  # from the standard library

    @property
    def target(self) -> tuple[str, str | None, bool]:
        """What is imported, on whatever line."""
        return self.module, self.name, self.for_typing


@lru_cache(maxsize=2)  # A file before and after. Each tree that is kept slows the garbage collector.
def parse(source: bytes | None) -> ast.Module | None:
    """The syntax tree, or None if there is no file or it does not parse. It is shared: do not change it.

    The compile check reports syntax errors.
    """
    return None if source is None else tree_of(decode(source).body)


def blocks_of(node: ast.AST) -> list[ast.AST]:
    """The statements, handlers and cases that lie directly in this one."""
    return [child for field in _block_fields(node._fields) for child in getattr(node, field)]


@cache
def _block_fields(fields: tuple[str, ...]) -> list[str]:
    return [field for field in ("body", "handlers", "cases", "orelse", "finalbody") if field in fields]


def typing_only(node: ast.AST) -> list[ast.stmt]:
    """The statements directly in this one that only a type checker sees."""
    if not isinstance(node, ast.If):
        return []
    test, block = node.test, node.body
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        test, block = test.operand, node.orelse
    return block if getattr(test, "id", getattr(test, "attr", None)) == "TYPE_CHECKING" else []


def sure_to_run(node: ast.Module | ast.ClassDef) -> Iterator[ast.stmt]:
    """Yields the statements that every import of a module runs."""
    for statement in node.body:
        yield statement
        if isinstance(statement, ast.ClassDef):
            yield from sure_to_run(statement)


def statements_in(node: ast.AST) -> list[ast.AST]:
    """The statements, handlers and cases in this one, at any depth."""
    found = blocks_of(node)
    for child in found:
        if _block_fields(child._fields):
            found += blocks_of(child)
    return found


def module_name(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def bound_name(node: ast.AST) -> str | None:
    """The name that this node sets, if it sets one."""
    if isinstance(node, ast.Name):
        return node.id if isinstance(node.ctx, ast.Store) else None
    if isinstance(node, ast.alias):
        return node.asname or node.name.partition(".")[0]
    # Patterns are told by name, since Python 3.9 has none.
    if isinstance(node, _NAMED) or type(node).__name__.startswith("Match"):
        return getattr(node, "name", None) or getattr(node, "rest", None)
    return None


def bound_by(node: ast.AST) -> set[str | None]:
    """Every name that is set anywhere in it, parameters too."""
    return {child.arg if isinstance(child, ast.arg) else bound_name(child) for child in ast.walk(node)}


def imported_as(path: str, node: ast.AST) -> Iterator[tuple[str, str]]:
    """Each name that an import statement sets, and the dotted name that it stands for."""
    if isinstance(node, ast.Import):
        for alias in node.names:
            package = alias.name.partition(".")[0]
            yield (alias.asname, alias.name) if alias.asname else (package, package)
    elif isinstance(node, ast.ImportFrom):
        yield from (
            (alias.asname or alias.name, f"{_origin(path, node)}.{alias.name}") for alias in node.names
        )


def aliases_of(path: str, tree: ast.Module) -> dict[str, str]:
    """Maps each name that the file imports anywhere to its dotted origin, or to "" if it has several."""
    found: dict[str, str] = {}
    for statement in statements_in(tree):
        if isinstance(statement, IMPORTS):
            for name, origin in imported_as(path, statement):
                found[name] = origin if found.get(name, origin) == origin else ""
    return found


def _origin(path: str, node: ast.ImportFrom) -> str:
    above = path.split("/")[: -node.level] if node.level else []
    return ".".join([*above, *filter(None, [node.module])])


@lru_cache(maxsize=2)
def names_of(tree: ast.Module, for_typing: bool = False) -> frozenset[str]:
    """The names that running the module may define; "*" stands for those of a star import."""
    names: set[str] = set()
    waiting = blocks_of(tree)
    while waiting:
        node = waiting.pop()
        if isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            names.add(node.name)
            declared = (child for child in statements_in(node) if isinstance(child, ast.Global))
            names.update(name for statement in declared for name in statement.names)
        elif isinstance(node, IMPORTS):
            names.update(filter(None, map(bound_name, node.names)))
        elif not for_typing and (unseen := typing_only(node)):
            waiting += [child for child in blocks_of(node) if child not in unseen]
        elif not isinstance(node, ast.AnnAssign) or node.value:
            blocks = blocks_of(node)
            waiting += blocks
            inside = [
                child for part in ast.iter_child_nodes(node) if part not in blocks for child in ast.walk(part)
            ]
            names.update(filter(None, map(bound_name, [node, *inside])))
    return frozenset(names)


def imports_of(path: str, tree: ast.Module) -> Iterator[Import]:
    """Yields the file's imports from vLLM, its own package or Python's, less those that it can do without."""
    packages = ("vllm", path.partition("/")[0])
    waiting = [(statement, False, False, frozenset[str]()) for statement in blocks_of(tree)]
    sure = set(sure_to_run(tree))
    if path == MODEL_REGISTRY:
        yield from _registered_modules(tree)
    while waiting:
        node, for_typing, in_if, looked_for = waiting.pop()
        for entry in _imports_in(path, node) if isinstance(node, IMPORTS) else ():
            package, *parts = entry.module.split(".")
            if package in packages and looked_for.isdisjoint([entry.name, *parts]):
                yield entry._replace(for_typing=for_typing, at_import=node in sure)
            elif not in_if and (entry.name or parts) and _may_be_standard(package):
                # Any `if` may be a test of Python's version or platform.
                yield entry._replace(at_import=node in sure, is_standard=True)
        if not (blocks := blocks_of(node)):
            continue
        guarded, unseen = _guarded_in(node), typing_only(node)
        if blocks := [child for child in blocks if child not in guarded and _may_import(child)]:
            looked_for, in_if = looked_for | _looked_for(node), in_if or isinstance(node, ast.If)
            waiting += [(child, for_typing or child in unseen, in_if, looked_for) for child in blocks]


def _registered_modules(registry: ast.Module) -> Iterator[Import]:
    """Yields the module of each `"Architecture": ("module", "Class")`, imported when that model is served."""
    tables = (getattr(statement, "value", None) for statement in registry.body)
    for entry in (entry for table in tables if isinstance(table, ast.Dict) for entry in table.values):
        first = entry.elts[0] if isinstance(entry, ast.Tuple) and len(entry.elts) == 2 else None
        if isinstance(first, ast.Constant) and isinstance(name := first.value, str):
            if name.isidentifier():
                name = module_name(MODEL_REGISTRY).removesuffix("registry") + name
            if name.startswith("vllm."):
                yield Import(name, None, False, first.lineno, first.lineno)


def _may_be_standard(package: str) -> bool:
    return package in getattr(sys, "stdlib_module_names", [package])  # Python 3.9 has no such list.


def _may_import(statement: ast.AST) -> bool:
    return isinstance(statement, IMPORTS) or bool(_block_fields(statement._fields))


def _imports_in(path: str, node: ast.Import | ast.ImportFrom) -> Iterator[Import]:
    for alias in node.names:
        line = getattr(alias, "lineno", node.end_lineno or 0)  # Python 3.9 has only the statement's.
        if isinstance(node, ast.Import):
            yield Import(alias.name, None, False, line, node.lineno)
        else:
            yield Import(
                _origin(path, node), None if alias.name == "*" else alias.name, False, line, node.lineno
            )


def _guarded_in(node: ast.AST) -> list[ast.stmt]:
    """The statements whose import errors are caught, or that are meant for one release of vLLM only."""
    if isinstance(node, (ast.Try, ast.With)) and catches(node, _CATCH_IMPORT_ERRORS):
        return node.body
    if isinstance(node, ast.If) and any(
        isinstance(statement, IMPORTS) for statement in node.body + node.orelse
    ):
        return node.body + node.orelse if _VLLM_VERSION.search(ast.unparse(node.test)) else []
    return []


def _looked_for(node: ast.AST) -> set[str]:
    """The names and modules whose existence an `if` tests."""
    return {
        argument.value.rpartition(".")[2]
        for call in (ast.walk(node.test) if isinstance(node, ast.If) else ())
        if isinstance(call, ast.Call) and ast.unparse(call.func).endswith(("hasattr", "find_spec"))
        for argument in call.args
        if isinstance(argument, ast.Constant) and isinstance(argument.value, str)
    }


def catches(node: ast.Try | ast.With, errors: Container[str]) -> bool:
    caught = [handler.type for handler in node.handlers] if isinstance(node, ast.Try) else node.items
    return any(
        clause is None or any(isinstance(part, ast.Name) and part.id in errors for part in ast.walk(clause))
        for clause in caught
    )


class Modules:
    """An environment's modules, with `changed` in place of those files."""

    def __init__(self, layout: BuildFiles, changed: Files) -> None:
        self._layout = layout
        self._files = dict(changed)
        self._names: dict[tuple[str, bool], frozenset[str] | None] = {}

    def lacking(self, imports: Iterable[Import]) -> dict[Import, str]:
        """Each import that is sure to fail, with the reason."""
        imports = list(imports)
        standard = {entry: f"{entry.module}:{entry.name or ''}" for entry in imports if entry.is_standard}
        absent = self._layout.lacking_in_library(sorted(set(standard.values()))) if standard else []
        return self._lacking_in_build([entry for entry in imports if not entry.is_standard]) | {
            entry: f"this Python has no {dotted.replace(':', '.').rstrip('.')}"
            for entry, dotted in standard.items()
            if dotted in absent
        }

    def _lacking_in_build(self, imports: list[Import]) -> dict[Import, str]:
        self._read(entry.module for entry in imports)
        doubtful = {
            entry: f"{entry.module}.{entry.name}" if self.source(entry.module) is not None else entry.module
            for entry in imports
            if not self._may_offer(entry.module, entry.name, entry.for_typing)
        }
        present = self._present(set(doubtful.values()))
        return {
            entry: _why_lacking(entry, module) for entry, module in doubtful.items() if module not in present
        }

    def circular(self, imports: Iterable[tuple[str, Import]]) -> Iterator[tuple[str, Import, str]]:
        """Yields each of these imports, with its file, that closes a circle in which no file can load.

        There, each file imports a name that the next one defines only after its own import.
        """
        imports = [pair for pair in imports if _runs_a_module(pair[1])]
        importers = self._importers([entry.module for _, entry in imports])
        for path, entry in imports:
            leading_back = _reachable(module_name(path), importers)
            if entry.module != module_name(path) and (way := self._way_back(path, entry, leading_back)):
                needs = ", which first needs ".join(f"{step.name} from {step.module}" for step in way)
                reason = f"{entry.module} first needs {needs.removesuffix(module_name(path))}here"
                yield path, entry, f"importing {entry.name} is circular: {reason}"

    def _importers(self, modules: list[str]) -> dict[str, list[str]]:
        """By module, those that import it, among these and all that they import. No file is parsed."""
        known = {
            module_name(path): path for path, source in self._files.items() if source and path.endswith(".py")
        }
        graph: dict[str, list[str]] = {}
        on_disk: dict[str, list[str]] = {}
        waiting = set(modules)
        while waiting:
            if unread := waiting - known.keys() - on_disk.keys():
                on_disk.update(self._layout.import_graph(sorted(unread)))
            for module in waiting:
                path = known.get(module)
                graph[module] = imported_at_top(path, self._files[path] or b"") if path else on_disk[module]
            waiting = {other for module in waiting for other in graph[module]} - graph.keys()
        importers: dict[str, list[str]] = {}
        for module, others in graph.items():
            for other in others:
                importers.setdefault(other, []).append(module)
        return importers

    def _way_back(self, path: str, first: Import, among: Container[str]) -> list[Import]:
        """The fewest imports that lead from `first` back to its file, each too early for the one before."""
        ways, seen = [[first]] if first.module in among else [], {first}
        for way in ways:
            last = way[-1]
            if last.module == module_name(path):
                if self._is_defined_later(last, first.first_line):
                    return way[1:]
            elif tree := parse(self.source(last.module)):
                for step in filter(_runs_a_module, imports_of(self.path_of(last.module), tree)):
                    if (
                        step.module in among
                        and step not in seen
                        and self._is_defined_later(last, step.first_line)
                    ):
                        seen.add(step)
                        ways.append([*way, step])
        return []

    def is_module(self, dotted: str) -> bool:
        """Whether this names a module with source, and nothing that its package may put in that place."""
        package, _, name = dotted.rpartition(".")
        return self.source(dotted) is not None and not (package and self._may_offer(package, name, False))

    def _is_defined_later(self, entry: Import, line: int) -> bool:
        """Whether the imported name is sure to be missing while its module is at this line."""
        names = self._offered(entry.module, False) if entry.name else None
        if not names or entry.name not in names or not (tree := parse(self.source(entry.module))):
            return False
        above = ast.Module([statement for statement in tree.body if statement.lineno < line], [])
        return (
            names_of(above).isdisjoint([entry.name, "*"])
            and self.source(f"{entry.module}.{entry.name}") is None
        )

    def path_of(self, module: str) -> str:
        package, plain = _paths(module)
        if self._files.get(plain) is None:
            self._read([module])
        return plain if self._files.get(package) is None else package

    def source(self, module: str) -> bytes | None:
        path = self.path_of(module)
        return self._files[path]

    def lists_its_names(self, module: str) -> bool:
        return module in NAME_TABLES and bool(_TABLE_LOOKUP.search(self.source(module) or b""))

    def _may_offer(self, module: str, name: str | None, for_typing: bool) -> bool:
        source = self.source(module)
        if source is None or name is None:
            return source is not None
        if self.lists_its_names(module) and f'"{name}"'.encode() in source.replace(b"'", b'"'):
            return True
        names = self._offered(module, for_typing)
        return names is None or name.startswith("__") or name in names

    def _offered(self, module: str, for_typing: bool) -> frozenset[str] | None:
        """The names that can be imported from a module. None if it may have any name."""
        if (module, for_typing) not in self._names:
            self._names[module, for_typing] = None  # also the answer where star imports go in a circle
            source = self.source(module) or b""
            tree = None if _MAKES_NAMES.search(source) and not self.lists_its_names(module) else parse(source)
            if tree is None:
                return None
            names = names_of(tree, for_typing)
            if "__getattr__" in names and not self.lists_its_names(module):
                return None
            for origin in _star_origins(self.path_of(module), tree) if "*" in names else ():
                is_ours = origin.partition(".")[0] == module.partition(".")[0] and self.source(origin)
                if not is_ours or (more := self._offered(origin, for_typing)) is None:
                    return None
                names |= more
            self._names[module, for_typing] = names
        return self._names[module, for_typing]

    def _present(self, modules: set[str]) -> set[str]:
        """Those of `modules` that exist, as a source file, a compiled module or a folder."""
        self._read(modules)
        stems = {module.replace(".", "/") for module in modules if self.source(module) is None}
        stems -= self._layout.existing(sorted(stems)) if stems else set()
        given = [path for path, content in self._files.items() if content is not None]
        stems = {stem for stem in stems if not any(path.startswith(f"{stem}/") for path in given)}
        if not stems:
            return modules
        above = {stem: [stem[: slash.start()] for slash in re.finditer("/", stem)] for stem in stems}
        folders = sorted({folder for its in above.values() for folder in its})
        self._read(map(module_name, folders))
        compiled = self._layout.compiled_modules(folders) | {
            path.partition(".")[0] for path in given if path.endswith(".so")
        }
        makers = {
            folder for folder in folders if _MAKES_MODULES.search(self.source(module_name(folder)) or b"")
        }
        return modules - {
            module_name(stem)
            for stem in stems
            if compiled.isdisjoint([stem, *above[stem]]) and makers.isdisjoint(above[stem])
        }

    def _read(self, modules: Iterable[str]) -> None:
        if unread := sorted({path for module in modules for path in _paths(module)} - self._files.keys()):
            self._files.update({**dict.fromkeys(unread), **self._layout.contents(unread)})


def _why_lacking(entry: Import, absent_module: str) -> str:
    if absent_module == entry.module:
        return f"there is no module {entry.module}"
    if entry.is_read or entry.module in NAME_TABLES:
        return f"{entry.module} does not define {entry.name}"
    return f"{entry.name} is imported from {entry.module}, which does not define it"


def _runs_a_module(entry: Import) -> bool:
    return entry.at_import and entry.name is not None and not entry.is_read and not entry.is_standard


def _reachable(start: str, graph: dict[str, list[str]]) -> set[str]:
    found, newest = set[str](), {start}
    while newest:
        found |= newest
        newest = {other for module in newest for other in graph.get(module, ())} - found
    return found


def _star_origins(path: str, tree: ast.Module) -> list[str]:
    imports = (node for node in statements_in(tree) if isinstance(node, ast.ImportFrom))
    return [_origin(path, node) for node in imports if node.names[0].name == "*"]


def _paths(module: str) -> tuple[str, str]:
    stem = module.replace(".", "/")
    return f"{stem}/__init__.py", f"{stem}.py"
