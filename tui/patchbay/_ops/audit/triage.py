"""Sorts an audit's files by how much they matter, and measures each change."""

from __future__ import annotations

import re
from enum import Enum

from patchbay._diffs.differ import edited_regions, is_binary
from patchbay._ops.audit.audit import Audit, AuditedFile
from patchbay._ops.audit.shipped_bytes import OriginalSources, unexplained_changes
from patchbay._ops.dialogue import Dialogue
from patchbay._target.core.named_tuple import NamedTuple

MAX_COUNTED_FILES = 1000
MANY_FILES = 100  # With fewer, counting is too quick to need a progress bar.

COMPILED = re.compile(r"\.(so(\.\d+)*|a|o|cubin|bin|pt|safetensors)$")  # large, and made of no lines


class FileGroup(Enum):
    """The groups of changed files, in the order shown. Unknown start-up hooks come after UNEXPLAINED."""

    BROKEN = "broken"  # no longer compiles, whoever changed it
    UNEXPLAINED = "unexplained"
    EXPLAINED = "explained"
    LITTER = "litter"  # a copy left by an editor or by `patch`, which Python never imports


class LineCounts(NamedTuple):
    added: int
    removed: int


def group_of(file: AuditedFile) -> FileGroup:
    if file.compile_error:
        return FileGroup.BROKEN
    if file.explained:
        return FileGroup.EXPLAINED
    return FileGroup.LITTER if file.litter else FileGroup.UNEXPLAINED


def grouped_files(audit: Audit) -> dict[FileGroup, list[AuditedFile]]:
    """The audit's files by group. Every group is there, even an empty one."""
    groups: dict[FileGroup, list[AuditedFile]] = {group: [] for group in FileGroup}
    for file in audit.files:
        groups[group_of(file)].append(file)
    return groups


def line_counts(audit: Audit, sources: OriginalSources, dialogue: Dialogue) -> dict[str, LineCounts]:
    """The lines added and removed in each changed file whose original is available.

    In an unexplained file, patches' own lines do not count.
    """
    ranked = [file for files in grouped_files(audit).values() for file in files]
    files = [file for file in ranked if not COMPILED.search(file.path)][:MAX_COUNTED_FILES]
    unexplained = unexplained_changes(
        audit, [file for file in files if not file.explained], sources, dialogue
    )
    versions = {each.path: (each.before, each.after) for each in unexplained.comparisons}
    for file in files:
        if file.explained and (stack := audit.reading.survey.stacks.at(file.path)):
            versions[file.path] = (stack.base[file.path], stack.top[file.path])
    counts = {}
    for done, (path, (before, after)) in enumerate(versions.items()):
        dialogue.progress(
            "Counting changed lines", done, len(versions) if len(versions) > MANY_FILES else None
        )
        if not is_binary(before) and not is_binary(after):
            regions = edited_regions(before or b"", after or b"")
            counts[path] = LineCounts(
                sum(end - start for _, _, start, end in regions),
                sum(end - start for start, end, _, _ in regions),
            )
    return counts
