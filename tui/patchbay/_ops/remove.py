"""`remove`: takes a patch of the operator's own out of its catalog."""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Sequence

from patchbay._catalog.builtin import builtin_folder
from patchbay._catalog.catalog import Catalog
from patchbay._ops.environments import Environment, Scope, combined, on_all
from patchbay._ops.port.port_status import is_partly_on
from patchbay._ops.status import read, unknown_patches
from patchbay._ops.user_folders import state_dir
from patchbay._ops.write.advice import tried_advice
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.hints import Hint, Message
from patchbay._target.core.named_tuple import NamedTuple
from patchbay._target.system.safe_reads import is_within


class Removed(NamedTuple):
    id: str
    source: str
    kept_at: str  # it may be the only copy of a day's work, so it is moved and not erased
    notes: list[Message]


def remove_patches(scope: Scope, ids: Sequence[str]) -> list[Removed]:
    catalog = scope.catalog()
    return [_moved_away(each, source, catalog) for each, source in removable(scope, catalog, ids).items()]


def removable(scope: Scope, catalog: Catalog, ids: Sequence[str]) -> dict[str, str]:
    """The file or folder of each patch to remove, by id.

    Refuses all if any is built in, needed, or on in an environment in scope.
    """
    ids = list(dict.fromkeys(ids))
    found = scope.for_reading() if scope.env or scope.on else scope.find()
    if found.failures:
        raise combined(found.failures)

    def require_off(environment: Environment) -> None:
        with tried_advice(scope, [environment], named=len(found.environments) > 1):
            _require_off(environment, catalog, ids)

    on_all(require_off, found.environments)
    if unknown := [each for each in ids if each not in catalog.patches and each not in catalog.broken]:
        raise unknown_patches(unknown, {*catalog.patches, *catalog.broken})
    return {each: _own_source(catalog, each, ids) for each in ids}


def _own_source(catalog: Catalog, patch_id: str, leaving: list[str]) -> str:
    source = (catalog.patches.get(patch_id) or catalog.broken[patch_id]).source or ""
    if is_within(os.path.realpath(os.path.dirname(source)), os.path.realpath(builtin_folder())):
        raise PatchbayError(
            f"{patch_id} is built in, so it cannot be removed.", next_step="Just leave it off."
        )
    needing = [
        patch.id
        for patch in catalog.patches.values()
        if patch.id not in leaving and any(patch_id in form.needs for form in patch.forms)
    ]
    if needing and patch_id not in catalog.shadowed:
        raise PatchbayError(
            f"{patch_id} is needed by {', '.join(needing)}, so nothing was removed.",
            next_step=Hint("Remove them together", "remove", (*needing, *leaving)),
        )
    return source


def _require_off(environment: Environment, catalog: Catalog, ids: list[str]) -> None:
    survey = read(environment, catalog).survey
    for patch_id in (each for each in ids if each in survey.subjects.by_key):
        status, applied = survey.status(patch_id), survey.texts(patch_id)[0]
        others = [each for each in survey.ids if each not in ids and survey.status(each).is_on]
        if status.is_on and not applied.journaled and survey.echoes(patch_id, others):
            continue  # It only reads as on because a patch that stays makes the same change.
        if status.is_on or is_partly_on(survey, patch_id):
            flags = () if status.is_on else ("--force",)
            raise PatchbayError(
                f"{patch_id} is {'on' if status.is_on else 'partly on'} in {environment.label}, "
                "so nothing was removed.",
                next_step=Hint("First take it off", "revert", (patch_id,), flags),
            )


def _moved_away(patch_id: str, source: str, catalog: Catalog) -> Removed:
    folder = os.path.join(state_dir(), "removed", time.strftime("%Y-%m-%d-%H%M%S-") + os.urandom(2).hex())
    kept_at = os.path.join(folder, os.path.basename(source))
    # One rename takes it out of the catalog, which skips dot names, even if the move then stops halfway.
    hidden = os.path.join(os.path.dirname(source), f".{patch_id}.{os.urandom(4).hex()}")
    try:
        os.makedirs(folder)
        os.rename(source, hidden)
    except OSError as error:
        title = f"Cannot remove {source}: {error.filename}: {error.strerror}."
        raise PatchbayError(title, next_step="Fix that, then try again.") from None
    try:
        shutil.move(hidden, kept_at)
    except OSError:
        kept_at = hidden
    uncovered = catalog.shadowed.get(patch_id, [])[:1]
    return Removed(
        patch_id, source, kept_at, [f"The patch of the same id at {each} is used now." for each in uncovered]
    )
