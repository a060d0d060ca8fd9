"""The files and records of a plan in progress: patches are reverted first, then applied."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping

from patchbay._catalog.journal_record import Placement, Record
from patchbay._edits.edit import Files
from patchbay._planning.change.plan import Problem, covered, drifted, unforceable
from patchbay._planning.state.bound_patch import BoundPatch
from patchbay._planning.state.layers import Layers, Replay, placement_of, ready_to_record
from patchbay._planning.state.part import SHIPPED, EditStep, Part, id_of
from patchbay._planning.state.placing import Blocked, PlacedPart, is_undone, place, place_over, providers
from patchbay._planning.state.stack import Stack
from patchbay._planning.state.stack_index import only
from patchbay._planning.state.status import State
from patchbay._planning.state.survey import Survey
from patchbay._planning.state.verdicts import findings_of, ids_of, rivals_of
from patchbay._target.core.errors import Hint
from patchbay._target.core.hunks import lines_of
from patchbay._target.core.install import NOT_SHIPPED, digest
from patchbay._target.core.line_diff import edited_regions
from patchbay._target.core.requests import Change
from patchbay._target.core.weave import GROUND

_MARGIN = 3  # lines of context that a hunk needs on each side


def scrubbed(part: Part, files: Files, references: Iterable[Files]) -> Files | None:
    """Returns `files` with the part's lines reset to their unpatched text.

    `references` are earlier forms of the files. None if no unpatched form can be had for certain.
    """
    if part.fits(files):
        return files
    if cleared := part.cleared(files):
        return cleared
    for reference in references:
        if made := part.applied(reference):
            result = {
                path: _outside_edits_only(reference[path], made[0][path], files[path]) for path in files
            }
            if part.fits(result):
                return result
    return None


def _outside_edits_only(
    reference: bytes | None, patched: bytes | None, current: bytes | None
) -> bytes | None:
    """Returns `reference` plus the edits in `current` that are not near the patch's lines."""
    if reference == patched:
        return current
    if reference is None or patched is None or current is None:
        return reference
    zones = [(start - _MARGIN, end + _MARGIN) for start, end, _, _ in edited_regions(reference, patched)]
    lines, current_lines = lines_of(reference), lines_of(current)
    for start, end, new_start, new_end in reversed(edited_regions(reference, current)):
        if not any(start < zone_end and end > zone_start for zone_start, zone_end in zones):
            lines[start:end] = current_lines[new_start:new_end]
    return b"".join(lines)


