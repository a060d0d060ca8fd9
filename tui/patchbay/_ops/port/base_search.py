"""Finds a build that a patch fits, to merge from."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from patchbay._catalog.patch import Patch
from patchbay._edits.edit import Files
from patchbay._ops.dialogue import CancelledError, Dialogue
from patchbay._ops.parallel import attempt_each
from patchbay._ops.port.builds import BuildFiles, PartialBuild, UnpatchedBuild
from patchbay._ops.port.form_edits import EditTable, edits_in, paths_of, tables_of, with_edits, with_patches
from patchbay._ops.port.recorded_bases import recorded_base
from patchbay._ops.status import Reading
from patchbay._planning.form_choice import nearest_first, release_numbers
from patchbay._target.core.digests import NOT_SHIPPED
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.named_tuple import NamedTuple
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
    under: list[Patch]  # the patches that it rests on there, bottom first


class BaseSearch:
    """Searches for a base: a build that one of the patch's forms fits.

    `needs` always go on first. Any of `neighbours` goes on too if the patch does not fit without it.
    """

    def __init__(
        self,
        patch: Patch,
        target: BuildFiles,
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
        from patchbay._ops.fetch.releases import Release

        build = UnpatchedBuild(Release(version, self._dialogue, whole_wheel=not unasked).environment())
        return next(filter(None, (self.on(build, form) for form in self.forms)), None)

    def whole_release(self, base: FittedForm) -> BuildFiles | None:
        """All the files of the release that `base` comes from.

        None unless that is a published release other than the target.
        """
        from patchbay._ops.fetch.releases import Release

        if not base.version or base.version == self._target.version:
            return None
        try:
            release = Release(base.version.partition("+")[0], self._dialogue, whole_wheel=False)
            build = UnpatchedBuild(release.environment())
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
            if base and (found := self.on(PartialBuild(*base, self._target), form, partly_shipped=True)):
                return found
        for build in self._from_history(journal) if journal else ():
            if found := next(filter(None, (self.on(build, form) for form in self.forms)), None):
                return found
        return None

    def among_releases(self, hinted: Sequence[str | None]) -> FittedForm | None:
        """Finds a base among releases: first those that the patch or the history names, then the nearest."""
        from patchbay._ops.fetch import releases

        named = [each.partition("+")[0] for each in (*(form.base for form in self.forms), *hinted) if each]
        if found := self._first_fit([each for each in dict.fromkeys(named) if each != self._target.version]):
            return found
        try:
            versions = {*releases.cached(), *releases.published(self._dialogue)}
        except CancelledError:
            raise
        except PatchbayError as error:
            versions = set(releases.cached())
            self.notes.append(f"The package index could not be searched for its old build. {error.title}")
        here = release_numbers(self._target.version)
        others = sorted((each for each in versions if each not in named), key=release_numbers)
        earlier = [each for each in reversed(others) if release_numbers(each) <= here]
        later = [each for each in others if each not in earlier]
        # By turns, since a backport was written for a later release.
        turns = [
            side[start : start + RELEASES_AT_ONCE]
            for start in range(0, MAX_RELEASES_TRIED, RELEASES_AT_ONCE)
            for side in (earlier, later)
        ]
        ordered = [each for turn in turns for each in turn][:MAX_RELEASES_TRIED]
        for start in range(0, len(ordered), RELEASES_AT_ONCE):
            found = self._first_fit(ordered[start : start + RELEASES_AT_ONCE])
            if found or not self._has_its_files:  # then it is for a fork, or for another package
                return found
        return None

    def on(self, build: BuildFiles, form: Patch, partly_shipped: bool = False) -> FittedForm | None:
        try:
            tables = tables_of(form, build)
        except PatchbayError:
            return None
        edits = edits_in(tables)
        paths = paths_of(edits)
        if not paths or not build.knows(paths):
            return None
        unpatched = build.contents(paths)
        self._has_its_files |= any(content is not None for content in unpatched.values())

        def attempt(under: list[Patch]) -> FittedForm | None:
            if (lower := with_patches(build, under)) is None:
                return None
            before = {path: lower.get(path, unpatched[path]) for path in paths}
            after = with_edits(before, edits, partly_shipped)
            return (
                FittedForm(form, build.version, tables, before, after, under)
                if after and after != before
                else None
            )

        if found := attempt(self._needs):
            return found
        stack = list(self._needs)
        for other in self._neighbours:
            if (files := with_patches(build, [*stack, other])) and not files.keys().isdisjoint(paths):
                stack.append(other)
                if found := attempt(stack):
                    break
        for other in reversed(stack[len(self._needs) : -1]) if found else ():
            found = found and (attempt([each for each in found.under if each is not other]) or found)
        return found

    def _first_fit(self, versions: list[str]) -> FittedForm | None:
        if versions:
            self._dialogue.progress(f"Looking for a release that {self.forms[0].id} fits")
        results = attempt_each(lambda version: self.on_release(version, unasked=True), versions)
        if cancelled := [each for each in results if isinstance(each, CancelledError)]:
            raise cancelled[0]
        return next((each for each in results if isinstance(each, FittedForm)), None)

    def _from_history(self, journal: Reading) -> Iterator[BuildFiles]:
        """Yields the build that the patch was applied to, as far as the history has its files.

        A write keeps the files as they were before it, and those outlast an upgrade.
        """
        survey, (link, install) = journal.survey, journal.environment
        if self.forms[0].id not in survey.subjects.by_key:
            return
        own = survey.texts(self.forms[0].id)[0]
        if not own.record or not own.remembered:
            return
        records = [
            (each.remembered.number, each.record)
            for each in survey.subjects.by_key.values()
            if each.record and each.remembered and each.remembered.vllm_version == own.remembered.vllm_version
        ]
        oldest_first = [record for _, record in sorted(records, key=lambda pair: pair[0])]
        wanted = [
            pair for each in oldest_first for pair in each.before.items() if pair[0] in own.record.before
        ]
        stored = link.call(history.stored, install, sorted({name for _, name in wanted} - {NOT_SHIPPED}))
        files = {path: stored.get(name) for path, name in reversed(wanted) if name in (*stored, NOT_SHIPPED)}
        yield PartialBuild(own.remembered.vllm_version, files, self._target)
