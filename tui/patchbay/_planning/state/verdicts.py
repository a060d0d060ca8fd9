"""Decides the state of one version of a patch, from the stacks of its files."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

from patchbay._edits.edit import MATCHES_NEITHER, EditState, Finding
from patchbay._planning.execute_bits import state_with_bits
from patchbay._planning.state import status
from patchbay._planning.state.bound_patch import BoundPatch, BoundPatches, earlier_key
from patchbay._planning.state.layers import UNEXPLAINED, Layers
from patchbay._planning.state.part import Part, id_of
from patchbay._planning.state.placing import Blocked, place, with_part
from patchbay._planning.state.stack import Stack
from patchbay._planning.state.stack_index import StackIndex
from patchbay._planning.state.status import State, Verdict, why_idle
from patchbay._target.core.errors import Hint, option_hint
from patchbay._target.core.hunks import lines_of
from patchbay._target.core.install import Install, Snapshot
from patchbay._target.core.line_diff import Region, edited_regions
from patchbay._target.core.text import count

_UNSURE = (
    "its place is unsure: the file has edits that no patch explains, and they may have moved or hidden it."
)


def unsure_finding(part: Part, is_there: bool) -> Finding:
    return Finding(EditState.NEITHER, part.paths[0], cause=_UNSURE, partly_made=is_there)


def findings_of(layers: Layers, part: Part, blocked: Blocked) -> list[Finding]:
    """Returns the reasons why a blocked part cannot be applied. Never empty."""
    if blocked.unsure:
        return [unsure_finding(part, is_there=False)]
    if blocked.twin:
        return [blocked.twin]
    is_alone = part.by_text and not blocked.rivals - {UNEXPLAINED}
    names = layers.written_for(part) | {UNEXPLAINED} if is_alone else layers.everything
    if found := part.misfits(layers.files(names)):
        return found
    if UNEXPLAINED in blocked.rivals:
        cause = "its place holds edits that no patch explains."
    elif blocked.rivals:
        cause = "another patch changes the same lines, or adds lines at the same place."
    else:
        cause = MATCHES_NEITHER
    return [Finding(EditState.NEITHER, part.paths[0], cause=cause)]


def rivals_of(layers: Layers, part: Part, blocked: Blocked) -> list[str]:
    """The ids of the patches that must be reverted first. Empty if that would not help."""
    keys = [key for key in layers.by_key if key in blocked.rivals]
    home = layers.written_for(part)
    others = [key for key in layers.by_key if key not in home]
    if others and blocked == Blocked() and part.fits(layers.files(home | {UNEXPLAINED})):
        without = {key: layers.everything - {key, *layers.resting_on(key)} for key in others}
        enough = [key for key in others if part.fits(layers.files(without[key]))]
        keys = enough[-1:] or others
    above = [name for key in keys for name in (*layers.resting_on(key), key)]
    return [patch_id for patch_id in dict.fromkeys(map(id_of, above)) if patch_id != part.id]


FIND_ORIGINAL = Hint("The original file settles it; find that", "audit", flags=("--fetch",))


def ids_of(parts: Iterable[Part]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(part.id for part in parts))


class _Obstacle(NamedTuple):
    """Why one part cannot be applied."""

    findings: list[Finding]
    rivals: list[str]
    in_release: bool  # it would not fit a fresh install either
    unsure: bool = False  # the original file would settle it


class Judge:
    """Judges a patch when first asked, and keeps the verdict."""

    def __init__(self, subjects: BoundPatches, snapshot: Snapshot, install: Install) -> None:
        self.subjects = subjects
        self.snapshot = snapshot
        self.install = install
        self.stacks = StackIndex(subjects, snapshot)
        self._verdicts: dict[str, Verdict] = {}
        self._beneath: dict[tuple[Stack, tuple[str, ...]], Layers] = {}

    def verdict(self, key: str) -> Verdict:
        if key not in self._verdicts:
            for needed in self.subjects.with_needs([key]):
                if needed not in self._verdicts:
                    self._verdicts[needed] = self._with_bits(needed, self._judge(needed))
        return self._verdicts[key]

    def texts(self, patch_id: str) -> list[BoundPatch]:
        """A patch's versions: the one that we applied, if the catalog's has changed, and the catalog's."""
        by_key = self.subjects.by_key
        return [by_key[key] for key in (earlier_key(patch_id), patch_id) if key in by_key]

    def on_disk(self, patch_id: str) -> BoundPatch:
        """The version of a patch that the files hold, or else the catalog's."""
        texts = self.texts(patch_id)
        return texts[0] if self.verdict(texts[0].key).state is State.PATCHED else texts[-1]

    def echoes(self, patch_id: str, others: Collection[str]) -> bool:
        """Whether a patch reads as on only because these other patches make the same change."""
        key = self.on_disk(patch_id).key
        parts = [(part, stack) for part, stack in self.stacks.of(key) if part in stack.present]
        for part, stack in parts:
            theirs = [other for other in stack.present if other is not part and other.id in others]
            theirs = [other for other in theirs if self.verdict(other.key).state is State.PATCHED]
            if theirs and stack.reaches_shipped and stack.layers.by_key.keys() <= {p.key for p in theirs}:
                continue  # The file holds nothing but their changes.
            if not theirs or not part.fits(stack.without(theirs)[0]) or stack.covering(part):
                return False
        return bool(parts) and not all(part.incidental for part, _ in parts)

    def remnants(self, key: str) -> list[Part]:
        """The parts of a half-applied patch that are on the disk, and that no applied patch explains."""
        if self.verdict(key).state is State.PATCHED or not self.verdict(key).traces:
            return []
        left = []
        for part, stack in self.stacks.of(key):
            if part in stack.present and not part.incidental:
                whole = [other for other in stack.present if self.verdict(other.key).state is State.PATCHED]
                if stack.is_recorded(part) or part.reversals(
                    stack.without([*stack.covering(part), *whole])[0]
                ):
                    left.append(part)
            elif (
                part not in stack.present
                and not stack.reaches_shipped
                and any(found.partly_made for found in self._obstacle(part, stack).findings)
            ):
                left.append(part)
        return left

    def beneath(self, key: str, stack: Stack) -> Layers:
        """A file's layers as they will be once the patch's needs are applied."""
        if not self.subjects.needs_of(key):
            return stack.layers
        needs = tuple(
            need
            for need in self.subjects.with_needs([key])[:-1]
            if need in stack.parts and need not in stack.layers.by_key
            if self.verdict(need).state is State.PRISTINE
        )
        done = len(needs)
        while done and (stack, needs[:done]) not in self._beneath:
            done -= 1
        layers = self._beneath[stack, needs[:done]] if done else stack.layers
        for size, need in enumerate(needs[done:], done + 1):
            layers = self._beneath[stack, needs[:size]] = with_part(layers, stack.parts[need])
        return layers

    def _with_bits(self, key: str, verdict: Verdict) -> Verdict:
        subject = self.subjects.by_key.get(key)
        if subject is None or not subject.bits.on or verdict.state not in (State.UPSTREAM, State.PRISTINE):
            return verdict
        state = verdict.state if subject.edits else None
        found = state_with_bits(state, subject.bits, self.snapshot, subject.journaled)
        if found and found[0] is State.PRISTINE:
            return self._ruled_out(subject, ()) or Verdict(*found)
        return Verdict(*found) if found else verdict

    def _judge(self, key: str) -> Verdict:
        subject = self.subjects.by_key.get(key)
        if subject is None:
            return Verdict(State.INVALID)
        for path in subject.paths:
            if cause := self.snapshot.unreadable.get(path):
                return Verdict(State.DRIFTED, f"{path} cannot be read: {cause}", final=True)
        if reason := subject.unplaced or status.missing_package(subject, self.snapshot):
            return Verdict(State.INAPPLICABLE, reason)
        parts = list(self.stacks.of(key))
        # Where it holds of untouched files, there is no need to parse them in search of the edits.
        if all(stack.top == stack.original and not stack.layers.by_key for _, stack in parts) and (
            reason := status.shipped_otherwise(subject, self.snapshot, self.stacks, untouched=True)
        ):
            return Verdict(State.UPSTREAM, reason)
        present = [(part, stack) for part, stack in parts if part in stack.present]
        absent = [
            (part, stack) for part, stack in parts if part not in stack.present and part not in stack.upstream
        ]
        if all(part.incidental and part.key not in stack.layers.by_key for part, stack in present):
            # Imports that other patches bring would leave with them, so it needs copies of its own.
            present, absent = [], [*absent, *present]
        if present and not absent:
            covers = ids_of(cover for part, stack in present for cover in stack.covering(part))
            return Verdict(State.PATCHED, covered_by=covers, traces=True)
        if not absent:
            reason = f"{subject.paths[0]}: this release ships with the change. The patch can be dropped."
            return Verdict(State.UPSTREAM, reason)
        return self._judge_unapplied(subject, [part for part, _ in present if not part.incidental], absent)

    def _judge_unapplied(
        self, subject: BoundPatch, present: list[Part], absent: list[tuple[Part, Stack]]
    ) -> Verdict:
        obstacles = [self._obstacle(part, stack) for part, stack in absent]
        findings = tuple(finding for obstacle in obstacles for finding in obstacle.findings)
        traces = bool(present) or any(
            finding.partly_made and not stack.reaches_shipped
            for (_, stack), obstacle in zip(absent, obstacles)
            for finding in obstacle.findings
        )
        if reason := status.shipped_otherwise(subject, self.snapshot, self.stacks, untouched=not traces):
            return Verdict(State.UPSTREAM, reason, traces=traces)
        # A damaged file says nothing about whether the patch is for this build.
        damaged = [
            path
            for part, stack in absent
            for path in part.paths
            if self.snapshot.shipped.get(path) and not stack.reaches_shipped
            if subject.journaled or not stack.top[path]
        ]
        if gone := [path for path in damaged if not self.snapshot.files[path]]:
            cause = f"it shipped, and is now {'missing' if self.snapshot.files[gone[0]] is None else 'empty'}"
            findings = (Finding(EditState.NEITHER, gone[0], cause=cause),)
            return Verdict(
                State.DRIFTED,
                findings[0].describe(),
                findings,
                traces=traces,
                incomplete=bool(present),
                hint=Hint("Put it back", "restore", (gone[0],)),
            )
        if not traces and not (damaged and findings) and (verdict := self._ruled_out(subject, findings)):
            return verdict
        if present and not findings:
            cause = f"not patched, though {present[0].paths[0]} has the change."
            findings = (Finding(EditState.NEITHER, absent[0][0].paths[0], cause=cause),)
        taken = None if traces or subject.record else status.taken_tree(subject, self.snapshot)
        if taken:
            findings = (
                Finding(EditState.NEITHER, taken[0], cause=f"the name is taken; it holds {taken[1]}."),
                *findings,
            )
        if not findings:
            return Verdict(State.PRISTINE)
        rivals = tuple(dict.fromkeys(rival for obstacle in obstacles for rival in obstacle.rivals))
        final = bool(taken) or any(stack.taken_names(part) for part, stack in absent)
        needs_port = not (traces or taken or rivals) and any(obstacle.in_release for obstacle in obstacles)
        hint = FIND_ORIGINAL if any(obstacle.unsure for obstacle in obstacles) else None
        verdict = Verdict(
            State.DRIFTED, None, findings, (), rivals, traces, bool(present), final, hint, needs_port
        )
        return _with_reason(verdict, subject)

    def _obstacle(self, part: Part, stack: Stack) -> _Obstacle:
        if taken := stack.taken_names(part):
            cause = "the name is taken by a file that shipped, which is never overwritten."
            found = [finding._replace(partly_made=False) for finding in part.misfits(stack.top)]
            first = found[0] if found else Finding(EditState.NEITHER, taken[0])
            return _Obstacle([first._replace(cause=cause)], [], in_release=False)
        if part in stack.unsure:
            return _Obstacle(
                [unsure_finding(part, is_there=True)], [], in_release=False, unsure=stack.layers.doubtful
            )
        layers = self.beneath(part.key, stack)
        trial = stack.trial(part) if layers is stack.layers else place(layers, part, trial=True)
        if not isinstance(trial, Blocked):
            return _Obstacle([], [], in_release=False)
        in_release = layers.shipped and not trial.rivals
        if in_release and not stack.reaches_shipped:
            in_release = isinstance(place(layers.only(layers.written_for(part)), part, trial=True), Blocked)
        return _Obstacle(
            findings_of(layers, part, trial), rivals_of(layers, part, trial), in_release, trial.unsure
        )

    def _ruled_out(self, subject: BoundPatch, findings: tuple[Finding, ...]) -> Verdict | None:
        reason = status.ruled_out_by_version(subject, self.install) or status.unmet_requirement(
            subject, self.snapshot, self.stacks
        )
        if reason := reason or why_idle(subject, self.snapshot, self.install, is_on=False):
            return Verdict(State.INAPPLICABLE, reason)
        for need in subject.patch.needs:
            theirs = self.verdict(self.on_disk(need).key if need in self.subjects.by_key else need)
            state = theirs.state
            if state is State.INVALID:
                cause, way = "is not among your patches", option_hint("Add it", "--patches", "DIR")
                if need in self.subjects.broken:
                    cause, way = "cannot be read", Hint("See why", "status", (need,))
                return Verdict(State.INAPPLICABLE, f"It needs {need}, which {cause}.", hint=way)
            if state in (State.INAPPLICABLE, State.DRIFTED):
                return Verdict(
                    state,
                    f"It needs {need}, which is {state.value}.",
                    hint=Hint("See why", "status", (need,)),
                    needs_port=theirs.needs_port,
                )
        for finding in findings:
            if finding.form is EditState.MISSING:
                reason = f"{finding.describe()} It is for another build; leave it off."
                return Verdict(State.INAPPLICABLE, reason, findings)
        return None


