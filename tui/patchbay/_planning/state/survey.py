"""Every patch's status in one environment: its state, and what the journal adds to that."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

from patchbay._edits.edit import Files
from patchbay._planning.execute_bits import wrong_bits
from patchbay._planning.state.bound_patch import BoundPatch, BoundPatches, bottom_first
from patchbay._planning.state.idle_hooks import why_idle
from patchbay._planning.state.part import Part
from patchbay._planning.state.status import PatchStatus, State, Verdict, Wiped
from patchbay._planning.state.verdicts import Judge, port_hint, tally
from patchbay._target.core.digests import NOT_SHIPPED
from patchbay._target.core.hints import Hint, Message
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

    def in_order(self, ids: Iterable[str]) -> list[str]:
        """These, with all that they need or lie on, bottom first. What we applied keeps the order it had."""

        def applied_at(patch_id: str) -> tuple[bool, int]:
            applied = self.texts(patch_id)[0] if patch_id in self.subjects.by_key else None
            return (False, applied.position) if applied and applied.position else (True, 0)

        return bottom_first(sorted(ids, key=applied_at), self.rests_on)

    def rests_on(self, patch_id: str) -> tuple[str, ...]:
        """What a patch needs, and what it lies on without saying so, or lay on before it was wiped."""
        if patch_id not in self.subjects.by_key:
            return ()
        found = [
            lower.id
            for part, stack in self.stacks.of(self.on_disk(patch_id).key)
            if part.key in stack.layers.by_key
            for key in sorted(stack.layers.by_key[part.key].rests_on)
            if (lower := stack.parts.get(key))
        ]
        wiped = self._going_back.get(patch_id, ())
        return tuple(dict.fromkeys([*self.subjects.needs_of(patch_id), *found, *wiped]))

    def was_edited(self, patch_id: str) -> bool:
        """Whether we applied it to this build, and someone has changed its lines since."""
        texts = self.texts(patch_id)
        if not texts or not texts[0].journaled or self._is_wiped(patch_id):
            return False
        if any(self.verdict(text.key).state is State.PATCHED for text in texts):
            return False
        verdict = self.verdict(texts[0].key)
        is_lacking = any(not self.snapshot.files.get(each.path) for each in verdict.findings)
        return verdict.state is State.DRIFTED and not verdict.final and not is_lacking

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
            reason, hint = (
                "An earlier version of it is applied.",
                Hint("Replace it by the current one", "apply", (patch_id,)),
            )
            verdict = verdict._replace(state=State.DRIFTED, reason=reason, hint=hint)
        idle = (
            why_idle(applied, self.snapshot, self.install, is_on=True)
            if verdict.state is State.PATCHED
            else None
        )
        if idle:
            verdict = verdict._replace(
                state=State.DRIFTED, reason=idle, hint=Hint("Take it off", "revert", (patch_id,))
            )
        wrong_mode = self._wrong_mode(applied) if verdict.state is State.PATCHED else None
        if wrong_mode:
            verdict = verdict._replace(
                state=State.DRIFTED, reason=wrong_mode, hint=Hint("Set it again", "apply", (patch_id,))
            )
        lost = self._lost(patch_id) if self._is_wiped(patch_id) else None
        needs = subject.patch.needs
        notes: list[Message] = list(subject.notes)
        if lost and lost.edited:
            reason = f"{', '.join(lost.edited)} was left behind, with edits that are in no patch."
            lead = "Move that out of the package to keep the edits, then go on"
            verdict = Verdict(State.DRIFTED, reason, hint=Hint(lead, "apply", flags=("--wiped",)))
        elif lost and lost.fits and verdict.state is not State.PRISTINE:
            needs = self.rests_on(patch_id)
            left = verdict._replace(
                state=State.DRIFTED, reason="Only part of it is left.", hint=None, needs_port=False
            )
            verdict = left if lost.left_behind else Verdict(State.PRISTINE)
        elif lost and self._is_only_left_behind(subject, verdict):
            reason = f"{tally(subject, verdict.findings)} {verdict.reason}"
            verdict = verdict._replace(reason=reason, hint=port_hint(patch_id), needs_port=True)
        elif not lost and self.was_edited(patch_id):
            if verdict.needs_port and verdict.findings:  # It lies on a patch, which the edit hides too.
                reason, hint = verdict.findings[0].describe(), Hint("See the difference", "diff", (patch_id,))
                verdict = verdict._replace(reason=reason, hint=hint, needs_port=False)
            lead = "It was edited after it went on. Keep those edits in it"
            notes.append(Hint(lead, "capture", flags=("--into", patch_id)))
        elif verdict.needs_port and (lower := self._undeclared.get(patch_id)):
            ids = bottom_first([patch_id], lambda each: self._undeclared.get(each, ()))
            reason = f"It fits only on top of {', '.join(lower)}, which it does not name in `needs`."
            verdict = Verdict(State.DRIFTED, reason, hint=Hint("Apply them together", "apply", tuple(ids)))
        return PatchStatus(
            id=patch_id,
            state=verdict.state,
            reason=verdict.reason,
            title=subject.patch.title,
            about=subject.patch.about,
            files=tuple(subject.paths),
            source=subject.patch.source,
            needs=needs,
            covered_by=verdict.covered_by,
            collides_with=verdict.collides_with,
            outdated=outdated,
            lost=lost,
            shadows=shadows,
            notes=(*notes, *(self._doubts(applied) if verdict.state is State.PATCHED else ())),
            hint=verdict.hint,
            needs_port=verdict.needs_port,
            misfits=tuple(finding.describe() for finding in verdict.findings),
            idle=bool(idle),
            wrong_mode=bool(wrong_mode),
        )

    def _is_only_left_behind(self, subject: BoundPatch, verdict: Verdict) -> bool:
        """Whether the files that an upgrade left are all that makes a drifted patch look edited."""
        if verdict.state is not State.DRIFTED or not verdict.traces or verdict.collides_with:
            return False
        parts = self.stacks.of(subject.key)
        return bool(verdict.findings) and all(part.created or stack.reaches_shipped for part, stack in parts)

    def _wrong_mode(self, applied: BoundPatch) -> str | None:
        """Says which execute bit is not as the patch left it.

        None if all are, or a later patch changed it.
        """

        def written_at(text: BoundPatch) -> int:
            return text.remembered.number if text.remembered else 0

        for path, reason in wrong_bits(applied.bits, self.snapshot).items():
            later = (
                other
                for other in self.subjects.by_key.values()
                if other.patch.id != applied.patch.id
                and other.bits.on.get(path) not in (None, applied.bits.on[path])
                and written_at(other) >= written_at(applied)
            )
            if not any(self.verdict(other.key).state is State.PATCHED for other in later):
                return reason
        return None

    def _effect(self, key: str) -> list[Files] | None:
        """The patch's files with this version taken off; None unless it is applied.

        Comparing two of these tells a reworded patch from a changed one.
        """
        if self.verdict(key).state is not State.PATCHED:
            return None
        return [stack.without([*stack.covering(part), part])[0] for part, stack in self.stacks.of(key)]

    def _doubts(self, applied: BoundPatch) -> list[str]:
        unproved = [part.paths[0] for part, stack in self.stacks.of(applied.key) if stack.layers.doubtful]
        if not unproved or applied.journaled:
            return []
        return [
            f"Patchbay did not apply it, and {unproved[0]} has edits that no patch explains, "
            "so it is unsure whether the change shipped with this release."
        ]

    def _is_wiped(self, patch_id: str) -> bool:
        """Whether we applied it, and a reinstall or upgrade took it away."""
        applied = self.texts(patch_id)[0]
        if applied.remembered is None:
            return False
        if any(self.verdict(text.key).state is State.PATCHED for text in self.texts(patch_id)):
            return False
        if not applied.journaled:
            return True
        # The same build again: pip rewrote what it ships, and left what the patch added.
        parts = list(self.stacks.of(applied.key))
        there = [part for part, stack in parts if part in stack.present]
        there += self._edited_additions(applied)
        if there and (all(part.created for part, _ in parts) or not all(part.created for part in there)):
            return False
        return all(stack.reaches_shipped for part, stack in parts if part not in there)

    def _edited_additions(self, applied: BoundPatch) -> list[Part]:
        """The parts that add a file which is there, did not ship, and holds what no patch explains."""
        return [
            part
            for part, stack in self.stacks.of(applied.key)
            if part.created and part not in stack.present and not stack.reaches_shipped
            if all(
                self.snapshot.shipped.get(path) == NOT_SHIPPED and stack.top[path] for path in part.created
            )
        ]

    @cached_property
    def _going_back(self) -> dict[str, tuple[str, ...]]:
        """The wiped patches that fit, alone or on one another, each with those that it would lie on."""
        from patchbay._planning.state.joint_trial import try_together

        wiped = [
            text
            for text in self.subjects.by_key.values()
            if text.remembered and self._is_wiped(text.patch.id)
        ]
        wiped.sort(key=lambda text: (text.remembered.number if text.remembered else 0, text.position))
        return try_together(self, [text.patch.id for text in wiped])

    @cached_property
    def _undeclared(self) -> dict[str, tuple[str, ...]]:
        from patchbay._planning.state.joint_trial import undeclared_stacks

        return undeclared_stacks(self)

    def _lost(self, patch_id: str) -> Wiped:
        applied = self.texts(patch_id)[0]
        remains = [part for part, stack in self.stacks.of(applied.key) if part in stack.present]
        left_behind = tuple(path for part in remains for path in part.created or part.paths)
        version = applied.remembered.vllm_version if applied.remembered else None
        edited = tuple(path for part in self._edited_additions(applied) for path in part.created)
        return Wiped(version, left_behind, patch_id in self._going_back, edited)
