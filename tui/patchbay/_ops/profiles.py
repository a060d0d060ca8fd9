"""Profiles: files that list exactly the patches to have applied."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple

from patchbay._catalog.catalog import Catalog, read_toml, toml_text
from patchbay._catalog.patch import ID_RULE, MAX_PATCHES, is_id
from patchbay._ops.adopt.sources import is_recipe
from patchbay._ops.catalog.comments import updated_toml
from patchbay._ops.environments import Environment
from patchbay._ops.status import Reading, read_all
from patchbay._ops.user_folders import user_catalog
from patchbay._ops.write.proposal import Payloads, Write, propose_from
from patchbay._pipeline.verdict import Case, Kind, judge_states, unwanted
from patchbay._planning.change.plan import Intent, as_applied
from patchbay._planning.change.planner import misordered
from patchbay._planning.state.status import PatchStatus, State
from patchbay._planning.state.survey import Survey
from patchbay._target.core.errors import Message, PatchbayError, UsageError
from patchbay._target.system.files import names_or_empty, path_and_cause, replace_file

_FORM = 'A profile is one line of TOML: patches = ["hybrid-loader", "draft-page"]'


class ProfileDifference(NamedTuple):
    status: PatchStatus
    wanted: bool  # by the profile, or by a patch in it

    def describe(self, kind: str = "profile") -> str:
        if self.wanted:
            return "should be applied"
        return f"is not in the {kind}" if self.status.is_on else f"is partly there, and not in the {kind}"


def saved_as(name: str) -> str | None:
    """The path of a named profile. None if `name` is already a path."""
    is_path = "/" in name or name.endswith(".toml") or is_recipe(name)
    return None if is_path else os.path.join(_folder(), f"{name}.toml")


def saved_names() -> list[str]:
    return sorted(name.removesuffix(".toml") for name in names_or_empty(_folder()) if name.endswith(".toml"))


def _folder() -> str:
    return os.path.join(os.path.dirname(user_catalog()), "profiles")


def load(path: str) -> tuple[str, ...]:
    try:
        table = read_toml(path)
    except PatchbayError as error:
        error.steps = error.steps or [_FORM]
        raise

    def refusal(cause: str) -> PatchbayError:
        return PatchbayError(f"{path}: {cause}.", next_step=_FORM)

    # A profile takes off whatever it leaves out, so a typo must never read as an empty one.
    if unknown := [key for key in table if key != "patches"]:
        raise refusal(f"{unknown[0]!r} is not a key of a profile")
    ids = table.get("patches")
    if ids is None:
        raise refusal("`patches` is missing; for no patch at all, write patches = []")
    if not isinstance(ids, list) or not all(isinstance(item, str) for item in ids):
        raise refusal("`patches` must be a list of ids, each in quotes")
    if len(ids) > MAX_PATCHES:
        raise refusal(f"it names more than {MAX_PATCHES:,} patches")
    ids = [patch_id.strip() for patch_id in ids]
    if invalid := [patch_id for patch_id in ids if not is_id(patch_id)]:
        raise refusal(f"{invalid[0][:120]!r} is not a valid id; use {ID_RULE}")
    return tuple(dict.fromkeys(ids))


class Saved(NamedTuple):
    ids: list[str]
    notes: list[Message]


def save_applied(path: str, readings: Sequence[Reading]) -> Saved:
    """Saves what should be on, in an order that gives the same bytes, and names all that is left out."""
    ids = list(applied(readings))
    earlier = _earlier_ids(path)
    surveys = [reading.survey for reading in readings]
    as_before = list(dict.fromkeys([*(patch_id for patch_id in earlier if patch_id in ids), *ids]))
    for order in (as_before, ids):
        moved = [key for survey in surveys for key in misordered(survey, _intact(survey, order))]
        if not moved:
            break
    if moved and len(surveys) > 1:
        raise _disputed(f"the order of {', '.join(dict.fromkeys(moved))}")
    save(path, order)
    notes = [note for reading in readings for note in not_intact(reading, order)]
    if gone := [patch_id for patch_id in earlier if patch_id not in order]:
        notes.append(f"No longer in the profile, since it is not applied: {', '.join(gone)}.")
    return Saved(order, list(dict.fromkeys(notes)))


def _intact(survey: Survey, ids: Sequence[str]) -> list[str]:
    patched = {key for key in survey.ids if survey.status(key).state is State.PATCHED}
    return [key for key in survey.subjects.with_needs(ids) if key in patched]


def not_intact(reading: Reading, taken: Sequence[str]) -> list[Message]:
    """Names each patch that should be on or is partly on, and says whether it is among those `taken`."""
    survey = reading.survey
    ids = {*filter(survey.is_dropped, survey.ids), *unwanted(survey, applied_once(survey))}
    notes: list[Message] = []
    for finding in judge_states(reading.case()._replace(ids=sorted(ids))):
        fate = "included all the same" if finding.patch in taken else "left out"
        notes += filter(None, [f"{finding.summary}. It is {fate}.", finding.next_step])
    return notes


def save(path: str, ids: Iterable[str]) -> None:
    """Writes a profile with these ids. An earlier profile keeps its comments; any other file is refused."""
    _earlier_ids(path)
    real = os.path.realpath(path)
    ids = list(dict.fromkeys(ids))
    text = "patches = [\n" + "".join(f'  "{patch_id}",\n' for patch_id in ids) + "]\n"
    try:
        mode = None
        if os.path.exists(real):
            mode = os.stat(real).st_mode & 0o777
            if "#" in (earlier := toml_text(path)):
                text = updated_toml(earlier, {"patches": ids})
        replace_file(real, text.encode(), mode, sync=True)
    except OSError as error:
        raise PatchbayError(
            f"Cannot save {path}.", [path_and_cause(error)], "Choose another place."
        ) from error


def applied(readings: Sequence[Reading]) -> tuple[str, ...]:
    """The patches to save in a profile. All the nodes must agree."""
    orders = [should_be_on(reading.survey) for reading in readings]
    sets = [set(order) for order in orders]
    if disputed := sorted(set.union(*sets) - set.intersection(*sets)):
        raise _disputed(", ".join(disputed))
    return tuple(orders[0])


def _disputed(what: str) -> PatchbayError:
    title = f"The environments disagree on {what}, so no one profile describes them."
    way = "Choose only the node or environment that is right, and save it from there."
    return PatchbayError(title, next_step=way)


def should_be_on(survey: Survey) -> list[str]:
    """The applied patches, and those that were wiped or edited since, in the order in which they went on."""
    return as_applied(survey, {*applied_once(survey), *filter(survey.is_dropped, survey.ids)})


def applied_once(survey: Survey) -> set[str]:
    """The applied patches. Of two that make the same change, only the one that was really applied."""
    on = {patch_id for patch_id in survey.ids if survey.status(patch_id).is_on}
    for patch_id in sorted(on, key=lambda patch_id: (survey.on_disk(patch_id).journaled, patch_id)):
        if survey.echoes(patch_id, on):
            on.remove(patch_id)
    return on


def with_needs(ids: Sequence[str], catalog: Catalog) -> list[str]:
    """These ids, followed by all the patches that they need, directly or not."""
    found = list(ids)
    for patch_id in found:
        needs = catalog.patches[patch_id].needs if patch_id in catalog.patches else ()
        found += [need for need in dict.fromkeys(needs) if need not in found]
    return found


def differences(reading: Reading, ids: Sequence[str]) -> list[ProfileDifference]:
    """The patches whose state does not match this profile. A patch that is upstream counts as on."""
    statuses = {status.id: status for status in reading.statuses()}
    found = []
    for finding in sorted(judge_states(case_for(reading, ids)), key=attrgetter("patch")):
        kind, patch_id, reason, *_ = finding
        if patch_id:
            status = statuses.get(patch_id) or PatchStatus(patch_id, State.INVALID, reason)
            found.append(ProfileDifference(status, kind is not Kind.UNWANTED))
    return found


def case_for(reading: Reading, ids: Sequence[str], path: str = "") -> Case:
    """The question of whether an environment has exactly these patches, and what they need."""
    wanted = reading.survey.subjects.with_needs(ids)
    return reading.case()._replace(ids=wanted, wanted=wanted, profile=path)


def toggles(readings: Sequence[Reading], ids: Sequence[str]) -> dict[str, bool]:
    """The patches that differ from the profile on any node, each with whether it is to be on."""
    changes = {
        difference.status.id: difference.wanted
        for reading in readings
        for difference in differences(reading, ids)
    }
    return {patch_id: changes[patch_id] for patch_id in (*ids, *changes) if patch_id in changes}


def intent_for(readings: Sequence[Reading], ids: Sequence[str], force: bool = False) -> Intent:
    extra = [
        difference.status.id
        for reading in readings
        for difference in differences(reading, ids)
        if not difference.wanted
    ]
    statuses = [status for reading in readings for status in reading.statuses()]
    wiped = {status.id for status in statuses if status.lost and status.lost.fits}
    wanted = {patch_id for reading in readings for patch_id in reading.survey.subjects.with_needs(ids)}
    off = tuple(dict.fromkeys(extra))
    return Intent(tuple(ids), off, force, others_off=True, put_back=bool(wiped) and wiped <= wanted)


def propose_sync(
    environments: Sequence[Environment],
    catalog: Catalog,
    ids: Sequence[str],
    payloads: Payloads | None,
    force: bool = False,
) -> list[Write]:
    readings = read_all(environments, catalog)
    return propose_from(readings, intent_for(readings, ids, force), payloads, "sync")


def _earlier_ids(path: str) -> tuple[str, ...]:
    """The ids in the profile that a save would replace. Refuses a file that is no profile."""
    if is_recipe(path):
        raise UsageError("A profile is not a recipe.", next_step="Give a name that ends in .toml.")
    if not os.path.exists(path) or (os.path.isfile(path) and not os.path.getsize(path)):
        return ()
    try:
        return load(path)
    except PatchbayError as error:
        title = f"{path} is not a profile, so it was not replaced."
        raise PatchbayError(title, [error.title], "Choose another name, or remove it first.") from error
