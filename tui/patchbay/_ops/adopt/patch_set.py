"""Resolves a profile or a recipe to patches, and reports where they may differ from a launcher's result."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

from patchbay._catalog.catalog import Catalog
from patchbay._ops import profiles
from patchbay._ops.adopt.packaged import read_source
from patchbay._ops.adopt.recipe_file import Recipe, read_recipe, refuse_address
from patchbay._ops.adopt.records import (
    ModRecord,
    Outcome,
    RunRecord,
    changed_records,
    load_records,
    notes_for,
    patch_digest,
    same_sources,
)
from patchbay._ops.adopt.sources import Mod, Packaged, default_id, is_recipe
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Environment
from patchbay._ops.status import Reading
from patchbay._ops.write.proposal import Payloads, Write
from patchbay._pipeline.verdict import Case, Finding, Kind
from patchbay._target.core.errors import Hint, Message, PatchbayError, command_hint
from patchbay._target.core.install import Install
from patchbay._target.core.text import count
from patchbay._target.scripts.side_effects import BACKUPS, NETWORK


class UnmanagedEffect(NamedTuple):
    id: str  # the mod's, or the recipe's file name
    sentence: str


class PatchSet(NamedTuple):
    path: str
    kind: str  # "profile" or "recipe"
    ids: tuple[str, ...]  # in order
    unmanaged: list[UnmanagedEffect]
    notes: list[Message]
    problems: list[Message]  # why `ids` may not give the launcher's bytes
    wrote: dict[str, str]  # what the mods left in each file, as digests; only where that is known
    untried: list[Finding]  # of the patches whose scripts were run on another build alone

    def case(self, reading: Reading) -> Case:
        """The question for `judge` of whether an environment matches the set."""
        if not self.problems:
            return profiles.case_for(reading, self.ids, self.path)._replace(
                expected=self.wrote, known=self.untried
            )
        reason = " ".join(problem for problem in self.problems if isinstance(problem, str))
        way = next(filter(None, map(command_hint, self.problems)), None)
        return reading.case()._replace(ids=(), known=[Finding(Kind.SOURCE_CHANGED, None, reason, way)])

    def differences(self, reading: Reading) -> list[profiles.ProfileDifference]:
        return [] if self.problems else profiles.differences(reading, self.ids)

    def propose(
        self, nodes: Sequence[Environment], catalog: Catalog, payloads: Payloads | None, force: bool = False
    ) -> list[Write]:
        """The writes that leave exactly these patches applied."""
        self.require_ready()
        writes = profiles.propose_sync(nodes, catalog, self.ids, payloads, force)
        return [
            write._replace(case=write.case and write.case._replace(expected=self.wrote, known=self.untried))
            for write in writes
        ]

    def require_ready(self) -> None:
        if self.problems:
            title = f"{self.path} cannot be matched yet."
            details = [problem for problem in self.problems if isinstance(problem, str)]
            raise PatchbayError(
                title, details, [problem for problem in self.problems if isinstance(problem, Hint)]
            )


def load_set(path: str, catalog: Catalog, installs: Sequence[Install] = ()) -> PatchSet:
    """Reads a profile or a recipe, and works out which patches it asks for.

    `installs` are where it is to be used: what a mod does can depend on the build.
    """
    versions = {install.vllm_version or "" for install in installs}
    refuse_address(path)
    if is_recipe(path):
        return _recipe_set(read_recipe(path), catalog, versions)
    ids, records = profiles.load(path), load_records(catalog)
    wanted = profiles.with_needs(ids, catalog)
    unmanaged: list[UnmanagedEffect] = []
    for patch_id in wanted:
        runs = records[patch_id].runs if patch_id in records else []
        if with_patch := [run for run in runs if run.outcome.has_patch]:
            unmanaged += _unmanaged(patch_id, with_patch[-1])
    return PatchSet(path, "profile", ids, unmanaged, [], [], {}, [])


def named_patches(words: Sequence[str], catalog: Catalog, installs: Sequence[Install] = ()) -> list[str]:
    """The ids that these words stand for, in order. Each is an id, a profile or a recipe."""
    ids: list[str] = []
    for word in words:
        saved = profiles.saved_as(word)
        if word in catalog.patches or word in catalog.broken or (saved and not os.path.isfile(saved)):
            ids.append(word)
            continue
        wanted = load_set(saved or word, catalog, installs)
        wanted.require_ready()
        if not wanted.ids:  # No ids at all would stand for every patch.
            raise PatchbayError(f"{word} names no patch.", next_step="Name another, or give ids.")
        ids += wanted.ids
    return list(dict.fromkeys(ids))


def _recipe_set(recipe: Recipe, catalog: Catalog, versions: set[str]) -> PatchSet:
    records = load_records(catalog).values()
    adopt = Hint("Adopt the recipe's mods on this build", "add", (recipe.path,))
    found = PatchSet(recipe.path, "recipe", (), [], [], [], {}, [])
    ids: list[str] = []
    earlier: list[str] = []
    is_one_build = True
    for source in recipe.mods:
        mod, name = read_source(source, Dialogue()), default_id(source)
        if not isinstance(mod, Mod):  # a mod that `export` made, which `add` unpacks
            inner = {packaged.patch.id: packaged for packaged in mod} if isinstance(mod, list) else {}
            lacking = [patch_id for patch_id in inner if not is_in_catalog(inner[patch_id], catalog)]
            if lacking or not inner:
                missing = lacking[0] if lacking else name
                if catalog.patches.keys() & lacking:
                    adopt = adopt._replace(flags=("--replace",))
                found.problems.extend([f"The catalog lacks {missing} as {name} has it.", adopt])
                break
            ids += inner
            earlier += inner
            found.wrote.clear()  # It may edit the same files, and was not run.
            continue
        variables = mod.variables_read(recipe.variables)
        same_name = [record for record in records if record.is_version_of(name)]
        runs = [
            (record, run)
            for record in same_name
            if record.digest == mod.digest
            for run in reversed(record.runs_with(earlier, variables))
        ]
        if not runs:
            if any(record.is_from(source) and record.digest != mod.digest for record in same_name):
                changed = changed_records(catalog)
                paths = [
                    path
                    for path in recipe.mods
                    if path == source or any(record.is_from(path) for record in changed)
                ]
                found.problems.extend(notes_for(map(default_id, paths)))
            else:
                unset = [key for key in variables if key in recipe.unset and same_name]
                causes = [
                    f"Perhaps because its {key} names a variable that is not set here." for key in unset
                ]
                found.problems.extend([_not_adopted(name, same_name), *causes, adopt])
            break  # What the later ones do depends on this one.
        record, run = _best_run(runs, versions, recipe)
        seen = {tried.version for other, tried in runs if other is record and tried.outcome is run.outcome}
        untried = ", ".join(sorted(versions - seen))
        if untried and run.outcome in (Outcome.UPSTREAM, Outcome.NO_CHANGE) and not run.replaces:
            doubt = f"{name} changed nothing on vLLM {run.version}, and has not been run on {untried}."
            found.problems.extend([doubt, adopt])
        elif untried and run.edits_packages:
            doubt = f"It is what its script did on vLLM {run.version}, not on {untried}."
            found.untried.append(Finding(Kind.UNTRIED, record.id, doubt, adopt))
        elif run.outcome is Outcome.UPSTREAM:
            found.notes.append(f"{name} is upstream: vLLM {run.version} already has its change.")
        if run.outcome.has_patch and patch_digest(catalog.patches[record.id]) != run.patch_digest:
            found.problems.extend([f"{record.id} was edited, so it is no longer what its mod does.", adopt])
        was_offline = any(effect.kind == NETWORK for effect in run.left_out)
        if run.outcome.has_patch and was_offline and catalog.patches[record.id].partly:
            way = "If that does not matter, delete `partly` from its patch.toml."
            found.problems.append(f"{record.id} lacks what its script downloads. {way}")
        if not set(run.replaces) <= set(ids):
            found.problems.extend([f"{name} was adopted on top of another {run.replaces[0]}.", adopt])
        found.wrote.update(run.wrote)
        is_one_build = is_one_build and (versions <= {run.version} or not run.edits_packages)
        ids = [patch_id for patch_id in ids if patch_id not in run.replaces]
        ids += [patch_id for patch_id in run.in_image if patch_id in catalog.patches]
        if run.outcome.has_patch:
            ids.append(record.id)
        if run.changes_files:
            earlier.append(mod.digest)
        found.unmanaged.extend([*_unmanaged(record.id, run), *_unchecked_variables(record, run, variables)])
    if recipe.commands:
        sentence = f"Its `pre_exec` has {count(recipe.commands, 'step')}, which Patchbay does not run."
        found.unmanaged.append(UnmanagedEffect(os.path.basename(recipe.path), sentence))
    for path in recipe.mod_files:
        sentence = f"It uses {path}, which only the launcher copies into a container."
        found.unmanaged.append(UnmanagedEffect(os.path.basename(recipe.path), sentence))
    problems = sorted(dict.fromkeys(found.problems), key=lambda problem: isinstance(problem, Hint))
    wrote = found.wrote if is_one_build else {}
    return found._replace(ids=tuple(dict.fromkeys(ids)), problems=problems, wrote=wrote)


def is_in_catalog(packaged: Packaged, catalog: Catalog) -> bool:
    ours = catalog.patches.get(packaged.patch.id)
    return ours is not None and patch_digest(ours) == patch_digest(packaged.patch)


def _best_run(
    runs: list[tuple[ModRecord, RunRecord]], versions: set[str], recipe: Recipe
) -> tuple[ModRecord, RunRecord]:
    """Choose the run to trust: one on this build, else one that gave a patch, else one for this recipe."""
    job = [os.path.abspath(recipe.path)]
    return max(
        runs,
        key=lambda pair: (
            pair[1].version in versions,
            pair[1].outcome.has_patch,
            same_sources(pair[1].job, job),
        ),
    )


def _not_adopted(name: str, same_name: list[ModRecord]) -> str:
    if same_name:
        return f"{name} was adopted, but not with the earlier mods and variables that this recipe gives it."
    return f"{name} has not been adopted."


def _unchecked_variables(
    record: ModRecord, run: RunRecord, variables: dict[str, str]
) -> list[UnmanagedEffect]:
    """Name the recipe's variables whose present value the mod may not have run with."""
    sentences = []
    for name, value in variables.items():
        if name in run.context:
            sentences.append(f"It may read {name}. A new value is not noticed until it is adopted again.")
        elif name in record.variables and not record.had_variable(name, value):
            sentences.append(f"It was adopted with a value of its own for {name}, not the recipe's.")
    return [UnmanagedEffect(record.id, sentence) for sentence in sentences]


def _unmanaged(patch_id: str, run: RunRecord) -> list[UnmanagedEffect]:
    sentences = [str(effect) for effect in run.left_out if effect.kind != BACKUPS]
    if run.outcome is Outcome.NO_CHANGE and not run.replaces:
        sentences.append("It changed nothing in the sandbox, and did not say why.")
    return [UnmanagedEffect(patch_id, sentence) for sentence in sentences]
