"""Records the lines that each patch changes in a file, and checks those records against the disk."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from itertools import pairwise, repeat
from operator import itemgetter

from patchbay._catalog.journal_record import Placement
from patchbay._planning.state.layers import UNEXPLAINED, Layers, cuts_between
from patchbay._planning.state.part import Part, id_of
from patchbay._target.core.digests import digest
from patchbay._target.core.hunks import Cut
from patchbay._target.core.weave import (
    GONE,
    GROUND,
    Key,
    KeyRange,
    VisibleLines,
    Weave,
    WovenLine,
    ground_lines,
    joined,
    key_at,
    numbered_lines,
)


class Replay:
    """The recorded layers of one file. `parts` come newest first."""

    def __init__(self, parts: Iterable[Part]) -> None:
        placed = [(part, part.placement) for part in parts if part.placement]
        self.placements: dict[str, Placement] = {}
        self.ground, self._size = placed[0][1][:2] if placed else ("", 0)
        added: set[Key] = set()
        removed: set[Key] = set()
        for part, placement in placed:
            adds, removes = ({key for key, _ in lines} for lines in (placement.added, placement.removed))
            # Where two records claim a line, the older patch had been undone by other means.
            is_current = placement.ground == self.ground and placement.order >= placed[0][1].since
            if is_current and added.isdisjoint(adds) and removed.isdisjoint(removes):
                self.placements[part.key] = placement
                added |= adds
                removed |= removes

    def exactly(self, content: bytes | None) -> Weave | None:
        """Returns the file's weave if it is exactly the ground plus the recorded layers; else None.

        The ground is worked out from the file itself, and checked by its digest.
        """
        texts = numbered_lines(content)
        if self._size > len(texts) + sum(len(each.removed) for each in self.placements.values()):
            return None
        lines = self._woven(repeat(b"", self._size)).lines
        shown = [index for index, line in enumerate(lines) if line[3] is None and line[2] != GONE]
        if len(shown) != len(texts):
            return None
        for index, text in zip(shown, texts, strict=True):
            key, recorded, added_by, _ = lines[index]
            if added_by == GROUND:
                lines[index] = (key, text, GROUND, None)
            elif text != recorded:
                return None
        ground = joined([line for line in lines if len(line[0]) == 1])
        return Weave(lines) if digest(ground) == self.ground else None

    def expected(self, stored: Mapping[str, bytes]) -> Weave | None:
        """The file as the journal left it, if the store has its ground."""
        return self._woven(numbered_lines(stored[self.ground])) if self.ground in stored else None

    def surviving(
        self, weave: Weave, content: bytes | None, broken: Collection[str] = ()
    ) -> tuple[Weave, list[str]]:
        """Updates the `expected` weave to match `content`.

        Returns it, and the layers that are still intact.
        """
        weave, intact = weave.without(broken), set(self.placements).difference(broken)
        context_checked = False
        while True:
            view = weave.view({GROUND, *intact})
            cuts = cuts_between(joined(view), content)
            damaged = intact & {name for cut in cuts for name in _hit_by(cut, view, weave)}
            if not damaged and not context_checked:
                context_checked = True
                damaged = {name for name in intact if _cuts_into(cuts, view, self.placements[name].ranges)}
            if not damaged:
                return weave.absorbed(view, cuts), list(intact)
            weave, intact = weave.without(damaged), intact - damaged

    def _woven(self, ground: Iterable[bytes]) -> Weave:
        recorded: dict[Key, WovenLine] = {}
        for name, placement in self.placements.items():
            recorded.update((key, (key, text, name, None)) for key, text in placement.added)
        for name, placement in self.placements.items():
            for key, text in placement.removed:
                recorded[key] = (key, text, recorded[key][2] if key in recorded else GROUND, name)
        lines = ground_lines(ground)
        numbers = range(len(lines))
        for placement in self.placements.values():
            for key, text in placement.follows:
                if not (len(key) == 1 and key[0] in numbers):
                    recorded.setdefault(key, (key, text, GONE, None))
        for key, line in recorded.items():
            if len(key) == 1 and key[0] in numbers:
                lines[key[0]] = line
            else:
                lines.append(line)
        return Weave(sorted(lines, key=itemgetter(0)))


def ready_to_record(layers: Layers, path: str) -> Layers:
    """Renumbers the file's line keys from its present text, unless the journal records a patch in it."""
    weave = layers.weaves[path]
    if weave.is_plain or _recorded(layers, path):
        return layers
    return layers._replace(weaves={**layers.weaves, path: weave.renumbered(weave.view(layers.everything))})


def placement_of(
    key: str, path: str, below: Layers, layers: Layers, ranges: list[KeyRange], order: int
) -> Placement:
    """Builds the journal's record of the layer `key`, which `layers` has and `below` lacks.

    `below` must have been through `ready_to_record`.
    """
    if recorded := _recorded(below, path):
        ground, size, since = recorded[0].ground, recorded[0].size, min(each.order for each in recorded)
    else:
        view = below.weaves[path].view(below.everything)
        ground, size, since = digest(joined(view)), len(view), order
    own = [line for line in layers.weaves[path].lines if line[2] == key or line[3] == key]
    added = [line[:2] for line in own if line[2] == key]
    others = below.everything
    removed = [line[:2] for line in own if line[2] in others]
    pairs = pairwise(layers.weaves[path].lines)
    follows = [above[:2] for above, line in pairs if line[2] == key and above[3] not in (None, key)]
    rests_on = sorted(map(id_of, layers.by_key[key].rests_on - {UNEXPLAINED}))
    return Placement(ground, size, order, since, added, removed, follows, ranges, rests_on)


def _recorded(layers: Layers, path: str) -> list[Placement]:
    return [
        each.part.placement
        for each in layers.by_key.values()
        if each.recorded and each.part.placement and each.part.paths == [path]
    ]


def _hit_by(cut: Cut, view: VisibleLines, weave: Weave) -> set[str | None]:
    """The layers whose own lines this edit changes, splits, or puts back."""
    start, end, texts = cut
    hit: set[str | None] = set(weave.built_on(view, [cut]))
    around = weave.between((view[start - 1][0] if start else (), key_at(view, end)))
    for key, text, _, removed_by in around:
        if text in texts or (start < end and view[start][0] < key < view[end - 1][0]):
            hit.add(removed_by)
    return hit


def _cuts_into(cuts: list[Cut], view: VisibleLines, ranges: list[KeyRange]) -> bool:
    def touches(cut: Cut, low: Key, high: Key) -> bool:
        if cut.start < cut.end:
            return view[cut.start][0] < high and low <= view[cut.end - 1][0]
        return cut.start > 0 and low <= view[cut.start - 1][0] and key_at(view, cut.start) < high

    return any(touches(cut, *keys) for keys in ranges for cut in cuts)
