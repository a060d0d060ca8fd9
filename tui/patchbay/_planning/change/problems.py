"""The refusals that both applying and reverting give."""

from __future__ import annotations

from patchbay._planning.change.intent import Problem
from patchbay._planning.state.part import Part
from patchbay._planning.state.survey import Survey
from patchbay._planning.state.verdicts import FIND_ORIGINAL, port_hint, tally
from patchbay._target.core.hints import Hint


def covered(patch_id: str, covers: tuple[str, ...], path: str) -> Problem:
    names = ", ".join(covers) or "another patch"
    cause = f"{path}: {names} rests on its lines."
    way = Hint("Take them off together", "revert", (*covers, patch_id))
    return Problem(patch_id, f"is covered by {names}", (cause,), way, blockers=covers)


def drifted(survey: Survey, patch_id: str, verb: str, details: tuple[str, ...] = ()) -> Problem:
    verdict = survey.verdict(patch_id)
    details = tuple(finding.describe() for finding in verdict.findings) or details or (verdict.reason or "",)
    if verdict.collides_with and verb == "apply":
        rivals = verdict.collides_with
        way = Hint("Take that off first", "revert", rivals)
        return Problem(patch_id, f"collides with {', '.join(rivals)}", details, way, blockers=rivals)
    way = FIND_ORIGINAL if verdict.hint == FIND_ORIGINAL else Hint("See the difference", "diff", (patch_id,))
    overwrite = (
        None if verdict.final else Hint("Overwrite it (you can undo that)", verb, (patch_id,), ("--force",))
    )
    status = survey.status(patch_id)
    if verdict.needs_port and not status.needs_port and status.reason and status.hint:
        details, way = (status.reason,), status.hint  # It waits for another patch.
    elif verdict.needs_port and verdict.findings:
        details, way = (
            (tally(survey.subjects.by_key[patch_id], verdict.findings), *details),
            port_hint(patch_id),
        )
    return Problem(patch_id, "is drifted", details, way, forceable=not verdict.final, last_resort=overwrite)


def unforceable(patch_id: str, part: Part, needs_port: bool = False) -> Problem:
    path = part.paths[0]
    cause = f"{path} has changed too much to tell where the patch's place is."
    way = port_hint(patch_id) if needs_port else Hint("Put the original file back", "restore", (path,))
    return Problem(patch_id, "cannot be forced", (cause,), way)
