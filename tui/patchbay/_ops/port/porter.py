"""Ports a set of patches to one build, each after its dependencies."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from patchbay._catalog.catalog import Catalog
from patchbay._ops.adopt.patch_set import named_patches
from patchbay._ops.catalog.writer import save_forms
from patchbay._ops.dialogue import CancelledError, Dialogue
from patchbay._ops.environments import Scope
from patchbay._ops.port.bases import knowing_bases, record_bases
from patchbay._ops.port.fitting import fits, is_partly_on, suppliers
from patchbay._ops.port.merger import Merger
from patchbay._ops.port.patch_port import PatchPort
from patchbay._ops.profiles import should_be_on
from patchbay._ops.status import Reading, read, require_known
from patchbay._ops.trial import Build
from patchbay._pipeline.proposing import interrupted_error
from patchbay._pipeline.verdict import run_faults
from patchbay._planning.change.plan import Intent, RefusedError
from patchbay._planning.change.planner import make_plan
from patchbay._planning.state.bound_patch import bottom_first
from patchbay._planning.state.status import State, unmet_requirement
from patchbay._planning.state.survey import Survey
from patchbay._target.core.errors import Hint, Message, PatchbayError, UsageError


class PortResult(NamedTuple):
    id: str
    state: State  # on the target, now
    was_wiped: bool
    folder: str | None  # where the new form is; None if the patch needed none
    notes: list[Message]

    @property
    def can_go_on(self) -> bool:
        return self.state not in (State.UPSTREAM, State.PATCHED)


class Attempt(NamedTuple):
    """How far the port of one patch got."""

    id: str
    port: PatchPort | None = None
    result: PortResult | None = None
    error: PatchbayError | None = None


# Gives a port whatever answers there are.
Answerer = Callable[[PatchPort], object]


class QuitError(PatchbayError):
    """Raised by an `Answerer` to leave this patch and the rest for later."""


class Porter:
    """Ports patches to the build of `target`, one at a time.

    `journal` is a reading of the environment that the patches were on.
    """

    def __init__(
        self, target: Reading, catalog: Catalog, dialogue: Dialogue, journal: Reading | None = None
    ) -> None:
        if target.ledger.interrupted:
            raise interrupted_error()
        self.reading = target
        self.catalog = catalog
        self._journal = journal or target
        self._dialogue = dialogue
        self._build = Build(target.environment, target.survey)
        self._order: list[str] = []

    @property
    def companions(self) -> list[str]:
        """The patches that should be on, and that fit the target. They may bring names that others use."""
        survey = self.reading.survey
        wanted = should_be_on(self._journal.survey)
        return [key for key in wanted if key in survey.ids and fits(survey.status(key))]

    def queue(self, ids: Sequence[str]) -> list[str]:
        """The ids to port, bottom first: these, and the patches under them that do not fit either."""
        survey = self.reading.survey
        self._order = [patch_id for patch_id in self._in_order(ids) if patch_id in survey.ids]
        return [patch_id for patch_id in self._order if patch_id in ids or not fits(survey.status(patch_id))]

    def attempt_all(
        self,
        queue: Sequence[str],
        own_catalog: str,
        answer: Answerer,
        start: str | None = None,
        earlier: Sequence[Attempt] = (),
    ) -> list[Attempt]:
        """Ports each patch in turn, going on after a failure. One that was ported `earlier` is left alone."""
        attempts = {attempt.id: attempt for attempt in earlier}
        for number, patch_id in enumerate(queue, 1):
            if patch_id in attempts and attempts[patch_id].result:
                continue
            self._dialogue.progress(f"Porting {patch_id}, {number} of {len(queue)}")
            attempts[patch_id] = self.attempt(patch_id, own_catalog, answer, start)
            if isinstance(attempts[patch_id].error, QuitError):
                break
        return [attempts[patch_id] for patch_id in queue if patch_id in attempts]

    def attempt(
        self, patch_id: str, own_catalog: str | None, answer: Answerer, start: str | None = None
    ) -> Attempt:
        """Ports a patch, and saves it unless `answer` leaves a hunk open."""
        port = None
        try:
            port = self.prepare(patch_id, start)
            answer(port)
            return Attempt(patch_id, port, None if port.open_hunks else self.finish(port, own_catalog))
        except CancelledError:
            raise
        except PatchbayError as error:
            return Attempt(patch_id, port, error=error)

    def prepare(self, patch_id: str, start: str | None = None) -> PatchPort:
        """Merges one patch into the target, and writes nothing. `start` is the release that --from names."""
        self._require_portable(patch_id)
        order = self._in_order([*self._journal.ledger.remembered, *self._order, patch_id])
        merger = Merger(patch_id, order, self.reading, self._build, self._journal, self._dialogue)
        port = merger.merge(start)
        unnamed = [other for other in self._suppliers(patch_id) if other not in order]
        if unnamed and port.open_hunks:
            port.notes.append(f"It expects lines from {', '.join(unnamed)}. Port a series in one command.")
        return port

    def finish(self, port: PatchPort, own_catalog: str | None) -> PortResult:
        """Saves the new form once it is seen to fit. With no `own_catalog`, it is only in `self.catalog`."""
        earlier = self.reading.survey.status(port.id)
        stands_alone = fits(earlier) or earlier.outdated or bool(earlier.collides_with)
        form = None if earlier.state is State.UPSTREAM else port.new_form(self.catalog, stands_alone)
        catalog, reading = self.catalog, self.reading
        if form:
            catalog = catalog._replace(patches={**catalog.patches, port.id: form})
            reading = read(reading.environment, catalog)
        status = reading.survey.status(port.id)
        notes: list[Message] = []
        if status.collides_with:
            notes.append(f"It fits this build, but collides with {', '.join(status.collides_with)}.")
        elif not fits(status) and not (status.outdated and _fits_once_reverted(reading.survey, port.id)):
            title = f"{port.id} would still be {status.state.value}, so nothing was saved."
            raise PatchbayError(title, [status.reason or ""], None if status.needs_port else status.hint)
        if form and (gained := [need for need in form.needs if need not in earlier.needs]):
            notes.append(f"It goes on top of {', '.join(gained)}, which the form names in `needs`.")
        if form and port.unproven_start:
            notes.append(
                f"It was ported from {port.unproven_start}, which may be older than patch.toml. Check it."
            )
        folder = None
        if form and own_catalog:
            saved = save_forms(form.forms, self.catalog.patches.get(port.id), own_catalog)
            folder, catalog.patches[port.id] = saved.folder, saved.patch
            notes += saved.notes
        if own_catalog:
            if form or any(view.choice for view in port.hunks):  # so that nobody is asked twice
                record_bases(reading.survey, [port.id])
            port.forget_answers()
        self.catalog, self.reading = catalog, reading
        return PortResult(port.id, status.state, status.lost is not None, folder, notes)

    def _require_portable(self, patch_id: str) -> None:
        survey = self.reading.survey
        status = survey.status(patch_id)
        if status.state is State.INVALID:
            raise PatchbayError(f"{patch_id} cannot be read.", [status.reason or ""], status.hint)
        subject = survey.subjects.by_key[patch_id]
        if not fits(status) and (unmet := unmet_requirement(subject, survey.snapshot, survey.stacks)):
            way = f"If that no longer holds, change its [[require]] in {status.source}."
            raise PatchbayError(f"{patch_id} requires what this build lacks.", [unmet], way)
        if status.lost and status.lost.edited:  # The file would pass for one of the new build's own.
            raise PatchbayError(f"{patch_id} cannot be ported yet.", [status.reason or ""], status.hint)
        if is_partly_on(survey, patch_id):
            raise PatchbayError(
                f"{patch_id} was edited after it went on, so a port would not help.",
                [status.reason or ""],
                [
                    Hint("Keep those edits in the patch", "capture", flags=("--into", patch_id)),
                    Hint("Or overwrite them", "apply", (patch_id,), ("--force",)),
                ],
            )

    def _in_order(self, ids: Sequence[str]) -> list[str]:
        """These ids and their dependencies, in the order in which they were applied."""
        was_on = self._journal.survey
        stacked = was_on.in_order(key for key in ids if key in was_on.ids)
        survey = self.reading.survey

        def under(patch_id: str) -> tuple[str, ...]:
            # Text is weak evidence, so it never starts the port of a patch that was not asked for.
            likely = [key for key in self._suppliers(patch_id) if key in ids or _fits_somewhere(survey, key)]
            return (*survey.subjects.needs_of(patch_id), *likely)

        return bottom_first([*stacked, *ids], under)

    def _suppliers(self, patch_id: str) -> list[str]:
        """The patches that add lines which this one expects. Empty if it fits, or the history has it."""
        survey = self.reading.survey
        if patch_id in self._journal.ledger.remembered or patch_id not in survey.subjects.by_key:
            return []
        return [] if fits(survey.status(patch_id)) else suppliers(survey, patch_id, self._build)


def _fits_somewhere(survey: Survey, patch_id: str) -> bool:
    """Whether it fits, alone or on top of others in the catalog."""
    status = survey.status(patch_id)
    return fits(status) or (survey.verdict(patch_id).needs_port and not status.needs_port)


def _fits_once_reverted(survey: Survey, patch_id: str) -> bool:
    """Whether all that is in the way is the patch's own earlier text."""
    try:
        return fits(make_plan(survey, Intent(off=(patch_id,))).after.status(patch_id))
    except RefusedError:
        return False


