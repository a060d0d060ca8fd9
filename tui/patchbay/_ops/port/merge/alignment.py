"""Which lines and tokens of the old build became which of the new, and a merge by token."""

from __future__ import annotations

import re
from difflib import SequenceMatcher
from functools import cached_property
from typing import NamedTuple

from patchbay._ops.port.merge.outcomes import Lines
from patchbay._ops.port.merge.outline import Outline, is_distinctive
from patchbay._target.core.line_diff import Region, edited_regions
from patchbay._target.core.scopes import is_code

MAX_COMPARED_PAIRS = 2_500  # of lines, when looking for one that was edited
SIMILAR = 0.6

MAX_TOKENS = 4_000  # comparing is quadratic

# A string or a comment is one token, so that two edits of it never blend.
_TOKEN = re.compile(
    rb"""\#[^\r\n]*|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|\d[\w.]*|[\w\x80-\xff]+|\s+|[-+*/%<>=!&|^:]+|.""",
    re.DOTALL,
)


def changed_regions(old: Lines, new: Lines) -> list[Region]:
    """Returns the regions where `new` differs from `old`.

    An insertion or deletion that could be at several places is put where git puts it: against a neighbouring
    change if it can reach one, and else as low as it goes.
    """
    found = edited_regions(b"".join(old), b"".join(new))
    settled: list[Region] = []
    for number, region in enumerate(found):
        floor = settled[-1][1] if settled else 0
        ceiling = found[number + 1][0] if number + 1 < len(found) else len(old)
        highest = region if region[0] == floor else _slide(region, old, new, -1, floor)
        if settled and highest[0] == floor:
            earlier = settled.pop()
            region = (earlier[0], highest[1], earlier[2], highest[3])
        settled.append(_slide(region, old, new, 1, ceiling))
    return settled


def _slide(region: Region, old: Lines, new: Lines, step: int, limit: int) -> Region:
    i1, i2, j1, j2 = region
    if i1 < i2 and j1 < j2:
        return region
    while (i2 if step > 0 else i1) != limit:
        lines, start, end = (old, i1, i2) if i1 < i2 else (new, j1, j2)
        back = 1 if step < 0 else 0
        if lines[start - back] != lines[end - back]:
            break
        i1, i2, j1, j2 = i1 + step, i2 + step, j1 + step, j2 + step
    return i1, i2, j1, j2


class Alignment:
    """Maps old lines to new lines, for two files or for one stretch of each.

    Positions are always those of the whole files.
    """

    def __init__(self, old: Outline, new: Outline, within: Region | None = None) -> None:
        self.old, self.new = old, new
        self.within = i1, i2, j1, j2 = within or (0, len(old.lines), 0, len(new.lines))
        self.regions = _offset_regions(changed_regions(old.lines[i1:i2], new.lines[j1:j2]), i1, j1)
        self._edited: dict[Region, dict[int, int]] = {}

    def touching(self, start: int, end: int) -> list[Region]:
        return [region for region in self.regions if region[0] <= end and start <= region[1]]

    def stretch(self, start: int, end: int) -> Region:
        """Widens a range of old lines over the changes that touch it, and pairs it with its new lines."""
        return self._stretch(self.regions, start, end)

    def same_line(self, index: int) -> int | None:
        """Where an old line is now, if at most its indentation changed."""
        if not self.within[0] <= index < self.within[1]:
            return None
        regions = self._ignoring_indentation
        if any(region[0] <= index < region[1] for region in regions):
            return None
        return index + self._offset([region for region in regions if region[1] <= index])

    def line(self, index: int) -> int | None:
        """Where an old line is now, even if it was edited."""
        for region in self._ignoring_indentation:
            if region[0] <= index < region[1]:
                if region not in self._edited:
                    self._edited[region] = self._pairs(region)
                return self._edited[region].get(index)
        return self.same_line(index)

    def loose_stretch(self, start: int, end: int) -> Region:
        """Like `stretch`, where a line that was only re-indented counts as unchanged."""
        return self._stretch(self._ignoring_indentation, start, end)

    def _stretch(self, regions: list[Region], start: int, end: int) -> Region:
        touching = [region for region in regions if region[0] <= end and start <= region[1]]
        low, high = (
            min([start, *(region[0] for region in touching)]),
            max([end, *(region[1] for region in touching)]),
        )
        above = [region for region in regions if region[1] < start]
        return low, high, low + self._offset(above), high + self._offset([*above, *touching])

    def _offset(self, above: list[Region]) -> int:
        return above[-1][3] - above[-1][1] if above else self.within[2] - self.within[0]

    @cached_property
    def _ignoring_indentation(self) -> list[Region]:
        i1, i2, j1, j2 = self.within
        old = [line.strip() + b"\n" for line in self.old.lines[i1:i2]]
        new = [line.strip() + b"\n" for line in self.new.lines[j1:j2]]
        return _offset_regions(changed_regions(old, new), i1, j1)

    def _pairs(self, region: Region) -> dict[int, int]:
        """Pairs each old line with the new line that is most like it, keeping their order."""
        i1, i2, j1, j2 = region
        old, new = self.old.lines, self.new.lines
        if (i2 - i1) * (j2 - j1) > MAX_COMPARED_PAIRS:
            return {}
        scored = sorted(
            (-score, abs((i - i1) - (j - j1)), i, j)
            for i in range(i1, i2)
            for j in range(j1, j2)
            if is_distinctive(old[i]) and is_code(old[i]) == is_code(new[j])
            if (score := likeness(old[i], new[j])) >= SIMILAR
        )
        pairs: dict[int, int] = {}
        for _, _, i, j in scored:
            if all((i - other_i) * (j - other_j) > 0 for other_i, other_j in pairs.items()):
                pairs[i] = j
        # Lines that were replaced one for one stand where the old ones stood, however much they changed.
        return pairs if pairs or i2 - i1 != 1 or j2 - j1 != 1 else {i1: j1}


