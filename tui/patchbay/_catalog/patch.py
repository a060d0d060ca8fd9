"""A patch, built from its manifest."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from patchbay._catalog.attachments import FolderAttachments, StoredAttachments
from patchbay._catalog.limits import MAX_EDITS, MAX_ID_LENGTH
from patchbay._edits.edit import Edit
from patchbay._edits.manifest_table import Table
from patchbay._edits.registry import build_edits
from patchbay._target.core.errors import UsageError
from patchbay._target.core.named_tuple import NamedTuple

if TYPE_CHECKING:
    from patchbay._edits.python.import_boundary import ImportBoundary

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
    def caveats(self) -> tuple[str, ...]:
        """Warnings to show beside its state."""
        return (f"Only partly adopted: {self.partly} when its script ran.",) if self.partly else ()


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
    if versions is not None:
        from packaging.specifiers import InvalidSpecifier, SpecifierSet

        try:
            SpecifierSet(versions)
        except InvalidSpecifier:
            raise table.error("versions", 'must be a range such as ">=0.20,<0.30" or "==0.15.0"') from None
    return versions


def _condition(table: Table) -> Condition:
    condition = Condition(table.path("file"), table.texts("strings"), table.optional_text("why"))
    table.refuse_unknown_keys()
    return condition


def _check(table: Table) -> ImportBoundary:
    from patchbay._edits.python import import_boundary

    if table.text("kind") != "import-boundary":
        raise table.error("kind", 'must be "import-boundary"')
    check = import_boundary.build(table)
    table.refuse_unknown_keys()
    return check
