"""A file as layers of lines: the ground, edits that nothing explains, and one layer for each patch.

The ground is the lowest layer: the original file if that is known, else the file with the known patches off.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence

from patchbay._edits.edit import Files
from patchbay._planning.state.part import Part, id_of
from patchbay._target.core.hunks import Cut, Match, Site
from patchbay._target.core.named_tuple import NamedTuple
from patchbay._target.core.weave import GROUND, Weave, numbered_lines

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
    from patchbay._diffs.differ import edited_regions

    lines = numbered_lines(after)
    if before == after:
        return []
    if before is None or after is None:
        return [Cut(0, len(numbered_lines(before)), lines)]
    return [Cut(i + 1, j + 1, lines[k + 1 : m + 1]) for i, j, k, m in edited_regions(before, after)]


def sites_between(
    before: bytes | None, after: bytes | None, match: Match | None = None, made: bool = True
) -> list[Site]:
    """Returns the places where `after` differs from `before`.

    Among equal lines a diff could pick the wrong one, so the hunks in `match` are tried first.
    """
    if match and before is not None:
        sites, lines = match.sites(made), numbered_lines(before)
        for start, end, new in reversed(cuts_of(sites)):
            lines[start:end] = new
        if lines == numbered_lines(after):
            return sites
    return [Site(cut.start, cut.end, [cut]) for cut in cuts_between(before, after)]


def cuts_of(sites: Sequence[Site]) -> list[Cut]:
    return [cut for site in sites for cut in site.cuts]
