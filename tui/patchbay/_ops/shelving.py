"""A new patch: defined in memory, tried there, and only then put in the operator's catalog, whole."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._catalog.catalog import Catalog
from .._catalog.entries import MANIFEST
from .._catalog.limits import MAX_PATCH_BYTES, MAX_PATCH_FILES
from .._catalog.patch import Definition, rebuild, require_id
from .._catalog.saving import require_free, save
from .._diffs.compare import unified
from .._planning.status import PatchStatus
from .._writer.errors import PatchbayError
from .._writer.request import Change
from .commit import Done
from .environments import Environment, Scope
from .wording import printable

_BESIDE_A_MOD = "adopted"  # the folder for a patch's files where the mod's own are beside its patch.toml


class Adopted(NamedTuple):
    id: str
    folder: str
    states: list[tuple[Environment, PatchStatus]]
    notes: list[str]
    unheld: list[str]  # effects that the patch does not hold
    output: str = ""  # the end of what the script printed
    done: Done | None = None  # the write, where the patch was applied as well


class Shelf:
    """The place for one id. Making it checks that the place is free."""

    def __init__(self, scope: Scope, patch_id: str, source: str | None = None) -> None:
        require_id(patch_id)
        self.id = patch_id
        self.folder = os.path.join(scope.own_catalog, patch_id)
        self._catalog = scope.catalog(missing_ok=True)
        is_source = source is not None and os.path.realpath(source) == os.path.realpath(self.folder)
        self._is_mod = is_source and not os.path.lexists(os.path.join(self.folder, MANIFEST))
        if not self._is_mod:
            require_free(scope.own_catalog, patch_id)
        hidden = self._catalog.patches.get(patch_id)
        self.notes = [f"It hides the patch of the same id at {hidden.source}."] if hidden else []

    def for_diff(
        self, text: bytes, reverse: bool, exclude: Sequence[str], title: str, about: str
    ) -> Definition:
        name = self._named("changes.patch")
        options = {"reverse": reverse, "exclude": [printable(pattern) for pattern in exclude]}
        edit = {"kind": "diff", "from": name, **{key: value for key, value in options.items() if value}}
        return self._definition(title, about, [edit], {name: text})

    def for_changes(self, changes: Sequence[Change], title: str, about: str) -> Definition:
        """New files stay files; the rest becomes hunks, never whole copies of what shipped."""
        edits: list[dict[str, Any]] = []
        files = {}
        edited = [change for change in changes if change.before is not None]
        if edited:
            name = self._named("changes.patch")
            files[name] = b"".join(unified(*change, exact=True) for change in edited)
            edits.append({"kind": "diff", "from": name, "exact_paths": True})
        for path, before, after in changes:
            if before is None and after is not None:
                name = self._named(f"files/{path}")
                files[name] = after
                edits.append({"kind": "add-file", "file": path, "from": name})
        if len(files) > MAX_PATCH_FILES or sum(map(len, files.values())) > MAX_PATCH_BYTES:
            limit = f"{MAX_PATCH_FILES:,} files or {MAX_PATCH_BYTES >> 20} MiB"
            raise PatchbayError(f"The changes come to more than {limit}, the limit for a patch.")
        return self._definition(title, about, edits, files)

    def catalog_with(self, definition: Definition) -> Catalog:
        """The catalog as it will be."""
        patches = {**self._catalog.patches, self.id: rebuild(definition, self.folder)}
        broken = {each: entry for each, entry in self._catalog.broken.items() if each != self.id}
        return self._catalog._replace(patches=patches, broken=broken)

    def put(self, definition: Definition) -> None:
        files = {**definition.files, MANIFEST: _toml(definition.manifest)}
        if not self._is_mod:
            save(os.path.dirname(self.folder), self.id, files)
            return
        inside = {name.removeprefix(f"{_BESIDE_A_MOD}/"): content for name, content in files.items()}
        saved = save(self.folder, _BESIDE_A_MOD, inside)
        os.rename(os.path.join(saved, MANIFEST), os.path.join(self.folder, MANIFEST))

    def take_back(self) -> None:
        """Only after `put`, and never for a patch that was put beside a mod."""
        shutil.rmtree(self.folder, ignore_errors=True)

    def _named(self, name: str) -> str:
        return f"{_BESIDE_A_MOD}/{name}" if self._is_mod else name

    def _definition(
        self, title: str, about: str, edits: list[dict[str, Any]], files: dict[str, bytes]
    ) -> Definition:
        return Definition(
            self.id, {"title": printable(title), "about": printable(about), "edit": edits}, files
        )


def _toml(manifest: dict[str, Any]) -> bytes:
    """Of printable strings, lists of them and booleans, which JSON spells as TOML does."""

    def keys(table: dict[str, Any]) -> str:
        pairs = ((key, value) for key, value in table.items() if key != "edit")
        return "".join(f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in pairs)

    return "\n".join([keys(manifest), *(f"[[edit]]\n{keys(edit)}" for edit in manifest["edit"])]).encode()
