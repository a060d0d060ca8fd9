"""The patches that a profile or a recipe asks for, and why they may not give what its launcher would."""

from __future__ import annotations

import os
from collections.abc import Sequence

from patchbay._catalog.catalog import Catalog
from patchbay._ops import profiles
from patchbay._ops.adopt.outcomes import Outcome
from patchbay._ops.adopt.sources import Mod, default_id, read_source
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Environment
from patchbay._ops.recipes.changed import changed_records, notes_for
from patchbay._ops.recipes.recipe_file import Recipe, is_recipe, read_recipe, refuse_address
from patchbay._ops.recipes.records import ModRecord, RunRecord, load_records, patch_digest
from patchbay._ops.recipes.secrets import is_secret
from patchbay._ops.status import Reading
from patchbay._ops.write.proposal import Payloads, Write
from patchbay._planning.state.survey import Survey
from patchbay._target.core.digests import digest
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.hints import Hint, Message
from patchbay._target.core.install import Install
from patchbay._target.core.named_tuple import NamedTuple
from patchbay._target.core.text import count, few_in_a_line
from patchbay._target.scripts.side_effects import BACKUPS, NETWORK

MAX_NAMED = 5


class UnmanagedEffect(NamedTuple):
    id: str  # the mod's, or the recipe's file name
    sentence: str


class SetCheck(NamedTuple):
    differences: list[profiles.ProfileDifference]
    problems: list[Message]
    in_sync: bool


class PatchSet(NamedTuple):
    path: str
    kind: str  # "profile" or "recipe"
    ids: tuple[str, ...]  # in order
    unmanaged: list[UnmanagedEffect]
    notes: list[Message]
    problems: list[Message]  # why `ids` may not give the launcher's bytes
    wrote: dict[str, str]  # what the mods left in each file, as digests; only where that is known
    guessed: list[str]  # patches whose scripts were run on another build alone

    def check(self, reading: Reading) -> SetCheck:
        differences = [] if self.problems else profiles.differences(reading, self.ids)
        problems = self.problems or ([] if differences else self.stray_edits(reading.survey))
        is_settled = not (reading.ledger.interrupted or reading.ledger.busy)
        return SetCheck(differences, problems, is_settled and not (differences or problems))

    def propose(
        self, nodes: Sequence[Environment], catalog: Catalog, payloads: Payloads | None, force: bool = False
    ) -> list[Write]:
        """The writes that leave exactly these patches on."""
        self.require_ready()
        writes = profiles.propose_sync(nodes, catalog, self.ids, payloads, force)
        return [
            each._replace(notes=(*each.notes, *self.stray_edits(each.plan.after))) if each.plan else each
            for each in writes
        ]

    def stray_edits(self, survey: Survey) -> list[Message]:
        """Messages about files that differ from what the recipe's mods write, though all of `ids` are on."""
        files = survey.snapshot.files
        paths = [path for path, left in self.wrote.items() if path in files and digest(files[path]) != left]
        if not paths:
            return []
        named = few_in_a_line(paths, MAX_NAMED)
        return [
            f"The recipe's patches are on, but other edits make {named} differ from what its mods write.",
            Hint("See them", "audit", flags=("--diff",)),
            Hint("If the build itself has changed, adopt the recipe again", "add", (self.path,)),
        ]

    def require_ready(self) -> None:
        if self.problems:
            title = f"{self.path} cannot be matched yet."
            details = [each for each in self.problems if isinstance(each, str)]
            raise PatchbayError(title, details, [each for each in self.problems if isinstance(each, Hint)])


def load_set(path: str, catalog: Catalog, installs: Sequence[Install] = ()) -> PatchSet:
    """Reads a profile or a recipe, and works out which patches it asks for.

    `installs` are where it is to be used: what a mod does can depend on the build.
    """
    versions = {install.vllm_version or "" for install in installs}
    refuse_address(path)
    if is_recipe(path):
        return _of_recipe(read_recipe(path), catalog, versions)
    ids, records = profiles.load(path), load_records(catalog)
    wanted = profiles.with_needs(ids, catalog)
    unmanaged = [
        effect
        for patch_id in wanted
        for run in [
            run for run in (records[patch_id].runs if patch_id in records else ()) if run.outcome.has_patch
        ][-1:]
        for effect in _unmanaged(patch_id, run)
    ]
    notes = notes_for(record.id for record in changed_records(catalog) if record.id in wanted)
    return PatchSet(path, "profile", ids, unmanaged, notes, [], {}, [])


