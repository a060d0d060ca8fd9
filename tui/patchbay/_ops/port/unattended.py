"""Ports in memory, where nobody has to be asked. Nothing is saved."""

from __future__ import annotations

from collections.abc import Sequence

from patchbay._catalog.catalog import Catalog
from patchbay._ops.dialogue import CancelledError, Dialogue
from patchbay._ops.port.builds import UnpatchedBuild
from patchbay._ops.port.porter import Porter
from patchbay._ops.port.series import suppliers
from patchbay._ops.status import Reading
from patchbay._planning.state.bound_patch import bottom_first
from patchbay._planning.state.status import State
from patchbay._target.core.errors import PatchbayError


def ported_catalog(reading: Reading, catalog: Catalog, ids: Sequence[str], dialogue: Dialogue) -> Catalog:
    """The catalog with a form for the reading's build added to each of these that ports by itself."""
    porter = Porter(reading, catalog, dialogue)
    for patch_id in porter.queue(ids):
        _port(porter, patch_id)
    return porter.catalog


def porting_by_itself(
    reading: Reading, catalog: Catalog, patch_id: str, among: Sequence[str], dialogue: Dialogue
) -> tuple[str, ...]:
    """The ids to give `port` so that it ports this patch with no questions.

    Empty if it cannot. They are the patch, after those of `among` that it lies on.
    """
    build = UnpatchedBuild(reading.environment, reading.survey)

    def under(upper: str) -> list[str]:
        return [each for each in suppliers(reading.survey, upper, build) if each in among]

    ids = bottom_first([patch_id], under)
    porter = Porter(reading, catalog, dialogue)
    return tuple(ids) if all(_port(porter, each) for each in porter.queue(ids)) else ()


def _port(porter: Porter, patch_id: str) -> bool:
    """Ports one patch in memory if that needs no answers. Returns whether it now fits."""
    if porter.reading.survey.status(patch_id).state not in (State.DRIFTED, State.INAPPLICABLE):
        return True  # It only waited for a patch under it.
    try:
        port = porter.prepare(patch_id)
        if port.open_hunks or port.is_for_other_versions:
            return False
        porter.finish(port, None)
    except CancelledError:
        raise
    except PatchbayError:
        return False  # It stays as it was, and its state says why.
    return True
