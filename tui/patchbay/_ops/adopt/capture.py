"""`capture`: makes a patch of unexplained edits, or of the changes that a command makes."""

from __future__ import annotations

import re
from collections.abc import Sequence

from patchbay._catalog.journal_record import Record, encode
from patchbay._catalog.patch import Definition
from patchbay._edits.edit import Files
from patchbay._ops.adopt.convert import require_same_bytes
from patchbay._ops.adopt.folding import fold_into, holds_edits_already, require_foldable
from patchbay._ops.adopt.missed_steps import shortfall, shortfall_notes
from patchbay._ops.adopt.mod_jobs import refuse_secrets
from patchbay._ops.adopt.new_patch import Adopted, NewPatch
from patchbay._ops.adopt.script_failures import require_usable
from patchbay._ops.adopt.whole_files import OWN_LINES, adopt_whole_files, trace
from patchbay._ops.audit import Audit, AuditedFile, audit, originals
from patchbay._ops.dialogue import Dialogue, long_call
from patchbay._ops.environments import Environment, Scope
from patchbay._ops.fetch.originals import OriginalSources, require_wheels
from patchbay._ops.hookless_starts import cover_edits
from patchbay._ops.port.bases import record_bases
from patchbay._ops.status import Reading, read
from patchbay._ops.write.advice import tried_advice
from patchbay._ops.write.commit import carry_out, commit, recover_writes
from patchbay._ops.write.proposal import Write, propose
from patchbay._planning.change.plan import Intent, RefusedError
from patchbay._planning.own_changes import OwnChange, change_on_top, hand_edits
from patchbay._planning.state.status import State
from patchbay._planning.state.survey import Survey
from patchbay._target.core.errors import Hint, IncompleteError, Message, PatchbayError
from patchbay._target.core.install import path_problem
from patchbay._target.core.line_diff import edited_regions
from patchbay._target.core.requests import Change, Request
from patchbay._target.core.text import first_few
from patchbay._target.scripts import command_capture
from patchbay._target.system.files import is_within

MAX_NAMED = 10
MIN_PLACES_OF_A_COPY = 3
_COPYING = re.compile(r"(?:^|[\s;&|(/])(?:cp|mv|rsync) ")


def capture_edits(
    scope: Scope,
    environment: Environment,
    patch_id: str,
    dialogue: Dialogue,
    *,
    title: str | None = None,
    paths: Sequence[str] = (),
    packages: Sequence[str] = (),
    sources: OriginalSources,
    start: str | None = None,
) -> Adopted:
    """Makes a patch of the unexplained edits in every file, or in those at or under `paths`.

    No file of the environment changes.
    """
    new_patch = NewPatch(scope, patch_id)
    report = _audited(scope, environment, dialogue, paths, packages, sources)
    files, unheld = _files_to_capture(report, paths)
    command = Hint("", "capture", tuple(paths), ("--id", patch_id))
    shipped = require_originals(report, files, sources, dialogue, command)
    adopted = capture_files(scope, new_patch, report.reading, shipped, dialogue, title, start, sources.fetch)
    return adopted._replace(unheld=unheld)


