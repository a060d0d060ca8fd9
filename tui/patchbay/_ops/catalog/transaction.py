"""One change to a catalog folder: a list of renames that happens whole or not at all.

New files are staged and synced first. The list is then written to `.saving/moves.json` and carried out.
After an error it is undone at once. After a kill, the next command that loads the catalog finishes it.
"""

from __future__ import annotations

import fcntl
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from patchbay._catalog.catalog import EARLIER, Broken, Catalog, load
from patchbay._ops.user_folders import state_dir
from patchbay._target.core.codec import decode, encode, stored
from patchbay._target.core.errors import IncompleteError, PatchbayError, option_hint
from patchbay._target.system import signals
from patchbay._target.system.files import (
    create_file,
    is_within,
    path_and_cause,
    read_regular,
    replace_file,
    sync_folders,
)
from patchbay._target.transaction import write_lock

WORK = ".saving"  # A catalog skips dot names.
REMOVING = ".removed-"  # starts the name of a folder of patches that are on their way out
_JOURNAL = f"{WORK}/moves.json"


class Move(NamedTuple):
    """A rename, with paths that start at the catalog. It never overwrites, so it is safe to repeat."""

    source: str
    target: str


@stored("ids moves")
class _Journal(NamedTuple):
    ids: list[str]
    moves: list[Move]


class Transaction:
    """Collects the staged files and moves of one change. Get one from `transaction`."""

    def __init__(self, catalog: str, ids: Sequence[str]) -> None:
        self._catalog = catalog
        self._journal = _Journal(list(ids), [])
        self._staged: list[str] = []
        self._scratch = [WORK]

    def scratch(self, folder: str) -> str:
        """Sets aside a further folder for staged files, which is deleted afterwards."""
        shutil.rmtree(self._path(folder), ignore_errors=True)
        self._scratch.append(folder)
        return folder

    def stage(self, path: str, content: bytes, mode: int | None = None) -> None:
        create_file(self._path(path), content, mode)
        with open(self._path(path), "rb") as file:
            os.fsync(file.fileno())
        self._staged.append(path)

    def move(self, source: str, target: str) -> None:
        self._journal.moves.append(Move(source, target))

    def discard(self, path: str) -> None:
        self.move(path, f"{WORK}/discarded-{len(self._journal.moves)}")

    def commit(self, check: Callable[[], object] = lambda: None) -> None:
        """Makes the moves. If one fails, or `check` then raises, they are all undone."""
        _sync_above(self._catalog, self._staged)
        done: list[Move] = []
        try:
            replace_file(self._path(_JOURNAL), json.dumps(encode(self._journal)).encode(), sync=True)
            _sync_above(self._catalog, [_JOURNAL])
            for move in self._journal.moves:
                _rename(self._catalog, move)
                done.append(move)
            check()
            _close(self._catalog, self._journal)
        except (OSError, PatchbayError):
            self._undo(done)
            raise

    def clean_up(self) -> None:
        if os.path.lexists(self._path(_JOURNAL)):
            return  # The next command needs the staged files.
        for folder in self._scratch:
            shutil.rmtree(self._path(folder), ignore_errors=True)
            if parent := os.path.dirname(folder):
                with suppress(OSError):
                    os.rmdir(self._path(parent))

    def _undo(self, done: list[Move]) -> None:
        try:
            for move in reversed(done):
                os.renames(self._path(move.target), self._path(move.source))
            _close(self._catalog, self._journal)
        except OSError as error:
            raise _unfinished(self._catalog, path_and_cause(error)) from None

    def _path(self, name: str) -> str:
        return os.path.join(self._catalog, name)


@contextmanager
def transaction(catalog: str, ids: Sequence[str]) -> Iterator[Transaction]:
    """Locks the catalog folder for a change to these patches. Ctrl-C waits for the end of the block."""
    try:
        os.makedirs(catalog, exist_ok=True)
        with ExitStack() as stack:
            stack.callback(os.close, write_lock.acquire(catalog))
            stack.enter_context(signals.uninterrupted())
            _finish(catalog)
            change = Transaction(catalog, ids)
            stack.callback(change.clean_up)
            os.mkdir(os.path.join(catalog, WORK))
            yield change
    except OSError as error:
        raise PatchbayError(
            f"Cannot write {os.path.join(catalog, ids[0])}: {error.strerror}. Nothing was changed.",
            next_step=option_hint("Fix that, or name a folder that you can write to", "--patches", "DIR"),
        ) from None


