"""Each patch's state on releases that are not installed: can I upgrade?"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from patchbay._catalog.catalog import Catalog
from patchbay._ops.adopt.records import mod_source
from patchbay._ops.adopt.sources import default_id
from patchbay._ops.dialogue import CancelledError, Dialogue
from patchbay._ops.environments import Environment, on_all
from patchbay._ops.fetch import releases
from patchbay._ops.port.bases import knowing_bases, known_functions
from patchbay._ops.port.porter import porting_by_itself
from patchbay._ops.profiles import should_be_on
from patchbay._ops.status import Reading, read, unknown_patches
from patchbay._ops.trial import Build, case_of, try_apply, with_their_needs
from patchbay._ops.verdict import judge
from patchbay._pipeline.verdict import Depth, Finding, Kind, in_question
from patchbay._planning.state.status import State, missing_package, ruled_out_by_version
from patchbay._planning.state.survey import Survey
from patchbay._target.core.errors import Hint, PatchbayError, UsageError, sentence

MAX_RELEASES = 100
RELEASES_AT_ONCE = 8


class Cell(NamedTuple):
    state: State | None  # None: the release's wheel alone cannot tell
    reason: str | None
    partly: bool = False  # the patch holds only part of its mod
    hint: Hint | None = None
    ports: bool = False  # it is drifted, and `port` would carry it over with no question
    has_caveats: bool = False  # so its reason matters even where it fits


class Column(NamedTuple):
    release: str
    cells: dict[str, Cell]  # by patch id; empty after an error
    environment: Environment | None = None  # the cached copy, only to be read
    error: PatchbayError | None = None
    findings: Sequence[Finding] = ()
    index_check: releases.IndexCheck = releases.IndexCheck()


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
    catalog = knowing_bases(catalog, ids or known, dialogue)
    return _side_by_side(lambda version: _column(catalog, ids or known, version, dialogue, bool(ids)), wanted)


def _side_by_side(column: Callable[[str], Column], versions: list[str]) -> Iterator[Column]:
    """Works out the columns in threads, since most of the time goes in waiting for the index."""
    pool = ThreadPoolExecutor(RELEASES_AT_ONCE)
    try:
        yield from pool.map(column, versions)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def applied_in(environments: Sequence[Environment], catalog: Catalog) -> tuple[Catalog, list[str]]:
    """A catalog, and the ids of the patches that should be on in any of the environments.

    The catalog also has the applied patches whose patch files are gone.
    """
    kept = {
        patch_id: catalog.patches.get(patch_id, survey.on_disk(patch_id).patch).knowing(
            known_functions(survey, patch_id)
        )
        for survey in on_all(lambda environment: read(environment, catalog).survey, environments)
        for patch_id in should_be_on(survey)
    }
    return catalog._replace(patches={**catalog.patches, **kept}), list(kept)


def _column(catalog: Catalog, ids: Sequence[str], version: str, dialogue: Dialogue, together: bool) -> Column:
    """The state of each patch on one release, or the error that kept it from being read.

    With `together`, the patches are a set that goes on as one, so each may rest on the others.
    """
    try:
        index_check = releases.check_with_index(version, dialogue)
        reading = read(releases.Release(version, dialogue).environment(), catalog)
        cells = {patch_id: _cell(reading.survey, patch_id) for patch_id in ids}
        if together and any(cell.state is not State.PRISTINE for cell in cells.values()):
            cells.update(_fitting_together(cells, reading))
        findings = _judge(reading, cells, together)
        if drifted := {patch_id: cell for patch_id, cell in cells.items() if cell.state is State.DRIFTED}:
            cells.update(_with_ports(drifted, reading, catalog, dialogue))
    except CancelledError:
        raise
    except PatchbayError as error:
        return Column(version, {}, error=error)
    return Column(version, cells, reading.environment, findings=findings, index_check=index_check)


def _judge(reading: Reading, cells: dict[str, Cell], together: bool) -> list[Finding]:
    """The verdict on applying the patches to a release: as one set, or else each by itself."""
    survey = reading.survey
    ids = list(cells) if together else in_question(survey)
    build = Build(reading.environment, survey)
    cases = [case_of(build, survey, ids, build.version)]
    if not together:
        # The type checker is slow to start, so it sees alone only a patch that failed among the others.
        passed = set(cases[0].applied) - {finding.patch for finding in judge(cases)}
        cases = [
            case_of(build, survey, [patch_id], build.version)._replace(
                depth=Depth.FULL if patch_id in passed else Depth.TYPED
            )
            for patch_id in ids
        ]
    partly = [
        Finding(Kind.PARTLY_ADOPTED, patch_id, cells[patch_id].reason or "", node=build.version)
        for patch_id in ids
        if cells[patch_id].partly
    ]
    return list(dict.fromkeys([*judge(cases, as_nodes=False), *partly]))


def _fitting_together(cells: dict[str, Cell], reading: Reading) -> dict[str, Cell]:
    """New cells for the patches that do not fit by themselves, but do on top of the others."""
    survey = reading.survey
    trial = try_apply(Build(reading.environment, survey), with_their_needs(survey, cells))
    fitting = {}
    for patch_id, cell in cells.items():
        if patch_id in trial.applied and cell.state is not State.PRISTINE:
            below = ", ".join(trial.after.rests_on(patch_id)) or "the others"
            fitting[patch_id] = Cell(State.PRISTINE, f"It fits on top of {below}.", cell.partly)
    return fitting


def _with_ports(
    drifted: dict[str, Cell], reading: Reading, catalog: Catalog, dialogue: Dialogue
) -> Iterator[tuple[str, Cell]]:
    flags = ("--release", reading.environment.install.vllm_version or "VERSION")
    for patch_id, cell in drifted.items():
        if ids := porting_by_itself(reading, catalog, patch_id, list(drifted), dialogue):
            way = Hint("It ports by itself; do that", "port", ids, flags)
        else:
            way = cell.hint or Hint("Go through the hunks that differ", "port", (patch_id,), flags)
        yield patch_id, cell._replace(ports=bool(ids), hint=way)


def _cell(survey: Survey, patch_id: str) -> Cell:
    status, subjects = survey.status(patch_id), survey.subjects
    if status.state is State.INAPPLICABLE:
        involved = [subjects.by_key[key] for key in subjects.with_needs([patch_id]) if key in subjects.by_key]
        for subject in involved:
            lacking = missing_package(subject, survey.snapshot)
            if lacking and not ruled_out_by_version(subject, survey.install):
                package = lacking.partition("/")[0]
                return Cell(None, f"It rests on {package}, which is no part of vLLM's wheel.")
    # The status's own hint is left out: it would act on the installed release, and not on this one.
    if patch_id not in subjects.by_key:
        return Cell(status.state, status.reason)
    patch, again = subjects.by_key[patch_id].patch, None
    if (mod := mod_source(patch)) and status.state in (State.DRIFTED, State.INAPPLICABLE):
        named = () if default_id(mod) == patch_id else ("--id", patch_id)
        lead = "Its mod may fit; adopt it anew from that release's image"
        again = Hint(lead, "add", (mod,), (*named, "--replace"), ("--on", "image:NEW_IMAGE"))
    reason = sentence([status.reason, *patch.caveats])
    return Cell(status.state, reason, bool(patch.partly), again, has_caveats=bool(patch.caveats))
