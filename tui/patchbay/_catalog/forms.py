"""A patch's forms: the files that hold them, and which of them still make the same change.

`forms/digests.json` records each form's edits as they were when the forms were saved together. Once one form
is edited by hand, those that were left alone hold the older change, and are outdated. Forms that were edited
differently are refused, since no clone keeps their order. A form that was written by hand or by an earlier
release has no digests, so only its lines and its files' times can show that it is outdated.
"""

from __future__ import annotations

import codecs
import json
import os
import re
import zlib
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any, Literal, NamedTuple

from patchbay._catalog.patch import MAX_MANIFEST_BYTES, Patch, manifest_text
from patchbay._diffs.parser import parse
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.hunks import Hunk, lines_of, marks_of
from patchbay._target.core.install import digest
from patchbay._target.system.files import read_regular

MANIFEST = "patch.toml"
FORMS = "forms"
FORM_MANIFEST = "form.toml"
DIGESTS = f"{FORMS}/digests.json"
_OUTLINE = "#outline"  # ends the key of a form's `_outline` in that file
_ONE_COPY_SECONDS = 0.1  # A clone or a copy writes the files of one patch within this time.


def manifest_name(form: Patch) -> str:
    return f"{form.form_folder}/{FORM_MANIFEST}" if form.form_folder else MANIFEST


def first_form(patch: Patch) -> Patch:
    """The form that the patch's `patch.toml` defines. It may be outdated."""
    return next(form for form in patch.all_forms if not form.form_folder)


def whole_folder(patch: Patch) -> dict[str, bytes]:
    """The files of a folder that holds the patch with every form. Manifests on the disk are taken as is."""
    forms = patch.all_forms
    made = {manifest_name(form): manifest_text(form.definition.manifest) for form in forms}
    if len(forms) > 1:
        made[DIGESTS] = digests_text(forms, edited=patch.forms if patch.outdated_forms else ())
    files = {name: content for form in forms for name, content in form.definition.files.items()}
    for name, content in made.items():
        path = f"{patch.source}/{name}"
        # A copy loses the files' times, so its digests must say which forms are outdated.
        is_on_disk = patch.source and os.path.exists(path) and not (name == DIGESTS and patch.outdated_forms)
        try:
            files[name] = read_regular(path, MAX_MANIFEST_BYTES) if is_on_disk else content
        except OSError as error:
            raise PatchbayError(f"Cannot read {path}: {error.strerror}.") from None
    return files


def form_digest(form: Patch) -> str:
    """A digest of the form's edits and their files. A new title or probe leaves it the same."""
    edits, files = form.definition.manifest["edit"], form.definition.files
    sources = tuple(os.path.normpath(edit["from"]) + "/" for edit in edits if "from" in edit)
    named = {name: digest(content) for name, content in files.items() if f"{name}/".startswith(sources)}
    return digest(json.dumps([edits, named], sort_keys=True).encode())


def own_keys(form: Patch, first: Patch) -> dict[str, Any]:
    """The keys to write in a form's own file: its edits, its base, and what differs from `patch.toml`."""
    manifest = form.definition.manifest
    if not form.form_folder:
        return manifest
    shared = {key: value for key, value in first.definition.manifest.items() if key not in ("edit", "base")}
    blanks = {key: type(value)() for key, value in shared.items()}  # or it would inherit a key that it lacks
    return {key: value for key, value in {**blanks, **manifest}.items() if shared.get(key) != value}


def digests_text(forms: Sequence[Patch], edited: Sequence[Patch] = ()) -> bytes:
    """The content of `digests.json`. The `edited` forms will read as edited, and outdate the rest."""
    forms = [form for form in forms if not form.is_unproven]  # A digest would vouch for it.
    digests = {name: value for form in forms for name, value in _digests(form).items()}
    digests.update((manifest_name(form) + _OUTLINE, _outline(form)) for form in forms)
    digests.update((manifest_name(form), "") for form in edited)
    return json.dumps(digests, indent=2, sort_keys=True).encode() + b"\n"