def load_whole(folders: Sequence[str]) -> Catalog:
    """Loads a catalog between writes, after finishing any that was killed.

    If one cannot be finished, only its own patches are invalid.
    """
    unfinished: dict[str, Broken] = {}
    with ExitStack() as locks:
        for folder in {os.path.realpath(folder): folder for folder in folders}.values():
            try:
                locks.enter_context(_between_writes(folder))
            except PatchbayError as error:
                with suppress(OSError, ValueError):
                    for patch_id in _read_journal(folder).ids:
                        unfinished[patch_id] = Broken(os.path.join(folder, patch_id), error.one_line())
        catalog = load(folders)
    patches = {patch_id: patch for patch_id, patch in catalog.patches.items() if patch_id not in unfinished}
    return catalog._replace(patches=patches, broken={**catalog.broken, **unfinished})


@contextmanager
def _between_writes(catalog: str) -> Iterator[None]:
    with ExitStack() as lock:
        with suppress(OSError):  # `load` reports a folder that cannot be opened.
            descriptor = os.open(catalog, os.O_RDONLY | os.O_DIRECTORY)
            lock.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            if os.path.lexists(os.path.join(catalog, _JOURNAL)):
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                with signals.uninterrupted():
                    _finish(catalog)
        yield


def _finish(catalog: str) -> None:
    """Completes a change that was killed after its journal was written, and drops one killed before."""
    if os.path.lexists(os.path.join(catalog, _JOURNAL)):
        try:
            journal = _read_journal(catalog)
            for move in journal.moves:
                source, target = (os.path.join(catalog, path) for path in move)
                if os.path.lexists(source) and not os.path.lexists(target):
                    _rename(catalog, move)
            _close(catalog, journal)
        except OSError as error:
            raise _unfinished(catalog, path_and_cause(error)) from None
        except ValueError:
            title = f"{catalog}/{_JOURNAL} is damaged."
            raise PatchbayError(title, next_step=f"Move {catalog}/{WORK} away.") from None
    shutil.rmtree(os.path.join(catalog, WORK), ignore_errors=True)


def _read_journal(catalog: str) -> _Journal:
    return decode(_Journal, json.loads(read_regular(os.path.join(catalog, _JOURNAL))))


def _rename(catalog: str, move: Move) -> None:
    """Makes one move, unless it leads out of the catalog: a journal can arrive in a stranger's repository.

    A patch's folder may be a link to somewhere else, and a move may then stay inside that folder.
    """
    source, target = (os.path.join(catalog, path) for path in move)
    patch = os.path.join(catalog, move.source.partition("/")[0])
    homes = [catalog, patch] if os.path.isdir(os.path.join(patch, EARLIER)) else [catalog]
    parents = [os.path.realpath(os.path.dirname(path)) for path in (source, target)]
    if not any(all(is_within(parent, os.path.realpath(home)) for parent in parents) for home in homes):
        raise PatchbayError(
            f"{target} leads out of the catalog.", next_step="Replace the link with a folder."
        )
    os.renames(source, target)


def _close(catalog: str, journal: _Journal) -> None:
    _sync_above(catalog, [path for move in journal.moves for path in move])
    with suppress(FileNotFoundError):
        os.unlink(os.path.join(catalog, _JOURNAL))


def _sync_above(catalog: str, paths: Iterable[str]) -> None:
    split = [path.split("/") for path in paths]
    sync_folders(os.path.join(catalog, *parts[:depth]) for parts in split for depth in range(len(parts)))


def _unfinished(catalog: str, cause: str) -> IncompleteError:
    return IncompleteError(
        f"A change to {catalog} stopped part of the way.",
        [cause],
        "Fix that. The next command that can write there finishes the change.",
    )


def was_removed(folder: str) -> bool:
    """Whether this is a patch's folder in the place where `remove` left it."""
    above, batch = os.path.split(os.path.dirname(os.path.realpath(folder)))
    is_kept = batch.startswith(REMOVING) or above == os.path.realpath(removed_folder())
    return is_kept and os.path.isdir(folder)


def removed_folder() -> str:
    return os.path.join(state_dir(), "removed")
