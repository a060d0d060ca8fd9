"""--force: puts a patch's lines back to their unpatched form, whatever they hold now."""

from __future__ import annotations

from collections.abc import Iterable

from patchbay._diffs.differ import edited_regions
from patchbay._edits.edit import Files
from patchbay._planning.state.part import Part
from patchbay._target.core.hunks import lines_of

_MARGIN = 3  # lines of context that a hunk needs on each side


def scrubbed(part: Part, files: Files, references: Iterable[Files]) -> Files | None:
    """Returns `files` with the part's places put back to their unpatched form.

    `references` are earlier forms of the files. None if no unpatched form can be had for certain.
    """
    if part.fits(files):
        return files
    if cleared := part.cleared(files):
        return cleared
    for reference in references:
        if made := part.applied(reference):
            result = {
                path: _outside_edits_only(reference[path], made[0][path], files[path]) for path in files
            }
            if part.fits(result):
                return result
    return None


def _outside_edits_only(
    reference: bytes | None, patched: bytes | None, current: bytes | None
) -> bytes | None:
    """Returns `reference` plus the edits in `current` that are not near the patch's lines."""
    if reference == patched:
        return current
    if reference is None or patched is None or current is None:
        return reference
    zones = [(start - _MARGIN, end + _MARGIN) for start, end, _, _ in edited_regions(reference, patched)]
    lines, current_lines = lines_of(reference), lines_of(current)
    for start, end, new_start, new_end in reversed(edited_regions(reference, current)):
        if not any(start < zone_end and end > zone_start for zone_start, zone_end in zones):
            lines[start:end] = current_lines[new_start:new_end]
    return b"".join(lines)
