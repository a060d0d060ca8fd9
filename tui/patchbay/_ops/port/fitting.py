"""How a patch fits a build: its edits with their paths resolved, its state, and its likely dependencies."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from patchbay._catalog.patch import Patch, StoredAttachments
from patchbay._diffs.commit_order import BitChanges
from patchbay._diffs.file_diff import FileDiff
from patchbay._edits.edit import Edit, Files, PackageLayout, Table
from patchbay._edits.kinds.diff import UnresolvedDiff
from patchbay._edits.registry import build_edits
from patchbay._ops.port.merge.outline import is_distinctive
from patchbay._planning.state.bound_patch import BoundPatch
from patchbay._planning.state.status import PatchStatus, State
from patchbay._planning.state.survey import Survey

# Other kinds find their place by the syntax tree, so they need no merge wherever they fit.
BY_TEXT = ("diff", "replace")


class EditTable(NamedTuple):
    """One `[[edit]]`, with its paths found in a build."""

    keys: dict[str, Any]
    edits: list[Edit]
    diffs: list[FileDiff]  # for the kind `diff`
    bits: BitChanges = BitChanges()

    @property
    def is_diff(self) -> bool:
        return bool(self.keys["kind"] == "diff")

    @property
    def adds_files(self) -> bool:
        return not self.is_diff and all(edit.creates for edit in self.edits)


def tables_of(form: Patch, layout: PackageLayout) -> list[EditTable]:
    """The form's `[[edit]]` tables, with their paths found in `layout`.

    Raises PatchbayError if a diff's paths cannot be found there.
    """
    attachments, tables = StoredAttachments(form.definition.files), []
    for keys in form.definition.manifest["edit"]:
        edits = build_edits(Table(keys, form.source or form.id, "", form.id, attachments))
        diffs, bits = [], BitChanges()
        if edits and isinstance(edits[0], UnresolvedDiff):
            placed = edits[0].placed(layout)
            diffs, bits = placed.files, placed.bits
        bound = [one.within(form.functions) for edit in edits for one in edit.bind(layout).edits]
        # A diff has one edit for each file, whose hunks know their functions.
        diffs = [
            diff._replace(hunks=edit.hunks or diff.hunks) for diff, edit in zip(diffs, bound, strict=False)
        ]
        tables.append(EditTable(keys, bound, diffs, bits))
    return tables


def edits_in(tables: Iterable[EditTable]) -> list[Edit]:
    return [edit for table in tables for edit in table.edits]


def paths_of(edits: Iterable[Edit]) -> list[str]:
    return list(dict.fromkeys(path for edit in edits for path in edit.paths))


def with_edits(files: Files, edits: Iterable[Edit], may_have_shipped: bool = False) -> Files | None:
    """The files with these edits made, or None if one does not fit, or is unsure of its place.

    With `may_have_shipped`, a hunk or edit that is there already is skipped.
    """
    for edit in edits:
        match = edit.match(files, None) if may_have_shipped else None
        if edit.twin(files):
            return None
        if edit.fits(files, None) or (match and match.is_placed):
            files = {**files, **edit.apply(files)}
        elif not ((may_have_shipped or edit.may_ship) and edit.is_applied(files, None)):
            return None
    return files


def fits(status: PatchStatus) -> bool:
    """Whether a patch needs no port. A wiped one reads `drifted` while the files that it added are left."""
    is_whole = status.state in (State.PRISTINE, State.PATCHED, State.UPSTREAM)
    return is_whole or status.wrong_mode or bool(status.lost and status.lost.fits)


def is_partly_on(survey: Survey, patch_id: str) -> bool:
    """Whether a drifted patch was applied here, by the journal or by traces in the files."""
    status, applied = survey.status(patch_id), survey.texts(patch_id)[0]
    if status.state is not State.DRIFTED or status.lost or status.is_on:
        return False
    return applied.journaled or survey.verdict(applied.key).traces


def patches_under(survey: Survey, patch_id: str) -> list[Patch]:
    """The patches that this one needs or was applied on top of, bottom first."""
    by_key = survey.subjects.by_key
    return [by_key[key].patch for key in survey.in_order([patch_id]) if key != patch_id and key in by_key]


def suppliers(survey: Survey, patch_id: str, build: PackageLayout) -> list[str]:
    """The patches that add a file or a line which this one expects, and the build lacks."""
    by_key = survey.subjects.by_key
    upper = by_key[patch_id]
    paths = set(upper.paths) - {edit.paths[-1] for edit in upper.edits if edit.creates}
    others = [by_key[other] for other in survey.ids if other != patch_id and other in by_key]
    return [
        lower.patch.id
        for lower in others
        if any(_supplies(lower, upper, path, build) for path in paths.intersection(lower.paths))
    ]


def _supplies(lower: BoundPatch, upper: BoundPatch, path: str, build: PackageLayout) -> bool:
    content = build.contents([path])[path]
    if content is None:
        return any(edit.creates and edit.paths[-1] == path for edit in lower.edits)
    (old, new), (expected, _) = sides(lower, path), sides(upper, path)
    # Either may be a `replace` of less than a line, so the lines of each are looked for in the other.
    texts = {line.strip() for side in (new, expected) for line in side.splitlines() if is_distinctive(line)}
    return any(text in expected and text in new and text not in old and text not in content for text in texts)


def sides(subject: BoundPatch, path: str) -> tuple[bytes, bytes]:
    """All the text that it expects in a file, and all that it leaves there."""
    pairs = [(hunk.old, hunk.new) for edit in subject.edits if path in edit.paths for hunk in edit.hunks]
    pairs += [
        (keys["old"].encode(errors="replace"), keys["new"].encode(errors="replace"))
        for keys in subject.patch.definition.manifest["edit"]
        if keys["kind"] == "replace" and keys["file"] == path
    ]
    return b"\n".join(old for old, _ in pairs), b"\n".join(new for _, new in pairs)
