"""Reads an exported mod back into patches. The mod is never run."""

from __future__ import annotations

import io
import json
import zipfile
from collections.abc import Mapping

from patchbay._catalog import journal_record
from patchbay._catalog.forms import whole_folder
from patchbay._catalog.patch import Patch, is_id, rebuild
from patchbay._target.core.paths import path_problem
from patchbay._target.mod import bundle

MAX_BYTES = 1 << 30
_IN_A_FOLDER = ("mod/patches.json", "patches/mod/patches.json")  # a mod, and a Dockerfile's context
_IN_A_ROLE = "files/patches.pyz"


def exported_patches(files: Mapping[str, bytes]) -> list[tuple[Patch, dict[str, bytes]]]:
    """Each patch and its whole folder, in the order in which they go on. Empty if this is no export.

    `files` are those of a mod, a Dockerfile's context or an Ansible role, by their names in it.
    """
    try:
        data = _bundle_in(files)
        if data is None:
            return []
        return [_patch(*each) for each in _records(data)]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, zipfile.BadZipFile) as error:
        raise bundle.damaged(error) from error


def _bundle_in(files: Mapping[str, bytes]) -> bytes | None:
    if _IN_A_ROLE in files:
        with zipfile.ZipFile(io.BytesIO(files[_IN_A_ROLE])) as archive:
            if archive.getinfo("patches.json").file_size > MAX_BYTES:
                raise ValueError(f"it is larger than {MAX_BYTES >> 30} GiB")
            return archive.read("patches.json")
    # Someone else's mod may have a file of that name, but not our program beside it.
    ours = [name for name in _IN_A_FOLDER if name.replace("patches.json", "__main__.py") in files]
    return next((files[name] for name in ours if name in files), None)


def _records(data: bytes) -> list[tuple[str, bytes, dict[str, bytes]]]:
    document = json.loads(data)
    if document["format"] != 1:
        return [(each.id, each.forms[0].record, dict(each.folder)) for each in bundle.decode(data).patches]
    records = {step["id"]: "".join(step["record"]) for cut in document["cuts"] for step in cut}
    return [(name, record.encode(errors="surrogateescape"), {}) for name, record in records.items()]


def _patch(patch_id: str, record: bytes, folder: dict[str, bytes]) -> tuple[Patch, dict[str, bytes]]:
    if not is_id(patch_id):
        raise ValueError(f"{patch_id[:80]!r} cannot be a patch's id")
    patch = rebuild(journal_record.decode(patch_id, record).definition)
    folder = folder or whole_folder(patch)
    if outside := [name for name in folder if path_problem(f"{patch_id}/{name}")]:
        raise ValueError(f"the file name {outside[0][:80]!r} leads out of its patch's folder")
    return patch, folder
