"""What an exported mod does to a build: which patches are there, and which form of the others fits."""

from __future__ import annotations

import json
from collections.abc import Sequence

from ..core.digests import digest
from ..core.hunks import fits_of
from ..core.look_alikes import is_doubtful
from ..core.named_tuple import NamedTuple
from . import conditions, guards
from .added_imports import AddedImports
from .build import Build, FileTable, is_same_patch, record_fields
from .bundle import Bundle, BundledForm, BundledPatch, FileEdit
from .line_records import LineRecords
from .placing import AppliedEdits, anywhere, carried, made, turned


class Fitted(NamedTuple):
    files: FileTable
    programs: set[str]  # the files that have the execute bit
    applied: dict[str, BundledForm]  # by id, each with the record to keep of it here
    notes: list[str]
    problems: list[str]


def fit(bundle: Bundle, build: Build) -> Fitted:
    present = _present(bundle.patches, build)
    fitter = _Fitter(build, present)
    for patch in bundle.patches:
        if patch.id in present:
            fitter.result.notes.append(f"{patch.id} is already there.")
            fitter.set_bits({path: bit for path, bit in present[patch.id].bits if isinstance(bit, bool)})
        else:
            fitter.put_on(patch)
    others = {name: fields.get("manifest", {}).get("conflicts", ()) for name, fields in build.records.items()}
    on = {**_present(bundle.rivals, build), **present, **fitter.result.applied}
    others.update({name: form.needs.conflicts for name, form in on.items()})
    pairs = [(one, other) for one, rivals in others.items() for other in rivals if other in others]
    clashes = {(a, b) for pair in pairs for a, b in (pair, pair[::-1]) if a in fitter.result.applied}
    fitter.result.problems.extend(
        f"{a}: it conflicts with {b}, which is applied." for a, b in sorted(clashes)
    )
    return fitter.result


def _present(patches: Sequence[BundledPatch], build: Build) -> dict[str, BundledForm]:
    """The patches that are applied already, each with its form.

    They are taken off in memory, the last first, since one may hide another.
    """
    files, present = dict(build.snapshot.files), {}
    for patch in reversed(patches):
        for form in patch.forms:
            ways = [form.planned.edits if form.planned else (), [each.edit for each in form.edits or ()]]
            without = next(filter(None, (_unmade(edits, files) for edits in ways)), None)
            changed = [path for path in form.paths if not build.is_as_shipped(path)]
            if patch.id not in build.applied:
                # An incidental edit that the history explains is another patch's.
                changed = [
                    path for path in changed if path not in form.incidental or not build.is_explained(path)
                ]
            shows = without is not None and bool(changed)
            if shows or _is_on_by_history(patch.id, form, build):
                present[patch.id] = form
                files.update(without or {})
                break
    return present


def _unmade(edits: Sequence[FileEdit], files: FileTable) -> FileTable | None:
    own = {path: files[path] for edit in edits for path in edit.paths}
    for edit in reversed(edits):
        change = turned(anywhere(edit), own, made=False)
        if change is None:
            return None
        own.update(change)
    return own or None


def _is_on_by_history(patch_id: str, form: BundledForm, build: Build) -> bool:
    """Whether the history shows that the patch is still on, even if later patches hide its edits.

    It must be recorded as applied, and only Patchbay may have written its files since.
    """
    if patch_id not in build.applied or not is_same_patch(
        build.records[patch_id], record_fields(form.record)
    ):
        return False
    bits_hold = all(
        bit == (path in build.snapshot.executable) for path, bit in form.bits if isinstance(bit, bool)
    )
    number = build.applied[patch_id].number
    return bits_hold and all(build.is_untouched_since(path, number) for path in form.paths)


