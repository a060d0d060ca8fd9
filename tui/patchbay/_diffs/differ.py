"""Diffs two files, either as rows to display or as a unified diff to save."""

from __future__ import annotations

from typing import NamedTuple

from patchbay._target.core.hunks import function_at, lines_of
from patchbay._target.core.line_diff import Region, hunk_groups, hunk_of, marked_lines, span_of, widened
from patchbay._target.core.text import printable


class Row(NamedTuple):
    kind: str  # "context", "removed", "added" or "hunk"
    old: int | None
    new: int | None
    text: str


def rows(before: bytes | None, after: bytes | None, context: int = 3, first_line: int = 1) -> list[Row]:
    """Returns the diff of two files as rows to show.

    Safe to print: control characters are shown as escapes.
    """
    if before == after:
        return []
    if is_binary(before) or is_binary(after):
        sizes = ("no file" if side is None else f"{len(side):,} bytes" for side in (before, after))
        return [Row("hunk", None, None, "binary file: {} -> {}".format(*sizes))]
    old, new = lines_of(before or b""), lines_of(after or b"")
    if not old and not new:
        return [Row("hunk", None, None, "empty file added" if before is None else "empty file removed")]
    same_ends = (b"\r\n" in (before or b"")) == (b"\r\n" in (after or b"")) or not (before and after)
    shown = []
    for group in hunk_groups(old, new, context):
        shown.append(Row("hunk", None, None, _header(span_of(group, old), first_line)))
        for mark, i, j in marked_lines(group, old):
            line = new[j] if mark == b"+" else old[i]
            text = printable_line(line.removesuffix(b"\r\n") if same_ends else line)
            if mark == b" ":
                shown.append(Row("context", i + first_line, j + first_line, text))
            elif mark == b"-":
                shown.append(Row("removed", i + first_line, None, text))
            else:
                shown.append(Row("added", None, j + first_line, text))
    return shown


def printable_line(line: bytes) -> str:
    return printable(line.removesuffix(b"\n").decode(errors="backslashreplace"))


def is_binary(content: bytes | None) -> bool:
    return content is not None and b"\0" in content


def unified(
    path: str,
    before: bytes | None,
    after: bytes | None,
    context: int = 3,
    exact: bool = False,
    executable: tuple[bool, bool] = (False, False),  # before and after
) -> bytes:
    """Writes the diff of one file, in git's format.

    With `exact`, a hunk gets more context until it fits in only one place, and its function is named.
    """
    was, now = ("100755" if bit else "100644" for bit in executable)
    if before == after and (was == now or before is None):
        return b""
    old, new = lines_of(before or b""), lines_of(after or b"")
    source, target = _quoted(f"a/{path}"), _quoted(f"b/{path}")
    head = f"diff --git {source} {target}\n"
    if before is None:
        head += f"new file mode {now}\n" + ("" if new else "index 0000000..e69de29\n")
    elif after is None:
        head += f"deleted file mode {was}\n" + ("" if old else "index e69de29..0000000\n")
    elif was != now:
        head += f"old mode {was}\nnew mode {now}\n"
    if old != new:
        tab = "\t" if " " in path else ""  # tells patch where the name ends
        head += f"--- {'/dev/null' if before is None else source + tab}\n"
        head += f"+++ {'/dev/null' if after is None else target + tab}\n"
    groups = hunk_groups(old, new, context)
    pieces = [head.encode()]
    for group in widened(groups, old, new) if exact else groups:
        header = _header(span_of(group, old), 1)
        if exact and path.endswith(".py"):
            hunk = hunk_of(group, old, new)
            function = function_at(old, hunk, hunk.line or 1)
            header += f" (in {function})" if function else ""
        pieces.append(header.encode() + b"\n")
        for mark, i, j in marked_lines(group, old):
            line = new[j] if mark == b"+" else old[i]
            pieces += [mark, line, b"" if line.endswith(b"\n") else b"\n\\ No newline at end of file\n"]
    return b"".join(pieces)


def _quoted(name: str) -> str:
    return '"{}"'.format(name.replace('"', '\\"')) if '"' in name else name


def _header(span: Region, first_line: int) -> str:
    old, new = (
        f"{start + first_line - (start == end)},{end - start}".removesuffix(",1")
        for start, end in (span[:2], span[2:])
    )
    return f"@@ -{old} +{new} @@"
