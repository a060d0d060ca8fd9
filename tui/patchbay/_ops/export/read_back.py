"""Reads an exported mod back into patches. The mod is never run."""

from __future__ import annotations

import io
import json
import zipfile
from typing import Any

from patchbay._catalog import journal_record
from patchbay._catalog.forms import whole_folder
from patchbay._catalog.patch import Patch, is_id, rebuild
from patchbay._mod import bundle
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.install import digest, path_problem

MAX_BYTES = 1 << 30


def exported_patches(name: str, content: bytes) -> list[tuple[Patch, dict[str, bytes]]]:
    """Return each patch and its folder, in the order to apply them, from an export's bundle."""
    try:
        patches = _read(_unzipped(content) if name.endswith(".pyz") else content)
        for patch, folder in patches:
            if outside := [path for path in folder if path_problem(f"{patch.id}/{path}")]:
                raise ValueError(f"the file name {outside[0][:80]!r} leads out of its patch's folder")
        return patches
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, zipfile.BadZipFile) as error:
        raise bundle.damaged(error) from error


def _unzipped(program: bytes) -> bytes:
    with zipfile.ZipFile(io.BytesIO(program)) as archive:
        if archive.getinfo("patches.json").file_size > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES >> 30} GiB")
        return archive.read("patches.json")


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
