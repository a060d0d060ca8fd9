"""Weighs the changes in one file against the frames and the errors of a log."""

from __future__ import annotations

import re
from collections.abc import Iterator
from enum import IntEnum

from patchbay._ops.blame.error_names import ErrorName
from patchbay._ops.blame.functions import block_around
from patchbay._ops.blame.server_log import Frame, Surroundings
from patchbay._planning.state.owners import FileOwners, LineOwner, Origin
from patchbay._target.core.hunks import lines_of
from patchbay._target.core.named_tuple import NamedTuple


class Closeness(IntEnum):
    """How near a change is to the crash, the nearest first."""

    LINE = 1
    FUNCTION = 2
    NAME = 3
    UNSURE = 4  # an unexplained edit somewhere in a frame's file, with no original to say where
    FILE = 5


class Lead(NamedTuple):
    """One reason to suspect a change."""

    closeness: Closeness
    order: tuple[int, ...]  # among those that are equally close; lower is better
    patch: str | None  # None for an unexplained edit
    path: str
    line: int | None
    why: str
    text: str


class BlamedFile:
    def __init__(self, path: str, content: bytes | None, owners: FileOwners) -> None:
        self.path = path
        self.content = content
        self._lines = lines_of(content or b"")
        self._owners = owners
        self._written: dict[LineOwner, list[int]] = {}
        for number, owner in enumerate(owners.lines, 1):
            if owner.origin in (Origin.PATCH, Origin.UNEXPLAINED):
                self._written.setdefault(owner, []).append(number)
        self._authors = list(dict.fromkeys([*self._written, *(each.by for each in owners.removed)]))

    def line_of(self, frame: Frame, source: str | None) -> int | None:
        """Where the frame's code is today. None if the log came from a file that had other code."""
        if source is None:
            return frame.line if 1 <= frame.line <= len(self._lines) else None
        logged = source.encode(errors="replace")
        here = self._lines[frame.line - 1].strip() if 1 <= frame.line <= len(self._lines) else b""
        # A terminal may have cut the line short, and a log collector may have added to it.
        if here and (here.startswith(logged) or logged.startswith(here + b" ")):
            return frame.line
        same = [number for number, line in enumerate(self._lines, 1) if line.strip() == logged]
        if len(same) > 1 and frame.function:
            same = [
                each
                for each in same
                if block_around(self._lines, each, frame.function).name == frame.function
            ]
        return same[0] if len(same) == 1 else None

    def leads_from_frame(self, frame: Frame, around: Surroundings, line: int | None) -> Iterator[Lead]:
        order = (around.is_aside, around.depth, -frame.position)
        block = block_around(self._lines, line, frame.function) if line and self._authors else None
        inside = f", in {block.name}" if block and block.name else ""
        for author in self._authors:
            written = self._written.get(author, [])
            cuts = [each for each in self._owners.removed if each.by == author]
            if line in written:
                what = (
                    "raised the error"
                    if around.error and not around.depth
                    else "the traceback passes through"
                )
                why = (
                    f"It wrote the line that {what}{inside}."
                    if around.error
                    else f"It wrote this line{inside}."
                )
                yield self._lead(Closeness.LINE, order, author, line, why)
                continue
            near = [each for each in written if block and each in block.lines]
            # Lines that were cut from the end of a function stood above the line that follows it.
            near += [
                each.line
                for each in cuts
                if block and block.lines.start < each.line <= block.lines.stop
                if each.line < block.lines.stop or each.text[0].startswith((b" ", b"\t"))
            ]
            nearest = min(
                near or written or [each.line for each in cuts], key=lambda each: abs(each - frame.line)
            )
            verb = "changed" if nearest in written else "removed code from"
            if near and block:
                closeness = Closeness.FUNCTION
                why = f"It {verb} {block.name or 'the statement'}, which was running line {line}."
            else:
                closeness, why = Closeness.FILE, f"It {verb} this file, but not the code that was running."
                why = why if line else f"It {verb} this file."
            removed = (
                b"" if nearest in written else next(each.text[0] for each in cuts if each.line == nearest)
            )
            yield self._lead(closeness, (*order, abs(nearest - frame.line)), author, nearest, why, removed)

    def lead_from_unknown_edit(self, frame: Frame, around: Surroundings, line: int | None) -> Lead:
        why = "This file was edited. The original isn't available, so it is not known which lines."
        order = (around.is_aside, around.depth, -frame.position)
        return self._lead(Closeness.UNSURE, order, LineOwner(Origin.UNEXPLAINED), line, why)

    def lead_from_unknown_module(self, order: tuple[int, ...]) -> Lead:
        why = f"The module that the error names was {'removed' if self.content is None else 'edited'}."
        return self._lead(Closeness.UNSURE, order, LineOwner(Origin.UNEXPLAINED), None, why)

    def leads_from_unknown_definition(self, name: ErrorName, order: tuple[int, ...]) -> Iterator[Lead]:
        """A lead if this edited file, which has no original, defines the function or class in the error."""
        if not (start := name.callee or name.owner):
            return
        defining = re.compile(rb"\s*(?:async )?%b\b" % re.escape(start.removesuffix(b"(")))
        for number, line in enumerate(self._lines, 1):
            if defining.match(line):
                why = (
                    "This file was edited, and it defines what the error names. The original isn't available."
                )
                yield self._lead(Closeness.UNSURE, order, LineOwner(Origin.UNEXPLAINED), number, why)
                return

    def leads_from_name(self, name: ErrorName, order: tuple[int, ...]) -> Iterator[Lead]:
        if name.callee and name.callee not in (self.content or b""):
            return
        for author in self._authors:
            written = self._written.get(author, [])
            added = [written[at] for at in name.definitions_in([self._lines[each - 1] for each in written])]
            removed = [
                (each.line, each.text[at])
                for each in self._owners.removed
                if each.by == author
                for at in name.definitions_in(list(each.text))
            ]
            if len(removed) > len(added):
                why = f"It removed or renamed {name.word}, which the error names."
                yield self._lead(Closeness.NAME, order, author, removed[0][0], why, removed[0][1])
            elif name.callee and added:
                why = "It changed the parameters of the function that the error names."
                yield self._lead(Closeness.NAME, (*order, 1), author, added[0], why)

    def leads_from_module(self, order: tuple[int, ...]) -> Iterator[Lead]:
        """A lead for each patch or edit that changed or removed this module, which the error names."""
        for author in self._authors:
            if self.content is None:
                yield self._lead(
                    Closeness.NAME, order, author, None, "It removed the module that the error names."
                )
            else:
                line = next(iter(self._written.get(author, [])), None)
                yield self._lead(
                    Closeness.FILE, order, author, line, "It changed the module that the error names."
                )

    def _lead(
        self,
        closeness: Closeness,
        order: tuple[int, ...],
        author: LineOwner,
        line: int | None,
        why: str,
        removed: bytes = b"",
    ) -> Lead:
        line = (line and min(line, len(self._lines))) or None
        text = removed or (self._lines[line - 1] if line else b"")
        return Lead(
            closeness, order, author.patch, self.path, line, why, text.decode(errors="replace").strip()
        )
