"""`capture`: edits that nothing accounts for, or what a command changes, become a catalog patch."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence

from patchbay._catalog.journal_record import Record, encode
from patchbay._catalog.patch import Definition
from patchbay._ops.adopt.convert import prove, require_usable, shortfall
from patchbay._ops.adopt.new_patch import Adopted, NewPatch
from patchbay._ops.audit.audit import Audit, AuditedFile, audit
from patchbay._ops.audit.shipped_bytes import Sources, require_wheels, unexplained_changes
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Environment, Scope
from patchbay._ops.status import read
from patchbay._ops.write.commit import commit
from patchbay._ops.write.proposal import Write, propose
from patchbay._ops.write.retry import carry_out, recover
from patchbay._planning.change.intent import Intent
from patchbay._planning.state.status import State
from patchbay._target.core.errors import IncompleteError, PatchbayError
from patchbay._target.core.hints import Hint, Message
from patchbay._target.core.paths import path_problem
from patchbay._target.core.requests import Change, Request
from patchbay._target.scripts import command_capture
from patchbay._target.system.safe_reads import is_within

MAX_NAMED = 10


def capture_edits(
    scope: Scope,
    environment: Environment,
    patch_id: str,
    dialogue: Dialogue,
    *,
    title: str | None = None,
    paths: Sequence[str] = (),
    packages: Sequence[str] = (),
    sources: Sources | None = None,
) -> Adopted:
    """Of every unexplained file, or of those at or under `paths`. No file of the environment changes."""
    shelf = NewPatch(scope, patch_id)
    require_wheels(sources or Sources())
    named = [*packages, *(path.partition("/")[0] for path in paths)]
    report = audit(environment, scope.catalog(missing_ok=True), dialogue, named)
    files = [
        file
        for file in report.unexplained
        if not paths or any(is_within(file.path, p.rstrip("/")) for p in paths)
    ]
    unheld = [
        f"{file.path!r} is left out: no patch can name it." for file in files if path_problem(file.path)
    ]
    files = [file for file in files if not path_problem(file.path)]
    if not files:
        raise PatchbayError(
            f"There is no unexplained edit{' there' if paths else ''}, so nothing was captured.",
            [report.summary, *unheld],
            Hint("Capture what a script changes", "capture", flags=("--id", "ID", "--", "COMMAND")),
        )
    changes = _changes(report, files, sources or Sources(), dialogue)
    about = f"Edits that were found in vLLM {environment.install.vllm_version}."
    definition = shelf.for_changes(changes, title or f"Captured edits to {_summary(changes)}", about)
    status = read(environment, shelf.catalog_with(definition)).survey.status(patch_id)
    if status.state is not State.PATCHED:
        raise PatchbayError(
            f"The edits would read as {status.state.value}, so nothing was captured.",
            [status.reason or ""],
            "If the files changed meanwhile, try again; or name only some paths.",
        )
    shelf.put(definition)
    remembered = not environment.link.writes_forbidden and _remember(
        environment, definition, changes, dialogue
    )
    forgetful = "The environment's history was not written to, so it will not tell if an upgrade wipes this."
    notes: list[Message] = [*shelf.notes, *([] if remembered else [forgetful])]
    return Adopted(patch_id, shelf.folder, [(environment, status)], notes, unheld)


def _remember(
    environment: Environment, definition: Definition, changes: list[Change], dialogue: Dialogue
) -> bool:
    """Enters a patch that is already on the disk in the journal. False where that cannot be written."""
    patch_id = definition.id
    request = Request(
        action="capture",
        summary=f"capture {patch_id}",
        patches=(patch_id,),
        changes=tuple(
            Change(change.path, change.after, change.after) for change in changes if change.after is not None
        ),
        records={patch_id: encode(Record(definition, {}, {}, {}))},
    )
    try:
        commit([Write(environment, request)], dialogue)
    except IncompleteError:
        raise
    except PatchbayError:
        return False
    return True


def capture_command(
    scope: Scope,
    environment: Environment,
    patch_id: str,
    argv: list[str],
    dialogue: Dialogue,
    *,
    title: str | None = None,
    attached: bool = False,
) -> Adopted:
    """The command's changes are taken back as it ends, and then made again as one ordinary write."""
    link, install = environment
    shelf = NewPatch(scope, patch_id)
    if link.read_only or not install.writable:
        raise PatchbayError(
            f"{environment.label} cannot be written to, so the command was not run.",
            next_step=Hint("Try the script in a sandbox", "add", ("SCRIPT",), flags=("--id", "ID")),
        )
    (notes,) = recover([environment])
    if not attached:
        dialogue.progress(f"Running {argv[0]}")
    effects = link.call(command_capture.record, install, argv, attached and link.name == "local")
    command = shlex.join(argv)
    short = command if len(command) <= 50 and "\n" not in command else os.path.basename(argv[0])
    require_usable(effects, f"`{short}`", "the environment is as it was")
    about = f"What this changed in vLLM {install.vllm_version}: {command}"
    partly = shortfall(effects)
    definition = shelf.for_changes(effects.changes, title or f"Captured from {short}", about, partly=partly)
    catalog = shelf.catalog_with(definition)
    prove(environment, catalog, patch_id, effects.changes)
    shelf.put(definition)
    try:
        intent = Intent(on=(patch_id,))
        (done,) = carry_out(
            [environment], lambda: propose([environment], catalog, intent, None, "capture"), dialogue
        )
    except IncompleteError:
        raise  # `recover` may yet finish it
    except PatchbayError:
        shelf.take_back()
        raise
    states = [(environment, read(environment, catalog).survey.status(patch_id))]
    return Adopted(
        patch_id, shelf.folder, states, [*notes, *shelf.notes], effects.unheld, effects.output, done, partly
    )


def _changes(report: Audit, files: list[AuditedFile], sources: Sources, dialogue: Dialogue) -> list[Change]:
    found = unexplained_changes(report, files, sources, dialogue)
    if not sources.fetch and not sources.wheels and any(path.startswith("vllm/") for path in found.lacking):
        why = f"A patch needs the shipped bytes of {_named(list(found.lacking))[0]}, which are not at hand."
        if dialogue.confirm("Download the published wheel (200-500 MB)?", [why]):
            found = unexplained_changes(report, files, sources._replace(fetch=True), dialogue)
    if found.lacking:
        raise PatchbayError(
            "Some edits cannot be told from what shipped, so nothing was captured.",
            _named([f"{path}: {why}" for path, why in found.lacking.items()]),
            "Or name the paths to capture, and leave these out.",
        )
    return [Change(each.path, each.before, each.after) for each in found.comparisons]


def _named(lines: list[str]) -> list[str]:
    return lines[:MAX_NAMED] + [f"and {len(lines) - MAX_NAMED:,} more"] * (len(lines) > MAX_NAMED)


def _summary(changes: list[Change]) -> str:
    return changes[0].path if len(changes) == 1 else f"{len(changes):,} files"