class _Fitter:
    def __init__(self, build: Build, present: dict[str, BundledForm]) -> None:
        self.build = build
        self.result = Fitted(dict(build.snapshot.files), set(build.snapshot.executable), {}, [], [])
        self._present = present
        self._lines = LineRecords(build.records, build.stored)
        for path in filter(build.is_as_shipped, build.snapshot.files):
            self._lines.forget(path)
        self._placed_anew: set[str] = set()  # the files in which the export's line positions do not hold

    def put_on(self, patch: BundledPatch) -> None:
        version = self.build.install.vllm_version
        forms = sorted(
            patch.forms, key=lambda form: (not self._is_as_planned(form), form.vllm_version != version)
        )
        refusals = []
        for form in forms:
            refusals.append(self._try(patch.id, form))
            if not refusals[-1]:
                return
        self.result.problems.extend(f"{patch.id}: {cause}" for cause in refusals[0])

    def _is_as_planned(self, form: BundledForm) -> bool:
        shipped = self.build.snapshot.shipped
        return form.planned is not None and all(
            (digest(self.result.files[path]), shipped.get(path)) == (before, as_shipped)
            for path, before, as_shipped in form.planned.files
        )

    def _try(self, patch_id: str, form: BundledForm) -> list[str]:
        """Adds this form to the result, or notes that it is upstream.

        Otherwise returns why it does not fit.
        """
        build, result = self.build, self.result
        now = {path: result.files[path] for path in form.paths}
        upstream = f"{patch_id} is upstream: this release already has it."
        shows = any(_unmade([each.edit], now) for each in form.edits or ())
        if conditions.is_upstream(form.needs, build, untouched=not shows):
            result.notes.append(upstream)
            return []
        exact = self._as_planned(form, now) if self._is_as_planned(form) else None
        outcome = AppliedEdits(exact, {}, [], []) if exact is not None else self._placed(form, now)
        bits = {path: bit if isinstance(bit, bool) else bit in result.programs for path, bit in form.bits}
        missing = [path for path in bits if outcome.files[path] is None]
        causes = outcome.problems or [f"{path}: there is no such file." for path in missing]
        if (
            not causes
            and outcome.files == now
            and all(bits[path] == (path in result.programs) for path in bits)
        ):
            result.notes.append(upstream)
            return []
        causes = conditions.unmet(form.needs, build, result.files) or causes
        if not causes and form.needs.hooked_modules:
            causes = conditions.absent_modules(form.needs, build, {**result.files, **outcome.files})
        if causes := causes or self._earlier_text(patch_id, form):
            return causes
        record = self._record(patch_id, form, now, outcome, is_exact=exact is not None)
        result.applied[patch_id] = form._replace(record=record)
        result.files.update(outcome.files)
        self.set_bits(bits)
        return []

    def set_bits(self, bits: dict[str, bool]) -> None:
        programs = self.result.programs
        for path, bit in bits.items():
            (programs.add if bit and self.result.files[path] is not None else programs.discard)(path)

    @staticmethod
    def _as_planned(form: BundledForm, now: FileTable) -> FileTable | None:
        """What the export's own hunks make of these files, if each fits in one place."""
        if form.planned is None or (form.edits is None and not form.planned.edits):
            return None
        files = dict(now)
        for edit in form.planned.edits:
            change = turned(anywhere(edit), files, made=True)
            if change is None:
                return None
            files.update(change)
        return files

    def _placed(self, form: BundledForm, now: FileTable) -> AppliedEdits:
        """Places the edits in the text that they were written for, and carries them through other patches."""
        if form.edits is None:
            cause = f"vLLM {form.vllm_version} had its change already, so the mod holds no hunks for it."
            return AppliedEdits(now, {}, [cause], [])
        home = self._home(form)
        there = made(form.edits, home, self._as_shipped(home)) if home is not None else None
        fits_at_home = there is not None and not there.problems
        lacking = set()  # An import that only another patch brought is added again, signed.
        if home and there:
            lacking = {path for path in form.incidental if there.files[path] != home[path]}
        here = there if there and home == now else made(form.edits, now, self._as_shipped(now), lacking)
        # Another patch may change a hunk's context. An edit that nobody knows might have changed its meaning.
        may_carry = fits_at_home and (not here.problems or all(map(self.build.is_explained, now)))
        if home and there and may_carry and (files := self._carried(form, home, there.files, now)):
            return there._replace(files=files)
        if problems := here.problems or self._taken_names(form, now):
            return here._replace(problems=problems)
        if home is None:
            is_edited = any(path in self.build.snapshot.shipped for path in now.keys() - self.build.originals)
            is_unsure = is_edited and any(map(is_doubtful, here.placed))
        else:  # Where its own place cannot be found again, what fits instead is a look-alike.
            has_twins = any(len(fits_of(each.text, hunk)) != 1 for each in here.placed for hunk in each.hunks)
            is_unsure = has_twins or (fits_at_home and self._has_moved_hunks(form, home, now))
        cause = "other changes there hide whether a hunk fits its own place, or only one like it."
        return here._replace(
            problems=[f"{', '.join(form.paths)}: {cause}"] * is_unsure, on_top=not fits_at_home
        )

    def _taken_names(self, form: BundledForm, now: FileTable) -> list[str]:
        first = {path: each.edit for each in reversed(form.edits or ()) for path in each.edit.paths}
        return [
            f"{path}: the name is taken by a file that shipped."
            for path, edit in first.items()
            if path != edit.old and now[path] is None and self.build.snapshot.shipped.get(path)
        ]

    @staticmethod
    def _has_moved_hunks(form: BundledForm, home: FileTable, now: FileTable) -> bool:
        edits = [each.edit for each in form.edits or () if each.is_diff]
        return any(edit.old and edit.hunks and home[edit.old] != now[edit.old] for edit in edits)

    def _home(self, form: BundledForm) -> FileTable | None:
        """The files as the patch's author had them: as shipped, with what it needs. None if not available."""
        if any(path not in self.build.originals for path in form.paths):
            return None
        home = {path: self.build.originals[path] for path in form.paths}
        on = {**dict(reversed(self._present.items())), **self.result.applied}
        needed = set(form.needs.patches)
        for name in reversed(on):
            needed.update(on[name].needs.patches if name in needed else ())
        for name in filter(needed.__contains__, on):
            edits = [each for each in on[name].edits or () if not home.keys().isdisjoint(each.edit.paths)]
            if any(path not in home for each in edits for path in each.edit.paths):
                return None
            beneath = made(edits, home, self._as_shipped(home))
            if beneath.problems:
                return None
            home = beneath.files
        return home

    def _as_shipped(self, files: FileTable) -> set[str]:
        return {
            path
            for path, content in files.items()
            if digest(content) == self.build.snapshot.shipped.get(path)
        }

    def _carried(
        self, form: BundledForm, home: FileTable, after: FileTable, now: FileTable
    ) -> FileTable | None:
        files = dict(now)
        for path, today in now.items():
            before, wanted = home[path], after[path]
            if today == before:
                files[path] = wanted
                continue
            if before == wanted:
                # The release has this part, unless another patch has taken it out again.
                own = [
                    each.edit for each in form.edits or () if each.edit.paths == [path] and not each.imports
                ]
                if own and _unmade(own, now) is None and turned(anywhere(own[0]), now, made=True):
                    return None
                continue
            if before is None or wanted is None or today is None:
                return None
            for lines in (
                each.imports for each in form.edits or () if each.imports and each.edit.old == path
            ):
                if AddedImports(lines, before).has_any != AddedImports(lines, today).has_any:
                    return None  # Another patch brought the import, so this one's copy is signed.
            files[path] = carried(before, wanted, today, self.build.is_explained(path))
            first = next((each for each in form.edits or () if each.edit.old == path), None)
            if files[path] is None or (first and guards.broken(first.guards, today)):
                return None
            later = [each for each in form.edits or () if each.edit.old == path and each is not first]
            if any(each.guards for each in later):
                return None  # Their guards can only be checked by making them in today's text.
        return files

    def _earlier_text(self, patch_id: str, form: BundledForm) -> list[str]:
        """A refusal if another version of this patch is still on, since only its record can take it off."""
        record = self.build.records.get(patch_id)
        if not record or is_same_patch(record, record_fields(form.record)):
            return []
        files = self.build.snapshot.files
        is_gone = all(path in files and digest(files[path]) == was for path, was in record["before"].items())
        return [] if is_gone else ["another version of it is applied here. Take that off first."]

    def _record(
        self, patch_id: str, form: BundledForm, now: FileTable, outcome: AppliedEdits, is_exact: bool
    ) -> bytes:
        """The journal record to keep of the patch: the export's own, adjusted where the files here differ."""
        fields = record_fields(form.record)
        if is_exact and all(map(self.build.is_as_shipped, now)) and self._placed_anew.isdisjoint(now):
            self._lines.note(patch_id, fields["placements"], now)
            return form.record
        self._placed_anew.update(now)
        placements = {}
        for path, before in now.items():
            edits, after = [each for each in form.edits or () if path in each.edit.paths], outcome.files[path]
            stays = all(each.edit.old == each.edit.new for each in edits)
            if stays and before is not None and after is not None and before != after:
                exported = fields["placements"].get(path, {}).get("rests_on")
                is_diff, on_top = any(each.is_diff for each in edits), bool(exported) or outcome.on_top
                if placement := self._lines.placement(patch_id, path, before, after, is_diff, on_top):
                    placements[path] = placement
        self._lines.note(patch_id, placements, now)
        fields.update(placements=placements, before={path: digest(content) for path, content in now.items()})
        return json.dumps(fields if is_exact else {**fields, "memos": outcome.memos}).encode()
