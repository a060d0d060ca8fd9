"""Turns one mod into a patch, by itself or on top of the mods before it."""

from __future__ import annotations

import os
from collections.abc import Sequence

from patchbay._catalog.catalog import DIFF_SUFFIXES, Catalog
from patchbay._catalog.patch import Definition, Patch
from patchbay._ops.adopt.convert import other_bytes, require_compiles, states_of, store
from patchbay._ops.adopt.missed_steps import shortfall, shortfall_notes
from patchbay._ops.adopt.mod_jobs import (
    ModJob,
    add_to_sequence,
    changed_settings,
    id_for,
    own_records,
    record_of,
    require_no_secret_written,
    require_variables_set,
)
from patchbay._ops.adopt.mod_runner import ModResult, ModRunner
from patchbay._ops.adopt.new_patch import Adopted, NewPatch
from patchbay._ops.adopt.records import Outcome, mod_source, same_sources, stored_source
from patchbay._ops.adopt.script_failures import require_usable, was_offline
from patchbay._ops.adopt.sources import Mod, default_id
from patchbay._ops.adopt.upstream_mods import require_not_run_here, why_upstream
from patchbay._ops.adopt.whole_files import OWN_LINES, require_known_bases, store_carried, trace
from patchbay._ops.catalog.definitions import execute_bits
from patchbay._ops.catalog.writer import save_record
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Environment, Scope
from patchbay._ops.fetch.cuts import holds_copy
from patchbay._ops.port.fitting import tables_of
from patchbay._ops.profiles import with_needs
from patchbay._ops.trial import minimal_needs
from patchbay._pipeline.reading import EnvironmentLayout
from patchbay._planning.change.plan import RefusedError
from patchbay._target.core.errors import Hint, Message, PatchbayError, option_hint
from patchbay._target.core.install import in_workspace
from patchbay._target.core.line_diff import edited_regions
from patchbay._target.core.requests import Change
from patchbay._target.scripts.effects import Effects
from patchbay._target.scripts.side_effects import BACKUPS, NOT_RUN, REJECTED_HUNKS, TEMPORARY, SideEffect


def sharing_files(below: dict[str, set[str]], result: ModResult) -> list[str]:
    """The patches in `below` that change a file which the mod changes too."""
    changed = {change.path for change in result.effects.changes}
    return [patch_id for patch_id, files in below.items() if files & changed]


def to_merge(below: dict[str, set[str]], result: ModResult, catalog: Catalog) -> list[str]:
    """The ids to merge: earlier patches that share a file with the mod, and those that depend on them.

    A patch depends on another if it needs it or shares a file with it.
    """
    found = sharing_files(below, result)
    for merged in found:
        found += [
            patch_id
            for patch_id, files in below.items()
            if patch_id not in found and (files & below[merged] or merged in with_needs([patch_id], catalog))
        ]
    return [patch_id for patch_id in below if patch_id in found]


def merged_result(result: ModResult, unpatched: dict[str, bytes | None]) -> ModResult:
    """The mod's result, extended with the changes of the merged patches.

    `unpatched` holds those patches' files with every patch reverted.
    """
    before = {**{path: content for path, content, _ in result.effects.changes}, **unpatched}
    changes = [Change(path, before[path], result.files.get(path, before[path])) for path in sorted(before)]
    net = [change for change in changes if change.before != change.after]
    return result._replace(effects=result.effects._replace(changes=net))


MAX_NEEDS_TRIED = 6  # Finding out whether a mod needs another costs a run.
MAX_PACKING = 10  # how many times smaller an archive makes source code, at most


class _NoPatchOnTopError(PatchbayError):
    """The mod reverts so much of an earlier patch that the two could not both read as patched."""


