"""Gives the sections of a diff their installed files, and says what is left out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from patchbay._diffs.execute_bits import BitChanges, bit_changes
from patchbay._diffs.file_diff import FileDiff
from patchbay._diffs.written_paths import as_written, is_compiled, listed, outright, spellings_of
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.hints import Hint
from patchbay._target.core.named_tuple import NamedTuple
from patchbay._target.core.paths import is_bytecode, path_problem

if TYPE_CHECKING:
    from patchbay._diffs.roots import Names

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
    """Maps a diff's paths to installed files. Only paths that do not start at a package take a search."""

    def __init__(self, files: list[FileDiff], origin: str, names: Names | None) -> None:
        self.spellings = list(map(spellings_of, files))
        self._names = names
        self._finder = None
        if names and not all(outright(parts) for spellings in self.spellings for parts in spellings):
            from patchbay._diffs.file_finder import FileFinder

            self._finder = FileFinder(files, origin, names)

    def resolve(self, spellings: list[list[str]], file: FileDiff) -> str | None:
        """The installed path that a section means. None for a file that no wheel has."""
        if self._names is None:
            return "/".join(spellings[0])
        path = outright(spellings[0])
        if not path:
            return self._finder.resolve(spellings, file) if self._finder else None
        # `diff -u vllm/a.py vllm/a_fixed.py` means whichever of the two is there.
        other = outright(spellings[-1]) if len(spellings) > 1 and not file.how else None
        if other is None or other == path or path_problem(path) or path_problem(other):
            return path
        return other if self._names.existing([path, other]) == {other} else path


def place(
    files: list[FileDiff], origin: str, names: Names | None, exclude: Sequence[str] = ()
) -> ResolvedDiff:
    """Gives each section of a diff its installed path, and notes what is left out.

    Without `names`, paths are used as written, less git's a/ and b/.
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
    for file, spellings in zip(files, resolver.spellings, strict=True):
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
        raise _compiled_sources(origin, compiled)
    bits = bit_changes(placed)
    placed = [file for file in placed if file.hunks or file.old != file.new]
    if not placed and not bits.on:
        raise PatchbayError(f"{origin} changes no file that a wheel installs.", listed(left_out) + notes)
    if left_out:
        notes.insert(0, f"Left out, because no wheel has them: {', '.join(listed(left_out))}.")
    return ResolvedDiff(placed, list(dict.fromkeys(notes)), bits, gaps)


def _compiled_sources(origin: str, paths: list[str]) -> PatchbayError:
    flags = tuple(
        word for top in sorted({path.split("/")[0] for path in paths}) for word in ("--exclude", top)
    )
    return PatchbayError(
        f"{origin} changes compiled sources, which cannot take effect in an installed vLLM.",
        listed(paths),
        [
            "Build vLLM with this diff.",
            Hint("If its Python part stands alone, add that", "add", (origin,), flags),
        ],
    )


def _is_excluded(path: str, patterns: Sequence[str]) -> bool:
    from fnmatch import fnmatchcase

    return any(fnmatchcase(path, each) or path.startswith(each.rstrip("/") + "/") for each in patterns)


def _checked(path: str, origin: str) -> str:
    if problem := path_problem(path):
        raise PatchbayError(
            f"{origin}: the path {path[:200]!r} {problem}.",
            next_step="Write it from the package's name on, as in a/vllm/envs.py.",
        )
    return path