def joined(forms: Sequence[Patch], recorded: dict[str, Any]) -> Patch:
    """One patch of these forms, the first being that of `patch.toml`, with the outdated ones set apart."""
    digests = {form.form_folder: _digests(form) for form in forms if manifest_name(form) in recorded}
    edited = {
        folder: {name for name, value in own.items() if recorded.get(name) != value}
        for folder, own in digests.items()
    }
    all_edited = {name for names in edited.values() for name in names}

    def is_current(folder: str) -> bool:
        # An edit to a file that several forms share does not bring any of them up to date with another edit.
        shared = {name for other, own in digests.items() if other != folder for name in own}
        return folder not in edited or edited[folder] == all_edited or bool(edited[folder] - shared)

    def has_own_edit(form: Patch, other: Patch) -> bool:
        return bool(edited.get(form.form_folder, set()).difference(digests.get(other.form_folder, ())))

    for one, other in combinations(forms, 2):
        are_both_edited = has_own_edit(one, other) and has_own_edit(other, one)
        if are_both_edited and _edit_since(one, recorded) != _edit_since(other, recorded):
            raise PatchbayError(
                f"{manifest_name(one)} and {manifest_name(other)} of {one.id} were edited differently.",
                next_step=f"Edit both alike, or put one back. If both are right, delete {DIGESTS}.",
            )
    standings = {
        form.form_folder: _standing(form, forms[0]) for form in forms[1:] if form.form_folder not in digests
    }
    behind = {folder for folder in standings if standings[folder] == "outdated"}
    unproven = {folder for folder in standings if standings[folder] == "unproven"}
    current = [form for form in forms if is_current(form.form_folder) and form.form_folder not in behind]
    current = current or [form for form in forms if edited.get(form.form_folder)]
    folders = {form.form_folder for form in current}
    outdated = tuple(form for form in forms if form.form_folder not in folders)
    first, *others = (
        form._replace(outdated_forms=outdated, is_unproven=form.form_folder in unproven) for form in current
    )
    return first._replace(other_forms=tuple(others))


def _standing(form: Patch, first: Patch) -> Literal["current", "unproven", "outdated"]:
    """How a form with no digests stands to the first. A port may rightly change its lines or their places."""
    ours, theirs = list(_changes(form)), list(_changes(first))
    lead = _last_saved(form, first) - _last_saved(first, form)
    if lead > _ONE_COPY_SECONDS:
        return "current"
    is_older = lead < -_ONE_COPY_SECONDS
    if _effect(ours) != _effect(theirs):
        return "outdated" if is_older else "unproven"
    is_moved = [change.above for change in ours] != [change.above for change in theirs]
    return "unproven" if is_older and is_moved else "current"


def _last_saved(form: Patch, other: Patch) -> float:
    """When the form's edits were last saved, leaving out the files that it shares with `other`."""
    manifest = form.definition.manifest
    names = form.definition.files.keys() - other.definition.files.keys() - {manifest.get("probe")}
    if (form.form_folder and not names) or any("from" not in edit for edit in manifest["edit"]):
        names.add(manifest_name(form))
    try:
        return max((os.path.getmtime(f"{form.source}/{name}") for name in names), default=0)
    except OSError as error:
        raise PatchbayError(f"Cannot read {error.filename}: {error.strerror}.") from None


def _edit_since(form: Patch, recorded: dict[str, Any]) -> object:
    """A value that is equal for forms that got the same edit since they were saved, though they differ."""
    try:
        old_sum, *old_sites = map(int, recorded[manifest_name(form) + _OUTLINE].split())
    except (KeyError, AttributeError, ValueError):  # The file is damaged, so nothing is equal.
        return object()
    new_sum, *new_sites = map(int, _outline(form).split())
    # Line numbers differ between forms, so only its surroundings can show that a new place is the same.
    arrived = [change.around for change, site in zip(_changes(form), new_sites) if site not in old_sites]
    return new_sum - old_sum, len({*old_sites} - {*new_sites}), arrived


