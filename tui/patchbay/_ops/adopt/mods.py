"""Turns one mod into a patch, by itself or on top of the mods before it."""

from __future__ import annotations

import os
from collections.abc import Sequence

from patchbay._catalog.catalog import Catalog
from patchbay._catalog.patch import Definition, Patch
from patchbay._ops.adopt.convert import other_bytes, require_compiles, states_of, store
from patchbay._ops.adopt.merging import merged_result, sharing_files, to_merge
from patchbay._ops.adopt.mod_jobs import ModJob, id_for, own_records, remember, written_secrets
from patchbay._ops.adopt.mod_runner import ModResult, ModRunner
from patchbay._ops.adopt.new_patch import Adopted, NewPatch
from patchbay._ops.adopt.outcomes import Outcome
from patchbay._ops.adopt.script_failures import require_finished, require_usable, shortfall, was_offline
from patchbay._ops.adopt.sources import default_id
from patchbay._ops.adopt.upstream_mods import require_clean_start, require_not_run_here, why_upstream
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Environment, Scope
from patchbay._ops.profiles import with_needs
from patchbay._ops.recipes.recipe_file import is_recipe
from patchbay._planning.change.intent import RefusedError
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.hints import Hint, Message, option_hint
from patchbay._target.core.paths import in_workspace
from patchbay._target.scripts.effects import Effects
from patchbay._target.scripts.side_effects import BACKUPS, NOT_RUN, REJECTED_HUNKS, TEMPORARY, SideEffect

MAX_NEEDS_TRIED = 6  # Finding out whether a mod needs another costs a run.


class _NoPatchOnTopError(PatchbayError):
    """The mod undoes so much of an earlier patch that the two could not both read as patched."""


