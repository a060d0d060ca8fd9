"""Records which lines a patch added and removed, as `apply` does, so that it later comes off exactly."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..core.digests import digest
from ..core.hunks import Cut, Site
from ..core.line_diff import edited_regions
from ..core.weave import GONE, GROUND, Key, Weave, WovenLine, numbered_lines, range_of

CONTEXT_LINES = 3

Fields = dict[str, Any]  # a placement, as a patch's record keeps it


class LineRecords:
    """Works out the placements for a mod's patches, on top of those already recorded.

    `records` are those of the applied patches, and `texts` has earlier files by digest.
    """

    def __init__(self, records: Mapping[str, Fields], texts: Mapping[str, bytes]) -> None:
        self._texts = dict(texts)
        self._by_path: dict[str, dict[str, Fields]] = {}
        self._order = 0
        for name, record in records.items():
            self.note(name, record.get("placements", {}), {})

    def note(self, name: str, placements: Mapping[str, Fields], before: Mapping[str, bytes | None]) -> None:
        self._texts.update({digest(content): content for content in before.values() if content is not None})
        for path, placement in placements.items():
            self._by_path.setdefault(path, {})[name] = placement
            self._order = max(self._order, placement["order"])

    def forget(self, path: str) -> None:
        """Drops the placements of a file that is the original again, as after a reinstall."""
        self._by_path.pop(path, None)

    def placement(
        self, name: str, path: str, before: bytes, after: bytes, is_diff: bool, on_top: bool
    ) -> Fields | None:
        """Which lines the patch `name` adds and removes in a file, as its journal record keeps them.

        None if the records do not account for `before`. `on_top`: it needs other patches' lines.
        """
        others = {key: each for key, each in self._by_path.get(path, {}).items() if key != name}
        newest = max(others.values(), key=lambda each: int(each["order"]), default=None)
        ground = newest["ground"] if newest else digest(before)
        since = newest["since"] if newest else self._order + 1
        others = {
            key: each for key, each in others.items() if each["ground"] == ground and each["order"] >= since
        }
        text = self._texts.get(ground) if newest else before
        weave, layers = _woven(text, others), {GROUND, *others}
        if text is None or weave.text(layers) != before:
            return None
        view, lines = weave.view(layers), numbered_lines(after)
        cuts = [Cut(i + 1, j + 1, lines[k + 1 : m + 1]) for i, j, k, m in edited_regions(before, after)]
        context = CONTEXT_LINES * is_diff
        sites = [Site(max(1, cut.start - context), min(len(view), cut.end + context), [cut]) for cut in cuts]
        ranges = [range_of(view, site) for site in sites]
        rests_on = weave.built_on(view, cuts) | (weave.authors(ranges) if on_top and is_diff else set())
        woven = weave.written(view, cuts, name).lines
        hidden = [a for a, line in zip(woven, woven[1:]) if line[2] == name and a[3] not in (None, name)]
        return {
            "ground": ground,
            "size": len(numbered_lines(text)),
            "order": self._order + 1,
            "since": since,
            "added": _plain([line for line in woven if line[2] == name]),
            "removed": _plain([line for line in woven if line[3] == name]),
            "follows": _plain(hidden),
            "ranges": ranges,
            "rests_on": sorted(rests_on & others.keys()),
        }


def _woven(ground: bytes | None, placements: Mapping[str, Fields]) -> Weave:
    lines = {line[0]: line[1:] for line in Weave.of(ground).lines}
    for name, placement in placements.items():
        lines.update((key, (text, name, None)) for key, text in _lines(placement["added"]))
    for name, placement in placements.items():
        for key, text in _lines(placement["removed"]):
            lines[key] = (text, lines[key][1] if key in lines else GROUND, name)
    for placement in placements.values():
        for key, text in _lines(placement["follows"]):
            lines.setdefault(key, (text, GONE, None))
    return Weave([(key, *line) for key, line in sorted(lines.items())])


def _lines(plain: Any) -> list[tuple[Key, bytes]]:
    return [(tuple(key), text.encode(errors="surrogateescape")) for key, text in plain]


def _plain(lines: list[WovenLine]) -> list[tuple[Key, str]]:
    return [(key, text.decode(errors="surrogateescape")) for key, text, _, _ in lines]
