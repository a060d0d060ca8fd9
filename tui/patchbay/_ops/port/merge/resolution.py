"""The hunks of one port, the answers given so far, and the hunk to blame for each fault of the result."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from typing import NamedTuple

from patchbay._edits.edit import Files
from patchbay._ops.port.merge.outcomes import (
    MergeFault,
    PortedHunk,
    PortOutcome,
    Replacement,
    has_markers,
    new_syntax_error,
    replaced,
    syntax_error,
)
from patchbay._target.core.hunks import lines_of
from patchbay._target.core.line_diff import edited_regions

# Takes the merged files, and returns their faults.
ResultCheck = Callable[[Files], list[MergeFault]]


def faults_by_hunk(
    files: Files, hunks: Mapping[int, list[Replacement]], find_faults: ResultCheck
) -> dict[int, list[MergeFault]]:
    merged = replaced(files, [replacement for its in hunks.values() for replacement in its])
    blamed: dict[int, list[MergeFault]] = {}
    for fault in find_faults(merged):
        blamed.setdefault(_to_blame(fault, files, hunks), []).append(fault)
    return blamed


def _to_blame(fault: MergeFault, files: Files, hunks: Mapping[int, list[Replacement]]) -> int:
    """The nearest hunk, of those that mention the name or whose absence lets the file compile."""
    placed = [(replacement, number) for number, its in hunks.items() for replacement in its]
    distances = dict.fromkeys(hunks, float("inf"))
    shift = 0
    for replacement, number in sorted(placed, key=lambda pair: pair[0][:3]):
        if replacement.path == fault.path:
            first, size = replacement.start + shift + 1, len(lines_of(replacement.text or b""))
            distances[number] = min(
                distances[number], max(first - fault.line, fault.line - first - size + 1, 0)
            )
            shift += size - (replacement.end - replacement.start)

    def is_suspect(number: int) -> bool:
        if not fault.name:
            rest = [
                replacement
                for replacement, other in placed
                if other != number and replacement.path == fault.path
            ]
            return not syntax_error(fault.path, replaced(files, rest).get(fault.path))
        texts = [
            (replacement.text or b"")
            + b"".join(lines_of(files[replacement.path] or b"")[replacement.start : replacement.end])
            for replacement in hunks[number]
        ]
        return distances[number] == 0 or any(fault.name.encode() in text for text in texts)

    nearest_first = sorted(hunks, key=lambda number: distances[number])
    return next(filter(is_suspect, nearest_first), nearest_first[0])


class Decision(Enum):
    TAKEN = "taken"
    DROPPED = "dropped"
    EDITED = "edited"


class Answer(NamedTuple):
    choice: Decision
    replacements: tuple[Replacement, ...] = ()  # what was made in the editor
    excused: tuple[str, ...] = ()  # the keys of the faults that the person saw, and kept the hunk anyway


class HunkView(NamedTuple):
    """The current state of one hunk, given the answers so far."""

    number: int  # from 0
    hunk: PortedHunk
    outcome: PortOutcome  # `conflict` if a check holds it
    why: str
    choice: Decision | None
    is_open: bool
    can_take: bool
    replacements: tuple[Replacement, ...]  # what it would do to the new build; none for an open conflict


class EditorText(NamedTuple):
    path: str
    content: bytes
    line: int


class Resolution:
    """Tracks the answers for a port's hunks, and builds the merged files.

    `files` are the new build's, for every path that a hunk may change.
    """

    def __init__(self, hunks: Sequence[PortedHunk], files: Files, find_faults: ResultCheck) -> None:
        self.hunks = list(hunks)
        self.files = files
        self.answers: dict[int, Answer] = {}
        self._find_faults = find_faults
        self._faults: dict[int, list[MergeFault]] = {}
        self._checked: dict[int, list[Replacement]] | None = None

    def views(self) -> list[HunkView]:
        """The current state of each hunk.

        The result is checked afresh after each answer, since dropping one hunk can break another.
        """
        in_use: dict[int, list[Replacement]] = {}
        held: dict[int, str] = {}
        for number in range(len(self.hunks)):
            own = self._replacements(number) or []
            clash = (n for n, its in in_use.items() if any(a.overlaps(b) for a in own for b in its))
            if (other := next(clash, None)) is not None:
                held[number] = f"It changes the same lines as hunk {other + 1}."
            elif own:
                in_use[number] = own
        for number, fault in self._broken_proposals(in_use).items():
            held[number] = f"{self.hunks[number].why} Merged, {fault.text}."
            del in_use[number]
        if in_use != self._checked:
            self._checked, self._faults = in_use, faults_by_hunk(self.files, in_use, self._find_faults)
        unplaced = [n for n in range(len(self.hunks)) if n in held or self._replacements(n) is None]
        return [self._view(number, held.get(number), unplaced) for number in range(len(self.hunks))]

    def result(self) -> dict[str, bytes | None]:
        """The files that the patch changes in the new build."""
        merged = replaced(self.files, [change for view in self.views() for change in view.replacements])
        return {path: content for path, content in merged.items() if content != self.files[path]}

    def take(self, number: int) -> None:
        view, earlier = self.views()[number], self.answers.get(number)
        faults = self._faults.get(number, []) if view.outcome is PortOutcome.CONFLICT else []
        answer = earlier if earlier and earlier.choice is Decision.EDITED else Answer(Decision.TAKEN)
        self.answers[number] = answer._replace(excused=tuple(fault.key for fault in faults))

    def take_proposals(self) -> None:
        """Accepts every open proposal that passes the checks."""
        for view in self.views():
            if view.is_open and view.outcome is PortOutcome.REVIEW:
                self.answers[view.number] = Answer(Decision.TAKEN)

    def editor_text(self, number: int) -> EditorText | None:
        """The new build's file with this one hunk in it, or its markers. None if there is no such file."""
        hunk, answer = self.hunks[number], self.answers.get(number)
        own = list(answer.replacements) if answer and answer.choice is Decision.EDITED else hunk.replacements
        worst = [placed.replacement for placed in hunk.placements if placed.outcome is hunk.outcome]
        path = next((change.path for change in worst if change), hunk.new.path if hunk.new else None)
        if path is None:
            return None
        here = [change for change in own if change.path == path]
        content = replaced(self.files, here).get(path, self.files[path]) or b""
        marked = (index for index, line in enumerate(lines_of(content)) if has_markers(line))
        start = min((change.start for change in here), default=hunk.new.line - 1 if hunk.new else 0)
        return EditorText(path, content, next(marked, start) + 1)

    def edit(self, number: int, content: bytes) -> None:
        """Records `content`, the edited `editor_text`, as the hunk's answer.

        A text that still has markers is kept, and the hunk stays open.
        """
        text = self.editor_text(number)
        assert text
        before, lines = self.files[text.path], lines_of(content)
        made = [
            Replacement(text.path, i1, i2, b"".join(lines[j1:j2]))
            for i1, i2, j1, j2 in edited_regions(before or b"", content)
        ]
        elsewhere = [change for change in self.hunks[number].replacements if change.path != text.path]
        self.answers[number] = Answer(Decision.EDITED, (*made, *filter(_is_unmarked, elsewhere)))

    def _broken_proposals(self, in_use: Mapping[int, list[Replacement]]) -> dict[int, MergeFault]:
        """The proposals that compile neither with the other hunks, nor by themselves."""

        def error(path: str, replacements: list[Replacement]) -> MergeFault | None:
            merged = replaced(self.files, [change for change in replacements if change.path == path])
            return new_syntax_error(path, self.files[path], merged[path])

        together = [change for own in in_use.values() for change in own]
        return {
            number: fault
            for number, own in in_use.items()
            if self.hunks[number].outcome is PortOutcome.REVIEW and own == self.hunks[number].replacements
            for change in own
            if error(change.path, together) and (fault := error(change.path, own))
        }

    def _replacements(self, number: int) -> list[Replacement] | None:
        """What the hunk would change in the new build, given its answer. None while it is in conflict."""
        hunk, answer = self.hunks[number], self.answers.get(number)
        if answer and answer.choice is not Decision.TAKEN:
            return list(answer.replacements) if all(map(_is_unmarked, answer.replacements)) else None
        return None if hunk.outcome is PortOutcome.CONFLICT else hunk.replacements

    def _view(self, number: int, clash: str | None, unplaced: list[int]) -> HunkView:
        hunk, answer = self.hunks[number], self.answers.get(number)
        choice, own = answer and answer.choice, self._replacements(number)
        if own is None or clash:
            why = clash or ("The conflict markers are still there." if answer else hunk.why)
            return HunkView(number, hunk, PortOutcome.CONFLICT, why, choice, True, False, ())
        faults = [
            fault
            for fault in self._faults.get(number, [])
            if not (answer and fault.key in answer.excused)
            if not any(_may_explain(self.hunks[other], fault) for other in unplaced)
        ]
        if faults:
            message = "; ".join(
                f"{fault.text.rstrip('.')} ({fault.path}:{fault.line})" for fault in faults[:3]
            )
            why = f"With this hunk, {message}."
            can_take = all(fault.name for fault in faults)
            return HunkView(number, hunk, PortOutcome.CONFLICT, why, choice, True, can_take, tuple(own))
        is_open = not answer and not hunk.outcome.is_clean
        outcome = PortOutcome.CONFLICT if answer and answer.excused else hunk.outcome
        can_take = hunk.outcome is not PortOutcome.CONFLICT
        return HunkView(number, hunk, outcome, hunk.why, choice, is_open, can_take, tuple(own))


def _is_unmarked(replacement: Replacement) -> bool:
    return not any(map(has_markers, lines_of(replacement.text or b"")))


def _may_explain(hunk: PortedHunk, fault: MergeFault) -> bool:
    """Whether the fault could be due to this hunk being still unresolved."""
    if not fault.name:
        return hunk.path == fault.path
    return fault.name.encode() in hunk.patched + hunk.old.text
