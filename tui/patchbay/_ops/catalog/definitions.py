"""Turns changed files into a patch's definition, for `add`, `capture`, `edit` and `port` alike."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from patchbay._catalog.catalog import Catalog
from patchbay._catalog.patch import MAX_PATCH_BYTES, MAX_PATCH_FILES, Definition, Patch, rebuild
from patchbay._diffs.differ import unified
from patchbay._edits.edit import Files
from patchbay._ops.catalog.writer import Saved, attachments_folder, first_free, is_mod, save_forms
from patchbay._ops.port.fitting import EditTable, edits_in, paths_of, tables_of, with_edits
from patchbay._ops.trial import Build
from patchbay._target.core.errors import Hint, Message, PatchbayError
from patchbay._target.system.files import is_within

DIFF_NAME = "changes.patch"

ExecuteBits = Mapping[str, tuple[bool, bool]]  # by path: whether it is executable before, and after


def definition_from_changes(
    start: Definition,
    before: Files,
    wanted: Files,
    bits: ExecuteBits,
    folder: str = "",
    tables: Sequence[EditTable] = (),
) -> Definition:
    """`start`, with edits that turn `before` into `wanted`. New attachments go in `folder` of the patch's.

    Of `tables`, its present edits, one that was written by hand stays if it still gives what is wanted.
    New files become attachments, and the rest a diff, so no original file is stored whole. A new program is
    in the diff too, since only a diff holds an execute bit.
    """
    wanted = {**before, **wanted}
    bits = {**execute_bits(tables), **bits}
    kept = _still_right(tables, before, wanted)
    files = with_edits(before, edits_in(kept)) or before
    edits = [table.keys for table in kept]
    named = [start.manifest.get("probe"), *(edit.get("from") for edit in edits)]
    sources = [os.path.normpath(name) for name in named if name]
    attached = {name: content for name, content in start.files.items() if _is_in(name, sources)}

    sections, added = [], {}
    for path, new in wanted.items():
        old = files[path]
        was_executable, is_executable = bits.get(path, (False, False)) if new is not None else (False, False)
        if old is None and new is not None and not is_executable:
            added[path] = new
        else:
            sections.append(unified(path, old, new, exact=True, executable=(was_executable, is_executable)))
    sections += [unified(path, b"", b"", executable=bits[path]) for path in bits if path not in wanted]
    folder = _clear_of(sources, folder, [DIFF_NAME, *(f"files/{path}" for path in added)])
    if any(sections):
        name = os.path.join(folder, DIFF_NAME)
        attached[name] = b"".join(sections)
        edits.append({"kind": "diff", "from": name, "exact_paths": True})
    for path, content in added.items():
        name = os.path.join(folder, "files", path)
        attached[name] = content
        edits.append({"kind": "add-file", "file": path, "from": name})
    if len(attached) > MAX_PATCH_FILES or sum(map(len, attached.values())) > MAX_PATCH_BYTES:
        limit = f"{MAX_PATCH_FILES:,} files or {MAX_PATCH_BYTES >> 20} MiB"
        raise PatchbayError(f"The changes come to more than {limit}, the limit for a patch.")
    return Definition(start.id, {**start.manifest, "edit": edits}, attached)


def execute_bits(tables: Iterable[EditTable]) -> ExecuteBits:
    """The modes that these edits set."""
    return {
        path: (table.bits.off.get(path) is True, bit)
        for table in tables
        for path, bit in table.bits.on.items()
        if isinstance(bit, bool)
    }


def new_file_bits(before: Files, programs: Iterable[str]) -> ExecuteBits:
    """The modes of the files that a patch adds, given the paths that are executable."""
    executable = set(programs)
    return {path: (False, path in executable) for path, content in before.items() if content is None}


class Revision(NamedTuple):
    """A patch's new text, held in memory until it is saved. It replaces every form of the old one."""

    earlier: Patch | None  # the form that it was made from; None for a new patch
    form: Patch

    def catalog(self, catalog: Catalog) -> Catalog:
        return catalog._replace(patches={**catalog.patches, self.form.id: self.form})

    def save(self, own_catalog: str) -> Saved:
        saved = save_forms([self.form], self.earlier, own_catalog)
        if self.earlier and self.earlier.other_forms:
            builds = ", ".join(form.base or "its first build" for form in self.earlier.other_forms)
            saved.notes.append(f"Its forms for {builds} lack this change, so they are no longer used.")
            saved.notes.extend(dict.fromkeys(map(self._way_to_port, self.earlier.other_forms)))
        return saved

    def _way_to_port(self, retired: Patch) -> Message:
        """A plain `port` would go to this environment, where the patch fits already."""
        base = retired.base or ""
        if base != self.form.base and re.fullmatch(r"\d+(\.\d+)+", base):
            return Hint(f"Port it to {base} again", "port", (self.form.id,), ("--release", base))
        return "Port it again in each other environment that needs it."


def revise(form: Patch, build: Build, before: Files, wanted: Files, bits: ExecuteBits) -> Revision:
    """A revision of the form whose edits turn `before` into `wanted`.

    `before` holds every file of the patch, and every file of `wanted`, as it is without the patch.
    """
    folder = attachments_folder(form.source, form) if form.source and is_mod(form.source) else ""
    definition = definition_from_changes(
        form.definition, before, wanted, bits, folder, tables_of(form, build)
    )
    if not definition.manifest["edit"]:
        ways: list[Message] = [
            Hint("Take it off", "revert", (form.id,)),
            Hint("Delete it", "remove", (form.id,)),
        ]
        raise PatchbayError(f"{form.id} would change nothing, so it was left as it is.", next_step=ways)
    if build.version and not form.base:
        definition.manifest["base"] = build.version
    return Revision(form, rebuild(definition, form.source))


def new_revision(patch_id: str, build: Build, before: Files, wanted: Files, bits: ExecuteBits) -> Revision:
    changed = [path for path in wanted if wanted[path] != before[path]] or list(bits)
    subject = changed[0] if len(changed) == 1 else f"{len(changed)} files"
    manifest: dict[str, Any] = {"title": f"Edits to {subject}"}
    if build.version:
        manifest["base"] = build.version
    definition = definition_from_changes(Definition(patch_id, manifest, {}), before, wanted, bits)
    return Revision(None, rebuild(definition))


def _is_in(name: str, sources: Iterable[str]) -> bool:
    return any(source == "." or is_within(name, source) for source in sources)


def _clear_of(sources: Sequence[str], folder: str, names: Sequence[str]) -> str:
    """`folder`, or a subfolder of it if one of these new names is, or is inside, one of `sources`."""
    paths = [os.path.join(folder, name) for name in names]
    if not any(is_within(path, source) for path in paths for source in sources):
        return folder
    wanted = os.path.join(folder, "edited")
    return first_free(wanted, lambda name: any(is_within(source, name) for source in sources))


def _still_right(tables: Sequence[EditTable], before: Files, wanted: Files) -> list[EditTable]:
    kept = [table for table in tables if not table.is_diff and set(paths_of(table.edits)) <= set(before)]
    while True:
        files, wrong = before, []
        for table in kept:
            made = with_edits(files, table.edits)
            if made is None:
                wrong.append(table)
            files = made or files
        for table in kept:
            paths = paths_of(table.edits)
            differs = any(files[path] != wanted[path] for path in paths)
            # A hook or a folder stays what it is when one of its files is edited: the diff goes on top.
            is_group = table.adds_files and len(paths) > 1 and any(wanted[path] is not None for path in paths)
            if differs and not is_group:
                wrong.append(table)
        if not wrong:
            return kept
        kept = [table for table in kept if table not in wrong]
