"""Turns one form of a patch into what a mod carries: hunks, whole files, and the conditions on them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from patchbay._catalog.journal_record import Record, encode
from patchbay._catalog.patch import Condition
from patchbay._edits.edit import Edit, EditState, Files
from patchbay._edits.kinds.add_import import AddImport
from patchbay._edits.kinds.append import Append
from patchbay._edits.kinds.replace import Replace
from patchbay._edits.kinds.rewrite_statements import RewriteStatements
from patchbay._planning.state.bound_patch import BoundPatch
from patchbay._target.core.digests import digest
from patchbay._target.core.install import Snapshot
from patchbay._target.core.line_diff import exact_hunks
from patchbay._target.core.paths import WORKSPACE
from patchbay._target.core.requests import Change
from patchbay._target.mod.bundle import BundledEdit, BundledForm, Clue, FileEdit, Guard, Needs, Planned
from patchbay._target.mod.guards import structure_guards, text_guard


def bundled_form(subject: BoundPatch, files: Files, vllm_version: str | None) -> BundledForm:
    """Converts a patch's form into what an exported mod carries.

    `files` are the contents before the patch goes on. A diff needs none.
    """
    telling = {path for edit in subject.edits if not edit.may_ship for path in edit.paths}
    return BundledForm(
        vllm_version,
        _needs(subject),
        None,
        _own_edits(subject, {path: files.get(path) for path in subject.paths}),
        tuple(sorted(subject.bits.on.items())),
        encode(Record(subject.patch.definition, {}, {}, {})),
        tuple(sorted({path for edit in subject.edits for path in edit.paths} - telling)),
    )


def planned(subject: BoundPatch, files: Files, snapshot: Snapshot, changes: Sequence[Change]) -> Planned:
    """Records the planner's result for a mod: the digests of the files before, and the exact edits to them.

    `changes` are what the planner made of the patch on `files`.
    """
    found = tuple((path, digest(files[path]), snapshot.shipped.get(path)) for path in sorted(subject.paths))
    left = {change.path: change for change in changes if change.before != change.after}
    edits = []
    for old, new in (edit.paths for edit in subject.edits if len(edit.paths) == 2):
        gone, come = left.get(old), left.get(new)
        if gone and come and gone.before and come.after and gone.after is None and come.before is None:
            edits.append(FileEdit(old, new, tuple(exact_hunks(gone.before, come.after))))
            del left[old], left[new]
    return Planned(found, (*edits, *(_file_edit(*left[path]) for path in sorted(left))))


def _file_edit(path: str, before: bytes | None, after: bytes | None) -> FileEdit:
    if before is None:
        return FileEdit(None, path, added=after)
    if after is None:
        return FileEdit(path, None, removed=digest(before))
    return FileEdit(path, path, tuple(exact_hunks(before, after)))


def _own_edits(subject: BoundPatch, files: Files) -> tuple[BundledEdit, ...] | None:
    """The patch's edits as a mod carries them. None if one neither fits these files nor is in them."""
    tables = subject.patch.definition.manifest["edit"]
    replaced = (table["old"] for table in tables if table["kind"] == "replace")
    counts: Counter[str] = Counter()
    bundled = []
    for edit in subject.edits:
        path = edit.paths[0]
        counts[path] += 1
        slot = f"{path}#{counts[path]}"
        if (as_diff := _as_diff(edit, files)) is not None:
            bundled.append(BundledEdit(as_diff, True, (), slot, None))
            if edit is not subject.edits[-1] and files[path] is not None:
                files = {**files, **edit.apply(files)}
            continue
        if (sides := _sides(edit, files)) is None:
            return None
        before, files = sides
        old_text = next(replaced) if isinstance(edit, Replace) else None
        guards = _guards(edit, old_text, before[path], files[path])
        file_edit = _file_edit(path, before[path], files[path])
        appended = (edit.apply({path: b"\n"})[path] or b"")[1:].decode() if isinstance(edit, Append) else ""
        imports = edit.spellings if isinstance(edit, AddImport) else ()
        memo = edit.remember(before)
        bundled.append(BundledEdit(file_edit, False, tuple(guards), slot, memo, appended, imports))
    return tuple(bundled)


def _as_diff(edit: Edit, files: Files) -> FileEdit | None:
    """A diff's own hunks, unless it adds or removes a whole file."""
    if len(edit.paths) == 1:
        return FileEdit(edit.paths[0], edit.paths[0], edit.hunks) if edit.hunks else None
    source, target = edit.paths
    is_copy = source not in edit.apply(files)
    return FileEdit(source, target, edit.hunks, is_copy=is_copy) if edit.creates else None


def _sides(edit: Edit, files: Files) -> tuple[Files, Files] | None:
    """The files without the edit and with it."""
    form = edit.inspect(files, None).form
    if edit.fits(files, None) or (form is EditState.AFTER and edit.may_ship):
        return files, {**files, **edit.apply(files)}
    if form is EditState.AFTER and (unmade := next(edit.revert(files, None), None)):
        return ({**files, **unmade}, files) if edit.fits({**files, **unmade}, None) else None
    return None


def _guards(edit: Edit, old_text: str | None, before: bytes | None, after: bytes | None) -> list[Guard]:
    if before is None or after is None:
        return []
    if old_text is not None:
        return [text_guard(old_text.replace("\r\n", "\n"), before, after)]
    return structure_guards(before, after, isinstance(edit, RewriteStatements)) if edit.costly else []


def _needs(subject: BoundPatch) -> Needs:
    patch = subject.patch
    added = [edit.paths[-1] for edit in subject.edits if edit.creates]
    brought = {path.partition("/")[0] for path in added if path.partition("/")[2] in ("", "__init__.py")}
    packages = {path.partition("/")[0] for path in subject.paths} - {*brought, *subject.trees, WORKSPACE}
    return Needs(
        patch.needs,
        tuple(sorted(packages)),
        patch.versions,
        patch.conflicts,
        _clues(patch.requires),
        _clues(patch.upstream_if),
        tuple(subject.trees),
        tuple(sorted({edit.hooked_module for edit in subject.edits if edit.hooked_module})),
    )


def _clues(conditions: Iterable[Condition]) -> tuple[Clue, ...]:
    return tuple(Clue(condition.path, condition.strings) for condition in conditions)
