"""Prose and diffs as one list of entries, and their wrapping into rows of any width."""

from __future__ import annotations

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import cache, cached_property
from itertools import groupby, takewhile, zip_longest
from typing import TYPE_CHECKING, NamedTuple

from patchbay._app.render.spans import escaped, wrap_points
from patchbay._diffs.differ import Row, printable_line, rows, unified
from patchbay._planning.comparison import Comparison
from patchbay._reports.lines import Line
from patchbay._target.core.hunks import lines_of
from patchbay._target.core.scopes import function_of

if TYPE_CHECKING:
    from pygments.lexer import Lexer

DocumentItem = Line | Comparison

CODE = ("context", "removed", "added")
DEFAULT_CONTEXT = 3
FIRST_SCREENFUL = 60
BOTH_NUMBERS_FROM = 100  # columns
FULL_INDENT_FROM = 70
SIDE_BY_SIDE_FROM = 120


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
        if self.counterpart is not None:
            for start, end in changed_words(self.text, self.counterpart):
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

    def prehighlighted(self) -> Document:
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
    spans = [(escaped(text), role) for text, role in line]
    return DocumentLine("prose", "".join(text for text, _ in spans), spans)


def _compared(comparison: Comparison, context: int) -> list[DocumentLine]:
    path, before, after, drift, first_line = comparison
    shown = rows(before, after, context, first_line)
    old, new = HighlightedFile(path, before, first_line), HighlightedFile(path, after, first_line)
    counterparts = _counterparts(shown)
    added, removed = (sum(row.kind == kind for row in shown) for kind in ("added", "removed"))
    fate = ""
    if before is None or after is None:
        fate = " new" if before is None else " deleted"
    tally = [
        (fate, "faint"),
        (f" +{added}" if added else "", "good"),
        (f" -{removed}" if removed else "", "bad"),
    ]
    entries = [DocumentLine("file", escaped(path), () if drift else tally)]
    if drift:
        entries.append(_prose([("- expected", "bad"), ("   ", ""), ("+ found", "good")]))
    margin, two_sided = 0, before is not None and after is not None
    for index, (kind, old_number, new_number, text) in enumerate(shown):
        if kind == "hunk":
            hunk = _hunk_after(shown, index)
            margin = _margin(hunk)
            function = _function_of(hunk, old, new) if two_sided else ""
            entries.append(DocumentLine(kind, escaped(text), [(escaped(function), "")]))
        else:
            source, counterpart = old if kind == "removed" else new, counterparts.get(index)
            entries.append(
                DocumentLine(
                    kind, escaped(text), (), old_number, new_number, source, counterpart, margin, two_sided
                )
            )
    return entries


def _hunk_after(shown: list[Row], heading: int) -> list[Row]:
    following = (shown[index] for index in range(heading + 1, len(shown)))
    return list(takewhile(lambda row: row.kind != "hunk", following))


def _function_of(hunk: list[Row], old: HighlightedFile, new: HighlightedFile) -> str:
    """Names the function of the hunk's first changed line, since its context may begin in another."""
    changed = next((row for row in hunk if row.kind != "context" and row.text.strip()), None)
    if changed is None:
        return ""
    return old.function_at(changed.old) if changed.old else new.function_at(changed.new or 0)


def _margin(hunk: list[Row]) -> int:
    return min((len(row.text) - len(row.text.lstrip(" ")) for row in hunk if row.text.strip()), default=0)


def _counterparts(shown: list[Row]) -> dict[int, str]:
    """Pairs each run of removed lines with the added ones that follow it."""
    counterparts: dict[int, str] = {}
    removed: list[int] = []
    for kind, run in groupby(range(len(shown)), key=lambda index: shown[index].kind):
        indexes = list(run)
        if kind == "added":
            for old, new in _pairs(shown, removed, indexes):
                counterparts[old], counterparts[new] = escaped(shown[new].text), escaped(shown[old].text)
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


class Stretch(NamedTuple):
    """The characters of an entry that are on one row."""

    entry: int
    start: int
    end: int
    indent: int | None  # None on the entry's first row


class ScreenRow(NamedTuple):
    entry: int
    cells: tuple[Stretch | None, ...]  # one; or side by side, the old and the new


