"""A diff: one edit for each file of each commit in it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

from patchbay._diffs.parser import FileDiff, parse
from patchbay._diffs.path_resolver import place
from patchbay._edits.edit import AFTER, BEFORE, Bound, Edit, Files, Finding, Form, PackageLayout
from patchbay._edits.manifest_table import Table
from patchbay._target.core.hunks import Hunk, Match, Seat
from patchbay._target.core.install import digest
from patchbay._target.core.text import count

_WAS_EMPTY = "empty"
_SHIPPED = "shipped"


def build(table: Table) -> list[Edit]:
    origin = table.origin
    if origin.endswith("/patch.toml"):
        origin = origin.removesuffix("patch.toml") + table.text("from")
    return from_bytes(
        table.file("from"), origin, table.flag("reverse"), table.flag("exact_paths"), table.texts("exclude")
    )


def from_bytes(
    text: bytes, origin: str, reverse: bool = False, exact_paths: bool = False, exclude: Sequence[str] = ()
) -> list[Edit]:
    """With `exact_paths`, each path starts with a package's name, and no prefix is looked for."""
    files = parse(text, origin, reverse)
    return [_Unplaced(files, origin, exact_paths, exclude)]


class _Unplaced(Edit):
    """A diff whose paths mean nothing until there is an environment to find them in."""

    paths = ()

    def __init__(self, files: list[FileDiff], origin: str, exact_paths: bool, exclude: Sequence[str]) -> None:
        self._exclude = exclude
        self._files = files
        self._origin = origin
        self._exact_paths = exact_paths

    def bind(self, layout: PackageLayout) -> Bound:
        placed = place(self._files, self._origin, None if self._exact_paths else layout, self._exclude)
        return Bound([_edit(file) for file in placed.files], placed.notes, placed.bits)

    def inspect(self, files: Files, memo: str | None) -> Finding:
        return Finding(Form.MISSING, self._origin, cause="its files have not been found in an environment")

    def apply(self, files: Files) -> Files:
        return {}

    def revert(self, files: Files, memo: str | None) -> Iterator[Files]:
        return iter(())


def _edit(file: FileDiff) -> Edit:
    if file.old and file.new and file.old != file.new:
        return _Move(file.old, file.new, file.hunks, file.how)
    if file.old and file.new:
        return _Modify(file.new, file.hunks)
    content = b"".join(hunk.new if file.new else hunk.old for hunk in file.hunks)
    return _WholeFile(file.new or file.old or "", content, creates=file.old is None)


def _text(content: bytes) -> str:
    return content.decode(errors="replace")


def _no_file(path: str) -> Finding:
    return Finding(Form.MISSING, path, cause="this build has no such file")


