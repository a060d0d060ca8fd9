"""A patch, built from its manifest."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from patchbay._edits.edit import Edit, Functions, Table
from patchbay._edits.python.import_boundary import ImportBoundary, build_import_boundary
from patchbay._edits.registry import build_edits
from patchbay._target.core.errors import UsageError
from patchbay._target.core.install import is_bytecode, is_clutter
from patchbay._target.core.versions import is_range
from patchbay._target.system.files import read_regular, walk

# Limits on a catalog, far above real use. Past one, a patch is refused before it can cost much.

MAX_PATCHES = 10_000  # in one catalog folder
MAX_MANIFEST_BYTES = 4 * 1024 * 1024
MAX_PATCH_BYTES = 64 * 1024 * 1024  # all the files of one patch
MAX_PATCH_FILES = 10_000
MAX_FORMS = 200  # of one patch
MAX_EDITS = 10_000
MAX_TREE_DEPTH = 32
MAX_ID_LENGTH = 100


# The files that a patch names: read from its folder, or from the copy that the journal keeps.


class FolderAttachments:
    """Reads a patch's files from its folder, within the size limits.

    What it has read is kept in `used`, which with the manifest is the patch's whole definition.
    """

    def __init__(self, folder: str) -> None:
        self.used: dict[str, bytes] = {}
        self._folder = os.path.realpath(folder)
        self._room = MAX_PATCH_BYTES

    def file(self, name: str) -> bytes:
        name = os.path.normpath(name)
        if name not in self.used:
            if len(self.used) >= MAX_PATCH_FILES:
                raise OSError(f"a patch may have at most {MAX_PATCH_FILES} files")
            self.used[name] = read_regular(self._inside(name), self._room)
            self._room -= len(self.used[name])
        return self.used[name]

    def tree(self, name: str) -> dict[str, bytes]:
        top, files = self._inside(name), {}
        for entry in walk(top, skip=lambda entry: is_bytecode(entry.name) or is_clutter(entry.name)):
            path = entry.path[len(top) + 1 :]
            if path.count("/") > MAX_TREE_DEPTH:
                raise OSError(f"folders are nested more than {MAX_TREE_DEPTH} deep")
            if entry.is_dir() and entry.is_symlink():
                raise OSError(f"{path} is a link to a folder; copy the folder in")
            if not entry.is_dir():
                files[path] = self.file(os.path.join(name, path))
        return files

    def _inside(self, name: str) -> str:
        if "\0" in name:
            raise OSError("not a file name")
        path = os.path.realpath(os.path.join(self._folder, name))
        if os.path.isabs(name) or os.path.commonpath([path, self._folder]) != self._folder:
            raise OSError("outside the patch's own folder; copy it in")
        return path


class StoredAttachments:
    def __init__(self, files: dict[str, bytes]) -> None:
        self.used = files

    def file(self, name: str) -> bytes:
        try:
            return self.used[os.path.normpath(name)]
        except KeyError:
            raise OSError("not in the stored definition") from None

    def tree(self, name: str) -> dict[str, bytes]:
        folder = os.path.normpath(name)
        prefix = "" if folder == "." else folder + "/"
        return {path[len(prefix) :]: data for path, data in self.used.items() if path.startswith(prefix)}


_PUNCTUATION_AS_DIGITS = str.maketrans("._+-", "0000")
ID_RULE = "letters, digits and . _ + -, starting with a letter, a digit or _"


class Definition(NamedTuple):
    """Enough to build one form of a patch again, with no catalog."""

    id: str
    manifest: dict[str, Any]
    files: dict[str, bytes]


class Condition(NamedTuple):
    path: str
    strings: tuple[str, ...]
    why: str | None


class Patch(NamedTuple):
    """One form of a patch. A form is a whole set of edits, written for some builds of vLLM."""

    id: str
    title: str
    about: str
    versions: str | None
    needs: tuple[str, ...]
    conflicts: tuple[str, ...]
    requires: tuple[Condition, ...]
    upstream_if: tuple[Condition, ...]
    edits: tuple[Edit, ...]
    checks: tuple[ImportBoundary, ...]
    probe: bytes | None
    source: str | None  # its file or folder; None when only the journal has it
    definition: Definition
    mod: str | None = None  # the script that it was adopted from
    partly: str | None = None  # why it holds only part of what that script was to do
    base: str | None = None  # the vLLM version that this form was made for
    form_folder: str = ""  # "forms/0.32.0"; empty for the form in patch.toml
    other_forms: tuple[Patch, ...] = ()
    outdated_forms: tuple[Patch, ...] = ()  # never used: another form was edited by hand, and these were not
    is_unproven: bool = False  # this form differs from the first, and nothing shows that it is the newer
    functions: Mapping[str, str] = {}  # of its hunks, learnt from builds that it fitted

    def knowing(self, functions: Functions) -> Patch:
        """This patch, with the functions of more of its hunks known in every form."""
        if not functions:
            return self
        known = {**self.functions, **functions}
        others = tuple(form._replace(functions=known) for form in self.other_forms)
        return self._replace(functions=known, other_forms=others)

    @property
    def forms(self) -> list[Patch]:
        """This form and then the others. Each can take this one's place in a catalog."""
        if not self.other_forms:
            return [self]
        alone = [self._replace(other_forms=()), *self.other_forms]
        return [
            form._replace(other_forms=tuple(other for other in alone if other is not form)) for form in alone
        ]

    @property
    def all_forms(self) -> list[Patch]:
        """Every form in the patch's folder, outdated or not."""
        return [self, *self.other_forms, *self.outdated_forms]

    @property
    def caveats(self) -> tuple[str, ...]:
        """Warnings to show beside its state."""
        caveats = []
        if self.partly:
            caveats.append(f"Only partly adopted: {self.partly} when its script ran.")
        if self.outdated_forms:
            names = ", ".join(form.form_folder or "patch.toml" for form in self.outdated_forms)
            caveats.append(f"One form was edited by hand, so the older edits in {names} are not used.")
        if self.is_unproven:
            doubt = f"{self.form_folder} differs from patch.toml, and may be older."
            caveats.append(f"{doubt} If it is right, save its files again.")
        return tuple(caveats)


