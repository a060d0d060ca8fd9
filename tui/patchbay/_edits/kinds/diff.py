"""`diff`: turns a diff into one edit for each file of each commit."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

from patchbay._diffs.file_diff import FileDiff
from patchbay._diffs.mismatch import cleared
from patchbay._diffs.parser import parse
from patchbay._diffs.path_resolver import ResolvedDiff, at_their_word, candidate_paths, place
from patchbay._edits.edit import AFTER, BEFORE, Bound, Edit, EditState, Files, Finding, PackageLayout, Table
from patchbay._edits.hunk_edit import HunkEdit, first_misfit, no_file, shown
from patchbay._target.core.hunks import Hunk, Match
from patchbay._target.core.install import digest


def build(table: Table) -> list[Edit]:
    origin = table.origin
    if origin.endswith("/patch.toml"):
        origin = origin.removesuffix("patch.toml") + table.text("from")
    strip = table.value("strip", int, "a number, as in patch -pN") if table.has("strip") else None
    text, reverse = table.file("from"), table.flag("reverse")
    return [UnresolvedDiff(text, origin, reverse, table.flag("exact_paths"), table.texts("exclude"), strip)]


class UnresolvedDiff(Edit):
    """A diff whose paths are resolved only when it is bound to an environment.

    With `exact_paths`, each path starts with a package's name, and no prefix is looked for.
    """

    paths = ()

    def __init__(
        self,
        text: bytes,
        origin: str,
        reverse: bool = False,
        exact_paths: bool = False,
        exclude: Sequence[str] = (),
        strip: int | None = None,
    ) -> None:
        self._exclude = exclude
        self._files = parse(text, origin, reverse, strip)
        self._origin = origin
        self._exact_paths = exact_paths
        self._is_stripped = strip is not None

    def lookups(self) -> list[str]:
        return [] if self._exact_paths else candidate_paths(self._files)

    def placed(self, layout: PackageLayout) -> ResolvedDiff:
        files = at_their_word(self._files, layout) if self._is_stripped else self._files
        return place(files, self._origin, None if self._exact_paths else layout, self._exclude)

    def bind(self, layout: PackageLayout) -> Bound:
        placed = self.placed(layout)
        return Bound([_edit(file) for file in placed.files], placed.notes, placed.bits, tuple(placed.gaps))

    def inspect(self, files: Files, memo: str | None) -> Finding:
        return Finding(
            EditState.MISSING, self._origin, cause="its files have not been found in an environment"
        )

    def apply(self, files: Files) -> Files:
        return {}

    def revert(self, files: Files, memo: str | None) -> Iterator[Files]:
        return iter(())


def _edit(file: FileDiff) -> Edit:
    if file.old and file.new and file.old != file.new:
        return _Move(file.old, file.new, file.hunks, file.how)
    if file.old and file.new:
        return HunkEdit(file.new, file.hunks)
    content = b"".join(hunk.new if file.new else hunk.old for hunk in file.hunks)
    return _WholeFile(file.new or file.old or "", content, creates=file.old is None)


class _WholeFile(Edit):
    """Adds a file, or deletes one."""

    def __init__(self, path: str, content: bytes, creates: bool) -> None:
        self.paths = (path,)
        self.creates = creates
        self._path = path
        self._content = content
        self._before = None if creates else content
        self._after = content if creates else None

    def at(self, path: str) -> Edit:
        return _WholeFile(path, self._content, self.creates)

    def inspect(self, files: Files, memo: str | None) -> Finding:
        found = files[self._path]
        if found == self._before:
            return BEFORE
        if found is None or found == self._after:
            return AFTER
        ours = set(self._content.splitlines())
        resembles = self.creates and 2 * len(ours.intersection(found.splitlines())) > len(ours)
        cause = (
            f"the diff {'adds' if self.creates else 'deletes'} this file, but it is there with other contents"
        )
        return Finding(
            EditState.NEITHER, self._path, 1, "", cause, shown(self._content), shown(found), resembles
        )

    def is_applied(self, files: Files, memo: str | None) -> bool:
        return files[self._path] == self._after

    def fits(self, files: Files, memo: str | None) -> bool:
        return files[self._path] == self._before

    def apply(self, files: Files) -> Files:
        return {self._path: self._after}

    def revert(self, files: Files, memo: str | None) -> Iterator[Files]:
        yield {self._path: self._before}

    def clear(self, files: Files, memo: str | None) -> Files | None:
        return {self._path: self._before}


class _Move(Edit):
    """A rename, a copy or a reversed copy, with any hunks that go with it."""

    def __init__(self, source: str, target: str, hunks: tuple[Hunk, ...], how: str) -> None:
        self.paths = (source, target)
        self.creates = how != "uncopy"
        self._source, self._target = source, target
        self.hunks = hunks
        self._how = how
        self.by_text = how == "copy"  # so it copies the file without other patches' lines

    def _applied(self, content: bytes | None) -> bytes | None:
        """`content` with the hunks applied. None unless all of them can be."""
        match = None if content is None else Match(content, self.hunks)
        return match.applied() if match and match.is_unapplied else None

    def _reverted(self, content: bytes | None) -> bytes | None:
        match = None if content is None else Match(content, self.hunks)
        return match.reverted() if match and match.is_applied else None

    def fits(self, files: Files, memo: str | None) -> bool:
        moved = self._applied(files[self._source])
        return moved is not None and files[self._target] == (moved if self._how == "uncopy" else None)

    def is_applied(self, files: Files, memo: str | None) -> bool:
        source, target = files[self._source], files[self._target]
        if self._how != "copy":
            return source is None and self._reverted(target) is not None
        # Reverting deletes the copy, so it must hold nothing but what the patch put there.
        return target is not None and (digest(target) == memo or target == self._applied(source))

    def twin(self, files: Files, added: Callable[[], Iterable[Hunk]] = tuple) -> Finding | None:
        if not self.hunks or files[self._target] is not None:
            return None
        return HunkEdit(self._source, self.hunks).twin(files, added)

    def remember(self, files: Files) -> str | None:
        return digest(self._applied(files[self._source])) if self._how == "copy" else None

    def inspect(self, files: Files, memo: str | None) -> Finding:
        if self.fits(files, memo):
            return BEFORE
        if self.is_applied(files, memo):
            return AFTER
        present = [(path, content) for path in self.paths if (content := files[path]) is not None]
        if not present:
            return no_file(self._source)
        path, content = present[-1]
        match = Match(content, self.hunks)
        if self._how == "copy" and path == self._target and match.is_applied:
            cause = f"the diff copies {self._source} to this name, but the file there has other contents"
            return Finding(EditState.NEITHER, path, cause=cause, partly_made=True)
        if not match.is_applied and not match.is_unapplied:
            finding = first_misfit(path, match)
            return finding._replace(partly_made=finding.partly_made or path == self._target)
        cause = f"the diff makes {self._target} from {self._source}, and only part of that is done"
        return Finding(EditState.NEITHER, path, cause=cause, partly_made=True)

    def apply(self, files: Files) -> Files:
        moved = {self._target: self._applied(files[self._source])}
        return moved if self._how == "copy" else {self._source: None, **moved}

    def revert(self, files: Files, memo: str | None) -> Iterator[Files]:
        restored = {} if self._how == "copy" else {self._source: self._reverted(files[self._target])}
        yield restored if self._how == "uncopy" else {**restored, self._target: None}

    def clear(self, files: Files, memo: str | None) -> Files | None:
        kept = files[self._target] if files[self._source] is None else files[self._source]
        content = None if kept is None or self._how == "uncopy" else cleared(Match(kept, self.hunks))
        result = {self._source: content, self._target: None}
        return result if self.fits(result, memo) else None