def capture_files(
    scope: Scope,
    new_patch: NewPatch,
    reading: Reading,
    shipped: Files,
    dialogue: Dialogue,
    title: str | None,
    start: str | None,
    fetch: bool,
    source: str = "",
) -> Adopted:
    """Saves the unexplained edits in some files as a patch. `shipped` has their originals."""
    patch_id, environment = new_patch.id, reading.environment
    survey = reading.including(shipped, shipped.values()).survey
    unreadable = [f"{path}: {why}" for path, why in survey.snapshot.unreadable.items() if path in shipped]
    if unreadable:
        title = "Some edited files cannot be read, so nothing was captured."
        raise PatchbayError(
            title, first_few(unreadable, MAX_NAMED), "Name the paths to capture, and leave these out."
        )
    version = environment.install.vllm_version
    about = f"Edits that were found in vLLM {version}. {source}".rstrip()
    neighbours = [other for other in survey.ids if not shipped.keys().isdisjoint(survey.status(other).files)]
    applied_before = [other for other in neighbours if survey.status(other).state is State.PATCHED]
    # Where two diffs overlap each other's context, the new one has to be made on top of the other.
    for on_disturbed in (False, True):
        changes, needs = _combine([hand_edits(survey, path, on_disturbed) for path in sorted(shipped)])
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
        statuses = [after.status(other) for other in (patch_id, *applied_before)]
        status = next((status for status in statuses if status.state is not State.PATCHED), statuses[0])
        if status.state is State.PATCHED:
            break
    else:
        raise PatchbayError(
            f"With those edits {status.id} would read as {status.state.value}, so nothing was captured.",
            [status.reason or ""],
            "If the files changed meanwhile, try again; or name only some paths.",
        )
    new_patch.save(definition)
    record_bases(after, [patch_id])
    notes = [
        *new_patch.notes,
        *_needs_note(needs),
        *_record_in_history(environment, definition, after, dialogue),
    ]
    notes += [
        Hint(f"{other} still reads as drifted. See why", "status", (other,))
        for other in neighbours
        if survey.was_edited(other) and after.status(other).state is State.DRIFTED
    ]
    notes += _stale_copies(scope, environment, patch_id, changes, dialogue, start, fetch)
    return Adopted(patch_id, new_patch.folder, [(environment, status)], notes, [])


def _stale_copies(
    scope: Scope,
    environment: Environment,
    patch_id: str,
    changes: Sequence[Change],
    dialogue: Dialogue,
    start: str | None,
    fetch: bool,
) -> list[Message]:
    """Says which captured files are copies from an older release, and saves their author's lines apart.

    The captured patch has to keep the very bytes, or it could not take them off again.
    """
    copies = {path: after for path, _, after in changes if after is not None}
    replaces = any(change.before and change.after for change in changes)
    if not (start or (fetch and replaces) or any(map(_may_be_a_copy, changes))):
        return []
    own_id = f"{patch_id}{OWN_LINES}"
    notes: list[Message] = []
    try:
        traced = trace(environment, scope.catalog(), copies, dialogue, start)
        notes += first_few([cut.undoes for cut in traced.cuts.stale], MAX_NAMED)
        if any(cut.own_lines for cut in traced.cuts.stale):
            own = adopt_whole_files(NewPatch(scope, own_id), copies, [environment], dialogue, traced=traced)
            notes += [
                f"{own_id} has its author's lines alone. To swap them:",
                Hint("Take the copies off", "revert", (patch_id,), prefix="  "),
                *([] if own.is_ported else [Hint("Carry it here", "port", (own_id,), prefix="  ")]),
                Hint("Put those lines on", "apply", (own_id,), prefix="  "),
            ]
    except PatchbayError as error:  # The capture itself is done.
        notes.append(
            f"{own_id}, for the lines that are not from another release, was not made. {error.title}"
        )
    return notes


def _may_be_a_copy(change: Change) -> bool:
    """Whether it takes out lines in so many places that it is worth asking the index."""
    regions = edited_regions(change.before, change.after) if change.before and change.after else []
    return sum(end > start for start, end, _, _ in regions) >= MIN_PLACES_OF_A_COPY


