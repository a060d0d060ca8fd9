"""Every patch of several catalog folders. Nothing in them is ever executed."""

from __future__ import annotations

import binascii
import codecs
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import takewhile
from typing import Any, NamedTuple

from patchbay._catalog.forms import DIGESTS, FORM_MANIFEST, FORMS, MANIFEST, joined
from patchbay._catalog.journal_record import shareable_mail
from patchbay._catalog.patch import (
    ID_RULE,
    MAX_FORMS,
    MAX_MANIFEST_BYTES,
    MAX_PATCH_BYTES,
    MAX_PATCHES,
    Definition,
    FolderAttachments,
    Patch,
    build,
    is_id,
    rebuild,
)
from patchbay._catalog.series import SERIES, Listed, listed_in
from patchbay._target.core.errors import Hint, PatchbayError, UsageError
from patchbay._target.core.text import decoded
from patchbay._target.system.files import names_if_present, names_or_empty, read_regular

RECORDS = ".adopted"  # in a catalog folder: what is remembered of each adopted mod
EARLIER = ".earlier"  # in a patch's folder: the texts that were replaced
DIFF_SUFFIXES = (".patch", ".diff")
_ENCODED_WORD = r"=\?([\w-]+)\?([qQbB])\?([^?\s]*)\?=(?:\s+(?==\?))?"  # RFC 2047
MAX_EARLIER_READ = 3  # Looking for one on the disk costs a reading of the environment.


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
    return joined([patch, *forms], _recorded_digests(folder, shown)) if forms else patch


def _recorded_digests(folder: str, shown: str) -> dict[str, Any]:
    if not os.path.lexists(os.path.join(folder, DIGESTS)):
        return {}
    text = _read_file(os.path.join(folder, DIGESTS), MAX_MANIFEST_BYTES, f"{shown}/{DIGESTS}")
    try:
        return dict(json.loads(text))
    except (ValueError, TypeError, RecursionError):
        way = "Restore it, or delete it if all the forms make the same change."
        raise PatchbayError(f"{shown}/{DIGESTS} is damaged.", next_step=way) from None


def earlier_texts(patch: Patch) -> list[Patch]:
    """The last few versions of the patch that were replaced, read from `.earlier`, the newest first."""
    folder = os.path.join(patch.source or "", EARLIER)
    kept = [name for name in names_or_empty(folder) if not name.startswith(".")]
    # By the time in the name, since a clone or a copy has file times of its own.
    kept.sort(key=lambda name: [int(number) for number in re.findall(r"\d+", name)], reverse=True)
    texts = []
    for version in kept[:MAX_EARLIER_READ]:
        with suppress(OSError, PatchbayError):  # It may hold only a ported form.
            texts.append(read_folder(patch.id, os.path.join(folder, version)))
    return texts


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


def _read_diff(patch_id: str, path: str, options: dict[str, Any]) -> Patch:
    name, text = os.path.basename(path), _read_file(path, MAX_PATCH_BYTES, path)
    manifest = {"title": subject_of(text), "edit": [{"kind": "diff", "from": name, **options}]}
    return rebuild(Definition(patch_id, manifest, {name: text}), path)


class _Series:
    """The series file of a catalog folder, if it has one. It is read once, for all the diffs."""

    def __init__(self, folder: str) -> None:
        self._path = os.path.join(folder, SERIES)

    @cached_property
    def _lines(self) -> dict[str, Listed]:
        if not os.path.isfile(self._path):
            return {}
        content = _read_file(self._path, MAX_MANIFEST_BYTES, self._path)
        return {line.path: line for line in listed_in(self._path, content)}

    def options_of(self, diff: str) -> dict[str, Any]:
        """The keys that it gives this diff's edit."""
        if not (line := self._lines.get(os.path.normpath(diff))):
            return {}
        if line.error:
            raise line.error
        return {"strip": line.strip, **({"reverse": True} if line.reverse else {})}


