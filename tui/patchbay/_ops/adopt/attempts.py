"""What became of each source of an `add`, and of each file, and which of the patches go on together."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

from patchbay._ops.adopt.batches import Item
from patchbay._ops.adopt.new_patch import Adopted
from patchbay._ops.adopt.records import Outcome
from patchbay._ops.adopt.sources import ENTRY, Mod, full_name
from patchbay._ops.environments import Environment
from patchbay._ops.status import Reading
from patchbay._ops.write.advice import accepted_write
from patchbay._ops.write.proposal import judged, propose_from
from patchbay._planning.change.plan import Intent, RefusedError
from patchbay._planning.state.status import State
from patchbay._target.core.errors import Message, PatchbayError
from patchbay._target.core.text import few_in_a_line


class Attempt(NamedTuple):
    """The result of adding one source."""

    source: str
    id: str
    result: Adopted | PatchbayError
    recipe: str | None = None  # the one that named it
    builds_on: Sequence[str] = ()  # sources added beside it, on top of which it was adopted
    fits_after_sync: Sequence[Environment] = ()  # where it applies once `sync` has reverted other patches

    @property
    def outcome(self) -> Outcome:
        return Outcome.REFUSED if isinstance(self.result, PatchbayError) else self.result.outcome

    @property
    def remarks(self) -> list[Message]:
        """The messages to show for this source: the cause of its outcome, and what would stop `apply`."""
        result = self.result
        if isinstance(result, PatchbayError):
            return [result.title, *result.details[-2:], *result.steps]
        obstacles = [
            message
            for environment, status in result.states
            if status.reason and environment not in self.fits_after_sync
            for message in (
                f"It is {status.state.value} on {environment.label}. {status.reason}",
                status.hint,
            )
            if message
        ]
        return [*result.unheld, *obstacles, *result.notes]


class FileFate(NamedTuple):
    """What became of one file of the sources. A folder that was not looked into ends in a slash."""

    path: str  # in full
    name: str  # from the folder that was given
    id: str | None  # of the source that it is part of, whether that gave a patch or not
    why: str | None  # why it is in no patch


class Added(NamedTuple):
    result: Adopted | list[Attempt]  # the former for one source that gave one patch
    files: list[FileFate]


def patch_ids(attempts: Sequence[Attempt]) -> list[str]:
    """The ids of the patches that these sources produced, without those that a later one replaces."""
    ids: list[str] = []
    for result in (attempt.result for attempt in attempts):
        if isinstance(result, Adopted):
            ids = [patch_id for patch_id in ids if patch_id not in result.replaces]
            if result.outcome.has_patch:
                ids.append(result.id)
    return ids


Tried = tuple[Item, Attempt]
PatchFiles = dict[str, set[str]]  # by patch id


def fates_of(tried: Sequence[Tried], passed_over: dict[str, str], sources: Sequence[str]) -> list[FileFate]:
    fates: dict[str, tuple[str | None, str | None]] = {
        full_name(path) + "/" * path.endswith("/"): (None, why) for path, why in passed_over.items()
    }
    for item, attempt in tried:
        outcome, offered = attempt.outcome, offered_to(item)
        if outcome.has_patch and offered and item.files:
            unread = (None, "not read by the script that owns their folder")
            fates.update(dict.fromkeys(map(full_name, item.files), unread))
        else:
            why = None if outcome.has_patch else f"its source gave no patch: {outcome.value}"
            fates.update(dict.fromkeys(map(full_name, item.files or [item.source]), (attempt.id, why)))
            if outcome.has_patch and offered and os.path.isdir(item.source):
                del fates[full_name(item.source)]
    for item, attempt in tried:
        fates.update(dict.fromkeys(read_by(item, attempt), (attempt.id, None)))
    tops = [full_name(source) for source in sources]
    top = tops[0] if len(tops) == 1 and os.path.isdir(tops[0]) else os.getcwd()
    return [
        FileFate(path, path.removeprefix(f"{top}/"), patch_id, why)
        for path, (patch_id, why) in sorted(fates.items())
    ]


def offered_to(item: Item) -> dict[str, str]:
    """The files on this machine that a script runs with: each one's name in the mod, by full path."""
    mod = item.content
    if not isinstance(mod, Mod) or not mod.root:
        return {}
    # Another mod that it calls is a source of its own all the same.
    siblings = tuple(
        name.removesuffix(ENTRY) for name in mod.files.keys() - mod.own_files if name.endswith(f"/{ENTRY}")
    )
    return {
        os.path.normpath(f"{mod.root}/{name}"): name for name in mod.files if not name.startswith(siblings)
    }


def read_by(item: Item, attempt: Attempt) -> list[str]:
    """The files that a script read on its way to a patch."""
    if not isinstance(attempt.result, Adopted) or not attempt.outcome.has_patch:
        return []
    return [path for path, name in offered_to(item).items() if name not in attempt.result.unread]


def is_ready(attempt: Attempt) -> bool:
    """Whether it gave a whole patch that fits the first environment."""
    result = attempt.result
    if not isinstance(result, Adopted) or attempt.outcome is not Outcome.ADOPTED or result.blocked:
        return False
    return any(status.state in (State.PRISTINE, State.PATCHED) for _, status in result.states[:1])


def files_of(attempts: Sequence[Attempt]) -> PatchFiles:
    return {
        attempt.id: set(attempt.result.states[0][1].files)
        for attempt in attempts
        if isinstance(attempt.result, Adopted) and attempt.result.states
    }


def left_out_of_apply(reading: Reading, ids: list[str]) -> dict[str, str]:
    """The patches to leave out so that the rest go on together, each with the reason."""

    def writes(group: list[str]) -> dict[str, bytes | None] | None:
        write = accepted_write(reading, Intent(on=tuple(group)))
        return {change.path: change.after for change in write.request.changes} if write else None

    def clashes(patch_id: str, group: list[str]) -> bool:
        """Whether it is refused beside the group, or adds nothing to it."""
        return writes([*group, patch_id]) in (None, writes(group))

    files = {patch_id: set(reading.survey.status(patch_id).files) for patch_id in ids}
    chosen: list[str] = []
    rivals: dict[str, str] = {}
    for patch_id in ids:
        near = [other for other in chosen if files[other] & files[patch_id]]
        status = reading.survey.status(patch_id)
        if lacking := [need for need in status.needs if need in rivals]:
            rivals[patch_id] = f"It builds on {few_in_a_line(lacking, 3)}, which is left out."
        elif patch_id in reading.survey.subjects.with_needs(chosen):
            chosen.append(patch_id)  # It adds nothing only because an earlier one brings it along.
        elif near and not status.is_on and clashes(patch_id, chosen):
            culprits = near
            for other in near:  # Each without which it clashes all the same is innocent.
                if clashes(patch_id, fewer := [kept for kept in culprits if kept != other]):
                    culprits = fewer
            rivals[patch_id] = f"It repeats or collides with {few_in_a_line(culprits or near, 3)}."
        else:
            chosen.append(patch_id)
    while len(ids) > 1 and chosen:
        try:
            judged(propose_from([reading], Intent(on=tuple(chosen)), None))
            break
        except RefusedError as refusal:
            refused = {problem.patch: problem for problem in refusal.problems if problem.patch in chosen}
        if not refused:
            break
        for patch_id in list(chosen):
            if causes := [
                refused[key] for key in reading.survey.subjects.with_needs([patch_id]) if key in refused
            ]:
                rivals[patch_id] = f"`apply` would refuse it: {' '.join(map(str, causes[0].details[:2]))}"
                chosen.remove(patch_id)
    return rivals
