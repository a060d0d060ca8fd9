"""What became of each source of an `add`, and of each file."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

from patchbay._ops.adopt.batches import Item
from patchbay._ops.adopt.new_patch import Adopted
from patchbay._ops.adopt.records import Outcome
from patchbay._ops.adopt.sources import ENTRY, Mod, full_name
from patchbay._ops.environments import Environment
from patchbay._planning.state.status import State
from patchbay._target.core.errors import Message, PatchbayError


class Attempt(NamedTuple):
    """The result of adding one source."""

    source: str
    id: str
    result: Adopted | PatchbayError
    recipe: str | None = None  # the one that named it
    builds_on: Sequence[str] = ()  # sources added beside it, on top of which it was adopted
    fits_after_sync: Sequence[Environment] = ()  # where it applies once `sync` has reverted other patches
    is_left_out: bool = False  # of the closing command

    def left_out(self, *why: Message) -> Attempt:
        if not isinstance(self.result, Adopted):
            return self
        result = self.result._replace(blocked=True, notes=[*self.result.notes, *why])
        return self._replace(result=result, is_left_out=True)

    @property
    def outcome(self) -> Outcome:
        return Outcome.REFUSED if isinstance(self.result, PatchbayError) else self.result.outcome

    @property
    def remarks(self) -> list[Message]:
        """The messages to show for this source: the cause of its outcome, and what would stop `apply`."""
        result = self.result
        if isinstance(result, PatchbayError):
            return [result.title, *result.details[-2:], *result.steps]
        obstacles: list[Message] = []
        for environment, status in result.states:
            if status.reason and environment not in self.fits_after_sync:
                obstacles.append(f"It is {status.state.value} on {environment.label}. {status.reason}")
                obstacles += filter(None, [status.hint])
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
    fates: dict[str, tuple[str | None, str | None]] = {}  # the id and the reason, by full path
    for path, why in passed_over.items():
        fates[f"{full_name(path)}/" if path.endswith("/") else full_name(path)] = (None, why)
    for item, attempt in tried:
        paths = list(map(full_name, item.files or [item.source]))
        outcome, offered = attempt.outcome, offered_to(item)
        if not outcome.has_patch:
            fates.update(dict.fromkeys(paths, (attempt.id, f"its source gave no patch: {outcome.value}")))
        elif offered and item.files:
            fates.update(dict.fromkeys(paths, (None, "not read by the script that owns their folder")))
        elif not (offered and os.path.isdir(item.source)):
            fates.update(dict.fromkeys(paths, (attempt.id, None)))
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