def read_toml(path: str, shown_as: str | None = None) -> dict[str, Any]:
    """Parses a TOML file, or raises PatchbayError."""
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    shown = shown_as or path
    try:
        return tomllib.loads(toml_text(path, shown))
    except ValueError as error:
        raise PatchbayError(f"{shown} is not valid TOML: {error}.") from None
    except RecursionError:
        raise PatchbayError(f"{shown} is nested too deeply to read.") from None


def toml_text(path: str, shown_as: str | None = None) -> str:
    shown = shown_as or path
    return toml_decoded(_read_file(path, MAX_MANIFEST_BYTES, shown), shown)


def toml_decoded(data: bytes, shown: str) -> str:
    """A TOML file's text. Also takes what Windows editors save: a BOM, or UTF-16."""
    data = decoded(data)[0]
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise PatchbayError(f"{shown}:{line}: this is not UTF-8.", next_step="Save it as UTF-8.") from None


def _read_file(path: str, limit: int, shown: str) -> bytes:
    try:
        return read_regular(path, limit)
    except OSError as error:
        raise PatchbayError(f"Cannot read {shown}: {error.strerror or error}.") from None


def subject_of(diff: bytes) -> str:
    """A mail's subject, or else the first line of prose before the diff."""
    prose = []
    lines = shareable_mail(diff)[:4096].removeprefix(codecs.BOM_UTF8).decode(errors="replace").splitlines()
    for number, line in enumerate(lines):
        if line.startswith("Subject:"):
            folded = takewhile(lambda rest: rest[:1].isspace() and rest.strip(), lines[number + 1 :])
            subject = _decoded(" ".join(part.strip() for part in (line.removeprefix("Subject:"), *folded)))
            return subject.partition("]")[2] if subject.startswith("[PATCH") else subject
        if line.startswith(("diff ", "--- ", "Index: ", "@@")) or "\0" in line:
            break
        if line.strip("#=- \t") and not line.startswith(("From", "Date:", "commit ", "Author:")):
            prose.append(line.strip("# \t"))
    return prose[0] if prose else ""


def _decoded(header: str) -> str:
    """A mail header as plain text, with its `=?...?=` words decoded."""
    return re.sub(_ENCODED_WORD, _decoded_word, header).strip()


def _decoded_word(word: re.Match[str]) -> str:
    charset, encoding, text = word.groups()
    try:
        raw = binascii.a2b_qp(text, header=True) if encoding in "qQ" else binascii.a2b_base64(text + "==")
        return re.sub(r"\s+", " ", raw.decode(charset, "replace"))
    except (ValueError, LookupError):
        return word[0]


class Broken(NamedTuple):
    source: str
    error: str
    hint: Hint | None = None


class Catalog(NamedTuple):
    folders: tuple[str, ...]
    patches: dict[str, Patch]
    broken: dict[str, Broken]
    shadowed: dict[str, list[str]]  # by id: the later entries that lost to the first
    replaced: Patch | None = None  # in a catalog as it will be: the text that is about to make way

    def needing(self, patch_id: str) -> list[str]:
        """The patches that name this one in the `needs` of any of their forms."""
        patches = self.patches.values()
        return [patch.id for patch in patches if any(patch_id in form.needs for form in patch.forms)]


def load(folders: Iterable[str]) -> Catalog:
    """Reads every patch in these folders. Earlier folders win, and one that does not exist is empty."""
    unique = {os.path.realpath(folder): os.path.abspath(folder) for folder in folders}
    catalog = Catalog(tuple(unique.values()), {}, {}, {})
    for folder in catalog.folders:
        series = _Series(folder)
        entries: dict[str, list[str]] = {}
        for patch_id, source in listing(folder):
            entries.setdefault(patch_id, []).append(source)
        for patch_id, sources in entries.items():
            if patch_id not in catalog.patches and patch_id not in catalog.broken:
                entry = _chosen(patch_id, sources, series)
                sources = [source for source in sources if source != entry.source]
                if isinstance(entry, Patch):
                    catalog.patches[patch_id] = entry
                else:
                    catalog.broken[patch_id] = entry
            if sources:
                catalog.shadowed.setdefault(patch_id, []).extend(sources)
    return catalog


def entries_of(folder: str, patch_id: str) -> list[str]:
    """The folder and the bare diffs that have this id in one catalog folder."""
    return [source for other, source in listing(folder) if other == patch_id]


