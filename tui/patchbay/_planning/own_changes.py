"""Separates an operator's own change from the patches in the same file, so that it can become a patch."""

from __future__ import annotations

from collections.abc import Sequence

from patchbay._planning.state.layers import UNEXPLAINED, Layers, cuts_between
from patchbay._planning.state.owners import layers_of
from patchbay._planning.state.part import Part, id_of
from patchbay._planning.state.placing import Blocked, PlacedPart, place
from patchbay._planning.state.status import State
from patchbay._planning.state.survey import Survey
from patchbay._target.core.named_tuple import NamedTuple
from patchbay._target.core.requests import Change
from patchbay._target.core.weave import joined

_OWN = "@own"


class OwnChange(NamedTuple):
    change: Change  # from the file with only `needs` on
    needs: list[str]


def hand_edits(survey: Survey, path: str, on_disturbed: bool = False) -> OwnChange:
    """Returns the edits to a file that no fully applied patch explains, and the patches that they need.

    The survey must know the original; see `Reading.including`. With `on_disturbed`, they also need each patch
    of which only the context was edited. The same holds if the journal lacks the lines of one of those, as
    after a capture, since they must then be found by their text.
    """
    stack = survey.stacks.at(path)
    layers = layers_of(survey, path, survey.subjects.stored.get(survey.snapshot.shipped.get(path, "")))
    parts = list(stack.parts.values()) if stack else []
    edited = [part for part in parts if _was_edited(survey, part)]
    whole = {part.key for part in parts if survey.verdict(part.key).state is State.PATCHED}
    # Half of a patch is the operator's own work, as when they have carried it to this release by hand.
    own = {UNEXPLAINED, *layers.by_key} - whole - {part.key for part in edited}
    beside = {key for key in layers.by_key if own.isdisjoint(layers.down_from([key]))}
    names = layers.down_from(beside)
    clean = layers.only(names)
    order = survey.in_order(part.id for part in edited)
    for part in sorted(edited, key=lambda part: order.index(part.id)):
        if part.key not in clean.by_key and isinstance(placed := place(clean, part), PlacedPart):
            clean = placed.layers
    on_disturbed = on_disturbed or not all(part.placement for part in edited)
    under = [part.key for part in edited if on_disturbed and part.key in clean.by_key]
    return _apart(clean, path, layers.weaves[path].text(names | layers.down_from(own)), under)


def change_on_top(survey: Survey, change: Change) -> OwnChange:
    """Rebases a change to the file as it is now onto only the patches that it needs."""
    stack = survey.stacks.at(change.path)
    if stack is None or stack.top[change.path] != change.before:
        return OwnChange(change, [])
    return _apart(stack.layers, change.path, change.after)


def _was_edited(survey: Survey, part: Part) -> bool:
    """Whether we applied the patch, and someone then changed its lines without taking it off."""
    if not part.journaled or survey.verdict(part.key).state is not State.DRIFTED:
        return False
    absent = [
        (each, stack)
        for each, stack in survey.stacks.of(part.key)
        if each not in stack.present | stack.upstream
    ]
    downloads = any(step.edit.download for each, _ in absent for step in each.steps)
    return not downloads and all(isinstance(stack.trial(each), Blocked) for each, stack in absent)


def _apart(layers: Layers, path: str, wanted: bytes | None, under: Sequence[str] = ()) -> OwnChange:
    weave = layers.weaves[path]
    top = weave.view(layers.everything)
    cuts = cuts_between(joined(top), wanted)
    changed = weave.written(top, cuts, _OWN)
    needed = layers.down_from([*weave.built_on(top, cuts), *under] if cuts else ()) | {UNEXPLAINED}
    while True:
        view, after = weave.view(needed), changed.text(needed | {_OWN})
        # Lines that go into the same gap as a patch's have a fixed order only if one names the other.
        rivals = weave.rivals(view, cuts_between(joined(view), after), needed)
        if not rivals:
            needs = [id_of(key) for key in layers.by_key if key in needed]
            return OwnChange(Change(path, joined(view), after), needs)
        needed |= layers.down_from(rivals) | rivals
