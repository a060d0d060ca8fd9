"""Works out what an `add` has to do, and reads every source, before anything is run."""

from __future__ import annotations

import os
from collections.abc import Sequence

from patchbay._catalog.catalog import Catalog
from patchbay._ops.adopt.convert import MOD_SECONDS, AddOptions, require_suited
from patchbay._ops.adopt.exported_mail import exported_mails
from patchbay._ops.adopt.new_patch import NewPatch
from patchbay._ops.adopt.sources import (
    Diff,
    Mod,
    Packaged,
    default_id,
    full_name,
    read_mod,
    read_source,
    sources_in,
)
from patchbay._ops.dialogue import CancelledError, Dialogue
from patchbay._ops.environments import Scope
from patchbay._ops.recipes.changed import changed_records
from patchbay._ops.recipes.recipe_file import Recipe, is_recipe, read_recipe, refuse_address
from patchbay._ops.recipes.records import ModRecord, load_records, patch_digest
from patchbay._ops.recipes.secrets import is_secret
from patchbay._target.core.errors import PatchbayError, UsageError
from patchbay._target.core.hints import Hint, option_hint
from patchbay._target.core.named_tuple import NamedTuple
from patchbay._target.scripts.side_effects import NOT_RUN

MAX_SOURCES = 500


class Item(NamedTuple):
    source: str
    id: str
    content: Diff | Mod | Packaged | PatchbayError
    options: AddOptions
    recipe_variables: dict[str, str]
    is_kept: bool = False  # the catalog has it already, and the mods after it run on top of that


class Batch(NamedTuple):
    sources: list[str]  # as given
    in_order: bool
    items: list[Item]

    @property
    def job(self) -> list[str]:
        return list(map(full_name, self.sources))


def batches_for(scope: Scope, sources: Sequence[str], options: AddOptions, dialogue: Dialogue) -> list[Batch]:
    catalog = scope.catalog(missing_ok=True)
    if options.changed:
        if sources or options.id or options.title or options.in_order:
            raise UsageError(
                "--changed takes no source, id or title.",
                next_step=Hint("Adopt every changed mod again", "add", flags=("--changed",)),
            )
        return _of_changed(scope, catalog, options, dialogue)
    if not sources:
        raise UsageError(
            "Name what to add.", next_step=Hint("See the kinds of source", "add", flags=("--help",))
        )
    if options.in_order:
        return [_read(scope, catalog, list(sources), True, options, dialogue)]
    recipes = [source for source in dict.fromkeys(sources) if is_recipe(source)]
    others = [source for source in sources if source not in recipes]
    groups = [*(([recipe], True) for recipe in recipes), *([(others, False)] if others else [])]
    return [_read(scope, catalog, group, in_order, options, dialogue) for group, in_order in groups]


def _read(
    scope: Scope,
    catalog: Catalog,
    sources: list[str],
    in_order: bool,
    options: AddOptions,
    dialogue: Dialogue,
) -> Batch:
    """Reads the sources into one batch, with an error in place of each that cannot be used.

    It refuses all that it can without running anything, so that consent is asked only for the rest.
    """
    entries: list[tuple[str, Recipe | None]] = []
    for source in dict.fromkeys(sources):
        if is_recipe(source):
            found_recipe = read_recipe(source)
            entries += [(mod, found_recipe) for mod in found_recipe.mods]
        else:
            entries += [(inner, None) for inner in sources_in(source) if (inner, None) not in entries]
    if len(entries) > MAX_SOURCES:
        raise UsageError(f"That is more than {MAX_SOURCES} sources.", next_step="Is it the right folder?")
    if [source for source, _ in entries] != sources[:1]:
        _require_no_name(options)
    batch, records = Batch(sources, in_order, []), load_records(catalog)
    for source, recipe in entries:
        patch_id = options.id or default_id(source)
        try:
            if not patch_id:
                raise UsageError(
                    "This source has no name to take an id from.",
                    next_step=option_hint("Give it one", "--id", "ID"),
                )
            refuse_address(source)
            found = read_source(source, dialogue)
        except CancelledError:
            raise
        except PatchbayError as error:
            batch.items.append(Item(source, patch_id, error, options, {}))
            continue
        contents: Sequence[Diff | Mod | Packaged] = found if isinstance(found, list) else [found]
        if isinstance(found, Diff) and not (options.id or options.title or options.reverse or recipe):
            mails = [Diff(found.origin, text, its_id) for its_id, text in exported_mails(found.text)]
            contents = mails or contents
            if len(mails) > 1 and len(entries) == 1:
                batch = batch._replace(in_order=True)  # Each mail was made on top of those before it.
        if len(contents) > 1:
            _require_no_name(options)
        for content in contents:
            own_id = options.id or _id_within(content) or patch_id
            item = Item(source, own_id, content, options, recipe.variables if recipe else {})
            try:
                if isinstance(content, Mod) and (recipe or options.changed):
                    item = item._replace(options=_for_job(content, batch.job, records, options, catalog))
                elif own_id in catalog.patches and (
                    options.changed or (recipe and _is_same(content, catalog))
                ):
                    item = item._replace(is_kept=True)
                else:
                    _require_free(scope, item, batch.items)
                require_suited(content, item.options)
            except PatchbayError as error:
                item = item._replace(content=error)
            batch.items.append(item)
    return batch


