"""The missing attributes that a type checker passes: those of untyped objects, and of torch's subclasses.

Attributes can be made in many ways, so one counts only if it is not written where it could come from.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator

from patchbay._edits.edit import Files
from patchbay._edits.kinds import runtime_hook
from patchbay._planning.names.check import NameProblem, facts_of
from patchbay._planning.names.modules import BuildFiles, Modules, aliases_of, module_name, parse
from patchbay._target.core.hunks import lines_of
from patchbay._target.core.python_source import has_word
from patchbay._target.core.requests import Change

_ACCESS = re.compile(r"(?<![\w.])(?:self|cls)\.(?!__)[A-Za-z_]\w*")
_MEMBER = re.compile(r"def (\w+)\(|self\.(\w+)(?::| =)")
_PLAIN_BASES = ("object", "ABC", "Generic", "Protocol", "Module")  # They bring no member that vLLM had.
_MAX_ANCESTORS = 50

DottedName = tuple[str, ...]  # the parts of a dotted name


def new_attribute_reads(changes: list[Change]) -> list[NameProblem]:
    """A problem for each attribute that only the changes read, to be reported if the build has it nowhere."""
    after = {change.path: change.after for change in changes}
    reads = {
        (change.path, name): line
        for change in changes
        if not _is_hook_runtime(change.path)
        for name, line in facts_of(change).attribute_reads.items()
    }
    return [
        NameProblem(path, line, "unknown", name, f"this build has no attribute {name} anywhere")
        for (path, name), line in reads.items()
        if not any(has_word(change.before or b"", name) for change in changes)
        if not any(defines(content or b"", name) for content in after.values())
        if not is_made_at_run_time(name, after)
    ]


def _is_hook_runtime(path: str) -> bool:
    """Whether this is Patchbay's own half of a runtime hook, which reads nothing of vLLM's."""
    return path.startswith(runtime_hook.PREFIX) and path.endswith("/__init__.py")


def is_made_at_run_time(name: str, files: Files) -> bool:
    """Whether these files set an attribute of that name on some object, or look before they read it."""
    quoted = rf"(?:hasattr|setattr|register_\w+)\([^()]*[\"']{name}[\"']"
    sources = (source for source in files.values() if source and name.encode() in source)
    return any(_has(rf"(?<!\bself)\.{name} *=[^=]|{quoted}", source) for source in sources)


def new_lost_members(
    changes: list[Change],
    layout: BuildFiles,
    files_with: Callable[[bytes, str], list[str]],
    on_base: Files,
) -> list[NameProblem]:
    """The members of `self` that are read and missing after these changes, and were not before.

    `files_with` searches a package for a text. `on_base` has the files that the patch was written for.
    """
    merged = {change.path: change.after for change in changes}
    after = _Attributes(Modules(layout, merged))
    before = _Attributes(Modules(layout, {change.path: change.before for change in changes}))

    def added_to(path: str, old: bytes | None, new: bytes | None) -> list[NameProblem]:
        accesses = _accesses_at_risk(old, new or b"")
        earlier = b"\n".join([old or b"", on_base.get(path) or b""])

        def is_elsewhere(name: str) -> bool:
            texts = (text or b"" for other, text in merged.items() if other != path)
            return any(name.encode() in text for text in texts) or any(
                other != path for other in files_with(name.encode(), path.partition("/")[0])
            )

        def check(attributes: _Attributes) -> list[NameProblem]:
            return attributes.lost_members(path, accesses, earlier, is_elsewhere)

        # What the build already reads must come from somewhere.
        found = check(after)
        known = {problem.text for problem in check(before)} if found else set()
        return [problem for problem in found if problem.text not in known]

    return [problem for change in changes if facts_of(change).parses for problem in added_to(*change)]


def _accesses_at_risk(before: bytes | None, merged: bytes) -> set[DottedName]:
    """The dotted names that a merge could break: those on added lines, and members that removed lines set."""
    old, new = set(lines_of(before or b"")), set(lines_of(merged))
    added, removed = _text(b"".join(new - old)), _text(b"".join(old - new))
    members = {("self", method or field) for method, field in _MEMBER.findall(removed)}
    return members | {tuple(dotted.split(".")) for dotted in _ACCESS.findall(added)}


class _Attributes:
    """Checks dotted names against a build's modules."""

    def __init__(self, modules: Modules) -> None:
        self._modules = modules

    def lost_members(
        self, path: str, accesses: set[DottedName], earlier: bytes, is_in_package: Callable[[str], bool]
    ) -> list[NameProblem]:
        """Members that an `earlier` text of the file defined, and that their class no longer has."""
        module, found = module_name(path), []
        for owner, name in sorted(accesses):
            if not defines(earlier, name) or self._may_define(module, name):
                continue
            for problem in self._where_read(path, (owner, name), f"{owner}.{name} is gone"):
                inherits = self._inherits(module, problem.line, name)
                if not (is_in_package(name) if inherits is None else inherits):
                    found.append(problem)
        return found

    def _may_define(self, module: str, name: str) -> bool:
        text = self._modules.source(module) or b""
        return defines(text, name) or b" def __getattr__(" in text

    def _inherits(self, module: str, line: int, name: str) -> bool | None:
        """Whether the class at this line has an ancestor that defines it. None if one cannot be read."""
        waiting = [
            f"{module}.{node.name}"
            for node in _classes(parse(self._modules.source(module)))
            if node.lineno <= line <= (node.end_lineno or 0)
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
            own = [node for node in _classes(tree) if node.name == class_name]
            if not own and class_name not in aliases:
                return None
            for base in [ast.unparse(base) for node in own for base in node.bases] if own else [class_name]:
                first, dot, rest = base.partition("[")[0].partition(".")
                waiting.append(aliases.get(first, f"{home}.{first}") + dot + rest)
        return False if waiting else None

    def _where_read(self, path: str, access: DottedName, text: str) -> list[NameProblem]:
        """Returns a problem at the first line of the file that reads `access`, if any does.

        Empty if it is only in a comment, or if the file sets the attribute or tests for it.
        """
        tree, name, lines = parse(self._modules.source(module_name(path))), access[-1], []
        for node in ast.walk(tree) if tree else ():
            if isinstance(node, ast.Attribute) and node.attr == name:
                if ast.unparse(node) == ".".join(access):
                    if not isinstance(node.ctx, ast.Load):
                        return []
                    lines.append(node.lineno)
            elif _tests_for(node, name):
                return []
        return [NameProblem(path, min(lines), "attribute", name, text)] if lines else []


def _classes(tree: ast.Module | None) -> Iterator[ast.ClassDef]:
    return (node for node in (tree.body if tree else ()) if isinstance(node, ast.ClassDef))


def _text(source: bytes) -> str:
    return source.decode(errors="replace")


def _has(pattern: str, source: bytes) -> bool:
    return re.search(pattern.encode(), source) is not None


def defines(source: bytes, name: str) -> bool:
    """Whether the source defines `name` as a function, a class, an attribute of `self` or a class's field."""
    assigned = rf"(?:self|cls)\.{name}(?::| =|,[\w., ]* =)"
    field = rf"\n(?: {{1,4}}|\t){name}(?::.*[^,]\n| =)"
    return name.encode() in source and _has(rf"(?:def|class) {name}\b|{assigned}|{field}", source)


def _tests_for(node: ast.AST, name: str) -> bool:
    """Whether the node is a call that is given `name` as a string, as `hasattr` and `register_buffer` are."""
    return isinstance(node, ast.Call) and any(
        isinstance(argument, ast.Constant) and argument.value == name for argument in node.args
    )
