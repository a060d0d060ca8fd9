"""Diffs two files by line, into hunks with enough context to match in only one place."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from typing import NamedTuple

from .hunks import Hunk, fits_of, lines_of

Region = tuple[int, int, int, int]  # old start, old end, new start, new end; lines from 0, ends exclusive

MAX_PAIRS = 250_000  # a stretch with no unique line in common is compared line by line only up to this
MAX_DEPTH = 40


class HunkGroup(NamedTuple):
    """Regions close enough to share one hunk."""

    regions: list[Region]
    context: int


def edited_regions(before: bytes, after: bytes) -> list[Region]:
    return _regions(lines_of(before), lines_of(after))


def hunk_groups(old: list[bytes], new: list[bytes], context: int) -> list[HunkGroup]:
    return _grouped([HunkGroup([region], context) for region in _regions(old, new)])


def widened(groups: list[HunkGroup], old: list[bytes], new: list[bytes]) -> list[HunkGroup]:
    before, after = b"".join(old), b"".join(new)

    def is_exact(group: HunkGroup) -> bool:
        hunk = hunk_of(group, old, new)
        forms = [[fit.is_applied for fit in fits_of(text, hunk)] for text in (before, after)]
        return forms == [[False], [True]] or group.context >= len(old)

    while not all(exact := [is_exact(group) for group in groups]):
        groups = _grouped(
            [
                group if fine else HunkGroup(group.regions, group.context + max(2, group.context // 2))
                for group, fine in zip(groups, exact)
            ]
        )
    return groups


def hunk_of(group: HunkGroup, old: list[bytes], new: list[bytes]) -> Hunk:
    i1, i2, j1, j2 = span_of(group, old)
    lead, trail = group.regions[0][0] - i1, i2 - group.regions[-1][1]
    marks = b"".join(mark for mark, _, _ in marked_lines(group, old)).decode()
    return Hunk(b"".join(old[i1:i2]), b"".join(new[j1:j2]), i1 + 1, lead < trail, trail < lead, marks)


def _grouped(groups: list[HunkGroup]) -> list[HunkGroup]:
    merged: list[HunkGroup] = []
    for group in groups:
        while (
            merged and group.regions[0][0] - merged[-1].regions[-1][1] <= group.context + merged[-1].context
        ):
            earlier = merged.pop()
            earlier.regions.extend(group.regions)
            group = HunkGroup(earlier.regions, max(group.context, earlier.context))
        merged.append(group)
    return merged


def span_of(group: HunkGroup, old: list[bytes]) -> Region:
    (i1, _, j1, _), (_, i2, _, j2) = group.regions[0], group.regions[-1]
    lead, trail = min(group.context, i1), min(group.context, len(old) - i2)
    return i1 - lead, i2 + trail, j1 - lead, j2 + trail


def marked_lines(group: HunkGroup, old: list[bytes]) -> Iterator[tuple[bytes, int, int]]:
    """Each line of the group's hunk: its mark, and its index in the old file and the new."""
    i, old_end, j, new_end = span_of(group, old)
    for i1, i2, j1, j2 in [*group.regions, (old_end, old_end, new_end, new_end)]:
        yield from ((b" ", i + step, j + step) for step in range(i1 - i))
        yield from ((b"-", index, j1) for index in range(i1, i2))
        yield from ((b"+", i2, index) for index in range(j1, j2))
        i, j = i2, j2


def _regions(old: list[bytes], new: list[bytes]) -> list[Region]:
    return list(_compared(tuple(old), tuple(new)))


@lru_cache(maxsize=16)
def _compared(old: tuple[bytes, ...], new: tuple[bytes, ...]) -> tuple[Region, ...]:
    """The regions that differ. Cached, since a change is often checked, and then shown or saved."""
    return tuple(_split(old, new, (0, len(old), 0, len(new)), 0))


def _split(old: Sequence[bytes], new: Sequence[bytes], region: Region, depth: int) -> Iterator[Region]:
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
            pin_i, pin_j = i1 + pin_i, j1 + pin_j
            if (i != pin_i or j != pin_j) and old[i:pin_i] != new[j:pin_j]:
                yield from _split(old, new, (i, pin_i, j, pin_j), depth + 1)
            i, j = pin_i + 1, pin_j + 1
    elif 1 < pairs <= MAX_PAIRS:
        for tag, a1, a2, b1, b2 in SequenceMatcher(None, old[i1:i2], new[j1:j2]).get_opcodes():
            if tag != "equal":
                yield i1 + a1, i1 + a2, j1 + b1, j1 + b2
    else:
        yield i1, i2, j1, j2


def _pins(old: Sequence[bytes], new: Sequence[bytes]) -> list[tuple[int, int]]:
    """The longest run, in order on both sides, of lines that each side has once."""
    where = dict(zip(new, range(len(new))))
    for side in (old, new):
        for line in [line for line, times in Counter(side).items() if times > 1]:
            where.pop(line, None)
    pairs = [(i, where[line]) for i, line in enumerate(old) if line in where]
    places = [j for _, j in pairs]
    if places == sorted(places):  # Nothing has moved, as is usual.
        return pairs
    pile_tops: list[int] = []
    pile_pairs: list[int] = []
    previous = []
    for index, j in enumerate(places):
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
