"""What an exported mod carries, and its form in `patches.json`."""

from __future__ import annotations

import json
from typing import Any

from ..core.digests import digest
from ..core.errors import PatchbayError
from ..core.hunks import Hunk
from ..core.named_tuple import NamedTuple

FORMAT = 2


class FileEdit(NamedTuple):
    old: str | None  # the path before, and after; they differ for a rename or a copy
    new: str | None
    hunks: tuple[Hunk, ...] = ()
    added: bytes | None = None  # all of a new file
    removed: str | None = None  # the digest of a file that goes
    is_copy: bool = False

    @property
    def paths(self) -> list[str]:
        return list(dict.fromkeys(path for path in (self.old, self.new) if path))


class Guard(NamedTuple):
    """Something that an edit relies on, and how often the file has it. See `guards.py`."""

    fact: tuple[str, ...]
    before: int | None  # None: any number will do
    change: int


class BundledEdit(NamedTuple):
    """One of the patch's own edits, for a build that the mod was not made on."""

    edit: FileEdit
    is_diff: bool  # its hunks are as their author wrote them; otherwise the export cut them
    guards: tuple[Guard, ...]
    slot: str  # where the patch's record keeps the edit's memo
    memo: str | None
    appended: str = ""  # of an `append`: its code, which needs no context
    imports: tuple[str, ...] = ()  # of an `add-import`: its lines, plain and signed


class Clue(NamedTuple):
    """A file that exists, and has these string literals."""

    path: str
    strings: tuple[str, ...]


class Needs(NamedTuple):
    """What a patch asks of a build, beyond the places that it edits."""

    patches: tuple[str, ...]
    packages: tuple[str, ...]
    versions: str | None
    conflicts: tuple[str, ...]
    requires: tuple[Clue, ...]
    upstream_if: tuple[Clue, ...]
    free_folders: tuple[str, ...]
    hooked_modules: tuple[str, ...]


class Planned(NamedTuple):
    """What Patchbay itself did to these very files, on top of the patches before this one."""

    files: tuple[tuple[str, str, str | None], ...]  # path, digest before, digest as shipped
    edits: tuple[FileEdit, ...]  # none if that build has the change already


class BundledForm(NamedTuple):
    """A patch as it is made on one build."""

    vllm_version: str | None
    needs: Needs
    planned: Planned | None  # None: its build was not available
    edits: tuple[BundledEdit, ...] | None  # None: they did not fit there, so they could not be cut
    bits: tuple[tuple[str, bool | str], ...]  # a program or not, or like which file
    record: bytes
    incidental: tuple[str, ...] = ()  # the files in which finding its edits proves nothing, as with an import

    @property
    def paths(self) -> list[str]:
        edits = [*(each.edit for each in self.edits or ()), *(self.planned.edits if self.planned else ())]
        return sorted({*(path for edit in edits for path in edit.paths), *(path for path, _ in self.bits)})


class BundledPatch(NamedTuple):
    id: str
    forms: tuple[BundledForm, ...]
    folder: tuple[tuple[str, bytes], ...] = ()  # the patch as a catalog keeps it, for `add`


class Bundle(NamedTuple):
    patches: tuple[BundledPatch, ...]  # each after those that it lies on
    rivals: tuple[BundledPatch, ...] = ()  # patches that conflict with them, only to be recognised

    @property
    def versions(self) -> list[str]:
        named = (form.vllm_version for patch in self.patches for form in patch.forms)
        return list(dict.fromkeys(version for version in named if version))


# The format's key for each field, in order, so that a field can be renamed.
_KEYS: dict[type, str] = {
    Bundle: "patches rivals",
    BundledEdit: "edit is_diff guards slot memo appended imports",
    BundledForm: "vllm_version needs planned edits bits record incidental",
    BundledPatch: "id forms folder",
    Clue: "path strings",
    FileEdit: "old new hunks added removed is_copy",
    Guard: "fact before change",
    Hunk: "old new line at_start at_end marks",
    Needs: "patches packages versions conflicts requires upstream_if free_folders hooked_modules",
    Planned: "files edits",
}


