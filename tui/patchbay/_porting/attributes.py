"""Finds attributes that a patch's lines read and the new build lacks, as `envs.NAME` or `self.name`.

Attributes can be made in many ways, so one counts only if its name is not written where it could come from.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable

from patchbay._edits.edit import PackageLayout
from patchbay._porting.checks import MergeFault
from patchbay._porting.outline import Outline
from patchbay._target.core.hunks import lines_of

_ACCESS = re.compile(rb"(?<![\w.])([A-Za-z_]\w*)\.(?!__)([A-Za-z_]\w*)")
_MODULE_IMPORT = re.compile(rb"(?:from (vllm[\w.]*) import (\w+)|import (vllm[\w.]*))(?: as (\w+))?")
_OPEN_ENDED = (b"import *", b"globals()", b"sys.modules[", b"def __getattr__")
_LISTS_ITS_NAMES = b"vllm.envs"  # though it gives them through `__getattr__`

Access = tuple[bytes, bytes]  # what is before the dot, and after it


def new_accesses(before: bytes | None, merged: bytes | None) -> set[Access]:
    added = set(lines_of(merged or b"")) - set(lines_of(before or b""))
    return {each for each in _ACCESS.findall(b"".join(added)) if b".".join(each) not in (before or b"")}


def missing_from_modules(
    path: str, merged: bytes, accesses: set[Access], build: PackageLayout
) -> list[MergeFault]:
    """Names read from a module of vLLM that never mentions them."""
    modules = {
        alias or name: plain or b"%b.%b" % (package, name)
        for package, name, plain, alias in (_MODULE_IMPORT.findall(merged) if accesses else ())
    }
    stems = {each: modules[each[0]].decode().replace(".", "/") for each in accesses if each[0] in modules}
    endings = (".py", "/__init__.py")
    files = (
        build.contents(sorted({stem + end for stem in stems.values() for end in endings})) if stems else {}
    )
    faults = []
    for (owner, name), stem in sorted(stems.items()):
        source = next((files[stem + end] for end in endings if files.get(stem + end) is not None), None)
        if source is None or _mentions(source, name):
            continue
        if modules[owner] != _LISTS_ITS_NAMES and any(sign in source for sign in _OPEN_ENDED):
            continue
        if not build.existing([f"{stem}/{name.decode()}{end}" for end in ("", ".py", ".abi3.so")]):
            text = f"{modules[owner].decode()} does not define {name.decode()}"
            faults += _where_read(path, merged, (owner, name), text)
    return faults


def lost_members(
    path: str, merged: bytes, accesses: set[Access], old: bytes, is_in_package: Callable[[bytes], bool]
) -> list[MergeFault]:
    """Members that the old build's file defined, and whose name is nowhere in the new build."""
    return [
        fault
        for owner, name in sorted(accesses)
        if owner in (b"self", b"cls") and _defines(old, name) and not _defines(merged, name)
        if not is_in_package(name)
        for fault in _where_read(path, merged, (owner, name), f"{owner.decode()}.{name.decode()} is gone")
    ]


def _mentions(source: bytes, name: bytes) -> bool:
    return re.search(rb"\b%b\b" % name, source) is not None


def _defines(source: bytes, name: bytes) -> bool:
    pattern = rb"def %b\(|(?:self\.|cls\.|\n[ \t]+)%b(?::| =)" % (name, name)
    return re.search(pattern, source) is not None


def _where_read(path: str, merged: bytes, access: Access, text: str) -> list[MergeFault]:
    """Nothing for a comment, or if the file sets the attribute, tests for it or hides its owner."""
    owner, name = (each.decode() for each in access)
    tree, lines = Outline(path, lines_of(merged)).tree, []
    for node in ast.walk(tree) if tree else ():
        if isinstance(node, ast.Attribute) and node.attr == name:
            if not isinstance(node.ctx, ast.Load):
                return []
            if isinstance(node.value, ast.Name) and node.value.id == owner:
                lines.append(node.lineno)
        elif (isinstance(node, ast.Constant) and node.value == name) or _rebinds(node, owner):
            return []
    return [MergeFault(path, min(lines), text, name)] if lines else []


def _rebinds(node: ast.AST, owner: str) -> bool:
    if isinstance(node, ast.arg):
        return node.arg == owner and owner not in ("self", "cls")
    return isinstance(node, ast.Name) and node.id == owner and isinstance(node.ctx, ast.Store)
