"""Reads the state of every patch in an environment. Writes nothing."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence

from patchbay._catalog.catalog import Catalog
from patchbay._catalog.patch import Patch
from patchbay._catalog.reader import EARLIER
from patchbay._edits.edit import Files
from patchbay._ops.environments import Environment
from patchbay._planning.form_choice import survey_fitting_forms
from patchbay._planning.state.bound_patch import gather
from patchbay._planning.state.path_aliases import with_one_path
from patchbay._planning.state.status import PatchStatus
from patchbay._planning.state.survey import Survey
from patchbay._target.core.digests import digest
from patchbay._target.core.errors import IncompleteError, UsageError
from patchbay._target.core.hints import Hint, Message, option_hint
from patchbay._target.core.install import Process
from patchbay._target.core.named_tuple import NamedTuple
from patchbay._target.core.requests import Ledger, Remembered
from patchbay._target.packages import snapshots
from patchbay._target.store import history

INTERRUPTED = Hint("A write was interrupted here. Finish or cancel it", "recover")


def interrupted_error() -> IncompleteError:
    return IncompleteError("A write was interrupted here.", next_step=Hint("Finish or cancel it", "recover"))


class Server(NamedTuple):
    process: Process
    restart_needed: bool


class Reading(NamedTuple):
    """One environment at one moment."""

    environment: Environment
    ledger: Ledger
    survey: Survey

    def statuses(self, ids: Iterable[str] = ()) -> list[PatchStatus]:
        """The statuses of these patches, or of all, in order of id."""
        wanted = set(ids)
        return [self._status(each) for each in self.survey.ids if not wanted or each in wanted]

    def _status(self, patch_id: str) -> PatchStatus:
        status, subject = self.survey.status(patch_id), self.survey.subjects.by_key.get(patch_id)
        return status._replace(notes=(*subject.patch.caveats, *status.notes)) if subject else status

    def including(self, paths: Iterable[str], originals: Iterable[bytes | None] = ()) -> Reading:
        """This reading, with further files in its snapshot, and knowing some files as they shipped."""
        (link, install), subjects, snapshot = self.environment, self.survey.subjects, self.survey.snapshot
        stored = {digest(content): content for content in originals if content is not None}
        if wanted := [path for path in dict.fromkeys(paths) if path not in snapshot.files]:
            more = link.call(snapshots.snapshot, install, wanted)
            snapshot = snapshot._replace(
                files={**snapshot.files, **more.files},
                shipped={**snapshot.shipped, **more.shipped},
                unreadable={**snapshot.unreadable, **more.unreadable},
                executable=(*snapshot.executable, *more.executable),
            )
        elif not stored:
            return self
        return self._replace(
            survey=Survey(subjects._replace(stored={**subjects.stored, **stored}), snapshot, install)
        )

    def changed_at(self) -> float | None:
        """When a patch last went on or off, by our history or by the time on a patched file."""
        modified = self.survey.snapshot.modified
        times = [
            modified[path]
            for status in self.statuses()
            if status.is_on
            for path in self.survey.on_disk(status.id).paths
            if path in modified
        ]
        return max([*times, self.ledger.last_change or 0]) or None


class EnvironmentLayout:
    def __init__(self, environment: Environment) -> None:
        self._link, self._install = environment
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


def read(environment: Environment, catalog: Catalog) -> Reading:
    link, install = environment
    ledger = link.call(history.ledger, install)
    layout = EnvironmentLayout(environment)

    def survey_of(remembered: Mapping[str, Remembered], chosen: Catalog) -> Survey:
        subjects = gather(chosen, remembered, layout)
        subjects = with_one_path(subjects, lambda paths: link.call(snapshots.recorded_paths, install, paths))
        snapshot = link.call(snapshots.snapshot, install, subjects.paths(), subjects.trees())
        survey = Survey(subjects, snapshot, install)
        if ledger.last_change is not None and (wanted := survey.stacks.wanted_digests()):
            subjects = subjects._replace(stored=link.call(history.stored, install, sorted(wanted)))
            survey = Survey(subjects, snapshot, install)
        if originals := _originals_at_hand(environment, survey.stacks.lacking_originals()):
            return Survey(subjects._replace(stored={**subjects.stored, **originals}), snapshot, install)
        return survey

    def survey_with(unjournaled: Mapping[str, Remembered]) -> Survey:
        remembered = {**ledger.remembered, **unjournaled}
        return survey_fitting_forms(
            catalog, remembered, install.vllm_version, lambda chosen: survey_of(remembered, chosen)
        )

    survey = survey_with({})
    if earlier := _earlier_texts(catalog, ledger):
        from patchbay._planning.earlier_texts import survey_with_earlier_texts

        survey = survey_with_earlier_texts(survey, earlier, survey_with)
    return Reading(environment, ledger, survey)


def _earlier_texts(catalog: Catalog, ledger: Ledger) -> dict[str, list[Patch]]:
    """The earlier versions of each patch whose mod was adopted again, by id.

    Only for those that Patchbay has not applied here: a launcher may have run an earlier version.
    """
    found = {}
    for patch in catalog.patches.values():
        if not patch.mod or not patch.source or patch.id in ledger.remembered:
            continue
        texts = [catalog.replaced] if catalog.replaced and catalog.replaced.id == patch.id else []
        if os.path.isdir(os.path.join(patch.source, EARLIER)):
            from patchbay._catalog.forms import earlier_texts

            texts += earlier_texts(patch)
        if texts:
            found[patch.id] = texts
    return found


def _originals_at_hand(environment: Environment, wanted: dict[str, str]) -> dict[str, bytes]:
    """The wanted originals that are in Patchbay's cache or in the install, by digest.

    `audit` searches the slower places, and keeps what it finds.
    """
    if not wanted:
        return {}
    from patchbay._ops.dialogue import Dialogue
    from patchbay._ops.fetch.published_originals import PublishedOriginals
    from patchbay._target.packages import copies

    cached = PublishedOriginals(environment.install.vllm_version, Dialogue()).fetched_before(wanted)
    found = {path: content for path, content in cached.items() if digest(content) == wanted[path]}
    if rest := {path: sha256 for path, sha256 in wanted.items() if path not in found}:
        found.update(environment.link.call(copies.in_install, environment.install, rest))
    return {digest(content): content for content in found.values()}


def require_known(ids: Iterable[str], readings: Sequence[Reading]) -> None:
    known = {patch_id for each in readings for patch_id in each.survey.ids}
    unknown = [patch_id for patch_id in ids if patch_id not in known]
    if unknown:
        raise unknown_patches(unknown, known)


def unknown_patches(unknown: list[str], known: Iterable[str]) -> UsageError:
    from difflib import get_close_matches

    ids = sorted(known)
    guesses = [
        guess
        for name in unknown
        for guess in get_close_matches(name, ids, 1)
        or [each for each in ids if name.lower() in each.lower()][:3]
    ]
    if any("/" in name or name.endswith((".patch", ".diff")) for name in unknown) and not guesses:
        ways: list[Message] = [Hint("A file becomes a patch", "add", (unknown[0],))]
    elif guesses:
        ways = [f"Did you mean {', '.join(dict.fromkeys(guesses))}?"]
    else:
        ways = [
            Hint("List them", "status"),
            option_hint("Name another folder of patches", "--patches", "DIR"),
        ]
    return UsageError(f"There is no patch called {', '.join(unknown)}.", next_step=ways)


def disagreements(readings: Sequence[Reading]) -> set[str]:
    """The patches whose state is not the same everywhere."""
    states = [{status.id: (status.state, status.outdated) for status in each.statuses()} for each in readings]
    return {each for known in states for each in known if len({other.get(each) for other in states}) > 1}
