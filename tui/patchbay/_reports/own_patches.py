"""What `edit` and `remove` did to the catalog."""

from __future__ import annotations

from patchbay._ops.remove import Removed
from patchbay._ops.revise.edit import Edited
from patchbay._reports.lines import Paragraph, Report, prose
from patchbay._target.core.hints import Hint, Message


def edited_report(patch_id: str, edited: Edited) -> Report:
    if edited.folder is None:
        return [
            Paragraph(
                f"No file was changed, so {patch_id} {'was not made' if edited.is_new else 'is as it was'}."
            ),
            *prose(edited.notes, "warning", 2),
        ]
    return [
        [("Made " if edited.is_new else "Saved ", "good"), (f"{patch_id} in {edited.folder}", "")],
        *prose(edited.notes, "warning", 2),
        *prose(_ways_on(patch_id, edited)),
    ]


def _ways_on(patch_id: str, edited: Edited) -> list[Message]:
    if rivals := edited.collides_with:
        return [
            f"It is not on, and collides with {', '.join(rivals)}.",
            Hint("To have both changes, make this one there", "edit", rivals[:1]),
            Hint("Or make room for it", "revert", rivals),
        ]
    return [] if edited.done else [Hint("It is not on. Apply it", "apply", (patch_id,))]


def removed_report(removed: Removed) -> Report:
    return [
        [("Removed ", "good"), (f"{removed.id}: {removed.source}", "")],
        *prose([*removed.notes, Hint("A copy is kept. Get it back", "add", (removed.kept_at,))], indent=2),
    ]
