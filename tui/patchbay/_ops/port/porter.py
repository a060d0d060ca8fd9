"""Ports a set of patches to one build, each after the patches that it rests on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from patchbay._catalog.catalog import Catalog
from patchbay._catalog.forms import add_form, is_built_in
from patchbay._catalog.patch import Patch
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.port.base_search import BaseSearch, FittedForm
from patchbay._ops.port.builds import TargetBuild, UnpatchedBuild
from patchbay._ops.port.fault_finder import FaultFinder
from patchbay._ops.port.form_edits import tables_of, was_edited, with_patches
from patchbay._ops.port.patch_hunks import from_base, from_context
from patchbay._ops.port.patch_port import PatchPort
from patchbay._ops.port.recorded_bases import record_bases
from patchbay._ops.port.revision import BUILT_IN_COPIED
from patchbay._ops.status import Reading, interrupted_error, read
from patchbay._planning.change.intent import Intent, RefusedError
from patchbay._planning.change.planner import make_plan
from patchbay._planning.state import conditions
from patchbay._planning.state.status import PatchStatus, State
from patchbay._porting.outcomes import PortedHunk, PortOutcome
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.hints import Hint, Message


def fits(status: PatchStatus) -> bool:
    """Whether a patch needs no port. A wiped one reads `drifted` while the files that it added are left."""
    return status.state in (State.PRISTINE, State.PATCHED, State.UPSTREAM) or bool(
        status.lost and status.lost.fits
    )


class PortResult(NamedTuple):
    id: str
    state: State  # on the target, now
    was_wiped: bool
    folder: str | None  # where the new form is; None if the patch needed none
    notes: list[Message]


class Porter:
    """`target` is a reading of the build to port to. `journal` is of the one that the patches were on."""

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
        """These, and those under them that do not fit either, bottom first."""
        survey = self.reading.survey
        self._order = [each for each in self._in_order(ids) if each in survey.ids]
        return [each for each in self._order if each in ids or not fits(survey.status(each))]

    def prepare(self, patch_id: str, start: str | None = None, search: bool = True) -> PatchPort:
        """Merges, and writes nothing. `start` is --from. Without `search`, no other release is fetched."""
        patch = self._portable(patch_id)
        survey = self.reading.survey
        needs = self._patches(survey.subjects.with_needs([patch_id])[:-1])
        # A series often names no `needs`, so whatever went on earlier may be what it rests on.
        order = self._in_order([*self._journal.ledger.remembered, *self._order, patch_id])
        below = self._patches(order[: order.index(patch_id)])
        neighbours = [each for each in below if each not in needs]
        finder = BaseSearch(patch, self._build, needs, neighbours, self._dialogue)
        base = self._base(finder, patch, start, search)
        companions = self._patches([each for each in order if each != patch_id])
        if base:
            # Where it fits the target as it is, that is its base, but says nothing of what it was meant for.
            intended = (finder.recorded(self._journal) if fits(survey.status(patch_id)) else None) or base
            target = self._target(patch_id, base.under)
            hunks, checks = (
                self._doubted(from_base(base, target)),
                FaultFinder(target, intended, companions, finder),
            )
            port = PatchPort(base.form, base.tables, base.under, hunks, target, base.version, checks)
        else:
            port = self._from_context(finder, needs, neighbours, companions)
        port.notes += finder.notes
        subject = survey.subjects.by_key[patch_id]
        port.is_for_other_versions = bool(conditions.ruled_out_by_version(subject, survey.install))
        if port.is_for_other_versions:
            port.notes.append(f"Its author made it for vLLM {patch.versions} only.")
        return port

    def finish(self, port: PatchPort, own_catalog: str | None) -> PortResult:
        """Saves the new form once it is seen to fit. With no `own_catalog`, it is only in `self.catalog`."""
        form = port.new_form(self.catalog)
        catalog, reading = self.catalog, self.reading
        if form:
            catalog = catalog._replace(patches={**catalog.patches, port.id: form})
            reading = read(reading.environment, catalog)
        status, notes = reading.survey.status(port.id), []
        if status.collides_with:
            notes.append(f"It fits this build, but collides with {', '.join(status.collides_with)}.")
        elif not fits(status) and not (status.outdated and self._fits_in_place_of_earlier(reading, port.id)):
            title = f"{port.id} would still be {status.state.value}, so nothing was saved."
            raise PatchbayError(title, [status.reason or ""], None if status.needs_port else status.hint)
        folder = None
        if form and own_catalog:
            folder = add_form(form, own_catalog)
            if is_built_in(form):
                notes.append(BUILT_IN_COPIED)
            catalog.patches[port.id] = form._replace(source=folder)
            record_bases(reading.survey, [port.id])
        if own_catalog:
            port.forget_answers()
        self.catalog, self.reading = catalog, reading
        return PortResult(port.id, status.state, status.lost is not None, folder, [*notes])

    @staticmethod
    def _fits_in_place_of_earlier(reading: Reading, patch_id: str) -> bool:
        try:
            make_plan(reading.survey, Intent(on=(patch_id,)))
        except RefusedError:
            return False
        return True

    def _portable(self, patch_id: str) -> Patch:
        survey = self.reading.survey
        status = survey.status(patch_id)
        if status.state is State.INVALID:
            raise PatchbayError(f"{patch_id} cannot be read.", [status.reason or ""], status.hint)
        subject = survey.subjects.by_key[patch_id]
        if lacking := conditions.missing_package(subject, survey.snapshot):
            raise PatchbayError(f"{patch_id} cannot be ported to this build.", [lacking])
        if was_edited(survey, patch_id):
            raise PatchbayError(
                f"{patch_id} was edited after it went on, so a port would not help.",
                [status.reason or ""],
                [
                    Hint("Keep those edits in the patch", "capture", flags=("--into", patch_id)),
                    Hint("Or overwrite them", "apply", (patch_id,), ("--force",)),
                ],
            )
        return subject.patch

    def _base(self, finder: BaseSearch, patch: Patch, start: str | None, search: bool) -> FittedForm | None:
        if start and (found := finder.on_release(start)):
            return found
        fits_already = fits(self.reading.survey.status(patch.id))
        found = finder.on(self._build, patch, partly_shipped=True) if fits_already else None
        was_on = self._journal.survey
        if not found and patch.id in was_on.subjects.by_key and fits(was_on.status(patch.id)):
            installed = UnpatchedBuild(self._journal.environment, was_on)  # The target is a release.
            found = finder.on(installed, was_on.subjects.by_key[patch.id].patch, partly_shipped=True)
        found = found or finder.recorded(self._journal)
        if start and not found and not fits_already:
            raise PatchbayError(
                f"{patch.id} does not fit vLLM {start}, so it cannot be ported from there.",
                next_step="Name the release that it was written for, or leave --from out to search for it.",
            )
        if start and found:
            finder.notes.append(f"It does not fit vLLM {start}, so --from was not used.")
        if found or fits_already or not search:
            return found
        memory = self._journal.ledger.remembered.get(patch.id)
        return finder.among_releases([memory.vllm_version if memory else None])

    def _from_context(
        self, finder: BaseSearch, needs: list[Patch], neighbours: list[Patch], companions: list[Patch]
    ) -> PatchPort:
        """With no base to tell what it rests on, a patch under it counts if it leaves fewer hunks open."""

        form = finder.forms[0]

        def attempt(under: list[Patch]) -> PatchPort:
            target = self._target(form.id, under)
            tables = tables_of(form, target)
            hunks, checks = (
                self._doubted(from_context(tables, target)),
                FaultFinder(target, None, companions, finder),
            )
            return PatchPort(form, tables, under, hunks, target, None, checks)

        def trouble(port: PatchPort) -> int:
            return sum(
                list(PortOutcome).index(view.outcome)
                for view in port.hunks
                if view.outcome is not PortOutcome.FITS
            )

        under, best = needs, attempt(needs)
        for other in neighbours:
            files = with_patches(self._build, [*under, other]) if trouble(best) else None
            if files and not files.keys().isdisjoint(best.files):
                port = attempt([*under, other])
                under, best = ([*under, other], port) if trouble(port) < trouble(best) else (under, best)
        return best

    def _target(self, patch_id: str, under: list[Patch]) -> TargetBuild:
        files = with_patches(self._build, under)
        if files is None:
            stuck = next(
                each for n, each in enumerate(under, 1) if with_patches(self._build, under[:n]) is None
            )
            raise PatchbayError(
                f"{patch_id} rests on {stuck.id}, which does not fit this build.",
                next_step=Hint("Port them together", "port", (stuck.id, patch_id)),
            )
        return TargetBuild(self._build, files)

    def _doubted(self, hunks: list[PortedHunk]) -> list[PortedHunk]:
        """A change that is there already is upstream only if the file is as it shipped."""
        survey = self.reading.survey

        def is_edited(path: str) -> bool:
            stack = survey.stacks.at(path)
            return stack is not None and path in survey.snapshot.shipped and not stack.reaches_shipped

        why = (
            "The file has this change already, but was edited after it was installed. The proposal drops it."
        )
        return [
            hunk._replace(outcome=PortOutcome.REVIEW, why=why)
            if hunk.outcome is PortOutcome.UPSTREAM and is_edited(hunk.path)
            else hunk
            for hunk in hunks
        ]

    def _in_order(self, ids: Sequence[str]) -> list[str]:
        """With what they rest on, in the order in which they went on."""
        was_on = self._journal.survey
        stacked = was_on.in_order(each for each in ids if each in was_on.ids)
        return self.reading.survey.subjects.with_needs([*stacked, *ids])

    def _patches(self, ids: Sequence[str]) -> list[Patch]:
        by_key = self.reading.survey.subjects.by_key
        return [by_key[each].patch for each in ids if each in by_key]
