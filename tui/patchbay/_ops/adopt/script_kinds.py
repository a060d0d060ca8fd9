"""Tells a module from a script, and a script that patches vLLM from any other, without running them."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Collection

from patchbay._ops.adopt.sources import ENTRY, code_of, installer_among
from patchbay._target.core.python_source import tree_of
from patchbay._target.core.text import decoded
from patchbay._target.system.files import bytes_or_empty

IS_CHECK = "tests, benchmarks and undo scripts (add one alone to run it)"
_IS_LAUNCHER = "scripts that build or launch (add one alone to run it)"
_IS_UNRELATED = "scripts with no sign of editing vLLM (add one alone to run it)"

CHECK = re.compile(
    r"(?i)[_\d-]*(tests?|conftest|bench\w*|verify|validate|check|smoke|status|repro(duce)?|uninstall|unpatch"
    r"|undo|rollback)([-_.].*)?|(revert|restore)([-_](all|patch(es)?))?\.\w+"
)
CHECK_FOLDER = re.compile(r"(?i)tests?|bench(marks?)?")
# What may stand before a command: a variable, or a program that runs it, with its options.
_WRAPPER = (
    rb"""(?:\w+=(?:"[^"\n]*"|[^\s"]*)|(?:nohup|setsid|time(?:out)?|env|nice|stdbuf|taskset|numactl|uv run)"""
    rb"(?: +[-\d$]\S*)*)(?:[ \t]|\\\n)+"
)
_COMMAND = rb"(?m)(?:^|[;&|(){]|\b(?:then|else|do|exec|sudo)\b)\s*(?:%b)*" % _WRAPPER
_LAUNCHES = re.compile(
    _COMMAND + rb"(?:(?:docker|podman)[ -](?:build|buildx|run|compose)"
    rb"|(?:\S*/)?vllm serve|\S+ -m vllm\.entrypoints)\b"
)
_BUILDS = re.compile(_COMMAND + rb"(?:git clone|apt(?:-get)? |(?:\S+ -m |uv )?\S*pip3? install)")
_FINDS_PACKAGES = re.compile(
    rb"(?i)(?:site|dist)[-_]?packages|\bVLLM_(?:ROOT|DIR|PATH)|PYTHON_ROOT|WORKSPACE_DIR|vllm/\S+\.py"
    rb"|\w\.__(?:file|path)__|find_spec|sysconfig|inspect\.get\w*file|pip3? show|\bpatch +[-<]|git\b.* apply"
)
_WRITES_FILES = re.compile(
    rb"\.write(?:_text|_bytes|lines)?\(|\b(?:shutil|subprocess|fileinput)\b|\bos\.(?:system|replace|rename)\b"
    rb"""|\bopen\(.*["'](?:[wa][bt]?\+?|rb?\+)["']"""
)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_ENGINE_PACKAGES = ("vllm", "torch", "triton")


def is_module(content: bytes) -> bool:
    """Whether Python source is there to be imported, and not to be run."""
    tree = tree_of(decoded(content)[0])
    if tree is None:
        return False  # Running it shows the error.
    statements = [node for node in tree.body if not isinstance(node, _DEFINITIONS)]
    nodes = [node for top in statements for node in ast.walk(top)]
    actions = [node for node in nodes if isinstance(node, ast.Call | ast.Raise)]
    if not actions:
        return True
    imported = [alias.name for node in statements if isinstance(node, ast.Import) for alias in node.names]
    for node in statements:
        if isinstance(node, ast.ImportFrom):
            if node.level:
                return True
            imported.append(node.module or "")
    uses_engine = any(name.partition(".")[0] in _ENGINE_PACKAGES for name in imported)
    assigned = {
        node for top in nodes if isinstance(top, ast.Assign | ast.AnnAssign) for node in ast.walk(top)
    }
    only_defines = assigned.issuperset(actions)
    # What its functions could do counts only if running the file leads into them.
    entries = {"__name__", *(node.name for node in tree.body if isinstance(node, _DEFINITIONS))}
    entries.update(
        alias.asname or alias.name
        for node in nodes
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
        if _WRITES_FILES.search(f"{getattr(node, 'module', '')}.{alias.name}".encode())
    )
    arguments = {node for call in actions for node in ast.iter_child_nodes(call)}
    leads_in = any(
        isinstance(node, ast.Name)
        and node.id in entries
        and not (node.id == "__name__" and node in arguments)
        for node in nodes
    )
    reached = content if leads_in else "\n".join(map(ast.unparse, actions)).encode(errors="replace")
    return (uses_engine or only_defines) and not _WRITES_FILES.search(reached)


def imports_of(code: bytes, folder: str = "") -> set[str]:
    """The dotted names that a module in `folder` imports. `from a import b` gives a.b."""
    tree = tree_of(decoded(code)[0])
    names: set[str] = set()
    for node in ast.walk(tree) if tree else ():
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = os.path.normpath(folder + "/.." * (node.level - 1)).split("/") if node.level else []
            names.update(".".join(filter(None, [*base, node.module, alias.name])) for alias in node.names)
    return names


def why_not_run(name: str, code: bytes) -> str | None:
    """Why a script that was merely found in a folder is not taken for a patch."""
    if CHECK.fullmatch(name):
        return IS_CHECK
    if name == "setup.py" and re.search(rb"\b(?:setuptools|distutils)\b", code):
        return _IS_LAUNCHER
    if name.endswith(".py"):
        return None if _FINDS_PACKAGES.search(code) and _WRITES_FILES.search(code) else _IS_UNRELATED
    if _LAUNCHES.search(code) or _BUILDS.search(code):
        return _IS_LAUNCHER
    return None if _FINDS_PACKAGES.search(code) else _IS_UNRELATED


def is_a_scripts_folder(folder: str, names: Collection[str], has_folders: bool) -> bool:
    """Whether a folder with these files is a mod's or an installer's, and so is not to be taken apart."""
    entry = installer_among(os.path.abspath(folder), names)
    if not entry:
        # With a misnamed run.sh, the mod is refused for that, and not cut down to its diffs.
        return any(name.lower().startswith(ENTRY) for name in names)
    content = bytes_or_empty(os.path.join(folder, entry))
    if entry.endswith(".py") and is_module(content):
        return False
    code = code_of(content)
    if entry == ENTRY:  # At the top of a repository, that name often belongs to the server's launcher.
        return not _LAUNCHES.search(code) or bool(_FINDS_PACKAGES.search(code))
    return not (_LAUNCHES.search(code) or (has_folders and _BUILDS.search(code)))