def read_entry(folder: str, patch_id: str) -> Patch | Broken | None:
    """The patch of this id in one catalog folder, as `load` reads it."""
    sources = entries_of(folder, patch_id)
    return _chosen(patch_id, sources, _Series(folder)) if sources else None


def listing(folder: str) -> Iterator[tuple[str, str]]:
    """Each entry's id and path, without reading it."""
    try:
        names = sorted(os.listdir(folder))
    except FileNotFoundError:
        return
    except OSError as error:
        raise UsageError(f"Cannot list the folder of patches {folder}: {error.strerror}.") from None
    if len(names) > MAX_PATCHES:
        raise UsageError(
            f"{folder} has more than {MAX_PATCHES} entries.", next_step="Is it the right folder?"
        )
    for name in names:
        path = os.path.join(folder, name)
        if name.startswith("."):
            continue
        if os.path.isdir(path):
            if any(os.path.lexists(os.path.join(path, marker)) for marker in (MANIFEST, "run.sh")):
                yield name, path
        elif name.lower().endswith(DIFF_SUFFIXES):
            yield name.rpartition(".")[0], path


def _chosen(patch_id: str, sources: list[str], series: _Series) -> Patch | Broken:
    """Reads the entry that counts, of those with one id in one folder. A patch's folder sorts first."""
    source = sources[0]
    try:
        patch = _read(patch_id, source, series)
        diffs = [path for path in sources if not os.path.isdir(path)] if len(sources) > 1 else []
        if len({_read_file(path, MAX_PATCH_BYTES, path) for path in diffs}) > 1:
            title = f"{' and '.join(diffs)} are different diffs with one id."
            raise PatchbayError(title, next_step="Rename or delete one.")
        if len(sources) == 1 or not os.path.isdir(source):
            return patch
        source = sources[1]
        diff = _read(patch_id, source, series)
        return diff if _is_saved_again(diff, patch) else patch
    except PatchbayError as error:
        return Broken(source, error.one_line(), error.hint)


def _is_saved_again(diff: Patch, patch: Patch) -> bool:
    """Whether a bare diff is newer than the patch folder beside it.

    The write that makes a folder of a diff takes the diff away, so one of that name was saved afterwards.
    """
    ((name, text),) = diff.definition.files.items()
    if any(text in form.definition.files.values() for form in patch.forms):
        return False
    earlier = f"{patch.source}/{EARLIER}"
    folders = [patch.source, *(f"{earlier}/{version}" for version in names_or_empty(earlier))]
    if any(os.path.lexists(f"{folder}/{name}") for folder in folders):
        return True
    if all(edit["kind"] == "diff" for edit in patch.definition.manifest["edit"]):
        way = Hint("Delete the file, or make it the patch", "add", (diff.source or name,), ("--replace",))
        raise PatchbayError(f"{diff.source} and {patch.source} are two diffs with one id.", next_step=way)
    return False


def _read(patch_id: str, source: str, series: _Series) -> Patch:
    if not is_id(patch_id):
        raise PatchbayError(f"{source}: its name cannot be an id.", next_step=f"Rename it with {ID_RULE}.")
    if not source.endswith(f"/{patch_id}"):  # A diff's id is its name less the suffix.
        return _read_diff(patch_id, source, series.options_of(source))
    if not os.path.lexists(os.path.join(source, MANIFEST)):
        adopt = Hint("Adopt it", "add", (source,))
        raise PatchbayError(f"{source} is a mod, and has no {MANIFEST}.", next_step=adopt)
    return read_folder(patch_id, source)


def builtin_folder() -> str:
    """Where the built-in patches are: inside a wheel, or beside a checkout."""
    package = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    in_wheel = os.path.join(package, "_builtin")
    return in_wheel if os.path.isdir(in_wheel) else os.path.normpath(os.path.join(package, "../../patches"))


def is_built_in(source: str | None) -> bool:
    """Whether a patch's file or folder is one of Patchbay's own."""
    try:
        return os.path.samefile(os.path.dirname(source or ""), builtin_folder())
    except OSError:
        return False