def _of_recipe(recipe: Recipe, catalog: Catalog, versions: set[str]) -> PatchSet:
    records = load_records(catalog).values()
    adopt = Hint("Adopt the recipe's mods on this build", "add", (recipe.path,))
    found = PatchSet(recipe.path, "recipe", (), [], [], [], {}, [])
    ids: list[str] = []
    earlier: list[str] = []
    earlier_mods: list[Mod] = []
    is_one_build = True
    for source in recipe.mods:
        mod, name = read_source(source, Dialogue()), default_id(source)
        if not isinstance(mod, Mod):  # a mod that `export` made, which `add` unpacks
            inner = (
                {each.patch.id: patch_digest(each.patch) for each in mod}
                if isinstance(mod, list)
                else {name: ""}
            )
            have = {each: patch_digest(catalog.patches[each]) for each in inner if each in catalog.patches}
            if other := [each for each in inner if have.get(each) != inner[each]]:
                found.problems.extend([f"The catalog lacks {other[0]} as {name} has it.", adopt])
                break
            ids += inner
            earlier += inner
            found.wrote.clear()  # It may edit the same files, and was not run.
            continue
        context = mod.context(earlier, recipe.variables)
        same_name = [record for record in records if record.is_version_of(name)]
        runs = [
            (record, run)
            for record in same_name
            for run in reversed(record.runs)
            if record.digest == mod.digest and run.context == context
        ]
        if not runs:
            if any(each.source == source and each.digest != mod.digest for each in same_name):
                changed = {record.source for record in changed_records(catalog)} | {source}
                names = dict.fromkeys(default_id(each) for each in recipe.mods if each in changed)
                found.problems.extend(notes_for(names))
            else:
                found.problems.extend([_not_adopted(name, same_name), adopt])
            break  # What the later ones do depends on this one.
        record, run = _most_fitting(runs, versions, recipe)
        seen = {each.version for other, each in runs if other is record and each.outcome is run.outcome}
        untried = ", ".join(sorted(versions - seen))
        if untried and run.outcome in (Outcome.UPSTREAM, Outcome.NO_CHANGE) and not run.replaces:
            doubt = f"{name} changed nothing on vLLM {run.version}, and has not been run on {untried}."
            found.problems.extend([doubt, adopt])
        elif untried and run.edits_packages:
            found.notes.append(f"{record.id} is what its script did on vLLM {run.version}, not on {untried}.")
            found.guessed.append(record.id)
        elif run.outcome is Outcome.UPSTREAM:
            found.notes.append(f"{name} is upstream: vLLM {run.version} already has its change.")
        if run.outcome.has_patch and patch_digest(catalog.patches[record.id]) != run.patch_digest:
            found.problems.extend([f"{record.id} was edited, so it is no longer what its mod does.", adopt])
        was_offline = any(each.kind == NETWORK for each in run.left_out)
        if run.outcome.has_patch and was_offline and catalog.patches[record.id].partly:
            way = "If that does not matter, delete `partly` from its patch.toml."
            found.problems.append(f"{record.id} lacks what its script downloads. {way}")
        if not set(run.replaces) <= set(ids):
            found.problems.extend([f"{name} was adopted on top of another {run.replaces[0]}.", adopt])
        found.wrote.update(run.wrote)
        is_one_build = is_one_build and (versions <= {run.version} or not run.edits_packages)
        ids = [each for each in ids if each not in run.replaces]
        ids += [each for each in run.in_image if each in catalog.patches]
        ids += [record.id] if run.outcome.has_patch else []
        earlier += [mod.digest] if run.changes_files else []
        found.unmanaged.extend([*_unmanaged(record.id, run), *_unchecked_variables(mod, record, recipe)])
        found.unmanaged.extend(
            UnmanagedEffect(record.id, f"It names the folder of {each.name}, which it was adopted without.")
            for each in filter(mod.may_read_folder_of, earlier_mods)
        )
        earlier_mods.append(mod)
    if recipe.commands:
        sentence = f"Its `pre_exec` has {count(recipe.commands, 'step')}, which Patchbay does not run."
        found.unmanaged.append(UnmanagedEffect(os.path.basename(recipe.path), sentence))
    for path in recipe.mod_files:
        sentence = f"It uses {path}, which only the launcher copies into a container."
        found.unmanaged.append(UnmanagedEffect(os.path.basename(recipe.path), sentence))
    problems = sorted(dict.fromkeys(found.problems), key=lambda each: isinstance(each, Hint))
    wrote = found.wrote if is_one_build else {}
    return found._replace(ids=tuple(dict.fromkeys(ids)), problems=problems, wrote=wrote)


def _most_fitting(
    runs: list[tuple[ModRecord, RunRecord]], versions: set[str], recipe: Recipe
) -> tuple[ModRecord, RunRecord]:
    """Picks the run to go by: one on this build, else one that gave a patch, else one for this recipe."""
    job = [os.path.abspath(recipe.path)]
    return max(
        runs, key=lambda each: (each[1].version in versions, each[1].outcome.has_patch, each[1].job == job)
    )


def _not_adopted(name: str, same_name: list[ModRecord]) -> str:
    if same_name:
        return f"{name} was adopted, but not with the earlier mods and variables that this recipe gives it."
    return f"{name} has not been adopted."


def _unchecked_variables(mod: Mod, record: ModRecord, recipe: Recipe) -> list[UnmanagedEffect]:
    """The recipe's variables whose present value the mod may not have run with."""
    sentences = []
    for name, value in recipe.variables.items():
        if is_secret(name, value) and mod.may_read(name):
            sentences.append(f"It may read {name}. That looks like a secret, so a new value is not noticed.")
        elif record.variables.get(name, value) != value and mod.may_read(name):
            sentences.append(f"It was adopted with a value of its own for {name}, not the recipe's.")
    return [UnmanagedEffect(record.id, sentence) for sentence in sentences]


def _unmanaged(patch_id: str, run: RunRecord) -> list[UnmanagedEffect]:
    sentences = [str(each) for each in run.left_out if each.kind != BACKUPS]
    if run.outcome is Outcome.NO_CHANGE and not run.replaces:
        sentences.append("It changed nothing in the sandbox, and did not say why.")
    return [UnmanagedEffect(patch_id, sentence) for sentence in sentences]
