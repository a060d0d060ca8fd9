"""`add`: turns sources into catalog patches, and asks once before running scripts.

No environment is written to.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cached_property

from patchbay._ops.adopt.batches import Batch, Item, batches_for
from patchbay._ops.adopt.convert import AddOptions, adopt_diff, adopt_packaged, states_of
from patchbay._ops.adopt.mod_jobs import ModJob, ModSequence
from patchbay._ops.adopt.mod_runner import ModRunner
from patchbay._ops.adopt.mods import ModAdopter
from patchbay._ops.adopt.new_patch import Adopted, NewPatch
from patchbay._ops.adopt.order import diff_depends_on, mod_depends_on
from patchbay._ops.adopt.outcomes import Outcome
from patchbay._ops.adopt.sources import Diff, Mod, Packaged
from patchbay._ops.adopt.trial_apply import syncs
from patchbay._ops.dialogue import CancelledError, Dialogue
from patchbay._ops.environments import Environment, Scope, on_all
from patchbay._ops.recipes.changed import changed_records
from patchbay._ops.recipes.recipe_file import is_recipe
from patchbay._ops.recipes.records import forget_record
from patchbay._ops.recipes.secrets import hold_a_secret, is_secret
from patchbay._ops.status import read
from patchbay._planning.state.status import State
from patchbay._target.core.errors import PatchbayError, UsageError, from_os_error
from patchbay._target.core.hints import Hint, Message, option_hint
from patchbay._target.core.named_tuple import NamedTuple
from patchbay._target.core.text import count


class Attempt(NamedTuple):
    source: str
    id: str
    result: Adopted | PatchbayError
    recipe: str | None = None  # the one that named it
    builds_on: Sequence[str] = ()  # sources added beside it, after which it would give another result
    order_hint: Hint | None = None
    fits_after_sync: Sequence[
        Environment
    ] = ()  # where only other patches, which `sync` takes off, are in its way

    @property
    def outcome(self) -> Outcome:
        return Outcome.REFUSED if isinstance(self.result, PatchbayError) else self.result.outcome

    @property
    def remarks(self) -> list[Message]:
        """The messages to show for this source: the cause of its outcome, and what would stop `apply`."""
        result = self.result
        order = [f"Order matters: it ran apart, and gives another result after {', '.join(self.builds_on)}."]
        if isinstance(result, PatchbayError):
            return [result.title, *result.details[-2:], *result.steps, *order * bool(self.builds_on)]
        misfits = [
            said
            for environment, status in result.states
            if status.reason and environment not in self.fits_after_sync
            for said in (f"It is {status.state.value} on {environment.label}. {status.reason}", status.hint)
            if said
        ]
        return [*result.unheld, *misfits, *result.notes, *order * bool(self.builds_on)]


def patch_ids(attempts: Sequence[Attempt]) -> list[str]:
    """The patches that together do what these sources do."""
    ids: list[str] = []
    for result in (each.result for each in attempts):
        if isinstance(result, Adopted):
            ids = [each for each in ids if each not in result.replaces]
            ids += [result.id] * result.outcome.has_patch
    return ids


def add(
    scope: Scope,
    sources: Sequence[str],
    options: AddOptions,
    dialogue: Dialogue,
    environments: Sequence[Environment] = (),
) -> Adopted | list[Attempt]:
    """Adds the sources to the catalog as patches.

    For one source with one patch, returns that patch or raises. Otherwise returns an `Attempt` for each.
    """
    batches = batches_for(scope, sources, options, dialogue)
    items = [item for batch in batches for item in batch.items]
    in_order = {item.id for batch in batches if batch.in_order for item in batch.items}
    if unknown := [name for name in options.unmanaged if name not in in_order]:
        way: Message = (
            f"Its mods are: {', '.join(sorted(in_order))}"
            if in_order
            else option_hint("Give a recipe, or run the mods in order", "--in-order")
        )
        raise UsageError(f"--unmanaged {unknown[0]} names no mod of a recipe.", next_step=way)
    mods = [
        item.content
        for item in items
        if isinstance(item.content, Mod) and item.id not in item.options.unmanaged
    ]
    if not environments and any(isinstance(item.content, Mod) for item in items):
        environments = scope.for_writing()
    elif not environments and not all(isinstance(item.content, PatchbayError) for item in items):
        environments = (scope.for_reading() if scope.env or scope.on else scope.find()).environments
    adder = _Adder(scope, environments, dialogue)
    with ExitStack() as cleanup:
        if mods:
            cleanup.callback(adder.mods.runner.close)
            _require_consent(list({mod.origin: mod for mod in mods}.values()), adder.mods.runner, dialogue)
        attempts = [attempt for batch in batches for attempt in adder.run(batch)]
    if options.changed and all(each.outcome is not Outcome.REFUSED for each in attempts):
        for record in changed_records(scope.catalog(missing_ok=True)):
            forget_record(scope.own_catalog, record.id)  # Nothing that used it does any more.
    if len(attempts) == 1 and attempts[0].source in sources:
        if isinstance(attempts[0].result, PatchbayError):
            raise attempts[0].result
        return attempts[0].result
    return attempts


class _Adder:
    def __init__(self, scope: Scope, environments: Sequence[Environment], dialogue: Dialogue) -> None:
        self._scope = scope
        self._environments = environments
        self._dialogue = dialogue
        self._cancelled = False

    @cached_property
    def mods(self) -> ModAdopter:
        return ModAdopter(self._scope, self._environments, self._dialogue)

    def run(self, batch: Batch) -> list[Attempt]:
        stacked = ModSequence(batch.job) if batch.in_order else None
        recipe = batch.sources[0] if len(batch.sources) == 1 and is_recipe(batch.sources[0]) else None
        attempts: list[Attempt] = []
        for item in batch.items:
            failed = [each.id for each in attempts if each.outcome is Outcome.REFUSED]
            result: Adopted | PatchbayError
            try:
                if self._cancelled:
                    raise CancelledError
                if isinstance(item.content, PatchbayError):
                    raise item.content
                if stacked and failed:
                    title = f"It was not tried, as it comes after {failed[0]}."
                    raise PatchbayError(title)
                result = self._adopt(item, item.content, stacked)
            except PatchbayError as error:
                result = error
                if (
                    recipe
                    and not failed
                    and isinstance(item.content, Mod)
                    and not isinstance(error, CancelledError)
                ):
                    flags = [
                        word for name in (*item.options.unmanaged, item.id) for word in ("--unmanaged", name)
                    ]
                    error.steps.append(Hint("Or adopt the rest without it", "add", (recipe,), tuple(flags)))
                self._cancelled = self._cancelled or isinstance(error, CancelledError)
            except OSError as error:
                result = from_os_error(error)
            attempts.append(
                Attempt(item.source, result.id if isinstance(result, Adopted) else item.id, result, recipe)
            )
        if stacked:
            return self._with_final_states(attempts)
        if len(attempts) > 1 and self._environments and not self._cancelled:
            with suppress(PatchbayError):  # What was added must be reported, even if this is cut short.
                return self._with_order_notes(batch, self._with_final_states(attempts))
        return attempts

    def _adopt(self, item: Item, content: Diff | Mod | Packaged, stacked: ModSequence | None) -> Adopted:
        if isinstance(content, Mod):
            return self.mods.adopt(ModJob(content, item.id, item.options, item.recipe_variables, stacked))
        if item.is_kept:
            catalog = self._scope.catalog(missing_ok=True)
            states = states_of(item.id, catalog, self._environments)
            adopted = Adopted(item.id, catalog.patches[item.id].source or "", states, [], [])
        elif isinstance(content, Diff):
            new = NewPatch(self._scope, item.id, item.source, item.options.replace)
            adopted = adopt_diff(
                new, content, self._environments, item.options, list(stacked.files if stacked else ())
            )
        else:
            new = NewPatch(self._scope, item.id, item.source, item.options.replace)
            adopted = adopt_packaged(new, content, self._environments, item.options.title)
        if stacked and adopted.states and adopted.states[0][1].state in (State.PRISTINE, State.PATCHED):
            stacked.add(adopted.id, adopted.id, set(adopted.states[0][1].files))
        return adopted

    def _with_final_states(self, attempts: list[Attempt]) -> list[Attempt]:
        """Reads each new patch's state again, since the patches added after it can change that state."""
        catalog = self._scope.catalog(missing_ok=True)
        readings = on_all(lambda each: read(each, catalog), self._environments)
        final = []
        ids = patch_ids(attempts)
        is_recipe_batch = any(each.recipe for each in attempts)
        fitting = [each.environment for each in readings if is_recipe_batch and syncs(each, ids)]
        for attempt in attempts:
            if isinstance(attempt.result, Adopted) and attempt.outcome.has_patch:
                states = [(each.environment, each.survey.status(attempt.id)) for each in readings]
                attempt = attempt._replace(
                    result=attempt.result._replace(states=states), fits_after_sync=fitting
                )
            final.append(attempt)
        return final

    def _with_order_notes(self, batch: Batch, attempts: list[Attempt]) -> list[Attempt]:
        catalog = self._scope.catalog(missing_ok=True)
        files = {
            each.id: set(each.result.states[0][1].files)
            for each in attempts
            if isinstance(each.result, Adopted) and each.result.states
        }
        noted = []
        for item, attempt in zip(batch.items, attempts, strict=True):
            below: list[str] = []
            patch_id = attempt.id if attempt.outcome.has_patch else None
            if isinstance(item.content, Mod):
                below = mod_depends_on(item.content, patch_id, files, item.options, catalog, self.mods.runner)
            elif isinstance(item.content, Diff) and patch_id:
                below = diff_depends_on(catalog.patches[patch_id], files, catalog, self._environments[0])
            noted.append(attempt._replace(builds_on=below))
        return [
            each._replace(order_hint=_in_order(noted, batch.items[0].options)) if each.builds_on else each
            for each in noted
        ]


