"""Merges every file of a patch into the target, from its base or from its own context."""

from __future__ import annotations

from typing import Any

from patchbay._diffs.file_diff import FileDiff
from patchbay._edits.edit import Edit
from patchbay._edits.text import unify
from patchbay._ops.port.base_search import FittedForm
from patchbay._ops.port.builds import TargetBuild
from patchbay._ops.port.form_edits import EditTable, edits_in, paths_of, with_edits
from patchbay._porting.merge import LineSpan, merge_file
from patchbay._porting.outcomes import PortedHunk
from patchbay._porting.without_base import lost, merge_hunk, merge_text
from patchbay._target.core.hunks import Match, lines_of

_BY_TEXT = (
    "diff",
    "replace",
)  # Other kinds find their place by the syntax tree, so where they fit, they fit.


def from_base(base: FittedForm, target: TargetBuild) -> list[PortedHunk]:
    diffs = [each for table in base.tables for each in table.diffs]
    hunks = []
    for path, before in base.before.items():
        own = [table for table in base.tables if path in paths_of(table.edits)]
        by_text = any(table.keys["kind"] in _BY_TEXT for table in own)
        fitting = None if by_text else _where_it_fits(path, own, diffs, target)
        hunks += fitting or merge_file(path, before, base.after[path], target, _spans(path, before, diffs))
    return hunks


def from_context(tables: list[EditTable], target: TargetBuild) -> list[PortedHunk]:
    diffs = [each for table in tables for each in table.diffs]
    hunks: list[PortedHunk] = []
    for path in paths_of(edits_in(tables)):
        if (fitting := _where_it_fits(path, tables, diffs, target)) is not None:
            hunks += fitting
            continue
        for table in tables:
            for diff in table.diffs:
                hunks += _of_diff(diff, target) if (diff.new or diff.old) == path else []
            for edit in [] if table.is_diff else table.edits:
                hunks += _of_edit(table.keys, edit, target) if edit.paths[-1] == path else []
    return hunks


def _where_it_fits(
    path: str, tables: list[EditTable], diffs: list[FileDiff], target: TargetBuild
) -> list[PortedHunk] | None:
    edits = [edit for edit in edits_in(tables) if path in edit.paths]
    before = target.contents(paths_of(edits))
    after = with_edits(before, edits)
    return (
        None
        if after is None
        else merge_file(path, before[path], after[path], target, _spans(path, before[path], diffs))
    )


def _of_diff(diff: FileDiff, target: TargetBuild) -> list[PortedHunk]:
    old, new = (b"".join(hunk.old for hunk in diff.hunks), b"".join(hunk.new for hunk in diff.hunks))
    path = diff.new or diff.old or ""
    if not diff.old or not diff.new:
        return merge_file(path, old if diff.old else None, new if diff.new else None, target)
    if diff.old != diff.new:
        why = f"The patch makes this file from {diff.old}, which has changed."
        return [lost(path, lines_of(old), lines_of(new), target.outline(path), 0, why)]
    return [each for hunk in diff.hunks for each in merge_hunk(path, hunk, target)]


def _of_edit(keys: dict[str, Any], edit: Edit, target: TargetBuild) -> list[PortedHunk]:
    path = edit.paths[-1]
    if keys["kind"] == "replace":
        return merge_text(path, unify(keys["old"]), unify(keys["new"]), target)
    before = {path: None} if edit.creates else target.contents([path])
    if (after := with_edits(before, [edit])) is not None:
        return merge_file(path, before[path], after[path], target)
    if edit.is_made(before, None) and (without := next(edit.revert(before, None), None)):
        return merge_file(path, without[path], before[path], target)
    finding = edit.inspect(before, None)
    code = next((keys[key] for key in ("new", "code", "entries") if key in keys), "")
    old, new = (lines_of(text.encode(errors="replace")) for text in (finding.expected, code))
    return [lost(path, old, new, target.outline(path), (finding.line or 1) - 1, finding.describe())]


def _spans(path: str, content: bytes | None, diffs: list[FileDiff]) -> list[LineSpan]:
    """The lines of the diff's own hunks, where one diff changes the file."""
    own = [diff for diff in diffs if diff.old == diff.new == path]
    if content is None or len(own) != 1:
        return []
    match = Match(content, own[0].hunks)
    return [(match.line_at(fits[0].start) - 1, match.line_at(fits[0].end) - 1) for fits in match.fits if fits]
