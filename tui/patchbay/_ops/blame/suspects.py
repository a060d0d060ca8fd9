"""Finds the changes in one file that match a log's traceback frames and errors."""

from __future__ import annotations

import re
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from patchbay._ops.blame.server_log import Frame, FrameContext
from patchbay._planning.own_changes import FileOwners, LineOwner, Origin
from patchbay._target.core.hunks import lines_of
from patchbay._target.core.install import path_problem
from patchbay._target.core.scopes import block_end, defined_name, depth_of, parents

_ABOUT_NAMES = ("NameError", "UnboundLocalError", "AttributeError", "ImportError", "KeyError", "TypeError")
_DEFINITION = (  # of the word W
    rb"^\s*(?:async def|def|class|from|import|for|with)\b.*\bW\b|\bW\s*(?::|=(?!=))|^\s*W,?\s*$"
    rb"|^[\w\s,.]*\bW,[\w\s,.]*=(?!=)|[\"']W[\"']"
)


class ErrorName(NamedTuple):
    word: str
    is_local: bool = False  # it can only have been defined in a file of the traceback
    callee: bytes | None = None  # for a call that does not fit: text that the file of the function holds
    owner: bytes | None = None  # for a missing attribute: text that the file of its class holds

    def is_defined_by(self, line: bytes) -> bool:
        """Whether a line defines this name, as a function, variable, import or key."""
        word = self.word.encode()
        return word in line and bool(re.search(_DEFINITION.replace(b"W", re.escape(word)), line))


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
    return [path for module in modules for path in files_of_module(module) if not path_problem(path)]


def files_of_module(module: str) -> tuple[str, str]:
    stem = module.replace(".", "/")
    return f"{stem}.py", f"{stem}/__init__.py"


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


_UNEXPLAINED = LineOwner(Origin.UNEXPLAINED)


class BlamedFile:
    """One file, and who changed which lines. If it `lacks_original`, it has edits at unknown lines too."""

    def __init__(self, path: str, content: bytes | None, owners: FileOwners, lacks_original: bool) -> None:
        self._path, self._content, self._lacks_original = path, content, lacks_original
        self._lines = lines_of(content or b"")
        self._removals = owners.removed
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
            same = [n for n in same if block_around(self._lines, n, frame.function).name == frame.function]
        return same[0] if len(same) == 1 else None

    def leads_from_frame(self, frame: Frame, around: FrameContext, line: int | None) -> Iterator[Lead]:
        order = (around.is_low_priority, around.depth, -frame.position)
        block = block_around(self._lines, line, frame.function) if line and self._authors else None
        for author in self._authors:
            written = self._written.get(author, [])
            if line in written:
                inside = f", in {block.name}" if block and block.name else ""
                why = f"It wrote {_role_of_line(around)}{inside}."
                yield self._lead(Closeness.LINE, order, author, line, why)
                continue
            removals = [removal for removal in self._removals if removal.by == author]
            near = [number for number in written if block and number in block.lines]
            # Lines that were removed from the end of a function are recorded at the line after it.
            near += [
                removal.line
                for removal in removals
                if block and block.lines.start < removal.line <= block.lines.stop
                if removal.line < block.lines.stop or removal.text[0].startswith((b" ", b"\t"))
            ]
            changed = near or written or [removal.line for removal in removals]
            nearest = min(changed, key=lambda number: abs(number - frame.line))
            verb, removed = "changed", b""
            if nearest not in written:
                verb = "removed code from"
                removed = next(removal.text[0] for removal in removals if removal.line == nearest)
            closeness, what = Closeness.FILE, "this file"
            if near and block:
                closeness = Closeness.FUNCTION
                what = f"{block.name or 'the statement'}, which was running line {line}"
            elif line:
                what += ", but not the code that was running"
            by_distance = (*order, abs(nearest - frame.line))
            yield self._lead(closeness, by_distance, author, nearest, f"It {verb} {what}.", removed)
        if self._lacks_original:
            why = "This file was edited. The original isn't available, so it is not known which lines."
            yield self._lead(Closeness.UNSURE, order, _UNEXPLAINED, line, why)

    def leads_from_name(self, name: ErrorName, order: tuple[int, ...]) -> Iterator[Lead]:
        if name.callee and name.callee not in (self._content or b""):
            return
        for author in self._authors:
            added = [n for n in self._written.get(author, []) if name.is_defined_by(self._lines[n - 1])]
            removed = [
                (removal.line, text)
                for removal in self._removals
                if removal.by == author
                for text in filter(name.is_defined_by, removal.text)
            ]
            if len(removed) > len(added):
                why = f"It removed or renamed {name.word}, which the error names."
                yield self._lead(Closeness.NAME, order, author, removed[0][0], why, removed[0][1])
            elif name.callee and added:
                why = "It changed the parameters of the function that the error names."
                yield self._lead(Closeness.NAME, (*order, 1), author, added[0], why)
        if self._lacks_original and (start := name.callee or name.owner):
            defining = re.compile(rb"\s*(?:async )?%b\b" % re.escape(start.removesuffix(b"(")))
            why = "This file was edited, and it defines what the error names. The original isn't available."
            if line := next((n for n, text in enumerate(self._lines, 1) if defining.match(text)), None):
                yield self._lead(Closeness.UNSURE, order, _UNEXPLAINED, line, why)

    def leads_from_module(self, order: tuple[int, ...]) -> Iterator[Lead]:
        """A lead for each patch or edit that changed or removed this module, which the error names."""
        is_gone = self._content is None
        for author in self._authors:
            why = f"It {'removed' if is_gone else 'changed'} the module that the error names."
            line = next(iter(self._written.get(author, [])), None)
            yield self._lead(Closeness.NAME if is_gone else Closeness.FILE, order, author, line, why)
        if self._lacks_original:
            why = f"The module that the error names was {'removed' if is_gone else 'edited'}."
            yield self._lead(Closeness.UNSURE, order, _UNEXPLAINED, None, why)

    def _lead(
        self,
        closeness: Closeness,
        order: tuple[int, ...],
        author: LineOwner,
        line: int | None,
        why: str,
        removed: bytes = b"",
    ) -> Lead:
        line = min(line or 0, len(self._lines)) or None
        text = (removed or (self._lines[line - 1] if line else b"")).decode(errors="replace").strip()
        return Lead(closeness, order, author.patch, self._path, line, why, text)


def _role_of_line(around: FrameContext) -> str:
    if not around.error:
        return "this line"
    return "the line that the traceback passes through" if around.depth else "the line that raised the error"
