"""Reads and checks all the sources of an `add` before any script runs."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from patchbay._catalog.catalog import Catalog
from patchbay._catalog.series import SERIES
from patchbay._ops.adopt.convert import AddOptions, exported_mails, require_suited
from patchbay._ops.adopt.counterparts import Counterparts, package_path
from patchbay._ops.adopt.new_patch import NewPatch
from patchbay._ops.adopt.packaged import read_source
from patchbay._ops.adopt.patch_set import is_in_catalog
from patchbay._ops.adopt.recipe_file import Recipe, read_recipe, refuse_address
from patchbay._ops.adopt.records import (
    ModRecord,
    RunRecord,
    changed_records,
    damaged_records,
    load_records,
    same_sources,
)
from patchbay._ops.adopt.repository import Part, Repository
from patchbay._ops.adopt.sources import (
    Content,
    Diff,
    Mod,
    Packaged,
    WholeFiles,
    default_id,
    full_name,
    is_recipe,
    read_mod,
)
from patchbay._ops.dialogue import CancelledError, Dialogue
from patchbay._ops.environments import Scope
from patchbay._ops.option_values import MOD_SECONDS
from patchbay._target.core.errors import Hint, PatchbayError, UsageError, option_hint
from patchbay._target.scripts.side_effects import NOT_RUN

MAX_SOURCES = 500


class Item(NamedTuple):
    source: str
    id: str
    content: Content | PatchbayError
    options: AddOptions
    recipe: Recipe | None = None
    is_kept: bool = False  # the catalog has it already, and the mods after it run on top of that
    files: Sequence[str] = ()  # those of a folder that it accounts for; empty if it was named itself
    series: str | None = None  # the file that lists it


class Batch(NamedTuple):
    sources: list[str]  # as given
    in_order: bool
    items: list[Item]
    passed_over: Mapping[str, str] = {}  # why each other file of its folders is in no item

    @property
    def job(self) -> list[str]:
        return list(map(full_name, self.sources))


def batches_for(
    scope: Scope, sources: Sequence[str], options: AddOptions, dialogue: Dialogue, counterparts: Counterparts
) -> list[Batch]:
    reader = _Reader(scope, options, dialogue, counterparts)
    if options.changed:
        if sources or options.id or options.title or options.in_order:
            raise UsageError(
                "--changed takes no source, id or title.",
                next_step=Hint("Adopt every changed mod again", "add", flags=("--changed",)),
            )
        return _batches_for_changed(reader.catalog, options, reader.batch)
    if not sources:
        raise UsageError(
            "Name what to add.", next_step=Hint("See the kinds of source", "add", flags=("--help",))
        )
    if options.in_order:
        return [reader.batch(list(sources), True)]
    batches = [reader.batch([source], True) for source in dict.fromkeys(sources) if is_recipe(source)]
    if others := [source for source in sources if not is_recipe(source)]:
        batches.append(reader.batch(others, False))
    return batches


class _Reader:
    def __init__(self, scope: Scope, options: AddOptions, dialogue: Dialogue, known: Counterparts) -> None:
        self._scope, self._options, self._dialogue, self._known = scope, options, dialogue, known
        self.catalog = scope.catalog(missing_ok=True)
        self._records = load_records(self.catalog)

    def batch(self, sources: list[str], in_order: bool) -> Batch:
        """Reads the sources into one batch, with an error in place of each that cannot be used.

        Sources that are unusable are rejected here, so that the operator is asked only about the rest.
        """
        options = self._options
        entries: list[tuple[Part, str, Recipe | None]] = []  # with the source that led to it
        passed_over: dict[str, str] = {}
        for source in dict.fromkeys(sources):
            if is_recipe(source):
                listing = read_recipe(source)
                entries += [(Part(mod, default_id(mod), []), source, listing) for mod in listing.mods]
            else:
                parts, others = self._parts_of(source)
                seen = {part.source for part, _, _ in entries}
                entries += [(part, source, None) for part in parts if part.source not in seen]
                passed_over.update(others)
        if len(entries) > MAX_SOURCES:
            raise UsageError(f"That is more than {MAX_SOURCES} sources.", next_step="Is it the right folder?")
        if len(entries) > 1 or any(recipe for _, _, recipe in entries):
            _require_no_name(options)
        batch = Batch(sources, in_order, [], passed_over)
        for part, given, recipe in entries:
            contents: Sequence[Content | PatchbayError]
            try:
                contents = self._contents(part, recipe)
            except CancelledError:
                raise
            except PatchbayError as error:
                contents = [error]
            if len(contents) > 1:
                _require_no_name(options)
                if isinstance(contents[0], Diff) and len(entries) == 1:
                    batch = batch._replace(in_order=True)  # Each mail was made on top of those before it.
            for content in contents:
                own_id = options.id or _embedded_id(content) or part.id
                is_installer = isinstance(content, Mod) and part.files  # It may run from the folder above.
                is_in_folder = not recipe and (part.source != given or is_installer)
                settings = _settings_in_folder(content, part, given, options) if is_in_folder else options
                item = Item(
                    part.source, own_id, content, settings, recipe, files=part.files, series=part.series
                )
                batch.items.append(self._checked(item, batch))
        return batch

    def _parts_of(self, source: str) -> tuple[list[Part], dict[str, str]]:
        """The sources that one argument stands for, and why any other file of a folder is passed over."""
        path = os.path.expanduser(source)
        if os.path.basename(path) == SERIES and os.path.isfile(path):
            repository = Repository(os.path.dirname(path) or ".", self._known, only_series=True)
        elif os.path.isdir(path):
            repository = Repository(path, self._known, package_path(self._options.at))
        else:
            return [Part(source, default_id(source), [])], {}
        if not repository.parts:
            return [Part(source, default_id(source), [], repository.nothing_to_add())], {}
        parts = [part._replace(source=source) if part.source == path else part for part in repository.parts]
        return parts, repository.passed_over

    def _contents(self, part: Part, recipe: Recipe | None) -> Sequence[Content]:
        options = self._options
        if not (options.id or part.id):
            way = option_hint("Give it one", "--id", "ID")
            raise UsageError("This source has no name to take an id from.", next_step=way)
        if isinstance(part.content, PatchbayError):
            raise part.content
        refuse_address(part.source)
        found = part.content or read_source(part.source, self._dialogue)
        if isinstance(found, list):
            return found
        if recipe or isinstance(found, WholeFiles):
            return [found]
        if not part.files or part.source.lower().endswith(".zip"):  # Else it is known to be no copy.
            found = self._known.as_whole_file(found, package_path(options.at)) or found
        if isinstance(found, Diff) and not (options.id or options.title or options.reverse or part.reverse):
            mails = [Diff(found.origin, text, mail_id) for mail_id, text in exported_mails(found.text)]
            return mails or [found]
        return [found]

    def _checked(self, item: Item, batch: Batch) -> Item:
        """The item with the settings that it last ran with, or with the error that stops it."""
        content, options, catalog = item.content, self._options, self.catalog
        if isinstance(content, PatchbayError):
            return item
        is_known = item.recipe and isinstance(content, Packaged) and is_in_catalog(content, catalog)
        try:
            if isinstance(content, Mod) and (item.recipe or options.changed):
                settings = _settings_for_job(content, batch.job, self._records, options, catalog)
                item = item._replace(options=settings)
            elif is_known or (options.changed and item.id in catalog.patches) or self._is_unchanged(item):
                item = item._replace(is_kept=True)
            else:
                _require_free(self._scope, item, batch.items)
            require_suited(content, item.options)
        except PatchbayError as error:
            return item._replace(content=error)
        return item

    def _is_unchanged(self, item: Item) -> bool:
        """Whether it is a mod that has its patch already, from these very files and settings."""
        mod, options, record = item.content, item.options, self._records.get(item.id)
        if not (isinstance(mod, Mod) and record and item.id in self.catalog.patches):
            return False
        variables = {name: record.fingerprint(value) for name, value in options.variables}
        return (
            not (options.replace or options.title)
            and record.is_from(mod.source)
            and record.had_arguments(options.arguments)
            and (record.digest, record.variables) == (mod.digest, variables)
            and (record.at, record.start) == (options.at, options.start)
        )


def _settings_in_folder(
    content: Content | PatchbayError, part: Part, folder: str, given: AddOptions
) -> AddOptions:
    """Those of the options for a whole folder that concern one source in it."""
    if isinstance(content, Mod):
        inner = os.path.relpath(content.root or part.source, os.path.expanduser(folder))
        return given._replace(at=given.at and os.path.normpath(os.path.join(given.at, inner)))
    start = given.start if isinstance(content, WholeFiles) else None
    return given._replace(
        arguments=(),
        variables=(),
        at=None,
        start=start,
        reverse=given.reverse != part.reverse,
        strip=part.strip,
    )


def _embedded_id(content: Content | PatchbayError) -> str | None:
    if isinstance(content, Packaged):
        return content.patch.id
    return content.id if isinstance(content, Diff) else None


def _settings_for_job(
    mod: Mod, job: list[str], records: dict[str, ModRecord], given: AddOptions, catalog: Catalog
) -> AddOptions:
    for record in records.values():
        runs = [run for run in record.runs if same_sources(run.job, job)]
        if runs and record.is_from(mod.source):
            if given.changed and any(effect.kind == NOT_RUN for effect in runs[-1].left_out):
                return given._replace(unmanaged=[default_id(mod.origin)])
            return _earlier_settings(mod, record, given, catalog)
    return given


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


def _batches_for_changed(
    catalog: Catalog, options: AddOptions, read_batch: Callable[[list[str], bool], Batch]
) -> list[Batch]:
    """The batches for `add --changed`: each changed mod, with the settings that it was run with before.

    The mods after it in a recipe run again too.
    """
    batches = [
        Batch([], False, [Item(patch_id, patch_id, error, options)])
        for patch_id, error in damaged_records(catalog).items()
    ]
    jobs, changed = [], changed_records(catalog)
    unfinished = _unfinished_runs(catalog)
    _require_no_unused_value(catalog, options, [*changed, *(record for record, _ in unfinished)])
    for record in changed:
        own = [
            run.job for run in record.runs if run.job != [record.source] and all(map(os.path.exists, run.job))
        ]
        jobs += [job for job in own if job not in jobs]
        if not own or any(run.job == [record.source] for run in record.runs):
            try:
                mod = read_mod(record.source)
                settings = _earlier_settings(mod, record, options, catalog)._replace(replace=True)
                item = Item(record.source, record.id, mod, settings)
            except PatchbayError as error:
                item = Item(record.source, record.id, error, options)
            batches.append(Batch([record.source], False, [item]))
    for record, run in unfinished:
        if run.job not in jobs and all(map(os.path.exists, run.job)):
            with suppress(PatchbayError):  # A recipe that cannot be read is reported below.
                if not _is_still_due(record, run, read_batch(run.job, True), catalog):
                    continue
            jobs.append(run.job)
    for job in jobs:
        try:
            batches.append(read_batch(job, True))
        except CancelledError:
            raise
        except PatchbayError as error:
            batches.append(Batch(job, True, [Item(job[0], default_id(job[0]), error, options)]))
    return batches


def _unfinished_runs(catalog: Catalog) -> list[tuple[ModRecord, RunRecord]]:
    """Each mod's last run in a job, where that came after a text of another mod which no record has now."""
    records = load_records(catalog).values()
    digests = {record.digest for record in records}
    return [
        (record, run)
        for record in records
        for run in {tuple(run.job): run for run in record.runs if run.job != [record.source]}.values()
        if not digests.issuperset(run.earlier_mods)
    ]


