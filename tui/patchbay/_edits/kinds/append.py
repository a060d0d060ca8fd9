"""`append`: adds lines at the end of a file. Others may follow them, so patches revert in any order."""

from __future__ import annotations

from collections.abc import Iterator

from patchbay._edits.edit import AFTER, BEFORE, Edit, Files, Finding, Table
from patchbay._edits.python.source_edit import code_of
from patchbay._edits.text import Offsets, Splice, Text, closest, outside
from patchbay._edits.text_edit import TextEdit

TAIL_CHARACTERS = 200


class Append(TextEdit):
    def __init__(self, path: str, code: str) -> None:
        super().__init__(path, "the end of the file", code)
        self._code = code

    def inspect_text(self, text: Text, memo: str | None) -> Finding:
        if len(self._matches(text)) > _parse_memo(memo)[0]:
            return AFTER
        if span := self._edited_copy(text, memo):
            return self.drift(text, span, "the appended lines were edited.", self._code, partly_made=True)
        return BEFORE

    def fits(self, files: Files, memo: str | None) -> bool:
        return super().fits(files, memo) or (
            memo is None and self.is_applied(files, None) and self.is_chance(files)
        )

    def is_chance(self, files: Files) -> bool:
        text = self._text(files)
        return all(text.body[end:].strip() for _, end in self._matches(text))

    def apply_text(self, text: Text) -> bytes:
        # A file with no final line end could not keep that, were blank lines to follow the code.
        code = self._code.rstrip("\n") + "\n" if text.unterminated else self._code
        return text.spliced(Splice(len(text.body), len(text.body), code))

    def remember_text(self, text: Text) -> str | None:
        tail = text.excerpt(max(0, len(text.body) - TAIL_CHARACTERS), len(text.body))
        return f"{len(self._matches(text))}:{tail}"

    def revert_text(self, text: Text, memo: str | None) -> Iterator[bytes]:
        for span in reversed(self._matches(text)):
            yield text.spliced(Splice(*span))

    def clear_text(self, text: Text, memo: str | None) -> bytes | None:
        span = self._edited_copy(text, memo)
        if span is None:
            return None
        above, below = (len(self._code) - len(strip(self._code, "\n")) for strip in (str.lstrip, str.rstrip))
        return text.spliced(Splice(*text.over_blank_lines(span, above, below - 1)))

    def _matches(self, text: Text) -> list[Offsets]:
        """The spans where the appended code is, each with the blank lines around it that are still there."""
        spans: list[Offsets] = []
        for code in (self._code, self._code.rstrip("\n") + "\n", self._code.strip("\n") + "\n"):
            spans += outside(
                [span for span in text.find_all(code) if text.line_start(span[0]) == span[0]], spans
            )
        return sorted(set(spans))

    def _edited_copy(self, text: Text, memo: str | None) -> Offsets | None:
        """Finds an edited copy of the appended code, after what used to be the end of the file."""
        if memo is None:
            return None
        tail = _parse_memo(memo)[1]
        ends = [end for _, end in text.find_all(tail)] if tail else [0]
        found = closest(text, self._code, ends[-1]) if ends else None
        return found[1] if found else None


def _parse_memo(memo: str | None) -> tuple[int, str]:
    """Reads a memo: how often the file held the code before the edit, and the text that it ended with."""
    count, _, tail = (memo or "").partition(":")
    return int(count) if count.isdecimal() else 0, tail


def build(table: Table) -> list[Edit]:
    return [Append(table.path("file"), code_of(table)[0])]
