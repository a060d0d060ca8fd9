"""Who wrote each line of a file: the release, a patch, or nobody known."""

from __future__ import annotations

from enum import Enum

from patchbay._planning.state.layers import UNEXPLAINED, Layers, cuts_between
from patchbay._planning.state.part import id_of
from patchbay._planning.state.survey import Survey
from patchbay._target.core.digests import NOT_SHIPPED, digest
from patchbay._target.core.named_tuple import NamedTuple
from patchbay._target.core.weave import GROUND


class Origin(Enum):
    SHIPPED = "shipped"
    PATCH = "patch"
    UNEXPLAINED = "unexplained"  # it did not ship, and no known patch wrote it
    UNSURE = "unsure"  # shipped or unexplained; only the original file could tell


class LineOwner(NamedTuple):
    origin: Origin
    patch: str | None = None  # the id, for Origin.PATCH


class Removal(NamedTuple):
    """Lines that were deleted or replaced."""

    by: LineOwner  # a patch, or an unexplained edit
    line: int  # the line of today's file that they stood above, counted from 1
    text: tuple[bytes, ...]


class FileOwners(NamedTuple):
    lines: tuple[LineOwner, ...]  # one for each of `lines_of(content)`
    removed: tuple[Removal, ...]
    unpatched: bytes | None  # the file with every patch taken off; None if there would be no file

    def at(self, line: int) -> LineOwner:
        """Counted from 1. A line that the file does not have is unsure."""
        return self.lines[line - 1] if 1 <= line <= len(self.lines) else LineOwner(Origin.UNSURE)


def owners_of(survey: Survey, path: str, original: bytes | None = None) -> FileOwners:
    """Returns who wrote each line of a file, and which lines were removed.

    `path` must be in the survey's snapshot; `Reading.including` adds it. `original` is the file as it
    shipped. It is needed only where some lines would be unsure without it, and is ignored unless it has the
    checksum from install time.
    """
    layers = layers_of(survey, path, original)
    everything = layers.everything

    def owner(name: str) -> LineOwner:
        if name == GROUND:
            return LineOwner(Origin.SHIPPED if layers.shipped else Origin.UNSURE)
        return LineOwner(Origin.UNEXPLAINED) if name == UNEXPLAINED else LineOwner(Origin.PATCH, id_of(name))

    lines: list[LineOwner] = []
    removed: dict[tuple[int, str], list[bytes]] = {}
    for _, text, added_by, removed_by in layers.weaves[path].lines:
        if not text or added_by not in everything:
            continue
        if removed_by is None:
            lines.append(owner(added_by))
        else:
            removed.setdefault((len(lines) + 1, removed_by), []).append(text)
    removals = (Removal(owner(name), line, tuple(texts)) for (line, name), texts in removed.items())
    return FileOwners(tuple(lines), tuple(removals), layers.weaves[path].text({GROUND, UNEXPLAINED}))


def layers_of(survey: Survey, path: str, original: bytes | None = None) -> Layers:
    """The layers of any file in the snapshot, whether or not a patch edits it."""
    stack, shipped = survey.stacks.at(path), survey.snapshot.shipped.get(path)
    is_original = shipped == digest(original)
    if stack:
        if stack.layers.shipped or original is None or not is_original:
            return stack.layers
        return stack.reread(stack.top, stack.parts.values(), {digest(original): original})
    content = survey.snapshot.files[path]
    layers = Layers.of({path: content}, shipped == digest(content))
    if layers.shipped or not (is_original or shipped == NOT_SHIPPED):
        return layers
    weave = layers.weaves[path]
    cuts = cuts_between(content, original if is_original else None)
    return Layers({path: weave.underlaid(weave.view({GROUND}), cuts, UNEXPLAINED)}, {}, shipped=True)