def _id_within(content: Diff | Mod | Packaged) -> str | None:
    if isinstance(content, Packaged):
        return content.patch.id
    return content.id if isinstance(content, Diff) else None


def _for_job(
    mod: Mod, job: list[str], records: dict[str, ModRecord], given: AddOptions, catalog: Catalog
) -> AddOptions:
    for record in records.values():
        if record.source == mod.source and any(run.job == job for run in record.runs):
            latest = [run for run in record.runs if run.job == job][-1]
            if given.changed and any(each.kind == NOT_RUN for each in latest.left_out):
                return given._replace(unmanaged=[default_id(mod.origin)])
            return _as_before(record, given, catalog)
    return given


def _is_same(content: Diff | Mod | Packaged, catalog: Catalog) -> bool:
    if not isinstance(content, Packaged):
        return False
    return patch_digest(content.patch) == patch_digest(catalog.patches[content.patch.id])


def _require_no_name(options: AddOptions) -> None:
    if options.id or options.title:
        raise UsageError(
            "An id or a title is for one source.", next_step="Leave it out: each takes its source's name."
        )


def _require_free(scope: Scope, item: Item, earlier: list[Item]) -> None:
    for other in earlier:
        if other.id == item.id and not isinstance(other.content, PatchbayError):
            raise PatchbayError(
                f"{other.source} has the same name.",
                next_step=option_hint("Add this one by itself, and name it", "--id"),
            )
    NewPatch(scope, item.id, item.source, item.options.replace)


def _of_changed(scope: Scope, catalog: Catalog, options: AddOptions, dialogue: Dialogue) -> list[Batch]:
    """The batches for `add --changed`: each changed mod, with the settings that it was run with before.

    The mods after it in a recipe run again too.
    """
    batches, jobs = [], []
    for record in changed_records(catalog):
        own = [
            run.job for run in record.runs if run.job != [record.source] and all(map(os.path.exists, run.job))
        ]
        jobs += [job for job in own if job not in jobs]
        if not own or any(run.job == [record.source] for run in record.runs):
            item = Item(record.source, record.id, PatchbayError(""), options, {})
            try:
                item = item._replace(
                    content=read_mod(record.source),
                    options=_as_before(record, options, catalog)._replace(replace=True),
                )
            except PatchbayError as error:
                item = item._replace(content=error)
            batches.append(Batch([record.source], False, [item]))
    for job in jobs:
        try:
            batches.append(_read(scope, catalog, job, True, options, dialogue))
        except CancelledError:
            raise
        except PatchbayError as error:
            batches.append(Batch(job, True, [Item(job[0], default_id(job[0]), error, options, {})]))
    return batches


def _as_before(record: ModRecord, given: AddOptions, catalog: Catalog) -> AddOptions:
    """The settings that a mod was last adopted with. What is given now wins, and must supply any secret."""
    # One `add --changed` covers many mods, so a secret goes only to those that had it before.
    fresh = {
        name: value
        for name, value in given.variables
        if name in record.variables or not (given.changed and is_secret(name, value))
    }
    variables = {**record.variables, **fresh}
    arguments = (
        given.arguments
        if record.arguments is None or (given.arguments and not given.changed)
        else record.arguments
    )
    missing = [
        word for name, value in variables.items() if value is None for word in ("--set", f"{name}=VALUE")
    ]
    missing += ["--", "ARGUMENTS"] if record.arguments is None and not arguments else []
    if missing:
        job = () if given.changed else tuple(record.runs[-1].job)
        raise PatchbayError(
            f"{record.id} was adopted with a secret, which was not stored.",
            next_step=Hint("Give it again", "add", job, (*["--changed"] * given.changed, *missing)),
        )
    patch = catalog.patches.get(record.id)
    return given._replace(
        title=patch.title if patch and patch.mod else None,
        arguments=arguments,
        variables=[(name, value) for name, value in variables.items() if value is not None],
        seconds=record.seconds if given.seconds == MOD_SECONDS else given.seconds,
    )
