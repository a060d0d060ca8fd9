"""`add`: turns sources into catalog patches, and asks once before running scripts.

No environment is written to.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cached_property

from patchbay._catalog.catalog import Catalog
from patchbay._ops.adopt.attempts import (
    Added,
    Attempt,
    FileFate,
    PatchFiles,
    Tried,
    fates_of,
    files_of,
    is_ready,
    offered_to,
    patch_ids,
    read_by,
)
from patchbay._ops.adopt.batches import Batch, Item, batches_for
from patchbay._ops.adopt.closing import with_closing_judged
from patchbay._ops.adopt.convert import AddOptions, adopt_diff, adopt_packaged, states_of
from patchbay._ops.adopt.counterparts import Counterparts, as_saved_on_linux
from patchbay._ops.adopt.mod_jobs import ModJob, ModSequence
from patchbay._ops.adopt.mod_runner import ModRunner, diff_depends_on, mod_depends_on
from patchbay._ops.adopt.mods import ModAdopter
from patchbay._ops.adopt.module_users import needed_modules
from patchbay._ops.adopt.new_patch import Adopted, NewPatch
from patchbay._ops.adopt.records import Outcome, changed_records
from patchbay._ops.adopt.sources import (
    ENTRY,
    Content,
    Diff,
    Mod,
    WholeFiles,
    default_id,
    full_name,
    is_recipe,
)
from patchbay._ops.adopt.whole_files import UneditedError, adopt_whole_files
from patchbay._ops.catalog.writer import save_record
from patchbay._ops.dialogue import CancelledError, Dialogue
from patchbay._ops.environments import Environment, Scope
from patchbay._ops.fetch.cuts import in_releases
from patchbay._ops.profiles import with_needs
from patchbay._ops.status import read
from patchbay._ops.write.advice import accepted_write
from patchbay._planning.change.plan import Intent
from patchbay._planning.state.status import State
from patchbay._target.core.errors import Hint, Message, PatchbayError, UsageError, from_os_error, option_hint
from patchbay._target.core.text import count, public_url
from patchbay._target.system.files import bytes_or_empty

_Needs = dict[str, dict[FileFate, str | None]]  # by patch id: the modules that it lacks, and their places


def add(
    scope: Scope,
    sources: Sequence[str],
    options: AddOptions,
    dialogue: Dialogue,
    environments: Sequence[Environment] = (),
) -> Added:
    """Adds the sources to the catalog as patches. The refusal of a source that stands alone is raised."""

    def to_look_at() -> Sequence[Environment]:
        return environments or (scope.for_reading() if scope.env or scope.on else scope.find()).environments

    counterparts = Counterparts(to_look_at, dialogue, options.start)
    batches = batches_for(scope, sources, options, dialogue, counterparts)
    items = [item for batch in batches for item in batch.items]
    _require_known_mods(options.unmanaged, batches)
    mods = [
        item.content
        for item in items
        if isinstance(item.content, Mod) and item.id not in item.options.unmanaged
    ]
    if not environments and any(isinstance(item.content, Mod | WholeFiles) for item in items):
        environments = scope.for_writing()
    elif not environments and not all(isinstance(item.content, PatchbayError) for item in items):
        environments = to_look_at()
    adder = _Adder(scope, environments, dialogue)
    with ExitStack() as cleanup:
        if mods:
            cleanup.callback(adder.mods.runner.close)
            _require_consent(list({mod.origin: mod for mod in mods}.values()), adder.mods.runner, dialogue)
        copies = [item.content.files for item in items if isinstance(item.content, WholeFiles)]
        if len(copies) > 1 and not options.start:
            # All at once, since opening a wheel is most of the cost.
            in_releases(ChainMap(*copies), environments[0].install.vllm_version, dialogue)
        tried = [pair for batch in batches for pair in adder.run(batch)]
    passed_over = {path: why for batch in batches for path, why in batch.passed_over.items()}
    for original in _originals_among(tried):
        tried.remove(original)
        passed_over.update(dict.fromkeys(original[0].files, "unedited originals of the edited copies"))
    needs = adder.missing_modules(tried, fates_of(tried, passed_over, sources), counterparts)
    if placed := _with_known_places(needs, counterparts, options.replace):
        tried += adder.run(Batch([], False, placed))
        needs = adder.missing_modules(tried, fates_of(tried, passed_over, sources), counterparts)
    attempts = [_if_it_lacks_modules(attempt, needs) for _, attempt in tried]
    attempts = with_closing_judged(attempts, scope, environments)
    if options.changed and all(attempt.outcome is not Outcome.REFUSED for attempt in attempts):
        for record in changed_records(scope.catalog(missing_ok=True)):
            save_record(scope.own_catalog, record.id, None)  # No recipe uses this version any more.
    files = fates_of(tried, passed_over, sources)
    if len(attempts) == 1 and attempts[0].source in map(_public, sources):
        if isinstance(attempts[0].result, PatchbayError):
            raise attempts[0].result
        return Added(attempts[0].result, files)
    return Added(attempts, files)


def _require_known_mods(unmanaged: Sequence[str], batches: Sequence[Batch]) -> None:
    known = {item.id for batch in batches if batch.in_order for item in batch.items}
    if unknown := [name for name in unmanaged if name not in known]:
        way: Message = option_hint("Give a recipe, or run the mods in order", "--in-order")
        if known:
            way = f"Its mods are: {', '.join(sorted(known))}"
        raise UsageError(f"--unmanaged {unknown[0]} names no mod of a recipe.", next_step=way)


def _files_edited(tried: Sequence[Tried]) -> set[str]:
    return set().union(*files_of([attempt for _, attempt in tried]).values())


def _originals_among(tried: Sequence[Tried]) -> list[Tried]:
    """The unedited copies kept beside edited ones. Any other may be a backport, so it stays refused."""
    edited = _files_edited(tried)
    return [
        (item, attempt)
        for item, attempt in tried
        if item.files and isinstance(attempt.result, UneditedError)
        if isinstance(item.content, WholeFiles) and edited.issuperset(item.content.files)
    ]


def _if_its_script_failed(item: Item, attempt: Attempt, tried: Sequence[Tried]) -> Attempt:
    """Keeps a piece of a refused script's work out of the closing command, since it may not stand alone."""
    if isinstance(item.content, Mod) or item.series:
        return attempt
    for script, result in tried:
        if result.outcome is Outcome.REFUSED and offered_to(script).keys() & map(full_name, item.files):
            return attempt.left_out(
                f"It may be only a piece of {result.id}, which was refused, so it is left out."
            )
    return attempt


