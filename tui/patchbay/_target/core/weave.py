"""Every line that a file has had, in one list, each with the layer that added it and the one that removed it.

The text for any set of layers can be read off that list. So a hunk can be placed in the text that it was
written for, and its change then shows in every other version of the file, whatever has moved around it.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import count, repeat
from typing import Optional

from .hunks import Cut, Site, lines_of

GROUND = ""  # the layer beneath all others
GONE = "@gone"  # no text shows these lines; they only hold their keys and their places

# Keys sort in file order and never change, so a key in the journal still names its line after other writes.
Key = tuple[int, ...]
KeyRange = tuple[Key, Key]  # the end is not included
WovenLine = tuple[Key, bytes, str, Optional[str]]  # key, text, added by, removed by
VisibleLines = list[WovenLine]  # the lines that one set of layers shows

_FAR = 1 << 53


def numbered_lines(content: bytes | None) -> list[bytes]:
    """A file's lines after an empty line 0, so that each index is a line number. No file gives no lines."""
    return [] if content is None else [b"", *lines_of(content)]


def ground_lines(texts: Iterable[bytes]) -> list[WovenLine]:
    return list(zip(zip(count()), texts, repeat(GROUND), repeat(None)))


def joined(view: VisibleLines) -> bytes | None:
    return b"".join([line[1] for line in view]) if view else None


def range_of(view: VisibleLines, site: Site) -> KeyRange:
    """The keys that a site covers. Where it has no context, that includes the gap beside it."""
    first, last = site.cuts[0], site.cuts[-1]
    if site.start == first.start == first.end:
        low = _just_after(view[site.start - 1][0]) if site.start else ()
    else:
        low = view[site.start][0]
    return low, _just_after(view[site.end - 1][0]) if site.end > last.end else key_at(view, site.end)


def key_at(view: VisibleLines, index: int) -> Key:
    return view[index][0] if index < len(view) else (_FAR,)


def overlap(one: KeyRange, other: KeyRange) -> bool:
    return one[0] < other[1] and other[0] < one[1]