class ModAdopter:
    def __init__(self, scope: Scope, environments: Sequence[Environment], dialogue: Dialogue) -> None:
        self.runner = ModRunner(environments, dialogue)
        self._scope = scope
        self._environments = environments
        self._dialogue = dialogue

    def adopt(self, job: ModJob) -> Adopted:
        mod, catalog = job.mod, self._scope.catalog(missing_ok=True)
        if job.id in job.options.unmanaged:
            effects = Effects(0, "", [], [SideEffect(NOT_RUN, [])], [], [], [])
            adopted = self._without_patch(job, catalog, effects, None)
            remember(job, adopted, effects, self.runner, self._scope)
            return adopted._replace(unheld=effects.unheld)
        below = job.stacked.files if job.stacked else self._applied(job, catalog)
        try:
            result = self._run(job, catalog, list(below))
            if below and not job.stacked and not result.effects.changes:  # One of them may be its twin.
                below, result = {}, self._run(job, catalog, [])
        except RefusedError as refusal:
            title = f"{mod.origin} was not run, as the files could not be prepared for it."
            raise PatchbayError(title, [refusal.title, *refusal.details], refusal.steps) from None
        if not job.stacked:  # Only under a launcher are they still there for later mods and the server.
            lasting = [each for each in result.effects.left_out if each.kind != TEMPORARY]
            result = result._replace(effects=result.effects._replace(left_out=lasting))
        effects = result.effects
        evidence = why_upstream(mod, effects, self.runner.environment)
        did_nothing = job.stacked and effects.status == 0 and not effects.changes
        if (evidence or did_nothing) and not self.runner.is_image:
            require_not_run_here(mod, self.runner.environment, catalog, self._dialogue, bool(evidence))
        if evidence:
            # What `patch` leaves of a diff that is already there is no news.
            left_out = [each for each in effects.left_out if each.kind not in (BACKUPS, REJECTED_HUNKS)]
            effects = effects._replace(left_out=left_out)
        else:
            require = require_finished if did_nothing and not was_offline(effects) else require_usable
            require(effects, mod.origin, "nothing was added", job.options.seconds, mod.files)
        if effects.changes:
            if job.stacked and any(map(is_recipe, job.stacked.sources)) and not self.runner.is_image:
                require_clean_start(mod, effects, self.runner, catalog, self._dialogue)
            adopted = self._with_patch(job, catalog, below, result)
            adopted = adopted._replace(notes=[*adopted.notes, *self._edited_before(effects, below)])
        else:
            adopted = self._without_patch(job, catalog, effects, evidence)
        remember(job, adopted, effects, self.runner, self._scope)
        notes = [*adopted.notes, *mod.notes, *written_secrets(job, effects), *self._inherited(job)]
        return adopted._replace(notes=notes, unheld=effects.unheld, output=effects.output)

    def _inherited(self, job: ModJob) -> list[Message]:
        given = {*job.recipe_variables, *dict(job.options.variables)}
        return [
            option_hint(f"It ran with {name}={value}, as the container has. On an image, give that", "--set")
            for name, value in self.runner.container_variables(job.mod).items()
            if name not in given
        ]

    def _edited_before(self, effects: Effects, below: dict[str, set[str]]) -> list[Message]:
        patched = {path for files in below.values() for path in files}
        edited = self.runner.edited_before([each for each in effects.changes if each.path not in patched])
        doubt = "had been edited already, so this may not be what the mod does to a clean install"
        return (
            [option_hint(f"{edited[0]} {doubt}. To be sure, add it", "--on", "image:NAME")] if edited else []
        )

    def _run(self, job: ModJob, catalog: Catalog, below: Sequence[str]) -> ModResult:
        variables = [*job.recipe_variables.items(), *job.options.variables]
        return self.runner.run(job.mod, job.options._replace(variables=variables), catalog, below)

    def _applied(self, job: ModJob, catalog: Catalog) -> dict[str, set[str]]:
        """The applied patches that it runs on top of, with their files."""
        applied = self.runner.applied(catalog)
        if job.options.changed:
            return {each: applied.get(each, set()) for each in _needs_of(job.id, catalog)}
        if job.id in applied and job.options.replace and not self.runner.is_image:
            raise PatchbayError(
                f"{job.id} is applied here, so its script would run on its own result.",
                next_step=[
                    Hint("If its files have changed, adopt it again", "add", flags=("--changed",)),
                    Hint("Or first take it off", "revert", (job.id,)),
                ],
            )
        return {
            each: files for each, files in applied.items() if job.id not in (each, *_needs_of(each, catalog))
        }

    def _without_patch(
        self, job: ModJob, catalog: Catalog, effects: Effects, evidence: str | None
    ) -> Adopted:
        if evidence:
            stops = f"It exits with status {effects.status} here, which stops a launcher. Leave it out."
            outcome, notes = Outcome.UPSTREAM, [evidence, stops] if effects.status else [evidence]
        elif effects.left_out:
            outcome, notes = Outcome.UNMANAGED, []
        else:
            outcome, notes = Outcome.NO_CHANGE, ["It changed nothing, and did not say why."]
        own = [each.id for each in own_records(job, catalog).values() if each.digest == job.mod.digest]
        patch_id = own[0] if own else id_for(job, catalog, self._scope.own_catalog)
        return Adopted(patch_id, "", [], notes, [], no_patch=outcome)

    def _with_patch(
        self, job: ModJob, catalog: Catalog, below: dict[str, set[str]], result: ModResult
    ) -> Adopted:
        require_compiles(self.runner.environment, result.effects.changes)
        try:
            return self._on_top(job, catalog, below, result)
        except _NoPatchOnTopError:
            if not job.stacked:
                raise
        merged = to_merge(below, result, catalog)
        names, rest = ", ".join(merged), {each: below[each] for each in below if each not in merged}
        paths = {path for each in merged for path in below[each]}
        result = merged_result(result, self.runner.unpatched(catalog, paths))
        if result.effects.changes:
            adopted = self._on_top(job, catalog, rest, result, merged)
            note = f"It takes back some of the work of {names}, so its patch stands for them all."
        else:
            adopted = self._without_patch(job, catalog, result.effects, None)._replace(notes=[])
            note = f"It takes back all the work of {names}, so none of that goes on."
        return adopted._replace(notes=[note, *adopted.notes], replaces=merged)

    def _on_top(
        self,
        job: ModJob,
        catalog: Catalog,
        below: dict[str, set[str]],
        result: ModResult,
        merged: Sequence[str] = (),
    ) -> Adopted:
        """Stores the mod's result as a patch on top of `below`, or reuses a patch that already gives it.

        `result` includes the work of the `merged` patches, which are not in `below`.
        """
        if patch_id := self._adopted_already(job, catalog, list(below), result):
            patch = catalog.patches[patch_id]
            states = states_of(patch_id, catalog, self._environments)
            kept = "Your patch of it makes this change already, and was kept."
            return Adopted(patch_id, patch.source or "", states, [kept], [], partly=patch.partly)
        patch_id = id_for(job, catalog, self._scope.own_catalog)
        new = NewPatch(self._scope, patch_id, job.mod.origin, job.options.replace or job.stacked is not None)
        if merged:
            needs = [each for each, files in below.items() if not all(map(in_workspace, files))]
            definition = self._definition(job, new, needs, result, [catalog.patches[each] for each in merged])
        else:
            definition = self._with_fewest_needs(job, new, catalog, below, result)
        self._require_same_bytes(new.catalog_with(definition), patch_id, below, result)
        notes: list[Message] = []
        if copy := new.keep_earlier():
            notes.append(f"The earlier patch is kept in {copy}")
        if patch_id != job.id:
            notes.append(f"You have another patch called {job.id}, so this one got a number.")
        return store(new, definition, self._environments, notes)

    def _require_same_bytes(
        self, catalog: Catalog, patch_id: str, below: dict[str, set[str]], result: ModResult
    ) -> None:
        sharing = ", ".join(sharing_files(below, result))
        try:
            details: Sequence[Message] = self.runner.differences(catalog, [*below, patch_id], result)[:10]
        except RefusedError as refusal:
            if not sharing:
                raise
            details = [each for each in refusal.details if isinstance(each, str)] or [refusal.title]
        if details and sharing:
            raise _NoPatchOnTopError(
                f"No patch on top of {sharing} gives what the script wrote, so it was not kept.",
                details,
                option_hint("If it takes back their work, add them all as a recipe, or", "--in-order"),
            )
        if details:
            raise other_bytes(details)

    def _with_fewest_needs(
        self, job: ModJob, new: NewPatch, catalog: Catalog, below: dict[str, set[str]], result: ModResult
    ) -> Definition:
        """Defines the mod's patch with as few `needs` as it can, by running the mod again on fewer patches.

        An earlier patch is needed if the run without it gives a patch that leads to other bytes.
        """
        sharing = sharing_files(below, result)
        needs = [
            each
            for each, files in below.items()
            if each in sharing
            or job.options.changed
            or any(
                (job.stacked and not in_workspace(path)) or job.mod.mentions(os.path.basename(path))
                for path in files
            )
        ]
        best, tried = self._definition(job, new, needs, result), [needs]

        def try_with(fewer: list[str]) -> None:
            nonlocal best, needs
            if fewer in tried or len(fewer) >= len(needs):
                return
            tried.append(fewer)
            try:
                other = self._run(job, catalog, fewer)
            except RefusedError:
                return
            if other.effects.status == 0 and other.effects.changes and not other.effects.obstacles:
                definition = self._definition(job, new, fewer, other)
                if self.runner.reproduces(new.catalog_with(definition), [*below, new.id], result):
                    best, needs = definition, fewer

        try_with([])
        try_with(sharing)
        for dropped in reversed(needs) if len(needs) <= MAX_NEEDS_TRIED else ():
            try_with([each for each in needs if each != dropped])
        return best

    def _definition(
        self, job: ModJob, new: NewPatch, needs: list[str], result: ModResult, merged: Sequence[Patch] = ()
    ) -> Definition:
        effects, version = result.effects, self.runner.environment.install.vllm_version
        names = ", ".join([*(each.id for each in merged), job.mod.name])
        partly = next(filter(None, [shortfall(effects), *(each.partly for each in merged)]), None)
        made_by = f"What {names} changed in vLLM {version}."
        purpose = f", for {default_id(job.stacked.sources[0])}" if job.stacked and new.id != job.id else ""
        return new.for_changes(
            effects.changes,
            job.options.title or f"Adopted from {names}{purpose}",
            " ".join([made_by, *(["Not in the patch:", *effects.unheld] if effects.unheld else [])]),
            partly=partly,
            mod=job.mod.source,
            base=version,
            needs=needs,
        )

    def _adopted_already(
        self, job: ModJob, catalog: Catalog, below: list[str], result: ModResult
    ) -> str | None:
        if not job.stacked and not job.options.changed:
            return None
        own = list(own_records(job, catalog))
        if (
            job.id not in below
            and job.id in catalog.patches
            and catalog.patches[job.id].mod == job.mod.source
        ):
            own.append(job.id)
        for patch_id in dict.fromkeys(own):
            patch = catalog.patches.get(patch_id)
            fits = patch and patch.mod and set(_needs_of(patch_id, catalog)) <= set(below)
            if fits and self.runner.reproduces(catalog, [*below, patch_id], result):
                return patch_id
        return None


def _needs_of(patch_id: str, catalog: Catalog) -> list[str]:
    return with_needs([patch_id], catalog)[1:]
