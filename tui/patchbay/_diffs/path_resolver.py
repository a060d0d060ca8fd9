"""Resolves the paths in a diff to installed files, and reports the sections that are skipped."""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from patchbay._diffs.commit_order import BitChanges, bit_changes
from patchbay._diffs.file_diff import PACKAGE, FileDiff
from patchbay._diffs.written_paths import (
    FLASHINFER,
    IN_VLLM,
    REPOSITORY_ENDINGS,
    REPOSITORY_FOLDERS,
    SHARED_FOLDERS,
    SITE,
    Names,
    Root,
    RootFinder,
    as_written,
    explicit_path,
    hunks_found,
    is_compiled,
    is_for_flashinfer,
    is_left_out,
    is_repository_only,
    listed,
    parent_folders,
    readings,
    spellings_of,
)
from patchbay._target.core.errors import Hint, PatchbayError
from patchbay._target.core.install import is_bytecode, path_problem


class FileFinder:
    def __init__(self, files: list[FileDiff], origin: str, names: Names) -> None:
        self.origin = origin
        self.names = names
        self.settled: dict[tuple[str, ...], str | None] = {}
        written = [parts for file in files for parts in spellings_of(file)]
        doubtful = [parts for parts in written if not explicit_path(parts)]
        self.existing = self.names.existing(candidate_paths(files))
        # A diff is made in one folder, so its unambiguous paths resolve the ambiguous ones.
        self.from_above = any(parts[0] == PACKAGE for parts in written)
        inside = [
            parts
            for parts in doubtful
            if f"{PACKAGE}/{parts[0]}" in self.existing
            and parts[0] not in self.existing
            and parts[0] not in SHARED_FOLDERS
        ]
        self.from_inside = bool(inside) and not self.from_above
        self.has_folder_inside = self.from_inside and any(len(parts) > 1 for parts in inside)
        self.root: Root | None = None
        self.package: str | None = None  # other than vLLM, if the diff was made in its repository
        if not any(explicit_path(parts) == "/".join(parts) for parts in written):
            self._find_root(files)

    def _find_root(self, files: list[FileDiff]) -> None:
        installed: dict[tuple[str, ...], FileDiff] = {}
        made = set()
        for file in files:
            spellings = spellings_of(file)
            parts = spellings[-1] if file.how else spellings[0]
            may_ship = is_compiled(parts) or not (is_left_out(parts) or parts == [PACKAGE])
            if file.old and tuple(parts) not in made and may_ship and not explicit_path(parts):
                installed.setdefault(tuple(parts), file)
            made.add(tuple(spellings[0]))
        finder = RootFinder(installed, self.existing, self.names)
        roots, self.package = finder.best(), finder.package
        if not installed:
            self._place_new_files(files)
        elif len(roots) == 1:
            self.root = roots[0]
        elif any(root != SITE and not root.folder.startswith(f"{PACKAGE}/") for root in roots):
            first = list(next(iter(installed)))
            raise self._ambiguous("/".join(first), [root.path(first) for root in roots])

    def _place_new_files(self, files: list[FileDiff]) -> None:
        """Sets the root or package of a diff that changes no installed file, going by its folders."""
        written = [spellings_of(file)[0] for file in files]
        if self.from_above or any(path_problem("/".join(parts)) for parts in written):
            return
        if is_for_flashinfer(files, self.names):
            self.package = FLASHINFER
        elif self.existing.isdisjoint(
            name for parts in written for name in (parts[0], f"{PACKAGE}/{parts[0]}")
        ):
            roots = parent_folders(written, self.names)
            if len(roots) > 1:
                raise self._ambiguous("/".join(written[0]), [root.path(written[0]) for root in roots])
            self.root = roots[0] if roots else None

    def _in_package(self, parts: list[str]) -> str | None:
        """The installed path for a file of a diff from another package's repository, or None."""
        if parts[0] == self.package:
            return "/".join(parts)
        # A package may ship its repository's csrc/ or include/ inside itself, as FlashInfer does.
        folders = [*([self.root.folder] if self.root else []), f"{self.package}/data/"]
        found = (folder for folder in folders if self.names.existing([folder + parts[0]]))
        return next((folder + "/".join(parts) for folder in found), None)

    def _under_root(self, root: Root, parts: list[str]) -> str | None:
        """Resolves the path against the folder that the diff was made in. None if it stays ambiguous."""
        rest, path = root.rest(parts), root.path(parts)
        if rest is None:
            return None
        in_vllm = root.folder.startswith(f"{PACKAGE}/")
        if in_vllm and len(rest) == 1 and not (is_repository_only(rest) or rest[0].endswith(".md")):
            return path
        is_at_top = root.folder in (SITE.folder, IN_VLLM.folder)
        if is_at_top and (is_left_out(rest) or (is_compiled(rest) and path not in self.existing)):
            return None
        if root in (SITE, IN_VLLM):
            return path if path in self.existing else None
        return None if is_left_out(rest) and not self.names.existing([root.folder + rest[0]]) else path

    def resolve(self, spellings: list[list[str]], file: FileDiff) -> str | None:
        """The installed path that a section means. None for a file that no wheel has."""
        key = tuple(spellings[0])
        if key not in self.settled:
            self.settled[key] = self._search(spellings[:1] if file.how else spellings, file)
        return self.settled[key]

    def _search(self, spellings: list[list[str]], file: FileDiff) -> str | None:
        parts = spellings[0]
        is_rarely_shipped = parts[0] == PACKAGE and REPOSITORY_FOLDERS.intersection(parts[1:2])
        if is_rarely_shipped and "/".join(parts) in self.existing:
            return "/".join(parts)  # This build does ship it.
        if len(spellings) == 1:
            if self.package and (path := self._in_package(parts)):
                return path
            if self.root and not self.package and (path := self._under_root(self.root, parts)):
                return path
        rest = self.root.rest(parts) if self.root and self.root.dropped else None
        if rest and (is_left_out(rest) or is_compiled(rest)):
            return None
        return self._by_itself(spellings, file)

    def _by_itself(self, spellings: list[list[str]], file: FileDiff) -> str | None:
        """Resolves one path on its own, when the diff's common root does not."""
        parts = spellings[0]
        if is_repository_only(parts) or (parts[0] == PACKAGE and is_repository_only(parts[1:])):
            return None
        if file.old is not None and not file.how:  # A new file must resolve alike once it is added.
            for spelling in spellings:
                if found := self._installed(spelling):
                    return self._only(found, file)
        if PACKAGE in parts[:-1]:
            inner = parts[max(index for index, part in enumerate(parts[:-1]) if part == PACKAGE) :]
            return None if is_repository_only(inner[1:]) else "/".join(inner)
        homes = [path for path in self._readings(parts) if _home(path, len(parts)) in self.existing]
        if parts[0] in SHARED_FOLDERS and not self.from_inside:
            return None
        if not homes and (is_compiled(parts) or (len(parts) == 1 and parts[0].endswith(REPOSITORY_ENDINGS))):
            return None
        if homes and len(parts) > 1:
            return self._only(homes, file)
        if not REPOSITORY_FOLDERS.isdisjoint(parts[:-1]):
            return None
        for index in range(1, len(parts) - 1):  # src/transformers/...
            if "/".join(parts[index:-1]) in self.existing:
                return "/".join(parts[index:])
        if (file.new or file.old or "").startswith("/"):
            return "/" + "/".join(parts)  # to be refused by name
        return "/".join([PACKAGE, *parts] if self.from_inside else parts)

    def _readings(self, parts: list[str]) -> list[str]:
        """The paths that this could mean: as written from site-packages, and from inside vLLM."""
        path = "/".join(parts)
        as_written = [] if self.from_inside else [path]
        in_vllm = [] if self.from_above else [f"{PACKAGE}/{path}"]
        return as_written + in_vllm

    def _installed(self, parts: list[str]) -> list[str]:
        found = [path for path in self._readings(parts) if path in self.existing]
        tail = "/".join(parts)
        may_be_deeper = not (self.from_above or path_problem(tail))
        if may_be_deeper and (len(parts) == 1 or not (found or parts[0] in self.existing)):
            deeper = [path for path in self.names.ending_with(tail) if path.startswith(f"{PACKAGE}/")]
            found += [path for path in deeper if path not in found]
        suffixes = ["/".join(parts[index:]) for index in range(1, len(parts) - 1)]
        if f"{PACKAGE}/{parts[0]}" in self.existing or parts[0] in SHARED_FOLDERS:
            suffixes = [path for path in suffixes if path.startswith(f"{PACKAGE}/")]
        return found or [path for path in suffixes if path in self.existing][:1]

    def _only(self, paths: list[str], file: FileDiff) -> str:
        """Of several files with the right name, picks the one that the hunks fit."""
        if len(paths) == 1:
            return paths[0]
        contents = self.names.contents(paths)
        scores = {path: hunks_found(file, contents.get(path)) for path in paths}
        best = [path for path in paths if scores[path] == max(scores.values())]
        if not any(scores.values()):  # The diff has drifted, and the name as written is all that is left.
            best = [path for path in best if path.rpartition("/")[0] == PACKAGE] or best
        if self.has_folder_inside:
            best = [path for path in best if path.count("/") == 1] or best
        if len(best) > 1:
            raise self._ambiguous(as_written(file), best)
        return best[0]

    def _ambiguous(self, written: str, paths: list[str]) -> PatchbayError:
        return PatchbayError(
            f"{self.origin}: {written} could be any of {len(paths)} files.",
            listed(sorted(paths)),
            "Write the whole path of the one you mean in the diff's `---` and `+++` lines, "
            "starting with site-packages/ if it is not vLLM's.",
        )


