"""The state of one text of a patch, from the stacks of its files."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from patchbay._edits.edit import Files, Finding, Form
from patchbay._planning.state import conditions
from patchbay._planning.state.bound_patch import BoundPatch, BoundPatches, earlier_key
from patchbay._planning.state.part import Part
from patchbay._planning.state.peeling import Stack
from patchbay._planning.state.stack_index import StackIndex
from patchbay._planning.state.status import State, Verdict
from patchbay._target.core.hints import Hint
from patchbay._target.core.install import Install, Snapshot


def ids_of(parts: Iterable[Part]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(part.key.partition("@")[0] for part in parts))


class Judge:
    """Judges a patch when first asked, and keeps the verdict."""

    def __init__(self, subjects: BoundPatches, snapshot: Snapshot, install: Install) -> None:
        self.subjects = subjects
        self.snapshot = snapshot
        self.install = install
        self.stacks = StackIndex(subjects, snapshot)
        self._verdicts: dict[str, Verdict] = {}

    def verdict(self, key: str) -> Verdict:
        if key not in self._verdicts:
            for needed in self.subjects.with_needs([key]):
                if needed not in self._verdicts:
                    self._verdicts[needed] = self._judge(needed)
        return self._verdicts[key]

    def texts(self, patch_id: str) -> list[BoundPatch]:
        """The text that we applied, if the catalog's has changed since, and then the catalog's."""
        by_key = self.subjects.by_key
        return [by_key[key] for key in (earlier_key(patch_id), patch_id) if key in by_key]

    def on_disk(self, patch_id: str) -> BoundPatch:
        """The text of a patch that the files hold, or else the catalog's."""
        texts = self.texts(patch_id)
        return texts[0] if self.verdict(texts[0].key).state is State.PATCHED else texts[-1]

    def echoes(self, patch_id: str, others: Collection[str]) -> bool:
        """Whether a patch reads as on only because these others make its change, as a mod and its twin do."""
        key = self.on_disk(patch_id).key
        parts = [(part, stack) for part, stack in self.stacks.of(key) if part in stack.present]
        for part, stack in parts:
            theirs = [each for each in stack.present if each is not part and ids_of([each])[0] in others]
            if not theirs or not part.fits(stack.without(theirs)[0]) or stack.covering(part):
                return False
        return bool(parts) and not all(part.incidental for part, _ in parts)

    def remnants(self, key: str) -> list[Part]:
        """What is on the disk of a patch that is not whole, less what whole patches account for."""
        if self.verdict(key).state is State.PATCHED or not self.verdict(key).traces:
            return []
        left = []
        for part, stack in self.stacks.of(key):
            if part in stack.present and not part.incidental:
                whole = [other for other in stack.present if self.verdict(other.key).state is State.PATCHED]
                if part.reversals(stack.without([*stack.covering(part), *whole])[0]):
                    left.append(part)
            elif (
                part not in stack.present
                and not stack.reaches_shipped
                and any(found.partly_made for found in part.misfits(stack.base))
            ):
                left.append(part)
        return left

    def beneath(self, key: str, stack: Stack) -> Files:
        """A stack as it will be once the patch's needs are applied."""
        files = stack.top
        for need in self.subjects.with_needs([key])[:-1]:
            if self.verdict(need).state is State.PRISTINE:
                for part, other in self.stacks.of(need):
                    if other is stack and (made := part.applied(files)):
                        files = made[0]
        return files

    def _judge(self, key: str) -> Verdict:
        subject = self.subjects.by_key.get(key)
        if subject is None:
            return Verdict(State.INVALID)
        for path in subject.paths:
            if cause := self.snapshot.unreadable.get(path):
                return Verdict(State.DRIFTED, f"{path} cannot be read: {cause}", final=True)
        if reason := subject.unplaced or conditions.missing_package(subject, self.snapshot):
            return Verdict(State.INAPPLICABLE, reason)
        parts = list(self.stacks.of(key))
        present = [(part, stack) for part, stack in parts if part in stack.present]
        absent = [
            (part, stack) for part, stack in parts if part not in stack.present and part not in stack.upstream
        ]
        if present and not absent:
            covers = ids_of(cover for part, stack in present for cover in stack.covering(part))
            return Verdict(State.PATCHED, covered_by=covers, traces=True)
        if not absent:
            reason = f"{subject.paths[0]}: this release ships with the change. The patch can be dropped."
            return Verdict(State.UPSTREAM, reason)
        whole = len(absent) == len(
            [part for part, stack in parts if not part.incidental or (part, stack) in absent]
        )
        return self._judge_unapplied(
            subject, [part for part, _ in present if not part.incidental], absent, whole
        )

    def _judge_unapplied(
        self, subject: BoundPatch, present: list[Part], absent: list[tuple[Part, Stack]], whole: bool
    ) -> Verdict:
        misfits = [(part, stack, self._misfits(part, stack)) for part, stack in absent]
        findings = tuple(finding for _, _, found in misfits for finding in found)
        traces = bool(present) or any(
            finding.partly_made and not stack.reaches_shipped
            for _, stack, found in misfits
            for finding in found
        )
        if reason := conditions.shipped_otherwise(subject, self.snapshot, self.stacks, untouched=not traces):
            return Verdict(State.UPSTREAM, reason, traces=traces)
        # Where the file itself was damaged, what it lacks says nothing of the build.
        damaged = [
            path
            for part, stack in absent
            for path in part.paths
            if self.snapshot.shipped.get(path) and not stack.reaches_shipped
            if subject.journaled or not stack.top[path]
        ]
        if gone := [path for path in damaged if not self.snapshot.files[path]]:
            cause = f"it shipped, and is now {'missing' if self.snapshot.files[gone[0]] is None else 'empty'}"
            findings = (Finding(Form.NEITHER, gone[0], cause=cause),)
            return Verdict(
                State.DRIFTED,
                findings[0].describe(),
                findings,
                traces=traces,
                incomplete=not whole,
                hint=Hint("Put it back", "restore", (gone[0],)),
            )
        if not traces and not (damaged and findings) and (verdict := self._ruled_out(subject, findings)):
            return verdict
        if not findings and not whole:
            there = (
                f"{present[0].paths[0]} has the change" if present else "the release ships part of the change"
            )
            findings = (Finding(Form.NEITHER, absent[0][0].paths[0], cause=f"not patched, though {there}."),)
        taken = None if traces or subject.record else conditions.taken_tree(subject, self.snapshot)
        if taken:
            findings = (
                Finding(Form.NEITHER, taken[0], cause=f"the name is taken; it holds {taken[1]}."),
                *findings,
            )
        if not findings:
            return Verdict(State.PRISTINE)
        rivals = ids_of(rival for part, stack, found in misfits if found for rival in stack.colliding(part))
        rivals = tuple(rival for rival in rivals if rival != subject.patch.id)
        more = f" In all, {len(findings)} places differ." if len(findings) > 1 else ""
        collision = f" It collides with {', '.join(rivals)}; revert that first." if rivals else ""
        hint = None if rivals else Hint("See the difference", "diff", (subject.patch.id,))
        reason = f"{findings[0].describe()}{more}{collision}"
        final = bool(taken) or any(stack.taken_names(part) for part, stack in absent)
        return Verdict(
            State.DRIFTED, reason, findings, (), rivals, traces, incomplete=not whole, final=final, hint=hint
        )

    def _misfits(self, part: Part, stack: Stack) -> list[Finding]:
        files = self.beneath(part.key, stack)
        if taken := stack.taken_names(part):
            cause = "the name is taken by a file that shipped, which is never overwritten."
            found = [finding._replace(partly_made=False) for finding in part.misfits(files)]
            return [(found[0] if found else Finding(Form.NEITHER, taken[0]))._replace(cause=cause)]
        return part.misfits(files)

    def _ruled_out(self, subject: BoundPatch, findings: tuple[Finding, ...]) -> Verdict | None:
        reason = conditions.ruled_out_by_version(subject, self.install) or conditions.unmet_requirement(
            subject, self.snapshot, self.stacks
        )
        if reason:
            return Verdict(State.INAPPLICABLE, reason)
        for need in subject.patch.needs:
            state = self.verdict(self.on_disk(need).key if need in self.subjects.by_key else need).state
            if state is State.INVALID:
                cause = "cannot be read" if need in self.subjects.broken else "is in no catalog"
                return Verdict(
                    State.INAPPLICABLE, f"It needs {need}, which {cause}. Add it with --patches DIR."
                )
            if state in (State.INAPPLICABLE, State.DRIFTED):
                return Verdict(
                    state,
                    f"It needs {need}, which is {state.value}.",
                    hint=Hint("See why", "status", (need,)),
                )
        for finding in findings:
            if finding.form is Form.MISSING:
                reason = f"{finding.describe()} It is for another build; leave it off."
                return Verdict(State.INAPPLICABLE, reason, findings)
        return None
