"""Ports a set of patches to one build, each after the patches that it rests on."""

from __future__ import annotations

from collections.abc import Sequence

from patchbay._catalog.catalog import Catalog
from patchbay._catalog.forms import add_form, is_built_in
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.port.builds import UnpatchedBuild
from patchbay._ops.port.merger import Merger
from patchbay._ops.port.patch_port import PatchPort
from patchbay._ops.port.port_status import fits, is_partly_on
from patchbay._ops.port.recorded_bases import record_bases
from patchbay._ops.port.series import suppliers
from patchbay._ops.revise.revision import BUILT_IN_COPIED
from patchbay._ops.status import Reading, interrupted_error, read
from patchbay._planning.change.intent import Intent, RefusedError
from patchbay._planning.state import conditions
from patchbay._planning.state.bound_patch import bottom_first
from patchbay._planning.state.status import State
from patchbay._planning.state.survey import Survey
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.hints import Hint, Message
from patchbay._target.core.named_tuple import NamedTuple


class PortResult(NamedTuple):
    id: str
    state: State  # on the target, now
    was_wiped: bool
    folder: str | None  # where the new form is; None if the patch needed none
    notes: list[Message]

    @property
    def can_go_on(self) -> bool:
        return self.state not in (State.UPSTREAM, State.PATCHED)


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
        self._build = UnpatchedBuild(target.environment, target.survey)
        self._order: list[str] = []

    def queue(self, ids: Sequence[str]) -> list[str]:
        """The ids to port, bottom first: these, and the patches under them that do not fit either."""
        survey = self.reading.survey
        self._order = [each for each in self._in_order(ids) if each in survey.ids]
        return [each for each in self._order if each in ids or not fits(survey.status(each))]

    def prepare(self, patch_id: str, start: str | None = None) -> PatchPort:
        """Merges one patch into the target, and writes nothing. `start` is the release that --from names."""
        self._require_portable(patch_id)
        order = self._in_order([*self._journal.ledger.remembered, *self._order, patch_id])
        merger = Merger(patch_id, order, self.reading, self._build, self._journal, self._dialogue)
        port = merger.merge(start)
        if port.open_hunks and (unnamed := [each for each in self._suppliers(patch_id) if each not in order]):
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
        if form and (gained := [each for each in form.needs if each not in earlier.needs]):
            notes.append(f"It goes on top of {', '.join(gained)}, which the form names in `needs`.")
        folder = None
        if form and own_catalog:
            folder = add_form(form, own_catalog)
            if is_built_in(form):
                notes.append(BUILT_IN_COPIED)
            catalog.patches[port.id] = form._replace(source=folder)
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
        if not fits(status) and (
            unmet := conditions.unmet_requirement(subject, survey.snapshot, survey.stacks)
        ):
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
        """These ids and the patches that they rest on, in the order in which they went on."""
        was_on = self._journal.survey
        stacked = was_on.in_order(each for each in ids if each in was_on.ids)
        survey = self.reading.survey

        def under(patch_id: str) -> tuple[str, ...]:
            # Text is weak evidence, so it never starts the port of a patch that was not asked for.
            likely = [
                each for each in self._suppliers(patch_id) if each in ids or _has_its_place(survey, each)
            ]
            return (*survey.subjects.needs_of(patch_id), *likely)

        return bottom_first([*stacked, *ids], under)

    def _suppliers(self, patch_id: str) -> list[str]:
        """The patches that add lines which this one expects. Empty if it fits, or the history has it."""
        survey = self.reading.survey
        if patch_id in self._journal.ledger.remembered or patch_id not in survey.subjects.by_key:
            return []
        return [] if fits(survey.status(patch_id)) else suppliers(survey, patch_id, self._build)


def _has_its_place(survey: Survey, patch_id: str) -> bool:
    """Whether it fits, alone or on top of others in the catalog."""
    status = survey.status(patch_id)
    return fits(status) or (survey.verdict(patch_id).needs_port and not status.needs_port)


def _fits_once_reverted(survey: Survey, patch_id: str) -> bool:
    """Whether all that is in the way is the patch's own earlier text."""
    from patchbay._planning.change.planner import make_plan

    try:
        return fits(make_plan(survey, Intent(off=(patch_id,))).after.status(patch_id))
    except RefusedError:
        return False
