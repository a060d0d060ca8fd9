"""What a transaction is asked to do, and what the store remembers of it."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from .codec import stored
from .errors import Message

MOD_SIGNATURE = "an exported mod"  # the `who` of each entry that a mod of any format writes


class Change(NamedTuple):
    path: str
    before: bytes | None  # None: no such file
    after: bytes | None


class ExecuteBit(NamedTuple):
    """Whether a file is to be a program. Its path is among the changes too, even if its bytes stay."""

    path: str
    on: bool
    as_before: str | None = None  # a patch that comes off: the bit from before it went on wins, if known


@stored("name patches twins")
class ExportedMod(NamedTuple):
    """An exported mod that made a write, so that its next export knows what it replaces."""

    name: str
    patches: tuple[str, ...]  # all that it holds, whether or not this write applied them
    twins: tuple[str, ...] = ()  # others' applied patches that make a change of its own, and so must stay


class Request(NamedTuple):
    action: str  # "apply", "revert", "sync", "restore", "capture", "undo", "redo", ...
    summary: str  # "apply hybrid-loader, revert draft-page"
    patches: tuple[str, ...]
    changes: tuple[Change, ...]
    records: dict[str, bytes | None]  # by patch id: what to remember of it from now on; None forgets
    group: str = ""  # shared by the nodes of one write
    who: str = ""  # the operator; the target's own user if empty
    steps: int | None = None  # for undo and redo: the entry that is stepped over
    relies_on: tuple[tuple[str, str], ...] = ()  # (path, digest) of files that were read and stay as they are
    after_entry: int | None = None  # refuse unless this is still the newest entry
    touches: tuple[tuple[str, str], ...] = ()  # (patch id, package); by default, every package of the request
    bits: tuple[ExecuteBit, ...] = ()  # any other file keeps its mode
    nodes: tuple[tuple[str, str], ...] = ()  # (target, --env) of each node of the write, this one first
    planned_after: int | None = None  # as `after_entry`, for a write that may then be planned again
    keep_caches: bool = False  # the new code goes on using the cache folder of the old
    is_mounted: bool = False  # a container mounts this site-packages, and so the cache hook
    mod: ExportedMod | None = None
    elsewhere: tuple[str, ...] = ()  # of the changes, those to mounted files: recorded here, made on the host


class Prepared(NamedTuple):
    token: str
    notes: list[Message]


@stored("number time who action summary patches files vllm_version group steps mod")
class HistoryEntry(NamedTuple):
    """One finished transaction."""

    number: int
    time: float
    who: str
    action: str
    summary: str
    patches: tuple[str, ...]
    files: tuple[tuple[str, str, str], ...]  # path, digest before, digest after
    vllm_version: str | None
    group: str
    steps: int | None
    mod: ExportedMod | None = None  # Mods of formats 1 and 2 left none.

    @property
    def is_by_mod(self) -> bool:
        return self.who == MOD_SIGNATURE


class Remembered(NamedTuple):
    """A patch that the store believes to be applied. The disk decides whether it is."""

    record: bytes
    number: int  # of the entry that applied it
    vllm_version: str | None
    same_install: bool  # False once a package that it touches was replaced by another build


class Ledger(NamedTuple):
    """What the store says now: applied patches, any open write, and the next undo and redo.

    Reading it takes no longer as the history grows.
    """

    remembered: dict[str, Remembered]
    interrupted: bool  # a write stopped part of the way, and its writer is gone
    busy: bool  # a write is under way
    last_change: float | None
    next_undo: HistoryEntry | None
    next_redo: HistoryEntry | None
    damage: tuple[
        Message, ...
    ]  # why the store cannot be read, and the next step; states still read from disk
    newest_entry: int = 0
    is_untried: bool = False  # that entry's restart has reached no verdict


# Marks the functions that a hang-up must wait for, because they are in the middle of a write.

Function = TypeVar("Function", bound=Callable[..., object])

_marked: set[Callable[..., object]] = set()


def write_step(function: Function) -> Function:
    _marked.add(function)
    return function


def is_write_step(function: Callable[..., object]) -> bool:
    return function in _marked
