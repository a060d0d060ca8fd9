"""What a module offers and what it imports, read from its source."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from functools import cache

from patchbay._edits.edit import Files, PackageLayout
from patchbay._edits.text import decode
from patchbay._target.core.named_tuple import NamedTuple
from patchbay._target.core.python_source import tree_of

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_IMPORTS = (ast.Import, ast.ImportFrom)
_CATCH_IMPORT_ERRORS = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}
_COMPILED = (".abi3.so", ".so")
_LIST_THEIR_NAMES = ("vllm", "vllm.envs")  # as strings, though they give them through `__getattr__`
_VLLM_VERSION = re.compile(r"(?<![.\w])__version(_tuple)?__|vllm[._]*version", re.IGNORECASE)


class Import(NamedTuple):
    module: str
    name: str | None  # None for `import module`
    for_typing: bool  # under TYPE_CHECKING, so it never runs
    line: int
    first_line: int  # of its statement


def parse(source: bytes | None) -> ast.Module | None:
    """Returns the syntax tree, or None if there is no file or it does not parse.

    The compile check reports syntax errors.
    """
    return None if source is None else tree_of(decode(source).body)


def blocks_of(node: ast.AST) -> list[ast.AST]:
    """The statements, handlers and cases that lie directly in this one."""
    return [each for field in _block_fields(node._fields) for each in getattr(node, field)]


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


def _globals_in(node: ast.AST) -> Iterator[str]:
    for each in blocks_of(node):
        yield from each.names if isinstance(each, ast.Global) else _globals_in(each)


def module_name(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def bound_name(node: ast.AST) -> str | None:
    """The name that this node sets, if it sets one."""
    if isinstance(node, ast.Name):
        return node.id if isinstance(node.ctx, ast.Store) else None
    if isinstance(node, ast.alias):
        return node.asname or node.name.partition(".")[0]
    named = (*FUNCTIONS, ast.ClassDef, ast.ExceptHandler, ast.MatchAs, ast.MatchStar)
    return node.name if isinstance(node, named) else None


def bound_by(node: ast.AST) -> set[str | None]:
    """Every name that is set anywhere in it, parameters too."""
    return {each.arg if isinstance(each, ast.arg) else bound_name(each) for each in ast.walk(node)}


def imported_as(path: str, node: ast.AST) -> Iterator[tuple[str, str]]:
    """Each name that an import statement sets, and the dotted name that it stands for."""
    if isinstance(node, ast.Import):
        for each in node.names:
            package = each.name.partition(".")[0]
            yield (each.asname, each.name) if each.asname else (package, package)
    elif isinstance(node, ast.ImportFrom):
        yield from ((each.asname or each.name, f"{_origin(path, node)}.{each.name}") for each in node.names)


def aliases_of(path: str, node: ast.AST) -> dict[str, str]:
    """Maps each name that the file imports anywhere to its dotted origin, or to "" if it has several."""
    found = dict(imported_as(path, node))
    for each in blocks_of(node):
        for name, origin in aliases_of(path, each).items():
            found[name] = origin if found.get(name, origin) == origin else ""
    return found


def _origin(path: str, node: ast.ImportFrom) -> str:
    above = path.split("/")[: -node.level] if node.level else []
    return ".".join([*above, *filter(None, [node.module])])


def names_of(tree: ast.Module, for_typing: bool = False) -> set[str]:
    """The names that running the module may define; "*" stands for those of a star import."""
    names: set[str] = set()
    waiting = blocks_of(tree)
    while waiting:
        node = waiting.pop()
        if isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            names.add(node.name)
            names.update(_globals_in(node))
        elif isinstance(node, _IMPORTS):
            names.update(filter(None, map(bound_name, node.names)))
        elif not for_typing and (unseen := typing_only(node)):
            waiting += [each for each in blocks_of(node) if each not in unseen]
        elif not isinstance(node, ast.AnnAssign) or node.value:
            blocks = blocks_of(node)
            waiting += blocks
            inside = [
                each for part in ast.iter_child_nodes(node) if part not in blocks for each in ast.walk(part)
            ]
            names.update(
                each.id for each in inside if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)
            )
    return names


def imports_of(path: str, tree: ast.Module) -> Iterator[Import]:
    """Yields the file's imports from vLLM or its own package, less those that it can do without."""
    packages = ("vllm", path.partition("/")[0])
    waiting = [(each, False, frozenset[str]()) for each in blocks_of(tree)]
    while waiting:
        node, for_typing, looked_for = waiting.pop()
        found = []
        if isinstance(node, ast.Import):
            found = [Import(each.name, None, for_typing, each.lineno, node.lineno) for each in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = _origin(path, node)
            found = [
                Import(module, None if each.name == "*" else each.name, for_typing, each.lineno, node.lineno)
                for each in node.names
            ]
        for each in found:
            parts = each.module.split(".")
            if parts[0] in packages and looked_for.isdisjoint([each.name, *parts[1:]]):
                yield each
        if not (blocks := blocks_of(node)):
            continue
        guarded, unseen = _guarded_in(node), typing_only(node)
        looked_for |= _looked_for(node)
        waiting += [
            (each, for_typing or each in unseen, looked_for) for each in blocks if each not in guarded
        ]


def _guarded_in(node: ast.AST) -> list[ast.stmt]:
    """The statements whose import errors are caught, or that are meant for one release of vLLM only."""
    if isinstance(node, (ast.Try, ast.With)) and _catches_import_errors(node):
        return node.body
    if isinstance(node, ast.If) and any(isinstance(each, _IMPORTS) for each in node.body + node.orelse):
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


def _catches_import_errors(node: ast.Try | ast.With) -> bool:
    caught = [each.type for each in node.handlers] if isinstance(node, ast.Try) else node.items
    return any(
        each is None
        or any(isinstance(part, ast.Name) and part.id in _CATCH_IMPORT_ERRORS for part in ast.walk(each))
        for each in caught
    )


class Modules:
    """An environment's modules, with `changed` in place of those files."""

    def __init__(self, layout: PackageLayout, changed: Files) -> None:
        self._layout = layout
        self._files = dict(changed)
        self._names: dict[tuple[str, bool], set[str] | None] = {}

    def lacking(self, imports: Iterable[Import]) -> dict[Import, str]:
        """Each import that is sure to fail, with the reason."""
        imports = list(imports)
        self._read(each.module for each in imports)
        doubtful = {
            each: f"{each.module}.{each.name}" if self.source(each.module) is not None else each.module
            for each in imports
            if not self._may_offer(each.module, each.name, each.for_typing)
        }
        present = self._present(set(doubtful.values()))
        return {
            each: f"there is no module {each.module}"
            if module == each.module
            else f"{each.name} is imported from {each.module}, which does not define it"
            for each, module in doubtful.items()
            if module not in present
        }

    def path_of(self, module: str) -> str:
        package, plain = _paths(module)
        if self._files.get(plain) is None:
            self._read([module])
        return plain if self._files.get(package) is None else package

    def source(self, module: str) -> bytes | None:
        path = self.path_of(module)
        return self._files[path]

    def _may_offer(self, module: str, name: str | None, for_typing: bool) -> bool:
        source = self.source(module)
        if source is None or name is None:
            return source is not None
        if module in _LIST_THEIR_NAMES and f'"{name}"'.encode() in source.replace(b"'", b'"'):
            return True
        names = self._offered(module, for_typing)
        return names is None or name.startswith("__") or name in names

    def _offered(self, module: str, for_typing: bool) -> set[str] | None:
        """The names that can be imported from a module. None if it may have any name."""
        if (module, for_typing) not in self._names:
            self._names[module, for_typing] = None  # also the answer where star imports go in a circle
            source = self.source(module) or b""
            tree = None if b"globals()" in source or b"sys.modules[" in source else parse(source)
            if tree is None:
                return None
            names = names_of(tree, for_typing)
            if "__getattr__" in names and module not in _LIST_THEIR_NAMES:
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
        stems = {module: module.replace(".", "/") for module in modules if self.source(module) is None}
        forms = [stem + ending for stem in stems.values() for ending in ("", *_COMPILED)]
        there = self._layout.existing(forms) if forms else set()
        there |= {path for path, content in self._files.items() if content is not None}
        return modules - {
            module
            for module, stem in stems.items()
            if not any(stem + ending in there for ending in ("", *_COMPILED))
            and not any(path.startswith(f"{stem}/") for path in there)
        }

    def _read(self, modules: Iterable[str]) -> None:
        if unread := sorted({path for module in modules for path in _paths(module)} - self._files.keys()):
            self._files.update({**dict.fromkeys(unread), **self._layout.contents(unread)})


def _star_origins(path: str, tree: ast.Module) -> list[str]:
    stars = (
        each for each in ast.walk(tree) if isinstance(each, ast.ImportFrom) and each.names[0].name == "*"
    )
    return [_origin(path, each) for each in stars]


def _paths(module: str) -> tuple[str, str]:
    stem = module.replace(".", "/")
    return f"{stem}/__init__.py", f"{stem}.py"