def _with_known_places(needs: _Needs, known: Counterparts, replace: bool) -> list[Item]:
    """A source for each needed module whose place in vLLM showed only in a patch, such as a script's."""
    claims = sorted({(place, file.path) for own in needs.values() for file, place in own.items() if place})
    items = []
    for place, path in claims:
        content = as_saved_on_linux(bytes_or_empty(path))
        is_clear = sum(place == other or path == file for other, file in claims) == 1
        if is_clear and place.startswith("vllm/") and not known.other_package(path, content):
            module = WholeFiles(path, {place: content})
            items.append(Item(path, default_id(path), module, AddOptions(replace=replace), files=[path]))
    return items


def _if_it_lacks_modules(attempt: Attempt, needs: _Needs) -> Attempt:
    """Keeps a patch out of the closing command if it uses a module that is in no patch."""
    for file, place in needs.get(attempt.id, {}).items():
        at = ("--at", place or "vllm/PATH.py")
        attempt = attempt.left_out(
            f"It needs {file.name}, which is in no patch, so it is left out.",
            Hint("To apply the two together, first place that", "add", (file.path,), at),
        )
    return attempt


def _helpers_last(batch: Batch) -> list[Item]:
    """The items with those that another's script may use at the end, when it is known whether it did."""
    offered = {path for item in batch.items for path in offered_to(item).keys() - map(full_name, item.files)}

    def may_wait(item: Item) -> bool:
        has_its_place = item.series or (batch.in_order and isinstance(item.content, Mod))
        return not has_its_place and not offered.isdisjoint(map(full_name, item.files))

    return sorted(batch.items, key=may_wait)


