"""Reads the state of a catalog's patches in one install."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Protocol, TypeVar

from patchbay._catalog.catalog import Catalog
from patchbay._catalog.patch import Patch
from patchbay._edits.edit import Files
from patchbay._planning.form_choice import survey_fitting_forms, survey_with_earlier_texts
from patchbay._planning.state.bound_patch import BoundPatch, BoundPatches, gather
from patchbay._planning.state.stack_index import with_one_path
from patchbay._planning.state.survey import Survey
from patchbay._target.core.install import Install, digest
from patchbay._target.core.look_alikes import is_blob
from patchbay._target.core.requests import Ledger, Remembered
from patchbay._target.packages import snapshots
from patchbay._target.packages.copies import in_install
from patchbay._target.store import history
from patchbay._target.transaction.compile_check import lacking_in_library

if TYPE_CHECKING:
    from typing import ParamSpec

    Params = ParamSpec("Params")

Result = TypeVar("Result")


class Caller(Protocol):
    """Runs `_target`'s functions where the install is: over a link, or in a mod's own process."""

    def call(
        self, function: Callable[Params, Result], *args: Params.args, **kwargs: Params.kwargs
    ) -> Result: ...


Target = tuple[Caller, Install]


class EnvironmentLayout:
    """Looks up an install's files, so that a diff's paths can be resolved."""

    def __init__(self, target: Target) -> None:
        self._link, self._install = target
        self._existing: dict[str, bool] = {}

    def existing(self, paths: list[str]) -> set[str]:
        if unknown := [path for path in paths if path not in self._existing]:
            there = self._link.call(snapshots.existing, self._install, unknown)
            self._existing.update({path: path in there for path in unknown})
        return {path for path in paths if self._existing[path]}

    def ending_with(self, tail: str) -> list[str]:
        return self._link.call(snapshots.ending_with, self._install, tail)

    def contents(self, paths: list[str]) -> Files:
        return self._link.call(snapshots.snapshot, self._install, paths).files

    def mentioning(self, words: list[str]) -> list[str]:
        return self._link.call(snapshots.mentioning, self._install, words)

    def compiled_modules(self, folders: list[str]) -> set[str]:
        return self._link.call(snapshots.compiled_modules, self._install, folders)

    def import_graph(self, modules: list[str]) -> dict[str, list[str]]:
        return self._link.call(snapshots.import_graph, self._install, modules)

    def lacking_in_library(self, imports: list[str]) -> list[str]:
        return self._link.call(lacking_in_library, self._install, imports) if self._install.python else []


def _lookups(catalog: Catalog) -> list[str]:
    edits = (edit for patch in catalog.patches.values() for edit in patch.edits)
    return sorted({path for edit in edits for path in edit.lookups()})


def _added_by(patch: Patch) -> list[str]:
    return [edit.paths[-1] for edit in patch.edits if edit.creates]


def _named_blobs(subject: BoundPatch) -> dict[str, tuple[str, ...]]:
    """By path, git's ids of the file that the patch was cut from, where a hunk's function is not known."""
    return {
        edit.paths[0]: hunk.blobs
        for edit in reversed(subject.edits)
        for hunk in edit.hunks
        if hunk.blobs and hunk.function is None and edit.paths[0].endswith(".py")
    }


class Surveyor:
    """Surveys one install. Subclasses add what only Patchbay, or only a mod, has."""

    def __init__(self, target: Target) -> None:
        self.link, self.install = target
        self.ledger: Ledger = self.link.call(history.ledger, self.install)
        self._layout = EnvironmentLayout(target)

    def survey(self, catalog: Catalog, earlier: Mapping[str, Sequence[Patch]] = {}) -> Survey:
        """Return the state of the catalog's patches, and of those that only the history has.

        `earlier` holds older versions of patches, which a launcher may have applied without a record.
        """

        def survey_with(unrecorded: Mapping[str, Remembered]) -> Survey:
            remembered = {**self.ledger.remembered, **unrecorded}
            return survey_fitting_forms(
                catalog, remembered, self.install.vllm_version, lambda forms: self._survey(forms, remembered)
            )

        # A version that adds files, of which none is there, is not worth a survey.
        added = [path for texts in earlier.values() for text in texts for path in _added_by(text)]
        there = self._layout.existing([*added, *_lookups(catalog)])
        likely = {
            patch_id: [text for text in texts if not _added_by(text) or there.intersection(_added_by(text))]
            for patch_id, texts in earlier.items()
        }
        earlier = {patch_id: texts for patch_id, texts in likely.items() if texts}
        survey = survey_with({})
        return survey_with_earlier_texts(survey, earlier, survey_with) if earlier else survey

    def bind(self, catalog: Catalog, remembered: Mapping[str, Remembered]) -> BoundPatches:
        """Resolve each patch into the edits to make in this install."""
        # The layout remembers the answers. Asked by each edit in turn, each would cost a round trip.
        self._layout.existing(_lookups(catalog))
        patches = self._with_functions(gather(catalog, remembered, self._layout, self.install.vllm_version))
        return with_one_path(
            patches, lambda paths: self.link.call(snapshots.recorded_paths, self.install, paths)
        )

    def _with_functions(self, patches: BoundPatches) -> BoundPatches:
        """Find the functions of hunks in the files that they were for, as far as those were kept.

        These are the files that a wiped patch was applied to, and those that a diff names by git's ids.
        """
        subjects = [subject for subject in patches.by_key.values() if not subject.journaled]
        wiped = {
            subject.patch.id: subject.record.before
            for subject in subjects
            if subject.record and not subject.record.functions
        }
        named = {subject.key: _named_blobs(subject) for subject in subjects}
        paths = {path for blobs in named.values() for path in blobs}
        records = [subject.record.before for subject in patches.by_key.values() if subject.record]
        kept = {pair for before in records for pair in before.items() if pair[0] in paths}
        wanted = {name for before in wiped.values() for name in before.values()} | {name for _, name in kept}
        stored = self.link.call(history.stored, self.install, sorted(wanted - {""})) if any(wanted) else {}
        copies = [(path, stored[name]) for path, name in kept if name in stored]
        copies += self.copies(paths) if paths else []
        by_key = dict(patches.by_key)
        for subject in subjects:
            blobs = named[subject.key]
            files = {path: stored.get(name) for path, name in wiped.get(subject.patch.id, {}).items()}
            files.update((path, old) for path, old in copies if path in blobs and is_blob(old, blobs[path]))
            by_key[subject.key] = subject.knowing(subject.functions_in(files))
        return patches._replace(by_key=by_key)

    def copies(self, paths: Collection[str]) -> Iterable[tuple[str, bytes]]:
        """Return other builds' copies of these files that are quick to find outside the install."""
        return ()

    def originals(self, wanted: dict[str, str]) -> dict[str, bytes]:
        """Return those originals that are quick to find. `wanted` has their digests; both go by path."""
        return self.link.call(in_install, self.install, wanted)

    def _survey(self, catalog: Catalog, remembered: Mapping[str, Remembered]) -> Survey:
        link, install = self.link, self.install
        patches = self.bind(catalog, remembered)
        snapshot = link.call(snapshots.snapshot, install, patches.paths(), patches.trees())
        survey = Survey(patches, snapshot, install)
        if self.ledger.last_change is not None and (wanted := survey.stacks.wanted_digests()):
            patches = patches._replace(stored=link.call(history.stored, install, sorted(wanted)))
            survey = Survey(patches, snapshot, install)
        lacking = survey.stacks.lacking_originals()
        if lacking and (found := self.originals(lacking)):
            stored = {**patches.stored, **{digest(content): content for content in found.values()}}
            survey = Survey(patches._replace(stored=stored), snapshot, install)
        return survey