def _home(path: str, written_parts: int) -> str:
    """The installed folder that the first component of the diff's path refers to."""
    return path.rsplit("/", written_parts - 1)[0]


def candidate_paths(files: list[FileDiff]) -> list[str]:
    """The installed paths that a diff's ambiguous paths may refer to."""
    doubtful = (parts for file in files for parts in spellings_of(file) if not explicit_path(parts))
    return sorted({path for parts in doubtful for path in _questions(parts) if not path_problem(path)})


def _questions(parts: list[str]) -> list[str]:
    inner = [parts[index:] for index in range(1, min(len(parts) - 1, 32))]
    folders = ["/".join(suffix[:-1]) for suffix in inner]
    paths = [root.path(parts) for root in readings(parts)]
    return [*paths, parts[0], f"{PACKAGE}/{parts[0]}", *map("/".join, inner), *folders]


_NOT_HELD = {
    "mentioned": "Not applied, because the diff only mentions them and does not hold their changes",
    "quoted": "Not applied, because the mail's message only quotes their diff",
}
_ADD_FILE = "Take it out of the diff; an add-file edit can add a binary file."
_NO_RENAMES = "Save the diff with git's --no-renames, so that it holds the whole file."
_UNUSABLE = {
    "binary": ("is binary, which a diff cannot hold", _ADD_FILE),
    "link": ("is a symbolic link or a submodule, which a diff cannot hold", "Take it out of the diff."),
    "cut": (
        "is deleted, but the diff lacks its lines, so it could be neither checked nor put back",
        "Save the whole diff again, without git's -D.",
    ),
}


