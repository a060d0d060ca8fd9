"""Puts a diff or a finished patch into the catalog. No environment is written to."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence

from patchbay._catalog.catalog import Catalog
from patchbay._catalog.manifest_writer import manifest_text
from patchbay._catalog.patch import Definition, Patch
from patchbay._catalog.reader import MANIFEST, subject_of
from patchbay._edits.edit import Files
from patchbay._edits.kinds.diff import from_bytes
from patchbay._ops.adopt.exported_mail import about_in
from patchbay._ops.adopt.new_patch import Adopted, NewPatch
from patchbay._ops.adopt.script_failures import require_usable as require_usable
from patchbay._ops.adopt.script_failures import shortfall as shortfall
from patchbay._ops.adopt.sources import Diff, Mod, Packaged
from patchbay._ops.adopt.trial_apply import compile_problems, forecast, goes_on
from patchbay._ops.environments import Environment, Scope, on_all
from patchbay._ops.port.recorded_bases import record_bases
from patchbay._ops.status import EnvironmentLayout, Reading, read
from patchbay._ops.write.proposal import propose_from
from patchbay._planning.change.intent import Intent
from patchbay._planning.state.status import PatchStatus, State
from patchbay._target.core.errors import PatchbayError, UsageError
from patchbay._target.core.hints import Message
from patchbay._target.core.named_tuple import NamedTuple
from patchbay._target.core.paths import WORKSPACE, in_workspace
from patchbay._target.core.requests import Change
from patchbay._target.packages.workspace import workspace_of

MOD_SECONDS = 600.0  # what launchers allow a mod


class AddOptions(NamedTuple):
    id: str | None = None
    title: str | None = None
    replace: bool = False
    reverse: bool = False
    exclude: Sequence[str] = ()
    arguments: Sequence[str] = ()  # This and the next two are for a script.
    variables: Sequence[tuple[str, str]] = ()
    seconds: float = MOD_SECONDS
    in_order: bool = False  # each source on top of those before it
    unmanaged: Sequence[str] = ()  # mods of a recipe that are not to be run
    changed: bool = False  # adopt again every mod whose source has changed


def require_suited(found: Diff | Mod | Packaged, options: AddOptions) -> None:
    kind = (
        "a diff" if isinstance(found, Diff) else "a script" if isinstance(found, Mod) else "a finished patch"
    )
    if not isinstance(found, Mod) and (options.arguments or options.variables):
        raise UsageError(
            f"{found.origin} is {kind}, and only a script takes arguments or variables.",
            next_step="Add it by itself.",
        )
    if not isinstance(found, Diff) and (options.reverse or options.exclude):
        raise UsageError(
            f"{found.origin} is {kind}, and only a diff can be reversed or have files left out.",
            next_step="Add it by itself.",
        )


def only_environment(scope: Scope) -> Environment:
    environments = scope.for_writing()
    if len(environments) > 1:
        raise UsageError(
            "A patch is made from one environment.",
            next_step="Make it on one target, and then apply it on all.",
        )
    return environments[0]


def require_compiles(environment: Environment, changes: Sequence[Change]) -> None:
    if problems := compile_problems(environment, changes):
        raise PatchbayError(
            "What the script wrote does not compile, so it was not kept.", problems, "Correct the script."
        )


def prove(environment: Environment, catalog: Catalog, patch_id: str, changes: Sequence[Change]) -> Reading:
    """Refuses unless the result compiles, and applying the patch would give exactly these bytes."""
    require_compiles(environment, changes)
    reading = read(environment, catalog)
    (write,) = propose_from([reading], Intent(on=(patch_id,)), None)
    planned, written = ({each[:3] for each in some} for some in (write.request.changes, changes))
    if differing := sorted({path for path, _, _ in planned ^ written}):
        raise other_bytes([*differing[:10], *write.notes])
    return reading


def other_bytes(details: Sequence[Message]) -> PatchbayError:
    title = "A patch would not give exactly what the script wrote, so it was not kept."
    return PatchbayError(title, details, "If the files changed meanwhile, try again.")


class _NoEnvironment:
    def existing(self, paths: list[str]) -> set[str]:
        return set()

    def ending_with(self, tail: str) -> list[str]:
        return []

    def contents(self, paths: list[str]) -> Files:
        return dict.fromkeys(paths)


def adopt_diff(
    new: NewPatch,
    diff: Diff,
    environments: Sequence[Environment],
    options: AddOptions,
    below: Sequence[str] = (),
) -> Adopted:
    """Stores a diff as a patch. Its `needs` are those of the patches `below` that it cannot fit without."""
    (edit,) = from_bytes(diff.text, diff.origin, options.reverse, exclude=options.exclude)
    bound = on_all(lambda each: edit.bind(EnvironmentLayout(each)), environments) or [
        edit.bind(_NoEnvironment())
    ]
    name = diff.origin if "://" in diff.origin else os.path.basename(diff.origin)
    subject = subject_of(diff.text).strip() or name
    title = options.title or (f"Undo: {subject}" if options.reverse else subject)
    exported = about_in(diff.text) if diff.id else ""
    about = exported or f"{'The reverse of' if options.reverse else 'From'} {name}."

    def defined(needs: Sequence[str] = (), base: str | None = None) -> Definition:
        return new.for_diff(diff.text, options.reverse, options.exclude, title, about, base, needs)

    def fits(needs: Sequence[str]) -> bool:
        return goes_on(read(environments[0], new.catalog_with(defined(needs))), [new.id])

    needs: list[str] = []
    if below and environments and not fits([]) and fits(below):
        needs = list(below)
        for dropped in reversed(below):
            fewer = [each for each in needs if each != dropped]
            needs = fewer if fewer and fits(fewer) else needs
    states = states_of(new.id, new.catalog_with(defined(needs)), environments)
    fitted = [
        each.install.vllm_version
        for each, status in states
        if status.state in (State.PRISTINE, State.PATCHED)
    ]
    notes = [note for each in bound for note in each.notes]
    return store(new, defined(needs, fitted[0] if fitted else None), environments, notes)


def adopt_packaged(
    new: NewPatch, packaged: Packaged, environments: Sequence[Environment], title: str | None
) -> Adopted:
    """Stores a finished patch with its needs, probe and ported forms. `title` replaces its own, if given."""
    files = packaged.files
    if title:
        files = {**files, MANIFEST: manifest_text({**packaged.patch.definition.manifest, "title": title})}
    with new.staged(files) as (patch, keep):
        return _store(new, patch, environments, [], keep)


def states_of(
    patch_id: str, catalog: Catalog, environments: Sequence[Environment]
) -> list[tuple[Environment, PatchStatus]]:
    return on_all(lambda each: (each, read(each, catalog).survey.status(patch_id)), environments)


def store(
    new: NewPatch, definition: Definition, environments: Sequence[Environment], notes: Sequence[Message]
) -> Adopted:
    patch = new.catalog_with(definition).patches[new.id]
    if needs := ", ".join(patch.needs):
        notes = [f"It builds on {needs}, and has that in its `needs`.", *notes]
    return _store(new, patch, environments, notes, lambda: new.put(definition))


def _store(
    new: NewPatch,
    patch: Patch,
    environments: Sequence[Environment],
    notes: Sequence[Message],
    keep: Callable[[], None],
) -> Adopted:
    catalog = new.catalog_holding(patch)
    readings = dict(zip(environments, on_all(lambda each: read(each, catalog), environments), strict=True))
    forecasts = on_all(lambda each: forecast(readings[each], new.id), environments)
    states = [(each, reading.survey.status(new.id)) for each, reading in readings.items()]
    keep()
    for reading in readings.values():
        record_bases(reading.survey, [new.id])
    if any(in_workspace(path) for _, status in states for path in status.files):
        folders = {each.link.call(workspace_of, each.install) for each in environments}
        notes = [*notes, f"{WORKSPACE} is the folder {' or '.join(sorted(folders))}"]
    foreseen = [said for each in forecasts for said in (*each.obstacles, *each.twins)]
    notes = list(dict.fromkeys([*foreseen, *notes, *new.notes]))
    blocked = any(each.obstacles for each in forecasts)
    return Adopted(new.id, new.folder, states, notes, [], partly=patch.partly, blocked=blocked, is_new=True)
