"""The files and records of a plan as it is being made: patches come off it, then go on."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from patchbay._catalog.journal_record import Record
from patchbay._edits.edit import Files
from patchbay._planning.change.force import scrubbed
from patchbay._planning.change.intent import Problem
from patchbay._planning.state.bound_patch import BoundPatch
from patchbay._planning.state.part import Part
from patchbay._planning.state.peeling import Stack
from patchbay._planning.state.stack_index import only
from patchbay._planning.state.status import State
from patchbay._planning.state.survey import Survey
from patchbay._planning.state.verdicts import ids_of
from patchbay._target.core.hints import Hint
from patchbay._target.core.install import NOT_SHIPPED, digest


class Draft:
    def __init__(self, survey: Survey, force: bool, stored: Mapping[str, bytes]) -> None:
        self.files = dict(survey.snapshot.files)
        self.records: dict[str, Record | None] = {}
        self.problems: list[Problem] = []
        self.notes: list[str] = []
        self._survey = survey
        self._force = force
        self._stored = stored

    def take_off(self, ids: list[str]) -> None:
        """Reverses whatever is intact of these patches, all together, since they may lie on one another."""
        leaving: dict[Stack, list[Part]] = {}
        for subject in (text for patch_id in ids for text in self._texts_on_disk(patch_id)):
            for part, stack in self._survey.stacks.of(subject.key):
                if part in stack.present:
                    leaving.setdefault(stack, []).append(part)
        for stack, parts in leaving.items():
            files, stuck = stack.without(parts)
            self.files.update(files)
            for part in stuck:
                covers = tuple(cover for cover in ids_of(stack.covering(part)) if cover not in ids)
                self.problems.append(covered(ids_of([part])[0], covers, part.paths[0]))
            for part in parts:
                self._account_for(part, stack)
        self.records.update({patch_id: None for patch_id in ids if self._survey.texts(patch_id)[0].record})

    def scrub(self, patch_id: str) -> None:
        """After `take_off`: overwrites what is left in a drifted patch's places."""
        subject = self._survey.texts(patch_id)[0]
        for part, stack in self._survey.stacks.of(subject.key):
            if part in stack.present or stack.reaches_shipped or stack.taken_names(part):
                continue
            if files := self._scrubbed(subject, part, self._now(stack)):
                self.files.update(files)
            else:
                self.problems.append(_unforceable(patch_id, part))

    def put_on(self, patch_id: str, force: bool = False) -> bool:
        """Applies what the files lack of a patch. False, with nothing changed, if it does not fit."""
        subject = self._survey.subjects.by_key[patch_id]
        record = Record(subject.patch.definition, {}, {}, {})
        changed: dict[str, bytes | None] = {}
        for part, stack in self._survey.stacks.of(patch_id):
            before = ready = self._now(stack)
            can_be_there = not (part.incidental or part in stack.by_chance or stack.taken_names(part))
            if part in stack.upstream or (can_be_there and part.reversals(before)):
                record.memos.update(_memos(part))
                continue
            if force and not stack.taken_names(part):
                ready = self._scrubbed(subject, part, before) or before
            if stack.taken_names(part) or not (made := part.applied(ready)):
                return False
            after, remembering = made
            if ready not in remembering.reversals(after):
                cause = f"{part.paths[0]}: reverting the result would not give back the same bytes."
                self.problems.append(
                    Problem(patch_id, "could not be undone", (cause,), "Give its edit more context.")
                )
            changed.update(after)
            record.memos.update(_memos(remembering))
            record.before.update({path: digest(before[path]) for path in part.paths})
            if ready != before and stack.reaches_shipped:
                record.cleared.update({path: digest(ready[path]) for path in part.paths})
        self.files.update(changed)
        self.records[patch_id] = record
        return True

    def obstacles(self, patch_id: str) -> Problem:
        """Why `put_on` failed."""
        survey = self._survey
        misfits = [
            (part, stack)
            for part, stack in survey.stacks.of(patch_id)
            if not part.fits(self._now(stack))
            if part in stack.by_chance or not part.reversals(self._now(stack))
        ]
        rivals = [
            rival
            for part, stack in misfits
            if part.fits(stack.top)
            for rival in self._rivals_in_plan(part, stack)
        ]
        details = tuple(
            finding.describe() for part, stack in misfits for finding in part.misfits(self._now(stack))
        )
        if rivals:
            names = ", ".join(dict.fromkeys(rivals))
            return Problem(
                patch_id, f"collides with {names}", details, "Apply only one of them.", may_go_first=True
            )
        if survey.status(patch_id).outdated:
            return Problem(
                patch_id, "does not fit in its new text", details, "Its earlier text stays applied."
            )
        if self._force and misfits:
            return _unforceable(patch_id, misfits[0][0])
        return drifted(survey, patch_id, "apply", details)

    def _rivals_in_plan(self, part: Part, stack: Stack) -> list[str]:
        planned = [
            other
            for patch_id, record in self.records.items()
            if record
            for other, its_stack in self._survey.stacks.of(patch_id)
            if its_stack is stack
        ]
        alone = [other for other in planned if (made := other.applied(stack.top)) and not part.fits(made[0])]
        return list(ids_of(alone or planned))

    def _texts_on_disk(self, patch_id: str) -> list[BoundPatch]:
        applied = self._survey.on_disk(patch_id)
        whole = self._survey.verdict(applied.key).state is State.PATCHED
        return [applied] if whole else self._survey.texts(patch_id)

    def _account_for(self, part: Part, stack: Stack) -> None:
        """Checks that a reversal is known to lead to what was there before, and says so where it is not."""
        subject = self._survey.subjects.by_key[part.key]
        patch_id, record = subject.patch.id, subject.record
        for path in part.paths:
            if record and subject.journaled and record.cleared.get(path) == digest(self.files[path]):
                self.files[path] = self._stored.get(record.before[path], self.files[path])
        if subject.journaled or stack.reaches_shipped:
            return
        path = part.paths[0]
        if not self._force:
            recorded = path in self._survey.snapshot.shipped
            doubt = "other edits keep it from matching RECORD" if recorded else "no RECORD tells what shipped"
            cause = f"{path}: Patchbay did not apply it, and {doubt}."
            way = Hint("Leave it out, or see those edits", "audit")
            anyway = Hint("Take it off anyway", "revert", (patch_id,), ("--force",))
            self.problems.append(
                Problem(
                    patch_id, "may have shipped this way", (cause,), way, forceable=True, last_resort=anyway
                )
            )
        elif any(step.edit.costly for step in part.steps):
            self.notes.append(f"{path} gets equivalent code, whose layout may differ from what shipped.")

    def _scrubbed(self, subject: BoundPatch, part: Part, files: Files) -> Files | None:
        return scrubbed(part, files, self._references(subject, files))

    def _references(self, subject: BoundPatch, files: Files) -> Iterator[Files]:
        """Forms of these files from before the patch, as far as the store has them."""
        before = subject.record.before if subject.record and subject.journaled else {}
        for digests in (self._survey.snapshot.shipped, before):
            wanted = {path: digests.get(path) for path in files}
            if all(name == NOT_SHIPPED or name in self._stored for name in wanted.values()):
                yield {path: self._stored.get(name or "") for path, name in wanted.items()}

    def _now(self, stack: Stack) -> Files:
        return only(self.files, stack.top)


