"""How a patch stands in a build, as far as porting and editing it are concerned."""

from __future__ import annotations

from patchbay._catalog.patch import Patch
from patchbay._planning.state.status import PatchStatus, State
from patchbay._planning.state.survey import Survey


def fits(status: PatchStatus) -> bool:
    """Whether a patch needs no port. A wiped one reads `drifted` while the files that it added are left."""
    is_whole = status.state in (State.PRISTINE, State.PATCHED, State.UPSTREAM)
    return is_whole or status.wrong_mode or bool(status.lost and status.lost.fits)


def is_partly_on(survey: Survey, patch_id: str) -> bool:
    """Whether a patch is drifted, with some of it in the files or with a record that it went on."""
    status, applied = survey.status(patch_id), survey.texts(patch_id)[0]
    if status.state is not State.DRIFTED or status.lost or status.is_on:
        return False
    return applied.journaled or survey.verdict(applied.key).traces


def patches_under(survey: Survey, patch_id: str) -> list[Patch]:
    """The patches that this one needs or was applied on top of, bottom first."""
    by_key = survey.subjects.by_key
    return [by_key[each].patch for each in survey.in_order([patch_id]) if each != patch_id and each in by_key]
