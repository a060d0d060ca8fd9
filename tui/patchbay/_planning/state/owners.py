"""Who wrote each line of a file: the release, a patch, or nobody known."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

from patchbay._diffs.differ import edited_regions
from patchbay._planning.state.survey import Survey
from patchbay._target.core.hunks import lines_of
from patchbay._target.core.install import NOT_SHIPPED, digest


class Origin(Enum):
    SHIPPED = "shipped"
    PATCH = "patch"
    UNEXPLAINED = "unexplained"  # it did not ship, and no known patch wrote it
    UNSURE = "unsure"  # shipped or unexplained; only the original file could tell


class LineOwner(NamedTuple):
    origin: Origin
    patch: str | None = None  # the id, for Origin.PATCH


class Removal(NamedTuple):
    """Lines that were deleted or replaced."""

    by: LineOwner  # a patch, or an unexplained edit
    line: int  # the line of today's file that they stood above, counted from 1
    text: tuple[bytes, ...]


class FileOwners(NamedTuple):
    lines: tuple[LineOwner, ...]  # one for each of `lines_of(content)`
    removed: tuple[Removal, ...]
    unpatched: bytes | None  # the file with every patch taken off; None if there would be no file

    def at(self, line: int) -> LineOwner:
        """Counted from 1. A line that the file does not have is unsure."""
        return self.lines[line - 1] if 1 <= line <= len(self.lines) else LineOwner(Origin.UNSURE)


def owners_of(survey: Survey, path: str, original: bytes | None = None) -> FileOwners:
    """`path` must be in the survey's snapshot; `Reading.including` adds it.

    `original` is the file as it shipped. It is needed only where some lines would be unsure without it,
    and is ignored unless it has the checksum from install time.
    """
    content, stack = survey.snapshot.files[path], survey.stacks.at(path)
    unpatched = stack.base[path] if stack else content
    shipped = survey.snapshot.shipped.get(path)
    if shipped == digest(unpatched):
        tracker = _Tracker(unpatched, Origin.SHIPPED)
    elif shipped == NOT_SHIPPED:
        tracker = _Tracker(unpatched, Origin.UNEXPLAINED)
    elif shipped == digest(original):
        tracker = _Tracker(original, Origin.SHIPPED)
        tracker.advance(unpatched, LineOwner(Origin.UNEXPLAINED))
    else:
        tracker = _Tracker(unpatched, Origin.UNSURE)
    for part, files in stack.history() if stack else ():
        tracker.advance(files[path], LineOwner(Origin.PATCH, part.key.partition("@")[0]))
    return FileOwners(tuple(tracker.owners), tuple(tracker.removed), unpatched)


class _Tracker:
    """Follows the lines of a file from one version to the next."""

    def __init__(self, content: bytes | None, origin: Origin) -> None:
        self._content = content or b""
        self.owners = [LineOwner(origin)] * len(lines_of(self._content))
        self.removed: list[Removal] = []

    def advance(self, content: bytes | None, author: LineOwner) -> None:
        old = lines_of(self._content)
        for start, end, new_start, new_end in reversed(edited_regions(self._content, content or b"")):
            growth = new_end - new_start - (end - start)
            self.owners[start:end] = [author] * (new_end - new_start)
            self.removed = [
                each._replace(line=max(start + 1, each.line + growth)) if each.line > start else each
                for each in self.removed
            ]
            if start < end:
                self.removed.append(Removal(author, start + 1, tuple(old[start:end])))
        self._content = content or b""