def _is_still_due(record: ModRecord, run: RunRecord, batch: Batch, catalog: Catalog) -> bool:
    """Not so if the job has dropped that mod or one before it, or the operator has removed one of those."""
    records = load_records(catalog).values()
    mods = [item.source for item in batch.items if isinstance(item.content, Mod)]
    adopted = [mod for mod in mods if any(known.is_from(mod) for known in records)]
    return any(map(record.is_from, adopted[len(run.earlier_mods) :]))


def _require_no_unused_value(catalog: Catalog, options: AddOptions, changed: list[ModRecord]) -> None:
    for name, value in options.variables:
        users = [record for record in load_records(catalog).values() if name in record.variables]
        if users and not any(record in changed or record.had_variable(name, value) for record in users):
            again = Hint("Then", "add", (users[0].source,), ("--replace", "--set", f"{name}=VALUE"))
            raise PatchbayError(
                f"{users[0].id} has not changed, and would not get the new {name}, so nothing was added.",
                next_step=[Hint("To use it, take the patch off", "revert", (users[0].id,)), again],
            )


def _earlier_settings(mod: Mod, record: ModRecord, given: AddOptions, catalog: Catalog) -> AddOptions:
    """Return the settings that a mod was last adopted with, or ask for the values that are not at hand."""
    # One `add --changed` covers many mods, and must not give one mod the values that are another's.
    others = changed_records(catalog) if given.changed and (given.variables or given.arguments) else []
    variables = {
        name: value for name in record.variables if (value := _earlier_value(record, name)) is not None
    }
    for name, value in given.variables:
        if not given.changed or _is_meant_for(mod, record, name, value, others):
            variables[name] = value
    arguments = _arguments_again(record, given, others)
    missing = [
        word for name in record.variables if name not in variables for word in ("--set", f"{name}=VALUE")
    ]
    if arguments is None:
        missing += ["--", "ARGUMENTS"]
    if missing:
        way = Hint("Give them again", "add", flags=("--changed", *missing))
        if not given.changed:
            way = way._replace(subjects=tuple(record.runs[-1].job), flags=tuple(missing))
        title = (
            f"{record.id} was adopted with values of its own. They may be secret, so they were not stored."
        )
        raise PatchbayError(title, next_step=way)
    patch = catalog.patches.get(record.id)
    return given._replace(
        title=patch.title if patch and patch.mod else None,
        arguments=arguments or (),
        variables=list(variables.items()),
        public=[*given.public, *record.public],
        at=given.at or record.at,
        start=given.start or record.start,
        seconds=record.seconds if given.seconds == MOD_SECONDS else given.seconds,
    )


def _is_meant_for(mod: Mod, record: ModRecord, name: str, value: str, others: list[ModRecord]) -> bool:
    """Whether a variable given to `add --changed` is for this mod, and not for another changed one."""
    if name not in record.variables:
        return mod.may_read(name) and not any(name in other.variables for other in others)
    return record.had_variable(name, value) or not any(other.had_variable(name, value) for other in others)


def _earlier_value(record: ModRecord, name: str) -> str | None:
    """The value that a variable had, if our environment has that same value or an old record holds it."""
    if name in os.environ and record.had_variable(name, os.environ[name]):
        return os.environ[name]
    return None if record.salt else record.variables[name]


def _arguments_again(record: ModRecord, given: AddOptions, others: list[ModRecord]) -> Sequence[str] | None:
    """The arguments to run a mod with again, or None if the operator has to give them."""
    if given.arguments and (not given.changed or record.had_arguments(given.arguments)):
        return given.arguments
    if record.arguments == [] or (record.arguments and not record.salt):
        return record.arguments
    if given.arguments and not any(other.had_arguments(given.arguments) for other in others):
        return given.arguments
    return None
