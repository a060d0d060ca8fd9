"""The headings and labels of an audit, which are the same in the app and on the command line."""

from __future__ import annotations

from patchbay._ops.audit.audit import ExternalChange
from patchbay._ops.audit.triage import FileGroup

GROUP_TITLES = {
    FileGroup.BROKEN: "No longer compile",
    FileGroup.UNEXPLAINED: "Unexplained edits",
    FileGroup.EXPLAINED: "Explained by patches",
    FileGroup.LITTER: "Leftover backups",
}
UNKNOWN_OUTSIDE = "Unknown start-up hooks and copies"
KNOWN_OUTSIDE = "Known hooks and plugins"


def outside_label(outside: ExternalChange) -> str:
    """One of "hook", "plugin" and "copy"."""
    kind = outside.influence.kind
    return "hook" if kind in ("pth", "sitecustomize") else kind