class ResolvedDiff(NamedTuple):
    files: list[FileDiff]  # with logical paths, which differ only in a rename or a copy
    notes: list[str]
    bits: BitChanges  # a file whose mode alone changes is here, and not among `files`
    gaps: list[str]  # those of `notes` that name changes which the diff does not hold


class _PathResolver:
    """Maps a diff's paths to installed files. Only a path that starts at no package needs a search."""

    def __init__(self, files: list[FileDiff], origin: str, names: Names | None) -> None:
        self.spellings = list(map(spellings_of, files))
        self._names = names
        self._finder = None
        if names and not all(explicit_path(parts) for spellings in self.spellings for parts in spellings):
            self._finder = FileFinder(files, origin, names)

    def resolve(self, spellings: list[list[str]], file: FileDiff) -> str | None:
        """The installed path that a section means. None for a file that no wheel has."""
        if self._names is None:
            return "/".join(spellings[0])
        path = explicit_path(spellings[0])
        if not path:
            return self._finder.resolve(spellings, file) if self._finder else None
        # `diff -u vllm/a.py vllm/a_fixed.py` means whichever of the two is there.
        other = explicit_path(spellings[-1]) if len(spellings) > 1 and not file.how else None
        if other is None or other == path or path_problem(path) or path_problem(other):
            return path
        return other if self._names.existing([path, other]) == {other} else path


def at_their_word(files: list[FileDiff], names: Names) -> list[FileDiff]:
    """Reads stripped paths from vllm/ if they name its files there, so that no namesake is searched for."""
    written = [(file, spellings_of(file)[0]) for file in files]
    if any(explicit_path(parts) or path_problem("/".join(parts)) for _, parts in written):
        return files
    shipped = [(file, parts) for file, parts in written if not is_left_out(parts)]
    # A diff that only adds files has nothing but their folders to go by.
    clues = ["/".join(parts) for file, parts in shipped if file.old and not file.how]
    clues = clues or ["/".join(parts[:-1]) for _, parts in shipped]
    inside = [f"{PACKAGE}/{clue}".rstrip("/") for clue in clues]
    if not names.existing(inside) or names.existing([clue for clue in clues if clue]):
        return files

    def moved(name: str | None) -> str | None:
        return name and name.replace("/", f"/{PACKAGE}/", 1)

    return [
        file if file.how in _NOT_HELD else file._replace(old=moved(file.old), new=moved(file.new))
        for file in files
    ]


