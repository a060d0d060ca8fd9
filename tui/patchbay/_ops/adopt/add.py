"""`add`: one source or many become catalog patches, after one consent. No environment is written to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from patchbay._ops.adopt.convert import AddOptions, adopt_diff, adopt_mod, require_suited, sandbox_of
from patchbay._ops.adopt.new_patch import Adopted, NewPatch
from patchbay._ops.adopt.sources import Diff, Mod, default_id, read_source, sources_in
from patchbay._ops.dialogue import CancelledError, Dialogue
from patchbay._ops.environments import Environment, Scope
from patchbay._target.core.errors import PatchbayError, UsageError, from_os_error
from patchbay._target.core.hints import Message
from patchbay._target.core.text import count

MAX_SOURCES = 500

ADOPTED, PARTLY_ADOPTED, REFUSED = "adopted", "partly adopted", "refused"


class Attempt(NamedTuple):
    source: str
    id: str
    result: Adopted | PatchbayError

    @property
    def outcome(self) -> str:
        if isinstance(self.result, PatchbayError):
            return REFUSED
        return PARTLY_ADOPTED if self.result.partly else ADOPTED

    @property
    def remarks(self) -> list[Message]:
        """The cause of its outcome, and all else that stands between it and `apply`."""
        result = self.result
        if isinstance(result, PatchbayError):
            return [result.title, *result.details[-2:], *result.steps]
        misfits = [
            said
            for environment, status in result.states
            if status.reason
            for said in (f"It is {status.state.value} on {environment.label}. {status.reason}", status.hint)
            if said
        ]
        return [*result.unheld, *misfits, *result.notes]


def add(
    scope: Scope,
    sources: Sequence[str],
    terms: AddOptions,
    dialogue: Dialogue,
    environments: Sequence[Environment] = (),
) -> Adopted | list[Attempt]:
    """One source gives its patch, or raises. Several, or a folder of mods, give what became of each."""
    each = list(dict.fromkeys(inner for source in sources for inner in sources_in(source)))
    is_one = len(each) == 1 and each[0] in sources
    if not is_one and (terms.id or terms.title):
        raise UsageError(
            "An id or a title is for one source.", next_step="Leave it out: each takes its source's name."
        )
    if len(each) > MAX_SOURCES:
        raise UsageError(f"That is more than {MAX_SOURCES} sources.", next_step="Is it the right folder?")
    ids = {source: terms.id or default_id(source) for source in each}
    found = _read_all(scope, ids, terms, dialogue)
    mods = [mod for mod in found.values() if isinstance(mod, Mod)]
    if not environments and mods:
        environments = scope.for_writing()
    elif not environments and any(isinstance(diff, Diff) for diff in found.values()):
        environments = (scope.for_reading() if scope.env or scope.on else scope.find()).environments
    if mods:
        _require_consent(mods, sandbox_of(environments), dialogue)
    attempts: list[Attempt] = []
    for source, content in found.items():
        result: Adopted | PatchbayError
        try:
            if attempts and isinstance(attempts[-1].result, CancelledError):
                raise CancelledError
            if isinstance(content, PatchbayError):
                raise content
            shelf = NewPatch(
                scope, ids[source], source, terms.replace
            )  # afresh, to see those added before it
            if isinstance(content, Diff):
                result = adopt_diff(shelf, content, environments, terms)
            else:
                result = adopt_mod(shelf, content, environments, terms, dialogue)
        except PatchbayError as error:
            result = error
        except OSError as error:
            result = from_os_error(error)
        if is_one:
            if isinstance(result, PatchbayError):
                raise result
            return result
        attempts.append(Attempt(source, ids[source], result))
    return attempts


def tally(attempts: Sequence[Attempt]) -> str:
    outcomes = [attempt.outcome for attempt in attempts]
    kinds = [kind for kind in (ADOPTED, PARTLY_ADOPTED, REFUSED) if kind in outcomes]
    return ", ".join(f"{outcomes.count(kind)} {kind}" for kind in kinds)


def _read_all(
    scope: Scope, ids: dict[str, str], terms: AddOptions, dialogue: Dialogue
) -> dict[str, Diff | Mod | PatchbayError]:
    """Whatever can be refused without running anything is, so that consent is asked only for the rest."""
    found: dict[str, Diff | Mod | PatchbayError] = {}
    owners: dict[str, str] = {}
    for source, patch_id in ids.items():
        try:
            if not patch_id:
                raise UsageError("This source has no name to take an id from.", next_step="Give it --id ID.")
            if patch_id in owners:
                raise PatchbayError(
                    f"{owners[patch_id]} has the same name.", next_step="Add this one by itself, with --id."
                )
            NewPatch(scope, patch_id, source, terms.replace)
            found[source] = content = read_source(source, dialogue)
            require_suited(content, terms)
            owners[patch_id] = source
        except CancelledError:
            raise
        except PatchbayError as error:
            found[source] = error
    return found


def _require_consent(mods: list[Mod], environment: Environment, dialogue: Dialogue) -> None:
    place = "a throw-away container" if environment.link.read_only else "a sandbox"
    named = [f"{mod.origin} ({count(len(mod.files), 'file')})" for mod in mods]
    runs = f"will run in {place}, with no network."
    sees = f"It sees a copy of {environment.label}; nothing that it writes is kept but as a patch."
    dialogue.exhibit({f"{mod.origin}: {mod.entry}": mod.files[mod.entry] for mod in mods})
    if len(mods) == 1:
        if not dialogue.confirm(f"Run {mods[0].entry}?", [f"{named[0]} {runs}", sees]):
            title = f"{mods[0].origin} is a script, and was not run without consent."
            raise PatchbayError(title, next_step="Read it, then repeat with --yes.")
    elif not dialogue.confirm(f"Run {len(mods)} scripts?", [*named, f"Each {runs}", sees]):
        title = f"{len(mods)} scripts were not run without consent, so nothing was added."
        raise PatchbayError(title, next_step="Read them, then repeat with --yes.")
