"""Puts a part on a file's layers.

Each edit is placed in the text that it was written for, and its change is then merged with the other layers.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from patchbay._edits.edit import Files, Finding
from patchbay._planning.state.layers import UNEXPLAINED, Layer, Layers, cuts_of, sites_between
from patchbay._planning.state.part import SHIPPED, EditStep, Part
from patchbay._target.core.hunks import Hunk, Match, Site, lines_of
from patchbay._target.core.look_alikes import is_doubtful
from patchbay._target.core.weave import GROUND, KeyRange, VisibleLines, joined, overlap, range_of

MAX_GUESSED_BASES = 8

Ranges = Mapping[str, list[KeyRange]]  # by path


class PlacedPart(NamedTuple):
    layers: Layers  # with the part on top
    part: Part  # with its new memos
    ranges: Ranges
    functions: Mapping[str, str] = {}  # of its hunks

    @property
    def all_shipped(self) -> bool:
        return not self.part.own_steps


class Blocked(NamedTuple):
    rivals: frozenset[str] = frozenset()  # the layers that change the same lines
    made_by_rivals: bool = False  # they make this very change, in this very place
    unsure: bool = False  # it fits, but perhaps in a look-alike of its place
    twin: Finding | None = None  # likewise, and the original file would not settle it


class _Spot:
    """What making an edit, or unmaking it, changes in the text of some layers."""

    def __init__(self, layers: Layers, names: set[str], step: EditStep, made: bool) -> None:
        self.names = set(names)
        self.files = files = layers.files(names)
        self._weaves = layers.weaves
        self._edit = step.edit
        self._made = made
        self.match = step.edit.match(files, None)

    @cached_property
    def views(self) -> dict[str, VisibleLines]:
        return {path: weave.view(self.names) for path, weave in self._weaves.items()}

    @cached_property
    def sites(self) -> dict[str, list[Site]]:
        changed = self._edit.apply(self.files) if self._made else next(self._edit.revert(self.files, None))
        own = None
        if self.match:
            own = self.match.apply_sites() if self._made else self.match.revert_sites()
        return {path: sites_between(self.files[path], after, own) for path, after in changed.items()}

    @cached_property
    def ranges(self) -> Ranges:
        return {
            path: [range_of(self.views[path], site) for site in sites] for path, sites in self.sites.items()
        }

    def overlaps(self, other: _Spot) -> bool:
        theirs = other.ranges
        return all(
            any(overlap(mine, other_range) for other_range in theirs.get(path, ()))
            for path, ranges in self.ranges.items()
            for mine in ranges
        )

    def swaps_hunks(self, other: _Spot) -> bool:
        """Whether the hunks are in a different order in `other`, as two hunks for identical blocks can be."""

        def order(match: Match) -> list[int]:
            return sorted(range(len(match.fits)), key=match.fits.__getitem__)

        return self.match is not None and other.match is not None and order(self.match) != order(other.match)


def place(layers: Layers, part: Part, trial: bool = False, guess: bool = False) -> PlacedPart | Blocked:
    """Puts a part on top of the layers, or returns what blocks it.

    With `guess`, the nearest fit will do. A `trial` only says whether it fits, and which edits shipped; it
    avoids loading LibCST and making the last edit.
    """
    placer = _Placer(layers, part, guess)
    for number, step in enumerate(part.steps, 1):
        is_needed = not trial or number < len(part.steps)
        if blocked := placer.put(step, skip=trial and step.edit.costly, write=is_needed):
            return place(layers, part, guess=guess) if placer.skipped else blocked
    return placer.result()


def with_part(layers: Layers, part: Part, guess: bool = False) -> Layers:
    """The layers with the part on top, or as they are if it does not fit."""
    placed = place(layers, part, guess=guess)
    return placed.layers if isinstance(placed, PlacedPart) else layers


def place_over(layers: Layers, part: Part, files: Files) -> PlacedPart:
    """Adds a layer for the part, made of all that differs between the top of the layers and `files`."""
    weaves, ranges, rests_on = dict(layers.weaves), {}, set()
    for path, content in files.items():
        view = weaves[path].view(layers.everything)
        sites = sites_between(joined(view), content)
        ranges[path] = [range_of(view, site) for site in sites]
        rests_on |= weaves[path].built_on(view, cuts_of(sites))
        weaves[path] = weaves[path].written(view, cuts_of(sites), part.key)
    by_key = {**layers.by_key, part.key: Layer(part, frozenset(rests_on - {GROUND}))}
    return PlacedPart(layers._replace(weaves=weaves, by_key=by_key), part, ranges)


def is_undone(layers: Layers, part: Part) -> bool:
    """Whether a layer has taken out a part that shipped, so that the part can be applied again."""
    trial = place(layers, part, trial=True) if part.by_text and layers.by_key else None
    return isinstance(trial, PlacedPart) and not trial.all_shipped


def providers(layers: Layers, part: Part, blocked: Blocked) -> set[str] | None:
    """The other layers that already make the part's change. None if the change is not there."""
    home = layers.written_for(part)
    if blocked.rivals:
        there = blocked.made_by_rivals and part.reversals(
            layers.files(home | layers.down_from(blocked.rivals))
        )
        return set(blocked.rivals) if there else None
    if part.reversals(layers.files({GROUND})):
        return None
    if len(home) > 1 and part.reversals(layers.files(home)):
        return home - {GROUND}
    options = part.reversals(layers.top())
    if options and part.by_text:  # Its text could be a look-alike, unless it is exactly what one layer does.
        return next(({k} for k in layers.by_key if layers.files(layers.everything - {k}) in options), None)
    if options and part.is_astray(layers.top()):  # Some layer has to have its text in the right place.
        texts = (layers.files(layers.down_from([key])) for key in layers.by_key)
        return set() if any(part.reversals(text) and not part.is_astray(text) for text in texts) else None
    return set() if options else None


