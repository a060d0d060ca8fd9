"""Chooses the id of a mod's patch, and builds the record of its run."""

from __future__ import annotations

import os
from collections.abc import Sequence
from itertools import chain, count
from typing import NamedTuple

from patchbay._catalog.catalog import Catalog, listing
from patchbay._ops.adopt.convert import AddOptions
from patchbay._ops.adopt.mod_runner import ModRunner
from patchbay._ops.adopt.new_patch import Adopted
from patchbay._ops.adopt.recipe_file import Recipe
from patchbay._ops.adopt.records import (
    ModRecord,
    RunRecord,
    load_records,
    patch_digest,
    record_bytes,
    same_sources,
)
from patchbay._ops.adopt.sources import Mod
from patchbay._target.core.errors import Hint, PatchbayError, option_hint
from patchbay._target.core.install import digest, in_workspace
from patchbay._target.scripts.effects import Effects
from patchbay._target.scripts.masking import ARGUMENTS, secrets_written
from patchbay._target.scripts.side_effects import (
    ADDED_OUTSIDE,
    CHANGED_OUTSIDE,
    REMOVED_OUTSIDE,
    SPECIAL_FILES,
    TEMPORARY,
)


class ModSequence:
    """The sources of an ordered `add`, and the patches that they have produced so far."""

    def __init__(self, sources: list[str]) -> None:
        self.sources = sources
        self.files: dict[str, set[str]] = {}  # by patch id, in order
        self.digests: list[str] = []  # of the mods that changed files
        self.used: set[str] = set()  # ids of their patches, also those that a later one replaced
        self.leftovers: dict[str, bytes] = {}  # what its mods have left outside the packages
        self.lost: list[str] = []  # their links and removals there, which cannot be handed on

    def add(self, patch_id: str, source_digest: str, paths: set[str] | None) -> None:
        """Records a source that changed files.

        `paths` is None for a mod that has no patch: it reverted earlier mods, or wrote only elsewhere.
        """
        self.used.add(patch_id)
        self.digests.append(source_digest)
        if paths is not None:
            self.files[patch_id] = paths


class ModJob(NamedTuple):
    mod: Mod
    id: str
    options: AddOptions
    recipe: Recipe | None
    stacked: ModSequence | None  # None if it is adopted by itself
    # Patches to run it on besides those applied, with their files.
    builds_on: dict[str, set[str]] | None = None

    @property
    def recipe_variables(self) -> dict[str, str]:
        return self.recipe.variables if self.recipe else {}


def own_records(job: ModJob, catalog: Catalog) -> dict[str, ModRecord]:
    """This mod's records by patch id, except those that an earlier step of the same recipe uses."""

    def has_its_id(record: ModRecord) -> bool:
        if job.stacked:
            return record.is_version_of(job.id) and record.id not in job.stacked.used
        return record.id == job.id

    return {
        record.id: record
        for record in filter(has_its_id, load_records(catalog).values())
        if record.is_from(job.mod.source) or job.mod.digest == record.digest
    }


def id_for(job: ModJob, catalog: Catalog, own_folder: str) -> str:
    """Chooses the id for a mod's patch.

    In an ordered run, a taken id becomes NAME+2 and so on. A patch that another recipe still uses is not
    replaced without --replace.
    """
    if not job.stacked or (job.options.replace and job.id not in job.stacked.used):
        return job.id
    own, sources = own_records(job, catalog), job.stacked.sources
    for record in sorted(
        own.values(), key=lambda record: not any(same_sources(run.job, sources) for run in record.runs)
    ):
        users = [run.job for run in record.runs if run.outcome.has_patch]
        is_unrelated = not users and record.id in catalog.patches and not catalog.patches[record.id].mod
        if not is_unrelated and (
            record.digest != job.mod.digest or all(same_sources(user, sources) for user in users)
        ):
            return record.id
    taken = {*load_records(catalog), *job.stacked.used, *(patch_id for patch_id, _ in listing(own_folder))}
    if job.id in catalog.broken and job.mod.source == os.path.join(own_folder, job.id):
        taken.discard(job.id)  # The mod's own folder is in the catalog, and has no patch yet.
    names = chain([job.id], (f"{job.id}+{number}" for number in count(2)))
    return next(name for name in names if name not in taken)


