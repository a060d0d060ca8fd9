"""Finds out whether sources that were added apart would give another result one after the other."""

from __future__ import annotations

import os
from collections.abc import Sequence

from patchbay._catalog.catalog import Catalog
from patchbay._catalog.patch import Patch
from patchbay._ops.adopt.convert import AddOptions
from patchbay._ops.adopt.mod_runner import ModRunner
from patchbay._ops.adopt.sources import Mod
from patchbay._ops.adopt.trial_apply import goes_on
from patchbay._ops.environments import Environment
from patchbay._ops.status import read
from patchbay._planning.change.intent import RefusedError

MAX_TRIED = 3  # for each source, since each try is a run


def mod_depends_on(
    mod: Mod,
    patch_id: str | None,
    others: dict[str, set[str]],
    options: AddOptions,
    catalog: Catalog,
    runner: ModRunner,
) -> list[str]:
    """The other patches after which the mod does something else. `patch_id` is None if it gave no patch."""
    own = others.get(patch_id or "", set())
    related = [
        each
        for each, files in others.items()
        if each != patch_id and (files & own or any(mod.mentions(os.path.basename(path)) for path in files))
    ]
    for below in _groups(related):
        try:
            result = runner.run(mod, options, catalog, below)
        except RefusedError:
            continue
        made_changes = result.effects.status == 0 and bool(result.effects.changes)
        if made_changes and (patch_id is None or not runner.reproduces(catalog, [*below, patch_id], result)):
            return below
        if patch_id and not made_changes:
            continue  # It fails after them: they are alternatives, and `apply` will say so.
        if below == related:
            break
    return []


def diff_depends_on(
    patch: Patch, others: dict[str, set[str]], catalog: Catalog, environment: Environment
) -> list[str]:
    """The other patches that a diff, which does not fit by itself, fits on top of."""
    related = [each for each, files in others.items() if each != patch.id and files & others[patch.id]]
    if not related or goes_on(read(environment, catalog), [patch.id]):
        return []
    for below in _groups(related):
        stacked = catalog._replace(patches={**catalog.patches, patch.id: patch._replace(needs=tuple(below))})
        if goes_on(read(environment, stacked), [patch.id]):
            return below
    return []


def _groups(related: list[str]) -> Sequence[list[str]]:
    """The sets of patches to try underneath: all of `related` together, then the first few one by one."""
    return (
        [related, *([each] for each in related[:MAX_TRIED])] if len(related) > 1 else [related] * len(related)
    )
