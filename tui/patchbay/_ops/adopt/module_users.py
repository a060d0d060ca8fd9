"""Reads how a repository's modules are used, to tell which belong in vLLM, and where."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property

from patchbay._catalog.patch import MAX_PATCH_BYTES
from patchbay._diffs.parser import parse
from patchbay._diffs.written_paths import as_written
from patchbay._ops.adopt.counterparts import Counterparts
from patchbay._ops.adopt.script_kinds import CHECK, CHECK_FOLDER, imports_of, is_module
from patchbay._planning.names.modules import MODEL_REGISTRY
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.requests import Change
from patchbay._target.system.files import bytes_or_empty, ignore, is_folder, walk

Places = dict[str, str]  # each file's path in vLLM, by its path in the repository
User = tuple[str, Change]  # a file of the repository, and one change that it makes to vLLM

_IMPORT = re.compile(
    rb"(?m)(?:^|[:;])[ \t]*(from [\w. ]+ import *\([^)]*|(?:from [\w. ]+ )?import [\w., *]+)"
)
# "a", "a.b.Class", and the "a.b" of "a.b:Class".
_NAME_IN_A_STRING = re.compile(rb"""["']\.?(\w+(?:\.\w+)*)(?::\w+)?(?=["'])""")
_STRING_SEAM = re.compile(rb"""(?<=[\w.])["']\s+["'](?=[\w.])""")


def needed_modules(
    change: Change, modules: Collection[str], supplied: Collection[str], known: Counterparts
) -> Iterator[tuple[str, str | None]]:
    """Each of `modules` that the change begins to use, with its place if the use tells that.

    The change may be of a whole file or of one hunk. `supplied` are the paths that patches bring anyway.
    """
    if not change.path.endswith(".py"):
        return
    folder = os.path.dirname(change.path)
    old_imports, old_strings = _names_in(change.before or b"", folder)
    imports, strings = _names_in(change.after or b"", folder)
    imports -= old_imports
    names = sorted(imports | (strings - old_strings))
    words = {word for name in names for word in name.split(".")}

    def is_there(stem: str) -> bool:
        paths = [f"{stem}.py", f"{stem}/__init__.py"]
        return any(path in supplied for path in paths) or known.has_any([stem, *paths])

    for module in modules:
        own = module.removesuffix(".py").removesuffix("/__init__")
        word = os.path.basename(own)
        if word not in words:
            continue
        for name in names:
            parts = name.split(".")
            if word not in parts or parts[0] in sys.stdlib_module_names:
                continue
            if name in imports or name != word:
                stem = "/".join(parts[: parts.index(word) + 1])
                is_meant = known.is_new(f"{stem}.py") if parts[0] == "vllm" else own.endswith(f"/{stem}")
                if is_meant and not is_there(stem):
                    yield module, stem + module.removeprefix(own)
            # A bare word in a string, as in vLLM's registries, which mostly mean the module beside them.
            elif not is_there(f"{folder}/{word}") and not is_there(word):
                content = bytes_or_empty(module)
                is_supplied = any(path.endswith(f"/{word}.py") for path in supplied)
                if is_module(content) and not is_supplied and not known.other_package(module, content):
                    yield module, f"{folder}/{word}.py" if change.path == MODEL_REGISTRY else None


def _names_in(code: bytes, folder: str) -> tuple[set[str], set[str]]:
    """What code in `folder` imports, and its strings that could name a module.

    It is read statement by statement, since a hunk does not parse.
    """
    code = re.sub(rb"#.*|\\\r?\n", b"", code)
    statements = [found + b")" if b"(" in found else found for found in _IMPORT.findall(code)]
    imports = {name for statement in statements for name in imports_of(statement, folder)}
    return imports, {name.decode() for name in _NAME_IN_A_STRING.findall(_STRING_SEAM.sub(b"", code))}


def copies_as_users(places: Places) -> list[User]:
    return [(path, Change(place, None, bytes_or_empty(path))) for path, place in places.items()]


def hunks_as_users(diff: str, reverse: bool) -> list[User]:
    """The hunks of a diff, whose files are taken for vLLM's."""
    try:
        files = parse(bytes_or_empty(diff), diff, reverse)
    except PatchbayError:
        return []  # It is refused with that cause when its turn comes.
    users = []
    for file in files:
        inner = f"/{as_written(file)}".rpartition("/vllm/")[2].lstrip("/")
        users += [(diff, Change(f"vllm/{inner}", hunk.old, hunk.new)) for hunk in file.hunks]
    return users


class ModuleUsers:
    """What the files of one repository say about its modules."""

    def __init__(self, top: str, known: Counterparts) -> None:
        self._top, self._known = top, known

    def places_named(self, modules: Collection[str], users: Iterable[User], supplied: set[str]) -> Places:
        """The place of each of `modules` that these users name, themselves or through another."""
        found: Places = {}
        waiting = list(users)
        for source, change in waiting:
            needed = needed_modules(change, modules, supplied, self._known)
            # Of namesakes, the one that lies nearest is meant.
            for path, named in sorted(needed, key=lambda need: os.path.relpath(need[0], source).count("/")):
                place = named or self.place_by_path(path)
                if not place or not place.startswith("vllm/") or place in {*supplied, *found.values()}:
                    continue
                if path not in found and not self._known.other_package(path, bytes_or_empty(path)):
                    found[path] = place
                    waiting += copies_as_users({path: place})
        return found

    def place_by_path(self, path: str) -> str | None:
        """Where a new module's own path puts it."""
        found = re.fullmatch(r"(?:.*/)?((vllm(?:/\w+){0,2})(?:/\w+)+\.py)", self._from_top(path))
        known = self._known
        return found[1] if found and found[2] in known.folders and known.is_new(found[1]) else None

    def is_own(self, path: str, target: str) -> bool:
        """Whether a file that looks like vLLM's `target` is the repository's own, and so replaces nothing."""
        known, content, inner = self._known, bytes_or_empty(path), self._from_top(path)
        if known.other_package(path, content):
            return True
        if "vllm" in inner.split("/") or not path.endswith(".py"):
            return False
        word, theirs = os.path.basename(path).removesuffix(".py"), known.imported_by(target)
        imported = {module.partition(".")[0] for module in imports_of(content)} - theirs
        is_used = any(
            os.path.basename(folder) in imported and known.is_other_package(folder)
            for folder in {os.path.dirname(file) for file in self._files}
        )
        for file in self._files:
            text = bytes_or_empty(file)
            if file == path or os.fsencode(word) not in text:
                continue
            if _puts_in_place(text, path, target):
                return False
            if not is_used and word not in theirs and _loads(file, text, inner):
                is_used = not known.candidates(file, text)
        return is_used

    def _from_top(self, path: str) -> str:
        """The path from the repository's own name on."""
        return os.path.relpath(path, os.path.dirname(os.path.abspath(self._top)))

    @cached_property
    def _files(self) -> list[str]:
        """Those that may say how the repository is used, which tests do not."""

        def is_left_out(entry: os.DirEntry[str]) -> bool:
            if not is_folder(entry):
                return bool(CHECK.fullmatch(entry.name))
            is_venv = os.path.exists(f"{entry.path}/pyvenv.cfg")
            return entry.name[0] == "." or bool(CHECK_FOLDER.fullmatch(entry.name)) or is_venv

        found = [entry.path for entry in walk(self._top, is_left_out, ignore)]
        return [path for path in found if os.path.isfile(path) and os.path.getsize(path) <= MAX_PATCH_BYTES]


def _name_pattern(path: str) -> bytes:
    return re.escape(os.fsencode(os.path.basename(path)))


def _puts_in_place(text: bytes, path: str, target: str) -> bool:
    """Whether a line names the file and then vLLM's `target`, as a mount, a COPY or a cp does."""
    place = re.escape(os.fsencode(os.path.dirname(target).partition("/")[2] or os.path.basename(target)))
    line = rb"""%b.*[\s:="'][/$]\S*/%b""" % (_name_pattern(path), place)
    return bool(re.search(line, text.replace(b"\\\n", b" ")))


def _loads(file: str, text: bytes, module: str) -> bool:
    """Whether a file uses the module at this path: as a plugin, as "module:Class" or by an import."""
    if re.search(rb"""-plugin["',=\s\\-]+(?:\S*/)?%b""" % _name_pattern(module), text):
        return True
    names = {found.decode() for found in re.findall(rb"""["'=\s]([\w.]+):[A-Za-z_]\w*["'\s]""", text)}
    if file.endswith(".py"):
        imports = imports_of(text)
        names |= imports | {name.rpartition(".")[0] for name in imports}
    return any(f"/{module}".endswith(f"/{name.replace('.', '/')}.py") for name in names)