def encode(bundle: Bundle) -> bytes:
    """The bundle as `patches.json`.

    Text becomes a list of lines, so that a mod can be read before it is run.
    """
    contents: dict[str, list[str]] = {}

    def plain(value: Any) -> Any:
        if isinstance(value, Hunk):
            return {**_by_key(value), "old": _lines(value.old), "new": _lines(value.new)}
        if isinstance(value, bytes):  # Whole files are kept once, however many forms have them.
            contents[digest(value)] = _lines(value)
            return digest(value)
        if type(value) in _KEYS:
            return {key: plain(item) for key, item in _by_key(value).items()}
        return [plain(item) for item in value] if isinstance(value, tuple) else value

    return json.dumps({"format": FORMAT, **plain(bundle), "contents": contents}, indent=1).encode() + b"\n"


def decode(data: bytes) -> Bundle:
    try:
        document = json.loads(data)
        if document["format"] != FORMAT or not document["patches"]:
            raise ValueError("it has another format")
        contents = {name: _bytes(lines) for name, lines in document["contents"].items()}
        if any(digest(content) != name for name, content in contents.items()):
            raise ValueError("a file in it does not match its checksum")
        return Bundle(
            *(tuple(_patch(each, contents) for each in document[key]) for key in _KEYS[Bundle].split())
        )
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise damaged(error) from error


def damaged(error: Exception) -> PatchbayError:
    return PatchbayError(
        "This mod's patches.json is damaged, so nothing was written.",
        [str(error)],
        "Copy the mod again, or export it again.",
    )


def _by_key(value: Any) -> dict[str, Any]:
    return dict(zip(_KEYS[type(value)].split(), value))


def _lines(content: bytes) -> list[str]:
    return [line.decode(errors="surrogateescape") for line in content.splitlines(keepends=True)]


def _bytes(lines: list[str]) -> bytes:
    return "".join(lines).encode(errors="surrogateescape")


def _patch(fields: Any, contents: dict[str, bytes]) -> BundledPatch:
    if not fields["forms"]:
        raise ValueError("a patch in it has no form")
    folder = tuple((name, contents[content]) for name, content in fields["folder"])
    return BundledPatch(fields["id"], tuple(_form(form, contents) for form in fields["forms"]), folder)


def _form(fields: Any, contents: dict[str, bytes]) -> BundledForm:
    planned, edits = fields["planned"], fields["edits"]
    if planned is not None:
        files = tuple((path, before, shipped) for path, before, shipped in planned["files"])
        planned = Planned(files, tuple(_edit(each, contents) for each in planned["edits"]))
    return BundledForm(
        fields["vllm_version"],
        _needs(fields["needs"]),
        planned,
        None if edits is None else tuple(_own_edit(each, contents) for each in edits),
        tuple((path, bit) for path, bit in fields["bits"]),
        contents[fields["record"]],
        tuple(fields.get("incidental", ())),
    )


def _needs(fields: Any) -> Needs:
    def clues(key: str) -> tuple[Clue, ...]:
        return tuple(Clue(clue["path"], tuple(clue["strings"])) for clue in fields[key])

    return Needs(
        tuple(fields["patches"]),
        tuple(fields["packages"]),
        fields["versions"],
        tuple(fields["conflicts"]),
        clues("requires"),
        clues("upstream_if"),
        tuple(fields["free_folders"]),
        tuple(fields["hooked_modules"]),
    )


def _own_edit(fields: Any, contents: dict[str, bytes]) -> BundledEdit:
    guards = tuple(Guard(tuple(each["fact"]), each["before"], each["change"]) for each in fields["guards"])
    edit = _edit(fields["edit"], contents)
    appended, imports = fields.get("appended", ""), tuple(fields.get("imports", ()))
    return BundledEdit(edit, fields["is_diff"], guards, fields["slot"], fields["memo"], appended, imports)


def _edit(fields: Any, contents: dict[str, bytes]) -> FileEdit:
    hunks = tuple(
        Hunk(
            _bytes(one["old"]),
            _bytes(one["new"]),
            one["line"],
            one["at_start"],
            one["at_end"],
            one.get("marks", ""),
        )
        for one in fields["hunks"]
    )
    added = None if fields["added"] is None else contents[fields["added"]]
    return FileEdit(fields["old"], fields["new"], hunks, added, fields["removed"], fields["is_copy"])