def is_id(text: str) -> bool:
    return (
        0 < len(text) <= MAX_ID_LENGTH
        and text[0] not in ".+-"
        and text.translate(_PUNCTUATION_AS_DIGITS).isalnum()
    )


def require_id(text: str) -> None:
    if not is_id(text):
        raise UsageError(f"{text!r} cannot be a patch's id.", next_step=f"Use {ID_RULE}.")


def rebuild(definition: Definition, source: str | None = None) -> Patch:
    origin = source or f"the stored definition of {definition.id}"
    return build(definition.id, definition.manifest, StoredAttachments(definition.files), origin, source)


def build(
    patch_id: str,
    manifest: dict[str, Any],
    attachments: FolderAttachments | StoredAttachments,
    origin: str,
    source: str | None,
) -> Patch:
    table = Table(manifest, origin, "", patch_id, attachments)
    edit_tables = table.tables("edit")
    if len(edit_tables) > MAX_EDITS:
        raise table.error("edit", f"occurs more than {MAX_EDITS} times")
    patch = Patch(
        id=patch_id,
        title=" ".join((table.optional_text("title") or "").split()),
        about=(table.optional_text("about") or "").strip(),
        versions=_versions(table),
        needs=table.texts("needs"),
        conflicts=table.texts("conflicts"),
        requires=tuple(map(_condition, table.tables("require"))),
        upstream_if=tuple(map(_condition, table.tables("upstream"))),
        edits=tuple(edit for edit_table in edit_tables for edit in build_edits(edit_table)),
        checks=tuple(map(_check, table.tables("check"))),
        probe=table.file("probe") if table.has("probe") else None,
        source=source,
        definition=Definition(patch_id, manifest, attachments.used),
        mod=table.optional_text("mod"),
        partly=table.optional_text("partly"),
        base=table.optional_text("base"),
    )
    table.refuse_unknown_keys()
    if not patch.edits:
        raise table.error("edit", "is missing; a patch needs at least one [[edit]]")
    return patch


def _versions(table: Table) -> str | None:
    versions = table.optional_text("versions")
    if versions is not None and not is_range(versions):
        raise table.error("versions", 'must be a range such as ">=0.20,<0.30" or "==0.15.0"')
    return versions


def _condition(table: Table) -> Condition:
    condition = Condition(table.path("file"), table.texts("strings"), table.optional_text("why"))
    table.refuse_unknown_keys()
    return condition


def _check(table: Table) -> ImportBoundary:
    if table.text("kind") != "import-boundary":
        raise table.error("kind", 'must be "import-boundary"')
    check = build_import_boundary(table)
    table.refuse_unknown_keys()
    return check


# Writes a manifest as TOML.


def manifest_text(manifest: dict[str, Any]) -> bytes:
    """The manifest as TOML. It may hold strings, booleans, lists of strings, and lists of tables of those."""
    lists = {key: value for key, value in manifest.items() if is_table_list(value)}
    sections = [_keys({key: value for key, value in manifest.items() if key not in lists})]
    sections += [f"[[{key}]]\n{_keys(table)}" for key, tables in lists.items() for table in tables]
    return "\n".join(filter(None, sections)).encode(errors="replace")


def is_table_list(value: object) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _keys(table: dict[str, Any]) -> str:
    return "".join(f"{key} = {toml_value(value)}\n" for key, value in table.items())


def toml_value(value: object) -> str:
    if isinstance(value, str) and _suits_a_block(value):
        return f"'''\n{value}'''"  # Code stays readable.
    # JSON spells these as TOML does, except that TOML also forbids a bare DEL.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _suits_a_block(text: str) -> bool:
    return "\n" in text and "''" not in text + "'" and text.replace("\n", "").isprintable()
