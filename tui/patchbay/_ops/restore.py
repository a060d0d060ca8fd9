"""Plans `restore`, which puts original files back. It is an ordinary write, so `undo` reverses it."""

from __future__ import annotations

from collections.abc import Sequence

from patchbay._catalog.catalog import Catalog
from patchbay._ops.audit import Audit, AuditedFile, audit_places, originals
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Environment, on_all
from patchbay._ops.fetch.originals import OriginalSources, require_wheels
from patchbay._ops.status import read
from patchbay._ops.write.proposal import Write
from patchbay._pipeline.proposing import interrupted_error
from patchbay._planning.state.status import State
from patchbay._planning.state.survey import Survey
from patchbay._target.audit import inventory
from patchbay._target.core.errors import Hint, Message, PatchbayError, StaleError
from patchbay._target.core.install import digest, is_program
from patchbay._target.core.requests import Change, ExecuteBit, Request
from patchbay._target.core.text import count
from patchbay._target.packages import snapshots
from patchbay._target.system.files import is_within

MAX_PATHS_IN_SUMMARY = 3


def propose_restore(
    environments: Sequence[Environment],
    catalog: Catalog,
    paths: Sequence[str],
    sources: OriginalSources,
    dialogue: Dialogue,
    force: bool = False,
) -> list[Write]:
    """Plans the writes that put back the originals of these paths.

    A file that the package never had is removed. A folder means the unexplained files in it.
    """
    require_wheels(sources)
    sources = sources._replace(peers=(*environments, *sources.peers))

    def look(environment: Environment) -> tuple[Audit, list[str]]:
        current = read(environment, catalog)
        if current.ledger.interrupted:
            raise interrupted_error()
        places = list(dict.fromkeys(environment.call(inventory.logical_path, path) for path in paths))
        return audit_places(current, places, dialogue), places

    looked = dict(zip(environments, on_all(look, environments), strict=True))
    _require_known_paths(list(looked.values()))
    return on_all(
        lambda environment: _plan_write(*looked[environment], sources, dialogue, force), environments
    )


def _require_known_paths(looked: list[tuple[Audit, list[str]]]) -> None:
    """Refuses a path that no node has or ever had. A stray file may well be on one node only."""
    known: set[str] = set()
    for audit, places in looked:
        for package in audit.packages:
            paths = [*package.digests, *package.unchecked, *(file.path for file in package.differences)]
            known.update(place for place in places if any(is_within(path, place) for path in paths))
    unknown = sorted({place for _, places in looked for place in places} - known)
    if unknown:
        raise PatchbayError(
            f"There is no {', '.join(unknown)}, and the package never had it. Nothing was written.",
            next_step=["A path starts with its package, as vllm/envs.py does.", Hint("List them", "audit")],
        )


def _plan_write(
    audit: Audit, places: list[str], sources: OriginalSources, dialogue: Dialogue, force: bool
) -> Write:
    environment = audit.reading.environment
    # The audit covers these places and nothing else.
    files = [file for file in audit.files if file.path in places or not file.explained]
    found = originals(audit, files, sources, dialogue)
    original = found.contents
    now = environment.call(snapshots.snapshot, list(original))
    if problems := {**_unverifiable(audit, places), **found.lacking, **now.unreadable}:
        ways = found.advice("restore", tuple(places), ("--force",) if force else ())
        raise PatchbayError(
            "Not every file can be put back, so nothing was written.",
            [*(f"{path}: {cause}" for path, cause in sorted(problems.items())), *found.failures],
            [*ways, *(["Or name only the other files."] if len(files) > len(problems) else [])]
            or "Fix that, or name only the other files.",
        )
    if moved := [file.path for file in files if digest(now.files[file.path]) != file.sha256]:
        raise StaleError(
            "Files changed while they were read, so nothing was written.", moved, "Run it again."
        )
    changes = tuple(Change(file.path, now.files[file.path], original[file.path]) for file in files)
    survey = audit.reading.including((), original.values()).survey
    reverted, half_applied = _effect_on_patches(survey, changes)
    if half_applied and not force:
        raise _half_applied_error(half_applied, files, places, sources)
    notes: list[Message] = [f"This takes off {patch_id} too." for patch_id in reverted]
    for patch_id in half_applied:
        notes.append(Hint(f"{patch_id} is left half applied. Take the rest off", "revert", (patch_id,)))
    notes += audit.link_notes([file.path for file in files])
    few = len(files) <= MAX_PATHS_IN_SUMMARY
    request = Request(
        action="restore",
        summary=f"restore {', '.join(file.path for file in files) if few else count(len(files), 'file')}",
        patches=tuple(reverted),
        changes=changes,
        records={patch_id: None for patch_id in reverted if patch_id in audit.reading.ledger.remembered},
        bits=tuple(ExecuteBit(change.path, True) for change in changes if _is_missing_program(change)),
    )
    return Write(environment, request, tuple(notes), force=force)


def _is_missing_program(change: Change) -> bool:
    """Whether the change brings back a deleted program, which needs its execute bit.

    RECORD keeps no modes, so it goes by the file's first bytes.
    """
    path, before, after = change
    return before is None and is_program(after) and not path.endswith(".py")


def _unverifiable(audit: Audit, places: list[str]) -> dict[str, str]:
    problems = {}
    for package in audit.packages:
        problems.update(package.unchecked)
        if package.no_evidence:
            problems[package.name] = f"there are no checksums from install time: {package.no_evidence}"
    for place in places:
        if any(place in package.built for package in audit.packages):
            problems[place] = "git ignores it, so its original is unknown; build it again"
    return problems


def _effect_on_patches(survey: Survey, changes: tuple[Change, ...]) -> tuple[list[str], list[str]]:
    """The patches that restoring these files fully reverts, and those that it leaves half applied."""
    restored = {path: after for path, _, after in changes}
    snapshot = survey.snapshot._replace(files={**survey.snapshot.files, **restored})
    after = Survey(survey.subjects, snapshot, survey.install)
    reverted, half_applied = [], []
    for patch_id in survey.ids:
        if patch_id in survey.subjects.broken:
            continue
        subject = survey.on_disk(patch_id)
        was, will_be = survey.verdict(subject.key), after.verdict(subject.key)
        touched = not restored.keys().isdisjoint(subject.paths)
        if was.state is State.PATCHED and will_be.traces and will_be.state is not State.PATCHED:
            half_applied.append(patch_id)
        elif touched and not will_be.traces and (was.traces or subject.remembered):
            reverted.append(patch_id)
    return reverted, half_applied


def _half_applied_error(
    half_applied: list[str], files: list[AuditedFile], places: list[str], sources: OriginalSources
) -> PatchbayError:
    flags = ["--fetch"] if sources.fetch else []
    flags += [f"--wheel={wheel}" for wheel in sources.wheels]
    anyway = Hint("Restore it anyway", "restore", tuple(places), (*flags, "--force"))
    first = Hint("First take all of it off", "revert", tuple(half_applied))
    return PatchbayError(
        f"That would leave {', '.join(half_applied)} half applied, so nothing was written.",
        [
            f"{file.path} holds part of {patch_id}."
            for file in files
            for patch_id in file.patches
            if patch_id in half_applied
        ],
        # A revert is refused while a file does not compile.
        [anyway] if any(file.compile_error for file in files) else [first, anyway],
    )