def _with_reason(drift: Verdict, subject: BoundPatch) -> Verdict:
    findings, patch_id = drift.findings, subject.patch.id
    reason = findings[0].describe() + (
        f" In all, {len(findings)} places differ." if len(findings) > 1 else ""
    )
    if drift.collides_with:
        return drift._replace(
            reason=f"{reason} It collides with {', '.join(drift.collides_with)}; revert that first."
        )
    if not drift.needs_port:
        return drift._replace(
            reason=reason, hint=drift.hint or Hint("See the difference", "diff", (patch_id,))
        )
    return drift._replace(reason=f"{tally(subject, findings)} {reason}", hint=port_hint(patch_id))


def tally(subject: BoundPatch, misfits: Iterable[Finding]) -> str:
    total = sum(len(edit.hunks) or 1 for edit in subject.edits)
    fitting = max(0, total - sum(finding.hunks for finding in misfits))
    noun = "hunk" if any(edit.hunks for edit in subject.edits) else "edit"
    return f"Needs a port: {fitting} of {count(total, noun)} {'fits' if total == 1 else 'fit'}."


def port_hint(patch_id: str) -> Hint:
    return Hint("Carry it to this build", "port", (patch_id,))


# Finds an applied patch whose change is not in the files exactly once: it was erased, or made twice.


