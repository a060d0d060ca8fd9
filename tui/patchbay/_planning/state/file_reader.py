"""Works out a file's layers from its bytes: by the journal where that explains them, else by searching."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import chain
from typing import NamedTuple

from patchbay._edits.edit import Files
from patchbay._planning.state.layers import (
    UNEXPLAINED,
    Layer,
    Layers,
    Replay,
    cuts_between,
    cuts_of,
    sites_between,
)
from patchbay._planning.state.part import Part
from patchbay._planning.state.placing import PlacedPart, place, with_part
from patchbay._planning.state.search import Peeling, is_shipped, peel
from patchbay._target.core.install import NOT_SHIPPED
from patchbay._target.core.look_alikes import is_doubtful
from patchbay._target.core.weave import GROUND, KeyRange, Weave, range_of


class FileReading(NamedTuple):
    layers: Layers
    unsure: frozenset[Part] = frozenset()  # their text is there, but perhaps only in a look-alike


class FileReader:
    """Splits the files of one stack into layers.

    `parts` come newest first. `stored` holds earlier bytes by digest.
    """

    def __init__(
        self, top: Files, shipped: Mapping[str, str], parts: list[Part], stored: Mapping[str, bytes]
    ) -> None:
        self._top = top
        self._shipped = shipped
        self._parts = parts
        self._stored = stored
        self._original: Files | None = None
        if all(shipped.get(path) == NOT_SHIPPED or shipped.get(path) in stored for path in top):
            self._original = {path: stored.get(shipped[path]) for path in top}

    def read(self, is_changed: bool) -> FileReading:
        """Returns the layers. `is_changed` says that some file lacks the checksum that it shipped with."""
        if not is_changed:
            return FileReading(Layers.of(self._top, shipped=True))
        journaled = self._by_journal()
        reading, explained = self._beneath(journaled)
        if journaled.by_key and not explained and self._has_more_on_top(reading.layers):
            # Someone else's patch may have our lines in its context, and so revert only from the top.
            searched, explained = self._beneath(Layers.of(self._top))
            if explained or searched.layers.by_key.keys() > reading.layers.by_key.keys():
                reading = searched
        return reading if explained else self._forwards(reading.layers) or reading

    def _forwards(self, found: Layers) -> FileReading | None:
        """Applies to the original the patches that the history says are on, and at most one more.

        Patches that were made in each other's context can be beyond the search, which goes backwards.
        None unless that gives exactly this file.
        """
        parts = [part for part in reversed(self._parts) if not part.costly]
        if self._original is None or all(part.key in found.by_key for part in parts if part.journaled):
            return None
        layers = Layers.of(self._original, shipped=True)
        for part in parts:
            if part.journaled:
                layers = with_part(layers, part)
        trials = (place(layers, part) for part in parts if not part.journaled)
        options = chain([layers], (trial.layers for trial in trials if isinstance(trial, PlacedPart)))
        return next((FileReading(option) for option in options if option.top() == self._top), None)

    def _by_journal(self) -> Layers:
        """Returns a layer for each intact patch that the journal records. All else goes into the ground."""
        weaves, found = {}, []
        for path, content in self._top.items():
            parts = {part.key: part for part in self._parts if part.paths == [path]}
            replay = Replay(parts.values())
            weave, intact = replay.exactly(content) if replay.placements else None, list(replay.placements)
            if weave is None and (expected := replay.expected(self._stored)):
                weave, intact = replay.surviving(expected, content)
                # A structural edit can be broken from afar, as by a second definition of the same name.
                broken = {
                    key for key in intact if not parts[key].by_text and not parts[key].reversals(self._top)
                }
                broken -= {name for names in weave.replacements().values() for name in names}
                if broken:
                    weave, intact = replay.surviving(expected, content, broken)
            weaves[path] = weave or Weave.of(content)
            found += [(replay.placements[key].order, parts[key]) for key in intact if weave]
        found.sort(key=lambda pair: (pair[0], pair[1].key))
        return Layers(weaves, {part.key: Layer(part, frozenset(), recorded=True) for _, part in found})

    def _has_more_on_top(self, layers: Layers) -> bool:
        return any(part.key not in layers.by_key and part.reversals(self._top) for part in self._parts)

    def _beneath(self, journaled: Layers) -> tuple[FileReading, bool]:
        """Searches the ground for patches that the journal lacks.

        Returns the reading, and whether reverting them gives the shipped file.
        """
        ground = journaled.files({GROUND})
        unsure: set[Part] = set()
        as_shipped: set[Part] = set()
        while True:
            candidates = [
                part
                for part in self._parts
                if part.key not in journaled.by_key and part not in unsure and part not in as_shipped
                if not any(self._shipped.get(path) for path in part.created)
            ]
            peeling = peel(ground, self._shipped, candidates)
            self._original = self._original or self._proved_original(peeling, candidates)
            if not peeling.shipped and (shipped := self._shipped_among(peeling)):
                as_shipped |= shipped
                continue
            layers, wrong = self._checked(self._stacked(journaled, ground, peeling), ground, peeling)
            if not wrong:
                left = (
                    part for part in unsure if not peeling.shipped and self._may_be_in(part, peeling.base)
                )
                return FileReading(layers, frozenset(left)), peeling.shipped
            unsure |= wrong

    def _may_be_in(self, part: Part, ground: Files) -> bool:
        """Whether the part may be applied in `ground`: it reverses there, and not away from the original.

        A hunk with no context reverses anywhere, so reversing alone proves little.
        """
        options, original = part.reversals(ground), self._original
        if original is None or not options:
            return bool(options)

        def distance(files: Files) -> int:
            cuts = (cut for path in files for cut in cuts_between(files[path], original[path]))
            return sum(cut.end - cut.start + len(cut.lines) for cut in cuts)

        return min(map(distance, options)) <= distance(ground)

    def _proved_original(self, peeling: Peeling, candidates: list[Part]) -> Files | None:
        """The original files, if peeling reaches them, directly or once a half-applied patch is off."""
        halves = (part.without_traces(peeling.base) for part in candidates if part not in peeling.layers)
        options = chain([peeling.base], halves)
        return next((files for files in options if is_shipped(files, self._shipped)), None)

    def _shipped_among(self, peeling: Peeling) -> set[Part]:
        if not self._original:
            return set()
        doubtful = (part for part in peeling.layers if part.by_text or not part.journaled)
        return {part for part in doubtful if part.reversals(self._original)}

    def _stacked(self, journaled: Layers, upper: Files, peeling: Peeling) -> Layers:
        weaves = dict(journaled.weaves)
        context: dict[str, list[tuple[str, KeyRange]]] = {}
        for part, (form, lower, _) in peeling.layers.items():
            edit, _, memo = form.steps[0]
            match = edit.match(upper, memo) if len(form.steps) == 1 else None
            for path in part.paths:
                view = weaves[path].view({GROUND})
                sites = sites_between(upper[path], lower[path], match.revert_sites() if match else None)
                context.setdefault(part.key, []).extend(
                    (path, range_of(view, site)) for site in sites if part.has_hunks
                )
                weaves[path] = weaves[path].underlaid(view, cuts_of(sites), part.key)
            upper = lower
        for path, original in (self._original or {}).items():
            if cuts := cuts_between(upper[path], original):
                weaves[path] = weaves[path].underlaid(weaves[path].view({GROUND}), cuts, UNEXPLAINED)
        replaced = [weave.replacements() for weave in weaves.values()]
        by_key: dict[str, Layer] = {}
        lower_keys: dict[str, str] = {}  # by id
        found = [
            Layer(part if loosely else form, frozenset())
            for part, (form, _, loosely) in reversed(peeling.layers.items())
        ]
        for layer in [*found, *journaled.by_key.values()]:
            part = layer.part
            rests_on = {name for other in replaced for name in other.get(part.key, ())}
            for path, keys in context.get(part.key, ()):
                rests_on |= weaves[path].authors([keys]) - {UNEXPLAINED}
            for path in part.paths:
                rests_on.update(line[2] for line in weaves[path].lines[:1] if not line[1])
            if layer.recorded and part.placement:
                rests_on.update(lower_keys.get(key, "") for key in part.placement.rests_on)
            kept = frozenset(name for name in rests_on if name in by_key or name == UNEXPLAINED)
            by_key[part.key] = layer._replace(rests_on=kept)
            lower_keys[part.id] = part.key
        known = self._original is not None
        return Layers(weaves, by_key, known, not known and all(path in self._shipped for path in upper))

    def _checked(self, layers: Layers, upper: Files, peeling: Peeling) -> tuple[Layers, set[Part]]:
        """Checks that each part which the search found is where `apply` would have put it.

        Returns the layers, with what they rest on corrected, and the parts that fail the check.
        """
        wrong = set()
        by_key = dict(layers.by_key)
        for part, (_, lower, loosely) in peeling.layers.items():
            # A record with lines in it that the file does not bear out speaks against this place.
            trusted = part.journaled and ((peeling.shipped and not part.placement) or not layers.shipped)
            if not part.by_text:
                if layers.shipped and part.is_astray(layers.files(layers.down_from([part.key]))):
                    wrong.add(part)
            elif layers.shipped and not part.costly:
                home = layers.written_for(part)
                placed = place(layers.only(home), part)
                if not isinstance(placed, PlacedPart):
                    if loosely:
                        wrong.add(part)
                elif placed.layers.top() == layers.files({*home, part.key}):
                    layer = by_key[part.key]
                    by_key[part.key] = layer._replace(rests_on=layer.rests_on & home)
                elif self._follows_a_series(layers, part):
                    continue
                elif not trusted and (part.has_hunks or not self._shares_lines(layers, part, placed)):
                    wrong.add(part)
            elif layers.doubtful and not trusted and self._is_doubtful(part, upper):
                wrong.add(part)
            upper = lower
        return layers._replace(by_key=by_key), wrong

    @staticmethod
    def _follows_a_series(layers: Layers, part: Part) -> bool:
        """Whether its hunks are where `apply` puts them once the layers beneath it are on."""
        names = layers.down_from([part.key])
        placed = place(layers.only(names - {part.key}), part) if part.has_hunks else None
        return isinstance(placed, PlacedPart) and placed.layers.top() == layers.files(names)

    @staticmethod
    def _shares_lines(layers: Layers, part: Part, placed: PlacedPart) -> bool:
        """Whether a `replace` lies in its own place, on top of another patch's change to the same line."""
        authors = {
            name for path, ranges in placed.ranges.items() for name in layers.weaves[path].authors(ranges)
        }
        return not authors.isdisjoint(layers.down_from([part.key]))

    @staticmethod
    def _is_doubtful(part: Part, files: Files) -> bool:
        matches = (edit.match(files, memo) for edit, _, memo in part.own_steps)
        return any(match and match.is_applied and is_doubtful(match) for match in matches)
