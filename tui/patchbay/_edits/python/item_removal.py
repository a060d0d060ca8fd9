"""Taking items out of a call or a dictionary without LibCST: the inverse of how they are added."""

from __future__ import annotations

import re
from collections.abc import Iterator

from patchbay._edits.text import Offsets, Splice, Text


def without_item(text: Text, item: Offsets, previous_end: int, next_start: int) -> Iterator[bytes]:
    """Yields the file with one argument or dictionary entry removed, in each likely layout.

    `previous_end` and `next_start` are the edges of its neighbours, or of the brackets.
    """
    before, after = _bare(text.body[previous_end : item[0]]), _bare(text.body[item[1] : next_start])
    comma_before, comma_after = before.find(","), after.find(",")
    # `ast` leaves an item's own parentheses out of its span.
    start = item[0] - len(before[comma_before + 1 :].lstrip())
    end = item[1] + len(after.partition(",")[0].rstrip())
    past_comma = item[1] + comma_after + 1 if comma_after >= 0 else end
    line_start, line_end = text.line_start(start), text.next_line(past_comma)
    if not text.body[line_start:start].strip() and not _bare(text.body[past_comma:line_end]).strip():
        lines = Splice(line_start, line_end)
        if comma_after < 0 <= comma_before:
            yield text.spliced(Splice(previous_end + comma_before, previous_end + comma_before + 1), lines)
        yield text.spliced(lines)
    elif comma_before >= 0 and "#" not in text.body[previous_end + comma_before : start]:
        yield text.spliced(Splice(previous_end + comma_before, end))
    else:
        spaced = comma_after >= 0 and text.body.startswith(" ", past_comma)
        yield text.spliced(Splice(start, past_comma + spaced))


def _bare(gap: str) -> str:
    """The text between two items, with its comments blanked out."""
    return re.sub(r"#[^\r\n]*", lambda comment: " " * len(comment[0]), gap)
