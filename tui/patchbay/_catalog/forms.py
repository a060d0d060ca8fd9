"""Changes a patch that is in a catalog: adds a form or rewrites one. No earlier text is deleted."""

from __future__ import annotations

import os
import re
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import chain, count
from typing import Any

from patchbay._catalog.builtin import builtin_folder
from patchbay._catalog.limits import MAX_FORMS, MAX_MANIFEST_BYTES
from patchbay._catalog.manifest_writer import manifest_text
from patchbay._catalog.patch import Definition, Patch
from patchbay._catalog.reader import EARLIER, FORM_MANIFEST, FORMS, MANIFEST, form_folders, read_folder
from patchbay._catalog.storage import cannot_write, save
from patchbay._target.core.errors import PatchbayError
from patchbay._target.system.durable_writes import create_file
from patchbay._target.system.safe_reads import names_or_empty, read_regular

MAX_EARLIER_READ = 3  # Looking for one on the disk costs a reading of the environment.


def whole_folder(patch: Patch) -> dict[str, bytes]:
    """The files of a folder that holds the patch with every form, as `storage.save` takes them."""
    files = {name: content for form in patch.forms for name, content in form.definition.files.items()}
    for form in patch.forms:
        name = _manifest_name(form)
        if patch.source and os.path.isdir(patch.source) and os.path.exists(f"{patch.source}/{name}"):
            try:
                files[name] = read_regular(f"{patch.source}/{name}", MAX_MANIFEST_BYTES)
            except OSError as error:
                raise PatchbayError(f"Cannot read {patch.source}/{name}: {error.strerror}.") from None
        else:
            files[name] = manifest_text(form.definition.manifest)
    return files


def first_form(patch: Patch) -> Patch:
    """The form that the patch's `patch.toml` defines."""
    return next(form for form in patch.forms if not form.form_folder)


def earlier_texts(patch: Patch) -> list[Patch]:
    """The last few versions of the patch that were replaced, read from `.earlier`, the newest first."""
    folder = os.path.join(patch.source or "", EARLIER)
    kept = [os.path.join(folder, name) for name in names_or_empty(folder)]
    texts = []
    with suppress(OSError):
        for each in sorted(kept, key=os.path.getmtime, reverse=True)[:MAX_EARLIER_READ]:
            with suppress(PatchbayError):  # It may hold only a ported form.
                texts.append(read_folder(patch.id, each))
    return texts


def is_built_in(patch: Patch) -> bool:
    folder = os.path.dirname(patch.source or "")
    return bool(folder) and os.path.realpath(folder) == os.path.realpath(builtin_folder())


def new_form_folder(patch: Patch, version: str | None) -> str:
    """Where the form for this version will be, inside the patch's folder."""
    if len(patch.other_forms) >= MAX_FORMS:
        way = f"Delete the folders in {patch.source}/{FORMS} that are for builds you no longer run."
        raise PatchbayError(f"{patch.id} has {MAX_FORMS} forms, which is the limit.", next_step=way)
    name = re.sub(r"[^\w.+-]", "_", version or "").lstrip(".+-")[:80] or "unknown"
    return free_name(patch, f"{FORMS}/{name}")


def free_name(patch: Patch, wanted: str) -> str:
    """A name that nothing in the patch's folder has. Later ones get higher numbers."""
    used = [name for form in patch.forms for name in (_manifest_name(form), *form.definition.files)]

    def is_taken(name: str) -> bool:
        on_disk = patch.source is not None and os.path.lexists(os.path.join(patch.source, name))
        return on_disk or any(f"{each}/".startswith(f"{name}/") for each in used)

    return _numbered(wanted, is_taken)


