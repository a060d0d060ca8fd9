"""`capture --into`: edits that were made by hand become part of a patch that is on."""

from __future__ import annotations

from collections.abc import Sequence

from patchbay._catalog.patch import Definition, Patch
from patchbay._edits.edit import Files
from patchbay._ops.environments import Scope
from patchbay._ops.port.builds import BuildFiles, PartialBuild, UnpatchedBuild
from patchbay._ops.port.form_edits import with_patches
from patchbay._ops.port.recorded_bases import record_bases
from patchbay._ops.port.series import suppliers
from patchbay._ops.revise.revision import revise
from patchbay._ops.status import Reading, read, require_known
from patchbay._planning.state.bound_patch import earlier_key
from patchbay._planning.state.status import PatchStatus, State
from patchbay._planning.state.survey import Survey
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.hints import Hint, Message
from patchbay._target.core.named_tuple import NamedTuple


class Folded(NamedTuple):
    definition: Definition
    folder: str
    status: PatchStatus
    notes: list[Message]


def require_foldable(reading: Reading, patch_id: str, paths: Sequence[str] = ()) -> None:
    """Refuses unless the patch's current version went on here, so that edits can be added to it.

    Call it before the originals are sought, which may take a download.
    """
    require_known([patch_id], [reading])
    survey, status = reading.survey, reading.survey.status(patch_id)
    if status.state is State.INVALID:
        raise PatchbayError(f"{patch_id} cannot be read.", [status.reason or ""], status.hint)
    if status.outdated:
        way = Hint("First apply its current version", "apply", (patch_id,))
        raise PatchbayError(
            f"An earlier version of {patch_id} is on, so nothing was captured.", next_step=way
        )
    went_on = survey.texts(patch_id)[0].journaled or survey.verdict(patch_id).traces
    if status.lost or not went_on:
        ways: list[Message] = [
            Hint("Put it on first", "apply", (patch_id,)),
            Hint("Or make a patch of the edits alone", "capture", tuple(paths), ("--id", "ID")),
        ]
        raise PatchbayError(f"{patch_id} is not on, so edits cannot be folded into it.", next_step=ways)


def fold_into(scope: Scope, reading: Reading, patch_id: str, originals: Files) -> Folded:
    """Rewrites an applied patch so that it includes the edits to some files.

    `originals` are those files as they shipped. The environment is not written to.
    """
    require_foldable(reading, patch_id)
    reading = reading.including(originals)
    survey = reading.survey
    subject = survey.subjects.by_key[patch_id]
    for part, stack in survey.stacks.of(patch_id):
        left_out = [path for path in stack.top if path not in originals]
        if left_out and part not in stack.present and not stack.reaches_shipped:
            raise PatchbayError(
                f"The lines of {patch_id} were edited in {left_out[0]} too, so nothing was captured.",
                next_step="Name that file as well, or name no files.",
            )
    unpatched = UnpatchedBuild(reading.environment, survey)
    paths = list(dict.fromkeys([*subject.paths, *originals]))
    under = _lower_patches(survey, patch_id, unpatched)
    _require_no_other_edited(survey, patch_id, under, originals, unpatched)
    shipped = PartialBuild(unpatched.version, {**unpatched.contents(paths), **originals}, unpatched)
    lower = with_patches(shipped, under) or {}
    before = {path: lower.get(path, content) for path, content in shipped.contents(paths).items()}
    staying = {patch_id, *(each.id for each in under)}
    revision = revise(subject.patch, shipped, before, _without_others(survey, paths, staying))
    after = read(reading.environment, revision.catalog(scope.catalog())).survey
    # The journal's text may still be whole inside the new one. It is about to be replaced, so leave it out.
    texts = {key: each for key, each in after.subjects.by_key.items() if key != earlier_key(patch_id)}
    after = Survey(after.subjects._replace(by_key=texts), after.snapshot, after.install)
    status = after.status(patch_id)
    # The lines of a patch that no longer reads as on would have been swallowed by this one.
    neighbours = [
        each
        for each in survey.ids
        if (survey.status(each).state is State.PATCHED or survey.was_edited(each))
        if not set(paths).isdisjoint(survey.status(each).files)
    ]
    judged = (status, *map(after.status, neighbours))
    if wrong := next((each for each in judged if each.state is not State.PATCHED), None):
        raise PatchbayError(
            f"With those edits {wrong.id} would read as {wrong.state.value}, so nothing was captured.",
            [wrong.reason or ""],
            Hint(
                "If they are in another patch's lines, make a patch of them", "capture", flags=("--id", "ID")
            ),
        )
    folder = revision.save(scope.own_catalog)
    record_bases(after, [patch_id])
    return Folded(revision.form.definition, folder, status, revision.notes)


