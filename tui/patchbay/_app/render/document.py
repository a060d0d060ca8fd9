"""Prose and diffs as one list of entries, ready to be drawn at any width."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby, takewhile

from patchbay._app.render.spans import harmless
from patchbay._app.render.syntax import HighlightedFile, changed_words
from patchbay._diffs.differ import Row, rows, unified
from patchbay._planning.comparison import Comparison
from patchbay._reports.lines import Line
from patchbay._target.core.named_tuple import NamedTuple

DocumentItem = Line | Comparison

CODE = ("context", "removed", "added")
DEFAULT_CONTEXT = 3
FIRST_SCREENFUL = 60


class DocumentLine(NamedTuple):
    kind: str  # "prose", "listed" (in the list of files), "file", "hunk", or one of CODE
    text: str
    spans: Sequence[tuple[str, str]] = ()  # prose: all of it; otherwise, what follows the text
    old: int | None = None
    new: int | None = None
    source: HighlightedFile | None = None
    counterpart: str | None = None  # the line that it replaces, or that replaces it
    margin: int = 0  # the indent that all the lines of its hunk share
    two_sided: bool = False  # its file is neither new nor deleted

    def roles(self) -> list[str]:
        """The style roles of each character of the line."""
        if self.source is None:
            return [role for text, role in self.spans for _ in text]
        roles = self.source.roles(self.new or self.old or 0)[: len(self.text)]
        if self.kind == "context":
            roles = [role and f"{role} context-{role}" for role in roles]
        roles += [""] * (len(self.text) - len(roles))
        for start, end in changed_words(self.text, self.counterpart) if self.counterpart is not None else ():
            roles[start:end] = [f"{role} {self.kind}-word" for role in roles[start:end]]
        return roles


class Document:
    def __init__(self, parts: Sequence[DocumentItem] = (), context: int = DEFAULT_CONTEXT) -> None:
        self.parts = list(parts)
        self.context = context
        self.comparisons = [part for part in parts if isinstance(part, Comparison)]
        self.entries: list[DocumentLine] = []
        for part in parts:
            if not isinstance(part, Comparison):
                self.entries.append(_prose(part))
                continue
            if self.entries and self.entries[-1].kind != "prose":
                self.entries.append(_prose([]))
            self.entries += _compared(part, context)
        self._list_files()
        self.digits = len(str(max((entry.new or entry.old or 0 for entry in self.entries), default=0)))

    def _list_files(self) -> None:
        starts = self.starts("file")
        files = {self.entries[at].text: self.entries[at] for at in starts}
        if len(files) > 1:
            listed = [entry._replace(kind="listed") for entry in files.values()]
            self.entries[starts[0] : starts[0]] = [
                _prose([(f"{len(files):,} files", "strong")]),
                *listed,
                _prose([]),
            ]

    def warmed(self) -> Document:
        """Highlights its start, so that the thread that draws need not load the lexer."""
        for entry in self.entries[:FIRST_SCREENFUL]:
            entry.roles()
        return self

    def starts(self, kind: str) -> list[int]:
        return [index for index, entry in enumerate(self.entries) if entry.kind == kind]

    def as_diff(self) -> str:
        diffs = (unified(path, before, after, self.context) for path, before, after, _, _ in self.comparisons)
        return b"".join(diffs).decode(errors="backslashreplace")


def _prose(line: Line) -> DocumentLine:
    spans = [(harmless(text), role) for text, role in line]
    return DocumentLine("prose", "".join(text for text, _ in spans), spans)


def _compared(comparison: Comparison, context: int) -> list[DocumentLine]:
    path, before, after, drift, first_line = comparison
    shown = rows(before, after, context, first_line)
    old, new = HighlightedFile(path, before, first_line), HighlightedFile(path, after, first_line)
    counterparts = _counterparts(shown)
    added, removed = (sum(row.kind == kind for row in shown) for kind in ("added", "removed"))
    fate = " new" if before is None else " deleted" if after is None else ""
    tally = [(fate, "faint"), (f" +{added}" * bool(added), "good"), (f" -{removed}" * bool(removed), "bad")]
    entries = [DocumentLine("file", harmless(path), () if drift else tally)]
    if drift:
        entries.append(_prose([("- expected", "bad"), ("   ", ""), ("+ found", "good")]))
    margin, two_sided = 0, before is not None and after is not None
    for index, (kind, old_number, new_number, text) in enumerate(shown):
        if kind == "hunk":
            margin = _margin(shown, index)
            function = _function_of(shown, index, old, new) if two_sided else ""
            entries.append(DocumentLine(kind, harmless(text), [(harmless(function), "")]))
        else:
            source, counterpart = old if kind == "removed" else new, counterparts.get(index)
            entries.append(
                DocumentLine(
                    kind, harmless(text), (), old_number, new_number, source, counterpart, margin, two_sided
                )
            )
    return entries


def _function_of(shown: list[Row], heading: int, old: HighlightedFile, new: HighlightedFile) -> str:
    """Names the function of the hunk's first changed line, since its context may begin in another."""
    following = takewhile(
        lambda row: row.kind != "hunk", (shown[at] for at in range(heading + 1, len(shown)))
    )
    changed = next((row for row in following if row.kind != "context" and row.text.strip()), None)
    if changed is None:
        return ""
    return old.function_at(changed.old) if changed.old else new.function_at(changed.new or 0)


def _margin(shown: list[Row], heading: int) -> int:
    following = (shown[index] for index in range(heading + 1, len(shown)))
    lines = takewhile(lambda row: row.kind != "hunk", following)
    return min((len(row.text) - len(row.text.lstrip(" ")) for row in lines if row.text.strip()), default=0)


def _counterparts(shown: list[Row]) -> dict[int, str]:
    """Pairs each run of removed lines with the added ones that follow it."""
    counterparts: dict[int, str] = {}
    removed: list[int] = []
    for kind, run in groupby(range(len(shown)), key=lambda index: shown[index].kind):
        indexes = list(run)
        if kind == "added":
            for old, new in _pairs(shown, removed, indexes):
                counterparts[old], counterparts[new] = harmless(shown[new].text), harmless(shown[old].text)
        removed = indexes if kind == "removed" else []
    return counterparts


def _pairs(shown: list[Row], removed: list[int], added: list[int]) -> list[tuple[int, int]]:
    """Pairs removed lines with added ones.

    Runs of unlike length line up at their starts or their ends, whichever shares more words.
    """
    from_start = list(zip(removed, added, strict=False))
    if len(removed) == len(added):
        return from_start
    from_end = list(zip(reversed(removed), reversed(added), strict=False))

    def shared(pairs: list[tuple[int, int]]) -> int:
        return sum(len(set(shown[old].text.split()) & set(shown[new].text.split())) for old, new in pairs)

    return max(from_start, from_end, key=shared)
