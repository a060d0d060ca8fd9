"""Finds a hunk whose context a neighbouring patch has changed. Only a checksum can confirm the result."""

from __future__ import annotations

from patchbay._target.core.hunks import Hunk, fits_of, lines_of, marks_of


def loosened(hunk: Hunk, text: bytes) -> Hunk | None:
    """Returns the hunk with as little context dropped as it takes to find it applied in `text`, or None."""
    marks, old, new = marks_of(hunk), lines_of(hunk.old), lines_of(hunk.new)
    lead, trail = len(marks) - len(marks.lstrip(" ")), len(marks) - len(marks.rstrip(" "))
    if b"".join(new[lead : len(new) - trail]) not in text:
        return None
    for top, bottom in sorted(((a, b) for a in range(lead + 1) for b in range(trail + 1)), key=sum):
        shorter = Hunk(
            b"".join(old[top : len(old) - bottom]),
            b"".join(new[top : len(new) - bottom]),
            hunk.line and hunk.line + top,
            marks=marks[top : len(marks) - bottom],
        )
        if any(fit.made for fit in fits_of(text, shorter)):
            return shorter
    return None
