"""Merges a hunk when the build that it fitted is not to be had, so its own context is all that is known.

The new file with the hunk's old lines put back stands in for the old build.
"""

from __future__ import annotations

import re
from collections import Counter
from difflib import SequenceMatcher

from patchbay._edits.closest_text import closest
from patchbay._edits.text import decode
from patchbay._porting.indentation import defined_name, is_code, is_distinctive
from patchbay._porting.merge import merge_file
from patchbay._porting.moves import MAX_FILES_WITH_NAME, NewBuild
from patchbay._porting.outcomes import (
    Excerpt,
    Lines,
    PlacedChange,
    PortedHunk,
    PortOutcome,
    Replacement,
    gravest,
    with_markers,
)
from patchbay._porting.outline import Outline
from patchbay._target.core.hunks import Hunk, fits_of, lines_of
from patchbay._target.core.named_tuple import NamedTuple

MAX_PLACES_TRIED = 8
MIN_SHARE = 0.5  # of a hunk's lines, for a place to be proposed
SURE_SHARE = 0.65  # of its lines of code, for a merge that nobody checks
RIVAL_MARGIN = 0.2
MIN_LIKENESS = 0.7  # of words, for text that is shorter than a line

_GUESSED = "The old build is not known, so this place was found by looking for similar code."


class _Window(NamedTuple):
    share: float
    start: int
    end: int
    missing: Lines  # the hunk's lines that are not there


def merge_hunk(path: str, hunk: Hunk, build: NewBuild) -> list[PortedHunk]:
    old, patched, new = lines_of(hunk.old), lines_of(hunk.new), build.outline(path)
    if new and len(fits := fits_of(b"".join(new.lines), hunk)) == 1:
        start = b"".join(new.lines).count(b"\n", 0, fits[0].start)
        return _merged(old, patched, new, start, start + len(patched if fits[0].made else old), build)
    windows = _windows(old, new.lines) if new else []
    if new and windows and windows[0].share >= MIN_SHARE:
        best, rivals = (
            windows[0],
            [each for each in windows[1:] if each.share > windows[0].share - RIVAL_MARGIN],
        )
        if rivals and rivals[0].share == best.share:
            lines = ", ".join(str(each.start + 1) for each in windows if each.share == best.share)
            return [lost(path, old, patched, new, best.start, f"It could belong at any of lines {lines}.")]
        merged = _merged(old, patched, new, best.start, best.end, build)
        return merged if not rivals and _is_sure(best, old, new.lines) else _doubted(merged, path, _GUESSED)
    if found := _in_another_file(path, old, build):
        other, window = found
        merged = _merged(old, patched, other, window.start, window.end, build)
        return _doubted(merged, path, f"These lines are now in {other.path}. {_GUESSED}")
    why = "The lines that it changes are not in this file." if new else "The new build has no such file."
    return [lost(path, old, patched, new, windows[0].start if windows else (hunk.line or 1) - 1, why)]


def merge_text(path: str, old: str, patched: str, build: NewBuild) -> list[PortedHunk]:
    """Ports a `replace` edit, whose text may start and end in the middle of a line."""
    new = build.outline(path)
    text = decode(b"".join(new.lines) if new else b"")
    spans = text.find_all(patched) if patched and old in patched else []
    spans = spans or text.find_all(old) or (text.find_all(patched) if patched else [])
    near = None if spans else closest(text, old)
    if near and near[0] >= MIN_LIKENESS:
        spans = [_matching_part(old, text.body, *near[1])]
    if not new or len(spans) != 1:
        before, after = (each.removesuffix("\n").encode() + b"\n" for each in (old, patched))
        return merge_hunk(path, Hunk(before, after), build)
    start, end = spans[0]
    low, high = text.line_start(start), text.next_line(max(start, end - 1))
    whole = [
        (text.body[low:start] + text.localized(each, start) + text.body[end:high]).encode(
            errors="surrogateescape"
        )
        for each in (old, patched)
    ]
    first, last = (text.body.count("\n", 0, offset) for offset in (low, high))
    if near and len(lines_of(whole[0])) > 2:
        return merge_hunk(path, Hunk(whole[0], whole[1], first + 1), build)
    kept_strings = [each for each in re.findall(r"\"[^\"]*\"|'[^']*'", old) if each in patched]
    if not all(each in text.body[low:high] for each in kept_strings):  # The same code, for another setting.
        why = "The text that it replaces is not in this file."
        return [lost(path, lines_of(whole[0]), lines_of(whole[1]), new, first, why)]
    merged = _merged(lines_of(whole[0]), lines_of(whole[1]), new, first, last, build)
    return _doubted(merged, path, _GUESSED) if near else merged


def lost(path: str, old: Lines, patched: Lines, new: Outline | None, near: int, why: str) -> PortedHunk:
    """Returns a conflict for a hunk that has no known place. The editor will open at `near`."""
    marked, shown = None, None
    if new:
        near = min(near, len(new.lines))
        marked = Replacement(path, near, near, with_markers([], old, patched))
        shown = Excerpt(path, near + 1, b"".join(new.lines[near : near + max(len(old), 3)]))
    placed = PlacedChange(PortOutcome.CONFLICT, marked, why)
    return PortedHunk(
        path, placed.outcome, why, (placed,), Excerpt(path, 1, b"".join(old)), b"".join(patched), shown
    )


