"""What an exported mod carries: a list of patch definitions, stored in `patches.json`."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from patchbay._catalog.catalog import Catalog
from patchbay._catalog.patch import Definition, Patch, is_id, rebuild
from patchbay._edits.edit import Download, Edit, EditState, Files, Finding
from patchbay._edits.python.source_edit import StructuralEdit
from patchbay._edits.text import Splice, Text
from patchbay._edits.text_edit import TextEdit
from patchbay._planning.state.bound_patch import BoundPatch
from patchbay._target.core import codec
from patchbay._target.core.codec import stored
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.install import digest

FORMAT = 3

Lines = list[str]  # Files are stored line by line, so that a mod can be read before it is run.


class BundledPatch(NamedTuple):
    patch: Patch  # with all its forms
    folder: dict[str, bytes]  # the files that its forms name, and its manifests as written, for `add`
    payloads: dict[Download, bytes]
    hunks: dict[Guard, str]


class Bundle(NamedTuple):
    name: str  # by which a later export knows that it replaces this one
    patches: list[BundledPatch]  # in the order in which they are applied
    rivals: list[BundledPatch]  # those that conflict with them, only to be recognised on the disk
    versions: list[str]  # of vLLM, that it was made for
    faults: Sequence[str] = ()  # the names that its patches lacked even there
    off: Sequence[str] = ()  # those of `rivals` to take off, wherever they came from
    shipped: Sequence[str] = ()  # the patches that changed nothing there

    def catalog(self) -> Catalog:
        patches = {bundled.patch.id: bundled.patch for bundled in (*self.rivals, *self.patches)}
        return Catalog((), patches, {}, {})


@stored("folder manifest files unproven")
class _StoredForm(NamedTuple):
    folder: str
    manifest: dict[str, Any]
    files: list[str]
    is_unproven: bool = False


@stored("path forms lines")
class _StoredDownload(NamedTuple):
    path: str
    forms: list[str]  # by folder: two forms may download different files to one path
    lines: Lines


@stored("guard new")
class _StoredHunk(NamedTuple):
    guard: Guard
    new: str


@stored("id forms files downloads hunks functions")
class _StoredPatch(NamedTuple):
    id: str
    forms: list[_StoredForm]
    files: dict[str, Lines]
    downloads: list[_StoredDownload]
    hunks: list[_StoredHunk]
    functions: Mapping[str, str] = {}


@stored("format name versions patches rivals faults off shipped")
class _StoredBundle(NamedTuple):
    format: int
    name: str
    versions: list[str]
    patches: list[_StoredPatch]
    rivals: list[_StoredPatch]
    faults: Sequence[str] = ()
    off: Sequence[str] = ()
    shipped: Sequence[str] = ()


def encode(bundle: Bundle) -> bytes:
    """Return the contents of `patches.json`. The same bundle always gives the same bytes."""
    patches, rivals = list(map(_store, bundle.patches)), list(map(_store, bundle.rivals))
    document = _StoredBundle(
        FORMAT, bundle.name, bundle.versions, patches, rivals, bundle.faults, bundle.off, bundle.shipped
    )
    return json.dumps(codec.encode(document), indent=1).encode() + b"\n"


def decode(data: bytes) -> Bundle:
    try:
        document = codec.decode(_StoredBundle, json.loads(data))
        if document.format != FORMAT:
            raise ValueError("it has another format")
        patches, rivals = list(map(_load, document.patches)), list(map(_load, document.rivals))
        return Bundle(
            document.name, patches, rivals, document.versions, document.faults, document.off, document.shipped
        )
    except (ValueError, KeyError, RecursionError) as error:
        raise damaged(error) from error


def damaged(error: Exception) -> PatchbayError:
    return PatchbayError(
        "This mod's patches.json is damaged, so nothing was written.",
        [str(error)],
        "Copy the mod again, or export it again.",
    )


def ids_in(patches: Sequence[BundledPatch]) -> list[str]:
    return [bundled.patch.id for bundled in patches]


def downloads_of(form: Patch) -> list[Download]:
    return [edit.download for edit in form.edits if edit.download]


def with_checksums(bundled: BundledPatch) -> BundledPatch:
    """Return the patch with each embedded download's checksum in its manifest."""
    checksums = {download: digest(content) for download, content in bundled.payloads.items()}
    forms = []
    for form in bundled.patch.forms:
        tables = [dict(table) for table in form.definition.manifest["edit"]]
        for table, download in zip([table for table in tables if "url" in table], downloads_of(form)):
            if download in checksums:
                table["sha256"] = checksums[download]
        definition = form.definition._replace(manifest={**form.definition.manifest, "edit": tables})
        forms.append(rebuild(definition)._replace(form_folder=form.form_folder, is_unproven=form.is_unproven))
    payloads = {old._replace(sha256=checksums[old]): content for old, content in bundled.payloads.items()}
    patch = forms[0]._replace(other_forms=tuple(forms[1:])).knowing(bundled.patch.functions)
    return bundled._replace(patch=patch, payloads=payloads)


def from_lines(lines: Lines) -> bytes:
    return "".join(lines).encode(errors="surrogateescape")