class _Modify(Edit):
    """Its memo has an entry for each hunk: which of its fits we patched, or that the hunk shipped."""

    by_text = True

    def __init__(self, path: str, hunks: tuple[Hunk, ...]) -> None:
        self.paths = (path,)
        self.hunks = hunks
        self._path = path
        # As for patch, a lone `@@ -0,0` may fill a file that is not there yet.
        self._may_create = len(hunks) == 1 and not hunks[0].old and hunks[0].line == 1
        self._last: tuple[bytes, str | None, Match] | None = None

    def match(self, files: Files, memo: str | None) -> Match | None:
        return None if files[self._path] is None else self._match(files, memo)

    def _match(self, files: Files, memo: str | None) -> Match:
        content, last = files[self._path] or b"", self._last
        if last is None or last[:2] != (content, memo):
            last = self._last = (content, memo, Match(content, self.hunks, _seats(memo)))
        return last[2]

    def is_made(self, files: Files, memo: str | None) -> bool:
        return files[self._path] is not None and self._match(files, memo).is_made

    def fits(self, files: Files, memo: str | None) -> bool:
        if files[self._path] is None:
            return self._may_create
        match, shipped = self._match(files, memo), _shipped(memo)
        return match.is_placed and all(i in shipped or not fit.made for i, (fit,) in enumerate(match.fits))

    def inspect(self, files: Files, memo: str | None) -> Finding:
        if self.fits(files, memo):
            return BEFORE
        if files[self._path] is None:
            return _no_file(self._path)._replace(hunks=len(self.hunks))
        return AFTER if self.is_made(files, memo) else _first_misfit(self._path, self._match(files, memo))

    def misfits(self, files: Files, memo: str | None) -> list[Finding]:
        match = self.match(files, memo)
        return (_misfits(self._path, match) if match else []) or [self.inspect(files, memo)]

    def apply(self, files: Files) -> Files:
        return {self._path: self._match(files, None).turned(True)}

    def remember(self, files: Files) -> str | None:
        if self._may_create:
            return _WAS_EMPTY if files[self._path] == b"" else None
        before = self._match(files, None)
        seats = Match(before.turned(True), self.hunks).seats(before)
        return json.dumps(
            [_SHIPPED if fits[0].made else seat for fits, seat in zip(before.fits, seats, strict=True)]
        )

    def partial_memos(self) -> Iterator[str]:
        indexes = range(len(self.hunks))
        for size in sorted(indexes[1:], key=lambda size: min(size, len(indexes) - size)):
            for shipped in combinations(indexes, size):
                yield json.dumps([_SHIPPED if index in shipped else None for index in indexes])

    def loosened(self, files: Files) -> Edit | None:
        from patchbay._diffs.loose_hunks import loosened

        match = self._match(files, None)
        hunks = [loosened(hunk, match.text) for hunk in match.hunks]
        return _Modify(self._path, tuple(filter(None, hunks))) if all(hunks) else None

    def revert(self, files: Files, memo: str | None) -> Iterator[Files]:
        content = self._match(files, memo).turned(False, keep=_shipped(memo))
        if not content and self._may_create and memo != _WAS_EMPTY:
            yield {self._path: None}
        yield {self._path: content}

    def clear(self, files: Files, memo: str | None) -> Files | None:
        from patchbay._diffs.mismatch import cleared

        content = cleared(self._match(files, memo), keep=_shipped(memo))
        if content is None:
            return None
        shipped_only = json.dumps([entry if entry == _SHIPPED else None for entry in _entries(memo)])
        return {self._path: content} if self.fits({self._path: content}, shipped_only) else None


def _entries(memo: str | None) -> list[Any]:
    try:
        return list(json.loads(memo)) if memo else []
    except (ValueError, TypeError):
        return []


def _shipped(memo: str | None) -> set[int]:
    return {index for index, entry in enumerate(_entries(memo)) if entry == _SHIPPED}


def _seats(memo: str | None) -> list[Seat | None]:
    try:
        seats = [Seat(*map(int, entry)) if isinstance(entry, list) else None for entry in _entries(memo)]
    except (ValueError, TypeError):
        return []
    return [seat if seat and 0 <= seat.position < seat.total else None for seat in seats]


def _hunk_name(index: int, match: Match) -> str:
    return f"hunk {index + 1} of {len(match.fits)}" if len(match.fits) > 1 else "hunk 1"


def _misfits(path: str, match: Match) -> list[Finding]:
    """One for each hunk that has no place, or several."""
    if match.is_placed:
        return []
    from patchbay._diffs.mismatch import explain

    any_made = any(len(fits) == 1 and fits[0].made for fits in match.fits)
    return [
        Finding(
            Form.NEITHER,
            path,
            line,
            _hunk_name(index, match),
            cause,
            _text(old),
            _text(now),
            made or any_made,
        )
        for index, fits in enumerate(match.fits)
        if len(fits) != 1
        for line, cause, old, now, made in [explain(match, index)]
    ]


