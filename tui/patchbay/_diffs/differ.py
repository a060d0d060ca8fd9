"""The difference between two files: as rows to show, as a diff to save, and as hunks that fit one place."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from patchbay._target.core.hunks import Hunk, fits_of, lines_of
from patchbay._target.core.text import printable

Region = tuple[int, int, int, int]  # old start, old end, new start, new end; lines from 0, ends exclusive

MAX_PAIRS = 250_000  # a stretch with no unique line in common is compared line by line only up to this
MAX_DEPTH = 40


class Row(NamedTuple):
    kind: str  # "context", "removed", "added" or "hunk"
    old: int | None
    new: int | None
    text: str


class _Group(NamedTuple):
    """Regions close enough to share one hunk."""

    regions: list[Region]
    context: int


def edited_regions(before: bytes, after: bytes) -> list[Region]:
    return _regions(lines_of(before), lines_of(after))


def rows(before: bytes | None, after: bytes | None, context: int = 3, first_line: int = 1) -> list[Row]:
    """Safe to print: control characters are shown as escapes."""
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
    for group in _grouped([_Group([region], context) for region in _regions(old, new)]):
        shown.append(Row("hunk", None, None, _header(_span(group, old), first_line)))
        for mark, i, j in _walk(group, old):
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
    path: str, before: bytes | None, after: bytes | None, context: int = 3, exact: bool = False
) -> bytes:
    """In git's form. With `exact`, a hunk gets more context until it fits in only one place."""
    if before == after:
        return b""
    old, new = lines_of(before or b""), lines_of(after or b"")
    source, target = _quoted(f"a/{path}"), _quoted(f"b/{path}")
    head = f"diff --git {source} {target}\n"
    if before is None:
        head += "new file mode 100644\n" + ("" if new else "index 0000000..e69de29\n")
    elif after is None:
        head += "deleted file mode 100644\n" + ("" if old else "index e69de29..0000000\n")
    if old or new:
        tab = "\t" if " " in path else ""  # tells patch where the name ends
        head += f"--- {'/dev/null' if before is None else source + tab}\n"
        head += f"+++ {'/dev/null' if after is None else target + tab}\n"
    groups = _grouped([_Group([region], context) for region in _regions(old, new)])
    pieces = [head.encode()]
    for group in _widened(groups, old, new) if exact else groups:
        pieces.append(_header(_span(group, old), 1).encode() + b"\n")
        for mark, i, j in _walk(group, old):
            line = new[j] if mark == b"+" else old[i]
            pieces += [mark, line, b"" if line.endswith(b"\n") else b"\n\\ No newline at end of file\n"]
    return b"".join(pieces)


def exact_hunks(before: bytes, after: bytes) -> list[Hunk]:
    """Each has enough context to fit in exactly one place, both before and after."""
    old, new = lines_of(before), lines_of(after)
    groups = _grouped([_Group([region], 3) for region in _regions(old, new)])
    return [_hunk(group, old, new) for group in _widened(groups, old, new)]


def _quoted(name: str) -> str:
    return '"{}"'.format(name.replace('"', '\\"')) if '"' in name else name


