"""Edits to one text file that already exists: their base class."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from copy import copy

from patchbay._edits.edit import Edit, EditState, Files, Finding
from patchbay._edits.text import Offsets, Text, decode


class TextEdit(Edit):
    def __init__(self, path: str, place: str, adds: str) -> None:
        self.paths = (path,)
        self.path = path
        self.place = place
        self._adds = adds

    @abstractmethod
    def inspect_text(self, text: Text, memo: str | None) -> Finding: ...

    @abstractmethod
    def apply_text(self, text: Text) -> bytes: ...

    @abstractmethod
    def revert_text(self, text: Text, memo: str | None) -> Iterator[bytes]: ...

    def remember_text(self, text: Text) -> str | None:
        """The memo to keep in the journal; see `Edit.remember`."""
        return None

    def clear_text(self, text: Text, memo: str | None) -> bytes | None:
        """Restores a drifted place to the original. None if that would be a guess."""
        return None

    def at(self, path: str) -> Edit:
        moved = copy(self)
        moved.path, moved.paths = path, (path,)
        return moved

    def inspect(self, files: Files, memo: str | None) -> Finding:
        content = files[self.path]
        if content is None:
            return Finding(EditState.MISSING, self.path, cause="this build has no such file.")
        text = decode(content)
        finding = self.inspect_text(text, memo)
        if finding.form is EditState.BEFORE and not text.can_hold(self._adds):
            cause = f"the new text has a character that the file's encoding, {text.encoding}, lacks."
            return Finding(EditState.NEITHER, self.path, place=self.place, cause=cause)
        return finding

    def apply(self, files: Files) -> Files:
        return {self.path: self.apply_text(self._text(files))}

    def remember(self, files: Files) -> str | None:
        return self.remember_text(self._text(files))

    def revert(self, files: Files, memo: str | None) -> Iterator[Files]:
        seen = set()
        for content in self.revert_text(self._text(files), memo):
            if content not in seen:
                seen.add(content)
                yield {self.path: content}

    def clear(self, files: Files, memo: str | None) -> Files | None:
        content = None if files[self.path] is None else self.clear_text(self._text(files), memo)
        return None if content is None else {self.path: content}

    def drift(
        self, text: Text, span: Offsets | None, cause: str, expected: str, partly_made: bool = False
    ) -> Finding:
        line, found = (text.line_number(span[0]), text.excerpt(*span)) if span else (None, "")
        return Finding(EditState.NEITHER, self.path, line, self.place, cause, expected, found, partly_made)

    def _text(self, files: Files) -> Text:
        return decode(files[self.path] or b"")
