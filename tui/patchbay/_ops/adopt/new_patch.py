"""A new patch: defined in memory, tried there, and only then put in the operator's catalog, whole."""

from __future__ import annotations

import os
import re
import shutil
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, count
from typing import Any

from patchbay._catalog.catalog import Catalog, listing
from patchbay._catalog.forms import retire_forms, whole_folder
from patchbay._catalog.limits import MAX_PATCH_BYTES, MAX_PATCH_FILES
from patchbay._catalog.manifest_writer import manifest_text
from patchbay._catalog.patch import Definition, Patch, rebuild, require_id
from patchbay._catalog.reader import EARLIER, MANIFEST, read_folder
from patchbay._catalog.storage import require_free, save
from patchbay._diffs.differ import is_binary, unified
from patchbay._ops.adopt.outcomes import Outcome
from patchbay._ops.adopt.sources import ENTRY
from patchbay._ops.environments import Environment, Scope
from patchbay._ops.write.commit import Done
from patchbay._planning.state.status import PatchStatus
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.hints import Message, option_hint
from patchbay._target.core.named_tuple import NamedTuple
from patchbay._target.core.requests import Change
from patchbay._target.core.text import printable
from patchbay._target.system.safe_reads import is_within

_BESIDE = "adopted"  # holds a patch's files when its folder has other files too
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

    @property
    def outcome(self) -> Outcome:
        return self.no_patch or (Outcome.PARTLY_ADOPTED if self.partly else Outcome.ADOPTED)


