"""Merges one patch into the target, from the best base that can be had."""

from __future__ import annotations

from patchbay._catalog.patch import Patch
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.port.base_search import BaseSearch, FittedForm
from patchbay._ops.port.builds import TargetBuild, UnpatchedBuild
from patchbay._ops.port.fault_finder import FaultFinder
from patchbay._ops.port.form_edits import EditTable, tables_of, with_patches
from patchbay._ops.port.patch_hunks import from_base, from_context
from patchbay._ops.port.patch_port import PatchPort
from patchbay._ops.port.port_status import fits
from patchbay._ops.status import Reading
from patchbay._planning.state import conditions
from patchbay._planning.state.status import State
from patchbay._porting.outcomes import PortedHunk, PortOutcome, replaced
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.hints import Hint

_EDITED_SINCE = (
    "The file has this change, but was edited after it was installed. The proposal drops the hunk."
)
_LOOK_ALIKE = "It fits as it is, but the code that it was written for has changed. Check where it lands"


class Merger:
    """Merges one patch into the target.

    `order` lists it among the patches that go on with it, bottom first.
    """

    def __init__(
        self,
        patch_id: str,
        order: list[str],
        target: Reading,
        build: UnpatchedBuild,
        journal: Reading,
        dialogue: Dialogue,
    ) -> None:
        self._survey, self._build, self._journal = target.survey, build, journal
        self._subject = self._survey.subjects.by_key[patch_id]
        self._status = self._survey.status(patch_id)
        self._needs = self._patches(self._survey.subjects.with_needs([patch_id])[:-1])
        # A series often names no `needs`, so whatever goes on earlier may be what it rests on.
        below = self._patches(order[: order.index(patch_id)])
        self._neighbours = [each for each in below if each not in self._needs]
        self._companions = self._patches(
            [each for each in dict.fromkeys([*order, *self._survey.ids]) if each != patch_id]
        )
        self._search = BaseSearch(self._subject.patch, build, self._needs, self._neighbours, dialogue)

    def merge(self, start: str | None) -> PatchPort:
        base = self._base(start)
        # A diff whose file has gone can seem to name another package. The base's paths tell.
        lacking = conditions.missing_package(self._subject, self._survey.snapshot)
        if lacking and (base is None or set(self._subject.paths) <= set(base.before)):
            raise PatchbayError(f"{self._status.id} cannot be ported to this build.", [lacking])
        as_it_is = fits(self._status) and self._search.on(
            self._build, self._subject.patch, partly_shipped=True
        )
        if as_it_is:
            port = self._where_it_fits(as_it_is, base)
        else:
            port = self._from_base(base, base) if base else self._from_context()
        port.notes += self._search.notes
        return port

    def _base(self, start: str | None) -> FittedForm | None:
        search, patch_id, was_on = self._search, self._status.id, self._journal.survey
        if start and (found := search.on_release(start)):
            return found
        found = None
        if was_on.install != self._survey.install and patch_id in was_on.subjects.by_key:
            installed = UnpatchedBuild(self._journal.environment, was_on)  # The target is a release.
            form = was_on.subjects.by_key[patch_id].patch
            found = search.on(installed, form, partly_shipped=True) if fits(was_on.status(patch_id)) else None
        found = found or search.recorded(self._journal)
        if start and not found and not fits(self._status):
            raise PatchbayError(
                f"{patch_id} does not fit vLLM {start}, so it cannot be ported from there.",
                next_step=Hint(
                    "Name the release that it was written for, or search for that", "port", (patch_id,)
                ),
            )
        if start:
            search.notes.append(f"It does not fit vLLM {start}, so it was not ported from there.")
        if found or fits(self._status):
            return found
        memory = self._journal.ledger.remembered.get(patch_id)
        return search.among_releases([memory.vllm_version if memory else None])

    def _where_it_fits(self, as_it_is: FittedForm, base: FittedForm | None) -> PatchPort:
        """Makes the port of a patch that fits as it is, checking against its base where the hunks land.

        Fitting is not always enough: it may match similar lines elsewhere, or a name may be gone.
        """
        if base is None or base.form.form_folder != as_it_is.form.form_folder:
            return self._from_base(as_it_is, base or as_it_is)
        target = self._target(base.under)
        hunks = self._hunks(from_base(base, target))
        outcomes = {hunk.outcome for hunk in hunks}
        changes = [each for hunk in hunks for each in hunk.replacements]
        merged = replaced(target.contents([each.path for each in changes]), changes)
        lands_elsewhere = {**as_it_is.before, **merged} != as_it_is.after
        repeats = any(each.is_repeat for hunk in hunks for each in hunk.placements)
        if (
            repeats
            or all(each.is_clean for each in outcomes)
            or (lands_elsewhere and PortOutcome.CONFLICT not in outcomes)
        ):
            return self._port(base.form, base.tables, base.under, hunks, target, base, base)
        target = self._target(as_it_is.under)
        now = _with_strays_marked(self._hunks(from_base(as_it_is, target)), hunks)
        port = self._port(as_it_is.form, as_it_is.tables, as_it_is.under, now, target, as_it_is, base)
        if PortOutcome.CONFLICT in outcomes and not port.open_hunks:
            port.notes.append(Hint(_LOOK_ALIKE, "diff", (port.id,)))
        return port

    def _from_base(self, base: FittedForm, intended: FittedForm) -> PatchPort:
        target = self._target(base.under)
        hunks = self._hunks(from_base(base, target))
        return self._port(base.form, base.tables, base.under, hunks, target, base, intended)

    def _from_context(self) -> PatchPort:
        """Makes the port from the patch's own context lines, when no base was found.

        An earlier patch is put under it if the hunks then merge better.
        """
        form = self._search.forms[0]

        def attempt(under: list[Patch]) -> PatchPort:
            target = self._target(under)
            tables = tables_of(form, target)
            return self._port(
                form, tables, under, self._hunks(from_context(tables, target)), target, None, None
            )

        def trouble(port: PatchPort) -> int:
            outcomes = [view.outcome for view in port.hunks if view.outcome is not PortOutcome.FITS]
            return sum(map(list(PortOutcome).index, outcomes))

        under, best = self._needs, attempt(self._needs)
        for other in self._neighbours:
            files = with_patches(self._build, [*under, other]) if trouble(best) else None
            if files and not files.keys().isdisjoint(best.files):
                port = attempt([*under, other])
                under, best = ([*under, other], port) if trouble(port) < trouble(best) else (under, best)
        return best

    def _port(
        self,
        form: Patch,
        tables: list[EditTable],
        under: list[Patch],
        hunks: list[PortedHunk],
        target: TargetBuild,
        base: FittedForm | None,
        intended: FittedForm | None,
    ) -> PatchPort:
        checks = FaultFinder(target, intended, self._companions, self._search, fits(self._status))
        port = PatchPort(form, tables, under, hunks, target, base.version if base else None, checks)
        if fits(self._status) and not port.open_hunks:
            port.notes += checks.notes
        if conditions.ruled_out_by_version(self._subject._replace(patch=form), self._survey.install):
            port.is_for_other_versions = True
            port.notes.append(f"It is marked as being for vLLM {form.versions} only.")
        return port

    def _target(self, under: list[Patch]) -> TargetBuild:
        files = with_patches(self._build, under)
        if files is None:
            stuck = next(
                each for n, each in enumerate(under, 1) if with_patches(self._build, under[:n]) is None
            )
            raise PatchbayError(
                f"{self._status.id} rests on {stuck.id}, which does not fit this build.",
                next_step=Hint("Port them together", "port", (stuck.id, self._status.id)),
            )
        return TargetBuild(self._build, files)

    def _hunks(self, merged: list[PortedHunk]) -> list[PortedHunk]:
        """Corrects the outcomes: all are upstream if the patch is, and an upstream hunk in an edited file
        needs review.
        """
        survey = self._survey
        if self._status.state is State.UPSTREAM:
            return [hunk._replace(outcome=PortOutcome.UPSTREAM, why="", placements=()) for hunk in merged]

        def is_edited(path: str) -> bool:
            stack = survey.stacks.at(path)
            return stack is not None and path in survey.snapshot.shipped and not stack.reaches_shipped

        return [
            hunk._replace(outcome=PortOutcome.REVIEW, why=_EDITED_SINCE)
            if hunk.outcome is PortOutcome.UPSTREAM and is_edited(hunk.path)
            else hunk
            for hunk in merged
        ]

    def _patches(self, ids: list[str]) -> list[Patch]:
        by_key = self._survey.subjects.by_key
        return [by_key[each].patch for each in ids if each in by_key]


def _with_strays_marked(now: list[PortedHunk], meant: list[PortedHunk]) -> list[PortedHunk]:
    """Marks for review each hunk that fits in another function than the one that it was written for."""
    doubts = {(hunk.path, hunk.old.text): hunk.place for hunk in meant if not hunk.outcome.is_clean}

    def marked(hunk: PortedHunk) -> PortedHunk:
        was = doubts.get((hunk.path, hunk.old.text), hunk.place)
        if was == hunk.place or hunk.outcome is not PortOutcome.FITS:
            return hunk
        why = f"It was written for {was or 'the module'}, and its lines fit in {hunk.place or 'the module'}."
        return hunk._replace(outcome=PortOutcome.REVIEW, why=why)

    return [marked(hunk) for hunk in now]
