"""`capture`: edits that no patch explains, or what a command changes, become a catalog patch."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence

from patchbay._catalog.journal_record import Record, encode
from patchbay._catalog.patch import Definition
from patchbay._edits.edit import Files
from patchbay._ops.adopt.convert import prove
from patchbay._ops.adopt.new_patch import Adopted, NewPatch
from patchbay._ops.adopt.script_failures import require_usable, shortfall
from patchbay._ops.audit.audit import Audit, AuditedFile, audit
from patchbay._ops.audit.shipped_bytes import OriginalSources, originals, require_wheels
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Environment, Scope
from patchbay._ops.long_calls import long_call
from patchbay._ops.port.recorded_bases import record_bases
from patchbay._ops.status import read
from patchbay._ops.write.advice import tried_advice
from patchbay._ops.write.commit import commit
from patchbay._ops.write.proposal import Write, propose
from patchbay._ops.write.retry import carry_out, recover
from patchbay._planning.change.intent import Intent
from patchbay._planning.own_changes import OwnChange, change_on_top, hand_edits
from patchbay._planning.state.status import State
from patchbay._planning.state.survey import Survey
from patchbay._target.core.errors import IncompleteError, PatchbayError
from patchbay._target.core.hints import Hint, Message
from patchbay._target.core.paths import path_problem
from patchbay._target.core.requests import Change, Request
from patchbay._target.core.text import first_few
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
    sources: OriginalSources | None = None,
) -> Adopted:
    """Makes a patch of the unexplained edits in every file, or in those at or under `paths`.

    No file of the environment changes.
    """
    new_patch = NewPatch(scope, patch_id)
    report = _audited(scope, environment, dialogue, paths, packages, sources)
    files, unheld = _files_to_capture(report, paths)
    shipped = _originals(
        report,
        files,
        sources or OriginalSources(),
        dialogue,
        Hint("", "capture", tuple(paths), ("--id", patch_id)),
    )
    survey = report.reading.including(shipped, shipped.values()).survey
    if unreadable := [
        f"{path}: {why}" for path, why in survey.snapshot.unreadable.items() if path in shipped
    ]:
        title = "Some edited files cannot be read, so nothing was captured."
        raise PatchbayError(title, _named(unreadable), "Name the paths to capture, and leave these out.")
    version = environment.install.vllm_version
    about = f"Edits that were found in vLLM {version}."
    neighbours = [each for each in survey.ids if not shipped.keys().isdisjoint(survey.status(each).files)]
    on_before = [each for each in neighbours if survey.status(each).state is State.PATCHED]
    # Two diffs that lie in each other's context can be told apart only if one is cut on top of the other.
    for on_disturbed in (False, True):
        changes, needs = _together([hand_edits(survey, path, on_disturbed) for path in sorted(shipped)])
        if not changes:
            title = "Known patches explain every edit, so nothing was captured."
            raise PatchbayError(title, next_step=Hint("See them", "status"))
        definition = new_patch.for_changes(
            changes,
            title or f"Captured edits to {_summary(changes)}",
            about,
            base=version,
            needs=needs,
            programs=survey.snapshot.executable,
        )
        after = read(environment, new_patch.catalog_with(definition)).survey
        judged = [after.status(each) for each in (patch_id, *on_before)]
        status = next((each for each in judged if each.state is not State.PATCHED), judged[0])
        if status.state is State.PATCHED:
            break
    else:
        raise PatchbayError(
            f"With those edits {status.id} would read as {status.state.value}, so nothing was captured.",
            [status.reason or ""],
            "If the files changed meanwhile, try again; or name only some paths.",
        )
    new_patch.put(definition)
    record_bases(after, [patch_id])
    notes = [*new_patch.notes, *_needs_note(needs), *_remember(environment, definition, after, dialogue)]
    notes += [
        Hint(f"{each} still reads as drifted. See why", "status", (each,))
        for each in neighbours
        if survey.was_edited(each) and after.status(each).state is State.DRIFTED
    ]
    return Adopted(patch_id, new_patch.folder, [(environment, status)], notes, unheld)


def capture_into(
    scope: Scope,
    environment: Environment,
    patch_id: str,
    dialogue: Dialogue,
    *,
    paths: Sequence[str] = (),
    packages: Sequence[str] = (),
    sources: OriginalSources | None = None,
) -> Adopted:
    """As `capture_edits`, but the edits become part of a patch that is on."""
    from patchbay._ops.revise.capture_into import fold_into, require_foldable

    report = _audited(scope, environment, dialogue, paths, packages, sources)
    with tried_advice(scope, [environment]):
        require_foldable(report.reading, patch_id, paths)
    files, unheld = _files_to_capture(report, paths)
    shipped = _originals(
        report,
        files,
        sources or OriginalSources(),
        dialogue,
        Hint("", "capture", tuple(paths), ("--into", patch_id)),
    )
    folded = fold_into(scope, report.reading.including(shipped, shipped.values()), patch_id, shipped)
    after = read(environment, scope.catalog()).survey
    notes = [*folded.notes, *_remember(environment, folded.definition, after, dialogue)]
    return Adopted(patch_id, folded.folder, [(environment, folded.status)], notes, unheld, is_extended=True)


def _audited(
    scope: Scope,
    environment: Environment,
    dialogue: Dialogue,
    paths: Sequence[str],
    packages: Sequence[str],
    sources: OriginalSources | None,
) -> Audit:
    require_wheels(sources or OriginalSources())
    named = [*packages, *(path.partition("/")[0] for path in paths)]
    return audit(environment, scope.catalog(missing_ok=True), dialogue, named)


def _files_to_capture(report: Audit, paths: Sequence[str]) -> tuple[list[AuditedFile], list[str]]:
    """The files with an edit that no whole patch explains, and a line for each that has to be left out."""
    halves = set(report.half_applied)
    files = [
        file
        for file in report.files
        if not file.explained or halves.intersection(file.patches)
        if not paths or any(is_within(file.path, each.rstrip("/")) for each in paths)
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
    return files, unheld


def _together(found: list[OwnChange]) -> tuple[list[Change], list[str]]:
    changed = [each for each in found if each.change.before != each.change.after]
    return [each.change for each in changed], list(
        dict.fromkeys(need for each in changed for need in each.needs)
    )


def _needs_note(needs: list[str]) -> list[Message]:
    return (
        [f"It changes lines in or next to those of {', '.join(needs)}, so it has that in `needs`."]
        if needs
        else []
    )


def _remember(
    environment: Environment, definition: Definition, survey: Survey, dialogue: Dialogue
) -> list[Message]:
    """Enters a patch that is already on the disk in the journal. Gives a note if that cannot be written."""
    patch_id, files = definition.id, survey.snapshot.files
    paths = [path for path in survey.subjects.by_key[patch_id].paths if files.get(path) is not None]
    request = Request(
        action="capture",
        summary=f"capture {patch_id}",
        patches=(patch_id,),
        changes=tuple(Change(path, files[path], files[path]) for path in paths),
        records={patch_id: encode(Record(definition, {}, {}, {}))},
    )
    try:
        if not environment.link.read_only:
            commit([Write(environment, request)], dialogue)
            return []
    except IncompleteError:
        raise
    except PatchbayError:
        pass
    return ["The environment's history was not written to, so it will not tell if an upgrade wipes this."]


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
    """Runs a command in the environment, and makes an applied patch of what it changed.

    The command's changes are taken back as it ends, and then made again as one ordinary write.
    """
    link, install = environment
    new_patch = NewPatch(scope, patch_id)
    if not environment.is_writable:
        raise PatchbayError(
            f"{environment.label} cannot be written to, so the command was not run.",
            next_step=Hint("Try the script in a sandbox", "add", ("SCRIPT",), flags=("--id", "ID")),
        )
    (notes,) = recover([environment])
    attached = attached and link.is_local
    progress = Dialogue() if attached else dialogue  # No progress line may cover the command's own output.
    effects = long_call(link, progress, f"Running {argv[0]}", command_capture.run, install, argv, attached)
    command = shlex.join(argv)
    short = command if len(command) <= 50 and "\n" not in command else os.path.basename(argv[0])
    require_usable(effects, f"`{short}`", "the environment is as it was")
    about = f"What this changed in vLLM {install.vllm_version}: {command}"
    partly = shortfall(effects)
    survey = read(environment, scope.catalog(missing_ok=True)).survey
    changes, needs = _together([change_on_top(survey, change) for change in effects.changes])
    title = title or f"Captured from {short}"
    definition = new_patch.for_changes(
        changes, title, about, partly=partly, base=install.vllm_version, needs=needs
    )
    catalog = new_patch.catalog_with(definition)
    prove(environment, catalog, patch_id, effects.changes)
    new_patch.put(definition)
    try:
        intent = Intent(on=(patch_id,))
        (done,) = carry_out(
            [environment], lambda: propose([environment], catalog, intent, None, "capture"), dialogue
        )
    except IncompleteError:
        raise  # `recover` may yet finish it
    except PatchbayError:
        new_patch.take_back()
        raise
    after = read(environment, catalog).survey
    record_bases(after, [patch_id])
    states = [(environment, after.status(patch_id))]
    return Adopted(
        patch_id,
        new_patch.folder,
        states,
        [*notes, *new_patch.notes, *_needs_note(needs)],
        effects.unheld,
        effects.output,
        done,
        partly,
    )


def _originals(
    report: Audit, files: list[AuditedFile], sources: OriginalSources, dialogue: Dialogue, command: Hint
) -> Files:
    found = originals(report, files, sources, dialogue)
    if found.fetchable and not sources.wheels:
        why = f"A patch needs the original of {found.fetchable[0]}, which isn't available here."
        if dialogue.confirm("Download the original?", [why]):
            found = originals(report, files, sources._replace(fetch=True), dialogue)
    if found.lacking:
        raise PatchbayError(
            "The originals of some edited files are missing, so nothing was captured.",
            [*_named([f"{path}: {why}" for path, why in found.lacking.items()]), *found.failures],
            [
                *found.advice(command.verb, command.subjects, command.flags),
                "Or name the paths to capture, and leave these out.",
            ],
        )
    return found.contents


def _named(lines: list[str]) -> list[str]:
    return first_few(lines, MAX_NAMED)


def _summary(changes: list[Change]) -> str:
    return changes[0].path if len(changes) == 1 else f"{len(changes):,} files"