def place(
    files: list[FileDiff], origin: str, names: Names | None, exclude: Sequence[str] = ()
) -> ResolvedDiff:
    """Gives each section of a diff its installed path, and notes what is skipped.

    Without `names`, paths are used as written, without git's a/ and b/.
    """
    placed, notes = [], []
    if exclude and (unwanted := [path for path in map(as_written, files) if _is_excluded(path, exclude)]):
        files = [file for file in files if not _is_excluded(as_written(file), exclude)]
        notes.append(f"Left out on request: {', '.join(listed(unwanted))}.")
    gaps = [
        f"{remark}: {', '.join(listed(named))}."
        for how, remark in _NOT_HELD.items()
        if (named := [as_written(file) for file in files if file.how == how])
    ]
    notes += gaps
    files = [file for file in files if file.how not in _NOT_HELD]
    resolver = _PathResolver(files, origin, names)
    left_out: list[str] = []
    compiled: list[str] = []
    for file, spellings in zip(files, resolver.spellings):
        written = "/".join(spellings[0])
        path = resolver.resolve(spellings, file)
        if path is None and file.how == "rename" and (gone := resolver.resolve(spellings[-1:], file)):
            raise PatchbayError(
                f"{origin}: {gone} moves to {written}, which no wheel has.", next_step=_NO_RENAMES
            )
        if path is None or is_bytecode(path):
            (compiled if is_compiled(spellings[0]) else left_out).append(written)
            continue
        if file.how in _UNUSABLE:
            cause, way = _UNUSABLE[file.how]
            raise PatchbayError(f"{origin}: {written} {cause}.", next_step=way)
        source = resolver.resolve(spellings[-1:], file) if file.how else path
        if source is None:
            raise PatchbayError(
                f"{origin}: {written} comes from {file.old}, which no wheel has.",
                next_step=_NO_RENAMES,
            )
        old, new = file.old and _checked(source, origin), file.new and _checked(path, origin)
        placed.append(file._replace(old=old, new=new))
        if old == new and not file.hunks and file.executable == file.was_executable:
            notes.append(f"Left out {written}: the diff changes none of its lines.")
        if names and not file.old and "/" not in path:
            notes.append(f"{path} names no folder, so it goes into site-packages itself, beside vllm/.")
        if old and new and file.executable not in (None, file.was_executable):
            notes.append(f"It makes {path} {'executable' if file.executable else 'no longer executable'}.")
        if file.miscounted:
            notes.append(f"A hunk of {path} miscounts its lines, so the lines themselves were read.")
    if compiled:
        raise _compiled_sources(origin, compiled, has_more=bool(placed))
    bits = bit_changes(placed)
    placed = [file for file in placed if file.hunks or file.old != file.new]
    if not placed and not bits.on:
        raise PatchbayError(f"{origin} changes no file that a wheel installs.", listed(left_out) + notes)
    if left_out:
        notes.insert(0, f"Left out, because no wheel has them: {', '.join(listed(left_out))}.")
    return ResolvedDiff(placed, list(dict.fromkeys(notes)), bits, gaps)


def _compiled_sources(origin: str, paths: list[str], has_more: bool) -> PatchbayError:
    flags = tuple(
        word for top in sorted({path.split("/")[0] for path in paths}) for word in ("--exclude", top)
    )
    the_rest = Hint("If its Python part stands alone, add that", "add", (origin,), flags)
    return PatchbayError(
        f"{origin} changes compiled sources, which cannot take effect in an installed vLLM.",
        listed(paths),
        ["Build vLLM with this diff.", *([the_rest] if has_more else [])],
    )


def may_be_applied(files: list[FileDiff], exclude: Sequence[str], is_exact: bool) -> list[FileDiff]:
    """The sections less those that `place` leaves out on any build."""
    written = [spellings_of(file)[0] for file in files]
    # Only a diff that was made above its package cannot mean a file inside it by such a name.
    is_from_above = any({PACKAGE, FLASHINFER} & set(parts[:-1]) for parts in written)

    def is_installed(parts: list[str]) -> bool:
        if is_exact or explicit_path(parts):
            return True
        if is_from_above and not parts[-1].endswith(".py"):  # A package may be named `tools`.
            return parts[-1] != "Dockerfile" and (PACKAGE in parts or not is_left_out(parts))
        return bool({PACKAGE, FLASHINFER} & set(parts)) or not is_repository_only(parts)

    kept = (file for file, parts in zip(files, written) if is_installed(parts))
    return [file for file in kept if not _is_excluded(as_written(file), exclude)]


def _is_excluded(path: str, patterns: Sequence[str]) -> bool:
    return any(
        fnmatchcase(path, pattern) or path.startswith(pattern.rstrip("/") + "/") for pattern in patterns
    )


def _checked(path: str, origin: str) -> str:
    if problem := path_problem(path):
        raise PatchbayError(
            f"{origin}: the path {path[:200]!r} {problem}.",
            next_step="Write it from the package's name on, as in a/vllm/envs.py.",
        )
    return path
