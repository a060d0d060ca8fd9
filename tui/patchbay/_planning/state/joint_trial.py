"""Tries a set of patches together, since one may fit only on top of another that it does not name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from patchbay._planning.state.bound_patch import earlier_key
from patchbay._planning.state.layers import Layers
from patchbay._planning.state.part import Part, id_of
from patchbay._planning.state.placing import PlacedPart, is_undone, place
from patchbay._planning.state.stack import Stack
from patchbay._planning.state.status import State
from patchbay._planning.state.verdicts import Judge

_ROUNDS_FOR_STATUS = 4


def try_together(judge: Judge, ids: Sequence[str], rounds: int | None = None) -> dict[str, tuple[str, ...]]:
    """Those of `ids` that would go on, in a working order, each with the ones that it would lie on."""
    alone = [each for each in ids if judge.verdict(each).state is State.PRISTINE]
    hopeful = [each for each in ids if _may_fit_on_others(judge, each)]
    # One that shipped goes on again only if a patch before it in the series takes it out.
    shipped = {each for each in ids if judge.verdict(each).state is State.UPSTREAM}
    hopeful += shipped
    sharing = Counter(stack for each in alone + hopeful for _, stack in judge.stacks.of(each))
    # Only these files are really patched, in memory, which spares most trials the loading of LibCST.
    layers = {
        stack: stack.layers for each in hopeful for _, stack in judge.stacks.of(each) if sharing[stack] > 1
    }
    fitting: dict[str, tuple[str, ...]] = {}
    candidates = {*alone, *hopeful}
    waiting = [each for each in ids if each in candidates]
    for _ in range(rounds or len(waiting)):
        for patch_id in waiting:
            if (lower := _put_on(judge, patch_id, layers, fitting)) is not None:
                fitting[patch_id] = lower
        left = [each for each in waiting if each not in fitting and each not in shipped]
        if len(left) == len(waiting):
            break
        waiting = left[::-1]  # A series whose ids sort backwards then takes two rounds.
    return {**fitting, **{each: () for each in alone if each not in fitting}}


def undeclared_stacks(judge: Judge) -> dict[str, tuple[str, ...]]:
    """Maps each unapplied diff that would go on to the other diffs that it must lie directly on, if any."""
    by_key = judge.subjects.by_key
    diffs = [
        key
        for key, each in by_key.items()
        if key == each.patch.id and all(edit.hunks or edit.creates for edit in each.edits)
    ]
    known: dict[Stack, set[bytes]] = {}

    def has_its_lines(part: Part, stack: Stack) -> bool:
        """Whether each line that the part expects is in the file, or added by a patch. A quick filter."""
        if stack not in known:
            hunks = (hunk for each in stack.parts.values() for step in each.steps for hunk in step.edit.hunks)
            known[stack] = {
                line for hunk in hunks for line in set(hunk.new.splitlines()) - set(hunk.old.splitlines())
            }
            known[stack].update(
                line for content in stack.top.values() for line in (content or b"").splitlines()
            )
        return all(
            known[stack].issuperset(hunk.old.splitlines()) for step in part.steps for hunk in step.edit.hunks
        )

    ids = [
        key
        for key in diffs
        if judge.verdict(key).state is State.PRISTINE
        or (judge.verdict(key).needs_port and all(has_its_lines(*each) for each in judge.stacks.of(key)))
    ]
    return try_together(judge, ids, _ROUNDS_FOR_STATUS)


def _may_fit_on_others(judge: Judge, patch_id: str) -> bool:
    verdict = judge.verdict(patch_id)
    is_open = verdict.state is State.DRIFTED or (verdict.state is State.INAPPLICABLE and verdict.findings)
    return bool(is_open) and not verdict.final


def _put_on(
    judge: Judge, patch_id: str, layers: dict[Stack, Layers], fitting: dict[str, tuple[str, ...]]
) -> tuple[str, ...] | None:
    for need in judge.subjects.needs_of(patch_id):
        if need not in fitting and judge.verdict(need).state not in (
            State.PRISTINE,
            State.PATCHED,
            State.UPSTREAM,
        ):
            return None
    changed, lower = {}, []
    for part, stack in judge.stacks.of(patch_id):
        if part in stack.present:
            continue
        if part in stack.upstream and not (stack in layers and is_undone(layers[stack], part)):
            continue
        below = layers[stack] if stack in layers else judge.beneath(patch_id, stack)
        if (earlier := earlier_key(patch_id)) in below.by_key and not below.resting_on(earlier):
            below = below.only(below.everything - {earlier})  # What an upgrade left of it will be replaced.
        placed = place(below, part, trial=stack not in layers)
        if part in stack.unsure or not isinstance(placed, PlacedPart):
            return None
        if stack in layers:
            changed[stack] = placed.layers
            lower += sorted(map(id_of, placed.layers.by_key[part.key].rests_on))
    if not changed and judge.verdict(patch_id).state is State.UPSTREAM:
        return None
    layers.update(changed)
    return tuple(each for each in dict.fromkeys(lower) if each in fitting)
