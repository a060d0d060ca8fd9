"""The shape of code as its indentation gives it. This also works on fragments and on other languages."""

from __future__ import annotations

import re

from patchbay._diffs.enclosing import starts_in_string
from patchbay._porting.outcomes import Lines

_DEFINITION = re.compile(rb"\s*(?:async\s+def|def|class)\s+([\w\x80-\xff]+)")
_OPENS_BLOCK = re.compile(rb"\s*(?:(?:async|class|def|elif|else|except|for|if|try|while|with)\b.*:|.*\()\s*$")
_LEAVES_BLOCK = re.compile(rb"\s*(?:return|raise|continue|break)\b")
_QUOTES = re.compile(rb"\"\"\"|'''")
_EXPECTS_VALUE = re.compile(rb"(?:[=(\[{,+%]|\breturn)\s*[rRbBfF]{0,2}\Z")
_CLOSERS = (b")", b"]", b"}")


def indent_of(line: bytes) -> int:
    return len(line) - len(line.lstrip(b" \t"))


def is_code(line: bytes) -> bool:
    return line.lstrip()[:1] not in (b"", b"#")


def is_distinctive(line: bytes) -> bool:
    """Whether a line is specific enough to identify a place, unlike `)` or `else:`."""
    text = line.strip()
    return len(text) > 2 and text not in (
        b"else:",
        b"try:",
        b"pass",
        b"return",
        b"continue",
        b'"""',
        b"finally:",
    )


def first_code(lines: Lines, start: int = 0) -> int | None:
    return next((index for index in range(start, len(lines)) if is_code(lines[index])), None)


def depth_of(lines: Lines) -> int:
    """The indentation that these lines start at."""
    texts = [line for line in lines if is_code(line)] or [line for line in lines if line.strip()]
    return indent_of(texts[0]) + texts[0].lstrip().startswith(_CLOSERS) if texts else 0


def parents(lines: Lines, position: int, depth: int) -> list[int]:
    """The lines that open the blocks and brackets around code at this position, the innermost first."""
    found = []
    for index in range(position - 1, -1, -1):
        if depth == 0:
            break
        line = lines[index]
        if indent_of(line) >= depth or not is_code(line) or line.lstrip().startswith(_CLOSERS):
            continue
        # A string's text may stand further left than its code. To tell takes a pass over the file.
        if _OPENS_BLOCK.match(line) or not starts_in_string(lines, index):
            found.append(index)
            depth = indent_of(line)
    return found


def defined_name(line: bytes) -> str | None:
    found = _DEFINITION.match(line)
    return found[1].decode(errors="replace") if found else None


def scope_at(lines: Lines, position: int, depth: int) -> tuple[str, ...]:
    """The classes and functions around a position, the outermost first."""
    return tuple(filter(None, (defined_name(lines[index]) for index in parents(lines, position, depth))))[
        ::-1
    ]


def is_unreachable(lines: Lines, position: int, depth: int) -> bool:
    """Whether a statement here would follow a `return` or the like in its own block."""
    for index in range(position - 1, -1, -1):
        line = lines[index]
        if indent_of(line) <= depth and is_code(line) and not line.lstrip().startswith(_CLOSERS):
            return indent_of(line) == depth and bool(_LEAVES_BLOCK.match(line))
    return False


def is_self_contained(block: Lines) -> bool:
    """Whether lines start and end at the edges of statements or list items."""
    code = [line for line in block if is_code(line)]
    if not code:
        return True
    return (
        indent_of(code[0]) == min(map(indent_of, code))
        and not code[0].lstrip().startswith(_CLOSERS)
        and not code[-1].lstrip().startswith(b"@")
        and not code[-1].rstrip().endswith((b":", b"(", b"[", b"{"))
    )


def _inside_strings(block: Lines) -> set[int]:
    """The lines that start inside a string whose value is used. Moving one would change that value."""
    text, done = b"".join(block), 0
    inside: set[int] = set()
    for found in _QUOTES.finditer(text):
        if found.start() < done or (end := text.find(found[0], found.end())) < 0:
            continue
        if _EXPECTS_VALUE.search(text, 0, found.start()):
            inside.update(range(text.count(b"\n", 0, found.start()) + 1, text.count(b"\n", 0, end) + 1))
        done = end + 3
    return inside


def shifted(block: Lines, by: int, like: bytes) -> Lines | None:
    """Returns the block indented by `by` more columns, with the line end of `like`.

    None if a line cannot go that far left.
    """
    fixed = _inside_strings(block)
    stays = [index in fixed or not line.strip() for index, line in enumerate(block)]
    if any(not stay and indent_of(line) < -by for line, stay in zip(block, stays, strict=True)):
        return None
    filler = b"\t" if like.startswith(b"\t") else b" "
    moved = [
        line if stay else filler * by + line[max(0, -by) :] for line, stay in zip(block, stays, strict=True)
    ]
    if not like.endswith(b"\n"):
        return moved
    end = b"\r\n" if like.endswith(b"\r\n") else b"\n"
    return [line.rstrip(b"\r\n") + end if line.endswith(b"\n") else line for line in moved]