def _widened(groups: list[_Group], old: list[bytes], new: list[bytes]) -> list[_Group]:
    before, after = b"".join(old), b"".join(new)

    def is_exact(group: _Group) -> bool:
        hunk = _hunk(group, old, new)
        forms = [[fit.made for fit in fits_of(text, hunk)] for text in (before, after)]
        return forms == [[False], [True]] or group.context >= len(old)

    while not all(exact := [is_exact(group) for group in groups]):
        groups = _grouped(
            [
                group if fine else _Group(group.regions, group.context + max(2, group.context // 2))
                for group, fine in zip(groups, exact, strict=True)
            ]
        )
    return groups


def _hunk(group: _Group, old: list[bytes], new: list[bytes]) -> Hunk:
    i1, i2, j1, j2 = _span(group, old)
    lead, trail = group.regions[0][0] - i1, i2 - group.regions[-1][1]
    marks = b"".join(mark for mark, _, _ in _walk(group, old)).decode()
    return Hunk(b"".join(old[i1:i2]), b"".join(new[j1:j2]), i1 + 1, lead < trail, trail < lead, marks)


def _grouped(groups: list[_Group]) -> list[_Group]:
    merged: list[_Group] = []
    for group in groups:
        while (
            merged and group.regions[0][0] - merged[-1].regions[-1][1] <= group.context + merged[-1].context
        ):
            earlier = merged.pop()
            earlier.regions.extend(group.regions)
            group = _Group(earlier.regions, max(group.context, earlier.context))
        merged.append(group)
    return merged


def _span(group: _Group, old: list[bytes]) -> Region:
    (i1, _, j1, _), (_, i2, _, j2) = group.regions[0], group.regions[-1]
    lead, trail = min(group.context, i1), min(group.context, len(old) - i2)
    return i1 - lead, i2 + trail, j1 - lead, j2 + trail


def _header(span: Region, first_line: int) -> str:
    old, new = (
        f"{start + first_line - (start == end)},{end - start}".removesuffix(",1")
        for start, end in (span[:2], span[2:])
    )
    return f"@@ -{old} +{new} @@"


def _walk(group: _Group, old: list[bytes]) -> Iterator[tuple[bytes, int, int]]:
    """Each line of the group's hunk: its mark, and its index in the old file and the new."""
    i, old_end, j, new_end = _span(group, old)
    for i1, i2, j1, j2 in [*group.regions, (old_end, old_end, new_end, new_end)]:
        yield from ((b" ", i + step, j + step) for step in range(i1 - i))
        yield from ((b"-", index, j1) for index in range(i1, i2))
        yield from ((b"+", i2, index) for index in range(j1, j2))
        i, j = i2, j2


def _regions(old: list[bytes], new: list[bytes]) -> list[Region]:
    return list(_split(old, new, (0, len(old), 0, len(new)), 0))


def _split(old: list[bytes], new: list[bytes], region: Region, depth: int) -> Iterator[Region]:
    """Patience diff: pin the lines that occur once on each side, then look between the pins."""
    i1, i2, j1, j2 = region
    while i1 < i2 and j1 < j2 and old[i1] == new[j1]:
        i1, j1 = i1 + 1, j1 + 1
    while i1 < i2 and j1 < j2 and old[i2 - 1] == new[j2 - 1]:
        i2, j2 = i2 - 1, j2 - 1
    if i1 == i2 and j1 == j2:
        return
    pairs = (i2 - i1) * (j2 - j1)
    if pairs > 1 and depth < MAX_DEPTH and (pins := _pins(old[i1:i2], new[j1:j2])):
        i, j = i1, j1
        for pin_i, pin_j in [*pins, (i2 - i1, j2 - j1)]:
            if i < i1 + pin_i or j < j1 + pin_j:
                yield from _split(old, new, (i, i1 + pin_i, j, j1 + pin_j), depth + 1)
            i, j = i1 + pin_i + 1, j1 + pin_j + 1
    elif 1 < pairs <= MAX_PAIRS:
        from difflib import SequenceMatcher

        for tag, a1, a2, b1, b2 in SequenceMatcher(None, old[i1:i2], new[j1:j2]).get_opcodes():
            if tag != "equal":
                yield i1 + a1, i1 + a2, j1 + b1, j1 + b2
    else:
        yield i1, i2, j1, j2


def _pins(old: list[bytes], new: list[bytes]) -> list[tuple[int, int]]:
    """The longest run, in order on both sides, of lines that each side has once."""
    in_old, in_new = Counter(old), Counter(new)
    where = {line: j for j, line in enumerate(new) if in_new[line] == 1 and in_old[line] == 1}
    pairs = [(i, where[line]) for i, line in enumerate(old) if line in where]
    pile_tops: list[int] = []
    pile_pairs: list[int] = []
    previous = []
    for index, (_, j) in enumerate(pairs):
        pile = bisect_left(pile_tops, j)
        previous.append(pile_pairs[pile - 1] if pile else -1)
        pile_tops[pile : pile + 1] = [j]
        pile_pairs[pile : pile + 1] = [index]
    run = []
    index = pile_pairs[-1] if pile_pairs else -1
    while index >= 0:
        run.append(pairs[index])
        index = previous[index]
    return run[::-1]
