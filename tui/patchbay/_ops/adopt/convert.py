"""One diff or mod becomes a catalog patch. No environment is written to."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

from patchbay._catalog.catalog import Catalog
from patchbay._catalog.patch import Definition
from patchbay._catalog.reader import subject_of
from patchbay._edits.edit import Files
from patchbay._edits.kinds.diff import from_bytes
from patchbay._ops.adopt.new_patch import Adopted, NewPatch
from patchbay._ops.adopt.sources import Diff, Mod
from patchbay._ops.adopt.trial_apply import forecast
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Environment, Scope, on_all
from patchbay._ops.status import EnvironmentLayout, Reading, read
from patchbay._ops.write.proposal import propose_from
from patchbay._planning.change.intent import Intent
from patchbay._target.core.errors import PatchbayError, UsageError
from patchbay._target.core.hints import Hint, Message
from patchbay._target.core.requests import Change
from patchbay._target.scripts import command_capture, sandbox
from patchbay._target.scripts.effects import HUNKS_REJECTED, Effects
from patchbay._target.transaction import compile_check

MOD_SECONDS = 600.0  # what launchers allow a mod
QUOTED_LINES = 12

_WITH_NETWORK = Hint(
    "Add what it downloads instead, or run it for real", "capture", flags=("--id", "ID", "--", "COMMAND")
)
_CANNOT_RUN = {  # a shell's own exit statuses
    126: "A program that it calls could not be run; check that program's mode.",
    127: "A program that it calls was not found; install it there, or correct its name.",
}


class AddOptions(NamedTuple):
    """How a source is to be adopted."""

    id: str | None = None
    title: str | None = None
    replace: bool = False
    reverse: bool = False
    exclude: Sequence[str] = ()
    arguments: Sequence[str] = ()  # this and the rest are for a script
    variables: Sequence[tuple[str, str]] = ()
    seconds: float = MOD_SECONDS


def require_suited(found: Diff | Mod, terms: AddOptions) -> None:
    if isinstance(found, Diff) and (terms.arguments or terms.variables):
        raise UsageError(f"{found.origin} is a diff, and only a script takes arguments or --set.")
    if isinstance(found, Mod) and (terms.reverse or terms.exclude):
        raise UsageError(f"{found.origin} is a script, and only a diff takes --reverse or --exclude.")


def sandbox_of(environments: Sequence[Environment]) -> Environment:
    """Where a script runs. An image comes first, since it needs no namespaces."""
    return next((each for each in environments if each.link.read_only), environments[0])


def adopt_mod(
    shelf: NewPatch, mod: Mod, environments: Sequence[Environment], terms: AddOptions, dialogue: Dialogue
) -> Adopted:
    environment, name = sandbox_of(environments), _name(mod.origin)
    link, install = environment
    if terms.replace and shelf.is_applied_in(environment):
        raise PatchbayError(
            f"{shelf.id} is applied in {environment.label}, so its script would run on its own result.",
            next_step=[
                "Run it on the image, with --on image:NAME.",
                Hint("Or first take it off", "revert", (shelf.id,)),
            ],
        )
    dialogue.progress(f"Running {name}")
    run = command_capture.in_throwaway_container if link.read_only else sandbox.run
    argv = [*mod.argv, *terms.arguments]
    try:
        effects = link.call(run, install, argv, mod.files, dict(terms.variables), terms.seconds)
    finally:
        if link.read_only:
            link.close()  # The next script gets a container that this one has not touched.
    require_usable(effects, mod.origin, "nothing was added", terms.seconds)
    made_by = f"What {name} changed in vLLM {install.vllm_version}."
    about = " ".join([made_by, *(["Not in the patch:", *effects.unheld] if effects.unheld else [])])
    source = mod.origin if name == mod.origin and not os.path.exists(name) else os.path.abspath(mod.origin)
    partly = shortfall(effects)
    definition = shelf.for_changes(
        effects.changes, terms.title or f"Adopted from {name}", about, partly=partly, mod=source
    )
    prove(environment, shelf.catalog_with(definition), shelf.id, effects.changes)
    adopted = _shelve(shelf, definition, environments, [])
    return adopted._replace(unheld=effects.unheld, output=effects.output, partly=partly)


def shortfall(effects: Effects) -> str | None:
    """Why a script that reported success did only part of its work."""
    causes = {HUNKS_REJECTED: "`patch` rejected hunks", sandbox.NETWORK_TRIED: "a download failed"}
    found = [cause for sign, cause in causes.items() if any(each.startswith(sign) for each in effects.unheld)]
    return " and ".join(found) or None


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
        usual = "If its edits did not fit, it is for another release."
        way = _WITH_NETWORK if offline else _CANNOT_RUN.get(effects.status, usual)
        raise PatchbayError(f"{script} failed with {how}, so {outcome}.", [*said, *effects.unheld], way)
    if effects.obstacles:
        raise PatchbayError(
            f"{script} has effects that a patch cannot hold, so {outcome}.",
            [*effects.obstacles, *effects.unheld],
            "Do that part in the image's build, and make a patch of the rest.",
        )
    if not effects.changes:
        step: Message = Hint(
            "Is it for another release? If it has already run here, keep its edits",
            "capture",
            flags=("--id", "ID"),
        )
        if effects.unheld:
            step = "It is no patch to vLLM's files, so keep it as a mod."
        raise PatchbayError(
            f"{script} changed nothing that a patch can hold, so {outcome}."
            if effects.unheld
            else f"{script} changed nothing, so {outcome}.",
            [*said, *effects.unheld],
            _WITH_NETWORK if offline else step,
        )


def prove(environment: Environment, catalog: Catalog, patch_id: str, changes: Sequence[Change]) -> Reading:
    """Refuses unless the result compiles, and applying the patch would give exactly these bytes."""
    sources = {path: after for path, _, after in changes if after is not None and path.endswith(".py")}
    if problems := environment.link.call(compile_check.compile_problems, environment.install, sources):
        raise PatchbayError(
            "What the script wrote does not compile, so it was not kept.", problems, "Correct the script."
        )
    reading = read(environment, catalog)
    (write,) = propose_from([reading], Intent(on=(patch_id,)), None)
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


def adopt_diff(
    shelf: NewPatch, diff: Diff, environments: Sequence[Environment], terms: AddOptions
) -> Adopted:
    (edit,) = from_bytes(diff.text, diff.origin, terms.reverse, exclude=terms.exclude)
    bound = on_all(lambda each: edit.bind(EnvironmentLayout(each)), environments) or [
        edit.bind(_NoEnvironment())
    ]
    subject = subject_of(diff.text).strip() or _name(diff.origin)
    title = terms.title or (f"Undo: {subject}" if terms.reverse else subject)
    about = f"{'The reverse of' if terms.reverse else 'From'} {_name(diff.origin)}."
    definition = shelf.for_diff(diff.text, terms.reverse, terms.exclude, title, about)
    return _shelve(shelf, definition, environments, [note for each in bound for note in each.notes])


def _shelve(
    shelf: NewPatch, definition: Definition, environments: Sequence[Environment], notes: list[str]
) -> Adopted:
    catalog = shelf.catalog_with(definition)
    readings = dict(zip(environments, on_all(lambda each: read(each, catalog), environments), strict=True))
    forecasts = on_all(lambda each: forecast(readings[each], shelf.id), environments)
    states = [(each, reading.survey.status(shelf.id)) for each, reading in readings.items()]
    shelf.put(definition)
    foreseen = [said for each in forecasts for said in (*each.obstacles, *each.twins)]
    notes = list(dict.fromkeys([*foreseen, *notes, *shelf.notes]))
    return Adopted(
        shelf.id, shelf.folder, states, notes, [], blocked=any(each.obstacles for each in forecasts)
    )
