"""`remove`: moves the user's own patches out of their catalog."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

from patchbay._catalog.catalog import Catalog, is_built_in
from patchbay._ops.catalog import writer
from patchbay._ops.environments import Environment, Scope, combined, on_all
from patchbay._ops.port.fitting import is_partly_on
from patchbay._ops.status import read, unknown_patches
from patchbay._ops.write.advice import tried_advice
from patchbay._target.core.errors import Hint, Message, PatchbayError


class Removed(NamedTuple):
    id: str
    source: str
    kept_at: str  # it may be the only copy of a day's work, so it is moved and not erased
    notes: list[Message]


def remove_patches(scope: Scope, ids: Sequence[str]) -> list[Removed]:
    catalog = scope.catalog()
    sources = removable(scope, catalog, ids)
    kept = {}
    for folder in dict.fromkeys(map(os.path.dirname, sources.values())):
        its_ids = [patch_id for patch_id, source in sources.items() if os.path.dirname(source) == folder]
        kept.update(writer.remove(folder, its_ids))
    return [
        Removed(patch_id, source, kept[source], _notes(catalog.shadowed.get(patch_id, []), kept))
        for patch_id, source in sources.items()
    ]


def _notes(shadowed: list[str], kept: dict[str, str]) -> list[Message]:
    notes: list[Message] = [
        f"{source} has the same id, and is now {kept[source]}" for source in shadowed if source in kept
    ]
    if uncovered := [source for source in shadowed if source not in kept]:
        notes.append(f"The patch of the same id at {uncovered[0]} is used now.")
    return notes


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
    known = {*catalog.patches, *catalog.broken}
    if unknown := [patch_id for patch_id in ids if patch_id not in known]:
        raise unknown_patches(unknown, known)
    return {patch_id: _own_source(catalog, patch_id, ids) for patch_id in ids}


def _own_source(catalog: Catalog, patch_id: str, leaving: list[str]) -> str:
    entry = catalog.patches.get(patch_id) or catalog.broken[patch_id]
    source = entry.source or ""
    if is_built_in(source):
        raise PatchbayError(
            f"{patch_id} is built in, so it cannot be removed.", next_step="Just leave it off."
        )
    needing = [other for other in catalog.needing(patch_id) if other not in leaving]
    catalogs = {os.path.dirname(path) for path in (source, *catalog.shadowed.get(patch_id, ()))}
    if needing and len(catalogs) == 1:
        raise PatchbayError(
            f"{patch_id} is needed by {', '.join(needing)}, so nothing was removed.",
            next_step=[
                "If vLLM has its change now, keep it: an upstream patch puts nothing on.",
                Hint("Or remove them together", "remove", (*needing, *leaving)),
            ],
        )
    return source


def _require_off(environment: Environment, catalog: Catalog, ids: list[str]) -> None:
    survey = read(environment, catalog).survey
    for patch_id in ids:
        if patch_id not in survey.subjects.by_key:
            continue
        status, applied = survey.status(patch_id), survey.texts(patch_id)[0]
        others = [other for other in survey.ids if other not in ids and survey.status(other).is_on]
        if status.is_on and not applied.journaled and survey.echoes(patch_id, others):
            continue  # It only reads as on because a patch that stays makes the same change.
        if status.is_on or is_partly_on(survey, patch_id):
            flags = () if status.is_on else ("--force",)
            raise PatchbayError(
                f"{patch_id} is {'on' if status.is_on else 'partly on'} in {environment.label}, "
                "so nothing was removed.",
                next_step=Hint("First take it off", "revert", (patch_id,), flags),
            )
