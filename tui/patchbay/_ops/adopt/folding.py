"""Folds the edits that were made to an applied patch's files into that patch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from patchbay._catalog.patch import Definition, Patch
from patchbay._edits.edit import Files
from patchbay._ops.catalog.definitions import new_file_bits, revise
from patchbay._ops.environments import Scope
from patchbay._ops.port.bases import record_bases
from patchbay._ops.port.fitting import suppliers
from patchbay._ops.status import Reading, read, require_known
from patchbay._ops.trial import Build, try_apply
from patchbay._planning.own_changes import without_bystanders
from patchbay._planning.state.bound_patch import earlier_key
from patchbay._planning.state.status import PatchStatus, State
from patchbay._planning.state.survey import Survey
from patchbay._target.core.errors import Hint, Message, PatchbayError


class Folded(NamedTuple):
    definition: Definition
    folder: str
    status: PatchStatus
    notes: list[Message]


def require_foldable(reading: Reading, patch_id: str, paths: Sequence[str] = ()) -> None:
    """Refuses unless the patch's current version was applied here.

    Call it before looking for the originals, which may take a download.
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
    was_applied = survey.texts(patch_id)[0].journaled or survey.verdict(patch_id).traces
    if status.lost or not was_applied:
        ways: list[Message] = [
            Hint("Put it on first", "apply", (patch_id,)),
            Hint("Or make a patch of the edits alone", "capture", tuple(paths), ("--id", "ID")),
        ]
        raise PatchbayError(f"{patch_id} is not on, so edits cannot be folded into it.", next_step=ways)


def fold_into(scope: Scope, reading: Reading, patch_id: str, originals: Files) -> Folded:
    """Rewrites an applied patch so that it includes the edits to some files.

    `originals` are those files as they shipped. Call `require_foldable` first.
    The environment is not written to.
    """
    reading = reading.including(originals, originals.values())
    survey = reading.survey
    subject = survey.subjects.by_key[patch_id]
    for part, stack in survey.stacks.of(patch_id):
        left_out = [path for path in stack.top if path not in originals]
        if left_out and part not in stack.present and not stack.reaches_shipped:
            raise PatchbayError(
                f"The lines of {patch_id} were edited in {left_out[0]} too, so nothing was captured.",
                next_step="Name that file as well, or name no files.",
            )
    unpatched = Build(reading.environment, survey)
    paths = list(dict.fromkeys([*subject.paths, *originals]))
    under = _lower_patches(survey, patch_id, unpatched)
    staying = {patch_id, *(patch.id for patch in under)}
    apart = {path: without_bystanders(survey, path, staying) for path in paths}
    bystanders = {path: ids for path, (_, ids) in apart.items()}
    _require_no_other_edited(survey, patch_id, staying, originals, unpatched, bystanders)
    shipped = unpatched.partial(unpatched.version, {**unpatched.contents(paths), **originals})
    before = shipped.with_files(try_apply(shipped, under).files).contents(paths)
    bits = new_file_bits(before, survey.snapshot.executable)
    revision = revise(subject.patch, shipped, before, {path: apart[path][0] for path in paths}, bits)
    after = read(reading.environment, revision.catalog(scope.catalog())).survey
    after = _without_earlier_text(after, patch_id)
    status = after.status(patch_id)
    # The lines of a patch that no longer reads as on would have been swallowed by this one.
    neighbours = [
        other
        for other in survey.ids
        if (survey.status(other).state is State.PATCHED or survey.was_edited(other))
        if not set(paths).isdisjoint(survey.status(other).files)
    ]
    judged = (status, *map(after.status, neighbours))
    if wrong := next((result for result in judged if result.state is not State.PATCHED), None):
        raise PatchbayError(
            f"With those edits {wrong.id} would read as {wrong.state.value}, so nothing was captured.",
            [wrong.reason or ""],
            Hint(
                "If they are in another patch's lines, make a patch of them", "capture", flags=("--id", "ID")
            ),
        )
    saved = revision.save(scope.own_catalog)
    record_bases(after, [patch_id])
    return Folded(revision.form.definition, saved.folder, status, saved.notes)


def holds_edits_already(survey: Survey, patch_id: str) -> bool:
    """Whether its new text is all in the files and only the history lags, as after an interrupted fold."""
    if not survey.status(patch_id).outdated:
        return False
    current = _without_earlier_text(survey, patch_id)
    status = current.status(patch_id)
    is_whole = all(stack.reaches_shipped for _, stack in current.stacks.of(patch_id))
    return status.state is State.PATCHED and is_whole and {*survey.on_disk(patch_id).paths} <= {*status.files}


def _without_earlier_text(survey: Survey, patch_id: str) -> Survey:
    """The journal's text may still be whole inside the new one, which is about to replace it."""
    texts = {key: text for key, text in survey.subjects.by_key.items() if key != earlier_key(patch_id)}
    return Survey(survey.subjects._replace(by_key=texts), survey.snapshot, survey.install)


def _lower_patches(survey: Survey, patch_id: str, build: Build) -> list[Patch]:
    """The patches under this one, bottom first, including edited ones that added lines which it expects."""
    hidden = [other for other in suppliers(survey, patch_id, build) if survey.was_edited(other)]
    lower = (other for other in survey.in_order([*hidden, patch_id]) if other != patch_id)
    return [survey.subjects.by_key[other].patch for other in lower if other in survey.subjects.by_key]


def _require_no_other_edited(
    survey: Survey,
    patch_id: str,
    staying: set[str],
    originals: Files,
    build: Build,
    bystanders: dict[str, set[str]],
) -> None:
    """Refuses if another patch's lines were edited in the same files, unless it is `staying` under this one.

    Edited lines cannot be taken out of a file, so they would become part of this patch.
    `bystanders` has, by path, the patches of which only the context was edited.
    """
    others = [other for other in survey.ids if other not in staying and survey.was_edited(other)]
    edited = {
        other: [path for path in _edited_paths(survey, other) if other not in bystanders.get(path, ())]
        for other in reversed(survey.in_order(others))
        if other in others
    }
    theirs = {path for its_paths in edited.values() for path in its_paths}
    own = survey.subjects.by_key[patch_id].paths
    for other, its_paths in edited.items():
        shared = next((path for path in its_paths if path in own or path in originals), None)
        if shared is None:
            continue
        into_other = ("--into", other)
        ways: list[Message]
        if any(patch.id == patch_id for patch in _lower_patches(survey, other, build)):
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