def capture_into(
    scope: Scope,
    environment: Environment,
    patch_id: str,
    dialogue: Dialogue,
    *,
    paths: Sequence[str] = (),
    packages: Sequence[str] = (),
    sources: OriginalSources,
) -> Adopted:
    """As `capture_edits`, but the edits become part of an applied patch."""
    report = _audited(scope, environment, dialogue, paths, packages, sources)
    survey = report.reading.survey
    if patch_id in survey.ids and holds_edits_already(survey, patch_id):
        patch = survey.subjects.by_key[patch_id].patch
        unrecorded = _record_in_history(environment, patch.definition, survey, dialogue)
        report = _audited(scope, environment, dialogue, paths, packages, sources)
        if not uncaptured(report, paths)[0]:
            states = [(environment, report.reading.survey.status(patch_id))]
            return Adopted(patch_id, patch.source or "", states, unrecorded, [], is_extended=True)
    with tried_advice(scope, [environment]):
        require_foldable(report.reading, patch_id, paths)
    files, unheld = _files_to_capture(report, paths)
    command = Hint("", "capture", tuple(paths), ("--into", patch_id))
    shipped = require_originals(report, files, sources, dialogue, command)
    folded = fold_into(scope, report.reading, patch_id, shipped)
    after = read(environment, scope.catalog()).survey
    notes = [*folded.notes, *_record_in_history(environment, folded.definition, after, dialogue)]
    return Adopted(patch_id, folded.folder, [(environment, folded.status)], notes, unheld, is_extended=True)


def _audited(
    scope: Scope,
    environment: Environment,
    dialogue: Dialogue,
    paths: Sequence[str],
    packages: Sequence[str],
    sources: OriginalSources,
) -> Audit:
    require_wheels(sources)
    named = [*packages, *(path.partition("/")[0] for path in paths)]
    return audit(environment, scope.catalog(missing_ok=True), dialogue, named)


def uncaptured(report: Audit, paths: Sequence[str]) -> tuple[list[AuditedFile], list[str]]:
    """Return the files with unexplained or half-applied edits, and a note for each that is skipped."""
    half_applied = set(report.half_applied)
    files = [
        file
        for file in report.files
        if not file.explained or half_applied.intersection(file.patches)
        if not paths or any(is_within(file.path, prefix.rstrip("/")) for prefix in paths)
    ]
    unheld = [
        f"{file.path!r} is left out: no patch can name it." for file in files if path_problem(file.path)
    ]
    return [file for file in files if not path_problem(file.path)], unheld


def _files_to_capture(report: Audit, paths: Sequence[str]) -> tuple[list[AuditedFile], list[str]]:
    files, unheld = uncaptured(report, paths)
    if not files:
        raise PatchbayError(
            f"There is no unexplained edit{' there' if paths else ''}, so nothing was captured.",
            [report.summary, *unheld],
            Hint("Capture what a script changes", "capture", flags=("--id", "ID", "--", "COMMAND")),
        )
    return files, unheld


def _combine(found: list[OwnChange]) -> tuple[list[Change], list[str]]:
    changed = [own for own in found if own.change.before != own.change.after]
    return [own.change for own in changed], list(dict.fromkeys(need for own in changed for need in own.needs))


def _needs_note(needs: list[str]) -> list[Message]:
    if not needs:
        return []
    return [f"It changes lines in or next to those of {', '.join(needs)}, so it has that in `needs`."]


def _record_in_history(
    environment: Environment, definition: Definition, survey: Survey, dialogue: Dialogue
) -> list[Message]:
    """Record an already applied patch in the history. Returns notes, as where that cannot be written."""
    patch_id, files = definition.id, survey.snapshot.files
    paths = [path for path in survey.subjects.by_key[patch_id].paths if files.get(path) is not None]
    request = Request(
        action="capture",
        summary=f"capture {patch_id}",
        patches=(patch_id,),
        changes=tuple(Change(path, files[path], files[path]) for path in paths),
        records={patch_id: encode(Record(definition, {}, {}, {}))},
    )
    notes: list[Message] = []
    if not environment.link.read_only:
        try:
            notes += cover_edits(environment, paths)
            commit([Write(environment, request)], dialogue)
            return notes
        except IncompleteError:
            raise
        except PatchbayError:
            pass
    return [
        *notes,
        "The environment's history was not written to, so it will not tell if an upgrade wipes this.",
    ]


