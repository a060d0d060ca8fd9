"""`add`: a diff or a mod becomes a catalog patch. No environment is written to."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from .._catalog.catalog import Catalog
from .._catalog.entries import subject_of
from .._edits.edit import Files
from .._edits.kinds.diff import from_bytes
from .._planning.wish import Wish
from .._writer import compiling, recording, sandbox
from .._writer.effects import Effects
from .._writer.errors import PatchbayError, UsageError
from .._writer.request import Change
from .add_source import Diff, Mod, read_source
from .dialogue import Dialogue
from .environments import Environment, Scope, on_all
from .proposal import propose_from
from .shelving import Adopted, Shelf
from .status import EnvironmentLayout, Reading, read
from .wording import count

MOD_SECONDS = 600.0  # what launchers allow a mod
QUOTED_LINES = 12

_WITH_NETWORK = "Add what it downloads instead, or run it for real: patchbay capture --id ID -- COMMAND"


def add(
    scope: Scope,
    source: str,
    patch_id: str,
    dialogue: Dialogue,
    *,
    environment: Environment | None = None,
    reverse: bool = False,
    exclude: Sequence[str] = (),
    title: str | None = None,
    arguments: Sequence[str] = (),
    settings: Mapping[str, str] | None = None,
    seconds: float = MOD_SECONDS,
) -> Adopted:
    """`arguments`, `settings` (variables) and `seconds` are for a script."""
    shelf = Shelf(scope, patch_id, source)
    found = read_source(source, dialogue)
    if isinstance(found, Diff):
        if arguments or settings:
            raise UsageError(f"{found.origin} is a diff, and only a script takes arguments or --set.")
        named = scope.for_reading if scope.env or scope.on else scope.find
        environments = [environment] if environment else named().environments
        return _add_diff(shelf, found, environments, reverse, exclude, title)
    if reverse or exclude:
        raise UsageError(f"{found.origin} is a script, and only a diff takes --reverse or --exclude.")
    environment = environment or only_environment(scope)
    effects = _run(environment, found, dialogue, arguments, dict(settings or {}), seconds)
    require_usable(effects, found.origin, "nothing was added", seconds)
    made_by = f"What {_name(found.origin)} changed in vLLM {environment.install.vllm_version}."
    about = " ".join([made_by, *(["Not in the patch:", *effects.unheld] if effects.unheld else [])])
    definition = shelf.for_changes(effects.changes, title or f"Adopted from {_name(found.origin)}", about)
    reading = prove(environment, shelf.catalog_with(definition), shelf.id, effects.changes)
    shelf.put(definition)
    states = [(environment, reading.survey.status(shelf.id))]
    return Adopted(shelf.id, shelf.folder, states, shelf.notes, effects.unheld, effects.output)


def only_environment(scope: Scope) -> Environment:
    environments = scope.for_writing()
    if len(environments) > 1:
        raise UsageError(
            "A patch is made from one environment.", next_step="Give one --on; then apply it on all."
        )
    return environments[0]


def last_lines(output: str) -> list[str]:
    return [line[:300] for line in output.splitlines() if line.strip()][-QUOTED_LINES:]


def require_usable(effects: Effects, script: str, outcome: str, seconds: float | None = None) -> None:
    """Refuses a script that failed, changed nothing, or did what would make its patch wrong."""
    said = [f"| {line}" for line in last_lines(effects.output)]
    offline = f"{sandbox.NETWORK_TRIED}." in effects.unheld
    if effects.status is None:
        title = f"{script} was stopped after {seconds:g} s, so {outcome}."
        raise PatchbayError(title, [*said, *effects.unheld], "Allow it longer with --timeout.")
    if effects.status != 0:
        how = f"exit status {effects.status}" if effects.status > 0 else f"signal {-effects.status}"
        way = _WITH_NETWORK if offline else "Check that it is written for this release."
        raise PatchbayError(f"{script} failed with {how}, so {outcome}.", [*said, *effects.unheld], way)
    if effects.obstacles:
        raise PatchbayError(
            f"{script} has effects that a patch cannot hold, so {outcome}.",
            [*effects.obstacles, *effects.unheld],
            "Do that part in the image's build, and make a patch of the rest.",
        )
    if not effects.changes:
        way = "Is it for another release? If it has already run here: patchbay capture --id ID"
        if effects.unheld:
            way = "It is no patch to vLLM's files, so keep it as a mod."
        raise PatchbayError(
            f"{script} changed nothing that a patch can hold, so {outcome}."
            if effects.unheld
            else f"{script} changed nothing, so {outcome}.",
            [*said, *effects.unheld],
            _WITH_NETWORK if offline else way,
        )


def prove(environment: Environment, catalog: Catalog, patch_id: str, changes: Sequence[Change]) -> Reading:
    """Refuses unless the result compiles, and applying the patch would give exactly these bytes."""
    sources = {path: after for path, _, after in changes if after is not None and path.endswith(".py")}
    if problems := environment.link.call(compiling.compile_problems, environment.install, sources):
        raise PatchbayError(
            "What the script wrote does not compile, so it was not kept.", problems, "Correct the script."
        )
    reading = read(environment, catalog)
    (write,) = propose_from([reading], Wish(on=(patch_id,)), None)
    if differing := sorted({change.path for change in set(write.request.changes) ^ set(changes)}):
        raise PatchbayError(
            "A patch would not give the bytes that the script wrote, so it was not kept.",
            [*differing[:10], *write.notes],
            "If the files changed meanwhile, try again.",
        )
    return reading


def _name(origin: str) -> str:
    return origin if "://" in origin or origin == "stdin" else os.path.basename(os.path.abspath(origin))


class _NoEnvironment:
    def existing(self, paths: list[str]) -> set[str]:
        return set()

    def ending_with(self, tail: str) -> list[str]:
        return []

    def contents(self, paths: list[str]) -> Files:
        return dict.fromkeys(paths)


def _add_diff(
    shelf: Shelf,
    diff: Diff,
    environments: list[Environment],
    reverse: bool,
    exclude: Sequence[str],
    title: str | None,
) -> Adopted:
    (edit,) = from_bytes(diff.text, diff.origin, reverse, exclude=exclude)
    bound = on_all(lambda each: edit.bind(EnvironmentLayout(each)), environments) or [
        edit.bind(_NoEnvironment())
    ]
    subject = subject_of(diff.text).strip() or _name(diff.origin)
    about = f"{'The reverse of' if reverse else 'From'} {_name(diff.origin)}."
    definition = shelf.for_diff(
        diff.text, reverse, exclude, title or (f"Undo: {subject}" if reverse else subject), about
    )
    catalog = shelf.catalog_with(definition)
    states = on_all(lambda each: (each, read(each, catalog).survey.status(shelf.id)), environments)
    shelf.put(definition)
    notes = list(dict.fromkeys(note for each in bound for note in each.notes))
    return Adopted(shelf.id, shelf.folder, states, [*notes, *shelf.notes], [])


def _run(
    environment: Environment,
    mod: Mod,
    dialogue: Dialogue,
    arguments: Sequence[str],
    settings: dict[str, str],
    seconds: float,
) -> Effects:
    link, install = environment
    place = "a throw-away container" if link.read_only else "a sandbox"
    details = [
        f"{mod.origin} ({count(len(mod.files), 'file')}) will run in {place}, with no network.",
        f"It sees a copy of {environment.label}; nothing that it writes is kept but as a patch.",
    ]
    if not dialogue.confirm(f"Run {mod.entry}?", details):
        raise PatchbayError(
            f"{mod.origin} is a script, and was not run without consent.",
            next_step="Read it, then repeat with --yes.",
        )
    dialogue.progress(f"Running {mod.entry} in {place}")
    run = recording.in_throwaway_container if link.read_only else sandbox.run
    return link.call(run, install, [*mod.argv, *arguments], mod.files, settings, seconds)
