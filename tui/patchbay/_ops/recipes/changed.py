"""Notices mods whose files have changed since they were adopted."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from patchbay._catalog.catalog import Catalog
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.hints import Hint, Message

if TYPE_CHECKING:
    from patchbay._ops.recipes.records import ModRecord


def changed_records(catalog: Catalog) -> list[ModRecord]:
    """The records of the mods whose files have changed since they were adopted.

    A source that is gone, or is an address, does not count as changed.
    """
    if not any(os.path.isdir(os.path.join(folder, ".adopted")) for folder in catalog.folders):
        return []  # `status` asks this, and should not pay for the imports below.
    from patchbay._ops.adopt.sources import read_mod
    from patchbay._ops.recipes.records import load_records

    changed = []
    for record in load_records(catalog).values():
        if os.path.isabs(record.source) and (os.path.isfile(record.source) or os.path.isdir(record.source)):
            try:
                if read_mod(record.source).digest != record.digest:
                    changed.append(record)
            except PatchbayError:
                continue
    return changed


def changed_notes(catalog: Catalog) -> list[Message]:
    return notes_for(record.id for record in changed_records(catalog))


def notes_for(ids: Iterable[str]) -> list[Message]:
    if not (named := ", ".join(dict.fromkeys(ids))):
        return []
    return [
        f"These mods have changed since they were adopted: {named}.",
        Hint("Adopt them again", "add", flags=("--changed",)),
    ]