def _first_misfit(path: str, match: Match) -> Finding:
    if found := _misfits(path, match):
        more = len(found) - 1
        others = f" ({count(more, 'more hunk does', 'more hunks do')} not fit)" if more else ""
        return found[0]._replace(cause=found[0].cause + others, hunks=len(found))
    made = [fits[0].made for fits in match.fits]
    index = made.index(False)
    hunk, line = match.hunks[index], match.line_at(match.fits[index][0].start)
    cause = f"it is not applied, though hunk {made.index(True) + 1} is"
    return Finding(
        Form.NEITHER, path, line, _hunk_name(index, match), cause, _text(hunk.new), _text(hunk.old), True
    )


class _WholeFile(Edit):
    """Adds a file, or deletes one."""

    def __init__(self, path: str, content: bytes, creates: bool) -> None:
        self.paths = (path,)
        self.creates = creates
        self._path = path
        self._content = content
        self._before = None if creates else content
        self._after = content if creates else None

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
        return Finding(Form.NEITHER, self._path, 1, "", cause, _text(self._content), _text(found), resembles)

    def is_made(self, files: Files, memo: str | None) -> bool:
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
    """A rename, a copy, or a copy taken back, with any hunks made on the way."""

    def __init__(self, source: str, target: str, hunks: tuple[Hunk, ...], how: str) -> None:
        self.paths = (source, target)
        self.creates = how != "uncopy"
        self._source, self._target = source, target
        self.hunks = hunks
        self._how = how
        self.by_text = how == "copy"  # so it copies the file without other patches' lines

    def _turned(self, content: bytes | None, made: bool) -> bytes | None:
        """`content` in the other form; None if it is not wholly in the form to turn from."""
        if content is None:
            return None
        match = Match(content, self.hunks)
        return match.turned(made) if (match.is_unmade if made else match.is_made) else None

    def fits(self, files: Files, memo: str | None) -> bool:
        moved = self._turned(files[self._source], True)
        return moved is not None and files[self._target] == (moved if self._how == "uncopy" else None)

    def is_made(self, files: Files, memo: str | None) -> bool:
        source, target = files[self._source], files[self._target]
        if self._how != "copy":
            return source is None and self._turned(target, False) is not None
        # Reverting deletes the copy, so it must hold nothing but what the patch put there.
        return target is not None and (digest(target) == memo or target == self._turned(source, True))

    def remember(self, files: Files) -> str | None:
        return digest(self._turned(files[self._source], True)) if self._how == "copy" else None

    def inspect(self, files: Files, memo: str | None) -> Finding:
        if self.fits(files, memo):
            return BEFORE
        if self.is_made(files, memo):
            return AFTER
        present = [(path, content) for path in self.paths if (content := files[path]) is not None]
        if not present:
            return _no_file(self._source)
        path, content = present[-1]
        match = Match(content, self.hunks)
        if self._how == "copy" and path == self._target and match.is_made:
            cause = f"the diff copies {self._source} to this name, but the file there has other contents"
            return Finding(Form.NEITHER, path, cause=cause, partly_made=True)
        if not match.is_made and not match.is_unmade:
            finding = _first_misfit(path, match)
            return finding._replace(partly_made=finding.partly_made or path == self._target)
        cause = f"the diff makes {self._target} from {self._source}, and only part of that is done"
        return Finding(Form.NEITHER, path, cause=cause, partly_made=True)

    def apply(self, files: Files) -> Files:
        moved = {self._target: self._turned(files[self._source], True)}
        return moved if self._how == "copy" else {self._source: None, **moved}

    def revert(self, files: Files, memo: str | None) -> Iterator[Files]:
        restored = {} if self._how == "copy" else {self._source: self._turned(files[self._target], False)}
        yield restored if self._how == "uncopy" else {**restored, self._target: None}

    def clear(self, files: Files, memo: str | None) -> Files | None:
        from patchbay._diffs.mismatch import cleared

        kept = files[self._target] if files[self._source] is None else files[self._source]
        content = None if kept is None or self._how == "uncopy" else cleared(Match(kept, self.hunks))
        result = {self._source: content, self._target: None}
        return result if self.fits(result, memo) else None
