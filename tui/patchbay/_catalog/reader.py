"""Reads one entry of a catalog: a bare diff, or a folder with a `patch.toml` and any further forms."""

from __future__ import annotations

import codecs
import os
import sys
from itertools import takewhile
from typing import Any

from patchbay._catalog.attachments import FolderAttachments
from patchbay._catalog.limits import MAX_FORMS, MAX_MANIFEST_BYTES, MAX_PATCH_BYTES
from patchbay._catalog.patch import Definition, Patch, build, rebuild
from patchbay._target.core.errors import PatchbayError
from patchbay._target.system.safe_reads import names_if_present, read_regular

MANIFEST = "patch.toml"
FORMS = "forms"
EARLIER = ".earlier"  # in a patch's folder: the texts that were replaced
FORM_MANIFEST = "form.toml"
DIFF_SUFFIXES = (".patch", ".diff")


def read_folder(patch_id: str, folder: str, shown_as: str | None = None) -> Patch:
    """Reads a patch with all its forms. Errors call the folder `shown_as`, if it is only a temporary copy."""
    shown = shown_as or folder
    origin = os.path.join(shown, MANIFEST)
    manifest = read_toml(os.path.join(folder, MANIFEST), origin)
    patch = build(patch_id, manifest, FolderAttachments(folder), origin, folder)
    forms = []
    for name in form_folders(folder, shown):
        origin = os.path.join(shown, name, FORM_MANIFEST)
        keys = form_manifest(manifest, read_toml(os.path.join(folder, name, FORM_MANIFEST), origin))
        form = build(patch_id, keys, FolderAttachments(folder), origin, folder)
        forms.append(form._replace(form_folder=name))
    return patch._replace(other_forms=tuple(forms))


def form_folders(folder: str, shown_as: str | None = None) -> list[str]:
    """The subfolders of a patch's folder that hold a form, as in `forms/0.32.0`."""
    shown = shown_as or folder
    try:
        names = names_if_present(os.path.join(folder, FORMS))
    except OSError as error:
        raise PatchbayError(f"Cannot list {shown}/{FORMS}: {error.strerror}.") from None
    inside = [f"{FORMS}/{name}" for name in names if not name.startswith(".")]
    found = [name for name in inside if os.path.lexists(os.path.join(folder, name, FORM_MANIFEST))]
    if len(found) > MAX_FORMS:
        way = f"Delete the folders in {FORMS}/ that are for builds you no longer run."
        raise PatchbayError(f"{shown} has more than {MAX_FORMS} forms.", next_step=way)
    return found


def form_manifest(first: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """A form's whole manifest: its `own` keys over those of `patch.toml`, less that file's edits and base."""
    return {**{key: value for key, value in first.items() if key not in ("edit", "base")}, **own}


def read_diff(patch_id: str, path: str) -> Patch:
    name, text = os.path.basename(path), _read(path, MAX_PATCH_BYTES, path)
    manifest = {"title": subject_of(text), "edit": [{"kind": "diff", "from": name}]}
    return rebuild(Definition(patch_id, manifest, {name: text}), path)


def read_toml(path: str, shown_as: str | None = None) -> dict[str, Any]:
    """Parses a TOML file, or raises PatchbayError. Also takes what Windows editors save: a BOM, or UTF-16."""
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    shown = shown_as or path
    data = _read(path, MAX_MANIFEST_BYTES, shown)
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return tomllib.loads(data.decode("utf-16" if wide else "utf-8").removeprefix("\ufeff"))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise PatchbayError(f"{shown}:{line}: this is not UTF-8.", next_step="Save it as UTF-8.") from None
    except ValueError as error:
        raise PatchbayError(f"{shown} is not valid TOML: {error}.") from None
    except RecursionError:
        raise PatchbayError(f"{shown} is nested too deeply to read.") from None


def _read(path: str, limit: int, shown: str) -> bytes:
    try:
        return read_regular(path, limit)
    except OSError as error:
        raise PatchbayError(f"Cannot read {shown}: {error.strerror or error}.") from None


def subject_of(diff: bytes) -> str:
    """A mail's subject, or else the first line of prose before the diff."""
    prose = []
    lines = diff[:4096].removeprefix(codecs.BOM_UTF8).decode(errors="replace").splitlines()
    for number, line in enumerate(lines):
        if line.startswith("Subject:"):
            folded = takewhile(lambda each: each[:1].isspace() and each.strip(), lines[number + 1 :])
            subject = _decoded(" ".join(each.strip() for each in (line.removeprefix("Subject:"), *folded)))
            return subject.partition("]")[2] if subject.startswith("[PATCH") else subject
        if line.startswith(("diff ", "--- ", "Index: ", "@@")) or "\0" in line:
            break
        if line.strip("#=- \t") and not line.startswith(("From", "Date:", "commit ", "Author:")):
            prose.append(line.strip("# \t"))
    return prose[0] if prose else ""


def _decoded(header: str) -> str:
    """A mail header as plain text, with its `=?...?=` words decoded."""
    if "=?" in header:
        from email.policy import default

        header = " ".join(str(default.header_factory("Subject", header)).split())
    return header.strip()
