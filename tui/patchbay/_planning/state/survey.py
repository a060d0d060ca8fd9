"""Every patch's status in one environment: its state, and what the journal adds to that."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property

from patchbay._catalog.journal_record import shareable_patch
from patchbay._edits.edit import Files
from patchbay._planning.execute_bits import wrong_bits
from patchbay._planning.state.bound_patch import BoundPatch, BoundPatches, bottom_first, earlier_key
from patchbay._planning.state.layers import Layers
from patchbay._planning.state.part import Part, id_of
from patchbay._planning.state.placing import PlacedPart, is_undone, place
from patchbay._planning.state.stack import Stack
from patchbay._planning.state.status import PatchStatus, State, Verdict, Wiped, why_idle
from patchbay._planning.state.verdicts import Judge, port_hint, tally
from patchbay._target.core.errors import Hint, Message
from patchbay._target.core.install import NOT_SHIPPED, Install, Snapshot

_ROUNDS_FOR_STATUS = 4


def try_together(judge: Judge, ids: Sequence[str], rounds: int | None = None) -> dict[str, tuple[str, ...]]:
    """Those of `ids` that can be applied together, in a working order, with the dependencies of each."""
    alone = [key for key in ids if judge.verdict(key).state is State.PRISTINE]
    may_fit = [key for key in ids if _may_fit_on_others(judge, key)]
    # An upstream patch is applied again only if an earlier patch in the series removes its change.
    shipped = {key for key in ids if judge.verdict(key).state is State.UPSTREAM}
    may_fit += shipped
    sharing = Counter(stack for key in alone + may_fit for _, stack in judge.stacks.of(key))
    # Only these files are really patched, in memory, which spares most trials the loading of LibCST.
    layers = {
        stack: stack.layers for key in may_fit for _, stack in judge.stacks.of(key) if sharing[stack] > 1
    }
    fitting: dict[str, tuple[str, ...]] = {}
    candidates = {*alone, *may_fit}
    waiting = [key for key in ids if key in candidates]
    for _ in range(rounds or len(waiting)):
        for patch_id in waiting:
            if (lower := _place_all(judge, patch_id, layers, fitting)) is not None:
                fitting[patch_id] = lower
        left = [key for key in waiting if key not in fitting and key not in shipped]
        if len(left) == len(waiting):
            break
        waiting = left[::-1]  # A series whose ids sort backwards then takes two rounds.
    return {**fitting, **{key: () for key in alone if key not in fitting}}


def undeclared_stacks(judge: Judge) -> dict[str, tuple[str, ...]]:
    """Maps each unapplied diff that can be applied to the other diffs that it directly depends on, if any."""
    by_key = judge.subjects.by_key
    diffs = [
        key
        for key, subject in by_key.items()
        if key == subject.patch.id and all(edit.hunks or edit.creates for edit in subject.edits)
    ]
    known: dict[Stack, set[bytes]] = {}

    def has_its_lines(part: Part, stack: Stack) -> bool:
        """Whether each line that the part expects is in the file, or added by a patch. A quick filter."""
        if stack not in known:
            hunks = (hunk for other in stack.parts.values() for hunk in other.hunks)
            known[stack] = {
                line for hunk in hunks for line in set(hunk.new.splitlines()) - set(hunk.old.splitlines())
            }
            known[stack].update(
                line for content in stack.top.values() for line in (content or b"").splitlines()
            )
        return all(known[stack].issuperset(hunk.old.splitlines()) for hunk in part.hunks)

    ids = [
        key
        for key in diffs
        if judge.verdict(key).state is State.PRISTINE
        or (judge.verdict(key).needs_port and all(has_its_lines(*pair) for pair in judge.stacks.of(key)))
    ]
    return try_together(judge, ids, _ROUNDS_FOR_STATUS)


def _may_fit_on_others(judge: Judge, patch_id: str) -> bool:
    verdict = judge.verdict(patch_id)
    is_open = verdict.state is State.DRIFTED or (verdict.state is State.INAPPLICABLE and verdict.findings)
    return bool(is_open) and not verdict.final


def _place_all(
    judge: Judge, patch_id: str, layers: dict[Stack, Layers], fitting: dict[str, tuple[str, ...]]
) -> tuple[str, ...] | None:
    """Puts a patch on `layers`. Returns those of `fitting` that it rests on, or None if it does not fit."""
    sound = (State.PRISTINE, State.PATCHED, State.UPSTREAM)
    for need in judge.subjects.needs_of(patch_id):
        if need not in fitting and judge.verdict(need).state not in sound:
            return None
    changed, lower = {}, []
    for part, stack in judge.stacks.of(patch_id):
        if part in stack.present:
            continue
        if part in stack.upstream and not (stack in layers and is_undone(layers[stack], part)):
            continue
        below = layers[stack] if stack in layers else judge.beneath(patch_id, stack)
        if (earlier := earlier_key(patch_id)) in below.by_key and not below.resting_on(earlier):
            below = below.only(below.everything - {earlier})  # What an upgrade left of it will be replaced.
        placed = place(below, part, trial=stack not in layers)
        if part in stack.unsure or not isinstance(placed, PlacedPart):
            return None
        if stack in layers:
            changed[stack] = placed.layers
            lower += sorted(map(id_of, placed.layers.by_key[part.key].rests_on))
    if not changed and judge.verdict(patch_id).state is State.UPSTREAM:
        return None
    layers.update(changed)
    return tuple(key for key in dict.fromkeys(lower) if key in fitting)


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
        """These patches and their dependencies, bottom first. Those that we applied keep their order."""

        def applied_at(patch_id: str) -> tuple[bool, int]:
            applied = self.texts(patch_id)[0] if patch_id in self.subjects.by_key else None
            return (False, applied.position) if applied and applied.position else (True, 0)

        return bottom_first(sorted(ids, key=applied_at), self.rests_on)

    def rests_on(self, patch_id: str) -> tuple[str, ...]:
        """A patch's dependencies: those in `needs`, and those found in the files, now or before a wipe."""
        if patch_id not in self.subjects.by_key:
            return ()
        found = [
            lower.id
            for part, stack in self.stacks.of(self.on_disk(patch_id).key)
            if part.key in stack.layers.by_key
            for key in sorted(stack.layers.by_key[part.key].rests_on)
            if (lower := stack.parts.get(key))
        ]
        wiped = self._reappliable.get(patch_id, ())
        return tuple(dict.fromkeys([*self.subjects.needs_of(patch_id), *found, *wiped]))

    def is_dropped(self, patch_id: str) -> bool:
        """Whether we applied it, nobody reverted it, and yet its change is not all there."""
        status = self.status(patch_id)
        is_remembered = any(text.remembered for text in self.texts(patch_id))
        return is_remembered and not status.is_on and status.state is not State.UPSTREAM

    def was_edited(self, patch_id: str) -> bool:
        """Whether we applied it to this build, and someone has changed its lines since."""
        texts = self.texts(patch_id)
        if not texts or not texts[0].journaled or self._is_wiped(patch_id):
            return False
        if any(self.verdict(text.key).state is State.PATCHED for text in texts):
            return False
        verdict = self.verdict(texts[0].key)
        is_lacking = any(not self.snapshot.files.get(finding.path) for finding in verdict.findings)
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
        is_patched = verdict.state is State.PATCHED and not outdated
        idle = why_idle(applied, self.snapshot, self.install, is_on=True) if is_patched else None
        wrong_mode = self._wrong_mode(applied) if is_patched and not idle else None

        def drifted(reason: str, lead: str, verb: str) -> Verdict:
            return verdict._replace(state=State.DRIFTED, reason=reason, hint=Hint(lead, verb, (patch_id,)))

        if outdated:
            verdict = drifted(
                "An earlier version of it is applied.", "Replace it by the current one", "apply"
            )
        elif idle:
            verdict = drifted(idle, "Take it off", "revert")
        elif wrong_mode:
            verdict = drifted(wrong_mode, "Set it again", "apply")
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
        elif lost and verdict.state is State.INAPPLICABLE and verdict.findings:
            reason = f"{verdict.findings[0].describe()} It was on before, so its code may have moved."
            verdict = verdict._replace(reason=reason, hint=port_hint(patch_id))
        elif not lost and self.was_edited(patch_id):
            if verdict.needs_port and verdict.findings:  # The edit hides its dependency too.
                reason, hint = verdict.findings[0].describe(), Hint("See the difference", "diff", (patch_id,))
                verdict = verdict._replace(reason=reason, hint=hint, needs_port=False)
            lead = "It was edited after it went on. Keep those edits in it"
            notes.append(Hint(lead, "capture", flags=("--into", patch_id)))
        elif verdict.needs_port and (lower := self._undeclared.get(patch_id)):
            ids = bottom_first([patch_id], lambda key: self._undeclared.get(key, ()))
            reason = f"It fits only on top of {', '.join(lower)}, which it does not name in `needs`."
            verdict = Verdict(State.DRIFTED, reason, hint=Hint("Apply them together", "apply", tuple(ids)))
        if subject.unreadable and verdict.needs_port:  # No port could be saved into it.
            broken = subject.unreadable
            verdict = verdict._replace(reason=broken.error, hint=broken.hint, needs_port=False)
        shown = shareable_patch(subject.patch)
        return PatchStatus(
            id=patch_id,
            state=verdict.state,
            reason=verdict.reason,
            title=shown.title,
            about=shown.about,
            files=tuple(subject.paths),
            source=subject.patch.source,
            needs=needs,
            covered_by=verdict.covered_by,
            collides_with=verdict.collides_with,
            outdated=outdated,
            lost=lost,
            shadows=shadows,
            notes=(*notes, *(self._unsure_notes(applied) if verdict.state is State.PATCHED else ())),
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
        for path, reason in wrong_bits(applied.bits, self.snapshot).items():
            later = (
                other
                for other in self.subjects.by_key.values()
                if other.patch.id != applied.patch.id
                and other.bits.on.get(path) not in (None, applied.bits.on[path])
                and other.written_at >= applied.written_at
            )
            if not any(self.verdict(other.key).state is State.PATCHED for other in later):
                return reason
        return None

    def _effect(self, key: str) -> list[Files] | None:
        """The patch's files with this version reverted; None unless it is applied.

        Comparing two of these tells a reworded patch from a changed one.
        """
        if self.verdict(key).state is not State.PATCHED:
            return None
        return [stack.without([*stack.covering(part), part])[0] for part, stack in self.stacks.of(key)]

    def _unsure_notes(self, applied: BoundPatch) -> list[str]:
        unproved = [part.paths[0] for part, stack in self.stacks.of(applied.key) if stack.layers.doubtful]
        if not unproved or applied.journaled:
            return []
        return [
            f"Patchbay did not apply it, and {unproved[0]} has edits that no patch explains, "
            "so it is unsure whether the change shipped with this release."
        ]

    def _is_wiped(self, patch_id: str) -> bool:
        """Whether we applied it, and a reinstall, an upgrade or a copy over its files took it away."""
        applied = self.texts(patch_id)[0]
        if applied.remembered is None:
            return False
        if any(self.verdict(text.key).state is State.PATCHED for text in self.texts(patch_id)):
            return False
        if not applied.journaled or self.verdict(applied.key).state is State.PRISTINE:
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
    def _reappliable(self) -> dict[str, tuple[str, ...]]:
        """The wiped patches that fit, alone or on one another, with the dependencies of each."""
        wiped = [
            text
            for text in self.subjects.by_key.values()
            if text.remembered and self._is_wiped(text.patch.id)
        ]
        wiped.sort(key=lambda text: (text.written_at, text.position))
        return try_together(self, [text.patch.id for text in wiped])

    @cached_property
    def _undeclared(self) -> dict[str, tuple[str, ...]]:
        return undeclared_stacks(self)

    def _lost(self, patch_id: str) -> Wiped:
        applied = self.texts(patch_id)[0]
        remains = [part for part, stack in self.stacks.of(applied.key) if part in stack.present]
        left_behind = tuple(path for part in remains for path in part.created or part.paths)
        version = applied.remembered.vllm_version if applied.remembered else None
        edited = tuple(path for part in self._edited_additions(applied) for path in part.created)
        return Wiped(version, left_behind, patch_id in self._reappliable, edited)
