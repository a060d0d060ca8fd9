"""Lowers patches of every kind to exact hunks against one environment. Writes nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from patchbay._catalog.patch import Condition
from patchbay._diffs.differ import exact_hunks
from patchbay._ops.status import Reading, require_known
from patchbay._ops.write.proposal import Payloads, Write, propose_from
from patchbay._planning.change.intent import Intent, RefusedError
from patchbay._planning.state.bound_patch import BoundPatch
from patchbay._planning.state.status import State
from patchbay._planning.state.survey import Survey
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.hints import Message
from patchbay._target.core.install import digest
from patchbay._target.core.requests import Change
from patchbay._target.mod.bundle import Bundle, BundledPatch, Clue, FileEdit
from patchbay._target.mod.fitting import fit
from patchbay._target.transaction import compile_check


class ExactPatches(NamedTuple):
    bundle: Bundle
    changes: tuple[Change, ...]  # of all the patches together
    notes: tuple[Message, ...]

    @property
    def ids(self) -> list[str]:
        return [step.id for step in self.bundle.cuts[0]]


def as_exact_hunks(reading: Reading, ids: Sequence[str], payloads: Payloads) -> ExactPatches:
    """The patches, with those that they need, whether or not they are applied there."""
    require_known(ids, [reading])
    survey = reading.survey
    wanted = [each for each in survey.subjects.with_needs(ids) if each in survey.ids]
    applied = [each for each in survey.ids if survey.status(each).is_on]
    _reuse_downloads(survey, wanted, applied, payloads)
    # The export may meet a fresh container, or one that has this environment's other patches too.
    bases = dict.fromkeys([tuple(applied), tuple(each for each in applied if each in wanted)])
    cuts: dict[object, tuple[tuple[BundledPatch, ...], tuple[Change, ...]]] = {}
    refusals = []
    for off in bases:
        try:
            steps, changes = _cut(reading, off, wanted, payloads)
        except RefusedError:
            refusals.append(off)
            if len(refusals) == len(bases):
                raise
        else:
            cuts.setdefault(tuple(step.edits for step in steps), (steps, changes))
    steps, changes = next(iter(cuts.values()))
    left_out = [each for each in wanted if each not in (step.id for step in steps)]
    notes = [f"{each} is upstream: this release already has it, so it is left out." for each in left_out]
    if not steps:
        raise PatchbayError(
            "There is nothing to export.", notes, "Export from a build that lacks the change."
        )
    if tuple(applied) in refusals:
        others = ", ".join(each for each in applied if each not in wanted)
        notes.append(f"It fits only on top of patches that it leaves out (among {others}). Export them too.")
    _confirm_compiles(reading, changes)
    bundle = Bundle(survey.install.vllm_version, tuple(steps for steps, _ in cuts.values()))
    return ExactPatches(bundle, changes, tuple(notes))


def _reuse_downloads(survey: Survey, wanted: list[str], applied: list[str], payloads: Payloads) -> None:
    """What an applied patch downloaded is on the disk: the very bytes that were tried, and no network."""
    for patch_id in (each for each in wanted if survey.status(each).state is State.PATCHED):
        for download in filter(None, (edit.download for edit in survey.subjects.by_key[patch_id].edits)):
            content = survey.snapshot.files[download.path]
            editors = [each for each in applied if download.path in survey.status(each).files]
            if content is not None and editors == [patch_id] and download.sha256 in (None, digest(content)):
                payloads.fetched[download] = content


def _cut(
    reading: Reading, off: tuple[str, ...], wanted: list[str], payloads: Payloads
) -> tuple[tuple[BundledPatch, ...], tuple[Change, ...]]:
    def planned(survey: Survey, intent: Intent) -> tuple[Write, Survey]:
        (write,) = propose_from([reading._replace(survey=survey)], intent, payloads)
        assert write.plan is not None
        return write, write.plan.after

    base = planned(reading.survey, Intent(off=off, force=True))[1] if off else reading.survey
    together, _ = planned(base, Intent(on=tuple(wanted)))
    steps, survey = [], base
    for patch_id in together.request.records:  # in the order in which they go on
        write, survey = planned(survey, Intent(on=(patch_id,)))
        if write.request.changes:
            steps.append(_step(survey.subjects.by_key[patch_id], write))
    _confirm_exact(steps, base, survey)
    return tuple(steps), together.request.changes


def _step(subject: BoundPatch, write: Write) -> BundledPatch:
    patch = subject.patch
    changes = {change.path: change for change in write.request.changes}
    edits = []
    for old, new in (edit.paths for edit in subject.edits if len(edit.paths) == 2):
        gone, come = changes.get(old), changes.get(new)
        if gone and come and gone.before and come.after and gone.after is None and come.before is None:
            edits.append(FileEdit(old, new, tuple(exact_hunks(gone.before, come.after))))
            del changes[old], changes[new]
    for path, before, after in changes.values():
        if before is None:
            edits.append(FileEdit(None, path, added=after))
        elif after is None:
            edits.append(FileEdit(path, None, removed=digest(before)))
        else:
            edits.append(FileEdit(path, path, tuple(exact_hunks(before, after))))
    new_paths = [edit.new for edit in edits if edit.old is None and edit.new]
    brought = {path.partition("/")[0] for path in new_paths if path.partition("/")[2] in ("", "__init__.py")}
    packages = {path.partition("/")[0] for path in subject.paths} - brought - set(subject.trees)
    return BundledPatch(
        patch.id,
        tuple(edits),
        write.request.records[patch.id] or b"",
        tuple(sorted(packages)),
        patch.versions,
        patch.conflicts,
        _clues(patch.requires),
        _clues(patch.upstream_if),
    )


def _clues(conditions: tuple[Condition, ...]) -> tuple[Clue, ...]:
    return tuple(Clue(condition.path, condition.strings) for condition in conditions)


def _confirm_exact(steps: list[BundledPatch], base: Survey, after: Survey) -> None:
    """Runs the mod's own code in memory, so that an export that would not fit is never written."""
    fitted = fit(steps, base.snapshot, None)
    if fitted.problems or fitted.files != after.snapshot.files:
        raise PatchbayError(
            "These patches cannot be put as exact hunks, so nothing was exported.",
            fitted.problems,
            "Give their edits more context, or export them one at a time.",
        )


def _confirm_compiles(reading: Reading, changes: tuple[Change, ...]) -> None:
    link, install = reading.environment
    files = {path: after for path, _, after in changes if after is not None}
    if problems := link.call(compile_check.compile_problems, install, files):
        way = "Correct the patch; the line numbers are those of the patched files."
        raise PatchbayError("The result does not compile, so nothing was exported.", problems, way)