def share_in_common(old: Lines, new: Lines) -> float:
    """How much of `old` is still in `new`, from 0 to 1."""
    kept, now = ([line.strip() for line in side if is_distinctive(line)] for side in (old, new))
    blocks = SequenceMatcher(None, kept, now, autojunk=False).get_matching_blocks()
    return sum(block.size for block in blocks) / len(kept) if kept else 0.0


def _offset_regions(regions: list[Region], down_old: int, down_new: int) -> list[Region]:
    return [(i1 + down_old, i2 + down_old, j1 + down_new, j2 + down_new) for i1, i2, j1, j2 in regions]


class _TokenChange(NamedTuple):
    start: int
    end: int
    new: tuple[bytes, ...]


def likeness(one: bytes, other: bytes) -> float:
    """How alike two texts are, from 0 to 1, by the words that they share."""
    first, second = (set(re.findall(rb"\w+", text)) for text in (one, other))
    return 2 * len(first & second) / (len(first) + len(second)) if first and second else 0.0


def same_code(one: bytes, other: bytes) -> bool:
    """Whether only comments and layout differ."""
    return _code(one) == _code(other)


def merge_tokens(old: bytes, patched: bytes, new: bytes) -> bytes | None:
    """Merges two edits of `old`, token by token.

    None if both sides changed one token, or tokens that are next to each other.
    """
    base, ours, theirs = (_TOKEN.findall(text) for text in (old, patched, new))
    if max(len(base), len(ours), len(theirs)) > MAX_TOKENS:
        return None
    upstream = _changes(base, theirs)
    own = [change for change in _changes(base, ours) if change not in upstream]
    for one in own:
        for other in upstream:
            if one.start <= other.end and other.start <= one.end and not _both_add_items(one, other):
                return None
    if _uses_removed_name(own, upstream, base, theirs):
        return None
    pieces, done = [], 0
    for start, end, tokens in sorted([*upstream, *own], key=lambda change: change[:2]):
        pieces += [*base[done:start], *tokens]
        done = end
    return b"".join([*pieces, *base[done:]])


def _changes(base: list[bytes], side: list[bytes]) -> list[_TokenChange]:
    changes: list[_TokenChange] = []
    for tag, i1, i2, j1, j2 in SequenceMatcher(None, base, side, autojunk=False).get_opcodes():
        if tag != "equal":
            changes.append(_TokenChange(i1, i2, tuple(side[j1:j2])))
    return changes


def _both_add_items(one: _TokenChange, other: _TokenChange) -> bool:
    """Whether both changes only insert a comma and more, as when each adds an argument to one call."""
    return all(change.start == change.end and change.new[0] == b"," for change in (one, other))


def _uses_removed_name(
    own: list[_TokenChange], upstream: list[_TokenChange], base: list[bytes], theirs: list[bytes]
) -> bool:
    """Whether the patch adds a use of a name that the new build has removed from these lines."""
    gone = {token for change in upstream for token in base[change.start : change.end]} - set(theirs)
    return any(
        token in gone and token.decode("latin-1").isidentifier() for change in own for token in change.new
    )


def _code(text: bytes) -> list[bytes]:
    """Its tokens, with the indentation of each statement, less comments and trailing commas."""
    code: list[bytes] = []
    brackets, indent = 0, b""
    for token in _TOKEN.findall(b"\n" + text):
        if token.isspace():
            if b"\n" in token and brackets <= 0:
                indent = token[token.rindex(b"\n") :]
        elif not token.startswith(b"#"):
            if token in (b")", b"]", b"}"):
                brackets -= 1
                if code[-1:] == [b","]:
                    code.pop()
            brackets += token in (b"(", b"[", b"{")
            code += [indent, token] if indent else [token]
            indent = b""
    return code