def start_ports(
    scope: Scope,
    ids: Sequence[str],
    dialogue: Dialogue,
    *,
    applied: bool = False,
    wiped: bool = False,
    release: str | None = None,
) -> tuple[Porter, list[str]]:
    """Returns a `Porter` for the chosen build, and the ids to port in turn.

    It needs an environment, unless only `release` and plain ids are given.
    """
    if not (ids or applied or wiped):
        way = Hint("After an upgrade, port all that it wiped", "port", flags=("--wiped",))
        raise UsageError("Name the patches to port, or give --applied or --wiped.", next_step=way)
    catalog, journal = scope.catalog(), None
    ids = named_patches(ids, catalog)
    needs_one = applied or wiped or not release or scope.env or scope.on
    environments = (scope.for_reading() if needs_one else scope.find()).environments
    installed = [environment.install.vllm_version for environment in environments]
    are_nodes_of_one_build = len(scope.on) > 1 and len(set(installed)) == 1
    if len(environments) > 1 and needs_one and not are_nodes_of_one_build:
        choices = [environment.as_choice for environment in environments]
        raise UsageError("A patch is ported to one build at a time.", choices, "Name one of them.")
    catalog = knowing_bases(catalog, ids, dialogue, installed[:1])
    if environments:
        journal = read(environments[0], catalog)
        if applied or wiped:
            ids = list(dict.fromkeys([*ids, *_once_applied(journal, applied)]))
    if release:
        from patchbay._ops.fetch.releases import Release

        # A patch whose file is gone is still in the journal, which the release does not have.
        kept = journal.survey.subjects.by_key if journal else {}
        patches = [kept[patch_id].patch for patch_id in ids if patch_id in kept]
        known = {patch.id: catalog.patches.get(patch.id, patch).knowing(patch.functions) for patch in patches}
        catalog = catalog._replace(patches={**catalog.patches, **known})
        target = read(Release(release, dialogue).environment(), catalog)
    else:
        assert journal
        target = journal
    require_known(ids, [target])
    porter = Porter(target, catalog, dialogue, journal)
    return porter, porter.queue(ids)


