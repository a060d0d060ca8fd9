"""What every kind of edit can do. Edits are pure: they see bytes, and never the disk or the network."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from enum import Enum
from typing import Protocol

from patchbay._diffs.execute_bits import BitChanges
from patchbay._target.core.hunks import Hunk, Match
from patchbay._target.core.named_tuple import NamedTuple

Files = Mapping[str, bytes | None]


class EditState(Enum):
    BEFORE = "before"  # not made, and fits
    AFTER = "after"  # made and intact
    NEITHER = "neither"  # the place exists and holds something else
    MISSING = "missing"  # this build has no such file, class or function


class Finding(NamedTuple):
    """What an edit's place holds. All but `form` are for NEITHER and MISSING."""

    form: EditState
    path: str = ""
    line: int | None = None  # where `found` starts
    place: str = ""  # "DFlashAttention.get_kv_cache_spec", "hunk 2"
    cause: str = ""  # one sentence
    expected: str = ""
    found: str = ""
    partly_made: bool = False  # some of the edit is there, intact or tampered with
    hunks: int = 1  # how many hunks this is about; an edit that is not a diff counts as one

    def describe(self) -> str:
        where = f"{self.path}:{self.line}" if self.line else self.path
        cause = self.cause.removesuffix(".") + "."
        return f"{where}, {self.place}: {cause}" if self.place else f"{where}: {cause}"


MATCHES_NEITHER = "the code matches neither the original nor the patched version."
BEFORE = Finding(EditState.BEFORE)
AFTER = Finding(EditState.AFTER)


class Download(NamedTuple):
    url: str
    sha256: str | None
    path: str


class PackageLayout(Protocol):
    """Looks up the files of one environment, as for diffs whose paths do not start with a package."""

    def existing(self, paths: list[str]) -> set[str]:
        """Those logical paths that are a file or folder there, or that shipped as one."""

    def ending_with(self, tail: str) -> list[str]:
        """vLLM's files whose path ends with these whole components."""

    def contents(self, paths: list[str]) -> Files:
        """The bytes of these files."""


class Bound(NamedTuple):
    edits: list[Edit]
    notes: list[str]  # such as the files that were left out
    bits: BitChanges = BitChanges()
    gaps: tuple[str, ...] = ()  # those of `notes` that a write repeats, since it does less than was meant


class Edit(ABC):
    """An invertible change to files: the base of every kind of edit.

    `files` always holds every one of `paths`. Methods that change files return only those that change. A
    `memo` is what `remember` returned when we made the edit, or None if someone else made it.
    """

    paths: tuple[str, ...]  # one, but for a rename
    costly = False  # `apply` loads LibCST, so reading a state avoids it; no other method may load it
    by_text = False  # finds its place by matching text, which another patch could move or imitate
    hunks: tuple[Hunk, ...] = ()  # of a diff
    goes_first = False  # its lines belong above whatever a diff inserts at the same place
    creates = False  # adds `paths[-1]`, so it must never be forced over a file that shipped
    may_ship = False  # a file may hold it for reasons of its own, so it can be made even where it reads AFTER
    download: Download | None = None  # `apply` gives a one-line stand-in until `with_payload` is used
    tree: str | None = None  # the folder that it helps to add, whose name must be free
    hooked_module: str | None = None  # for a runtime hook: the module whose import fires it

    def bind(self, layout: PackageLayout) -> Bound:
        """Resolves this edit into the edits to make in one environment.

        Raises PatchbayError if its files cannot be placed.
        """
        return Bound([self], [])

    def at(self, path: str) -> Edit:
        """Returns this edit aimed at another path of the same file. By default it is returned unchanged."""
        return self

    def with_payload(self, payload: bytes) -> Edit:
        """Returns this edit with the downloaded bytes in place of its stand-in."""
        return self

    @abstractmethod
    def inspect(self, files: Files, memo: str | None) -> Finding:
        """Says whether the edit is made in `files`, fits them, or neither.

        Never raises, whatever the bytes.
        """

    def misfits(self, files: Files, memo: str | None) -> list[Finding]:
        """As `inspect`, with one finding for each hunk that does not fit."""
        return [self.inspect(files, memo)]

    def match(self, files: Files, memo: str | None) -> Match | None:
        """Where its hunks sit, if it is a diff of one file that exists."""
        return None

    def loosened(self, files: Files) -> Edit | None:
        """This edit without the context that `files` have lost, if its new lines are there."""
        return None

    def partial_memos(self) -> Iterator[str]:
        """A memo for each way in which some of its hunks, but not all, could have shipped."""
        return iter(())

    def is_made(self, files: Files, memo: str | None) -> bool:
        """Whether `inspect` would say AFTER. Override it where explaining a misfit is slow."""
        return self.inspect(files, memo).form is EditState.AFTER

    def fits(self, files: Files, memo: str | None) -> bool:
        """Whether `inspect` would say BEFORE."""
        return self.inspect(files, memo).form is EditState.BEFORE

    def is_chance(self, files: Files) -> bool:
        """Whether the original files hold the edit's new text by coincidence, so that it is not upstream."""
        return False

    @abstractmethod
    def apply(self, files: Files) -> Files:
        """Make the edit in files that read BEFORE."""

    def remember(self, files: Files) -> str | None:
        """Returns the memo: what `revert` will need of these BEFORE files, such as layout that is lost."""
        return None

    @abstractmethod
    def revert(self, files: Files, memo: str | None) -> Iterator[Files]:
        """Unmake the edit in files that read AFTER: every plausible result, the likeliest first, or none."""

    def clear(self, files: Files, memo: str | None) -> Files | None:
        """For --force: make a place that reads NEITHER read BEFORE. None if that would be a guess."""
        return None