def erased_files(judge: Judge, patch_id: str) -> dict[str, list[str]]:
    """The files where later patches put back all that this one changed, each with those patches."""
    return {
        part.paths[-1]: [id_of(key) for key in stack.layers.resting_on(part.key)]
        for part, stack in judge.stacks.of(judge.on_disk(patch_id).key)
        if stack.layers.resting_on(part.key) and _is_erased(part, stack)
    }


def why_erased(judge: Judge, patch_id: str) -> str | None:
    """Says which patches erased this one. None while any of its change is left."""
    erased = erased_files(judge, patch_id)
    parts = judge.stacks.of(judge.on_disk(patch_id).key)
    if not erased or any(part.paths[-1] not in erased for part, stack in parts if part in stack.present):
        return None
    later = dict.fromkeys(other for others in erased.values() for other in others)
    return f"{', '.join(later)} went on later, and took back all of its change to {', '.join(erased)}."


def _is_erased(part: Part, stack: Stack) -> bool:
    layers = stack.layers
    with_it = layers.down_from([part.key])
    before, after = layers.files(with_it - {part.key}), layers.files(with_it)
    return before != after and all(
        _is_undone(before[path], after[path], stack.top[path])
        for path in before
        if before[path] != after[path]
    )


def _is_undone(before: bytes | None, after: bytes | None, now: bytes | None) -> bool:
    """Whether `now` is as `before` wherever `after` differs, and has none of the new lines elsewhere."""
    if before is None or after is None or now is None:
        return now == before
    old = Counter(lines_of(before))
    if any(line.strip() for line in (Counter(lines_of(after)) - old) & (Counter(lines_of(now)) - old)):
        return False
    changed = edited_regions(before, now)
    return not any(_meets(own, other) for own in edited_regions(before, after) for other in changed)