class Draft:
    def __init__(self, survey: Survey, force: bool, stored: Mapping[str, bytes]) -> None:
        self.files = dict(survey.snapshot.files)
        self.records: dict[str, Record | None] = {}
        self.steps: dict[str, tuple[Change, ...]] = {}  # what each patch changed as it was applied
        self.problems: list[Problem] = []
        self.notes: list[str] = []
        self._survey = survey
        self._force = force
        self._stored = {**survey.subjects.stored, **stored}
        self._layers: dict[Stack, Layers] = {}  # of `files`; filled in when first needed
        self._taken_off: set[str] = set()
        self._order = max((subject.position for subject in survey.subjects.by_key.values()), default=0)

    def revert(self, ids: list[str]) -> None:
        """Reverts whatever is intact of these patches, together, since they may depend on one another."""
        leaving: dict[Stack, list[Part]] = {}
        for subject in (text for patch_id in ids for text in self._texts_on_disk(patch_id)):
            self._taken_off.add(subject.key)
            for part, stack in self._survey.stacks.of(subject.key):
                if part in stack.present:
                    leaving.setdefault(stack, []).append(part)
        for stack, parts in leaving.items():
            files, stuck = stack.without(parts)
            self.files.update(files)
            for part in stuck:
                covers = tuple(cover for cover in ids_of(stack.covering(part)) if cover not in ids)
                self.problems.append(covered(part.id, covers, part.paths[0]))
            for part in parts:
                self._finish_revert(part, stack)
        self.records.update({patch_id: None for patch_id in ids if self._survey.texts(patch_id)[0].record})

    def scrub(self, patch_id: str) -> None:
        """For --force: resets a drifted patch's lines to their unpatched text. Runs after `revert`."""
        subject = self._survey.texts(patch_id)[0]
        for part, stack in self._survey.stacks.of(subject.key):
            if (
                part in stack.present
                or part in stack.upstream
                or stack.reaches_shipped
                or stack.taken_names(part)
            ):
                continue
            if files := self._scrubbed(subject, part, self._files_of(stack)):
                self.files.update(files)
            else:
                self.problems.append(unforceable(patch_id, part))

    def apply(self, patch_id: str, force: bool = False) -> bool:
        """Applies what the files lack of a patch. False, with nothing changed, if it does not fit."""
        subject = self._survey.subjects.by_key[patch_id]
        placements: dict[str, Placement] = {}
        functions = dict(subject.patch.functions)
        record = Record(subject.patch.definition, {}, {}, {}, placements, functions)
        changed: dict[Stack, Layers] = {}
        found_made: list[str] = []
        for part, stack in self._survey.stacks.of(patch_id):
            layers = self._layers_of(stack)
            kept = self._already_there(part, stack, layers)
            if self._force and layers.doubtful and not subject.journaled and part not in stack.unsure:
                # Nothing shows whether what is there already shipped, so it must never be reverted as ours.
                part = part.with_shipped(part.made_steps(layers.top()))
                kept = kept and part
                if stack.parts[part.key].without_traces(layers.top()) != layers.top():
                    found_made.append(part.paths[0])
            if kept:
                record.memos.update(_memos(kept))
                if part.key in layers.by_key and layers.by_key[part.key].recorded and kept.placement:
                    placements[kept.paths[0]] = kept.placement
                continue
            if stack.taken_names(part) or (part in stack.unsure and not force):
                return False
            if part.key in self._taken_off and part in stack.present:
                part = part.with_steps([_afresh(step) for step in part.steps])
            before = self._files_of(stack)
            layers = self._prepared(layers, part)
            placed = place(layers, part, guess=force)
            if isinstance(placed, Blocked):
                forced = self._forced(subject, part, stack, layers, record) if force else None
                if forced is None:
                    return False
                layers, placed = forced
            changed[stack] = self._record_placement(placed, layers, placements)
            record.memos.update(_memos(placed.part))
            functions.update(placed.functions)
            record.before.update({path: digest(before[path]) for path in part.paths})
        after = {path: content for layers in changed.values() for path, content in layers.top().items()}
        self.steps[patch_id] = tuple(
            Change(path, self.files[path], after[path])
            for path in sorted(after)
            if after[path] != self.files[path]
        )
        self.notes += [
            f"{path} had some of {patch_id} already. That may have shipped, so a revert will leave it."
            for path in found_made
        ]
        self.files.update(after)
        self._layers.update(changed)
        self.records.pop(patch_id, None)  # Records are in the order in which their patches are applied.
        self.records[patch_id] = record
        self._order += 1
        return True

    def has_undone(self, patch_id: str, earlier: Collection[str]) -> bool:
        """Whether one of these patches, just applied, has removed this one's upstream change."""
        return any(
            is_undone(layers.only(layers.down_from(layers.keys_of(earlier))), part)
            for part, stack in self._survey.stacks.of(patch_id)
            if part in stack.upstream and (layers := self._layers.get(stack))
        )

    def obstacles(self, patch_id: str) -> Problem:
        """Why `apply` failed."""
        survey = self._survey
        blocked = [
            (layers, part, trial)
            for part, stack in survey.stacks.of(patch_id)
            if not self._already_there(part, stack, layers := self._layers_of(stack))
            if isinstance(trial := place(layers, part, trial=True), Blocked)
        ]
        details = tuple(finding.describe() for block in blocked for finding in findings_of(*block))
        rivals = dict.fromkeys(
            rival for block in blocked for rival in rivals_of(*block) if rival in self.steps
        )
        if rivals:
            headline = f"collides with {', '.join(rivals)}"
            return Problem(patch_id, headline, details, "Apply only one of them.", may_go_first=True)
        if survey.status(patch_id).outdated:
            way = Hint("Its earlier version stays applied. Carry the new one over", "port", (patch_id,))
            return Problem(patch_id, "does not fit in its new version", details, way)
        if self._force and blocked:
            return unforceable(patch_id, blocked[0][1], survey.verdict(patch_id).needs_port)
        return drifted(survey, patch_id, "apply", details)

    def _already_there(self, part: Part, stack: Stack, layers: Layers) -> Part | None:
        """Returns the part, with the memos to keep, if the files already have its change; else None."""
        if part.key in layers.by_key:
            return layers.by_key[part.key].part
        if part in stack.upstream and (layers is stack.layers or not is_undone(layers, part)):
            return part.with_shipped(part.steps)
        if part.incidental or not layers.by_key or stack.taken_names(part):
            return None
        trial = place(layers, part, trial=True) if part.by_text else Blocked()
        return part if isinstance(trial, Blocked) and providers(layers, part, trial) is not None else None

    def _prepared(self, layers: Layers, part: Part) -> Layers:
        return ready_to_record(layers, part.paths[0]) if len(part.paths) == 1 else layers

    def _record_placement(
        self, placed: PlacedPart, below: Layers, placements: dict[str, Placement]
    ) -> Layers:
        """Returns the layers with the part on, and stores its lines in `placements` for the journal.

        A part that adds, deletes or moves a file is not stored; it is only checked to be reversible.
        """
        part, layers, path = placed.part, placed.layers, placed.part.paths[0]
        before, after = below.top(), layers.top()
        if len(part.paths) > 1 or before[path] is None or after[path] is None or part.created:
            if not part.by_text and not placed.all_shipped and before not in part.reversals(after):
                cause = f"{path}: taking it off again would not give back the same file."
                self.problems.append(
                    Problem(part.id, "could not be undone", (cause,), "Give its edit more context.")
                )
            return layers
        ranges = placed.ranges.get(path, [])
        placements[path] = placement_of(part.key, path, below, layers, ranges, self._order + 1)
        layer = layers.by_key[part.key]._replace(
            part=part.with_steps(part.steps, placements[path]), recorded=True
        )
        return layers._replace(by_key={**layers.by_key, part.key: layer})

    def _forced(
        self, subject: BoundPatch, part: Part, stack: Stack, layers: Layers, record: Record
    ) -> tuple[Layers, PlacedPart] | None:
        """Resets the part's lines and applies it. Also returns the layers beneath it."""
        ready = self._scrubbed(subject, part, self._files_of(stack))
        if ready is None:
            return None
        if not stack.reaches_shipped:
            layers = self._prepared(self._reread(stack, ready, layers), part)
            placed = place(layers, part, guess=True)
            return (layers, placed) if isinstance(placed, PlacedPart) else None
        if (made := part.applied(ready)) is None:
            return None
        # What it displaces had shipped, so that goes into its layer, and a revert brings it back.
        record.cleared.update({path: digest(ready[path]) for path in part.paths})
        return layers, place_over(layers, made[1], made[0])

    def _layers_of(self, stack: Stack) -> Layers:
        if stack not in self._layers:
            files = self._files_of(stack)
            self._layers[stack] = (
                stack.layers if files == stack.top else self._reread(stack, files, stack.layers)
            )
        return self._layers[stack]

    def _reread(self, stack: Stack, files: Files, layers: Layers) -> Layers:
        new = {key: layer.part for key, layer in reversed(list(layers.by_key.items())) if key in self.steps}
        gone = {*new, *self._taken_off}
        return stack.reread(
            files, [*new.values(), *(p for key, p in stack.parts.items() if key not in gone)], self._stored
        )

    def _texts_on_disk(self, patch_id: str) -> list[BoundPatch]:
        applied = self._survey.on_disk(patch_id)
        whole = self._survey.verdict(applied.key).state is State.PATCHED
        return [applied] if whole else self._survey.texts(patch_id)

    def _finish_revert(self, part: Part, stack: Stack) -> None:
        """Finishes reverting a part: restores any code that `apply --force` displaced.

        Without --force, it adds a problem if the part might have shipped with the release.
        """
        subject = self._survey.subjects.by_key[part.key]
        patch_id, record = subject.patch.id, subject.record
        for path in part.paths:
            if record and subject.journaled and record.cleared.get(path) == digest(self.files[path]):
                self.files[path] = self._stored.get(record.before[path], self.files[path])
        if subject.journaled or stack.original is not None:
            return
        path = part.paths[0]
        if not self._force:
            recorded = path in self._survey.snapshot.shipped
            doubt = (
                "the file has edits that no patch explains"
                if recorded
                else "there is no checksum from install time"
            )
            cause = f"{path}: Patchbay did not apply it, and {doubt}."
            way = Hint("Leave it out, or see those edits", "audit")
            anyway = Hint("Take it off anyway", "revert", (patch_id,), ("--force",))
            self.problems.append(
                Problem(
                    patch_id, "may have shipped this way", (cause,), way, forceable=True, last_resort=anyway
                )
            )
        elif part.costly:
            self.notes.append(f"{path} gets equivalent code, whose layout may differ from the original.")

    def _scrubbed(self, subject: BoundPatch, part: Part, files: Files) -> Files | None:
        return self._scrubbed_by_journal(part, files) or scrubbed(
            part, files, self._references(subject, files)
        )

    def _scrubbed_by_journal(self, part: Part, files: Files) -> Files | None:
        """Resets a part's lines and context to what the journal has there, so that its neighbours stay on."""
        if part.placement is None or len(files) > 1:
            return None
        ((path, content),) = files.items()
        stack = self._survey.stacks.at(path)
        replay = Replay(stack.parts.values() if stack else ())
        staying = {
            key
            for key in replay.placements
            if key != part.key and key not in self._taken_off and not self._survey.status(id_of(key)).lost
        }
        is_covered = any(part.id in replay.placements[key].rests_on for key in staying)
        weave = replay.expected(self._stored)
        if not staying or is_covered or weave is None or part.key not in replay.placements:
            return None
        without, patched = (weave.text({GROUND, *staying, *own}) for own in ([], [part.key]))
        return {path: _outside_edits_only(without, patched, content)}

    def _references(self, subject: BoundPatch, files: Files) -> Iterator[Files]:
        """Forms of these files from before the patch, as far as the store has them."""
        before = subject.record.before if subject.record and subject.journaled else {}
        for digests in (self._survey.snapshot.shipped, before):
            wanted = {path: digests.get(path) for path in files}
            if all(name == NOT_SHIPPED or name in self._stored for name in wanted.values()):
                yield {path: self._stored.get(name or "") for path, name in wanted.items()}

    def _files_of(self, stack: Stack) -> Files:
        return only(self.files, stack.top)


def _afresh(step: EditStep) -> EditStep:
    """The step without its memo of where it was made. What it knows of the release still holds."""
    return step if step.memo == SHIPPED or step.edit.hunks else step._replace(memo=None)


def _memos(part: Part) -> dict[str, str]:
    return {step.slot: step.memo for step in part.steps if step.memo is not None}
