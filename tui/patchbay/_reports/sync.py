"""What `sync` says of a profile or a recipe."""

from __future__ import annotations

from patchbay._ops.recipes.patch_set import PatchSet
from patchbay._reports.lines import Paragraph, Report, prose
from patchbay._target.core.text import count


def unmanaged_lines(wanted: PatchSet) -> Report:
    """The set's notes, and the effects that Patchbay does not manage. Shown on every sync and check."""
    report = prose(wanted.notes)
    if wanted.unmanaged:
        report.append(Paragraph("Unmanaged, so neither done nor checked by Patchbay:", "warning"))
        report += prose((f"{each.id}: {each.sentence}" for each in wanted.unmanaged), "warning", 2)
    return report


def match_sentence(wanted: PatchSet) -> str:
    matches = f"Matches the {wanted.kind}" + " as it ran on another build" * bool(wanted.guessed)
    if not wanted.unmanaged:
        return f"{matches}."
    ids = ", ".join(dict.fromkeys(each.id for each in wanted.unmanaged))
    return f"{matches}, except for {count(len(wanted.unmanaged), 'unmanaged effect')} of {ids}."