def _in_order(attempts: list[Attempt], options: AddOptions) -> Hint:
    """A hint to add the order-dependent sources again with --in-order, each after those it builds on."""
    involved = {other for each in attempts for other in each.builds_on}
    waiting = [each for each in attempts if each.builds_on or each.id in involved]
    ordered: list[Attempt] = []
    while waiting:
        done = {each.id for each in ordered}
        ordered.append(next((each for each in waiting if done.issuperset(each.builds_on)), waiting[0]))
        waiting.remove(ordered[-1])
    flags = ["--in-order", "--replace"]
    for name, value in options.variables:
        flags += ["--set", f"{name}={'VALUE' if is_secret(name, value) else value}"]
    flags += ["--reverse"] * options.reverse + [f"--exclude={each}" for each in options.exclude]
    if options.arguments:
        flags += ["--", *(["ARGUMENTS"] if hold_a_secret(options.arguments) else options.arguments)]
    sources = tuple(each.source for each in ordered)
    return Hint("If they are meant to run one after another, add them again", "add", sources, tuple(flags))


def _require_consent(mods: list[Mod], runner: ModRunner, dialogue: Dialogue) -> None:
    place = "a throw-away container" if runner.is_image else "a sandbox"
    named = [f"{mod.origin} ({count(len(mod.files), 'file')})" for mod in mods]
    runs = f"will run in {place}, with no network."
    sees = f"It sees a copy of {runner.environment.label}; what it writes there is kept only as a patch."
    dialogue.exhibit({f"{mod.origin}: {mod.entry}": mod.files[mod.entry] for mod in mods})
    if len(mods) == 1:
        if not dialogue.confirm(f"Run {mods[0].entry}?", [f"{named[0]} {runs}", sees]):
            title = f"{mods[0].origin} is a script, and was not run without your permission."
            raise PatchbayError(title, next_step=option_hint("Read it, then repeat", "--yes"))
    elif not dialogue.confirm(f"Run {len(mods)} scripts?", [*named, f"Each {runs}", sees]):
        title = f"{len(mods)} scripts were not run without your permission, so nothing was added."
        raise PatchbayError(title, next_step=option_hint("Read them, then repeat", "--yes"))