def _to_lines(content: bytes) -> Lines:
    return [line.decode(errors="surrogateescape") for line in content.splitlines(keepends=True)]


def _store(bundled: BundledPatch) -> _StoredPatch:
    forms = []
    users: dict[Download, list[str]] = {}
    for form in sorted(bundled.patch.forms, key=lambda form: form.form_folder):
        _, manifest, files = form.definition
        forms.append(_StoredForm(form.form_folder, manifest, sorted(files), form.is_unproven))
        for download in downloads_of(form):
            users.setdefault(download, []).append(form.form_folder)
    return _StoredPatch(
        bundled.patch.id,
        forms,
        {name: _to_lines(content) for name, content in sorted(bundled.folder.items())},
        [
            _StoredDownload(download.path, folders, _to_lines(bundled.payloads[download]))
            for download, folders in users.items()
            if download in bundled.payloads
        ],
        [_StoredHunk(guard, new) for guard, new in sorted(bundled.hunks.items())],
        dict(sorted(bundled.patch.functions.items())),
    )


def _load(patch: _StoredPatch) -> BundledPatch:
    if not is_id(patch.id):
        raise ValueError(f"{patch.id[:80]!r} cannot be a patch's id")
    if not patch.forms:
        raise ValueError(f"{patch.id} has no form")
    folder = {name: from_lines(lines) for name, lines in patch.files.items()}
    embedded = {
        (form, download.path): from_lines(download.lines)
        for download in patch.downloads
        for form in download.forms
    }
    forms, payloads = [], {}
    for form in patch.forms:
        definition = Definition(patch.id, form.manifest, {name: folder[name] for name in form.files})
        forms.append(rebuild(definition)._replace(form_folder=form.folder, is_unproven=form.is_unproven))
        for download in downloads_of(forms[-1]):
            if (content := embedded.get((form.folder, download.path))) is not None:
                if download.sha256 not in (None, digest(content)):
                    raise ValueError(f"{download.path} does not match its checksum")
                payloads[download] = content
    whole = forms[0]._replace(other_forms=tuple(forms[1:])).knowing(patch.functions)
    return BundledPatch(whole, folder, payloads, dict(patch.hunks))


# Makes structural edits without LibCST, from hunks that the export computed with it.
# Finding an edit's place, reading its state and reverting it need only `ast`, so a mod does those as `apply`
# does. Only the new code comes from a hunk, and only where all that it depends on is the same.


@stored("code old indent line_end")
class Guard(NamedTuple):
    """Everything that the result of a structural edit depends on."""

    code: str  # as the patch gives it
    old: str  # the text that it replaces
    indent: str
    line_end: str

    @classmethod
    def of(cls, edit: StructuralEdit, text: Text) -> Guard:
        start, end, indent = edit.site(text)
        return cls(edit.new_code, text.body[start:end], indent, text.line_end(start))


class Hunks:
    """The new text of structural edits, by guard."""

    def __init__(self, known: dict[Guard, str]) -> None:
        self.known = known

    def new_text(self, edit: StructuralEdit, text: Text) -> str | None:
        """Return the text for the site of an edit that fits, or None if the export has not seen this one."""
        return self.known.get(Guard.of(edit, text))

    def attach(self, patch: BoundPatch) -> BoundPatch:
        """Return the patch with its structural edits made from these hunks."""
        return patch.with_edits(
            GuardedEdit(edit, self) if isinstance(edit, StructuralEdit) else edit for edit in patch.edits
        )


class GuardedEdit(TextEdit):
    """A structural edit that fits only where there is a hunk for it."""

    costly = True  # so that the planner takes the steps that it takes for `apply`

    def __init__(self, edit: StructuralEdit, hunks: Hunks) -> None:
        super().__init__(edit.path, edit.place, edit.new_code)
        self._edit = edit
        self._hunks = hunks

    def at(self, path: str) -> Edit:
        moved = self._edit.at(path)
        assert isinstance(moved, StructuralEdit)
        return GuardedEdit(moved, self._hunks)

    def inspect_text(self, text: Text, memo: str | None) -> Finding:
        finding = self._edit.inspect_text(text, memo)
        if finding.form is EditState.BEFORE and self._hunks.new_text(self._edit, text) is None:
            line = text.line_number(self._edit.site(text).start)
            cause = "the code is laid out differently here, and a mod cannot rewrite it without LibCST."
            return Finding(EditState.NEITHER, self.path, line, self.place, cause)
        return finding

    def apply_text(self, text: Text) -> bytes:
        start, end, _ = self._edit.site(text)
        new = self._hunks.new_text(self._edit, text)
        assert new is not None, "only an edit that fits is made"
        return text.spliced(Splice(start, end, new, verbatim=True))

    def remember_text(self, text: Text) -> str | None:
        return self._edit.remember_text(text)

    def revert_text(self, text: Text, memo: str | None) -> Iterator[bytes]:
        return self._edit.revert_text(text, memo)

    def clear(self, files: Files, memo: str | None) -> Files | None:
        return self._edit.clear(files, memo)
