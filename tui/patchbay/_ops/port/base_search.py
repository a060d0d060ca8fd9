"""Finds a build that a patch fits, to merge from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from patchbay._catalog.patch import Patch
from patchbay._edits.edit import Files
from patchbay._ops.dialogue import CancelledError, Dialogue, Impatient
from patchbay._ops.environments import attempt_each
from patchbay._ops.port.bases import recorded_base, release_environment
from patchbay._ops.port.fitting import EditTable, edits_in, paths_of, tables_of, with_edits
from patchbay._ops.status import Reading
from patchbay._ops.trial import Build, minimal_needs, try_apply
from patchbay._planning.form_choice import nearest_first
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.install import NOT_SHIPPED
from patchbay._target.core.versions import release_numbers
from patchbay._target.store import history

MAX_RELEASES_TRIED = 40
RELEASES_AT_ONCE = 8


class FittedForm(NamedTuple):
    """A form of the patch on a build that it fits."""

    form: Patch
    version: str | None
    tables: list[EditTable]
    before: Files
    after: Files
    under: list[Patch]  # the patches that it depends on there, bottom first


class BaseSearch:
    """Searches for a base: a build that one of the patch's forms fits.

    `needs` are always applied first, and any of `neighbours` too if the patch does not fit without it.
    """

    def __init__(
        self,
        patch: Patch,
        target: Build,
        needs: Sequence[Patch],
        neighbours: Sequence[Patch],
        dialogue: Dialogue,
    ) -> None:
        self.forms = nearest_first(patch, target.version)
        self.notes: list[str] = []
        self._target = target
        self._needs = list(needs)
        self._neighbours = list(neighbours)
        self._dialogue = dialogue
        self._has_its_files = False

    def on_release(self, version: str, unasked: bool = False) -> FittedForm | None:
        return self._any_form_on(Build(release_environment(version, self._dialogue, whole_wheel=not unasked)))

    def whole_release(self, base: FittedForm) -> Build | None:
        """All the files of the release that `base` comes from.

        None unless that is a published release other than the target.
        """
        if not base.version or base.version == self._target.version:
            return None
        try:
            build = Build(release_environment(base.version.partition("+")[0], self._dialogue))
            found = self.on(build, base.form, partly_shipped=True)
        except CancelledError:
            raise
        except PatchbayError:
            return None
        return build if found and found.before == base.before else None

    def recorded(self, journal: Reading | None) -> FittedForm | None:
        """Finds a base in the files that were kept on this machine, or else in the environment's history."""
        for form in self.forms:
            base = recorded_base(form)
            if base and (found := self.on(self._target.partial(*base), form, partly_shipped=True)):
                return found
        build = self._from_history(journal) if journal else None
        return self._any_form_on(build) if build else None

    def among_releases(self, hinted: Sequence[str | None]) -> FittedForm | None:
        """Finds a base among releases: first those that the patch or the history names, then the nearest."""
        from patchbay._ops.fetch import releases

        hinted = [*(form.base for form in self.forms), *hinted]
        named = dict.fromkeys(version.partition("+")[0] for version in hinted if version)
        if found := self._first_fit([version for version in named if version != self._target.version]):
            return found
        versions, failures = releases.known(Impatient(self._dialogue))
        for error in failures:
            self.notes.append(f"The package index could not be searched for its old build. {error.title}")
        here = release_numbers(self._target.version)
        others = sorted((version for version in versions if version not in named), key=release_numbers)
        earlier = [version for version in reversed(others) if release_numbers(version) <= here]
        later = [version for version in others if version not in earlier]
        # By turns, since a backport was written for a later release.
        turns = [
            side[start : start + RELEASES_AT_ONCE]
            for start in range(0, MAX_RELEASES_TRIED, RELEASES_AT_ONCE)
            for side in (earlier, later)
        ]
        ordered = [version for turn in turns for version in turn][:MAX_RELEASES_TRIED]
        for start in range(0, len(ordered), RELEASES_AT_ONCE):
            found = self._first_fit(ordered[start : start + RELEASES_AT_ONCE])
            if found or not self._has_its_files:  # then it is for a fork, or for another package
                return found
        return None

    def on(self, build: Build, form: Patch, partly_shipped: bool = False) -> FittedForm | None:
        try:
            tables = tables_of(form, build)
        except PatchbayError:
            return None
        edits = edits_in(tables)
        paths = paths_of(edits)
        if not paths or not build.knows(paths):
            return None
        self._has_its_files |= any(content is not None for content in build.contents(paths).values())

        def on_top_of(neighbours: list[Patch]) -> FittedForm | None:
            under = [*self._needs, *neighbours]
            below = try_apply(build, under)
            before = build.with_files(below.files).contents(paths)
            after = with_edits(before, edits, partly_shipped) if below.fits else None
            if not after or after == before:
                return None
            return FittedForm(form, build.version, tables, before, after, under)

        if found := on_top_of([]):
            return found
        related = self._neighbours_in(build, paths)
        # One more at a time, since a later neighbour may change the very lines that the patch expects.
        stacks = (related[:size] for size in range(1, len(related) + 1))
        enough = next(filter(on_top_of, stacks), None)
        return on_top_of(minimal_needs(enough, on_top_of)) if enough else None

    def _any_form_on(self, build: Build) -> FittedForm | None:
        return next(filter(None, (self.on(build, form) for form in self.forms)), None)

    def _neighbours_in(self, build: Build, paths: list[str]) -> list[Patch]:
        """The neighbours that fit this build and touch these files, after those that they rest on."""
        if not self._neighbours:
            return []
        trial = try_apply(build, [*self._needs, *self._neighbours])
        touching = [key for key in trial.applied if set(paths) & set(trial.after.status(key).files)]
        by_id = {patch.id: patch for patch in self._neighbours}
        return [by_id[patch_id] for patch_id in trial.after.in_order(touching) if patch_id in by_id]

    def _first_fit(self, versions: list[str]) -> FittedForm | None:
        if versions:
            self._dialogue.progress(f"Looking for a release that {self.forms[0].id} fits")
        results = attempt_each(lambda version: self.on_release(version, unasked=True), versions)
        if cancelled := [result for result in results if isinstance(result, CancelledError)]:
            raise cancelled[0]
        return next((result for result in results if isinstance(result, FittedForm)), None)

    def _from_history(self, journal: Reading) -> Build | None:
        """The build that the patch was applied to, as far as the history has its files.

        A write keeps the files as they were before it, and those outlast an upgrade.
        """
        survey, patch_id = journal.survey, self.forms[0].id
        own = survey.texts(patch_id)[0] if patch_id in survey.subjects.by_key else None
        if not own or not own.record or not own.remembered:
            return None
        version = own.remembered.vllm_version
        writes = [
            (subject.remembered.number, subject.record.before)
            for subject in survey.subjects.by_key.values()
            if subject.record and subject.remembered and subject.remembered.vllm_version == version
        ]
        oldest_first = [before for _, before in sorted(writes, key=lambda write: write[0])]
        wanted = [
            (path, before[path]) for before in oldest_first for path in before if path in own.record.before
        ]
        stored = journal.environment.call(
            history.stored, sorted({name for _, name in wanted} - {NOT_SHIPPED})
        )
        files = {path: stored.get(name) for path, name in reversed(wanted) if name in (*stored, NOT_SHIPPED)}
        return self._target.partial(version, files)
