"""Who wrote each line of a file, and an operator's own change set apart from the patches around it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from enum import Enum
from typing import NamedTuple

from patchbay._planning.state.layers import UNEXPLAINED, Layers, cuts_between, hit_by
from patchbay._planning.state.part import Part, id_of
from patchbay._planning.state.placing import Blocked, with_part
from patchbay._planning.state.status import State
from patchbay._planning.state.survey import Survey
from patchbay._target.core.install import NOT_SHIPPED, digest
from patchbay._target.core.requests import Change
from patchbay._target.core.weave import GROUND, joined


class Origin(Enum):
    SHIPPED = "shipped"
    PATCH = "patch"
    UNEXPLAINED = "unexplained"  # it did not ship, and no known patch wrote it
    UNSURE = "unsure"  # shipped or unexplained; only the original file could tell


class LineOwner(NamedTuple):
    origin: Origin
    patch: str | None = None  # the id, for Origin.PATCH


class Removal(NamedTuple):
    """Lines that were deleted or replaced."""

    by: LineOwner  # a patch, or an unexplained edit
    line: int  # the line of today's file that they stood above, counted from 1
    text: tuple[bytes, ...]


class FileOwners(NamedTuple):
    lines: tuple[LineOwner, ...]  # one for each of `lines_of(content)`
    removed: tuple[Removal, ...]
    unpatched: bytes | None  # the file with every patch reverted; None if there would be no file

    def at(self, line: int) -> LineOwner:
        """Counted from 1. A line that the file does not have is unsure."""
        return self.lines[line - 1] if 1 <= line <= len(self.lines) else LineOwner(Origin.UNSURE)


def owners_of(survey: Survey, path: str, original: bytes | None = None) -> FileOwners:
    """Returns who wrote each line of a file, and which lines were removed.

    `path` must be in the survey's snapshot; `Reading.including` adds it. `original` is the file as it
    shipped. It is needed only where some lines would be unsure without it, and is ignored unless it has the
    checksum from install time.
    """
    layers = layers_of(survey, path, original)
    everything = layers.everything

    def owner(name: str) -> LineOwner:
        if name == GROUND:
            return LineOwner(Origin.SHIPPED if layers.shipped else Origin.UNSURE)
        return LineOwner(Origin.UNEXPLAINED) if name == UNEXPLAINED else LineOwner(Origin.PATCH, id_of(name))

    lines: list[LineOwner] = []
    removed: dict[tuple[int, str], list[bytes]] = {}
    for _, text, added_by, removed_by in layers.weaves[path].lines:
        if not text or added_by not in everything:
            continue
        if removed_by is None:
            lines.append(owner(added_by))
        else:
            removed.setdefault((len(lines) + 1, removed_by), []).append(text)
    removals = (Removal(owner(name), line, tuple(texts)) for (line, name), texts in removed.items())
    return FileOwners(tuple(lines), tuple(removals), layers.weaves[path].text({GROUND, UNEXPLAINED}))


def layers_of(survey: Survey, path: str, original: bytes | None = None) -> Layers:
    """The layers of any file in the snapshot, whether or not a patch edits it."""
    stack, shipped = survey.stacks.at(path), survey.snapshot.shipped.get(path)
    is_original = shipped == digest(original)
    if stack:
        if stack.layers.shipped or original is None or not is_original:
            return stack.layers
        return stack.reread(stack.top, stack.parts.values(), {digest(original): original})
    content = survey.snapshot.files[path]
    layers = Layers.of({path: content}, shipped == digest(content))
    if layers.shipped or not (is_original or shipped == NOT_SHIPPED):
        return layers
    weave = layers.weaves[path]
    cuts = cuts_between(content, original if is_original else None)
    return Layers({path: weave.underlaid(weave.view({GROUND}), cuts, UNEXPLAINED)}, {}, shipped=True)


# Separates an operator's own change from the patches in the same file, so that it can become a patch.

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
    if edited:  # Their lines read as unexplained, so the patches on top of them are placed afresh too.
        clean = _replayed(
            survey, layers, [*edited, *(part for part in parts if part.key in whole & layers.by_key.keys())]
        )
        names = layers.down_from(clean.by_key.keys() & layers.by_key.keys())
    on_disturbed = on_disturbed or not all(part.placement for part in edited)
    under = [part.key for part in edited if on_disturbed and part.key in clean.by_key]
    return _apart(clean, path, layers.weaves[path].text(names | layers.down_from(own)), under)


def _replayed(survey: Survey, layers: Layers, parts: list[Part]) -> Layers:
    """The original file with these parts on, in their order of applying, less any that do not fit."""
    order = survey.in_order(part.id for part in parts)
    replayed = layers.only({GROUND})
    for part in sorted(parts, key=lambda part: order.index(part.id)):
        if part.key not in replayed.by_key:
            replayed = with_part(replayed, part, guess=True)
    return replayed


def without_bystanders(survey: Survey, path: str, staying: Collection[str]) -> tuple[bytes | None, set[str]]:
    """Returns an edited file without the patches of which only the context was edited, and their ids.

    Intact patches are taken out too. Those in `staying` are not. The survey must know the original.
    """
    stack = survey.stacks.at(path)
    if stack is None:
        return survey.snapshot.files[path], set()
    leaving = [part for part in stack.present if part.id not in staying]
    content = stack.without(leaving)[0][path]
    edited = {
        part.id: part
        for part in stack.parts.values()
        if part not in stack.present and _was_edited(survey, part)
    }
    if not stack.layers.shipped or edited.keys() <= set(staying):
        return content, set()
    intact = [part for part in stack.present if part.id in staying]
    layers = _replayed(survey, stack.layers, [*intact, *edited.values()])
    weave = layers.weaves[path]
    top = weave.view(layers.everything)
    cuts = cuts_between(joined(top), content)
    touched = {name for cut in cuts for name in hit_by(cut, top, weave) if name}
    kept = layers.down_from([*layers.keys_of(staying), *touched]) | {UNEXPLAINED}
    return weave.written(top, cuts, _OWN).text(kept | {_OWN}), set(map(id_of, layers.by_key.keys() - kept))


def change_on_top(survey: Survey, change: Change) -> OwnChange:
    """Rebases a change to the file as it is now onto only the patches that it needs."""
    stack = survey.stacks.at(change.path)
    if stack is None or stack.top[change.path] != change.before:
        return OwnChange(change, [])
    return _apart(stack.layers, change.path, change.after)


def _was_edited(survey: Survey, part: Part) -> bool:
    """Whether we applied the patch, and someone then changed its lines without reverting it."""
    if not part.journaled or survey.verdict(part.key).state is not State.DRIFTED:
        return False
    absent = [
        (piece, stack)
        for piece, stack in survey.stacks.of(part.key)
        if piece not in stack.present | stack.upstream
    ]
    return all(not piece.downloads and isinstance(stack.trial(piece), Blocked) for piece, stack in absent)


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