class NewPatch:
    """The catalog entry for one id. Creating this checks that the id is free, or may be replaced."""

    def __init__(self, scope: Scope, patch_id: str, source: str | None = None, replace: bool = False) -> None:
        require_id(patch_id)
        self.id = patch_id
        self.folder = os.path.join(scope.own_catalog, patch_id)
        self._catalog = scope.catalog(missing_ok=True)
        entries = [path for each, path in listing(scope.own_catalog) if each == patch_id]
        self._replaced = entries if replace else []
        real = os.path.realpath(self.folder)
        holds_source = source is not None and is_within(os.path.realpath(source), real)
        is_patch = os.path.lexists(os.path.join(real, MANIFEST))
        self._is_mod = holds_source or os.path.lexists(os.path.join(real, ENTRY))
        # New files go in beside what a folder has, and one rename of patch.toml then swaps the patch whole.
        is_shared = self.folder in self._replaced or (holds_source and os.path.isdir(real) and not is_patch)
        self._beside = _free_name(real) if is_shared else None
        if entries and source is not None and not (is_shared or replace):
            again = option_hint("Or adopt it again", "--replace")
            raise PatchbayError(f"{entries[0]} is there already.", next_step=[_OTHER_ID, again])
        if not is_shared and (os.path.lexists(self.folder) or not self._replaced):
            require_free(scope.own_catalog, patch_id)
        hidden = self._catalog.patches.get(patch_id)
        self.notes = [f"It hides the patch of the same id at {hidden.source}."] if hidden else []
        if self._replaced:
            self.notes = ["It replaces the earlier patch of this id."] if hidden else []

    def for_diff(
        self,
        text: bytes,
        reverse: bool,
        exclude: Sequence[str],
        title: str,
        about: str,
        base: str | None = None,
        needs: Sequence[str] = (),
    ) -> Definition:
        name = self._named("changes.patch")
        options = {"reverse": reverse, "exclude": [printable(pattern) for pattern in exclude]}
        edit = {"kind": "diff", "from": name, **{key: value for key, value in options.items() if value}}
        return self._definition(title, about, [edit], {name: text}, base=base, needs=needs)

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
        """Defines a patch that makes these changes: new files as attachments, and the rest as a diff.

        It never holds whole copies of original files. New scripts among `programs` go into the diff, since
        only that holds an execute bit.
        """
        edits: list[dict[str, Any]] = []
        files = {}
        scripts = {
            path
            for path, before, after in changes
            if before is None and path in programs and not is_binary(after)
        }
        edited = [change for change in changes if change.before is not None or change.path in scripts]
        if edited:
            name = self._named("changes.patch")
            files[name] = b"".join(
                unified(*change, exact=True, executable=(False, change.path in scripts)) for change in edited
            )
            edits.append({"kind": "diff", "from": name, "exact_paths": True})
        for path, before, after in changes:
            if before is None and after is not None and path not in scripts:
                name = self._named(f"files/{path}")
                files[name] = after
                edits.append({"kind": "add-file", "file": path, "from": name})
        if len(files) > MAX_PATCH_FILES or sum(map(len, files.values())) > MAX_PATCH_BYTES:
            limit = f"{MAX_PATCH_FILES:,} files or {MAX_PATCH_BYTES >> 20} MiB"
            raise PatchbayError(f"The changes come to more than {limit}, the limit for a patch.")
        return self._definition(title, about, edits, files, needs, base=base, mod=mod, partly=partly)

    def catalog_with(self, definition: Definition) -> Catalog:
        """The catalog with this definition added, in memory only."""
        return self.catalog_holding(rebuild(definition, self.folder))

    def catalog_holding(self, patch: Patch) -> Catalog:
        patches = {**self._catalog.patches, self.id: patch}
        broken = {each: entry for each, entry in self._catalog.broken.items() if each != self.id}
        return self._catalog._replace(
            patches=patches, broken=broken, replaced=self._catalog.patches.get(self.id)
        )

    def keep_earlier(self) -> str | None:
        """Copies the patch that `put` will replace, since it may have been edited. Returns where to."""
        earlier = self._catalog.patches.get(self.id)
        if not earlier or earlier.source != self.folder:
            return None
        name = f"{time.strftime('%Y-%m-%d-%H%M%S')}-{os.urandom(2).hex()}"
        return save(os.path.join(self.folder, EARLIER), name, whole_folder(earlier))

    def put(self, definition: Definition) -> None:
        files = {**definition.files, MANIFEST: manifest_text(definition.manifest)}
        if self._beside:
            inside = {name.removeprefix(f"{self._beside}/"): content for name, content in files.items()}
            saved = save(self.folder, self._beside, inside)
            try:
                os.replace(os.path.join(saved, MANIFEST), os.path.join(self.folder, MANIFEST))
            except OSError:
                shutil.rmtree(saved, ignore_errors=True)
                raise
            retire_forms(self.folder)
            self._remove_earlier_files()
        else:
            save(os.path.dirname(self.folder), self.id, files, beside_diff=bool(self._replaced))
        self._remove_bare_diffs()

    @contextmanager
    def staged(self, files: dict[str, bytes]) -> Iterator[tuple[Patch, Callable[[], None]]]:
        """Writes a whole patch folder under a hidden name, which is removed when the block ends.

        Yields the patch, and a function that moves it into the catalog.
        """
        if self._is_mod and self._beside:
            title = f"{self.folder} holds this source or a mod's own files, so it was not replaced."
            raise PatchbayError(title, next_step=_OTHER_ID)
        catalog = os.path.dirname(self.folder)
        hidden = os.path.join(catalog, f".{os.urandom(4).hex()}")  # A catalog skips dot names.

        def keep() -> None:
            if self._beside:
                os.rename(self.folder, f"{hidden}/replaced")
            try:
                os.rename(folder, self.folder)
            except OSError:
                if self._beside:
                    os.rename(f"{hidden}/replaced", self.folder)
                raise
            self._remove_bare_diffs()

        try:
            folder = save(f"{hidden}/new", self.id, files)
            yield read_folder(self.id, folder), keep
        finally:
            shutil.rmtree(hidden, ignore_errors=True)

    def _remove_bare_diffs(self) -> None:
        for bare_diff in set(self._replaced) - {self.folder}:
            os.remove(bare_diff)  # The folder sorts first, and so has hidden it already.

    def take_back(self) -> None:
        """Deletes the folder that `put` made. Never call it for a patch that was put beside a mod's files."""
        shutil.rmtree(self.folder, ignore_errors=True)

    def _remove_earlier_files(self) -> None:
        """Deletes the files that `add` wrote for the replaced patch.

        A mod's own files and a hand-written probe stay.
        """
        earlier = self._catalog.patches.get(self.id)
        ours = rf"{_BESIDE}(-\d+)?/.*" + ("" if self._is_mod else r"|changes\.patch|files/.*")
        for name in earlier.definition.files if earlier and earlier.source == self.folder else ():
            if re.fullmatch(ours, name):
                with suppress(OSError):  # What stays is unused, and harmless.
                    os.remove(os.path.join(self.folder, name))
                    os.removedirs(os.path.dirname(os.path.join(self.folder, name)))

    def _named(self, name: str) -> str:
        return f"{self._beside}/{name}" if self._beside else name

    def _definition(
        self,
        title: str,
        about: str,
        edits: list[dict[str, Any]],
        files: dict[str, bytes],
        needs: Sequence[str],
        **optional: str | None,
    ) -> Definition:
        manifest: dict[str, Any] = {"title": printable(title), "about": printable(about), "edit": edits}
        manifest.update({key: printable(value) for key, value in optional.items() if value})
        return Definition(self.id, {**manifest, "needs": list(needs)} if needs else manifest, files)


def _free_name(folder: str) -> str:
    names = chain([_BESIDE], (f"{_BESIDE}-{number}" for number in count(2)))
    return next(name for name in names if not os.path.lexists(os.path.join(folder, name)))
