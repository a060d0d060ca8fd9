"""Reads one file by peeling: reverse in memory whatever reverses, and repeat."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import combinations
from typing import NamedTuple

from patchbay._edits.edit import Files
from patchbay._planning.state.part import Part
from patchbay._target.core.install import digest

# The search for another order or subset is exponential; the first attempt is right unless patches overlap
# or one of them shipped. Past this many further reversals, the best reading so far stands.
SEARCH_BUDGET = 1500


class _Strategy(NamedTuple):
    last: tuple[Part, ...] = ()  # peeled only when nothing else comes off
    kept: tuple[Part, ...] = ()  # taken to have shipped
    respelled: tuple[Part, int] | None = None


class _Peeling(NamedTuple):
    layers: dict[Part, int]  # outermost first, each with the spelling that it was reversed to
    base: Files
    shipped: bool


class Stack:
    """`parts` come in the order in which they most likely come off."""

    def __init__(self, top: Files, shipped: Mapping[str, str], parts: list[Part]) -> None:
        self.top = top
        self._shipped = shipped
        self._budget = SEARCH_BUDGET
        self._top_reversals = {part: part.reversals(top) for part in parts}
        visible = [part for part in parts if self._top_reversals[part]]
        # A part that fits as things stand is not applied, even if peeling its opposite would uncover it.
        hidden = [
            part
            for part in parts
            if visible and not self._top_reversals[part] and (part.journaled or not part.fits(top))
        ]
        wanted = {*visible, *hidden}
        self._candidates = [part for part in parts if part in wanted and not self.taken_names(part)]
        self._fitting = [part for part in parts if part not in wanted and not self.taken_names(part)]
        self._layers, self.base, self.reaches_shipped = self._search()
        as_shipped = {
            part
            for part in wanted
            if self.reaches_shipped and part not in self._layers and self._reversals(part, self.base)
        }
        self.present = {*self._layers, *(part for part in self._candidates if self._top_reversals[part])}
        self.present -= as_shipped
        self.by_chance = {part for part in as_shipped if part.is_chance(self.base)}
        self.upstream = as_shipped - self.by_chance

    def taken_names(self, part: Part) -> list[str]:
        """Files that the part would add, and that the release itself ships."""
        return [path for path in part.created if self._shipped.get(path)]

    def history(self) -> list[tuple[Part, Files]]:
        """Each part that is on, innermost first, with the files once it is."""
        steps, files = [], self.top
        for part, spelling in self._layers.items():
            steps.append((part, files))
            files = self._reversals(part, files)[spelling]
        return steps[::-1]

    def covering(self, part: Part) -> list[Part]:
        """What has to come off before this present part can."""
        return (
            [] if self._top_reversals[part] else self._in_the_way(lambda files: bool(part.reversals(files)))
        )

    def colliding(self, part: Part) -> list[Part]:
        """What has to come off before this part fits; empty if that would not help."""
        return self._in_the_way(part.fits) if self._layers else []

    def without(self, parts: Collection[Part]) -> tuple[Files, list[Part]]:
        """The top with these parts reversed, and those of them that would not reverse."""
        files = self.top
        stuck = []
        in_order = [part for part in self._layers if part in parts]
        for part in in_order + [part for part in parts if part not in self._layers]:
            if options := self._reversals(part, files):
                files = options[min(self._layers.get(part, 0), len(options) - 1)]
            elif not (self._top_reversals[part] and part.fits(files)):  # else its twin took it along
                stuck.append(part)
        return files, stuck

    def _in_the_way(self, is_free: Callable[[Files], bool]) -> list[Part]:
        files = self.top
        needed: list[Part] = []
        for layer, spelling in self._layers.items():
            files = self._reversals(layer, files)[spelling]
            needed.append(layer)
            if is_free(files):
                break
        else:
            return []

        def suffices(parts: list[Part]) -> bool:
            result, stuck = self.without(parts)
            return not stuck and is_free(result)

        if suffices(needed[-1:]):
            return needed[-1:]
        for layer in needed[-2::-1]:
            fewer = [part for part in needed if part is not layer]
            needed = fewer if suffices(fewer) else needed
        return needed

    def _search(self) -> _Peeling:
        strategy = _Strategy()
        best = self._peel(strategy)
        self._budget = SEARCH_BUDGET
        while not best.shipped and (better := self._reordered(best, strategy)):
            best, strategy = better
        if not best.shipped and all(path in self._shipped for path in self.top):
            for variation in self._variations(best, strategy):
                if self._budget <= 0:
                    break
                if (attempt := self._peel(variation)).shipped:
                    return attempt
        return best

    def _reordered(self, best: _Peeling, strategy: _Strategy) -> tuple[_Peeling, _Strategy] | None:
        """A part that is stuck may have needed, as its context, a layer that came off too early."""
        if len(self._candidates) < 2 or all(p in best.layers or p.fits(best.base) for p in self._candidates):
            return None
        for layer in best.layers:
            if layer not in strategy.last and self._budget > 0:
                later = _Strategy(last=(*strategy.last, layer))
                attempt = self._peel(later)
                if attempt.shipped or len(attempt.layers) > len(best.layers):
                    return attempt, later
        return None

    def _variations(self, best: _Peeling, strategy: _Strategy) -> Iterator[_Strategy]:
        if best.layers and self._fitting:
            # A layer may have moved a patch's lines, so that its hunk now points at a twin of its place.
            yield strategy._replace(last=(*strategy.last, *self._fitting))
        if len(self._candidates) < 2:
            return
        for part in best.layers:
            for spelling in range(1, len(self._top_reversals[part])):
                yield strategy._replace(respelled=(part, spelling))
        there = [part for part in self._candidates if part in best.layers or self._top_reversals[part]]
        doubtful = [part for part in there if not part.journaled]
        count = len(doubtful)
        for size in sorted(range(1, count + 1), key=lambda size: min(size, count - size)):
            for kept in combinations(doubtful, size):
                yield strategy._replace(kept=kept)

    def _peel(self, strategy: _Strategy) -> _Peeling:
        layers: dict[Part, int] = {}
        files = self.top
        shipped = self._is_shipped(files)
        early = [part for part in self._candidates if part not in strategy.kept + strategy.last]
        late = [part for part in strategy.last if part not in strategy.kept]
        while not shipped:
            count = len(layers)
            for part in early + late:
                if part in layers:
                    continue
                if shipped or (part in late and len(layers) > count):
                    break
                self._budget -= 1
                if options := self._reversals(part, files):
                    exact = next((n for n, option in enumerate(options) if self._is_shipped(option)), None)
                    asked = (
                        strategy.respelled[1] if strategy.respelled and strategy.respelled[0] is part else 0
                    )
                    layers[part] = min(asked, len(options) - 1) if exact is None else exact
                    files, shipped = options[layers[part]], exact is not None
            if len(layers) == count:
                break
        return _Peeling(layers, files, shipped)

    def _reversals(self, part: Part, files: Files) -> list[Files]:
        return self._top_reversals[part] if files is self.top else part.reversals(files)

    def _is_shipped(self, files: Files) -> bool:
        return all(self._shipped.get(path) == digest(content) for path, content in files.items())