def record_of(
    job: ModJob, adopted: Adopted, effects: Effects, runner: ModRunner, catalog: Catalog, folder: str
) -> bytes:
    """The adoption record to save in `folder`, with this run added. `catalog` has its patch, saved or not."""
    mod, options, stacked = job.mod, job.options, job.stacked
    patch = catalog.patches.get(adopted.id) if adopted.outcome.has_patch else None
    paths = {change.path for change in effects.changes}
    needs = list(patch.needs) if patch else []
    earlier = load_records(catalog).get(adopted.id)
    record = (earlier or ModRecord(adopted.id, mod.source, mod.digest, [], {}, options.seconds, [])).salted()
    # For a mod that runs by itself, its needs stand in for the mods before it.
    before = stacked.digests if stacked else needs
    if adopted.is_carried:  # No recipe has this context, so none takes the patch for its launcher's bytes.
        before = [*before, "carried"]
    variables = mod.variables_read(job.recipe_variables)
    run = RunRecord(
        job=stacked.sources if stacked else [mod.source],
        context=record.context(before, variables),
        version=runner.environment.install.vllm_version or "",
        outcome=adopted.outcome,
        patch_digest=patch_digest(patch) if patch else "",
        edits_packages=not all(map(in_workspace, paths)),
        left_out=list(effects.left_out),
        in_image=runner.in_image(catalog) if stacked else [],
        wrote={change.path: digest(change.after) for change in effects.changes},
        replaces=list(adopted.replaces),
        hands_on=_hands_on(effects),
    )
    superseded = [
        old
        for old in record.runs_with(before, variables)
        if same_sources(old.job, run.job) and old.version == run.version
    ]
    still_valid = [
        old
        for old in (record.runs if record.digest == mod.digest else ())
        if old not in superseded and not (adopted.is_new and old.outcome.has_patch)
    ]
    record = record._replace(
        source=mod.source,
        digest=mod.digest,
        arguments=list(map(record.fingerprint, options.arguments)),
        variables={name: record.fingerprint(value) for name, value in options.variables},
        seconds=options.seconds,
        public=sorted(set(options.public)),
        at=options.at,
        start=options.start,
        runs=[*still_valid, run],
    )
    return record_bytes(folder, record)


def add_to_sequence(job: ModJob, adopted: Adopted, effects: Effects) -> None:
    """Lets the mods after this one run on top of it."""
    if job.stacked and effects.leftovers is not None:
        job.stacked.leftovers = effects.leftovers
        lost = [effect for effect in effects.left_out if effect.kind in (SPECIAL_FILES, REMOVED_OUTSIDE)]
        job.stacked.lost += [name for effect in lost for name in effect.names]
    if job.stacked and (adopted.outcome.has_patch or adopted.replaces or _hands_on(effects)):
        paths = {change.path for change in effects.changes}
        for replaced in adopted.replaces:
            paths |= job.stacked.files.pop(replaced)
        job.stacked.add(adopted.id, job.mod.digest, paths if adopted.outcome.has_patch else None)


def _hands_on(effects: Effects) -> bool:
    return any(map(effects.has, (ADDED_OUTSIDE, CHANGED_OUTSIDE, TEMPORARY)))


def changed_settings(job: ModJob, catalog: Catalog) -> list[str]:
    """Notes on settings that `add --changed` gives a mod, and that differ from those it had."""
    if not job.options.changed:
        return []
    notes = []
    for record in own_records(job, catalog).values():
        for name, value in job.options.variables:
            if record.variables.get(name) is not None and not record.had_variable(name, value):
                notes.append(f"It ran with another value of {name} than before.")
        if record.arguments and not record.had_arguments(job.options.arguments):
            notes.append("It ran with other arguments than before.")
    return list(dict.fromkeys(notes))


def require_variables_set(job: ModJob, catalog: Catalog) -> None:
    """Refuses to run a changed mod without a variable of the operator's that its recipe once gave it."""
    if not job.options.changed or not job.recipe or not job.stacked:
        return
    for name, value in job.mod.variables_read(job.recipe.variables).items():
        if name not in job.recipe.unset or name in dict(job.options.variables):
            continue
        for record in own_records(job, catalog).values():
            runs = (run for run in record.runs if same_sources(run.job, job.stacked.sources))
            had = {entry for run in runs for entry in run.context if entry.startswith(f"{name}=")}
            if had and had.isdisjoint(record.context([], {name: value})):
                raise PatchbayError(
                    f"{job.mod.origin} was not run: the recipe's {name} names a variable that is not set.",
                    next_step=["Export that one.", Hint("Or run it without", "add", (job.recipe.path,))],
                )


def require_no_secret_written(job: ModJob, variables: dict[str, str], effects: Effects) -> None:
    """Refuses a patch that would hold a value which the script was given, unless that is called public."""
    given = [*variables.items(), *((ARGUMENTS, word) for word in job.options.arguments)]
    public = [*job.mod.files.values(), *map(os.fsencode, job.mod.files)]
    if job.recipe:
        expanded = job.recipe.expanded.values()
        given += [(name, part) for part in expanded for name, value in variables.items() if part in value]
        public += map(os.fsencode, job.recipe.plain_settings())
    holders = secrets_written(given, effects.changes, job.options.public, public)
    refuse_secrets(job.mod.origin, holders, job.options.public)


def refuse_secrets(script: str, holders: dict[str, str], public: Sequence[str], advice: str = "") -> None:
    """Raises if there are `holders`, which `secrets_written` gives."""
    if holders:
        flags = [word for name in (*public, *holders) for word in ("--public", name)]
        way = option_hint("If your catalog and exports may hold it, repeat", "--public", *flags[1:])
        raise PatchbayError(
            f"{script} writes a value that may be secret into a file, so it was not kept.",
            [f"{path} would hold {name}." for name, path in holders.items()],
            [way, advice] if advice else way,
        )
