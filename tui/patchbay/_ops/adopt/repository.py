"""Sorts the files of a folder into sources for `add`, and says why any file belongs to none."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from patchbay._catalog.catalog import DIFF_SUFFIXES
from patchbay._catalog.forms import MANIFEST
from patchbay._catalog.patch import MAX_ID_LENGTH, MAX_PATCH_BYTES, MAX_PATCH_FILES, MAX_TREE_DEPTH
from patchbay._catalog.series import SERIES, listed_in
from patchbay._ops.adopt.counterparts import (
    Counterparts,
    as_saved_on_linux,
    only_marks_a_package,
)
from patchbay._ops.adopt.module_users import ModuleUsers, Places, User, copies_as_users, hunks_as_users
from patchbay._ops.adopt.script_kinds import (
    CHECK,
    CHECK_FOLDER,
    IS_CHECK,
    is_a_scripts_folder,
    is_module,
    why_not_run,
)
from patchbay._ops.adopt.sources import (
    DOCUMENT,
    ENTRY,
    WholeFiles,
    code_of,
    default_id,
)
from patchbay._target.audit.inventory import is_litter
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.install import digest, is_bytecode, is_clutter, path_problem
from patchbay._target.core.text import decoded, few_in_a_line
from patchbay._target.system.files import bytes_or_empty, cause_of, read_regular

_HIDDEN = "hidden files, caches and backups"
_DOCUMENTATION = "documentation"
_NO_PATCH = "no diff, script or copy of a file of vLLM's"
_IS_UNPLACED = "modules like none of vLLM's (to place one, or its folder, add that with --at vllm/PATH)"
_IS_NAMESAKE = "files unlike vLLM's of that name (to replace it anyway, add one with --at vllm/PATH)"
_IS_FOREIGN = "the repository's own modules (to replace vLLM's anyway, add one with --at vllm/PATH)"
_IS_RECIPE = "recipes (add one alone for its order and variables)"

_IMAGE_BUILD = re.compile(r"(?i)(docker|container)file")
_DEPLOYMENT = re.compile(r"[^.]*|.*\.(sh|ya?ml|toml|ini|cfg|conf|env|service|lock|log|zip|mbox)")
_DIFF_START = re.compile(rb"(?m)^(?:--- .*\n\+\+\+ .*\n@@|diff --git )")


class Part(NamedTuple):
    """One source in a folder."""

    source: str
    id: str
    files: list[str]  # those that it accounts for
    content: WholeFiles | PatchbayError | None = None  # None: `read_source` reads it
    series: str | None = None  # the file that lists it
    reverse: bool = False
    strip: int | None = None


class Repository:
    """What a folder holds. Each file is in one of `parts`, or in `passed_over` with the reason."""

    def __init__(
        self, top: str, counterparts: Counterparts, tree_at: str | None = None, only_series: bool = False
    ) -> None:
        """`tree_at` is the path in a package that the whole folder stands for."""
        self.parts: list[Part] = []
        self.passed_over: dict[str, str] = {}
        self._top, self._counterparts = top, counterparts
        self._users = ModuleUsers(top, counterparts)
        self._taken: set[str] = set()
        self._maybe_new: list[str] = []  # modules that are no copy, or one under another name
        if only_series:
            self._add_series(os.path.join(top, SERIES))
        elif tree_at:
            self._add_tree(top, tree_at, top, self._files_in(top))
        else:
            self._sort(top, 0)
            self._place_new_modules()
        self._name_apart()

    def nothing_to_add(self) -> PatchbayError:
        reasons: dict[str, list[str]] = {}
        for path, why in self.passed_over.items():
            reasons.setdefault(why, []).append(os.path.relpath(path, self._top))
        details = [f"{why}: {few_in_a_line(names, 5)}" for why, names in reasons.items()]
        return PatchbayError(
            f"{self._top} has no diff, mod, script or edited file to add.", details, "Is it the right folder?"
        )

    def _sort(self, folder: str, depth: int) -> None:
        files, folders = self._entries(folder, depth)
        names = {os.path.basename(path): path for path in files}
        if MANIFEST in names or is_a_scripts_folder(folder, names, bool(folders)):
            self._add(Part(folder, default_id(folder), [*files, *self._files_in(*folders)]))
            return
        if SERIES in names:
            self._add_series(names[SERIES])
        self._add_trees(folder, files, folders)
        first = len(self.parts)
        modules = [path for path in files if path not in self._taken and not self._add_file(path)]
        self._add_copies(folder, modules, is_alone=len(self.parts) == first)
        for path in folders:
            if CHECK_FOLDER.fullmatch(os.path.basename(path)) and not _is_marked(path):
                self._pass_over(self._files_in(path), IS_CHECK)
            else:
                self._sort(path, depth + 1)

    def _entries(self, folder: str, depth: int = 0) -> tuple[list[str], list[str]]:
        """The files and folders to look at. It passes over the others."""
        files, folders = [], []
        try:
            names = sorted(os.listdir(folder))
        except OSError as error:
            if folder == self._top:
                raise PatchbayError(f"Cannot read {folder}: {cause_of(error)}.") from None
            self.passed_over[f"{folder}/"] = f"cannot be read: {cause_of(error)}"
            return [], []
        for name in names:
            path = os.path.join(folder, name)
            shown = f"{path}/" if os.path.isdir(path) else path
            if name.startswith((".", "__MACOSX")) or is_bytecode(name) or is_clutter(name) or is_litter(name):
                self.passed_over[shown] = _HIDDEN
            elif os.path.isfile(path):
                files.append(path)
            elif not os.path.isdir(path) or (os.path.islink(path) and not _is_marked(path)):
                self.passed_over[shown] = "links and special files"
            elif depth >= MAX_TREE_DEPTH or os.path.isfile(os.path.join(path, "pyvenv.cfg")):
                self.passed_over[shown] = "Python environments, and folders nested too deep"
            else:
                folders.append(path)
        return files, folders

    def _files_in(self, *folders: str, depth: int = 0) -> list[str]:
        found = []
        for folder in folders:
            files, inner = self._entries(folder, depth)
            found += [*files, *self._files_in(*inner, depth=depth + 1)]
            if len(found) > MAX_PATCH_FILES:
                title = f"{folder} has more than {MAX_PATCH_FILES:,} files."
                raise PatchbayError(title, next_step="Is it the right folder?")
        return [path for path in found if path not in self._taken]

    def _add(self, part: Part) -> None:
        self.parts.append(part)
        self._taken.update(part.files)

    def _pass_over(self, paths: list[str], why: str) -> None:
        self.passed_over.update(dict.fromkeys(paths, why))
        self._taken.update(paths)

    def _add_series(self, series: str) -> None:
        """Adds the diffs that a series file of quilt or StGit lists, and passes over the others."""
        folder = os.path.dirname(series)
        for path, reverse, strip, error in listed_in(series, _read(series)):
            if not error and path in self._taken:
                error = PatchbayError(
                    f"{series} lists {path}, which another source has.", next_step="Add one."
                )
            if not error and not os.path.getsize(path):
                self._pass_over([path], "empty diffs, which quilt skips too")
                continue
            self._add(Part(path, default_id(path), [] if error else [path], error, series, reverse, strip))
            if error and os.path.isfile(path) and path not in self._taken:
                self._pass_over([path], f"its line in {SERIES} cannot be used")
        self._pass_over([series], "it gave the diffs, their order and their options")
        unlisted = [path for path in self._files_in(folder) if path.lower().endswith(DIFF_SUFFIXES)]
        self._pass_over(unlisted, f"diffs that {SERIES} does not list")

    def _add_trees(self, folder: str, files: list[str], folders: list[str]) -> None:
        """Adds the files here that are laid out as vLLM's are: under vllm/, or under its own subfolders.

        Names only say where a file would go. It takes a file that resembles vLLM's to make them a tree.
        """
        beside = [path for path in files if path not in self._taken]
        paths = [*beside, *self._files_in(*folders)]
        if not any(path.endswith(".py") for path in paths):
            return
        known = self._counterparts
        target = {path: f"vllm/{os.path.relpath(path, folder)}" for path in paths}
        is_whole = os.path.basename(os.path.abspath(folder)) == "vllm"
        if not is_whole:
            paths = [
                path
                for path in paths
                if "/".join(target[path].split("/")[:2]) in known.folders
                if target[path] in known.paths or path.endswith(".py")
            ]
        modules = {target[path]: _read(path) for path in paths if path.endswith(".py")}
        namesakes = {target[path]: _read(path) for path in paths if target[path] in known.paths}
        if any(self._users.is_own(path, target[path]) for path in paths if target[path] in namesakes):
            if is_whole:  # Half of a tree is no patch.
                self._pass_over([path for path in paths if path.endswith(".py")], _IS_FOREIGN)
            return
        copies = known.copies_among(namesakes)
        if is_whole and not copies:  # Upstream may have moved or removed them all.
            copies = known.copies_among({path: text for path, text in modules.items() if is_module(text)})
        if not copies:
            return
        laid_out = [path for path in beside if not is_whole and known.is_like(target[path], _read(path))]
        for path in paths:
            if target[path] in copies or only_marks_a_package(path, modules.get(target[path], b"")):
                laid_out.append(path)
            elif known.has_code(target[path]):
                self._pass_over([path], _IS_NAMESAKE)
            elif self._rides_along(path, path in beside, modules):
                laid_out.append(path)
        source = os.path.dirname(folder) if is_whole and folder != self._top else folder
        self._add_tree(folder, "vllm", source, laid_out)

    def _rides_along(self, path: str, is_at_top: bool, modules: dict[str, bytes]) -> bool:
        """Whether a new file in a tree of copies is part of the package. Others are sorted by themselves."""
        name = os.path.basename(path)
        if name.endswith(".py"):
            content = _read(path)
            is_script = not is_module(content) and not why_not_run(name, code_of(content))
            return not (is_at_top and (is_script or self._counterparts.candidates(path, content)))
        if name.lower().endswith(DIFF_SUFFIXES) or _IMAGE_BUILD.search(name):
            return False
        quoted = re.compile(rb"""["'/]%b["']""" % re.escape(os.fsencode(name)))
        return not _DEPLOYMENT.fullmatch(name) or any(map(quoted.search, modules.values()))

    def _add_tree(self, folder: str, at: str, source: str, paths: list[str]) -> None:
        targets = {path: f"{at}/{os.path.relpath(path, folder)}" for path in paths}
        for path, target in targets.items():
            if path_problem(target):
                self._pass_over([path], "no patch can have that name")
            elif target in self._counterparts.paths and only_marks_a_package(path, _read(path)):
                self._pass_over([path], "package markers with no code, which would empty vLLM's own")
            elif DOCUMENT.fullmatch(os.path.basename(path)) and target not in self._counterparts.paths:
                self._pass_over([path], _DOCUMENTATION)
        self._add_whole(source, {path: targets[path] for path in paths if path not in self._taken})

    def _add_whole(self, source: str, targets: Places) -> None:
        if targets:
            self._add(_whole_part(source, targets))

    def _add_file(self, path: str) -> bool:
        """Adds a diff or a script, or passes the file over. False for what may be a copy of a module."""
        name = os.path.basename(path)
        if name.lower().endswith((".zip", ".mbox", *DIFF_SUFFIXES)):
            self._add(Part(path, default_id(path), [path]))
            return True
        content = decoded(bytes_or_empty(path) if os.path.getsize(path) <= MAX_PATCH_BYTES else b"")[0]
        is_python = name.endswith(".py")
        if is_python and (is_module(content) or self._counterparts.candidates(path, content)):
            return False
        if is_python or name.endswith(".sh") or content.startswith(b"#!"):
            why = why_not_run(name, code_of(content))
        elif DOCUMENT.fullmatch(name):
            why = _DOCUMENTATION
        elif _IMAGE_BUILD.search(name):
            why = "image builds, whose own edits (RUN sed) are in no patch"
        elif name.endswith((".yaml", ".yml")) and re.search(rb"(?m)^mods:", content):
            why = _IS_RECIPE
        else:
            why = None if "." not in name and _DIFF_START.search(content) else _NO_PATCH
        if why:
            self._pass_over([path], why)
        else:
            self._add(Part(path, default_id(path), [path]))
        return True

    def _add_copies(self, folder: str, paths: list[str], is_alone: bool) -> None:
        """Adds the modules of one folder: as one patch if they are all that it has, else each by itself."""
        targets: Places = {}
        for path in paths:
            content, name = _read(path), os.path.basename(path)
            candidates = self._counterparts.candidates(path, content)
            if not candidates:
                self._pass_over([path], IS_CHECK if CHECK.fullmatch(name) else _IS_UNPLACED)
            elif candidates[0].startswith("vllm/") and self._users.is_own(path, candidates[0]):
                self._pass_over([path], _IS_FOREIGN)
            else:
                try:
                    targets[path] = self._counterparts.choose(path, candidates)
                except PatchbayError as error:
                    self._add(Part(path, default_id(path), [path], error))
                    continue
            if name not in map(os.path.basename, candidates):
                self._maybe_new.append(path)
        if not is_alone or len(set(targets.values())) < len(targets):
            for path, target in targets.items():
                self._add_whole(path, {path: target})
        elif len(targets) == 1 and folder == self._top:
            self._add_whole(next(iter(targets)), targets)
        else:
            self._add_whole(folder, targets)

    def _place_new_modules(self) -> None:
        """Puts each new module into the patch of copies that names it.

        Those that a diff names, or that only their path places, become one more patch.
        """
        if not self._maybe_new:
            return
        groups = {
            index: dict(zip(part.files, part.content.files, strict=True))
            for index, part in enumerate(self.parts)
            if isinstance(part.content, WholeFiles)
        }
        diffs = [part for part in self.parts if part.source.lower().endswith(DIFF_SUFFIXES)]
        hunks = [hunk for part in diffs for hunk in hunks_as_users(part.source, part.reverse)]
        supplied = {hunk.path for _, hunk in hunks}.union(*(group.values() for group in groups.values()))

        # No package: a copy's import of one may be of upstream's own, since removed.
        modules = [path for path in self._maybe_new if not path.endswith("/__init__.py")]

        def named_by(users: list[User]) -> Places:
            places = self._users.places_named(modules, users, supplied)
            supplied.update(places.values())
            return places

        named = {index: named_by(copies_as_users(group)) for index, group in groups.items()}
        folders = self._counterparts.folders
        rest = named_by([(diff, hunk) for diff, hunk in hunks if os.path.dirname(hunk.path) in folders])
        for path in self._maybe_new:
            place = self._users.place_by_path(path)
            is_deep = place and place.count("/") > 2  # Higher up in vllm/, the names are anyone's.
            if place and is_deep and path in self.passed_over and place not in supplied:
                rest[path] = place
                supplied.add(place)
        rest |= named_by(copies_as_users(rest))
        placed = set(rest).union(*named.values())
        for index, group in groups.items():
            copies = {path: target for path, target in group.items() if path not in placed}
            self.parts[index] = _whole_part(self.parts[index].source, copies | named[index])
        self.parts = [part for part in self.parts if part.files or not isinstance(part.content, WholeFiles)]
        self._add_whole(next(iter(rest), self._top), rest)
        self.passed_over = {path: why for path, why in self.passed_over.items() if path not in placed}

    def _name_apart(self) -> None:
        """Passes over a second copy of a source, and gives namesakes the names of their folders too."""
        parts: dict[str, Part] = {}
        for part in self.parts:
            folders = os.path.relpath(part.source, self._top).split("/")[:-1]
            earlier = parts.get(part.id)
            if earlier and part.files and not part.series and _digests(earlier) == _digests(part):
                self._pass_over(part.files, f"a second copy of {part.id}")
                continue
            name, number = part.id, 1
            while name in parts:
                if folders:
                    name = f"{default_id(folders.pop())}-{name}"
                else:
                    number += 1
                    name = f"{part.id}-{number}"
                name = name[-MAX_ID_LENGTH:].lstrip(".+-")
            parts[name] = part._replace(id=name)
        self.parts = list(parts.values())


def _is_marked(folder: str) -> bool:
    return any(os.path.isfile(os.path.join(folder, mark)) for mark in (ENTRY, MANIFEST))


def _whole_part(source: str, targets: Places) -> Part:
    copies = {target: as_saved_on_linux(_read(path)) for path, target in targets.items()}
    return Part(source, default_id(source), list(targets), WholeFiles(source, copies))


def _digests(part: Part) -> list[str]:
    return [digest(bytes_or_empty(path)) for path in part.files]


def _read(path: str) -> bytes:
    try:
        return read_regular(path, MAX_PATCH_BYTES)
    except OSError as error:
        raise PatchbayError(
            f"Cannot read {path}: {cause_of(error)}.", next_step="Fix that, then try again."
        ) from None
