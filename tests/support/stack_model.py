"""Random stacks of patches on one file, with an oracle that knows every line by identity.

Nothing here imports Patchbay: the diffs are written, and the right bytes worked out, from the edits alone.
"""

from collections import defaultdict
from itertools import combinations
from typing import NamedTuple

PATH = "vllm/model.py"
HAND = "hand"


class LineEdit(NamedTuple):
    start: int  # indexes into the shipped lines
    end: int
    lines: tuple[str, ...]


class ModelPatch(NamedTuple):
    edits: tuple[LineEdit, ...]
    context: int
    over: str | None = None  # the patch whose first edit it rewrites
    declared: bool = False  # whether it names that patch in `needs`


def repeated_blocks(lines, size):
    """The starts of each run of `size` lines that the file has more than once."""
    starts = defaultdict(list)
    for start in range(len(lines) - size):
        if sum(bool(line.strip()) for line in lines[start : start + size]) > size // 2:
            starts[tuple(lines[start : start + size])].append(start)
    return [found for found in starts.values() if len(found) > 1 and found[1] - found[0] > size]


class Scenario:
    """Patches aimed at twin blocks, at each other's context, and at looking like each other."""

    def __init__(self, rng, shipped):
        self.shipped = shipped
        self.patches = {}
        self._rng = rng
        self._context = rng.choice([0, 1, 1, 3, 3, 3])
        self._size = 2 * max(self._context, 1) + 1
        self._twins = rng.choice(repeated_blocks(shipped, self._size))
        self._taken = []
        names = rng.sample("abcdefgh", rng.randint(2, 5))
        while len(self.patches) < len(names):
            name = names[len(self.patches)]
            if patch := self._patch(name):
                self.patches[name] = patch
                if not self._is_decidable():
                    del self.patches[name]
        self.hand = self._hand_edit()

    def text(self, on):
        edits = {edit[:2]: edit for name in on if name != HAND for edit in self.patches[name].edits}
        for name in on:
            if name != HAND and self.patches[name].over:
                edits[self.patches[name].edits[0][:2]] = self.patches[name].edits[0]
        lines = list(self.shipped)
        for start, end, new in sorted([*edits.values(), *([self.hand] if HAND in on else [])], reverse=True):
            lines[start:end] = new
        return "".join(lines)

    def diff(self, name):
        edits, context, over, _ = self.patches[name]
        old = self.text([over] if over else []).splitlines(keepends=True)
        if over:
            lower = self.patches[over].edits[0]
            edits = [LineEdit(lower.start, lower.start + len(lower.lines), edits[0].lines)]
        groups = []
        for edit in edits:
            if groups and edit.start - groups[-1][-1].end <= 2 * context:
                groups[-1].append(edit)
            else:
                groups.append([edit])
        text, growth = f"--- a/{PATH}\n+++ b/{PATH}\n", 0
        for group in groups:
            first = at = max(0, group[0].start - context)
            last, body = min(len(old), group[-1].end + context), []
            for start, end, new in group:
                body += [f" {line}" for line in old[at:start]] + [f"-{line}" for line in old[start:end]]
                body += [f"+{line}" for line in new]
                at = end
            body += [f" {line}" for line in old[at:last]]
            size, new_size = last - first, sum(line[0] != "-" for line in body)
            text += f"@@ -{first + bool(size)},{size} +{first + growth + bool(new_size)},{new_size} @@\n"
            text += "".join(body)
            growth += new_size - size
        return text

    def _patch(self, name):
        rng = self._rng
        lower = [
            other
            for other, patch in self.patches.items()
            if not patch.over and any(other in line.split() for line in patch.edits[0].lines)
            if all(each.over != other for each in self.patches.values())
        ]
        if lower and rng.random() < 0.25:
            over = rng.choice(lower)
            edit = self.patches[over].edits[0]._replace(lines=(f"rewritten by {name}\n",))
            return ModelPatch((edit,), self._context, over, rng.random() < 0.5)
        edits = []
        for _ in range(rng.choice([1, 1, 2, 3])):
            edit = self._edit(name)
            is_apart = all(edit.end < own.start or own.end < edit.start for own in edits)
            if 0 <= edit.start <= edit.end < len(self.shipped) and is_apart and self._is_free(edit, margin=0):
                self._taken.append(edit)
                edits.append(edit)
        return ModelPatch(tuple(sorted(edits)), self._context) if edits else None

    def _edit(self, name):
        rng, half = self._rng, self._size // 2
        twin = rng.choice(self._twins) + half
        kind = rng.choice(["twin", "twin", "neighbour", "neighbour", "shift", "copy", "anywhere"])
        if kind == "twin":  # The same text in every twin, so that only the place tells the patches apart.
            return LineEdit(twin, twin + 1, rng.choice([("changed = True\n",), ()]))
        if kind == "shift":  # By just so much that one twin lands on the other's line numbers.
            at = rng.randint(0, self._twins[0])
            distance = min(self._twins[1] - self._twins[0], 200)
            return LineEdit(at, at, tuple(f"padding {number} of {name}\n" for number in range(distance)))
        if kind == "copy":
            block = list(self.shipped[twin - half : twin + half + 1])
            block[half] = rng.choice([block[half], "changed = True\n"])
            at = rng.randrange(len(self.shipped))
            return LineEdit(at, at, (f"copy by {name}\n", *block, f"end of the copy by {name}\n"))
        near = rng.choice(self._taken).start if self._taken and kind == "neighbour" else None
        at = rng.randrange(len(self.shipped)) if near is None else near + rng.randint(-3, 3)
        new = (f"line {at} by {name}\n",)
        return rng.choice([LineEdit(at, at + 1, new), LineEdit(at, at, new), LineEdit(at, at + 1, ())])

    def _is_free(self, edit, margin):
        return not any(
            edit[:2] == other[:2] or (edit.start - margin < other.end and other.start < edit.end + margin)
            for other in self._taken
        )

    def _is_decidable(self):
        """False if two sets of these patches give the same bytes, which no reader could tell apart."""
        sets = [
            each
            for size in range(len(self.patches) + 1)
            for each in combinations(self.patches, size)
            if all(self.patches[name].over in (None, *each) for name in each)
        ]
        return len({self.text(each) for each in sets}) == len(sets)

    def _hand_edit(self):
        while True:
            at = self._rng.randrange(len(self.shipped))
            size = self._rng.choice([1, min(self._twins[1] - self._twins[0], 200)])
            edit = LineEdit(at, at, tuple(f"by hand {number}\n" for number in range(size)))
            if self._is_free(edit, margin=5):
                return edit
