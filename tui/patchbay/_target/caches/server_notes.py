"""What an install's store remembers of its servers, so that it is still known after they have died."""

from __future__ import annotations

import json
import os

from ..core.named_tuple import NamedTuple
from ..store.store_files import Store
from ..system.safe_reads import bytes_or_empty

MAX_ROOTS = 8


class ServerNotes(NamedTuple):
    roots: tuple[str, ...] = ()  # caches that a server used or an operator named, the latest first
    old_server: float | None = None  # when the youngest server that was live at the last write had started
    watch: str = ""  # a watcher of late entries goes on for as long as its token is here


def read_notes(store: Store) -> ServerNotes:
    try:
        body = json.loads(bytes_or_empty(notes_path(store)))
        roots = tuple(root for root in body["roots"] if os.path.isabs(root) and "\0" not in root)
        old_server = None if body["old_server"] is None else float(body["old_server"])
        return ServerNotes(roots, old_server, str(body.get("watch", "")))
    except (ValueError, KeyError, TypeError, RecursionError):
        return ServerNotes()


def write_notes(store: Store, notes: ServerNotes) -> None:
    store.create()
    body = {"roots": notes.roots[:MAX_ROOTS], "old_server": notes.old_server, "watch": notes.watch}
    store.replace(notes_path(store), json.dumps(body).encode())


def notes_path(store: Store) -> str:
    return os.path.join(store.folder, "servers.json")