def _meets(own: Region, other: Region) -> bool:
    """Whether two changes of one file share a line. An insertion also meets a change that it borders on."""
    start, end = own[:2]
    if start == end:
        return other[0] <= start <= other[1]
    return start < other[1] and other[0] < end


def doubled_files(judge: Judge, patch_id: str) -> list[str]:
    """The files that hold a second copy of lines which this patch adds, as after running its script twice."""
    return [
        part.paths[-1]
        for part, stack in judge.stacks.of(judge.on_disk(patch_id).key)
        if part.key in stack.layers.by_key and not stack.reaches_shipped and _is_doubled(part, stack)
    ]


def _is_doubled(part: Part, stack: Stack) -> bool:
    if stack.original and part.reversals(stack.base) and not part.reversals(stack.original):
        return True
    path = part.paths[-1]
    now, original = b"\n" + (stack.top[path] or b""), b"\n" + ((stack.original or {}).get(path) or b"")
    runs = [b""]
    for _, text, added_by, _ in stack.layers.weaves[path].view(stack.layers.everything):
        if added_by == part.key:
            runs[-1] += text
        elif runs[-1]:
            runs.append(b"")
    twice = [b"\n" + run * 2 for run in runs if run.strip()]
    return any(now.count(text) > original.count(text) for text in twice)
