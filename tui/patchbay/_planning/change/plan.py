"""A write as a value: what an operator wants, what it would do, and what may stand in the way."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from patchbay._catalog.journal_record import Record
from patchbay._planning.state.bound_patch import bottom_first
from patchbay._planning.state.part import Part, id_of
from patchbay._planning.state.survey import Survey
from patchbay._planning.state.verdicts import FIND_ORIGINAL, port_hint, tally
from patchbay._target.core.errors import Hint, Message, PatchbayError, prefixed
from patchbay._target.core.requests import Change, ExecuteBit


class Plan(NamedTuple):
    applied: tuple[str, ...]
    reverted: tuple[str, ...]
    changes: tuple[Change, ...]
    records: dict[str, Record | None]
    notes: tuple[Message, ...]
    after: Survey  # the environment as it will read
    steps: dict[str, tuple[Change, ...]]  # what each applied patch changes, in the order of applying
    bits: tuple[ExecuteBit, ...]
    erasures: tuple[str, ...] = ()  # those of `notes` that name the other patches which --force takes off

    def already_patched(self, wanted: Iterable[str]) -> tuple[list[str], list[str]]:
        """The files of the `wanted` patches that were on already: by someone else, and by a write of ours."""
        foreign: list[str] = []
        ours: list[str] = []
        for patch_id in wanted:
            if patch_id not in self.applied and (status := self.after.status(patch_id)).is_on:
                (ours if self.after.on_disk(patch_id).journaled else foreign).extend(status.files)
        return foreign, ours


# What an operator wants of an environment, and what may stand in the way.


class Intent(NamedTuple):
    on: tuple[str, ...] = ()
    off: tuple[str, ...] = ()
    force: bool = False
    others_off: bool = False  # revert every applied patch that `on` does not name or need
    put_back: bool = False  # apply every patch that a reinstall wiped, and that fits
    held_back: tuple[str, ...] = ()  # but not these, nor any that rests on them


class Problem(NamedTuple):
    patch: str
    headline: str  # completes a sentence that starts with the patch's id
    details: tuple[str, ...] = ()
    next_step: Message | None = None
    blockers: tuple[str, ...] = ()  # reverting these as well would solve it
    forceable: bool = False
    may_go_first: bool = False  # it collides with a patch that the same plan applies before it
    last_resort: Hint | None = None

    @property
    def steps(self) -> list[Message]:
        return [step for step in (self.next_step, self.last_resort) if step]


class RefusedError(PatchbayError):
    """Raised when a plan cannot be made. It lists all the problems at once."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = list(dict.fromkeys(problems))
        first = self.problems[0]
        if len(self.problems) == 1:
            title = f"{first.patch} {first.headline}, so nothing was written."
            super().__init__(title, first.details, first.steps)
            return
        details: list[Message] = []
        for problem in self.problems:
            details.append(f"{problem.patch} {problem.headline}.")
            details += [prefixed("  ", line) for line in (*problem.details, *problem.steps) if line]
        super().__init__(f"{len(self.problems)} problems, so nothing was written.", details)

    @property
    def blockers(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(blocker for problem in self.problems for blocker in problem.blockers))

    @property
    def forceable(self) -> bool:
        return all(problem.forceable or problem.blockers for problem in self.problems)


# The refusals that both applying and reverting give.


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
        details = (tally(survey.subjects.by_key[patch_id], verdict.findings), *details)
        way = port_hint(patch_id)
    return Problem(patch_id, "is drifted", details, way, forceable=not verdict.final, last_resort=overwrite)


def unforceable(patch_id: str, part: Part, needs_port: bool = False) -> Problem:
    path = part.paths[0]
    cause = f"{path} has changed too much to tell where the patch's place is."
    way = port_hint(patch_id) if needs_port else Hint("Put the original file back", "restore", (path,))
    return Problem(patch_id, "cannot be forced", (cause,), way)


# The order in which patches went on, and reapplying them in another as one write.


def as_applied(survey: Survey, ids: Collection[str]) -> list[str]:
    """These patches in the order in which they went on, by the history or else by the files."""
    below: dict[str, list[str]] = {}
    for order in _orders_in_files(survey, ids):
        for lower, upper in zip(order, order[1:]):
            below.setdefault(upper, []).append(lower)

    def applied_at(patch_id: str) -> tuple[int, int, str]:
        text = survey.texts(patch_id)[0]
        return text.written_at, text.position, patch_id

    ordered = bottom_first(
        sorted(ids, key=applied_at), lambda key: [*survey.rests_on(key), *below.get(key, ())]
    )
    return [patch_id for patch_id in ordered if patch_id in ids]


def out_of_order(survey: Survey, ids: Sequence[str]) -> list[str]:
    """Those of `ids` that are in a file which got them in another order, and all that lie on those."""
    rank = {patch_id: number for number, patch_id in enumerate(ids)}
    orders = _orders_in_files(survey, rank)
    moved = {key for order in orders if order != sorted(order, key=rank.__getitem__) for key in order}
    # To move a patch in one file moves it in its other files too.
    while moved:
        beside = {key for order in orders if not moved.isdisjoint(order) for key in order}
        above = {key for key in ids if not moved.isdisjoint(survey.rests_on(key))}
        if beside | above <= moved:
            break
        moved |= beside | above
    return [patch_id for patch_id in ids if patch_id in moved]


def _orders_in_files(survey: Survey, ids: Collection[str]) -> list[list[str]]:
    stacks = dict.fromkeys(
        stack
        for patch_id in ids
        if survey.status(patch_id).is_on
        for _, stack in survey.stacks.of(survey.on_disk(patch_id).key)
    )
    return [[key for key in map(id_of, stack.layers.by_key) if key in ids] for stack in stacks]


def as_one_plan(survey: Survey, cleared: Plan, plan: Plan, staying: list[str]) -> Plan:
    """Joins `cleared`, which reverts patches, and `plan`, which starts from its result, into one plan.

    Those in `staying` are reverted and reapplied, which is not reported.
    """
    before, after = survey.snapshot, plan.after.snapshot
    bits = {bit.path: bit for bit in (*cleared.bits, *plan.bits) if after.files[bit.path] is not None}
    changes = [
        Change(path, before.files[path], after.files[path])
        for path in sorted({change.path for change in (*cleared.changes, *plan.changes)})
        if before.files[path] != after.files[path] or path in bits
    ]
    kept = [
        patch_id
        for patch_id in staying
        if survey.on_disk(patch_id).journaled and not survey.status(patch_id).outdated
    ]
    return plan._replace(
        applied=tuple(patch_id for patch_id in plan.applied if patch_id not in kept),
        reverted=tuple(patch_id for patch_id in cleared.reverted if patch_id not in staying),
        changes=tuple(changes),
        records={
            **{patch_id: None for patch_id in cleared.records if patch_id not in plan.records},
            **plan.records,
        },
        notes=(*cleared.notes, *plan.notes),
        bits=tuple(bits.values()),
    )
