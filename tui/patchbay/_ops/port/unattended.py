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
    return _port_all(reading, catalog, ids, dialogue)[0]


def porting_by_itself(
    reading: Reading, catalog: Catalog, patch_id: str, among: Sequence[str], dialogue: Dialogue
) -> tuple[str, ...]:
    """What to give `port` so that it asks nothing: the patch, after those of `among` that it lies on."""
    build = UnpatchedBuild(reading.environment, reading.survey)

    def under(upper: str) -> list[str]:
        return [each for each in suppliers(reading.survey, upper, build) if each in among]

    ids = bottom_first([patch_id], under)
    ported = _port_all(reading, catalog, ids, dialogue)[1]
    return tuple(ids) if set(ids) <= set(ported) else ()


def _port_all(
    reading: Reading, catalog: Catalog, ids: Sequence[str], dialogue: Dialogue
) -> tuple[Catalog, list[str]]:
    porter, ported = Porter(reading, catalog, dialogue), []
    for patch_id in porter.queue(ids):
        if porter.reading.survey.status(patch_id).state not in (State.DRIFTED, State.INAPPLICABLE):
            ported.append(patch_id)  # It only waited for a patch under it.
            continue
        try:
            port = porter.prepare(patch_id)
            if not port.open_hunks and not port.is_for_other_versions:
                porter.finish(port, None)
                ported.append(patch_id)
        except CancelledError:
            raise
        except PatchbayError:
            continue  # It stays as it was, and its state says why.
    return porter.catalog, ported
