"""A new patch, which is built and checked in memory before it is saved in the user's catalog."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from patchbay._catalog.catalog import EARLIER, Catalog, read_entry, read_folder
from patchbay._catalog.forms import MANIFEST
from patchbay._catalog.patch import Definition, Patch, rebuild, require_id
from patchbay._ops.adopt.records import Outcome
from patchbay._ops.catalog import writer
from patchbay._ops.catalog.definitions import DIFF_NAME, definition_from_changes, new_file_bits
from patchbay._ops.environments import Environment, Scope
from patchbay._ops.write.commit import Done
from patchbay._planning.state.status import PatchStatus
from patchbay._target.core.errors import Message, PatchbayError, option_hint
from patchbay._target.core.requests import Change
from patchbay._target.core.text import printable
from patchbay._target.system.files import create_file, is_within

_OTHER_ID = option_hint("Choose another id", "--id")


class Adopted(NamedTuple):
    id: str
    folder: str
    states: list[tuple[Environment, PatchStatus]]
    notes: Sequence[Message]
    unheld: list[str]  # effects that the patch does not hold
    output: str = ""  # the end of what the script printed
    done: Done | None = None  # the write, where the patch was applied as well
    partly: str | None = None  # why the script did only part of its work
    blocked: bool = False  # `apply` would refuse it, whatever its state; `notes` says why
    no_patch: Outcome | None = None  # why a mod that ran well has none
    is_new: bool = False  # False where the catalog had the same patch already
    is_extended: bool = False  # edits were folded into a patch that was there
    replaces: Sequence[str] = ()  # earlier patches of its recipe, whose work it takes back or includes
    unread: Sequence[str] = ()  # the mod's files that its script never opened
    is_ported: bool = True  # False while `port` has questions about carrying it here
    is_carried: bool = False  # it holds an author's lines from another release, and not the copies' bytes
    entry_notes: Sequence[Message] = ()  # those of `notes` about the patch that it replaced or hides

    @property
    def outcome(self) -> Outcome:
        return self.no_patch or (Outcome.PARTLY_ADOPTED if self.partly else Outcome.ADOPTED)


class NewPatch:
    """The catalog entry for one id. Creating this checks that the id is free, or may be replaced."""

    def __init__(self, scope: Scope, patch_id: str, source: str | None = None, replace: bool = False) -> None:
        require_id(patch_id)
        self.id = patch_id
        self.folder = os.path.join(scope.own_catalog, patch_id)
        self._own_catalog = scope.own_catalog
        self.catalog = scope.catalog(missing_ok=True)
        self._entry = entry = read_entry(scope.own_catalog, patch_id)
        self.is_free = not entry and not os.path.lexists(self.folder)
        real = os.path.realpath(self.folder)
        inside = os.path.realpath(source) if source and os.path.isdir(real) else ""
        holds_source = is_within(inside, real) and not is_within(inside, os.path.join(real, EARLIER))
        # A mod that lies in the catalog gets its patch in its own folder.
        is_unadopted = holds_source and not os.path.lexists(os.path.join(real, MANIFEST))
        if entry and source is not None and not (is_unadopted or replace):
            again = option_hint("Or adopt it again", "--replace")
            raise PatchbayError(f"{entry.source} is there already.", next_step=[_OTHER_ID, again])
        if not is_unadopted and not (entry and replace):
            writer.require_free(scope.own_catalog, patch_id)
        self._attachments = ""
        if holds_source or writer.is_mod(real):
            self._attachments = writer.attachments_folder(real, entry if isinstance(entry, Patch) else None)
        hidden = None if entry else self.catalog.patches.get(patch_id)
        self.notes: list[Message] = (
            [f"It hides the patch of the same id at {hidden.source}."] if hidden else []
        )

    def for_diff(
        self,
        text: bytes,
        options: dict[str, Any],
        title: str,
        about: str,
        base: str | None = None,
        needs: Sequence[str] = (),
    ) -> Definition:
        name = os.path.join(self._attachments, DIFF_NAME)
        edit = {"kind": "diff", "from": name, **options}
        return Definition(
            self.id, {**_manifest(title, about, needs, base=base), "edit": [edit]}, {name: text}
        )

    def for_changes(
        self,
        changes: Sequence[Change],
        title: str,
        about: str,
        *,
        partly: str | None = None,
        mod: str | None = None,
        base: str | None = None,
        needs: Sequence[str] = (),
        programs: Collection[str] = (),
    ) -> Definition:
        """Defines a patch that makes these changes. `programs` are the paths that are executable."""
        start = Definition(self.id, _manifest(title, about, needs, base=base, mod=mod, partly=partly), {})
        before = {change.path: change.before for change in changes}
        after = {change.path: change.after for change in changes}
        return definition_from_changes(
            start, before, after, new_file_bits(before, programs), self._attachments
        )

    def for_folder(self, files: dict[str, bytes]) -> Patch:
        """The patch that a finished patch's files would give here, with all its forms."""
        if self._attachments:
            title = f"{self.folder} holds this source or a mod's own files, so it was not replaced."
            raise PatchbayError(title, next_step=_OTHER_ID)
        with tempfile.TemporaryDirectory() as scratch:
            for name, content in files.items():
                create_file(os.path.join(scratch, name), content)
            patch = read_folder(self.id, scratch, self.folder)
        others = tuple(form._replace(source=self.folder) for form in patch.other_forms)
        return patch._replace(source=self.folder, other_forms=others)

    def catalog_with(self, definition: Definition) -> Catalog:
        """The catalog with this definition added, in memory only."""
        return self.catalog_holding(rebuild(definition, self.folder))

    def catalog_holding(self, patch: Patch) -> Catalog:
        patches = {**self.catalog.patches, self.id: patch}
        broken = {other: entry for other, entry in self.catalog.broken.items() if other != self.id}
        return self.catalog._replace(
            patches=patches, broken=broken, replaced=self.catalog.patches.get(self.id)
        )

    def save(self, definition: Definition, record: bytes | None = None) -> None:
        self.save_folder(writer.files_of(definition, self.folder), record)

    def save_folder(self, files: dict[str, bytes], record: bytes | None = None) -> None:
        """Writes the patch with its adoption record, and adds to `notes` where the old one is kept."""
        self.notes += writer.save(self._own_catalog, self.id, files, self._entry, record).notes

    def restore(self, removed: str) -> None:
        """Takes back the whole folder of a patch that was removed."""
        writer.restore(self._own_catalog, self.id, removed)

    def remove(self) -> None:
        """Removes a new patch that was just saved."""
        writer.remove(self._own_catalog, [self.id])