def capture_command(
    scope: Scope,
    environment: Environment,
    patch_id: str,
    argv: list[str],
    dialogue: Dialogue,
    *,
    title: str | None = None,
    attached: bool = False,
    public: Sequence[str] = (),
    start: str | None = None,
) -> Adopted:
    """Runs a command in the environment, and makes an applied patch of what it changed.

    The command's changes are rolled back when it ends, and then applied again as one ordinary write.
    """
    link, install = environment
    new_patch = NewPatch(scope, patch_id)
    if not environment.is_writable:
        raise PatchbayError(
            f"{environment.label} cannot be written to, so the command was not run.",
            next_step=Hint("Try the script in a sandbox", "add", ("SCRIPT",), flags=("--id", "ID")),
        )
    (notes,) = recover_writes([environment])
    attached = attached and link.is_local
    progress = Dialogue() if attached else dialogue  # No progress line may cover the command's own output.
    effects = long_call(
        link, progress, "Running the command", command_capture.run, install, argv, attached, list(public)
    )
    require_usable(effects, "The command", "the environment is as it was")
    advice = "Patchbay's own options go before `--`. The environment is as it was."
    refuse_secrets("The command", effects.secrets or {}, public, advice)
    about = f"What a command changed in vLLM {install.vllm_version}."  # Any of its words may be a secret.
    partly = shortfall(effects)
    survey = read(environment, scope.catalog(missing_ok=True)).survey
    changes, needs = _combine([change_on_top(survey, change) for change in effects.changes])
    title = title or f"Captured changes to {_summary(changes)}"
    definition = new_patch.for_changes(
        changes,
        title,
        about,
        partly=partly,
        base=install.vllm_version,
        needs=needs,
        programs=effects.programs,
    )
    catalog = new_patch.catalog_with(definition)
    require_same_bytes(environment, catalog, patch_id, effects.changes)
    new_patch.save(definition)
    try:
        intent = Intent(on=(patch_id,))
        (done,) = carry_out(
            [environment], lambda: propose([environment], catalog, intent, None, "capture"), dialogue
        )
    except IncompleteError:
        raise  # `recover` may yet finish it
    except PatchbayError as error:
        new_patch.remove()
        if isinstance(error, RefusedError):  # Its advice is about a patch that is gone now.
            error.steps = ["Correct the command, or change the files by hand and capture without one."]
        raise
    after = read(environment, catalog).survey
    record_bases(after, [patch_id])
    states = [(environment, after.status(patch_id))]
    copies_files = bool(_COPYING.search(" ".join(argv)))
    stale = _stale_copies(scope, environment, patch_id, changes, dialogue, start, copies_files)
    return Adopted(
        patch_id,
        new_patch.folder,
        states,
        [*notes, *new_patch.notes, *_needs_note(needs), *shortfall_notes(effects), *stale],
        effects.unheld,
        effects.output,
        done,
        partly,
    )


def require_originals(
    report: Audit, files: list[AuditedFile], sources: OriginalSources, dialogue: Dialogue, command: Hint
) -> Files:
    found = originals(report, files, sources, dialogue)
    if found.fetchable and not sources.wheels:
        why = f"A patch needs the original of {found.fetchable[0]}, which isn't available here."
        if dialogue.confirm("Download the original?", [why]):
            found = originals(report, files, sources._replace(fetch=True), dialogue)
    if found.lacking:
        lacking = [f"{path}: {why}" for path, why in found.lacking.items()]
        raise PatchbayError(
            "The originals of some edited files are missing, so nothing was captured.",
            [*first_few(lacking, MAX_NAMED), *found.failures],
            [
                *found.advice(command.verb, command.subjects, command.flags),
                "Or name the paths to capture, and leave these out.",
            ],
        )
    return found.contents


def _summary(changes: list[Change]) -> str:
    return changes[0].path if len(changes) == 1 else f"{len(changes):,} files"
