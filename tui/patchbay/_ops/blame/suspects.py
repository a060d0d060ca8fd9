"""Finds the changes in one file that match a log's traceback frames and errors."""

from __future__ import annotations

import re
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from patchbay._ops.blame.server_log import Frame, FrameContext
from patchbay._planning.own_changes import FileOwners, LineOwner, Origin
from patchbay._target.core.hunks import lines_of
from patchbay._target.core.scopes import block_end, defined_name, depth_of, parents

_ABOUT_NAMES = ("NameError", "UnboundLocalError", "AttributeError", "ImportError", "KeyError", "TypeError")


class ErrorName(NamedTuple):
    word: str
    is_local: bool = False  # it can only have been defined in a file of the traceback
    callee: bytes | None = None  # for a call that does not fit: text that the file of the function holds
    owner: bytes | None = None  # for a missing attribute: text that the file of its class holds

    def definitions_in(self, lines: list[bytes]) -> list[int]:
        """Return the indexes of the lines that define this name, as a function, variable, import or key."""
        word = self.word.encode()
        found = [number for number, line in enumerate(lines) if word in line]
        if not found:
            return []
        defining = re.compile(
            rb"^\s*(?:async def|def|class|from|import|for|with)\b.*\bW\b|\bW\s*(?::|=(?!=))|^\s*W,?\s*$"
            rb"|^[\w\s,.]*\bW,[\w\s,.]*=(?!=)|[\"']W[\"']".replace(b"W", re.escape(word))
        )
        return [number for number in found if defining.search(lines[number])]


def names_in(error: str) -> list[ErrorName]:
    """Return the names that an error reports as missing, or as called with the wrong arguments."""
    kind, _, message = error.partition(": ")
    message = message.partition("Did you mean")[0]
    if not kind.endswith(_ABOUT_NAMES):
        return []
    quoted = re.findall(r"'([A-Za-z_]\w*)'", message)
    if kind.endswith("TypeError"):
        call = re.match(r"(?:[\w<>.]*?(\w+)\.)?(\w+)\(\) (?:got|missing|takes)", message)
        if not call:
            return []
        is_class = call[2] == "__init__" and call[1]
        callee = f"class {call[1]}" if is_class else f"def {call[2]}("
        return [ErrorName(word, callee=callee.encode()) for word in [*quoted, call[2]]]
    if kind.endswith("AttributeError"):
        of_class = re.match(r"(?:type object )?'(\w+)'", message)
        owner = f"class {of_class[1]}".encode() if of_class else None
        return [ErrorName(word, owner=owner) for word in re.findall(r"attribute '?(\w+)", message)]
    if kind.endswith("ImportError"):
        quoted = quoted[:1]
    return [ErrorName(word, is_local=kind.endswith(("NameError", "LocalError"))) for word in quoted]


def module_files_in(error: str) -> list[str]:
    """The possible file paths of the modules that an error names."""
    modules = re.findall(r"(?:module|from|named) '([\w.]+)'", error)
    modules += [f"{module}.{name}" for name, module in re.findall(r"name '(\w+)' from '([\w.]+)'", error)]
    stems = [module.replace(".", "/") for module in modules]
    return [path for stem in stems for path in (f"{stem}.py", f"{stem}/__init__.py")]


class Block(NamedTuple):
    name: str | None  # None for a statement outside all functions
    lines: range  # counted from 1, with any decorators


def block_around(lines: list[bytes], line: int, function: str | None) -> Block:
    """The function, class or top-level statement that holds `line`.

    `function` is the name that the traceback gave, if any.
    """
    around = parents(lines, line - 1, depth_of(lines[line - 1 : line]))
    # A frame on a `def` line belongs to the code that is defining the function.
    own = [line - 1] if not around or function in (None, defined_name(lines[line - 1])) else []
    start = next((index for index in own + around if defined_name(lines[index])), (own + around)[-1])
    name, end = defined_name(lines[start]), max(line, block_end(lines, start))
    while name and start and lines[start - 1].lstrip().startswith(b"@"):
        start -= 1
    if name and function == "<module>":
        return Block(None, range(start + 1, line + 1))
    return Block(name, range(start + 1, end + 1))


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
        self._authors = list(dict.fromkeys([*self._written, *(removal.by for removal in owners.removed)]))

    def line_of(self, frame: Frame, source: str | None) -> int | None:
        """Return the current line number of the frame's code, or None if the file no longer has it."""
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
                number
                for number in same
                if block_around(self._lines, number, frame.function).name == frame.function
            ]
        return same[0] if len(same) == 1 else None

    def leads_from_frame(self, frame: Frame, around: FrameContext, line: int | None) -> Iterator[Lead]:
        order = (around.is_low_priority, around.depth, -frame.position)
        block = block_around(self._lines, line, frame.function) if line and self._authors else None
        inside = f", in {block.name}" if block and block.name else ""
        for author in self._authors:
            written = self._written.get(author, [])
            removals = [removal for removal in self._owners.removed if removal.by == author]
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
            near = [number for number in written if block and number in block.lines]
            # Lines that were removed from the end of a function are recorded at the line after it.
            near += [
                removal.line
                for removal in removals
                if block and block.lines.start < removal.line <= block.lines.stop
                if removal.line < block.lines.stop or removal.text[0].startswith((b" ", b"\t"))
            ]
            nearest = min(
                near or written or [removal.line for removal in removals],
                key=lambda number: abs(number - frame.line),
            )
            verb = "changed" if nearest in written else "removed code from"
            if near and block:
                closeness = Closeness.FUNCTION
                why = f"It {verb} {block.name or 'the statement'}, which was running line {line}."
            else:
                closeness, why = Closeness.FILE, f"It {verb} this file, but not the code that was running."
                why = why if line else f"It {verb} this file."
            removed = (
                b""
                if nearest in written
                else next(removal.text[0] for removal in removals if removal.line == nearest)
            )
            yield self._lead(closeness, (*order, abs(nearest - frame.line)), author, nearest, why, removed)

    def lead_from_unknown_edit(self, frame: Frame, around: FrameContext, line: int | None) -> Lead:
        why = "This file was edited. The original isn't available, so it is not known which lines."
        order = (around.is_low_priority, around.depth, -frame.position)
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
            added = [
                written[at] for at in name.definitions_in([self._lines[number - 1] for number in written])
            ]
            removed = [
                (removal.line, removal.text[at])
                for removal in self._owners.removed
                if removal.by == author
                for at in name.definitions_in(list(removal.text))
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
