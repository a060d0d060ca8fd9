"""The one writer of patches. It replaces a patch whole, with its adoption record, and keeps the old one."""

from __future__ import annotations

import os
import re
import shutil
import stat
import sys
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from itertools import chain, count
from typing import NamedTuple

from patchbay._catalog.catalog import (
    EARLIER,
    RECORDS,
    Broken,
    entries_of,
    form_folders,
    is_built_in,
    read_entry,
    read_folder,
    toml_decoded,
    toml_text,
)
from patchbay._catalog.forms import (
    DIGESTS,
    FORM_MANIFEST,
    FORMS,
    MANIFEST,
    digests_text,
    manifest_name,
    own_keys,
    whole_folder,
)
from patchbay._catalog.journal_record import shareable_mail, without_command_line
from patchbay._catalog.patch import (
    MAX_FORMS,
    Definition,
    Patch,
    manifest_text,
    require_id,
)
from patchbay._ops.catalog.comments import updated_toml
from patchbay._ops.catalog.transaction import REMOVING, WORK, Transaction, removed_folder, transaction
from patchbay._target.core.errors import Message, PatchbayError
from patchbay._target.system.files import is_within, read_regular

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_ATTACHMENTS = "adopted"  # holds a patch's files when its folder is a mod's too
_WRITTEN_HERE = re.compile(rf"({FORMS}|({_ATTACHMENTS}|edited)(-\d+)?)/.*")


class Saved(NamedTuple):
    patch: Patch  # as it was read back
    folder: str
    notes: list[Message]  # say where the replaced files are


def require_free(catalog: str, patch_id: str) -> None:
    require_id(patch_id)
    folder = os.path.join(catalog, patch_id)
    taken = entries_of(catalog, patch_id)
    if taken or os.path.lexists(folder):
        raise PatchbayError(
            f"{taken[0] if taken else folder} is there already.",
            next_step="Choose another id, or remove that first.",
        )


def save(
    catalog: str,
    patch_id: str,
    files: dict[str, bytes],
    replaces: Patch | Broken | None = None,
    record: bytes | None = None,
) -> Saved:
    """Makes `files`, with `patch.toml` among them, the whole of a patch. `record` is its adoption record.

    `replaces` is the entry as the caller read it. If the catalog has anything else, nothing is written.
    Whatever the patch no longer has moves to `.earlier`, and the other files in its folder stay.
    """
    require_id(patch_id)
    folder = os.path.join(catalog, patch_id)
    files = _without_command_lines(files)
    with transaction(catalog, [patch_id]) as change:
        if _definitions(read_entry(catalog, patch_id)) != _definitions(replaces):
            raise PatchbayError(
                f"{patch_id} was changed in {catalog} meanwhile, so nothing was saved.",
                next_step="Look at that change, then try again.",
            )
        kept = _stage(change, catalog, patch_id, files)
        if record is not None:
            _stage_record(change, catalog, patch_id, record)
        change.commit(lambda: _require_only(files, read_folder(patch_id, folder)))
        patch = read_folder(patch_id, folder)
    return Saved(patch, folder, [f"The earlier patch is kept in {catalog}/{kept}"] if kept else [])


def save_forms(forms: Sequence[Patch], earlier: Patch | None, own_catalog: str) -> Saved:
    """Saves a patch as these forms and no others, in place of `earlier`.

    A built-in or read-only patch is left alone, and the new one goes to `own_catalog`.
    """
    patch_id, source = forms[0].id, earlier.source if earlier else None
    first, *others = sorted(forms, key=lambda form: form.form_folder)  # That of patch.toml, if it is there.
    forms = [first._replace(form_folder=""), *others]
    files = {name: content for form in forms for name, content in form.definition.files.items()}
    for form in forms:
        name = manifest_name(form)
        files[name] = _manifest(own_keys(form, forms[0]), os.path.join(source, name) if source else None)
    if others:
        files[DIGESTS] = digests_text(forms)
    notes: list[Message] = []
    if earlier and source:
        catalog = os.path.dirname(source)
        is_own = os.path.realpath(catalog) == os.path.realpath(own_catalog)
        if not is_built_in(earlier.source) and (is_own or _is_writable(source)):
            return save(catalog, patch_id, files, earlier)
        kind = "built-in" if is_built_in(earlier.source) else "read-only"
        notes.append(f"The {kind} patch was copied into your catalog, and the copy is used from now on.")
    require_free(own_catalog, patch_id)
    return save(own_catalog, patch_id, files)._replace(notes=notes)


def files_of(definition: Definition, folder: str) -> dict[str, bytes]:
    """A definition's files as `save` takes them, with the comments of any `patch.toml` in `folder`."""
    return {**definition.files, MANIFEST: _manifest(definition.manifest, os.path.join(folder, MANIFEST))}