class _Placer:
    def __init__(self, layers: Layers, part: Part, guess: bool) -> None:
        self.layers = layers
        self.skipped = False
        self._part = part
        self._guess = guess
        self._home = layers.written_for(part) | {part.key}
        self._rests_on: set[str] = set()
        self._steps: list[EditStep] = []
        self._ranges: dict[str, list[KeyRange]] = {}
        self._functions: dict[str, str] = {}

    def result(self) -> PlacedPart:
        part = self._part.with_steps(self._steps)
        layer = Layer(part, frozenset(self._rests_on - {GROUND, part.key}))
        layers = self.layers._replace(by_key={**self.layers.by_key, part.key: layer})
        return PlacedPart(layers, part, self._ranges, self._functions)

    def put(self, step: EditStep, skip: bool, write: bool) -> Blocked | None:
        if step.memo == SHIPPED:
            self._steps.append(step)
            return None
        if self._has_shipped(step):
            if self._was_overwritten(step):
                return Blocked(frozenset([UNEXPLAINED]))
            if not self._guess and (twin := step.edit.twin(self.layers.files({GROUND, self._part.key}))):
                return Blocked(twin=twin)
            self._steps.append(step._replace(memo=SHIPPED))
            return None
        if skip and step.fits_afresh(self.layers.files(self._everything)):
            self.skipped = True
            self._steps.append(step)
            return None
        spot = self._by_text(step) if step.edit.by_text else self._spot(step, self._everything)
        if not isinstance(spot, _Spot):
            return spot or Blocked()
        if self.layers.doubtful and spot.match and not self._guess and is_doubtful(spot.match):
            return Blocked(unsure=True)
        if not self._guess and (twin := self._twin(step, spot)):
            return Blocked(twin=twin)
        self._steps.append(step._replace(memo=step.edit.remember(spot.files)) if write else step)
        if write:
            self._functions.update(step.edit.functions(spot.files))
            self._write(step, spot)
        return None

    def _twin(self, step: EditStep, spot: _Spot) -> Finding | None:
        def added() -> Iterator[Hunk]:
            for part in self.layers.parts:
                if part.id != self._part.id and part.key not in spot.names:
                    yield from part.hunks

        if not (twin := step.edit.twin(spot.files, added)):
            return None
        # A series' line numbers count the lines of the patches before it.
        on_top = self._spot(step, self._everything) if spot.names != self._everything else None
        is_sure = on_top and on_top.overlaps(spot) and not step.edit.twin(on_top.files, added)
        return None if is_sure else twin

    @property
    def _everything(self) -> set[str]:
        return self.layers.everything | {self._part.key}

    def _has_shipped(self, step: EditStep) -> bool:
        """Whether the release has this edit already, and no layer has taken it out again."""
        edit = step.edit
        if not self.layers.shipped or edit.may_ship:
            return False
        shipped = self.layers.files({GROUND, self._part.key})
        if not edit.is_applied(shipped, None) or edit.is_chance(shipped):
            return False
        if not any(edit.revert(shipped, None)):
            return False
        if len(self._part.steps) > 1 and (match := edit.match(shipped, None)) and not self._proves(match):
            return False
        top = self.layers.files(self._everything)
        if edit.is_applied(top, None) or not edit.fits(top, None):
            return True
        if not edit.by_text:
            return False
        there = _Spot(self.layers, {GROUND, self._part.key}, step, made=False)
        again = self._spot(step, self._everything)
        return not (again and again.overlaps(there))

    def _was_overwritten(self, step: EditStep) -> bool:
        """Whether an unexplained edit has changed the lines of this edit, which shipped with the release."""
        if step.edit.is_applied(self.layers.files({GROUND, UNEXPLAINED, self._part.key}), None):
            return False
        if not step.edit.by_text:
            return True
        there = _Spot(self.layers, {GROUND, self._part.key}, step, made=False)
        return any(
            UNEXPLAINED in self.layers.weaves[path].rivals(there.views[path], cuts_of(sites), there.names)
            for path, sites in there.sites.items()
        )

    def _by_text(self, step: EditStep) -> _Spot | Blocked | None:
        spot = self._spot(step, self._home)
        if spot is None:
            return self._on_other_patches(step)
        if meant := self._in_a_series(step, spot):
            return meant
        rivals = self._rivals(spot)
        if not rivals:
            return spot
        # A hunk is exact about its lines. A `replace` can share a line with another patch.
        names = self._home | self.layers.down_from(rivals) if spot.match else self._everything
        again = self._spot(step, names) if rivals == {UNEXPLAINED} or not spot.match else None
        if again and again.overlaps(spot) and not again.swaps_hunks(spot) and not self._rivals(again):
            return again
        files = self.layers.files(names)
        made = step.edit.is_applied(files, None) and any(step.edit.revert(files, None))
        return Blocked(frozenset(rivals), made and _Spot(self.layers, names, step, made=False).overlaps(spot))

    def _in_a_series(self, step: EditStep, at_home: _Spot) -> _Spot | None:
        """The edit's place on top of other patches, if it is at its stated line there and not in `at_home`.

        Otherwise None.
        """
        if not self.layers.by_key or not at_home.match or is_at_stated_lines(at_home.match):
            return None
        if not self._writers(step) - {UNEXPLAINED}:
            return None
        spot = self._on_other_patches(step)
        if not isinstance(spot, _Spot) or not spot.match or not is_at_stated_lines(spot.match):
            return None
        for path, ranges in spot.ranges.items():
            for own in ranges:
                authors = {line[2] for line in self.layers.weaves[path].between(own)} & spot.names
                is_edited = authors - self._home - {UNEXPLAINED}
                if is_edited and not any(overlap(own, span) for span in at_home.ranges[path]):
                    return spot
        return None

    def _writers(self, step: EditStep) -> set[str]:
        """The layers, beyond those that it was written for, that added a line which its hunks look for."""
        wanted = {line.strip() for hunk in step.edit.hunks for line in lines_of(hunk.old)} - {b""}
        lines = self.layers.weaves[step.edit.paths[0]].lines
        return {added for _, text, added, _ in lines if added not in self._home and text.strip() in wanted}

    def _on_other_patches(self, step: EditStep) -> _Spot | Blocked | None:
        """Looks for the edit's place on top of patches that it does not name in `needs`.

        A place at its stated line numbers is preferred.
        """
        fitting, blocked = None, None
        for names in self._possible_bases(step):
            if (spot := self._spot(step, names)) is None:
                continue
            if rivals := self._rivals(spot):
                blocked = blocked or Blocked(frozenset(rivals))
            elif not spot.match or is_at_stated_lines(spot.match):
                return spot
            else:
                fitting = fitting or spot
        return fitting or blocked

    def _possible_bases(self, step: EditStep) -> Iterator[set[str]]:
        yield self._everything
        lines, writers = self.layers.weaves[step.edit.paths[0]].lines, self._writers(step)
        removers = {removed for _, _, _, removed in lines if removed not in self._home}
        known = [*reversed(list(self.layers.by_key)), UNEXPLAINED]
        likely = [key for key in known if key in writers]
        likely += [key for key in known if key in removers - writers]
        for names in [writers.intersection(known), *({key} for key in likely[:MAX_GUESSED_BASES])]:
            if names:
                yield self._home | self.layers.down_from(names)

    def _spot(self, step: EditStep, names: set[str]) -> _Spot | None:
        """Where the edit goes in the text of the named layers. None if it does not fit there."""
        files = self.layers.files(names)
        match = step.edit.match(files, None)
        if match and self.layers.shipped:
            fits = match.is_placed and not match.is_applied and self._made_hunks_shipped(step, match, names)
        elif match and self._guess and self.layers.doubtful and not self._part.journaled:
            # Hunks that are there already may have shipped, so they are left out, and a revert keeps them.
            fits = match.is_placed and not match.is_applied
        else:
            fits = step.fits_afresh(files)
        return _Spot(self.layers, names, step, made=True) if fits else None

    def _made_hunks_shipped(self, step: EditStep, match: Match, names: set[str]) -> bool:
        if match.is_unapplied:
            return True
        weave = self.layers.weaves[step.edit.paths[0]]
        view = weave.view(names)
        ranges = [range_of(view, Site(cut.start, cut.end, [cut])) for cut in cuts_of(match.revert_sites())]
        return self._proves(match) and weave.authors(ranges).isdisjoint(names)

    @staticmethod
    def _proves(match: Match) -> bool:
        """Whether the hunks that look applied surely are, and do not belong at another place in the file."""
        return all(
            hunk.new
            and (
                Match(match.text, [hunk._replace(line=None)]).is_applied
                or match.line_at(fit.start) == hunk.line
            )
            for hunk, (fit,) in zip(match.hunks, match.fits)
            if fit.is_applied
        )

    def _rivals(self, spot: _Spot) -> set[str]:
        if all(weave.is_plain for weave in self.layers.weaves.values()):
            return set()
        yielding = {key for key, layer in self.layers.by_key.items() if not layer.part.by_text}
        found: set[str] = set()
        for path, ranges in spot.ranges.items():
            weave = self.layers.weaves[path]
            found |= weave.rivals(spot.views[path], cuts_of(spot.sites[path]), spot.names, yielding)
            # Another patch may change the context. An edit that nobody knows might have changed its meaning.
            found |= weave.authors(ranges) & ({UNEXPLAINED} - spot.names)
        return found

    def _write(self, step: EditStep, spot: _Spot) -> None:
        layers, key = self.layers, self._part.key
        outside = [(name, layer.part) for name, layer in layers.by_key.items() if name not in spot.names]
        below = {name for name, part in outside if not part.by_text and not part.steps[0].edit.goes_first}
        weaves = dict(layers.weaves)
        for path, ranges in spot.ranges.items():
            view, cuts = spot.views[path], cuts_of(spot.sites[path])
            self._ranges.setdefault(path, []).extend(ranges)
            if spot.match:
                self._rests_on |= weaves[path].authors(ranges) & spot.names
            self._rests_on |= weaves[path].built_on(view, cuts)
            weaves[path] = weaves[path].written(view, cuts, key, below)
        if not spot.match and layers.by_key and not step.fits(layers.files(self._home)):
            self._rests_on.update(self._indispensable(step, spot))
        self._home |= layers.down_from(self._rests_on)
        self.layers = layers._replace(weaves=weaves)

    def _indispensable(self, step: EditStep, spot: _Spot) -> Iterator[str]:
        for name in spot.names.intersection(self.layers.by_key) - self.layers.down_from(self._rests_on):
            if not step.fits(self.layers.files(spot.names - {name, *self.layers.resting_on(name)})):
                yield name


def is_at_stated_lines(match: Match) -> bool:
    pairs = zip(match.hunks, match.fits)
    return all(hunk.line in (None, match.line_at(fits[0].start)) for hunk, fits in pairs)
