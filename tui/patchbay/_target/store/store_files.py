"""The layout and format of `.patchbay/`.

state.json       the present; replacing it is what commits a write
journal.json     the write that is under way or was interrupted
history/N.json   each finished write, a copy of its journal
objects/SHA256   the bytes of files and of patch records
rescued/         what recovery would otherwise have erased
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import NamedTuple, TypeVar

from ..core import codec
from ..core.errors import Hint, PatchbayError
from ..core.install import STORE_NAME, digest
from ..core.requests import HistoryEntry
from ..system import files
from ..system.files import Access

FORMAT = 1
Decoded = TypeVar("Decoded")


class DamageError(PatchbayError):
    """Part of the store is unreadable in a way that `recover` can repair."""

    def __init__(self, path: str, fault: str = "is damaged") -> None:
        super().__init__(
            "Patchbay's history of this environment is damaged.",
            [f"{path} {fault}."],
            Hint("Repair it and keep all that can still be read", "recover"),
        )


@codec.stored("record number vllm_version identities")
class StoredPatch(NamedTuple):
    """What is remembered of one applied patch."""

    record: str  # a digest
    number: int
    vllm_version: str | None
    identities: dict[str, str]


@codec.stored("undo redo")
class UndoTops(NamedTuple):
    """The numbers of the entries at the top of the undo and redo stacks.

    The stacks are linked lists: each entry holds the tops as they were before it.
    """

    undo: int | None = None
    redo: int | None = None  # an undo's own entry


@codec.stored("last time stacks remembered")
class StoreState(NamedTuple):
    last: int
    time: float | None
    stacks: UndoTops
    remembered: dict[str, StoredPatch]

    def after(self, journal: Journal) -> StoreState:
        merged = {**self.remembered, **journal.records_after}
        remembered = {patch: kept for patch, kept in merged.items() if kept}
        return StoreState(journal.entry.number, journal.entry.time, journal.stacks_after, remembered)


EMPTY = StoreState(0, None, UndoTops(), {})


@codec.stored(
    "entry token identities access new_folders new_objects records_before records_after "
    "stacks_before stacks_after modes nodes hook_files elsewhere emptied keep_caches"
)
class Journal(NamedTuple):
    """All that it takes to roll a write back, to finish it, or to undo it later."""

    entry: HistoryEntry
    token: str
    identities: dict[str, str]
    access: dict[str, Access]  # of the files that it replaces or removes, and the folders that may go too
    new_folders: list[str]
    new_objects: list[str]
    records_before: dict[str, StoredPatch | None]
    records_after: dict[str, StoredPatch | None]
    stacks_before: UndoTops
    stacks_after: UndoTops
    modes: Mapping[str, int] = {}  # the new mode of each file that stays and gets another
    nodes: tuple[tuple[str, str], ...] = ()  # as in its Request
    # The cache hook's files, as in `entry.files`. No undo reverses them: each write works them out anew.
    # None: the code was changed with no hook, by an older Patchbay or with --keep-caches.
    hook_files: tuple[tuple[str, str, str], ...] | None = None
    elsewhere: tuple[str, ...] = ()  # as in its Request
    emptied: tuple[str, ...] = ()  # the folders that go with their files, and not only after the commit
    keep_caches: bool = False  # as in its Request


class Store:
    """Reads and writes one environment's `.patchbay/` folder.

    Reading raises DamageError, PatchbayError for what `recover` cannot repair, or OSError.
    """

    def __init__(self, site_packages: str) -> None:
        self.site_packages = site_packages
        self.folder = os.path.join(site_packages, STORE_NAME)
        self.objects = os.path.join(self.folder, "objects")
        self.history = os.path.join(self.folder, "history")
        self.rescued = os.path.join(self.folder, "rescued")
        self.state_path = os.path.join(self.folder, "state.json")
        self.journal_path = os.path.join(self.folder, "journal.json")
        self.mods_path = os.path.join(self.folder, "mods.json")
        self.next_state_path = self.state_path + ".new"
        self.next_journal_path = self.journal_path + ".new"

    def entry_path(self, number: int) -> str:
        return os.path.join(self.history, f"{number:d}.json")

    def object_path(self, name: str) -> str:
        return os.path.join(self.objects, os.path.basename(name))

    def has_open_write(self) -> bool:
        return os.path.lexists(self.next_journal_path) or os.path.lexists(self.journal_path)

    def state(self) -> StoreState:
        for folder in (self.folder, self.objects, self.history, self.rescued):
            if os.path.islink(folder) or (os.path.exists(folder) and not os.path.isdir(folder)):
                raise PatchbayError(
                    "Patchbay's history of this environment cannot be used.",
                    [f"{folder} is a link or a file, and has to be a folder."],
                    "Move it aside; the next write starts a new history.",
                )
        state = _load(self.state_path, StoreState)
        if state is None and self.numbers() not in ([], [1] if self.has_open_write() else []):
            # The very first write may have committed since we looked.
            state = _load(self.state_path, StoreState)
            if state is None:
                raise DamageError(self.state_path, "is missing")
        return state or EMPTY

    def journal(self) -> Journal | None:
        return _load_journal(self.journal_path)

    def finished(self, number: int) -> Journal:
        journal = _load_journal(self.entry_path(number))
        if journal is None:
            raise DamageError(self.entry_path(number), "is missing")
        if journal.entry.number != number:
            raise DamageError(self.entry_path(number))
        return journal

    def numbers(self) -> list[int]:
        stems = (name.removesuffix(".json") for name in files.names_if_present(self.history))
        return sorted(int(stem) for stem in stems if stem.isdecimal())

    def content(self, name: str) -> bytes | None:
        """The bytes with this digest, or None if they are missing or damaged."""
        path = self.object_path(name)
        content = files.read_if_present(path) if os.path.isfile(path) else None
        return content if digest(content) == name else None

    def required(self, name: str) -> bytes:
        """As `content`, but raises DamageError in place of returning None."""
        content = self.content(name)
        if content is None:
            raise DamageError(self.object_path(name), "is missing or damaged")
        return content

    def create(self, *folders: str) -> None:
        """Makes the store's folder and `folders`, where they are missing.

        Whoever may write to site-packages may write to the store, whatever its maker's umask was.
        """
        access = files.folder_access_in(self.site_packages)
        for folder in (self.folder, *folders):
            if not os.path.isdir(folder):
                files.make_folder(folder, access)
                files.sync_folders([os.path.dirname(folder)])
            elif not os.path.exists(self.state_path) and os.stat(folder).st_uid == os.geteuid():
                files.grant(folder, access)  # Its maker may have been killed just after mkdir.

    def new_file(self, path: str, content: bytes, like: Access | None = None) -> files.NewFile:
        """Removes any file at `path`, and returns the `NewFile` to write there.

        It is readable by all, unless it holds the bytes of a file that was not, whose access is `like`.
        """
        files.remove(path)
        if like is not None and not like.mode & 0o004:
            return files.NewFile(path, content, like._replace(mode=like.mode & 0o640))
        return files.NewFile(path, content, files.file_access_in(self.site_packages))

    def replace(self, path: str, content: bytes) -> None:
        access = files.file_access_in(self.site_packages)
        files.replace_durably(files.NewFile(path, content, access))


def encode(document: StoreState | Journal) -> bytes:
    body = _canonical(codec.encode(document))
    return b'{"format":%d,"sha256":"%s","body":%s}\n' % (FORMAT, digest(body).encode(), body)


def _canonical(body: object) -> bytes:
    return json.dumps(body, sort_keys=True, separators=(",", ":")).encode()


def _load(path: str, kind: type[Decoded]) -> Decoded | None:
    if os.path.exists(path) and not os.path.isfile(path):
        raise DamageError(path, "is not a file")
    content = files.read_if_present(path)
    if content is None:
        return None
    try:
        document = json.loads(content)
        if document["format"] > FORMAT:
            raise PatchbayError(
                "A newer Patchbay wrote the history of this environment.",
                [f"{path} has format {document['format']}; this Patchbay knows format {FORMAT}."],
                f"Upgrade Patchbay, or move {STORE_NAME} aside to start a new history.",
            )
        if digest(_canonical(document["body"])) != document["sha256"]:
            raise DamageError(path, "does not match its checksum")
        return codec.decode(kind, document["body"])
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise DamageError(path) from error


def _load_journal(path: str) -> Journal | None:
    journal = _load(path, Journal)
    if journal and not journal.token.isalnum():  # The token is part of file names.
        raise DamageError(path)
    return journal