def _manifest(title: str, about: str, needs: Sequence[str], **optional: str | None) -> dict[str, Any]:
    manifest: dict[str, Any] = {"title": printable(title), "about": printable(about)}
    manifest.update({key: printable(value) for key, value in optional.items() if value})
    if needs:
        manifest["needs"] = list(needs)
    return manifest


# A new patch that already works, to be edited into a real one.

_MANIFEST = '''\
title = "Say in one line what this does"
about = """
Why it exists, and when to drop it."""
probe = "probe.py"
# versions = ">=0.20"
# needs = ["another-patch"]
# conflicts = ["a-rival-patch"]

# A harmless edit, to replace with your own. Paths start with a package's name.
[[edit]]
kind = "append"
file = "vllm/__init__.py"
code = 'SCAFFOLDED_PATCH = "{id}"'

# [[edit]]
# kind = "replace"              # old occurs exactly once
# file = "vllm/envs.py"
# old = "..."
# new = "..."

# [[edit]]
# kind = "diff"
# from = "fix.diff"             # beside this file

# [[edit]]
# kind = "add-file"
# file = "vllm/helper.py"
# from = "helper.py"

# Further kinds: add-tree, add-import, set-argument, add-entries, add-definition,
# rewrite-statements and runtime-hook. See "Writing a patch" in the manual.
'''

_PROBE = '''\
"""`patchbay verify` runs this with the environment's Python. It should fail without the patch."""

import vllm

assert getattr(vllm, "SCAFFOLDED_PATCH", None) == "{id}", "the patch is not in effect"
'''


def scaffold(catalog_folder: str, patch_id: str) -> str:
    """Writes a small working patch with a probe into the catalog, and returns its folder."""
    writer.require_free(catalog_folder, patch_id)
    templates = {"patch.toml": _MANIFEST, "probe.py": _PROBE}
    files = {name: text.format(id=patch_id).encode() for name, text in templates.items()}
    return writer.save(catalog_folder, patch_id, files).folder
