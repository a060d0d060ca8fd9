"""What the journal keeps of an applied patch, so that it comes off even after it has left the catalog."""

from __future__ import annotations

import binascii
import json
from typing import NamedTuple

from patchbay._catalog.patch import Definition
from patchbay._target.core.errors import PatchbayError

FORMAT = 1


class Record(NamedTuple):
    definition: Definition
    memos: dict[str, str]  # by "path#n", for the patch's nth edit of that path
    before: dict[str, str]  # each file's digest before the patch
    cleared: dict[str, str]  # for shipped code that --force displaced: the digest that a revert arrives at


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
    }
    return json.dumps(document).encode()


def decode(patch_id: str, data: bytes) -> Record:
    try:
        document = json.loads(data)
        if document["format"] > FORMAT:
            raise PatchbayError(f"{patch_id} was applied by a newer Patchbay.", next_step="Upgrade Patchbay.")
        files = {name: binascii.a2b_base64(text) for name, text in document["files"].items()}
        tables = ({key: str(text) for key, text in document[name].items()} for name in Record._fields[1:])
        return Record(Definition(patch_id, dict(document["manifest"]), files), *tables)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise PatchbayError(f"The journal's record of {patch_id} is damaged.") from None