def _memos(part: Part) -> dict[str, str]:
    return {step.slot: step.memo for step in part.steps if step.memo is not None}


def covered(patch_id: str, covers: tuple[str, ...], path: str) -> Problem:
    names = ", ".join(covers) or "another patch"
    cause = f"{path}: {names} rests on its lines."
    way = Hint("Take them off together", "revert", (*covers, patch_id))
    return Problem(patch_id, f"is covered by {names}", (cause,), way, blockers=covers)


def drifted(survey: Survey, patch_id: str, verb: str, details: tuple[str, ...] = ()) -> Problem:
    verdict = survey.verdict(patch_id)
    details = tuple(finding.describe() for finding in verdict.findings) or details or (verdict.reason or "",)
    if verdict.collides_with and verb == "apply":
        rivals = verdict.collides_with
        way = Hint("Take that off first", "revert", rivals)
        return Problem(patch_id, f"collides with {', '.join(rivals)}", details, way, blockers=rivals)
    way = Hint("See the difference", "diff", (patch_id,))
    overwrite = (
        None if verdict.final else Hint("Overwrite it (you can undo that)", verb, (patch_id,), ("--force",))
    )
    return Problem(patch_id, "is drifted", details, way, forceable=not verdict.final, last_resort=overwrite)


def _unforceable(patch_id: str, part: Part) -> Problem:
    path = part.paths[0]
    cause = f"{path} has changed too much to tell where the patch's place is."
    way = Hint("Put the original file back", "restore", (path,))
    return Problem(patch_id, "cannot be forced", (cause,), way)