def _merged(
    old: Lines, patched: Lines, new: Outline, start: int, end: int, build: NewBuild
) -> list[PortedHunk]:
    before, after = (b"".join([*new.lines[:start], *side, *new.lines[end:]]) for side in (old, patched))
    return merge_file(new.path, before, after, build, [(start, start + len(old))])


def _doubted(hunks: list[PortedHunk], path: str, why: str) -> list[PortedHunk]:
    return [
        hunk._replace(
            path=path, outcome=gravest([hunk.outcome, PortOutcome.REVIEW]), why=f"{why} {hunk.why}".strip()
        )
        for hunk in hunks
    ]


def _is_sure(window: _Window, old: Lines, new: Lines) -> bool:
    """Whether a window matches the hunk well enough to merge there without a review.

    A missing line that heads a function, or is elsewhere in the file, points to a look-alike.
    """
    code = [line for line in old if is_code(line) and is_distinctive(line)]
    missing = [line for line in window.missing if is_code(line)]
    elsewhere = {line.strip() for line in new}
    names = {defined_name(line) for line in new[window.start : window.end]}
    if any(line.strip() in elsewhere or defined_name(line) not in (None, *names) for line in missing):
        return False
    return len(code) - len(missing) >= max(1, SURE_SHARE * len(code))


def _windows(old: Lines, new: Lines) -> list[_Window]:
    """The places that have most of these lines, the best first, with no two overlapping."""
    wanted, lines = [line.strip() for line in old], [line.strip() for line in new]
    where: dict[bytes, list[int]] = {line: [] for line in wanted if is_distinctive(line)}
    for index, line in enumerate(lines):
        if line in where:
            where[line].append(index)
    votes: Counter[int] = Counter()
    for offset, line in enumerate(wanted):
        for index in where.get(line, ())[:1000]:
            votes[index - offset] += 1000 // len(where[line]) + 1  # A rare line says more.
    found = [
        _window(old, wanted, lines, start - slack, start + len(old) + slack)
        for start, _ in votes.most_common(MAX_PLACES_TRIED)
        for slack in (0, 5, 40)
    ]
    apart: list[_Window] = []
    for window in sorted(found, key=lambda each: (-each.share, each.end - each.start)):
        if window.share and all(window.end <= other.start or other.end <= window.start for other in apart):
            apart.append(window)
    return apart


def _window(old: Lines, wanted: Lines, lines: Lines, low: int, high: int) -> _Window:
    low = max(0, low)
    blocks = SequenceMatcher(None, wanted, lines[low : max(low, high)], autojunk=False).get_matching_blocks()
    blocks = [each for each in blocks if any(map(is_distinctive, wanted[each.a : each.a + each.size]))]
    if not blocks:
        return _Window(0, low, low, old)
    matched = {index for each in blocks for index in range(each.a, each.a + each.size)}
    counted = [index for index, line in enumerate(wanted) if is_distinctive(line)]
    missing = [old[index] for index in counted if index not in matched]
    # A reworded comment says less against a place than a changed line of code.
    weight = {index: 1 if is_code(old[index]) else 0.25 for index in counted}
    share = sum(weight[index] for index in counted if index in matched) / sum(weight.values())
    start, end = low + blocks[0].b - blocks[0].a, low + blocks[-1].b + len(wanted) - blocks[-1].a
    return _Window(share, max(0, start), min(end, len(lines)), missing)


def _in_another_file(path: str, old: Lines, build: NewBuild) -> tuple[Outline, _Window] | None:
    longest = max((line.strip() for line in old if is_code(line)), key=len, default=b"")
    paths = build.files_with(longest, path.partition("/")[0]) if len(longest) >= 20 else []
    others = (
        [build.outline(each) for each in paths if each != path] if len(paths) <= MAX_FILES_WITH_NAME else []
    )
    found = [(new, each) for new in others if new for each in _windows(old, new.lines) if each.share >= 0.8]
    return found[0] if len(found) == 1 else None


def _matching_part(wanted: str, body: str, low: int, high: int) -> tuple[int, int]:
    """The part of some whole lines that stands where `wanted` stood."""
    tokens = [re.findall(r"\w+|\s+|.", text) for text in (wanted, body[low:high])]
    blocks = SequenceMatcher(None, tokens[0], tokens[1], autojunk=False).get_matching_blocks()[:-1]
    if not blocks:
        return low, high
    first, last = max(0, blocks[0].b - blocks[0].a), blocks[-1].b + len(tokens[0]) - blocks[-1].a
    end = low + len("".join(tokens[1][:last]))
    if not wanted.endswith("\n"):
        end = min(end, low + len(body[low:high].rstrip("\r\n")))
    return low + len("".join(tokens[1][:first])), high if wanted.endswith("\n") else end