def add_form(form: Patch, own_catalog: str) -> str:
    """Saves a form that so far is only in memory, beside its `other_forms`. Returns the patch's folder."""
    earlier = form.other_forms[0]._replace(other_forms=form.other_forms[1:])
    folder = _writable_folder(earlier, own_catalog)
    prefix = form.form_folder + "/"
    files = {
        name.removeprefix(prefix): content
        for name, content in form.definition.files.items()
        if name.startswith(prefix)
    }
    files[FORM_MANIFEST] = manifest_text(_own_keys(form, form.definition.manifest))
    staging = os.path.join(folder, FORMS, f".{os.urandom(4).hex()}")
    try:
        for name, content in files.items():
            create_file(os.path.join(staging, name), content)
        os.rename(staging, os.path.join(folder, form.form_folder))
    except OSError as error:
        raise cannot_write(folder, error) from None
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    return folder


def rewrite_form(form: Patch, definition: Definition, own_catalog: str) -> str:
    """Gives one form a new text, whose new files must have free names. Returns the patch's folder."""
    folder = _writable_folder(form, own_catalog)
    earlier, manifest = whole_folder(form), _manifest_name(form)
    fresh = {name: content for name, content in definition.files.items() if name not in earlier}
    staged = f"{manifest}.{os.urandom(4).hex()}"
    fresh[staged] = manifest_text(_own_keys(form, definition.manifest))
    written = []
    try:
        kept = _earlier_folder(folder)
        for name in (manifest, *form.definition.files):
            create_file(os.path.join(kept, name), earlier[name])
        for name, content in fresh.items():
            create_file(os.path.join(folder, name), content)
            written.append(name)
        os.replace(os.path.join(folder, staged), os.path.join(folder, manifest))  # the moment of change
    except OSError as error:
        _delete(folder, written)
        raise cannot_write(folder, error) from None
    in_use = {*definition.files, *(name for other in form.other_forms for name in other.definition.files)}
    _delete(folder, [name for name in form.definition.files if name not in in_use])
    return folder


def retire_forms(folder: str) -> None:
    """Moves the ported forms of a patch that is being replaced into `.earlier`.

    They make the old change, so they must not be used.
    """
    if names := form_folders(folder):
        kept = _earlier_folder(folder)
        for name in names:
            os.renames(os.path.join(folder, name), os.path.join(kept, name))


def _writable_folder(patch: Patch, own_catalog: str) -> str:
    """Returns a folder for the patch that we may write to, making one if need be.

    A bare diff moves into a folder of its id. A built-in or read-only patch is copied to `own_catalog`.
    """
    source = patch.source
    if source and not is_built_in(patch):
        if os.path.isdir(source) and os.access(source, os.W_OK):
            return source
        catalog = os.path.dirname(source)
        if not os.path.isdir(source) and os.access(catalog, os.W_OK):
            folder = save(catalog, patch.id, whole_folder(patch), beside_diff=True)
            _delete(catalog, [os.path.basename(source)])  # The folder sorts first, and hides it anyway.
            return folder
    return save(own_catalog, patch.id, whole_folder(patch))


def _manifest_name(form: Patch) -> str:
    return f"{form.form_folder}/{FORM_MANIFEST}" if form.form_folder else MANIFEST


def _own_keys(form: Patch, manifest: dict[str, Any]) -> dict[str, Any]:
    """The keys to write in a form's own file: its edits, its base, and what differs from `patch.toml`."""
    shared = first_form(form).definition.manifest if form.form_folder else {}
    return {
        key: value for key, value in manifest.items() if key in ("edit", "base") or shared.get(key) != value
    }


def _earlier_folder(folder: str) -> str:
    return _numbered(os.path.join(folder, EARLIER, time.strftime("%Y-%m-%d-%H%M%S")), os.path.lexists)


def _numbered(wanted: str, is_taken: Callable[[str], bool]) -> str:
    return next(name for name in chain([wanted], (f"{wanted}-{n}" for n in count(2))) if not is_taken(name))


def _delete(folder: str, names: list[str]) -> None:
    for name in names:
        with suppress(OSError):  # What stays is unused, and harmless.
            os.remove(os.path.join(folder, name))
            os.removedirs(os.path.dirname(os.path.join(folder, name)))
