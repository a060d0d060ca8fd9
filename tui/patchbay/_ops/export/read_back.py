"""Reads an exported mod back into patches. The mod is never run."""

from __future__ import annotations

import io
import json
import zipfile
from collections.abc import Mapping
from typing import Any

from patchbay._catalog import journal_record
from patchbay._catalog.forms import whole_folder
from patchbay._catalog.patch import Patch, is_id, rebuild
from patchbay._mod import bundle
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.install import digest, path_problem

MAX_BYTES = 1 << 30
_IN_A_FOLDER = ("mod/patches.json", "patches/mod/patches.json")  # a mod, and a Dockerfile's context
_IN_A_ROLE = "files/patches.pyz"


def exported_patches(files: Mapping[str, bytes]) -> list[tuple[Patch, dict[str, bytes]]]:
    """Return each patch and its folder, in the order to apply them. Empty if this is not an export.

    `files` are those of a mod, a Dockerfile's context or an Ansible role, by their names in it.
    """
    try:
        data = _bundle_in(files)
        if data is None:
            return []
        patches = _read(data)
        for patch, folder in patches:
            if outside := [name for name in folder if path_problem(f"{patch.id}/{name}")]:
                raise ValueError(f"the file name {outside[0][:80]!r} leads out of its patch's folder")
        return patches
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, zipfile.BadZipFile) as error:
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


def _read(data: bytes) -> list[tuple[Patch, dict[str, bytes]]]:
    document = json.loads(data)
    if document["format"] == 1:
        records = {step["id"]: step["record"] for cut in document["cuts"] for step in cut}
        return [_from_record(patch_id, bundle.from_lines(lines), {}) for patch_id, lines in records.items()]
    if document["format"] == 2:
        return _read_format_2(document)
    if document["format"] > bundle.FORMAT:
        raise PatchbayError("This mod was exported by a newer Patchbay.", next_step="Upgrade Patchbay.")
    return [(bundled.patch, bundled.folder) for bundled in bundle.decode(data).patches]


def _read_format_2(document: Any) -> list[tuple[Patch, dict[str, bytes]]]:
    contents = {sha256: bundle.from_lines(lines) for sha256, lines in document["contents"].items()}
    if any(digest(content) != sha256 for sha256, content in contents.items()):
        raise ValueError("a file in it does not match its checksum")
    return [
        _from_record(
            patch["id"],
            contents[patch["forms"][0]["record"]],
            {name: contents[sha256] for name, sha256 in patch["folder"]},
        )
        for patch in document["patches"]
    ]


def _from_record(patch_id: str, record: bytes, folder: dict[str, bytes]) -> tuple[Patch, dict[str, bytes]]:
    if not is_id(patch_id):
        raise ValueError(f"{patch_id[:80]!r} cannot be a patch's id")
    patch = rebuild(journal_record.decode(patch_id, record).definition)
    return patch, folder or whole_folder(patch)
