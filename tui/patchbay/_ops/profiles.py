"""Profiles: a file that names the patches which should be on, and no others."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence

from patchbay._catalog.catalog import Catalog
from patchbay._catalog.limits import MAX_PATCHES
from patchbay._catalog.patch import ID_RULE, is_id
from patchbay._catalog.reader import read_toml
from patchbay._ops.environments import Environment, on_all
from patchbay._ops.recipes.recipe_file import is_recipe
from patchbay._ops.status import Reading, read
from patchbay._ops.user_folders import user_catalog
from patchbay._ops.write.proposal import Payloads, Write, propose_from
from patchbay._planning.change.intent import Intent
from patchbay._planning.state.status import PatchStatus, State
from patchbay._planning.state.survey import Survey
from patchbay._target.core.errors import PatchbayError, UsageError
from patchbay._target.core.hints import Hint
from patchbay._target.core.named_tuple import NamedTuple
from patchbay._target.system.durable_writes import replace_file
from patchbay._target.system.safe_reads import names_or_empty, path_and_cause

_IN_PLACE = (State.PATCHED, State.UPSTREAM)
_FORM = 'A profile is one line of TOML: patches = ["hybrid-loader", "draft-page"]'


class ProfileDifference(NamedTuple):
    status: PatchStatus
    wanted: bool  # by the profile, or by a patch in it

    def describe(self, kind: str = "profile") -> str:
        if self.wanted:
            return "should be applied"
        return f"is not in the {kind}" if self.status.is_on else f"is partly there, and not in the {kind}"


def saved_as(name: str) -> str | None:
    """The file of a profile that has only a name. None if `name` is a path already."""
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
    if not isinstance(ids, list) or not all(isinstance(each, str) for each in ids):
        raise refusal("`patches` must be a list of ids, each in quotes")
    if len(ids) > MAX_PATCHES:
        raise refusal(f"it names more than {MAX_PATCHES:,} patches")
    ids = [each.strip() for each in ids]
    if invalid := [each for each in ids if not is_id(each)]:
        raise refusal(f"{invalid[0][:120]!r} is not a valid id; use {ID_RULE}")
    return tuple(dict.fromkeys(ids))


def save(path: str, ids: Iterable[str]) -> None:
    """Writes a profile with these ids. It replaces an earlier profile, but never another kind of file."""
    if is_recipe(path):
        raise UsageError("A profile is not a recipe.", next_step="Give a name that ends in .toml.")
    real = os.path.realpath(path)
    text = "patches = [\n" + "".join(f'  "{each}",\n' for each in sorted(set(ids))) + "]\n"
    try:
        replacing = os.path.exists(real)
        if replacing and (os.path.getsize(real) or not os.path.isfile(real)):
            _require_profile(path)
        replace_file(real, text.encode(), os.stat(real).st_mode & 0o777 if replacing else None, sync=True)
    except OSError as error:
        raise PatchbayError(
            f"Cannot save {path}.", [path_and_cause(error)], "Choose another place."
        ) from error


def applied(readings: Sequence[Reading]) -> tuple[str, ...]:
    """The patches to save in a profile. All the nodes must agree."""
    sets = [applied_once(each.survey) for each in readings]
    if disputed := sorted(set.union(*sets) - set.intersection(*sets)):
        title = f"The environments disagree on {', '.join(disputed)}, so no one profile describes them."
        way = "Choose only the node or environment that is right, and save it from there."
        raise PatchbayError(title, next_step=way)
    return tuple(sorted(sets[0]))


def applied_once(survey: Survey) -> set[str]:
    """The applied patches. Of two that make the same change, only the one that was really applied."""
    on = {patch_id for patch_id in survey.ids if survey.status(patch_id).is_on}
    for patch_id in sorted(on, key=lambda each: (survey.on_disk(each).journaled, each)):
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
    survey = reading.survey
    wanted = set(survey.subjects.with_needs(ids))
    unknown = [
        PatchStatus(each, State.INVALID, "There is no patch of that name.")
        for each in wanted - set(survey.ids)
    ]
    statuses = [*reading.statuses(), *unknown]
    explained = {path for status in statuses if status.is_on for path in status.files}

    def differs(status: PatchStatus) -> bool:
        if status.id in wanted:
            return status.state not in _IN_PLACE
        if status.is_on and survey.echoes(status.id, wanted):
            return False
        if status.lost or status.state is not State.DRIFTED:
            return status.is_on or bool(status.lost and status.lost.left_behind)
        # Traces in a file that an applied patch edits may well be that patch's.
        has_traces = survey.verdict(status.id).traces and not explained.intersection(status.files)
        has_traces = has_traces or bool(survey.remnants(status.id))
        return status.is_on or survey.texts(status.id)[0].journaled or has_traces

    return [ProfileDifference(status, status.id in wanted) for status in statuses if differs(status)]


def toggles(readings: Sequence[Reading], ids: Sequence[str]) -> dict[str, bool]:
    """The patches that differ from the profile on any node, each with whether it is to be on."""
    changes = {each.status.id: each.wanted for one in readings for each in differences(one, ids)}
    return {each: changes[each] for each in (*ids, *changes) if each in changes}


def intent_for(readings: Sequence[Reading], ids: Sequence[str], force: bool = False) -> Intent:
    extra = [each.status.id for reading in readings for each in differences(reading, ids) if not each.wanted]
    wiped = {s.id for reading in readings for s in reading.statuses() if s.lost and s.lost.fits}
    wanted = {each for reading in readings for each in reading.survey.subjects.with_needs(ids)}
    off = tuple(dict.fromkeys(extra))
    return Intent(tuple(ids), off, force, others_off=True, put_back=bool(wiped) and wiped <= wanted)


def propose_sync(
    environments: Sequence[Environment],
    catalog: Catalog,
    ids: Sequence[str],
    payloads: Payloads | None,
    force: bool = False,
) -> list[Write]:
    readings = on_all(lambda each: read(each, catalog), environments)
    writes = propose_from(readings, intent_for(readings, ids, force), payloads, "sync")
    for write in writes:
        plan = write.plan
        if plan and (missing := [each for each in ids if plan.after.status(each).state not in _IN_PLACE]):
            raise PatchbayError(
                f"That would leave {', '.join(missing)} off, so nothing was written.",
                next_step=Hint("Take the others off before you try again", "revert", plan.reverted),
            )
    return writes


def _require_profile(path: str) -> None:
    try:
        load(path)
    except PatchbayError as error:
        title = f"{path} is not a profile, so it was not replaced."
        raise PatchbayError(title, [error.title], "Choose another name, or remove it first.") from error
