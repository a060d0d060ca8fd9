"""What the journal keeps of an applied patch, so that it comes off even after it has left the catalog."""

from __future__ import annotations

import binascii
import json
from collections.abc import Mapping
from typing import Any

from patchbay._catalog.patch import Definition
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.named_tuple import NamedTuple
from patchbay._target.core.weave import Key, KeyRange

FORMAT = 1


class Placement(NamedTuple):
    """Exactly which lines of one file a patch added and removed, by their keys in the file's weave."""

    ground: str  # the digest of the text that the keys are counted in
    size: int  # how many keys that text has
    order: int  # rises with each patch that goes on the file
    since: int  # the order of the oldest patch that was still on; earlier ones had been wiped
    added: list[tuple[Key, bytes]]
    removed: list[tuple[Key, bytes]]
    follows: list[tuple[Key, bytes]]  # lines just above its own that someone else had deleted
    ranges: list[KeyRange]  # of its hunks, context included
    rests_on: list[str]  # the patches whose lines it was placed among


class Record(NamedTuple):
    definition: Definition
    memos: dict[str, str]  # by "path#n", for the patch's nth edit of that path
    before: dict[str, str]  # each file's digest before the patch
    cleared: dict[str, str]  # for shipped code that --force displaced: the digest that a revert arrives at
    placements: Mapping[str, Placement] = {}  # by path; a patch that has none is found by searching


def encode(record: Record) -> bytes:
    files = record.definition.files
    document = {
        "format": FORMAT,
        "id": record.definition.id,
        "manifest": record.definition.manifest,
        "files": {name: binascii.b2a_base64(data, newline=False).decode() for name, data in files.items()},
        "memos": record.memos,
        "before": record.before,
        "cleared": record.cleared,
        "placements": {path: _placement_json(each) for path, each in record.placements.items()},
    }
    return json.dumps(document).encode()


def decode(patch_id: str, data: bytes) -> Record:
    try:
        document = json.loads(data)
        if document["format"] > FORMAT:
            raise PatchbayError(f"{patch_id} was applied by a newer Patchbay.", next_step="Upgrade Patchbay.")
        files = {name: binascii.a2b_base64(text) for name, text in document["files"].items()}
        tables = (
            {key: str(text) for key, text in document[name].items()}
            for name in ("memos", "before", "cleared")
        )
        memos, before, cleared = tables
        placements = {path: _placement(each) for path, each in document.get("placements", {}).items()}
        return Record(
            Definition(patch_id, dict(document["manifest"]), files), memos, before, cleared, placements
        )
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise PatchbayError(f"The history's record of {patch_id} is damaged.") from None


def _placement_json(placement: Placement) -> dict[str, Any]:
    added, removed, follows = (
        [(key, text.decode(errors="surrogateescape")) for key, text in lines]
        for lines in (placement.added, placement.removed, placement.follows)
    )
    return {
        "ground": placement.ground,
        "size": placement.size,
        "order": placement.order,
        "since": placement.since,
        "added": added,
        "removed": removed,
        "follows": follows,
        "ranges": placement.ranges,
        "rests_on": placement.rests_on,
    }


def _placement(fields: Any) -> Placement:
    added, removed, follows = (
        [(_key(key), text.encode(errors="surrogateescape")) for key, text in fields[name]]
        for name in ("added", "removed", "follows")
    )
    return Placement(
        str(fields["ground"]),
        int(fields["size"]),
        int(fields["order"]),
        int(fields["since"]),
        added,
        removed,
        follows,
        [(_key(low), _key(high)) for low, high in fields["ranges"]],
        list(map(str, fields["rests_on"])),
    )


def _key(numbers: Any) -> Key:
    return tuple(map(int, numbers))