def save_record(catalog: str, patch_id: str, record: bytes | None) -> None:
    """Saves an adoption record alone, or deletes it. A mod that changes no file has a record and no patch."""
    with transaction(catalog, [patch_id]) as change:
        _stage_record(change, catalog, patch_id, record)
        change.commit()


def remove(catalog: str, ids: Sequence[str]) -> dict[str, str]:
    """Moves these patches out of a catalog, all or none. Returns where each file or folder is now.

    A second entry with the same id goes too, or it would take the patch's place.
    """
    name = f"{_now()}-{os.urandom(2).hex()}"
    hidden = REMOVING + name  # The state folder may be on another file system, out of a rename's reach.
    with transaction(catalog, ids) as change:
        sources = [source for patch_id in ids for source in entries_of(catalog, patch_id)]
        for entry in map(os.path.basename, sources):
            change.move(entry, f"{hidden}/{entry}")
        change.commit()
        kept = _moved(os.path.join(catalog, hidden), os.path.join(removed_folder(), name))
    return {source: os.path.join(kept, os.path.basename(source)) for source in sources}


def restore(catalog: str, patch_id: str, removed: str) -> None:
    """Copies a removed patch's whole folder back, with its `.earlier` and the user's own files."""
    with transaction(catalog, [patch_id]) as change:
        require_free(catalog, patch_id)
        shutil.copytree(removed, os.path.join(catalog, WORK, "new"), symlinks=True)
        change.move(f"{WORK}/new", patch_id)
        change.commit()


def is_mod(folder: str) -> bool:
    return os.path.lexists(os.path.join(folder, "run.sh"))


def attachments_folder(folder: str, patch: Patch | None) -> str:
    """The subfolder for a patch's files, where its own folder holds a mod or a script as well."""
    used = [name for form in patch.all_forms for name in form.definition.files] if patch else []

    def is_taken(name: str) -> bool:
        is_ours = any(is_within(path, name) for path in used)
        return os.path.lexists(os.path.join(folder, name)) and not is_ours

    return first_free(_ATTACHMENTS, is_taken)


def new_form_folder(patch: Patch, version: str | None) -> str:
    """Where the form for this version will be, inside the patch's folder."""
    if len(patch.other_forms) >= MAX_FORMS:
        way = f"Delete the folders in {patch.source}/{FORMS} that are for builds you no longer run."
        raise PatchbayError(f"{patch.id} has {MAX_FORMS} forms, which is the limit.", next_step=way)
    used = [name for form in patch.forms for name in (manifest_name(form), *form.definition.files)]
    name = re.sub(r"[^\w.+-]", "_", version or "").lstrip(".+-")[:80] or "unknown"
    return first_free(f"{FORMS}/{name}", lambda folder: any(is_within(path, folder) for path in used))


def first_free(wanted: str, is_taken: Callable[[str], bool]) -> str:
    """The first of NAME, NAME-2, NAME-3 and so on that is not taken."""
    names = chain([wanted], (f"{wanted}-{number}" for number in count(2)))
    return next(name for name in names if not is_taken(name))


def _moved(folder: str, target: str) -> str:
    """Moves a folder if it can, and returns a place where it is whole."""
    try:
        os.makedirs(os.path.dirname(target), exist_ok=True)
        if os.stat(folder).st_dev == os.stat(os.path.dirname(target)).st_dev:
            os.rename(folder, target)
        else:
            shutil.copytree(folder, target, symlinks=True)
            shutil.rmtree(folder, ignore_errors=True)
    except OSError:
        shutil.rmtree(target, ignore_errors=True)
        return folder
    return target


def _without_command_lines(files: dict[str, bytes]) -> dict[str, bytes]:
    """A patch's files, less the command lines that came with an earlier release's patch or export."""
    files = {name: shareable_mail(content) for name, content in files.items()}
    text = toml_decoded(files[MANIFEST], MANIFEST)
    with suppress(ValueError):  # Reading the patch back reports that.
        manifest = tomllib.loads(text)
        if (cleaned := without_command_line(manifest)) != manifest:
            files[MANIFEST] = updated_toml(text, cleaned).encode()
    return files


