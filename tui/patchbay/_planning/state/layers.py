"""A file as layers of lines: the ground, edits that nothing explains, and one layer for each patch.

The ground is the lowest layer: the original file if that is known, else the file with the known patches off.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import repeat
from operator import itemgetter
from typing import NamedTuple

from patchbay._catalog.journal_record import Placement
from patchbay._edits.edit import Files
from patchbay._planning.state.part import Part, id_of
from patchbay._target.core.hunks import Cut, Site
from patchbay._target.core.install import digest
from patchbay._target.core.line_diff import edited_regions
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

UNEXPLAINED = "@unexplained"  # a layer only where the original is known; otherwise part of the ground


class Layer(NamedTuple):
    part: Part
    rests_on: frozenset[str]  # the keys of the layers that must stay while this one does
    recorded: bool = False  # the journal has its lines, so no search is needed to find it


class Layers(NamedTuple):
    """The layers of one stack: a file, or the few files that renames join."""

    weaves: Mapping[str, Weave]  # by path
    by_key: Mapping[str, Layer]  # lowest first
    shipped: bool = False  # the ground is what shipped
    doubtful: bool = False  # the ground is known not to be, so its line numbers cannot be trusted
    parts: Sequence[Part] = ()  # of every known patch of these files, applied or not

    @classmethod
    def of(cls, ground: Files, shipped: bool = False) -> Layers:
        return cls({path: Weave.of(content) for path, content in ground.items()}, {}, shipped)

    @property
    def everything(self) -> set[str]:
        return {GROUND, UNEXPLAINED, *self.by_key}

    def files(self, names: Collection[str]) -> Files:
        return {path: weave.text(names) for path, weave in self.weaves.items()}

    def top(self) -> Files:
        return self.files(self.everything)

    def keys_of(self, ids: Collection[str]) -> set[str]:
        return {key for key in self.by_key if id_of(key) in ids} if ids else set()

    def down_from(self, names: Iterable[str]) -> set[str]:
        """These layers, all that they rest on, and the ground."""
        found, todo = {GROUND}, list(names)
        while todo:
            name = todo.pop()
            if name not in found:
                found.add(name)
                todo += self.by_key[name].rests_on if name in self.by_key else ()
        return found

    def resting_on(self, name: str) -> list[str]:
        """The layers that rest on this one, directly or not, highest first."""
        found = {name}
        for key, layer in self.by_key.items():
            if not found.isdisjoint(layer.rests_on):
                found.add(key)
        return [key for key in reversed(list(self.by_key)) if key in found and key != name]

    def written_for(self, part: Part) -> set[str]:
        """The layers of the text that a part was written for: the ground, and the patches that it needs."""
        return self.down_from(self.keys_of(part.needs))

    def only(self, names: Collection[str]) -> Layers:
        """Returns a copy with only the named layers.

        `names` must include the ground, and all that they rest on.
        """
        weaves = {path: weave.only(names) for path, weave in self.weaves.items()}
        return self._replace(weaves=weaves, by_key={k: v for k, v in self.by_key.items() if k in names})


def cuts_between(before: bytes | None, after: bytes | None) -> list[Cut]:
    lines = numbered_lines(after)
    if before == after:
        return []
    if before is None or after is None:
        return [Cut(0, len(numbered_lines(before)), lines)]
    return [Cut(i + 1, j + 1, lines[k + 1 : m + 1]) for i, j, k, m in edited_regions(before, after)]


def sites_between(before: bytes | None, after: bytes | None, sites: list[Site] | None = None) -> list[Site]:
    """Returns the places where `after` differs from `before`.

    Among equal lines a diff could pick the wrong one, so a patch's own `sites` are tried first.
    """
    if sites is not None and before is not None:
        lines = numbered_lines(before)
        for start, end, new in reversed(cuts_of(sites)):
            lines[start:end] = new
        if lines == numbered_lines(after):
            return sites
    return [Site(cut.start, cut.end, [cut]) for cut in cuts_between(before, after)]


def cuts_of(sites: Sequence[Site]) -> list[Cut]:
    return [cut for site in sites for cut in site.cuts]


# Records the lines that each patch changes in a file, and checks those records against the disk.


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
        if self._size > len(texts) + sum(len(placement.removed) for placement in self.placements.values()):
            return None
        lines = self._woven(repeat(b"", self._size)).lines
        shown = [index for index, line in enumerate(lines) if line[3] is None and line[2] != GONE]
        if len(shown) != len(texts):
            return None
        for index, text in zip(shown, texts):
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
            damaged = intact & {name for cut in cuts for name in hit_by(cut, view, weave)}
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
        ground, size = recorded[0].ground, recorded[0].size
        since = min(placement.order for placement in recorded)
    else:
        view = below.weaves[path].view(below.everything)
        ground, size, since = digest(joined(view)), len(view), order
    own = [line for line in layers.weaves[path].lines if line[2] == key or line[3] == key]
    added = [line[:2] for line in own if line[2] == key]
    others = below.everything
    removed = [line[:2] for line in own if line[2] in others]
    woven = layers.weaves[path].lines
    pairs = zip(woven, woven[1:])
    follows = [above[:2] for above, line in pairs if line[2] == key and above[3] not in (None, key)]
    rests_on = sorted(map(id_of, layers.by_key[key].rests_on - {UNEXPLAINED}))
    return Placement(ground, size, order, since, added, removed, follows, ranges, rests_on)


def _recorded(layers: Layers, path: str) -> list[Placement]:
    return [
        layer.part.placement
        for layer in layers.by_key.values()
        if layer.recorded and layer.part.placement and layer.part.paths == [path]
    ]


def hit_by(cut: Cut, view: VisibleLines, weave: Weave) -> set[str | None]:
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
