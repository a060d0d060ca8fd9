"""Finds the patches in a file by reversing them in memory, until the file has its checksum."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import combinations, product
from typing import NamedTuple

from patchbay._edits.edit import Files
from patchbay._planning.state.part import Part
from patchbay._target.core.install import digest

# The search for another order or subset is exponential; the first attempt is right unless patches overlap
# or one of them shipped. Past this many further reversals, the best reading so far stands.
SEARCH_BUDGET = 1500


class Peeled(NamedTuple):
    reversed_as: Part  # the part itself, or a variant with less context or fewer hunks
    below: Files
    loosely: bool


class Peeling(NamedTuple):
    layers: dict[Part, Peeled]  # highest first
    base: Files
    shipped: bool


class _Strategy(NamedTuple):
    last: tuple[Part, ...] = ()  # peeled only when nothing else reverts
    kept: tuple[Part, ...] = ()  # taken to have shipped
    respelled: tuple[Part, int] | None = None
    variants: Mapping[Part, Part] = {}  # taken to have shipped in part
    loose: bool = False  # when nothing else reverts, a hunk may lose context


def is_shipped(files: Files, shipped: Mapping[str, str]) -> bool:
    return all(shipped.get(path) == digest(content) for path, content in files.items())


def peel(top: Files, shipped: Mapping[str, str], parts: list[Part]) -> Peeling:
    """Reverses parts in memory, in search of the shipped bytes, and returns those that reverted.

    `parts` come in the likeliest order of reverting.
    """
    if is_shipped(top, shipped):
        return Peeling({}, top, True)
    return _Search(top, shipped, parts).best()


class _Search:
    def __init__(self, top: Files, shipped: Mapping[str, str], parts: list[Part]) -> None:
        self._top = top
        self._shipped = shipped
        self._parts = parts
        self._budget = SEARCH_BUDGET
        self._top_reversals = {part: part.reversals(top) for part in parts}
        any_visible = any(self._top_reversals.values())
        # A part that fits as things stand is not applied, even if peeling its opposite would uncover it.
        wanted = {
            part
            for part in parts
            if self._top_reversals[part] or (any_visible and (part.journaled or not part.fits(top)))
        }
        self._candidates = [part for part in parts if part in wanted]
        self._others = [part for part in parts if part not in wanted]

    def best(self) -> Peeling:
        strategy = _Strategy()
        best = self._peel(strategy)
        self._budget = SEARCH_BUDGET
        while not best.shipped and (better := self._reordered(best, strategy)):
            best, strategy = better
        if not best.shipped and all(path in self._shipped for path in self._top):
            self._budget = SEARCH_BUDGET
            for variation in self._variations(best, strategy):
                if self._budget <= 0:
                    break
                if (attempt := self._peel(variation)).shipped:
                    return attempt
        return best

    def _reordered(self, best: Peeling, strategy: _Strategy) -> tuple[Peeling, _Strategy] | None:
        """Tries again with one layer reverted later.

        Returns the result and its strategy if that is better. A part that is stuck may have needed, as its
        context, a layer reverted too early.
        """
        if len(self._candidates) < 2 or all(p in best.layers or p.fits(best.base) for p in self._candidates):
            return None
        for layer in best.layers:
            if layer not in strategy.last and self._budget > 0:
                later = _Strategy(last=(*strategy.last, layer))
                attempt = self._peel(later)
                if attempt.shipped or len(attempt.layers) > len(best.layers):
                    return attempt, later
        return None

    def _variations(self, best: Peeling, strategy: _Strategy) -> Iterator[_Strategy]:
        """Yields further strategies to try.

        They are guesses, and count only if they reach the shipped bytes.
        """
        # A layer may have moved a patch's lines, so that its hunk now points at similar code elsewhere.
        wider = strategy._replace(last=(*strategy.last, *self._others))
        yield wider
        yield (loose := wider._replace(loose=True))
        for part in best.layers:
            yield loose._replace(last=(*loose.last, part))
            for spelling in range(1, len(self._top_reversals[part])):
                yield strategy._replace(respelled=(part, spelling))
        for part in self._peel(loose).layers:
            yield loose._replace(kept=(part,))
        for part in best.layers:
            for variant in part.partly_shipped():
                yield strategy._replace(variants={part: variant})
        there = [part for part in self._candidates if part in best.layers or self._top_reversals[part]]
        doubtful = [part for part in there if not part.journaled]
        count = len(doubtful)
        for size in sorted(range(2, count + 1), key=lambda size: min(size, count - size)):
            for kept in combinations(doubtful, size):
                yield strategy._replace(kept=kept)
        # The release may have some of each of several patches. A variant with no steps never reverts.
        guesses = {part: [part.with_steps([]), *part.partly_shipped()] for part in doubtful}
        if all(len(guess) == 1 for guess in guesses.values()):
            return
        for size in range(2, count + 1):
            for parts in combinations(doubtful, size):
                for variants in product(*map(guesses.__getitem__, parts)):
                    yield strategy._replace(variants=dict(zip(parts, variants)))

    def _peel(self, strategy: _Strategy) -> Peeling:
        layers: dict[Part, Peeled] = {}
        files = self._top
        late = [part for part in dict.fromkeys(strategy.last) if part not in strategy.kept]
        held_back = {*strategy.kept, *late}
        early = [part for part in self._candidates if part not in held_back]
        while True:
            count = len(layers)
            attempts = [(part, False) for part in early + late]
            attempts += [(part, True) for part in early + late if strategy.loose]
            for part, loosely in attempts:
                if (loosely or part in held_back) and len(layers) > count:
                    break
                if part not in layers and (peeled := self._reversed(part, files, strategy, loosely)):
                    layers[part], files = peeled, peeled.below
                    if is_shipped(files, self._shipped):
                        return Peeling(layers, files, True)
            if len(layers) == count:
                return Peeling(layers, files, False)

    def _reversed(self, part: Part, files: Files, strategy: _Strategy, loosely: bool) -> Peeled | None:
        self._budget -= 1
        form: Part | None = strategy.variants.get(part, part)
        if loosely:
            form = part.loosened(files)
        if form is None:
            return None
        options = self._top_reversals[part] if form is part and files is self._top else form.reversals(files)
        if len(options) < 2:
            return Peeled(form, options[0], loosely) if options else None
        asked = strategy.respelled[1] if strategy.respelled and strategy.respelled[0] is part else 0
        exact = (option for option in options if is_shipped(option, self._shipped))
        return Peeled(form, next(exact, options[min(asked, len(options) - 1)]), loosely)
