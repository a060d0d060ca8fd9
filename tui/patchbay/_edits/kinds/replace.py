"""`replace`: replaces text that occurs exactly once."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from patchbay._edits.edit import (
    AFTER,
    BEFORE,
    MATCHES_NEITHER,
    Edit,
    EditState,
    Files,
    Finding,
    Functions,
    Table,
    place_key,
)
from patchbay._edits.text import Offsets, Splice, Text, closest, decode, function_around, outside, unify
from patchbay._edits.text_edit import TextEdit
from patchbay._target.core.scopes import depth_of

CONTEXT_LINES = 3
_TOKEN = r"\d[\w.]*\w|\w+"


class Occurrence(NamedTuple):
    """Where the old text was, and exactly how the file wrote it."""

    above: str
    old: str
    below: str
    twins: int  # how often the new text occurred elsewhere
    offset: int  # decides between places whose contexts are alike

    def _beside(self, text: Text, span: Offsets) -> tuple[str, str]:
        """As much of the text on each side of a span as was kept of the context."""
        start, end = span
        return text.body[max(0, start - len(self.above)) : start], text.body[end : end + len(self.below)]

    def likeness(self, text: Text, span: Offsets) -> int:
        above, below = self._beside(text, span)
        return _shared_start(above[::-1], self.above[::-1]) + _shared_start(below, self.below)

    def surrounds(self, text: Text, span: Offsets) -> bool:
        return self.likeness(text, span) == len(self.above) + len(self.below)

    def is_extended(self, text: Text, span: Offsets) -> bool:
        """Whether a name or number at an end of our text has grown, as 6000 does into 60000."""
        start, end = span
        body = text.body
        ends = (
            (body[start - 1 : start], self.above[-1:], body[start]),
            (body[end : end + 1], self.below[:1], body[end - 1]),
        )
        above, below = self._beside(text, span)
        is_here = self.above.endswith(above) or self.below.startswith(below)
        return is_here and any(
            _is_word(now) and _is_word(own) and not _is_word(was) for now, was, own in ends
        )

    def edges(self, text: Text) -> tuple[list[int], list[int]]:
        """Each place where the context above ends, and where the context below starts."""
        starts = [end for _, end in text.find_all(unify(self.above))] if self.above else [0]
        ends = [start for start, _ in text.find_all(unify(self.below))] if self.below else [len(text.body)]
        return starts, ends

    def between(self, text: Text) -> Offsets | None:
        """The text now between the two contexts, if each still occurs exactly once."""
        starts, ends = self.edges(text)
        return (starts[0], ends[0]) if len(starts) == len(ends) == 1 and starts <= ends else None


class Replace(TextEdit):
    by_text = True

    def __init__(self, path: str, old: str, new: str, function: str | None = None) -> None:
        super().__init__(path, function or "", new)
        self._function = function
        self._old = old
        self._new = new
        # A name or number that the edit changes must match whole: `T = 60` is not in `T = 6000`.
        old_tokens, new_tokens = (re.findall(f"{_TOKEN}|.", form, re.DOTALL) for form in (old, new))
        self._changes_first = old_tokens[:1] != new_tokens[:1]
        self._changes_last = old_tokens[-1:] != new_tokens[-1:]
        # New text that defines something, or is indented otherwise, may start in another function.
        same_depth = len({depth_of(form.encode(errors="replace").splitlines()) for form in (old, new)}) == 1
        self._stays_home = same_depth and not re.search(r"\b(?:def|class)\b|@", old + new)

    def inspect_text(self, text: Text, memo: str | None) -> Finding:
        form = self._form(text, _site(memo))
        if form is not EditState.NEITHER:
            return AFTER if form is EditState.AFTER else BEFORE
        olds, _ = self._matches(text)
        if len(olds) > 1:
            lines = ", ".join(str(text.line_number(start)) for start, _ in olds[:5])
            cause = f"the text to replace occurs {len(olds)} times (lines {lines}), and must occur once."
            return self.drift(text, olds[0], cause, self._old)
        cause = MATCHES_NEITHER
        strays = [span for span in text.find_all(self._old) if not self._is_home(text, span)]
        if strays and memo is None and not olds:
            cause = f"the text to replace is only in {function_around(text, strays[0]) or 'the module'}."
            return self.drift(text, strays[0], cause, self._old)
        if memo is None and (inside := self._matches(text, whole=False)[0]):
            cause = "the text to replace is there only as part of a longer name or number."
            return self.drift(text, inside[0], cause, self._old)
        if (site := _site(memo)) and (span := site.between(text)):
            return self.drift(text, span, cause, self._new, partly_made=True)
        old, new = (closest(text, form) or (0.0, None) for form in (self._old, self._new))
        if old[1] and text.body[slice(*old[1])].split() == self._old.split():
            return self.drift(text, old[1], "the text to replace differs only in white space.", self._old)
        if new[0] > old[0]:
            return self.drift(text, new[1], cause, self._new, partly_made=site is not None)
        return self.drift(text, old[1], cause if old[1] else "the text to replace is not there.", self._old)

    def functions(self, files: Files) -> Functions:
        text = self._text(files)
        olds = self._matches(text)[0] if self.path.endswith(".py") and self._function is None else []
        return {place_key(self.path, self._old, self._new): function_around(text, span) for span in olds}

    def within(self, functions: Functions) -> Edit:
        function = functions.get(place_key(self.path, self._old, self._new))
        return self if self.place or function is None else Replace(self.path, self._old, self._new, function)

    def _is_home(self, text: Text, span: Offsets) -> bool:
        return self._function is None or self._function == function_around(text, span)

    def is_applied(self, files: Files, memo: str | None) -> bool:
        content = files[self.path]
        return content is not None and self._form(decode(content), _site(memo)) is EditState.AFTER

    def is_chance(self, files: Files) -> bool:
        text = self._text(files)
        return bool(self._new) and len(outside(text.find_all(self._new), text.find_all(self._old))) > 1

    def apply_text(self, text: Text) -> bytes:
        return text.spliced(Splice(*self._matches(text)[0][0], self._new))

    def remember_text(self, text: Text) -> str | None:
        olds, news = self._matches(text)[0], self._matches(text, whole=False)[1]
        start, end = above, below = olds[0]
        for _ in range(CONTEXT_LINES):
            above = text.previous_line(text.line_start(above))
            below = text.next_line(below)
        return json.dumps(
            [text.body[above:start], text.body[start:end], text.body[end:below], len(news), start]
        )

    def revert_text(self, text: Text, memo: str | None) -> Iterator[bytes]:
        site = _site(memo)
        for span in self._applied_spans(text, site):
            if site:
                yield text.spliced(Splice(*span, site.old, verbatim=True))
            yield text.spliced(Splice(*span, self._old))

    def clear_text(self, text: Text, memo: str | None) -> bytes | None:
        if (site := _site(memo)) and (span := site.between(text)):
            return text.spliced(Splice(*span, site.old, verbatim=True))
        return None

    def _form(self, text: Text, site: Occurrence | None) -> EditState:
        olds, news = self._matches(text)[0], self._matches(text, whole=site is None)[1]
        if not self._new:
            return {0: EditState.AFTER, 1: EditState.BEFORE}.get(len(olds), EditState.NEITHER)
        if site:
            news = [span for span in news if not site.is_extended(text, span)]
        if site and (len(news) > site.twins or any(site.surrounds(text, span) for span in news)):
            return EditState.AFTER
        if len(olds) == 1:
            # An insertion that was edited afterwards still holds the old text.
            edited = site and self._old in self._new and site.between(text) not in (None, olds[0])
            return EditState.NEITHER if edited else EditState.BEFORE
        return EditState.AFTER if news and not olds and not site else EditState.NEITHER

    def _matches(self, text: Text, whole: bool = True) -> tuple[list[Offsets], list[Offsets]]:
        """Returns the spans of the old text, and those of the new.

        Without `whole`, matches inside longer words count too, as they do in a memo.
        """
        olds, news = text.find_all(self._old), text.find_all(self._new) if self._new else []
        if whole:
            fits = _is_whole if any(_is_whole(text, span) for span in olds + news) else self._is_near_enough
            olds, news = ([span for span in spans if fits(text, span)] for spans in (olds, news))
        olds, news = outside(olds, news), outside(news, olds)
        if self._stays_home:
            news = [span for span in news if self._is_home(text, span)]
        return [span for span in olds if self._is_home(text, span)], news

    def _is_near_enough(self, text: Text, span: Offsets) -> bool:
        """Whether a match splits no name or number at an end that the edit changes, or at an underscore."""
        start, end = span
        first = self._changes_first or text.body[start - 1 : start] == "_"
        last = self._changes_last or text.body[end : end + 1] == "_"
        return not (first and _splits_token(text, start)) and not (last and _splits_token(text, end))

    def _applied_spans(self, text: Text, site: Occurrence | None) -> list[Offsets]:
        """The spans where the replacement may have been applied, the likeliest first.

        A deletion leaves no text, so it is found by the context in its memo.
        """
        spans = self._matches(text, whole=site is None)[1]
        if site is None:
            return spans
        if not self._new:
            starts, ends = site.edges(text)
            spans = [(offset, offset) for offset in starts + ends]
        return sorted(spans, key=lambda span: (-site.likeness(text, span), abs(span[0] - site.offset)))


def _is_whole(text: Text, span: Offsets) -> bool:
    return not any(_splits_token(text, offset) for offset in span)


def _splits_token(text: Text, offset: int) -> bool:
    start = max(text.line_start(offset), offset - 200)
    tokens = re.compile(_TOKEN).finditer(text.body, start, offset + 2)
    return any(token.start() < offset < token.end() for token in tokens)


def _is_word(character: str) -> bool:
    return character.isalnum() or character == "_"


def _shared_start(one: str, other: str) -> int:
    differing = (index for index, pair in enumerate(zip(one, other)) if pair[0] != pair[1])
    return next(differing, min(len(one), len(other)))


def _site(memo: str | None) -> Occurrence | None:
    try:
        above, old, below, twins, offset = json.loads(memo or "")
        return Occurrence(str(above), str(old), str(below), int(twins), int(offset))
    except (ValueError, TypeError):
        return None


def build(table: Table) -> list[Edit]:
    path, old, new = table.path("file"), unify(table.text("old")), unify(table.text("new"))
    if not old:
        raise table.error("old", "is empty; use the kind `append` to add text at the end")
    if old == new:
        raise table.error("new", "is the same as `old`")
    return [Replace(path, old, new, table.optional_text("function") or None)]
