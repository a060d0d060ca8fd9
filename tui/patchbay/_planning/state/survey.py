"""Every patch's status in one environment: its state, and what the journal adds to that."""

from __future__ import annotations

from patchbay._edits.edit import Files
from patchbay._planning.state.bound_patch import BoundPatches
from patchbay._planning.state.status import Lost, PatchStatus, State
from patchbay._planning.state.verdicts import Judge
from patchbay._target.core.hints import Hint
from patchbay._target.core.install import Install, Snapshot


class Survey(Judge):
    def __init__(self, subjects: BoundPatches, snapshot: Snapshot, install: Install) -> None:
        super().__init__(subjects, snapshot, install)
        self.ids = sorted({*(subject.patch.id for subject in subjects.by_key.values()), *subjects.broken})
        self._statuses: dict[str, PatchStatus] = {}

    def status(self, patch_id: str) -> PatchStatus:
        if patch_id not in self._statuses:
            self._statuses[patch_id] = self._status(patch_id)
        return self._statuses[patch_id]

    def _status(self, patch_id: str) -> PatchStatus:
        shadows = tuple(self.subjects.shadowed.get(patch_id, ()))
        if broken := self.subjects.broken.get(patch_id):
            return PatchStatus(
                patch_id, State.INVALID, broken.error, source=broken.source, shadows=shadows, hint=broken.hint
            )
        subject, applied = self.subjects.by_key[patch_id], self.on_disk(patch_id)
        verdict = self.verdict(applied.key)
        outdated = applied is not subject and self._effect(applied.key) != self._effect(patch_id)
        if outdated:
            reason, hint = "An earlier text of it is applied.", Hint("Swap in today's", "apply", (patch_id,))
            verdict = verdict._replace(state=State.DRIFTED, reason=reason, hint=hint)
        lost = None if outdated or verdict.state is State.PATCHED else self._lost(patch_id)
        if lost and lost.fits and verdict.state is State.DRIFTED:
            reason = "Only part of it is left."
            verdict = verdict._replace(reason=reason, hint=None)
        return PatchStatus(
            id=patch_id,
            state=verdict.state,
            reason=verdict.reason,
            title=subject.patch.title,
            about=subject.patch.about,
            files=tuple(subject.paths),
            source=subject.patch.source,
            needs=subject.patch.needs,
            covered_by=verdict.covered_by,
            collides_with=verdict.collides_with,
            outdated=outdated,
            lost=lost,
            shadows=shadows,
            notes=subject.notes,
            hint=verdict.hint,
        )

    def _effect(self, key: str) -> list[Files] | None:
        """The files without this text, to tell a reworded patch from a changed one."""
        if self.verdict(key).state is not State.PATCHED:
            return None
        return [stack.without([*stack.covering(part), part])[0] for part, stack in self.stacks.of(key)]

    def _lost(self, patch_id: str) -> Lost | None:
        applied = self.texts(patch_id)[0]
        if applied.remembered is None:
            return None
        parts = list(self.stacks.of(applied.key))
        remains = [part for part, stack in parts if part in stack.present]
        if applied.journaled:
            # The same build again: pip rewrote what it ships, and left what the patch added.
            edited = [(part, stack) for part, stack in parts if not part.created]
            as_shipped = all(stack.reaches_shipped and part not in stack.present for part, stack in edited)
            if not as_shipped or (remains and not edited):
                return None
            if any(part not in stack.present and not stack.reaches_shipped for part, stack in parts):
                return None
        state = self.verdict(patch_id).state
        fits = state is State.PRISTINE or (
            state is State.DRIFTED
            and bool(remains)
            and all(part in stack.present or part.fits(stack.top) for part, stack in self.stacks.of(patch_id))
        )
        left_behind = tuple(path for part in remains for path in part.created or part.paths)
        return Lost(applied.remembered.vllm_version, left_behind, fits)