def _once_applied(reading: Reading, applied: bool) -> list[str]:
    """The patches that an upgrade wiped or broke, and with `applied` all that are on, in their order."""
    survey, remembered = reading.survey, reading.ledger.remembered
    on = set(should_be_on(survey))
    if not applied:  # One that only adds files outlives an upgrade, unlike the names that it uses.
        version = survey.install.vllm_version
        older = [key for key in on if key in remembered and remembered[key].vllm_version != version]
        on = set(run_faults(reading.environment, survey, [key for key in older if survey.status(key).is_on]))
    chosen = [patch_id for patch_id in survey.ids if patch_id in on or survey.status(patch_id).lost]
    return sorted(chosen, key=lambda patch_id: remembered[patch_id].number if patch_id in remembered else 0)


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

    Empty if it cannot. They are the patch, after those of `among` that it depends on.
    """
    build = Build(reading.environment, reading.survey)

    def under(upper: str) -> list[str]:
        return [lower for lower in suppliers(reading.survey, upper, build) if lower in among]

    ids = bottom_first([patch_id], under)
    porter = Porter(reading, catalog, dialogue)
    return tuple(ids) if all(_port(porter, queued) for queued in porter.queue(ids)) else ()


def _port(porter: Porter, patch_id: str) -> bool:
    """Ports one patch in memory if that needs no answers. Returns whether it now fits."""
    if porter.reading.survey.status(patch_id).state not in (State.DRIFTED, State.INAPPLICABLE):
        return True  # It only waited for a patch under it.
    return porter.attempt(patch_id, None, _keep_to_its_versions).result is not None


def _keep_to_its_versions(port: PatchPort) -> None:
    if port.is_for_other_versions:
        raise PatchbayError(f"{port.id} is marked as being for other versions.")