def _lower_patches(survey: Survey, patch_id: str, build: BuildFiles) -> list[Patch]:
    """The patches under this one, bottom first, including edited ones that added lines which it expects."""
    hidden = [each for each in suppliers(survey, patch_id, build) if survey.was_edited(each)]
    lower = (each for each in survey.in_order([*hidden, patch_id]) if each != patch_id)
    return [survey.subjects.by_key[each].patch for each in lower if each in survey.subjects.by_key]


def _require_no_other_edited(
    survey: Survey, patch_id: str, under: list[Patch], originals: Files, build: BuildFiles
) -> None:
    """Refuses if another patch's lines were edited in the same files, unless it lies under this one.

    Edited lines cannot be taken out of a file, so they would become part of this patch.
    """
    staying = {patch_id, *(each.id for each in under)}
    others = [each for each in survey.ids if each not in staying and survey.was_edited(each)]
    edited = {
        each: _edited_paths(survey, each) for each in reversed(survey.in_order(others)) if each in others
    }
    theirs = {path for each in edited.values() for path in each}
    own = survey.subjects.by_key[patch_id].paths
    for other, its_paths in edited.items():
        shared = next((path for path in its_paths if path in own or path in originals), None)
        if shared is None:
            continue
        into_other = ("--into", other)
        ways: list[Message]
        if any(each.id == patch_id for each in _lower_patches(survey, other, build)):
            ways = [Hint("It lies on top, so keep the edits in it", "capture", flags=into_other)]
        elif theirs.isdisjoint(own) and (ours := tuple(path for path in own if path in originals)):
            ways = [Hint(f"Take only the files of {patch_id}", "capture", ours, ("--into", patch_id))]
        elif set(survey.status(other).files).isdisjoint(_edited_paths(survey, patch_id)):
            ways = [Hint(f"First keep those edits in {other}", "capture", tuple(its_paths), into_other)]
        else:
            ways = [
                Hint("Keep the edits to both in a new patch", "capture", flags=("--id", "ID")),
                Hint(f"Or overwrite those to {other} (you can undo that)", "apply", (other,), ("--force",)),
            ]
        raise PatchbayError(
            f"The lines of {other} were edited in {shared} too, so nothing was captured.", next_step=ways
        )


def _edited_paths(survey: Survey, patch_id: str) -> list[str]:
    parts = survey.stacks.of(survey.texts(patch_id)[0].key)
    return [path for part, stack in parts if part not in stack.present for path in part.paths]


def _without_others(survey: Survey, paths: list[str], staying: set[str]) -> Files:
    """The present contents of `paths`, with every patch taken off except those in `staying`."""
    others = [key for key, subject in survey.subjects.by_key.items() if subject.patch.id not in staying]
    parts = [part for key in others for part, stack in survey.stacks.of(key) if part in stack.present]
    files = {}
    for path in paths:
        stack = survey.stacks.at(path)
        leaving = [part for part in parts if stack and part in stack.present]
        files[path] = stack.without(leaving)[0][path] if stack else survey.snapshot.files[path]
    return files
