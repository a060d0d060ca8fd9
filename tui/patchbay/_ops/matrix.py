"""Each patch's state on releases that are not installed: can I upgrade?"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from patchbay._catalog.catalog import Catalog
from patchbay._ops.adopt.sources import default_id
from patchbay._ops.dialogue import CancelledError, Dialogue
from patchbay._ops.environments import Environment, on_all
from patchbay._ops.fetch import releases
from patchbay._ops.profiles import applied_once
from patchbay._ops.status import Reading, read, unknown_patches
from patchbay._planning.state import conditions
from patchbay._planning.state.joint_trial import try_together
from patchbay._planning.state.status import State
from patchbay._planning.state.survey import Survey
from patchbay._target.core.errors import PatchbayError, UsageError
from patchbay._target.core.hints import Hint, sentence
from patchbay._target.core.named_tuple import NamedTuple

MAX_RELEASES = 100
RELEASES_AT_ONCE = 8


class Cell(NamedTuple):
    state: State | None  # None: the release's wheel alone cannot tell
    reason: str | None
    partly: bool = False  # the patch holds only part of its mod
    hint: Hint | None = None
    ports: bool = False  # it is drifted, and `port` would carry it over with no question

    @property
    def survives(self) -> bool:
        """Whether the patch's whole change can be had on that release."""
        return self.state in (State.PRISTINE, State.UPSTREAM) and not self.partly


class Column(NamedTuple):
    release: str
    cells: dict[str, Cell]  # by patch id; empty after an error
    environment: Environment | None = None  # the cached copy, only to be read
    error: PatchbayError | None = None


def columns(
    catalog: Catalog, ids: Sequence[str], versions: Sequence[str], dialogue: Dialogue
) -> Iterator[Column]:
    """Yields the patches' states on each release, in the order given.

    Empty `ids` means every patch. A release that fails stops no other.
    """
    known = sorted({*catalog.patches, *catalog.broken})
    if unknown := [patch_id for patch_id in ids if patch_id not in known]:
        raise unknown_patches(unknown, known)
    wanted = list(dict.fromkeys(map(releases.normal_version, versions)))
    if len(wanted) > MAX_RELEASES:
        raise UsageError(f"A matrix has at most {MAX_RELEASES} releases.", next_step="Name fewer.")
    return _side_by_side(lambda version: _column(catalog, ids or known, version, dialogue, bool(ids)), wanted)


def _side_by_side(column: Callable[[str], Column], versions: list[str]) -> Iterator[Column]:
    """Works out the columns in threads, since most of the time goes in waiting for the index."""
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(RELEASES_AT_ONCE)
    try:
        yield from pool.map(column, versions)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def applied_in(environments: Sequence[Environment], catalog: Catalog) -> tuple[Catalog, list[str]]:
    """A catalog, and the ids of the patches that are on in any of the environments.

    The catalog also has the applied patches whose patch files are gone.
    """
    kept = {
        patch_id: survey.on_disk(patch_id).patch
        for survey in on_all(lambda each: read(each, catalog).survey, environments)
        for patch_id in applied_once(survey)
    }
    return catalog._replace(patches={**kept, **catalog.patches}), sorted(kept)


def _column(catalog: Catalog, ids: Sequence[str], version: str, dialogue: Dialogue, together: bool) -> Column:
    """The state of each patch on one release, or the error that kept it from being read.

    With `together`, the patches are a set that goes on as one, so each may rest on the others.
    """
    try:
        reading = read(releases.Release(version, dialogue).environment(), catalog)
        cells = {patch_id: _cell(reading.survey, patch_id) for patch_id in ids}
        for patch_id, lower in try_together(reading.survey, ids).items() if together else ():
            if cells[patch_id].state is not State.PRISTINE:
                reason = f"It fits on top of {', '.join(lower) or 'the others'}."
                cells[patch_id] = Cell(State.PRISTINE, reason, cells[patch_id].partly)
        if drifted := {patch_id: cell for patch_id, cell in cells.items() if cell.state is State.DRIFTED}:
            cells.update(_with_ports(drifted, reading, catalog, dialogue))
    except CancelledError:
        raise
    except PatchbayError as error:
        return Column(version, {}, error=error)
    return Column(version, cells, reading.environment)


def _with_ports(
    drifted: dict[str, Cell], reading: Reading, catalog: Catalog, dialogue: Dialogue
) -> Iterator[tuple[str, Cell]]:
    from patchbay._ops.port.unattended import porting_by_itself

    flags = ("--release", reading.environment.install.vllm_version or "VERSION")
    for patch_id, cell in drifted.items():
        if ids := porting_by_itself(reading, catalog, patch_id, list(drifted), dialogue):
            yield (
                patch_id,
                cell._replace(ports=True, hint=Hint("It ports by itself; do that", "port", ids, flags)),
            )
        else:
            way = cell.hint or Hint("Go through the hunks that differ", "port", (patch_id,), flags)
            yield patch_id, cell._replace(hint=way)


def _cell(survey: Survey, patch_id: str) -> Cell:
    status, subjects = survey.status(patch_id), survey.subjects
    if status.state is State.INAPPLICABLE:
        involved = [
            subjects.by_key[each] for each in subjects.with_needs([patch_id]) if each in subjects.by_key
        ]
        for subject in involved:
            lacking = conditions.missing_package(subject, survey.snapshot)
            if lacking and not conditions.ruled_out_by_version(subject, survey.install):
                package = lacking.partition("/")[0]
                return Cell(None, f"It rests on {package}, which is no part of vLLM's wheel.")
    # The status's own hint is left out: it would act on the installed release, and not on this one.
    if patch_id not in subjects.by_key:
        return Cell(status.state, status.reason)
    patch, again = subjects.by_key[patch_id].patch, None
    if patch.mod and status.state in (State.DRIFTED, State.INAPPLICABLE):
        named = () if default_id(patch.mod) == patch_id else ("--id", patch_id)
        lead = "Its mod may fit; adopt it anew from that release's image"
        again = Hint(lead, "add", (patch.mod,), (*named, "--replace"), ("--on", "image:NEW_IMAGE"))
    return Cell(status.state, sentence([status.reason, *patch.caveats]), bool(patch.partly), again)
