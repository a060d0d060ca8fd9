"""Merges a hunk when the build that it fitted is not to be had, so its own context is all that is known.

The new file with the hunk's old lines put back stands in for the old build.
"""

from __future__ import annotations

import re
from collections import Counter
from difflib import SequenceMatcher
from typing import NamedTuple

from patchbay._edits.text import closest, decode, function_around
from patchbay._ops.port.merge.outcomes import (
    Excerpt,
    Lines,
    PlacedChange,
    PortedHunk,
    PortOutcome,
    Replacement,
    with_markers,
    worst_outcome,
)
from patchbay._ops.port.merge.outline import Outline, is_distinctive
from patchbay._ops.port.merge.three_way import MAX_FILES_WITH_NAME, NewBuild, merge_file
from patchbay._target.core.hunks import Hunk, Match, function_at, lines_of
from patchbay._target.core.look_alikes import first_guess, is_blob
from patchbay._target.core.scopes import defined_name, is_code

MAX_PLACES_TRIED = 8
LINES_SEARCHED = 3  # for in other files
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
    match = Match(b"".join(new.lines) if new else b"", [hunk])
    if new and match.is_placed and old:
        if guess := first_guess(match, not is_blob(match.text, hunk.blobs or ())):
            why = f"Its place is unsure: {guess.cause}."
            return [unplaced_hunk(path, old, patched, new, guess.line - 1, why)]
        start = match.line_at(match.fits[0][0].start) - 1
        return _merged(old, patched, new, start, start + len(patched if match.is_applied else old), build)
    windows = _windows(old, new.lines) if new else []
    strays = [window for window in windows if not match.may_start_at(hunk, window.start + 1)]
    windows = [window for window in windows if window not in strays]
    if new and windows and windows[0].share >= MIN_SHARE:
        best, rivals = (
            windows[0],
            [other for other in windows[1:] if other.share > windows[0].share - RIVAL_MARGIN],
        )
        if rivals and rivals[0].share == best.share:
            lines = ", ".join(str(other.start + 1) for other in windows if other.share == best.share)
            return [
                unplaced_hunk(
                    path, old, patched, new, best.start, f"It could belong at any of lines {lines}."
                )
            ]
        merged = _merged(old, patched, new, best.start, best.end, build)
        return (
            merged
            if not rivals and _is_sure(best, old, new.lines)
            else _marked_for_review(merged, path, _GUESSED)
        )
    if found := _in_another_file(path, old, build):
        other, window = found
        merged = _merged(old, patched, other, window.start, window.end, build)
        return _marked_for_review(merged, path, f"These lines are now in {other.path}. {_GUESSED}")
    why = "The lines that it changes are not in this file." if new else "The new build has no such file."
    if strays and strays[0].share >= MIN_SHARE:
        other_function = function_at(match.lines, hunk, strays[0].start + 1) or "the module"
        why = f"Its lines are not in its own function, though {other_function} has similar ones."
        windows = windows or strays
    return [
        unplaced_hunk(path, old, patched, new, windows[0].start if windows else (hunk.line or 1) - 1, why)
    ]


def merge_text(
    path: str, old: str, patched: str, build: NewBuild, function: str | None = None
) -> list[PortedHunk]:
    """Ports a `replace` edit, whose text may start and end in the middle of a line."""
    new = build.outline(path)
    text = decode(b"".join(new.lines) if new else b"")
    spans = text.find_all(patched) if patched and old in patched else []
    spans = spans or text.find_all(old) or (text.find_all(patched) if patched else [])
    near = None if spans else closest(text, old)
    if near and near[0] >= MIN_LIKENESS:
        spans = [_matching_part(old, text.body, *near[1])]
    if function:
        spans = [span for span in spans if function_around(text, span) == function]
    if not new or len(spans) != 1:
        before, after = (side.removesuffix("\n").encode() + b"\n" for side in (old, patched))
        return merge_hunk(path, Hunk(before, after, function=function), build)
    start, end = spans[0]
    low, high = text.line_start(start), text.next_line(max(start, end - 1))
    whole = [
        (text.body[low:start] + text.localized(side, start) + text.body[end:high]).encode(
            errors="surrogateescape"
        )
        for side in (old, patched)
    ]
    first, last = (text.body.count("\n", 0, offset) for offset in (low, high))
    if near and len(lines_of(whole[0])) > 2:
        return merge_hunk(path, Hunk(whole[0], whole[1], first + 1), build)
    kept_strings = [literal for literal in re.findall(r"\"[^\"]*\"|'[^']*'", old) if literal in patched]
    if not all(
        literal in text.body[low:high] for literal in kept_strings
    ):  # The same code, for another setting.
        why = "The text that it replaces is not in this file."
        return [unplaced_hunk(path, lines_of(whole[0]), lines_of(whole[1]), new, first, why)]
    merged = _merged(lines_of(whole[0]), lines_of(whole[1]), new, first, last, build)
    return _marked_for_review(merged, path, _GUESSED) if near else merged


def unplaced_hunk(
    path: str, old: Lines, patched: Lines, new: Outline | None, near: int, why: str
) -> PortedHunk:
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


def _marked_for_review(hunks: list[PortedHunk], path: str, why: str) -> list[PortedHunk]:
    return [
        hunk._replace(
            path=path,
            outcome=worst_outcome([hunk.outcome, PortOutcome.REVIEW]),
            why=f"{why} {hunk.why}".strip(),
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
    for window in sorted(found, key=lambda place: (-place.share, place.end - place.start)):
        if window.share and all(window.end <= other.start or other.end <= window.start for other in apart):
            apart.append(window)
    return apart


def _window(old: Lines, wanted: Lines, lines: Lines, low: int, high: int) -> _Window:
    low = max(0, low)
    blocks = SequenceMatcher(None, wanted, lines[low : max(low, high)], autojunk=False).get_matching_blocks()
    blocks = [block for block in blocks if any(map(is_distinctive, wanted[block.a : block.a + block.size]))]
    if not blocks:
        return _Window(0, low, low, old)
    matched = {index for block in blocks for index in range(block.a, block.a + block.size)}
    counted = [index for index, line in enumerate(wanted) if is_distinctive(line)]
    missing = [old[index] for index in counted if index not in matched]
    # A reworded comment says less against a place than a changed line of code.
    weight = {index: 1 if is_code(old[index]) else 0.25 for index in counted}
    share = sum(weight[index] for index in counted if index in matched) / sum(weight.values())
    start, end = low + blocks[0].b - blocks[0].a, low + blocks[-1].b + len(wanted) - blocks[-1].a
    return _Window(share, max(0, start), min(end, len(lines)), missing)


def _in_another_file(path: str, old: Lines, build: NewBuild) -> tuple[Outline, _Window] | None:
    # Any one line may have changed in the move.
    longest = sorted((line.strip() for line in old if is_code(line)), key=len, reverse=True)[:LINES_SEARCHED]
    holders = (build.files_with(line, path.partition("/")[0]) for line in longest if len(line) >= 20)
    paths = next(
        (found for found in holders if set(found) - {path} and len(found) <= MAX_FILES_WITH_NAME), []
    )
    others = [build.outline(other) for other in paths if other != path]
    found = [
        (new, window) for new in others if new for window in _windows(old, new.lines) if window.share >= 0.8
    ]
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
