"""One file and all the patches that edit it: which are on, which shipped, and what rests on what."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from functools import cached_property

from patchbay._edits.edit import Files
from patchbay._planning.state.file_reader import FileReader
from patchbay._planning.state.layers import UNEXPLAINED, Layers
from patchbay._planning.state.part import Part
from patchbay._planning.state.placing import Blocked, place, providers
from patchbay._planning.state.search import is_shipped, peel
from patchbay._target.core.weave import GROUND


class Stack:
    """One file, or the few that renames join, with every patch's part in it.

    `parts` come in the likeliest order of reverting. `stored` is earlier bytes by digest.
    """

    def __init__(
        self,
        top: Files,
        shipped: Mapping[str, str],
        parts: list[Part],
        stored: Mapping[str, bytes],
        is_changed: bool,
    ) -> None:
        self.top = top
        self.parts = {part.key: part for part in parts}
        self._shipped = shipped
        self._stored = stored
        layers, self.unsure = FileReader(top, shipped, parts, stored).read(is_changed)
        self.layers = layers._replace(parts=parts)
        self.base = self.layers.files({GROUND, UNEXPLAINED}) if self.layers.by_key else top  # no patch on
        self.original = self.layers.files({GROUND}) if self.layers.shipped else None
        self.reaches_shipped = self.base == self.original or is_shipped(self.base, shipped)
        self._trials: dict[Part, Part | Blocked] = {}

    def reread(self, files: Files, parts: Iterable[Part], more: Mapping[str, bytes] = {}) -> Layers:
        """The layers of other bytes of the same file."""
        known = {
            self._shipped[path]: content
            for path, content in (self.original or {}).items()
            if content is not None
        }
        reader = FileReader(files, self._shipped, list(parts), {**self._stored, **known, **more})
        layers = reader.read(is_changed=not is_shipped(files, self._shipped)).layers
        return layers._replace(parts=self.layers.parts)

    def trial(self, part: Part) -> Part | Blocked:
        """The part as it would be applied now, or what blocks it."""
        if part not in self._trials:
            trial = place(self.layers, part, trial=True)
            self._trials[part] = trial if isinstance(trial, Blocked) else trial.part
        return self._trials[part]

    @cached_property
    def present(self) -> set[Part]:
        """The parts whose change is in the file, and did not ship."""
        return {*(self.parts[key] for key in self.layers.by_key), *self._made_by_others}

    @cached_property
    def upstream(self) -> set[Part]:
        """The parts whose whole change shipped."""
        absent = [part for part in self.parts.values() if part not in self.present]
        found = {part for part in absent if not part.own_steps or self._has_shipped(part)}
        hidden = [part for part in absent if part.has_hunks and part not in found]
        if found and self.original and (hidden := [part for part in hidden if self._is_hidden(part)]):
            # The release may have taken a whole stack, whose upper patches hide the lower ones.
            found.update(
                peel(self.original, {}, [part for part in absent if part in found or part in hidden]).layers
            )
        return found

    def is_recorded(self, part: Part) -> bool:
        """Whether the journal shows that we applied this part, and it is intact."""
        return part.key in self.layers.by_key and self.layers.by_key[part.key].recorded

    def taken_names(self, part: Part) -> list[str]:
        """Files that the part would add, and that the release itself ships."""
        return [path for path in part.created if self._shipped.get(path)]

    def covering(self, part: Part) -> list[Part]:
        """The parts that must be reverted before this applied one, highest first."""
        keys = [
            key for name in self._made_by_others.get(part, [part.key]) for key in self.layers.resting_on(name)
        ]
        covers = [self.parts[key] for key in dict.fromkeys(keys)]
        if not covers or part in self._made_by_others or any(one.has_hunks for one in (part, *covers)):
            return covers
        return [] if self._unpicked(part, self.top, covers) else covers

    def without(self, parts: Collection[Part]) -> tuple[Files, list[Part]]:
        """Returns the files with these parts reverted, and the parts that could not be."""
        leaving = {part.key for part in parts}
        for part in parts:
            leaving |= self._twins(part)
        staying = self.layers.down_from(self.layers.by_key.keys() - leaving) | {UNEXPLAINED}
        files = self.layers.files(staying)
        stuck: list[Part] = []
        for key in reversed(list(self.layers.by_key)):
            if key in leaving and key in staying:
                covers = [self.parts[upper] for upper in self.layers.resting_on(key) if upper not in leaving]
                if unpicked := self._unpicked(self.parts[key], files, covers):
                    files = unpicked
                else:
                    stuck.append(self.parts[key])
        for part in parts:
            if part.key not in self.layers.by_key and self._made_by_others.get(part, set()) <= staying:
                if options := part.reversals(files):
                    files = options[0]
                elif not part.fits(files):  # If it fits, an identical patch was reverted first.
                    stuck.append(part)
        return files, stuck

    @cached_property
    def _made_by_others(self) -> dict[Part, set[str]]:
        """The parts that are no layer of their own, each with the layers that make its change."""
        if not self.layers.by_key:
            return {}
        found = {}
        for part in self.parts.values():
            if part.key in self.layers.by_key or part in self.unsure or self.taken_names(part):
                continue
            trial = self.trial(part) if part.by_text else Blocked()
            if isinstance(trial, Blocked) and (names := providers(self.layers, part, trial)) is not None:
                found[part] = names
        return found

    def _twins(self, part: Part) -> set[str]:
        """The layers that make this part's change and nothing more."""
        names = self._made_by_others.get(part)
        if not names:
            return set()
        below = self.layers.down_from(names)
        is_same = self.layers.files(below - names) in part.reversals(self.layers.files(below))
        return names if is_same else set()

    def _has_shipped(self, part: Part) -> bool:
        if self.original is None or not part.reversals(self.original) or part.is_chance(self.original):
            return False
        trial = self.trial(part)
        return part.incidental or (
            self._is_hidden(part) if isinstance(trial, Blocked) else not trial.own_steps
        )

    def _is_hidden(self, part: Part) -> bool:
        """Whether the part is blocked by something other than an unexplained edit in its place.

        One whose new text shipped, but perhaps only in a look-alike, does not count.
        """
        trial = self.trial(part)
        if not isinstance(trial, Blocked) or UNEXPLAINED in trial.rivals:
            return False
        return not (trial.twin and self.original and part.reversals(self.original))

    def _unpicked(self, part: Part, files: Files, covers: list[Part]) -> Files | None:
        """The files with `part` reversed, such that each of `covers` can still be reversed.

        None if there is no such way. Two edits can share a line, yet reverting one may leave the other
        intact.
        """
        options = self.layers.by_key[part.key].part.reversals(files)
        return next((option for option in options if all(cover.reversals(option) for cover in covers)), None)
