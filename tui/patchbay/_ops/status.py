"""Reads the state of every patch in an environment. Writes nothing."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches
from typing import NamedTuple

from patchbay._catalog.catalog import Catalog, earlier_texts, is_built_in
from patchbay._catalog.patch import Patch
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Environment, on_all
from patchbay._ops.user_folders import kept_copies
from patchbay._pipeline.reading import Surveyor
from patchbay._pipeline.verdict import Case, Depth, in_question
from patchbay._planning.state.status import PatchStatus, State
from patchbay._planning.state.survey import Survey
from patchbay._planning.state.verdicts import why_erased
from patchbay._target.core.errors import Hint, Message, UsageError, option_hint
from patchbay._target.core.install import Process, digest
from patchbay._target.core.requests import Ledger
from patchbay._target.packages import snapshots


class Server(NamedTuple):
    process: Process
    restart_needed: bool


class Reading(NamedTuple):
    """One environment at one moment."""

    environment: Environment
    ledger: Ledger
    survey: Survey
    catalog: Catalog | None = None

    def case(self, ids: Sequence[str] = (), depth: Depth = Depth.FULL) -> Case:
        """The question for `judge` of whether these patches, or all, are sound as they stand."""
        environment = self.environment
        return Case(
            environment,
            self.survey,
            ids or in_question(self.survey),
            ledger=self.ledger,
            node=environment.label,
            depth=depth,
            catalog=self.catalog,
        )

    def statuses(self, ids: Iterable[str] = ()) -> list[PatchStatus]:
        """The statuses of these patches, or of all, in order of id."""
        wanted = set(ids)
        return [self._status(patch_id) for patch_id in self.survey.ids if not wanted or patch_id in wanted]

    def _status(self, patch_id: str) -> PatchStatus:
        status, bound = self.survey.status(patch_id), self.survey.subjects.by_key.get(patch_id)
        # To the planner it is still on, under the patches that erased it. Nobody is told that it is patched.
        if status.state is State.PATCHED and (reason := why_erased(self.survey, patch_id)):
            status = status._replace(state=State.DRIFTED, reason=reason, idle=True)
        return status._replace(notes=(*bound.patch.caveats, *status.notes)) if bound else status

    def including(self, paths: Iterable[str], originals: Iterable[bytes | None] = ()) -> Reading:
        """Return this reading with more files read, and with these originals known."""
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
        """When a patch was last applied or reverted, by the history or a patched file's time."""
        modified = self.survey.snapshot.modified
        times = [
            modified[path]
            for status in self.statuses()
            if status.is_on
            for path in self.survey.on_disk(status.id).paths
            if path in modified
        ]
        return max([*times, self.ledger.last_change or 0]) or None


class _CachingSurveyor(Surveyor):
    def __init__(self, environment: Environment) -> None:
        super().__init__(environment)
        self._environment = environment

    def originals(self, wanted: dict[str, str]) -> dict[str, bytes]:
        """Look in Patchbay's cache first. `audit` searches the slower places, and keeps what it finds."""
        from patchbay._ops.fetch.originals import OriginalSearch

        search = OriginalSearch(self._environment, wanted, Dialogue())
        search.look_at_hand()
        return search.found

    def copies(self, paths: Collection[str]) -> Iterable[tuple[str, bytes]]:
        return kept_copies(paths)


def read(environment: Environment, catalog: Catalog) -> Reading:
    surveyor = _CachingSurveyor(environment)
    survey = surveyor.survey(catalog, _earlier_texts(catalog, surveyor.ledger))
    return Reading(environment, surveyor.ledger, survey, catalog)


def read_all(environments: Sequence[Environment], catalog: Catalog) -> list[Reading]:
    return on_all(lambda environment: read(environment, catalog), environments)


def _earlier_texts(catalog: Catalog, ledger: Ledger) -> dict[str, list[Patch]]:
    """The earlier versions of each built-in patch, and of each whose mod was adopted again, by id.

    Only for those that the history lacks: a launcher, or an earlier Patchbay, may have applied one.
    """
    found = {}
    for patch in catalog.patches.values():
        if not patch.source or patch.id in ledger.remembered or not (patch.mod or is_built_in(patch.source)):
            continue
        texts = [catalog.replaced] if catalog.replaced and catalog.replaced.id == patch.id else []
        texts += earlier_texts(patch)
        if texts:
            found[patch.id] = texts
    return found


def require_known(ids: Iterable[str], readings: Sequence[Reading]) -> None:
    known = {patch_id for reading in readings for patch_id in reading.survey.ids}
    unknown = [patch_id for patch_id in ids if patch_id not in known]
    if unknown:
        raise unknown_patches(unknown, known)


def unknown_patches(unknown: list[str], known: Iterable[str]) -> UsageError:
    ids = sorted(known)
    guesses = [
        guess
        for name in unknown
        for guess in get_close_matches(name, ids, 1)
        or [patch_id for patch_id in ids if name.lower() in patch_id.lower()][:3]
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
    """Return the patches whose state differs between nodes."""
    nodes = [
        {status.id: (status.state, status.outdated) for status in reading.statuses()} for reading in readings
    ]
    ids = {patch_id for states in nodes for patch_id in states}
    return {patch_id for patch_id in ids if len({states.get(patch_id) for states in nodes}) > 1}