class _Adder:
    def __init__(self, scope: Scope, environments: Sequence[Environment], dialogue: Dialogue) -> None:
        self._scope = scope
        self._environments = environments
        self._dialogue = dialogue
        self._cancelled = False

    @cached_property
    def mods(self) -> ModAdopter:
        return ModAdopter(self._scope, self._environments, self._dialogue)

    def run(self, batch: Batch) -> list[Tried]:
        recipe = batch.sources[0] if len(batch.sources) == 1 and is_recipe(batch.sources[0]) else None
        sequences: dict[str, ModSequence] = {}
        first_refused: dict[str, str] = {}  # of each sequence
        tried: list[Tried] = []
        used: set[str] = set()
        for item in _helpers_last(batch):
            if item.files and used.issuperset(map(full_name, item.files)):
                continue  # It is part of a script's patch.
            # The sources that go on top of each other: all of them, or those of each series file.
            key = "" if batch.in_order else item.series
            if key is None:
                attempt = self._attempt(item)
            else:
                stacked = sequences.setdefault(key, ModSequence(batch.job))
                attempt = self._attempt(item, recipe, stacked, first_refused.get(key))
                if attempt.outcome is Outcome.REFUSED:
                    first_refused.setdefault(key, attempt.id)
            tried.append((item, _if_its_script_failed(item, attempt, tried)))
            used.update(read_by(item, attempt))
        if batch.in_order:
            return tried
        tried.sort(key=lambda pair: batch.items.index(pair[0]))
        if len(tried) > 1 and self._environments and not self._cancelled:
            with suppress(PatchbayError):  # What was added must be reported, even if this is cut short.
                self._stack_where_needed(tried)
        return tried

    def missing_modules(self, tried: list[Tried], files: Sequence[FileFate], known: Counterparts) -> _Needs:
        """The modules among `files` that are in no patch, though a patch uses them."""
        modules = {file.path: file for file in files if file.why and file.path.endswith(".py")}
        supplied = _files_edited(tried)
        if not modules or not supplied or self._cancelled:
            return {}
        reading = read(self._environments[0], self._scope.catalog(missing_ok=True))
        needs: _Needs = {}
        for patch_id in patch_ids([attempt for _, attempt in tried if not attempt.recipe]):
            write = accepted_write(reading, Intent(on=(patch_id,)))
            own = needs[patch_id] = {}
            for change in write.request.changes if write else ():
                for path, place in needed_modules(change, modules, supplied, known):
                    own[modules[path]] = own.get(modules[path]) or place
        return needs

    def _attempt(
        self,
        item: Item,
        recipe: str | None = None,
        stacked: ModSequence | None = None,
        failed: str | None = None,
        below: PatchFiles | None = None,
    ) -> Attempt:
        result: Adopted | PatchbayError
        try:
            if self._cancelled:
                raise CancelledError
            if isinstance(item.content, PatchbayError):
                raise item.content
            if failed is not None:
                raise PatchbayError(f"It was not tried, as it comes after {failed}.")
            result = self._adopt(item, item.content, stacked, below)
        except PatchbayError as error:
            result = error
            self._cancelled = self._cancelled or isinstance(error, CancelledError)
            if recipe and not (failed or self._cancelled) and isinstance(item.content, Mod):
                flags = [
                    word for name in (*item.options.unmanaged, item.id) for word in ("--unmanaged", name)
                ]
                error.steps.append(Hint("Or adopt the rest without it", "add", (recipe,), tuple(flags)))
        except OSError as error:
            result = from_os_error(error)
        return Attempt(
            _public(item.source), result.id if isinstance(result, Adopted) else item.id, result, recipe
        )

    def _adopt(
        self, item: Item, content: Content, stacked: ModSequence | None, below: PatchFiles | None
    ) -> Adopted:
        if isinstance(content, Mod):
            if item.is_kept and not stacked:  # It runs on what its patch needs, to show that this is right.
                catalog = self._scope.catalog()
                survey, needs = read(self._environments[0], catalog).survey, with_needs([item.id], catalog)
                below = {need: set(survey.status(need).files) for need in reversed(needs[1:])}
            return self.mods.adopt(ModJob(content, item.id, item.options, item.recipe, stacked, below))
        options, environments = item.options, self._environments
        if item.is_kept:
            catalog = self._scope.catalog(missing_ok=True)
            states = states_of(item.id, catalog, environments)
            adopted = Adopted(item.id, catalog.patches[item.id].source or "", states, [], [])
        else:
            new = NewPatch(self._scope, item.id, item.source, options.replace)
            if isinstance(content, Diff):
                beneath = list(stacked.files if stacked else below or ())
                adopted = adopt_diff(new, content, environments, options, beneath)
            elif isinstance(content, WholeFiles):
                adopted = adopt_whole_files(
                    new, content.files, environments, self._dialogue, options.title, options.start
                )
            else:
                adopted = adopt_packaged(new, content, environments, options.title)
        if stacked and adopted.states and adopted.states[0][1].state in (State.PRISTINE, State.PATCHED):
            stacked.add(adopted.id, adopted.id, set(adopted.states[0][1].files))
        return adopted

    def _stack_where_needed(self, tried: list[Tried]) -> None:
        """Adopts diffs and scripts again, on top of those of the others that they build on."""
        unordered = [index for index, (item, _) in enumerate(tried) if not (item.series or item.is_kept)]
        # One that works by itself follows the earlier ones, as in a loop over the folder.
        for index in unordered:
            self._stack(tried, index, tried[:index] if is_ready(tried[index][1]) else tried)
        # A mod has no place of its own in a folder, so it may follow a later one too.
        for index in unordered:
            item, attempt = tried[index]
            is_mod = isinstance(item.content, Mod) and (item.content.entry == ENTRY or not item.files)
            if is_mod and is_ready(attempt) and not attempt.builds_on:
                self._stack(tried, index, tried[index + 1 :])
        # Each that fits now may be what another was waiting for.
        has_grown = any(attempt.builds_on for _, attempt in tried)
        while has_grown:
            waiting = [index for index in unordered if not is_ready(tried[index][1])]
            for index in waiting:
                self._stack(tried, index, tried)
            has_grown = any(is_ready(tried[index][1]) for index in waiting)

    def _stack(self, tried: list[Tried], index: int, candidates: list[Tried]) -> None:
        item, attempt = tried[index]
        catalog = self._scope.catalog(missing_ok=True)
        others = [
            other
            for _, other in candidates
            if is_ready(other) and attempt.id not in with_needs([other.id], catalog)
        ]
        files = files_of([*others, attempt])
        if below := self._builds_on(item, attempt, files, catalog):
            again = item._replace(options=item.options._replace(replace=True))
            stacked = self._attempt(again, below={patch_id: files[patch_id] for patch_id in below})
            if stacked.outcome is not Outcome.REFUSED:
                needs = [need for need in with_needs([attempt.id], self._scope.catalog()) if need in below]
                stacked = stacked._replace(builds_on=needs)
                tried[index] = (item, _in_place_of_draft(stacked, attempt, item.options.replace))

    def _builds_on(self, item: Item, attempt: Attempt, files: PatchFiles, catalog: Catalog) -> list[str]:
        patch_id = attempt.id if attempt.outcome.has_patch else None
        if isinstance(attempt.result, Adopted) and attempt.result.is_carried:
            return []
        if isinstance(item.content, Mod):
            return mod_depends_on(item.content, patch_id, files, item.options, catalog, self.mods.runner)
        if isinstance(item.content, Diff) and patch_id:
            return diff_depends_on(catalog.patches[patch_id], files, catalog, self._environments[0])
        return []


def _in_place_of_draft(final: Attempt, draft: Attempt, may_replace: bool) -> Attempt:
    """The second attempt at a source. What it replaced, for the operator, is what the first one did."""
    new, old = final.result, draft.result
    if not (isinstance(new, Adopted) and isinstance(old, Adopted)):
        return final
    if may_replace and not old.entry_notes:  # The first may have left the operator's patch as it was.
        return final
    notes = [note for note in new.notes if note not in new.entry_notes]
    return final._replace(result=new._replace(notes=[*notes, *old.entry_notes]))


def _public(source: str) -> str:
    return public_url(source) if "://" in source else source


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
