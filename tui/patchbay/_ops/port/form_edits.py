"""Makes a form's edits in memory, and writes the edits that give some wanted files."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import Any

from patchbay._catalog.attachments import StoredAttachments
from patchbay._catalog.patch import Definition, Patch
from patchbay._diffs.differ import is_binary, unified
from patchbay._diffs.file_diff import FileDiff
from patchbay._diffs.parser import parse
from patchbay._diffs.path_resolver import place
from patchbay._edits.edit import Edit, Files, PackageLayout
from patchbay._edits.manifest_table import Table
from patchbay._edits.registry import build_edits
from patchbay._ops.port.builds import BuildFiles
from patchbay._planning.form_choice import nearest_first
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.named_tuple import NamedTuple


class EditTable(NamedTuple):
    """One `[[edit]]`, with its paths found in a build."""

    keys: dict[str, Any]
    edits: list[Edit]
    diffs: list[FileDiff]  # for the kind `diff`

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
        diffs = []
        if keys["kind"] == "diff":
            files = parse(attachments.file(keys["from"]), form.id, keys.get("reverse", False))
            diffs = place(
                files, form.id, None if keys.get("exact_paths") else layout, keys.get("exclude", ())
            ).files
        tables.append(EditTable(keys, [each for edit in edits for each in edit.bind(layout).edits], diffs))
    return tables


def edits_in(tables: Iterable[EditTable]) -> list[Edit]:
    return [edit for table in tables for edit in table.edits]


def paths_of(edits: Iterable[Edit]) -> list[str]:
    return list(dict.fromkeys(path for edit in edits for path in edit.paths))


def with_edits(files: Files, edits: Iterable[Edit], may_have_shipped: bool = False) -> Files | None:
    """The files with these edits made, or None if one does not fit.

    With `may_have_shipped`, a hunk or edit that is there already is skipped.
    """
    for edit in edits:
        match = edit.match(files, None) if may_have_shipped else None
        if edit.fits(files, None) or (match and match.is_placed):
            files = {**files, **edit.apply(files)}
        elif not ((may_have_shipped or edit.may_ship) and edit.is_made(files, None)):
            return None
    return files


def with_patches(build: BuildFiles, patches: Sequence[Patch]) -> Files | None:
    """The files that these touch, with each on in the form that fits. None if one has no such form."""
    files: Files = {}
    for patch in patches:
        for form in nearest_first(patch, build.version):
            try:
                edits = [edit for edit in edits_in(tables_of(form, build)) if build.knows(edit.paths)]
            except PatchbayError:
                continue
            made = with_edits({**build.contents(paths_of(edits)), **files}, edits, may_have_shipped=True)
            if made is not None:
                files = made
                break
        else:
            return None
    return files


def rewritten(
    form: Definition, tables: list[EditTable], before: Files, wanted: Files, folder: str
) -> Definition:
    """The form with edits that turn `before` into `wanted`. New attachments go in `folder` of the patch's.

    An edit that was written by hand stays as it is if it still gives what is wanted. The rest become a diff.
    """
    wanted = {**before, **wanted}
    kept = _still_right(tables, before, wanted)
    files = with_edits(before, edits_in(kept)) or before
    edits, attached = [table.keys for table in kept], {}
    bits = {
        diff.new: (bool(diff.was_executable), diff.executable)
        for table in tables
        for diff in table.diffs
        if diff.new and diff.executable is not None and wanted.get(diff.new) is not None
    }
    sections, added = [], []
    for path, new in wanted.items():
        old, bit = files[path], bits.get(path, (False, False))
        if old is None and new is not None and not bit[1]:
            attached[name := os.path.join(folder, "files", path)] = new
            added.append({"kind": "add-file", "file": path, "from": name})
        elif old != new and (is_binary(old) or is_binary(new)):
            way = "Leave that file out, or add it under another name."
            raise PatchbayError(f"{path} is binary, and a diff cannot change it.", next_step=way)
        else:
            sections.append(unified(path, old, new, exact=True, executable=bit))
    if any(sections):
        attached[name := os.path.join(folder, "changes.patch")] = b"".join(sections)
        edits.append({"kind": "diff", "from": name, "exact_paths": True})
    edits += added
    manifest = {**form.manifest, "edit": edits}
    named = [
        os.path.normpath(name) for name in (manifest.get("probe"), *(e.get("from") for e in edits)) if name
    ]
    in_use = {
        name: content
        for name, content in form.files.items()
        if any(each == "." or f"{name}/".startswith(f"{each}/") for each in named)
    }
    return Definition(form.id, manifest, {**in_use, **attached})


def _still_right(tables: list[EditTable], before: Files, wanted: Files) -> list[EditTable]:
    kept = [table for table in tables if not table.is_diff and set(paths_of(table.edits)) <= set(before)]
    while True:
        files, wrong = before, []
        for table in kept:
            made = with_edits(files, table.edits)
            wrong += [table] if made is None else []
            files = made or files
        for table in kept:
            paths = paths_of(table.edits)
            differing = [path for path in paths if files[path] != wanted[path]]
            # A hook or a folder stays what it is when one of its files is edited: the diff goes on top.
            is_group = table.adds_files and len(paths) > 1 and any(wanted[path] is not None for path in paths)
            wrong += [table] if differing and not is_group else []
        if not wrong:
            return kept
        kept = [table for table in kept if table not in wrong]
