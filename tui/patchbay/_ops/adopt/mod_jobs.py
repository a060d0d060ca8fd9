"""A mod that is about to be adopted: which id it gets, and what is remembered of its run."""

from __future__ import annotations

import os
from itertools import chain, count

from patchbay._catalog.catalog import Catalog, listing
from patchbay._ops.adopt.convert import AddOptions
from patchbay._ops.adopt.mod_runner import ModRunner
from patchbay._ops.adopt.new_patch import Adopted
from patchbay._ops.adopt.sources import Mod
from patchbay._ops.environments import Scope
from patchbay._ops.recipes.records import ModRecord, RunRecord, load_records, patch_digest, save_record
from patchbay._ops.recipes.secrets import hold_a_secret, is_secret
from patchbay._target.core.digests import digest
from patchbay._target.core.named_tuple import NamedTuple
from patchbay._target.core.paths import in_workspace
from patchbay._target.scripts.effects import Effects


class ModSequence:
    """The sources of one `add` that run in order, and what those so far have left."""

    def __init__(self, sources: list[str]) -> None:
        self.sources = sources
        self.files: dict[str, set[str]] = {}  # by patch id, in order
        self.digests: list[str] = []  # of the mods that changed files
        self.used: set[str] = set()  # ids of their patches, also those that a later one replaced

    def add(self, patch_id: str, source_digest: str, paths: set[str] | None) -> None:
        """Records a source that changed files.

        `paths` is None for a mod that only took back earlier work, and so has no patch.
        """
        self.used.add(patch_id)
        self.digests.append(source_digest)
        if paths is not None:
            self.files[patch_id] = paths


class ModJob(NamedTuple):
    mod: Mod
    id: str
    options: AddOptions
    recipe_variables: dict[str, str]
    stacked: ModSequence | None  # None: it runs by itself


def own_records(job: ModJob, catalog: Catalog) -> dict[str, ModRecord]:
    """The stored records of this mod, by patch id, less any that an earlier step of the same recipe uses."""
    return {
        patch_id: record
        for patch_id, record in load_records(catalog).items()
        if (
            record.is_version_of(job.id) and patch_id not in job.stacked.used
            if job.stacked
            else patch_id == job.id
        )
        if job.mod.source == record.source or job.mod.digest == record.digest
    }


def id_for(job: ModJob, catalog: Catalog, own_folder: str) -> str:
    """Chooses the id for a mod's patch.

    In an ordered run, a taken id becomes NAME+2 and so on. A patch that another recipe still uses is not
    replaced without --replace.
    """
    if not job.stacked or (job.options.replace and job.id not in job.stacked.used):
        return job.id
    own, sources = own_records(job, catalog), job.stacked.sources
    for record in sorted(own.values(), key=lambda each: all(run.job != sources for run in each.runs)):
        users = [run.job for run in record.runs if run.outcome.has_patch]
        is_anothers = not users and record.id in catalog.patches and not catalog.patches[record.id].mod
        if not is_anothers and (record.digest != job.mod.digest or all(each == sources for each in users)):
            return record.id
    taken = {*load_records(catalog), *job.stacked.used, *(each for each, _ in listing(own_folder))}
    if job.id in catalog.broken and job.mod.source == os.path.join(own_folder, job.id):
        taken.discard(job.id)  # The mod's own folder is in the catalog, and has no patch yet.
    names = chain([job.id], (f"{job.id}+{number}" for number in count(2)))
    return next(name for name in names if name not in taken)


def remember(job: ModJob, adopted: Adopted, effects: Effects, runner: ModRunner, scope: Scope) -> None:
    mod, options, stacked = job.mod, job.options, job.stacked
    catalog = scope.catalog(missing_ok=True)
    patch = catalog.patches.get(adopted.id) if adopted.outcome.has_patch else None
    paths = {change.path for change in effects.changes}
    needs = list(patch.needs) if patch else []
    run = RunRecord(
        job=stacked.sources if stacked else [mod.source],
        context=mod.context(stacked.digests, job.recipe_variables) if stacked else needs,
        version=runner.environment.install.vllm_version or "",
        outcome=adopted.outcome,
        patch_digest=patch_digest(patch) if patch else "",
        edits_packages=not all(map(in_workspace, paths)),
        left_out=effects.left_out,
        in_image=runner.in_image(catalog) if stacked else [],
        wrote={change.path: digest(change.after) for change in effects.changes},
        replaces=list(adopted.replaces),
    )
    earlier = load_records(catalog).get(adopted.id)
    still_true = [
        each
        for each in (earlier.runs if earlier and earlier.digest == mod.digest else ())
        if (each.job, each.context, each.version) != (run.job, run.context, run.version)
        if not (adopted.is_new and each.outcome.has_patch)
    ]
    variables = {name: None if is_secret(name, value) else value for name, value in options.variables}
    arguments = None if hold_a_secret(options.arguments) else list(options.arguments)
    record = ModRecord(
        adopted.id, mod.source, mod.digest, arguments, variables, options.seconds, [*still_true, run]
    )
    save_record(scope.own_catalog, record)
    if stacked and run.changes_files:
        for each in adopted.replaces:
            paths |= stacked.files.pop(each)
        stacked.add(adopted.id, mod.digest, paths if patch else None)


def written_secrets(job: ModJob, effects: Effects) -> list[str]:
    variables = (*job.recipe_variables.items(), *job.options.variables)
    secrets = {
        name: os.fsencode(value) for name, value in variables if is_secret(name, value) and len(value) > 5
    }
    return [
        f"It wrote the value of {name} into {path}, so the patch holds that secret. Do not share it."
        for name, value in secrets.items()
        for path, before, after in effects.changes
        if value in (after or b"") and value not in (before or b"")
    ]