class Weave:
    """A file's lines, each with its key and the layers that added and removed it.

    A layer is one set of changes, such as a patch. A weave is never changed in place: each operation returns
    a new one.
    """

    def __init__(self, lines: list[WovenLine] | bytes) -> None:
        self._lines = lines

    @classmethod
    def of(cls, content: bytes | None) -> Weave:
        return cls([] if content is None else content)

    @property
    def is_plain(self) -> bool:
        """Whether it is still just the file that it was made from, with no layer written on it."""
        return isinstance(self._lines, bytes)

    @property
    def lines(self) -> list[WovenLine]:
        # Most files have no layers, and their lines would take ten times the memory of their bytes.
        return _plain_lines(self._lines) if isinstance(self._lines, bytes) else self._lines

    def view(self, layers: Collection[str]) -> VisibleLines:
        """The lines that the file has with just these layers on.

        `layers` should be a set, with GROUND in it. The list is not to be changed.
        """
        if self.is_plain:
            return self.lines
        return [line for line in self.lines if line[2] in layers and line[3] not in layers]

    def text(self, layers: Collection[str]) -> bytes | None:
        return self._lines if isinstance(self._lines, bytes) else joined(self.view(layers))

    def between(self, keys: KeyRange) -> list[WovenLine]:
        return self.lines[self._index(keys[0]) : self._index(keys[1])]

    def authors(self, ranges: Iterable[KeyRange]) -> set[str]:
        """The layers that added or removed a line there."""
        lines = [line for keys in ranges for line in self.between(keys)]
        return {name for line in lines for name in line[2:] if name} - {GONE}

    def rivals(
        self, view: VisibleLines, cuts: Iterable[Cut], layers: Collection[str], yielding: Collection[str] = ()
    ) -> set[str]:
        """The layers outside `layers` that change the same lines as `cuts`, or insert into the same gap.

        `view` is that of `layers`. Insertions by a layer in `yielding` do not count.
        """
        found: set[str | None] = set()
        for start, end, _ in cuts:
            if start < end:
                inside = self.between((view[start][0], _just_after(view[end - 1][0])))
                found.update(line[2] if line[2] not in layers else line[3] for line in inside)
                continue
            above = view[start - 1][3] if start else None
            if start < len(view) and view[start][3] == above:
                found.add(above)
            found.update(line[2] for line in self._insertions(view, start, layers) if line[2] not in yielding)
        return {name for name in found if name and name != GONE and name not in layers}

    def built_on(self, view: VisibleLines, cuts: Iterable[Cut]) -> set[str]:
        """The layers whose lines these cuts remove or come between, and the one that added the file."""
        found = {line[2] for line in view[:1]}
        for start, end, _ in cuts:
            found.update(line[2] for line in view[start:end])
            if 0 < start == end < len(view) and view[start - 1][2] == view[start][2]:
                found.add(view[start][2])
        return found

    def written(
        self, view: VisibleLines, cuts: Sequence[Cut], name: str, stay_below: Collection[str] = ()
    ) -> Weave:
        """A weave in which the layer `name` has made these cuts in `view`.

        Where a layer in `stay_below` has inserted into the same gap, the new lines go above its lines.
        """
        lines = list(self.lines)
        for start, end, texts in reversed(cuts):
            if start < end:
                at = self._index(view[end - 1][0]) + 1
            else:
                below = [line[0] for line in self._gap(view, start) if line[2] in stay_below]
                at = self._index(below[0] if below else key_at(view, start))
            _insert(lines, at, texts, name, None)
            for key, text, added_by, _ in view[start:end]:
                lines[self._index(key)] = (key, text, GONE if added_by == name else added_by, name)
        return Weave(lines)

    def underlaid(self, view: VisibleLines, cuts: Sequence[Cut], name: str) -> Weave:
        """A weave in which a change that the ground already holds becomes the lowest layer, `name`.

        `view` is the ground, and the cuts take that change off it.
        """
        return self._with_new_ground(view, cuts, name, name)

    def absorbed(self, view: VisibleLines, cuts: Sequence[Cut]) -> Weave:
        """A weave with these cuts of the top view made in the ground, as if the file had always been so."""
        return self._with_new_ground(view, cuts, GONE, None)

    def without(self, names: Collection[str]) -> Weave:
        """A weave with the layers `names` taken off.

        A line of theirs that another layer removed becomes that layer's to put back.
        """
        return Weave(
            [
                (key, text, GROUND if added in names else added, None if removed in names else removed)
                for key, text, added, removed in self.lines
                if added not in names or (removed is not None and removed not in names)
            ]
        )

    def only(self, layers: Collection[str]) -> Weave:
        """A weave with just these layers, as if no other had been written.

        They must include all they rest on.
        """
        kept = (line for line in self.lines if line[2] in layers)
        return Weave([line if line[3] in layers else (*line[:3], None) for line in kept])

    def renumbered(self, top: VisibleLines) -> Weave:
        """A weave with new keys, in which the lines of `top` have those that `Weave.of` would give them."""
        shown = {line[0] for line in top}
        lines: list[WovenLine] = []
        number, hidden = -1, 0
        for key, text, added, removed in self.lines:
            number, hidden = (number + 1, 0) if key in shown else (number, hidden + 1)
            lines.append(((number, hidden) if hidden else (number,), text, added, removed))
        return Weave(lines)

    def replacements(self) -> Mapping[str, set[str]]:
        """For each layer, the layers whose lines it removed."""
        found: dict[str, set[str]] = {}
        for _, _, added, removed in self.lines:
            if removed and added and added != GONE:
                found.setdefault(removed, set()).add(added)
        return found

    def _with_new_ground(
        self, view: VisibleLines, cuts: Sequence[Cut], author: str, remover: str | None
    ) -> Weave:
        lines = list(self.lines)
        for start, end, texts in reversed(cuts):
            for key, text, _, removed in view[start:end]:
                lines[self._index(key)] = (key, text, author, removed)
            # Lines that are known to have stood in this gap go back to their side of what it holds.
            known = [line[0] for line in self._gap(view, start) if line[2] == GONE and line[1] in texts]
            at = self._index(known[-1]) + 1 if known and start == end else self._index(key_at(view, start))
            _insert(lines, at, texts, GROUND, remover)
        return Weave(lines)

    def _gap(self, view: VisibleLines, index: int) -> list[WovenLine]:
        return self.between((_just_after(view[index - 1][0]) if index else (), key_at(view, index)))

    def _insertions(self, view: VisibleLines, index: int, layers: Collection[str]) -> list[WovenLine]:
        """Other layers' lines in a gap, less those that replace the line above it."""
        replacing = {view[index - 1][3] if index else None}
        found = []
        for line in self._gap(view, index):
            if line[2] in replacing or line[2] in layers:
                replacing.add(line[3])
            else:
                found.append(line)
        return found

    def _index(self, key: Key) -> int:
        return bisect_left(self.lines, (key,))


@lru_cache(maxsize=8)
def _plain_lines(content: bytes) -> list[WovenLine]:
    return ground_lines(numbered_lines(content))


def _just_after(key: Key) -> Key:
    return (*key, -_FAR)


def _insert(lines: list[WovenLine], at: int, texts: Sequence[bytes], added: str, removed: str | None) -> None:
    above = lines[at - 1][0] if at else (-1,)
    below = lines[at][0] if at < len(lines) else ()
    first = below[len(above)] - len(texts) if below[: len(above)] == above else 0
    lines[at:at] = [((*above, number), text, added, removed) for number, text in enumerate(texts, first)]
