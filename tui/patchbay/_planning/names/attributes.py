"""Finds attributes that a merged file reads and the build lacks, as `envs.NAME`, `Mode.NAME` or `self.name`.

Attributes can be made in many ways, so one counts only if it is not written where it could come from.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator, Mapping

from patchbay._planning.names.enums import is_enum
from patchbay._planning.names.modules import Import, Modules, aliases_of, bound_by, module_name, parse
from patchbay._planning.names.within_file import NameProblem
from patchbay._target.core.hunks import lines_of

_ACCESS = re.compile(r"(?<![\w.])[A-Za-z_]\w*(?:\.(?!__)[A-Za-z_]\w*)+")
_MEMBER = re.compile(r"def (\w+)\(|self\.(\w+)(?::| =)")
_SELF = ("self", "cls")
_PLAIN_BASES = ("object", "ABC", "Generic", "Protocol", "Module")  # They bring no member that vLLM had.
_MAX_ANCESTORS = 50

DottedName = tuple[str, ...]  # the parts of a dotted name


def accesses_at_risk(before: bytes | None, merged: bytes) -> set[DottedName]:
    """The dotted names that a merge could break: those on added lines, and members that removed lines set."""
    old, new = set(lines_of(before or b"")), set(lines_of(merged))
    added, removed = _text(b"".join(new - old)), _text(b"".join(old - new))
    members = {("self", method or field) for method, field in _MEMBER.findall(removed)}
    return members | {tuple(each.split(".")) for each in _ACCESS.findall(added)}


class Attributes:
    """Checks dotted names against a build's modules.

    `pending` holds, by module, lines that other patches may yet add to it.
    """

    def __init__(self, modules: Modules, pending: Mapping[str, bytes] | None = None) -> None:
        self._modules = modules
        self._pending = pending or {}

    def missing(self, path: str, accesses: set[DottedName], aliases: Mapping[str, str]) -> list[NameProblem]:
        """Names read from a module or an enum that does not define them."""
        own, found = module_name(path), []
        for access in sorted(each for each in accesses if each[0] not in _SELF):
            start = aliases.get(access[0], f"{own}.{access[0]}" if access[0][0].isupper() else "").split(".")
            if start[0] in ("vllm", own.partition(".")[0]):
                parts = [*start, *access[1:]]
                if (gap := self._first_gap(parts, len(start))) is not None:
                    text = f"{'.'.join(parts[:gap])} does not define {parts[gap]}"
                    found += self._where_read(path, access[: gap - len(start) + 2], text)
        return found

    def lost_members(
        self, path: str, accesses: set[DottedName], earlier: bytes, is_in_package: Callable[[str], bool]
    ) -> list[NameProblem]:
        """Members that an `earlier` text of the file defined, and that their class no longer has."""
        module, found = module_name(path), []
        for owner, name in sorted({each[:2] for each in accesses if each[0] in _SELF}):
            if not _defines(earlier, name) or self._may_define(module, name):
                continue
            for problem in self._where_read(path, (owner, name), f"{owner}.{name} is gone"):
                inherits = self._inherits(module, problem.line, name)
                if not (is_in_package(name) if inherits is None else inherits):
                    found.append(problem)
        return found

    def _first_gap(self, parts: list[str], imported: int) -> int | None:
        """The index of the first part of a dotted name that its module or enum lacks, or None.

        The first `imported` parts are not reported.
        """
        at = 1
        while at < len(parts) and self._modules.source(".".join(parts[: at + 1])) is not None:
            at += 1
        module = ".".join(parts[:at])
        source = self._modules.source(module)
        if source is None or at == len(parts):
            return None
        name, pending = parts[at], self._pending.get(module, b"")
        is_plain = _has(rf"\n(?:def |class )?{name}\b(?:[(]| =)", source) or _has(rf"\b{name}\b", pending)
        if at >= imported and not is_plain and self._modules.lacking([Import(module, name, False, 0, 0)]):
            return at
        member = "".join(parts[at + 1 : at + 2])
        if at + 1 >= imported and member.isupper() and not _has(rf"\s{member}(?::| =)", pending):
            return at + 1 if _enum_lacks(source, name, member) else None
        return None

    def _may_define(self, module: str, name: str) -> bool:
        text = (self._modules.source(module) or b"") + b"\n" + self._pending.get(module, b"")
        return _defines(text, name) or b" def __getattr__(" in text

    def _inherits(self, module: str, line: int, name: str) -> bool | None:
        """Whether the class at this line has an ancestor that defines it. None if one cannot be read."""
        waiting = [
            f"{module}.{each.name}"
            for each in _classes(parse(self._modules.source(module)))
            if each.lineno <= line <= (each.end_lineno or 0)
        ]
        for turn, dotted in enumerate(waiting):
            home, _, class_name = dotted.rpartition(".")
            if class_name in _PLAIN_BASES:
                continue
            is_ours = home.partition(".")[0] in ("vllm", module.partition(".")[0])
            tree = parse(self._modules.source(home)) if is_ours and turn < _MAX_ANCESTORS else None
            if tree is None:
                return None
            if self._may_define(home, name):
                return True
            aliases = aliases_of(self._modules.path_of(home), tree)
            own = [each for each in _classes(tree) if each.name == class_name]
            if not own and class_name not in aliases:
                return None
            for base in [ast.unparse(base) for each in own for base in each.bases] if own else [class_name]:
                first, dot, rest = base.partition("[")[0].partition(".")
                waiting.append(aliases.get(first, f"{home}.{first}") + dot + rest)
        return False if waiting else None

    def _where_read(self, path: str, access: DottedName, text: str) -> list[NameProblem]:
        """Returns a problem at the first line of the file that reads `access`, if any does.

        Empty if it is only in a comment, or if the file sets the attribute, tests for it or rebinds its
        owner.
        """
        tree, name, lines = parse(self._modules.source(module_name(path))), access[-1], []
        for node in ast.walk(tree) if tree else ():
            if isinstance(node, ast.Attribute) and node.attr == name:
                if ast.unparse(node) == ".".join(access):
                    if not isinstance(node.ctx, ast.Load):
                        return []
                    lines.append(node.lineno)
            elif _tests_for(node, name) or _rebinds(node, access[0]):
                return []
        return [NameProblem(path, min(lines), "undefined", name, text)] if lines else []


def _enum_lacks(source: bytes, name: str, member: str) -> bool:
    if not _has(rf"\nclass {name}\(", b"\n" + source) or _has(
        rf"\.{member} =|def __getattr__\(\w+, ", source
    ):
        return False
    own = [each for each in _classes(parse(source)) if each.name == name]
    return bool(own) and all(is_enum(each) and member not in bound_by(each) for each in own)


def _classes(tree: ast.Module | None) -> Iterator[ast.ClassDef]:
    return (each for each in (tree.body if tree else ()) if isinstance(each, ast.ClassDef))


def _text(source: bytes) -> str:
    return source.decode(errors="replace")


def _has(pattern: str, source: bytes) -> bool:
    return re.search(pattern.encode(), source) is not None


def _defines(source: bytes, name: str) -> bool:
    """Whether the source defines `name` as a function, a class, an attribute of `self` or a class's field."""
    assigned = rf"(?:self|cls)\.{name}(?::| =|,[\w., ]* =)"
    field = rf"\n(?: {{1,4}}|\t){name}(?::.*[^,]\n| =)"
    return name.encode() in source and _has(rf"(?:def|class) {name}\b|{assigned}|{field}", source)


def _tests_for(node: ast.AST, name: str) -> bool:
    """Whether the node is a call that is given `name` as a string, as `hasattr` and `register_buffer` are."""
    return isinstance(node, ast.Call) and any(
        isinstance(each, ast.Constant) and each.value == name for each in node.args
    )


def _rebinds(node: ast.AST, owner: str) -> bool:
    if isinstance(node, ast.arg):
        return node.arg == owner and owner not in _SELF
    return isinstance(node, ast.Name) and node.id == owner and isinstance(node.ctx, ast.Store)
