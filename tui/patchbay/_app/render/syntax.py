"""Syntax and changed words, worked out only for the lines that come into view."""

from __future__ import annotations

import re
from functools import cache, cached_property
from itertools import groupby, zip_longest
from typing import TYPE_CHECKING, Any

from patchbay._app.render.spans import harmless
from patchbay._diffs.differ import printable_line
from patchbay._diffs.enclosing import enclosing_names
from patchbay._reports.lines import Line
from patchbay._target.core.hunks import lines_of

if TYPE_CHECKING:
    from pygments.lexer import Lexer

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
        return enclosing_names(self._lines, number - self._first_line) if self._language == "python" else ""

    @cached_property
    def _lines(self) -> list[bytes]:
        return lines_of(self._content)

    def _lex(self, language: str, first: int) -> list[list[str]]:
        # Starting at a definition keeps a chunk that begins inside a docstring from being read inside out.
        earlier = range(min(first, len(self._lines) - 1), max(first - MAX_LOOK_BACK, -1), -1)
        start = next((at for at in earlier if at == 0 or _OUTSIDE_STRINGS.match(self._lines[at])), first)
        text = "".join(
            harmless(printable_line(line[:MAX_LINE_LENGTH].rstrip(b"\r\n"))) + "\n"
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
    """A short piece of code, all at once."""
    source, lines = HighlightedFile(path, content, 0), []
    for number, raw in enumerate(lines_of(content)):
        text = harmless(printable_line(raw.rstrip(b"\r\n")))
        cells = zip_longest(text, source.roles(number)[: len(text)], fillvalue="")
        runs = groupby(cells, key=lambda cell: cell[1])
        lines.append([("".join(character for character, _ in run), role) for role, run in runs])
    return lines


@cache
def _lexer(language: str) -> Lexer:
    from pygments.lexers import get_lexer_by_name

    return _python_lexer() if language == "python" else get_lexer_by_name(language)


def _python_lexer() -> Lexer:
    """Builds a Python lexer with shorter patterns for names, which is quicker to load.

    Pygments lists every letter of Unicode that a name may hold, which takes a twentieth of a second.
    """
    from pygments.lexers.python import PythonLexer

    def shortened(rule: Any) -> Any:
        is_plain = isinstance(rule, tuple) and isinstance(rule[0], str)
        return (rule[0].replace(PythonLexer.uni_name, r"[^\W\d]\w*"), *rule[1:]) if is_plain else rule

    tokens = {state: list(map(shortened, rules)) for state, rules in PythonLexer.tokens.items()}
    lexer: Lexer = type("ShortPythonLexer", (PythonLexer,), {"tokens": tokens})()
    return lexer


@cache
def _role(token: object) -> str:
    return next((role for prefix, role in _ROLES.items() if str(token).startswith(prefix)), "")


def changed_words(text: str, other: str) -> list[tuple[int, int]]:
    """The stretches of `text` that `other` lacks; none if the two have too little in common to compare."""
    from difflib import SequenceMatcher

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
