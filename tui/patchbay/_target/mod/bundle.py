"""Patches lowered to exact hunks: what an exported mod carries."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from ..core.errors import PatchbayError
from ..core.hunks import Hunk

FORMAT = 1


class FileEdit(NamedTuple):
    old: str | None  # the path before, and after; they differ for a rename
    new: str | None
    hunks: tuple[Hunk, ...] = ()
    added: bytes | None = None  # all of a new file
    removed: str | None = None  # the digest of a file that goes


class Clue(NamedTuple):
    """A file that exists, and has these string literals."""

    path: str
    strings: tuple[str, ...]


class BundledPatch(NamedTuple):
    """One patch, on top of those before it."""

    id: str
    edits: tuple[FileEdit, ...]
    record: bytes
    packages: tuple[str, ...]  # those that have to be installed
    versions: str | None
    conflicts: tuple[str, ...]
    requires: tuple[Clue, ...]
    upstream_if: tuple[Clue, ...]

    @property
    def paths(self) -> list[str]:
        return sorted({path for edit in self.edits for path in (edit.old, edit.new) if path})


class Bundle(NamedTuple):
    vllm_version: str | None
    # The same patches, cut against the build alone and against it with its other patches.
    cuts: tuple[tuple[BundledPatch, ...], ...]


def encode(bundle: Bundle) -> bytes:
    document = {"format": FORMAT, **_plain(bundle)}
    return json.dumps(document, indent=1).encode() + b"\n"


def decode(data: bytes) -> Bundle:
    try:
        document = json.loads(data)
        if document["format"] != FORMAT or not document["cuts"]:
            raise ValueError("it has another format")
        return Bundle(document["vllm_version"], tuple(tuple(map(_step, cut)) for cut in document["cuts"]))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise PatchbayError(
            "This mod's patches.json is damaged, so nothing was written.",
            [str(error)],
            "Copy the mod again, or export it again.",
        ) from error


def _plain(value: Any) -> Any:
    """Bytes become a list of lines, so that a mod can be read before it is run."""
    if isinstance(value, bytes):
        return [line.decode(errors="surrogateescape") for line in value.splitlines(keepends=True)]
    if hasattr(value, "_asdict"):
        return {key: _plain(item) for key, item in value._asdict().items()}
    return [_plain(item) for item in value] if isinstance(value, tuple) else value


def _bytes(lines: list[str]) -> bytes:
    return "".join(lines).encode(errors="surrogateescape")


def _step(fields: Any) -> BundledPatch:
    requires, upstream_if = (
        tuple(Clue(clue["path"], tuple(clue["strings"])) for clue in fields[key])
        for key in ("requires", "upstream_if")
    )
    return BundledPatch(
        fields["id"],
        tuple(map(_edit, fields["edits"])),
        _bytes(fields["record"]),
        tuple(fields["packages"]),
        fields["versions"],
        tuple(fields["conflicts"]),
        requires,
        upstream_if,
    )


def _edit(fields: Any) -> FileEdit:
    hunks = tuple(
        Hunk(**{**one, "old": _bytes(one["old"]), "new": _bytes(one["new"])}) for one in fields["hunks"]
    )
    added = None if fields["added"] is None else _bytes(fields["added"])
    return FileEdit(fields["old"], fields["new"], hunks, added, fields["removed"])
