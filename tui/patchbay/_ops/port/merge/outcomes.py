"""What a merge finds for each hunk."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from enum import Enum
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

from patchbay._edits.edit import Files
from patchbay._target.core.codec import HEX, stored
from patchbay._target.core.hunks import lines_of

Lines = list[bytes]


class PortOutcome(Enum):
    """How a change carries over to the new build, from best to worst.

    A hunk of several changes takes the last of these that any of them has.
    """

    UPSTREAM = "upstream"  # the new build has it, so it is dropped
    FITS = "fits"
    MERGED = "merged"  # only the lines around it changed
    REVIEW = "review"  # a proposal that a person must see
    CONFLICT = "conflict"

    @property
    def is_clean(self) -> bool:
        return self not in (PortOutcome.REVIEW, PortOutcome.CONFLICT)


@stored(binary=HEX)
class Replacement(NamedTuple):
    """A slice of a file's lines in the new build, and the text that replaces it."""

    path: str
    start: int
    end: int
    text: bytes | None  # None deletes the file

    def overlaps(self, other: Replacement) -> bool:
        whole = self.text is None or other.text is None
        return self.path == other.path and (whole or (self.start < other.end and other.start < self.end))


class LineChange(NamedTuple):
    """One contiguous change: a range of lines in the base, and the lines that the patch puts there."""

    start: int
    end: int
    new: Lines


class PlacedChange(NamedTuple):
    """Where one change goes. For a conflict, `replacement` holds the likeliest place, with markers."""

    outcome: PortOutcome
    replacement: Replacement | None
    why: str = ""
    undo: Replacement | None = None  # for `upstream`: what would take the change out of the new build
    is_repeat: bool = False  # the new build has its lines at another place


class Excerpt(NamedTuple):
    path: str
    line: int  # of its first line, counted from 1
    text: bytes


class PortedHunk(NamedTuple):
    path: str  # as the patch names it
    outcome: PortOutcome
    why: str
    placements: tuple[PlacedChange, ...]
    old: Excerpt  # the old build, with context
    patched: bytes  # `old` with the patch on
    new: Excerpt | None  # the same place in the new build; None if there is none
    place: str = ""  # the class or function

    @property
    def replacements(self) -> list[Replacement]:
        return [placed.replacement for placed in self.placements if placed.replacement]


class MergeFault(NamedTuple):
    path: str
    line: int  # in the merged file
    text: str
    name: str = ""  # the name at fault; empty for a syntax error
    kind: str = ""  # what is wrong with the name

    @property
    def key(self) -> str:
        """Identifies the fault, wherever its line moves and however it is worded."""
        return f"{self.path}:{self.kind}:{self.name}"


def worst_outcome(outcomes: Iterable[PortOutcome]) -> PortOutcome:
    return max(outcomes, key=list(PortOutcome).index)


def any_overlap(replacements: list[Replacement]) -> bool:
    return any(one.overlaps(other) for one, other in combinations(replacements, 2))


def replaced(files: Files, replacements: Iterable[Replacement]) -> dict[str, bytes | None]:
    """Returns the new contents of the files that the replacements change.

    Insertions at one place keep their order.
    """
    by_path: dict[str, list[Replacement]] = {}
    for replacement in replacements:
        by_path.setdefault(replacement.path, []).append(replacement)
    return {path: _replaced(files[path], changes) for path, changes in by_path.items()}


def _replaced(content: bytes | None, replacements: list[Replacement]) -> bytes | None:
    lines, pieces, done = lines_of(content or b""), [], 0
    for _, start, end, text in sorted(
        replacements, key=lambda replacement: (replacement.start, replacement.end)
    ):
        if text is None:
            return None
        pieces += [b"".join(lines[done:start]), text]
        done = max(done, end)
    pieces = [piece for piece in (*pieces, b"".join(lines[done:])) if piece]
    # A last line that had no line end needs one once more lines follow it.
    return b"".join([*(piece.removesuffix(b"\n") + b"\n" for piece in pieces[:-1]), *pieces[-1:]])


def with_markers(new: Lines, old: Lines, patched: Lines) -> bytes:
    """A conflict as git marks one, which editors know how to show."""
    sides = [b"".join(line.removesuffix(b"\n") + b"\n" for line in side) for side in (new, old, patched)]
    return b"<<<<<<< new vLLM\n%b||||||| old vLLM\n%b=======\n%b>>>>>>> the patch\n" % tuple(sides)


def has_markers(line: bytes) -> bool:
    return line.startswith((b"<<<<<<< new vLLM", b"||||||| old vLLM", b">>>>>>> the patch"))


def new_syntax_error(path: str, before: bytes | None, after: bytes | None) -> MergeFault | None:
    """Returns the syntax error in `after`, unless `before` had one too.

    A file that did not compile before is for a newer Python than this one, and `apply` checks it there.
    """
    fault = syntax_error(path, after)
    return fault if fault and not syntax_error(path, before) else None


@lru_cache(maxsize=64)
def syntax_error(path: str, source: bytes | None) -> MergeFault | None:
    if source is None or not path.endswith(".py"):
        return None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compile(source, path, "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        cause = getattr(error, "msg", None) or str(error) or "it is nested too deeply"
        return MergeFault(path, getattr(error, "lineno", None) or 1, f"the file does not compile: {cause}")
    return None