class ModAdopter:
    def __init__(self, scope: Scope, environments: Sequence[Environment], dialogue: Dialogue) -> None:
        self.runner = ModRunner(environments, dialogue)
        self._scope = scope
        self._environments = environments
        self._dialogue = dialogue

    def adopt(self, job: ModJob) -> Adopted:
        mod, catalog = job.mod, self._scope.catalog(missing_ok=True)
        if job.id in job.options.unmanaged:
            effects = Effects(0, "", left_out=[SideEffect(NOT_RUN, [])])
            adopted = self._without_patch(job, catalog, effects, None)
            self._finish(job, adopted, effects, catalog)
            return adopted._replace(unheld=effects.unheld)
        if path := next(filter(mod.mentions, job.stacked.lost if job.stacked else ()), None):
            raise PatchbayError(
                f"{mod.origin} uses {path}, which an earlier mod removed or made a link.",
                next_step="The sandbox cannot hand that on. Do it in the image's build.",
            )
        self.runner.originals = self.runner.originals_of_edits(catalog) if job.recipe else {}
        require_variables_set(job, catalog)
        settings = changed_settings(job, catalog)
        below = job.stacked.files if job.stacked else {**self._applied(job, catalog), **(job.builds_on or {})}
        try:
            result = self._run(job, catalog, list(below))
            if below and not job.stacked and not result.effects.changes:  # One may make the same change.
                below, result = {}, self._run(job, catalog, [])
        except RefusedError as refusal:
            title = f"{mod.origin} was not run, as the files could not be prepared for it."
            raise PatchbayError(title, [refusal.title, *refusal.details], refusal.steps) from None
        if not job.stacked:  # Temporary files matter only under a launcher, where later mods see them.
            result = result._replace(effects=result.effects.without(TEMPORARY))
        effects = result.effects
        evidence = why_upstream(mod, effects, self.runner.environment)
        did_nothing = job.stacked and effects.status == 0 and not effects.changes
        if (evidence or did_nothing) and not (self.runner.is_image or job.recipe):
            require_not_run_here(mod, self.runner.environment, catalog, self._dialogue, bool(evidence))
        if evidence:
            # `patch` leaves .orig and .rej files when its diff is already applied.
            effects = effects.without(BACKUPS, REJECTED_HUNKS)
        elif not did_nothing or effects.obstacles or was_offline(effects):
            require_usable(effects, mod.origin, "nothing was added", job.options.seconds, mod.files)
        if effects.changes:
            require_no_secret_written(job, result.request.variables, effects)
            adopted = self._with_copies_traced(job, catalog, below, result)
            doubts = [*shortfall_notes(effects), *self._edited_before(effects, below)]
            adopted = adopted._replace(notes=[*adopted.notes, *doubts])
        else:
            adopted = self._without_patch(job, catalog, effects, evidence)
        self._finish(job, adopted, effects, catalog)
        notes = [*adopted.notes, *mod.notes, *settings, *self._inherited(job)]
        return adopted._replace(
            notes=notes, unheld=effects.unheld, output=effects.output, unread=effects.unread
        )

    def _finish(self, job: ModJob, adopted: Adopted, effects: Effects, catalog: Catalog) -> None:
        if not adopted.is_new:  # A new patch was saved together with its record.
            folder = self._scope.own_catalog
            save_record(folder, adopted.id, record_of(job, adopted, effects, self.runner, catalog, folder))
        add_to_sequence(job, adopted, effects)

    def _inherited(self, job: ModJob) -> list[Message]:
        given = {*job.recipe_variables, *dict(job.options.variables)}
        return [
            option_hint(
                f"It ran with the container's {name}. On an image, give that", "--set", f"{name}=VALUE"
            )
            for name in self.runner.container_variables(job.mod)
            if name not in given
        ]

    def _edited_before(self, effects: Effects, below: dict[str, set[str]]) -> list[Message]:
        patched = {path for files in below.values() for path in files}
        edited = self.runner.edited_before(
            [change for change in effects.changes if change.path not in patched]
        )
        doubt = "had been edited already, so this may not be what the mod does to a clean install"
        return (
            [option_hint(f"{edited[0]} {doubt}. To be sure, add it", "--on", "image:NAME")] if edited else []
        )

    def _run(self, job: ModJob, catalog: Catalog, below: Sequence[str]) -> ModResult:
        variables = [*job.recipe_variables.items(), *job.options.variables]
        leftovers = job.stacked.leftovers if job.stacked else None
        mod = job.mod
        if job.recipe:  # A launcher brings no folder but those of the recipe's earlier mods.
            mod = mod._replace(files=mod.own_files)
        return self.runner.run(mod, job.options._replace(variables=variables), catalog, below, leftovers)

    def _applied(self, job: ModJob, catalog: Catalog) -> dict[str, set[str]]:
        """The applied patches that the mod runs on top of, with their files."""
        applied = self.runner.applied(catalog)
        if job.options.changed:
            return {need: applied.get(need, set()) for need in _needs_of(job.id, catalog)}
        if job.id in applied and job.options.replace and not self.runner.is_image:
            raise PatchbayError(
                f"{job.id} is applied here, so its script would run on its own result.",
                next_step=[
                    Hint("If its files have changed, adopt it again", "add", flags=("--changed",)),
                    Hint("Or first take it off", "revert", (job.id,)),
                ],
            )
        return {
            other: files
            for other, files in applied.items()
            if job.id not in (other, *_needs_of(other, catalog))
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
        own = [record.id for record in own_records(job, catalog).values() if record.digest == job.mod.digest]
        patch_id = own[0] if own else id_for(job, catalog, self._scope.own_catalog)
        return Adopted(patch_id, "", [], notes, [], no_patch=outcome)

    def _with_copies_traced(
        self, job: ModJob, catalog: Catalog, below: dict[str, set[str]], result: ModResult
    ) -> Adopted:
        """Makes the patch. Of a file from an older release that the mod copies in, it takes the edits alone.

        In a sequence the patch must give the very bytes, so there it says what they undo.
        """
        mod, effects = job.mod, result.effects
        require_compiles(self.runner.environment, effects.changes)
        copies = self._copied_in(mod, result)
        if not copies:
            return self._with_patch(job, catalog, below, result)
        traced = trace(self.runner.environment, catalog, copies, self._dialogue, job.options.start)
        if not job.stacked:
            require_known_bases(traced)
        stale = {cut.path: cut for cut in traced.cuts.stale}
        has_own_lines = any(cut.own_lines for cut in stale.values())
        if job.stacked or not has_own_lines:
            adopted = self._with_patch(job, catalog, below, result)
            notes: list[Message] = [*(cut.undoes for cut in stale.values()), *traced.cuts.doubts]
            if has_own_lines:
                flags = ("--id", f"{job.id}{OWN_LINES}")
                notes.append(Hint("Make a patch of its author's lines alone", "add", (mod.origin,), flags))
            return adopted._replace(notes=[*adopted.notes, *notes])
        changes = [
            change._replace(before=stale[change.path].base) if change.path in stale else change
            for change in effects.changes
        ]
        changes = [change for change in changes if change.before != change.after]
        edited = {change.path for change in changes} - stale.keys()
        needs = [other for other, files in below.items() if files & edited]
        new = NewPatch(self._scope, job.id, mod.origin, job.options.replace)
        definition = self._definition(job, new, needs, effects._replace(changes=changes))
        catalog = new.catalog_with(definition)
        adopted = Adopted(
            job.id, new.folder, [], [], [], partly=shortfall(effects), is_new=True, is_carried=True
        )
        record = record_of(job, adopted, effects, self.runner, catalog, self._scope.own_catalog)
        traced = traced._replace(cuts=traced.cuts._replace(by_path=stale))
        return store_carried(new, definition, changes, traced, self._environments, self._dialogue, record)

    def _copied_in(self, mod: Mod, result: ModResult) -> dict[str, bytes]:
        """The files of vLLM that the mod replaces whole, with their new contents."""
        unread = result.effects.unread
        used = [name for name in mod.files if name not in unread and not name.endswith(DIFF_SUFFIXES)]
        own_names = {os.path.basename(name) for name in used if name != mod.entry}
        # A copy may also come packed or encoded, if the mod is large enough to hold it.
        room = MAX_PACKING * sum(len(mod.files[name]) for name in used)
        copies, suspects = {}, []
        for path, before, after in result.effects.changes:
            if not (before and after and path.startswith("vllm/")):
                continue
            is_own = after in mod.files.values() or os.path.basename(path) in own_names
            if is_own or any(holds_copy(mod.files[name], after) for name in used):
                copies[path] = after
            elif len(after) <= room and len(edited_regions(before, after)) > 1:
                suspects.append(Change(path, before, after))
        return {**copies, **self.runner.overwritten(result, suspects)}

    def _with_patch(
        self, job: ModJob, catalog: Catalog, below: dict[str, set[str]], result: ModResult
    ) -> Adopted:
        effects = result.effects
        try:
            return self._on_top(job, catalog, below, result, effects)
        except _NoPatchOnTopError:
            if not job.stacked:
                raise
        merged = to_merge(below, result, catalog)
        names, rest = ", ".join(merged), {other: below[other] for other in below if other not in merged}
        paths = {path for other in merged for path in below[other]}
        result = merged_result(result, self.runner.unpatched(catalog, paths))
        if result.effects.changes:
            adopted = self._on_top(job, catalog, rest, result, effects, merged)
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
        effects: Effects,
        merged: Sequence[str] = (),
    ) -> Adopted:
        """Stores the mod's result as a patch on top of `below`, or reuses a patch that already gives it.

        `result` includes the work of the `merged` patches, which are not in `below`. `effects` are those
        of the mod alone.
        """
        if patch_id := self._adopted_already(job, catalog, list(below), result):
            patch = catalog.patches[patch_id]
            states = states_of(patch_id, catalog, self._environments)
            kept = "Your patch of it makes this change already, and was kept."
            return Adopted(patch_id, patch.source or "", states, [kept], [], partly=patch.partly)
        patch_id = id_for(job, catalog, self._scope.own_catalog)
        new = NewPatch(self._scope, patch_id, job.mod.origin, job.options.replace or job.stacked is not None)
        if merged:
            needs = [other for other, files in below.items() if not all(map(in_workspace, files))]
            patches = [catalog.patches[other] for other in merged]
            definition = self._definition(job, new, needs, result.effects, patches)
        else:
            definition = self._with_fewest_needs(job, new, catalog, below, result)
        catalog = new.catalog_with(definition)
        self._require_same_bytes(catalog, patch_id, below, result)
        may_erase = job.stacked and sharing_files(below, result)
        if may_erase and self.runner.erases(catalog, list(below), patch_id):
            raise _NoPatchOnTopError("It takes back an earlier mod's change, so it was not kept.")
        partly = catalog.patches[patch_id].partly
        adopted = Adopted(patch_id, new.folder, [], [], [], partly=partly, is_new=True, replaces=merged)
        record = record_of(job, adopted, effects, self.runner, catalog, self._scope.own_catalog)
        notes: list[Message] = []
        if patch_id != job.id:
            notes.append(f"You have another patch called {job.id}, so this one got a number.")
        return store(new, definition, self._environments, notes, record)

    def _require_same_bytes(
        self, catalog: Catalog, patch_id: str, below: dict[str, set[str]], result: ModResult
    ) -> None:
        sharing = ", ".join(sharing_files(below, result))
        try:
            details: Sequence[Message] = self.runner.differences(catalog, [*below, patch_id], result)[:10]
        except RefusedError as refusal:
            if not sharing:
                raise
            details = [detail for detail in refusal.details if isinstance(detail, str)] or [refusal.title]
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
            other
            for other, files in below.items()
            if other in sharing
            or job.options.changed
            or any(
                (job.stacked and not in_workspace(path)) or job.mod.mentions(os.path.basename(path))
                for path in files
            )
        ]
        # By needs: the patch that a run on those alone gives, or None if it leads to other bytes.
        runs: dict[tuple[str, ...], Definition | None] = {
            tuple(needs): self._definition(job, new, needs, result.effects)
        }

        def run_on(fewer: list[str]) -> Definition | None:
            try:
                effects = self._run(job, catalog, fewer).effects
            except RefusedError:
                return None
            if effects.status != 0 or not effects.changes or effects.obstacles:
                return None
            definition = self._definition(job, new, fewer, effects)
            is_same = self.runner.reproduces(new.catalog_with(definition), [*below, new.id], result)
            return definition if is_same else None

        def definition_on(fewer: list[str]) -> Definition | None:
            if tuple(fewer) not in runs:
                runs[tuple(fewer)] = run_on(fewer)
            return runs[tuple(fewer)]

        needs = next(likely for likely in ([], sharing, needs) if definition_on(likely))
        definition = definition_on(
            minimal_needs(needs, definition_on) if len(needs) <= MAX_NEEDS_TRIED else needs
        )
        assert definition
        return definition

    def _definition(
        self, job: ModJob, new: NewPatch, needs: list[str], effects: Effects, merged: Sequence[Patch] = ()
    ) -> Definition:
        version = self.runner.environment.install.vllm_version
        names = ", ".join([*(patch.id for patch in merged), job.mod.name])
        partly = next(filter(None, [shortfall(effects), *(patch.partly for patch in merged)]), None)
        about = f"What {names} changed in vLLM {version}."
        if effects.unheld:
            about += f" Not in the patch: {' '.join(effects.unheld)}"
        purpose = f", for {default_id(job.stacked.sources[0])}" if job.stacked and new.id != job.id else ""
        header = None if merged else job.mod.title
        layout = EnvironmentLayout(self.runner.environment)
        bits = execute_bits(table for patch in merged for table in tables_of(patch, layout))
        return new.for_changes(
            effects.changes,
            job.options.title or f"{header or f'Adopted from {names}'}{purpose}",
            about,
            partly=partly,
            mod=stored_source(job.mod.source, self._scope.own_catalog),
            base=version,
            needs=needs,
            programs=[
                *effects.programs,
                *(path for path, (_, is_executable) in bits.items() if is_executable),
            ],
        )

    def _adopted_already(
        self, job: ModJob, catalog: Catalog, below: list[str], result: ModResult
    ) -> str | None:
        if job.options.replace and not (job.stacked or job.options.changed):
            return None
        own, namesake = list(own_records(job, catalog)), catalog.patches.get(job.id)
        if namesake and job.id not in below and same_sources([mod_source(namesake) or ""], [job.mod.source]):
            own.append(job.id)
        for patch_id in dict.fromkeys(own):
            patch = catalog.patches.get(patch_id)
            fits = patch and patch.mod and set(_needs_of(patch_id, catalog)) <= set(below)
            if not fits or not self.runner.reproduces(catalog, [*below, patch_id], result):
                continue
            if not (job.stacked and below and self.runner.erases(catalog, below, patch_id)):
                return patch_id
        return None


def _needs_of(patch_id: str, catalog: Catalog) -> list[str]:
    return with_needs([patch_id], catalog)[1:]