class WrappedDocument:
    def __init__(self, document: Document, width: int, compact: bool, side_by_side: bool) -> None:
        """A changed line is always whole. `compact` cuts context, and drops a hunk's own indent."""
        self.document = document
        self.width = width
        self.half = (width - 1) // 2
        self.both_numbers = width >= BOTH_NUMBERS_FROM
        self.side_by_side = side_by_side
        self.rows: list[ScreenRow] = []
        self._compact = compact
        self._first_rows: dict[int, int] = {}  # by entry, for those folded so far

    def count(self, exact_to: int) -> int:
        """The number of rows: exact up to row `exact_to`, and counting one for each entry beyond it."""
        while self._waiting and len(self.rows) <= exact_to:
            self._fold_next()
        return len(self.rows) + self._waiting

    def row_of(self, entry: int) -> int:
        while self._waiting and entry not in self._first_rows:
            self._fold_next()
        return self._first_rows.get(entry, len(self.rows))

    @property
    def _waiting(self) -> int:
        return len(self.document.entries) - len(self._first_rows)

    def _fold_next(self) -> None:
        index = len(self._first_rows)
        entry = self.document.entries[index]
        if not (self.side_by_side and entry.kind in CODE and entry.two_sided):
            self._first_rows[index] = len(self.rows)
            stretches = self._stretches(index, self.width, 2 if self.both_numbers else 1)
            self.rows += [ScreenRow(index, (stretch,)) for stretch in stretches]
            return
        for pair in self._paired_rows(index):
            present = [side for side in pair if side is not None]
            self._first_rows.update(dict.fromkeys(present, len(self.rows)))
            sides = [[] if side is None else self._stretches(side, self.half, 1) for side in pair]
            self.rows += [ScreenRow(present[0], cells) for cells in zip_longest(*sides)]

    def _paired_rows(self, start: int) -> list[tuple[int | None, int | None]]:
        """A run of removed lines and the added ones after it, with each line opposite its replacement."""
        entries, end = self.document.entries, start
        if entries[start].kind == "context":
            return [(start, start)]
        runs: list[list[int]] = [[], []]
        for run, kind in zip(runs, ("removed", "added"), strict=True):
            while end < len(entries) and entries[end].kind == kind:
                run.append(end)
                end += 1
        if all(runs) and any(entries[run[0]].counterpart is None for run in runs):
            return list(zip_longest(runs[0][::-1], runs[1][::-1]))[::-1]
        return list(zip_longest(runs[0], runs[1]))

    def _stretches(self, index: int, width: int, numbers: int) -> list[Stretch]:
        entry = self.document.entries[index]
        first = entry.margin if self._compact and width < FULL_INDENT_FROM and entry.kind in CODE else 0
        text, hang = entry.text[first:], 0
        if entry.kind == "prose":
            hang = _prose_hang(entry, width)
            cuts = wrap_points(text, width, hang)
        elif entry.kind not in CODE or (self._compact and entry.kind == "context"):
            cuts = [(0, min(len(text), width))]
        else:
            room = max(width - (self.document.digits + 1) * numbers - 2, 4)
            hang = min(len(text) - len(text.lstrip()) + 2, room // 3)
            cuts = wrap_points(text, room, hang, code=True)
        return [Stretch(index, first + a, first + b, hang if a else None) for a, b in cuts]


def _prose_hang(entry: DocumentLine, width: int) -> int:
    """The indent for a wrapped line's later rows: its own, or its last column's if it is a table's row."""
    columns = list(re.finditer(r"^ +|^[✓✗▲] | {2,}(?=\S)", entry.text[: width // 2]))
    return columns[-1].end() if columns else 0


# Syntax and changed words, worked out only for the lines that come into view.

CHUNK_LINES = 30
MAX_LOOK_BACK = 200
MAX_LINE_LENGTH = 1000

_LANGUAGES = {
    "py": "python",
    "pyi": "python",
    "json": "json",
    "toml": "toml",
    "yaml": "yaml",
    "sh": "bash",
    "jinja": "jinja",
    **dict.fromkeys(("c", "cpp", "cu", "cuh", "h", "hpp"), "cpp"),
}
_ROLES = {
    "Token.Keyword.Constant": "number",
    "Token.Keyword": "keyword",
    "Token.Operator.Word": "keyword",
    "Token.Literal.String": "string",
    "Token.Literal.Number": "number",
    "Token.Comment": "comment",
    "Token.Name.Function": "function",
    "Token.Name.Class": "function",
    "Token.Name.Decorator": "function",
    "Token.Name.Builtin": "builtin",
    "Token.Name.Exception": "builtin",
}
_OUTSIDE_STRINGS = re.compile(rb"\s*(async def|def|class) \w+[(:]")
_TOKEN = re.compile(r"\w+|\s+|.")


class HighlightedFile:
    """One side of a comparison."""

    def __init__(self, path: str, content: bytes | None, first_line: int) -> None:
        self._language = _LANGUAGES.get(path.rpartition(".")[2])
        self._content = content or b""
        self._first_line = first_line
        self._chunks: dict[int, list[list[str]]] = {}

    def roles(self, number: int) -> list[str]:
        """A role for each character of a line; fewer, or none, where it is not highlighted."""
        if self._language is None:
            return []
        chunk, offset = divmod(number - self._first_line, CHUNK_LINES)
        if chunk not in self._chunks:
            self._chunks[chunk] = self._lex(self._language, chunk * CHUNK_LINES)
        lines = self._chunks[chunk]
        return lines[offset] if offset < len(lines) else []

    def function_at(self, number: int) -> str:
        return function_of(self._lines, number - self._first_line) if self._language == "python" else ""

    @cached_property
    def _lines(self) -> list[bytes]:
        return lines_of(self._content)

    def _lex(self, language: str, first: int) -> list[list[str]]:
        # Starting at a definition keeps a chunk that begins inside a docstring from being read inside out.
        earlier = range(min(first, len(self._lines) - 1), max(first - MAX_LOOK_BACK, -1), -1)
        start = next((at for at in earlier if at == 0 or _OUTSIDE_STRINGS.match(self._lines[at])), first)
        text = "".join(
            escaped(printable_line(line[:MAX_LINE_LENGTH].rstrip(b"\r\n"))) + "\n"
            for line in self._lines[start : first + CHUNK_LINES]
        )
        lines: list[list[str]] = [[]]
        for _, token, value in _lexer(language).get_tokens_unprocessed(text):
            role = _role(token)
            head, *rest = value.split("\n")
            lines[-1] += [role] * len(head)
            lines += [[role] * len(part) for part in rest]
        return lines[first - start :]


def highlighted(path: str, content: bytes) -> list[Line]:
    """Highlights a short piece of code in full."""
    source, lines = HighlightedFile(path, content, 0), []
    for number, raw in enumerate(lines_of(content)):
        text = escaped(printable_line(raw.rstrip(b"\r\n")))
        cells = zip_longest(text, source.roles(number)[: len(text)], fillvalue="")
        runs = groupby(cells, key=lambda cell: cell[1])
        lines.append([("".join(character for character, _ in run), role) for role, run in runs])
    return lines


@cache
def _lexer(language: str) -> Lexer:
    from pygments.lexers import get_lexer_by_name

    return get_lexer_by_name(language)


@cache
def _role(token: object) -> str:
    return next((role for prefix, role in _ROLES.items() if str(token).startswith(prefix)), "")


def changed_words(text: str, other: str) -> list[tuple[int, int]]:
    """The stretches of `text` that `other` lacks; none if the two have too little in common to compare."""
    if max(len(text), len(other)) > MAX_LINE_LENGTH:
        return []
    words, others = _TOKEN.findall(text), _TOKEN.findall(other)
    stretches, shared = [], 0
    for kind, start, end, _, _ in SequenceMatcher(None, words, others, autojunk=False).get_opcodes():
        stretch = "".join(words[start:end])
        if kind == "equal":
            shared += len(stretch.strip())
        elif stretch:
            offset = len("".join(words[:start]))
            stretches.append((offset, offset + len(stretch)))
    return stretches if 3 * shared >= min(len(text.strip()), len(other.strip())) > 0 else []