def _stage(change: Transaction, catalog: str, patch_id: str, files: dict[str, bytes]) -> str | None:
    """Stages a patch's files and the moves that swap them in. Returns the folder for the old ones, if any."""
    folder = os.path.join(catalog, patch_id)
    is_new = not os.path.lexists(folder)
    # A patch's folder may be a link to another file system, so its files are staged inside it.
    staging = WORK if is_new else change.scratch(f"{patch_id}/{EARLIER}/.new")
    diffs = [path for path in entries_of(catalog, patch_id) if path != folder]
    old = _patch_in(folder)
    changed = {name: content for name, content in files.items() if _content(f"{folder}/{name}") != content}
    displaced = _displaced(folder, old, files, changed)
    _require_no_link([*diffs, *(f"{folder}/{name}" for name in displaced)])

    copies = {}
    is_replaced = bool(set(displaced) - {DIGESTS})
    if old and is_replaced:  # The unchanged files too, so that `add` can take it back.
        copies = {name: content for name, content in whole_folder(old).items() if not _under(name, displaced)}
    for path in diffs:
        name, content = os.path.basename(path), read_regular(path)
        if files.get(name) != content:
            copies[f"bare/{name}" if name in copies or name in displaced else name] = content
    kept = None
    if copies or is_replaced:
        kept = first_free(f"{patch_id}/{EARLIER}/{_now()}", lambda name: os.path.lexists(f"{catalog}/{name}"))

    for name, content in changed.items():
        change.stage(f"{staging}/new/{name}", content, _mode(f"{folder}/{name}"))
    for name, content in copies.items():
        change.stage(f"{staging}/kept/{name}", content)
    if is_new:
        change.move(f"{staging}/new", patch_id)
    if kept and copies:
        change.move(f"{staging}/kept", kept)
    for name in displaced:
        change.move(f"{patch_id}/{name}", f"{kept or staging}/{name}")
    if not is_new:
        for name in changed:
            change.move(f"{staging}/new/{name}", f"{patch_id}/{name}")
    for path in diffs:
        change.discard(os.path.basename(path))
    return kept


def _displaced(folder: str, old: Patch | None, files: Collection[str], changed: Collection[str]) -> list[str]:
    """What must leave a patch's folder: the files to overwrite, and those of the old patch that go unused."""
    unused = {DIGESTS, *_old_files(folder, old)}.difference(files)
    present = {name for name in (*changed, *unused) if os.path.lexists(os.path.join(folder, name))}
    return sorted(name for name in present if not _under(os.path.dirname(name), present))


def _require_no_link(leaving: Sequence[str]) -> None:
    """A copy in a link's place would miss each later save of the linked file."""
    for path in filter(os.path.islink, leaving):
        raise PatchbayError(
            f"{path} is a link that this change would cut, so nothing was saved.",
            [f"Later changes to {os.path.realpath(path)} would be ignored."],
            "Put a copy in the link's place, then try again. To share a patch, link its whole folder.",
        )


def _old_files(folder: str, old: Patch | None) -> Iterator[str]:
    """The files that belong to the patch in this folder. A probe and a mod's own files are the user's."""
    if os.path.isdir(folder):
        yield from (f"{form}/{FORM_MANIFEST}" for form in form_folders(folder))
    has_script = is_mod(folder)
    for form in old.all_forms if old else ():
        for name in form.definition.files:
            is_probe = name == form.definition.manifest.get("probe")
            if not is_probe and (not has_script or _WRITTEN_HERE.fullmatch(name)):
                yield name


def _stage_record(change: Transaction, catalog: str, patch_id: str, record: bytes | None) -> None:
    path = f"{RECORDS}/{patch_id}.json"
    if os.path.lexists(os.path.join(catalog, path)):
        change.discard(path)
    if record is not None:
        change.stage(f"{WORK}/record", record)
        change.move(f"{WORK}/record", path)


def _require_only(files: Collection[str], patch: Patch) -> None:
    """Refuses if an `add-tree` of the saved patch would take in files that were already in its folder."""
    if strays := [name for form in patch.forms for name in form.definition.files if name not in files]:
        title = f"{patch.source}/{strays[0]} would become part of {patch.id}, so nothing was saved."
        raise PatchbayError(title, next_step="Move that file away, then try again.")


def _manifest(keys: dict[str, object], earlier_path: str | None) -> bytes:
    if earlier_path and os.path.isfile(earlier_path):
        with suppress(PatchbayError):  # A broken manifest is kept in `.earlier`, with its comments.
            text = toml_text(earlier_path)
            updated = updated_toml(text, keys)
            return read_regular(earlier_path) if updated == text else updated.encode(errors="replace")
    return manifest_text(keys)


def _definitions(entry: Patch | Broken | None) -> object:
    if isinstance(entry, Patch):
        return {form.form_folder: form.definition for form in entry.all_forms}
    return entry and entry.error


def _patch_in(folder: str) -> Patch | None:
    try:
        return read_folder(os.path.basename(folder), folder)
    except PatchbayError:
        return None


def _is_writable(source: str) -> bool:
    folders = [os.path.dirname(source), source] if os.path.isdir(source) else [os.path.dirname(source)]
    return all(os.access(folder, os.W_OK) for folder in folders)


def _under(name: str, tops: Collection[str]) -> bool:
    """Whether this path is one of `tops`, or inside one."""
    return bool(name) and (name in tops or _under(os.path.dirname(name), tops))


def _content(path: str) -> bytes | None:
    return read_regular(path) if os.path.isfile(path) else None


def _mode(path: str) -> int | None:
    return stat.S_IMODE(os.stat(path).st_mode) if os.path.isfile(path) else None


def _now() -> str:
    return time.strftime("%Y-%m-%d-%H%M%S")
