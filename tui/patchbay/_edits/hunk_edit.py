"""The edit that applies a diff's hunks to one file in place."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import combinations
from typing import Any

from patchbay._diffs.mismatch import cleared, explain, loosened
from patchbay._edits.edit import AFTER, BEFORE, Edit, EditState, Files, Finding, Functions, place_key
from patchbay._target.core.hunks import ChosenFit, Hunk, Match, function_at
from patchbay._target.core.look_alikes import blob_id, first_guess, is_blob
from patchbay._target.core.text import count

_WAS_EMPTY = "empty"
_SHIPPED = "shipped"


def shown(content: bytes) -> str:
    return content.decode(errors="replace")


def no_file(path: str) -> Finding:
    return Finding(EditState.MISSING, path, cause="this build has no such file")


def proper_subsets(total: int) -> Iterator[tuple[int, ...]]:
    """Yields each subset of `range(total)` but the empty and the full one.

    The smallest and the largest come first, since they are few.
    """
    for size in sorted(range(1, total), key=lambda size: min(size, total - size)):
        yield from combinations(range(total), size)


class HunkEdit(Edit):
    """Applies and reverts a diff's hunks in one file.

    Its memo has an entry for each hunk: which of its matches was patched, or that the release already had it.
    """

    by_text = True

    def __init__(self, path: str, hunks: tuple[Hunk, ...]) -> None:
        self.paths = (path,)
        self.hunks = hunks
        self._path = path
        self._is_python = path.endswith(".py")
        self._blobs = hunks[0].blobs if hunks else ()
        # As for patch, a lone `@@ -0,0` may fill a file that is not there yet.
        self._may_create = len(hunks) == 1 and not hunks[0].old and hunks[0].line == 1
        self._last: tuple[bytes, str | None, Match] | None = None

    def at(self, path: str) -> Edit:
        return HunkEdit(path, self.hunks)

    def functions(self, files: Files) -> Functions:
        if not (match := self.match(files, None)):
            return {}
        found = {
            self._key(hunk): function_at(match.lines, hunk, match.line_at(fits[0].start))
            for hunk, fits in zip(self.hunks, match.fits)
            if self._is_python and hunk.function is None and len(fits) == 1 and not fits[0].is_applied
        }
        if self._blobs is None:  # The file that it goes on stands in for git's `index` line.
            found[self._file_key] = f"{blob_id(files[self._path] or b'')}..{blob_id(match.applied())}"
        return found

    def within(self, functions: Functions) -> Edit:
        blobs = self._blobs
        if not blobs and self._file_key in functions:
            blobs = tuple(functions[self._file_key].split(".."))
        hunks = (
            hunk._replace(function=functions.get(self._key(hunk))) if hunk.function is None else hunk
            for hunk in self.hunks
        )
        return HunkEdit(self._path, tuple(hunk._replace(blobs=blobs) for hunk in hunks))

    @property
    def _file_key(self) -> str:
        return place_key(self._path, *map(self._key, self.hunks))

    def _key(self, hunk: Hunk) -> str:
        return place_key(self._path, hunk.old, hunk.new, hunk.line)

    def from_another_build(self) -> Edit:
        return HunkEdit(self._path, tuple(hunk._replace(blobs=hunk.blobs or ()) for hunk in self.hunks))

    def twin(self, files: Files, added: Callable[[], Iterable[Hunk]] = tuple) -> Finding | None:
        if not (match := self.match(files, None)) or not match.is_placed:
            return None
        is_other_file = self._blobs is not None and not is_blob(files[self._path] or b"", self._blobs)
        if not (guess := first_guess(match, is_other_file, added, self._is_python)):
            return None
        name, hunk = _hunk_name(guess.number, match), shown(match.hunks[guess.number].old)
        return Finding(EditState.NEITHER, self._path, guess.line, name, guess.cause, hunk)

    def match(self, files: Files, memo: str | None) -> Match | None:
        return None if files[self._path] is None else self._match(files, memo)

    def _match(self, files: Files, memo: str | None) -> Match:
        content, last = files[self._path] or b"", self._last
        if last is None or last[:2] != (content, memo):
            last = self._last = (content, memo, Match(content, self.hunks, _chosen_fits(memo)))
        return last[2]

    def is_applied(self, files: Files, memo: str | None) -> bool:
        return files[self._path] is not None and self._match(files, memo).is_applied

    def fits(self, files: Files, memo: str | None) -> bool:
        if files[self._path] is None:
            return self._may_create
        match, shipped = self._match(files, memo), _shipped(memo)
        return match.is_placed and all(
            i in shipped or not fit.is_applied for i, (fit,) in enumerate(match.fits)
        )

    def inspect(self, files: Files, memo: str | None) -> Finding:
        if self.fits(files, memo):
            return BEFORE
        if files[self._path] is None:
            return no_file(self._path)._replace(hunks=len(self.hunks))
        return AFTER if self.is_applied(files, memo) else first_misfit(self._path, self._match(files, memo))

    def misfits(self, files: Files, memo: str | None) -> list[Finding]:
        match = self.match(files, memo)
        return (_misfits(self._path, match) if match else []) or [self.inspect(files, memo)]

    def apply(self, files: Files) -> Files:
        return {self._path: self._match(files, None).applied()}

    def remember(self, files: Files) -> str | None:
        if self._may_create:
            return _WAS_EMPTY if files[self._path] == b"" else None
        before = self._match(files, None)
        chosen_fits = Match(before.applied(), self.hunks).chosen_fits(before)
        return json.dumps(
            [_SHIPPED if fits[0].is_applied else choice for fits, choice in zip(before.fits, chosen_fits)]
        )

    def partial_memos(self) -> Iterator[str]:
        for shipped in proper_subsets(len(self.hunks)):
            yield json.dumps([_SHIPPED if index in shipped else None for index in range(len(self.hunks))])

    def loosened(self, files: Files) -> Edit | None:
        match = self._match(files, None)
        hunks = [loosened(hunk, match.text) for hunk in match.hunks]
        return HunkEdit(self._path, tuple(filter(None, hunks))) if all(hunks) else None

    def revert(self, files: Files, memo: str | None) -> Iterator[Files]:
        content = self._match(files, memo).reverted(keep=_shipped(memo))
        if not content and self._may_create and memo != _WAS_EMPTY:
            yield {self._path: None}
        yield {self._path: content}

    def clear(self, files: Files, memo: str | None) -> Files | None:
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


def _chosen_fits(memo: str | None) -> list[ChosenFit | None]:
    try:
        chosen_fits = [
            ChosenFit(*map(int, entry)) if isinstance(entry, list) else None for entry in _entries(memo)
        ]
    except (ValueError, TypeError):
        return []
    return [choice if choice and 0 <= choice.position < choice.total else None for choice in chosen_fits]


def _hunk_name(index: int, match: Match) -> str:
    return f"hunk {index + 1} of {len(match.fits)}" if len(match.fits) > 1 else "hunk 1"


def _misfits(path: str, match: Match) -> list[Finding]:
    """Returns a finding for each hunk that matches nowhere, or in several places."""
    any_made = any(len(fits) == 1 and fits[0].is_applied for fits in match.fits)
    found = []
    for index, fits in enumerate(match.fits):
        if len(fits) != 1:
            line, cause, old, now, made = explain(match, index)
            name, made = _hunk_name(index, match), made or any_made
            found.append(Finding(EditState.NEITHER, path, line, name, cause, shown(old), shown(now), made))
    return found


def first_misfit(path: str, match: Match) -> Finding:
    if found := _misfits(path, match):
        more = len(found) - 1
        others = f" ({count(more, 'more hunk does', 'more hunks do')} not fit)" if more else ""
        return found[0]._replace(cause=found[0].cause + others, hunks=len(found))
    made = [fits[0].is_applied for fits in match.fits]
    index = made.index(False)
    hunk, line = match.hunks[index], match.line_at(match.fits[index][0].start)
    cause = f"it is not applied, though hunk {made.index(True) + 1} is"
    return Finding(
        EditState.NEITHER, path, line, _hunk_name(index, match), cause, shown(hunk.new), shown(hunk.old), True
    )