def _outline(form: Patch) -> str:
    """A sum over the lines that the form changes, and then a checksum of where each change is."""
    lines, sites = manifest_text({"edit": form.definition.manifest["edit"]}).splitlines(), []
    for number, change in enumerate(_changes(form)):
        sites.append(zlib.crc32(f"{change.site} {change.above.rstrip()!a}".encode()))
        lines += [b"%d-%b" % (number, line) for line in change.removed]
        lines += [b"%d %d+%b" % (number, *numbered) for numbered in enumerate(change.added)]
    # Not by CRC, whose sum can stay the same when two lines exchange a character.
    return " ".join(map(str, (sum(int(str(digest(line))[:8], 16) for line in lines), *sites)))


class _Change(NamedTuple):
    site: str  # its file, and its line there
    above: bytes  # the line before it, or the text that it replaces
    removed: Sequence[bytes] = ()
    added: Sequence[bytes] = ()
    around: Sequence[bytes] = ()  # the nearest shipped lines


def _changes(form: Patch) -> Iterator[_Change]:
    """Each run of changed lines in the form's diffs, and each of its other edits."""
    files = form.definition.files
    for edit in form.definition.manifest["edit"]:
        source = os.path.normpath(edit.get("from", ""))
        names = [name for name in sorted(files) if f"{name}/".startswith(f"{source}/")]
        if edit["kind"] == "diff":
            for section in parse(files[source], source, bool(edit.get("reverse")), edit.get("strip")):
                header = ascii(section._replace(hunks=(), miscounted=False))
                runs = [run for hunk in section.hunks for run in _runs(hunk, header)]
                yield from runs or [_Change(header, b"")]
        else:
            written = (str(edit[key]).encode() for key in edit if key not in ("kind", "file", "from", "old"))
            added = [
                line for text in (*map(files.__getitem__, names), *written) for line in text.splitlines()
            ]
            yield _Change(ascii((edit.get("file"), names)), str(edit.get("old", "")).encode(), (), added)


def _runs(hunk: Hunk, header: str) -> Iterator[_Change]:
    old, new = ([line.rstrip(b"\r\n") for line in lines_of(text)] for text in (hunk.old, hunk.new))
    marks = marks_of(hunk)
    for run in re.finditer("[-+]+", marks):
        in_old, in_new = (run.start() - marks.count(other, 0, run.start()) for other in "+-")
        yield _Change(
            f"{header} {hunk.line + in_old if hunk.line else hunk.heading!a}",
            old[in_old - 1] if in_old else b"",
            old[in_old : in_old + run[0].count("-")],
            new[in_new : in_new + run[0].count("+")],
            [*_with_text(old[:in_old])[-3:], *_with_text(old[in_old + run[0].count("-") :])[:3]],
        )


def _with_text(lines: Sequence[bytes]) -> list[bytes]:
    return [line.rstrip() for line in lines if line.strip()]


def _effect(changes: Sequence[_Change]) -> tuple[list[bytes], int, int]:
    """What a port keeps as a rule: the lines that come, how many go, and the changes with neither."""
    added = [line for change in changes for line in _with_text(change.added)]
    bare = [change for change in changes if not change.added and not change.removed]
    return added, sum(len(change.removed) for change in changes), len(bare)


def _digests(form: Patch) -> dict[str, str]:
    """A digest of the form's edits, and one of each file or folder that they name."""
    edits = form.definition.manifest["edit"]
    digests = {manifest_name(form): digest(json.dumps(edits, sort_keys=True).encode())}
    by_source: dict[str, dict[str, str]] = {
        os.path.normpath(edit["from"]): {} for edit in edits if "from" in edit
    }
    for name, content in form.definition.files.items():
        source = name
        while source and source not in by_source:
            source = os.path.dirname(source)
        if source:  # A checkout on Windows is not an edit.
            by_source[source][name] = digest(content.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n"))
    for source, files in by_source.items():
        digests[source] = digest(json.dumps(files, sort_keys=True).encode())
    return digests
