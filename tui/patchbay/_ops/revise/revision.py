"""Gives a patch a new text, from the files as the operator wants them with it on."""

from __future__ import annotations

from patchbay._catalog.catalog import Catalog
from patchbay._catalog.forms import free_name, is_built_in, rewrite_form, whole_folder
from patchbay._catalog.patch import Definition, Patch, rebuild
from patchbay._catalog.storage import save
from patchbay._edits.edit import Files
from patchbay._ops.port.builds import BuildFiles
from patchbay._ops.port.form_edits import rewritten, tables_of
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.hints import Hint, Message
from patchbay._target.core.named_tuple import NamedTuple


class Revision(NamedTuple):
    """A patch's new text, held in memory until it is saved."""

    earlier: Patch | None  # the form that it replaces; None for a new patch
    form: Patch

    def catalog(self, catalog: Catalog) -> Catalog:
        """The catalog with this revision in it.

        The patch's other forms are left out, so that this one is used.
        """
        return catalog._replace(patches={**catalog.patches, self.form.id: self.form})

    def save(self, own_catalog: str) -> str:
        """Writes the revision to the operator's catalog, and returns the patch's folder."""
        if self.earlier is None:
            return save(own_catalog, self.form.id, whole_folder(self.form))
        return rewrite_form(self.earlier, self.form.definition, own_catalog)

    @property
    def notes(self) -> list[Message]:
        notes: list[Message] = []
        if self.earlier and is_built_in(self.earlier):
            notes.append(BUILT_IN_COPIED)
        if self.earlier and self.earlier.other_forms:
            versions = ", ".join(each.base or "the first" for each in self.earlier.other_forms)
            notes.append(f"Its other forms ({versions}) do not have this change. Edit each on its own build.")
        return notes


BUILT_IN_COPIED = "The built-in patch was copied into your catalog, and the copy is used from now on."


def revise(form: Patch, build: BuildFiles, before: Files, wanted: Files) -> Revision:
    """A revision of the form whose edits turn `before` into `wanted`.

    `before` holds every file of the patch, and every file of `wanted`, as it is without the patch.
    """
    folder = free_name(form, f"{form.form_folder}/edited".lstrip("/"))
    definition = rewritten(form.definition, tables_of(form, build), before, wanted, folder)
    if not definition.manifest["edit"]:
        ways: list[Message] = [
            Hint("Take it off", "revert", (form.id,)),
            Hint("Delete it", "remove", (form.id,)),
        ]
        raise PatchbayError(f"{form.id} would change nothing, so it was left as it is.", next_step=ways)
    if build.version and not form.base:
        definition.manifest["base"] = build.version
    return Revision(form, rebuild(definition, form.source)._replace(form_folder=form.form_folder))


def new_revision(patch_id: str, build: BuildFiles, before: Files, wanted: Files) -> Revision:
    changed = [path for path in wanted if wanted[path] != before[path]]
    title = f"Edits to {changed[0] if len(changed) == 1 else f'{len(changed)} files'}"
    manifest = {"title": title, **({"base": build.version} if build.version else {})}
    return Revision(None, rebuild(rewritten(Definition(patch_id, manifest, {}), [], before, wanted, "")))
