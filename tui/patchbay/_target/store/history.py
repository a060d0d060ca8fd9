"""Reading the history: the present state, the log, and the requests that undo and redo a write."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

from ..core.digests import NOT_SHIPPED, digest
from ..core.errors import PatchbayError, kind_for
from ..core.hints import Hint, Message
from ..core.install import Install
from ..core.named_tuple import NamedTuple
from ..core.requests import Change, HistoryEntry, Ledger, Remembered, Request
from ..packages import resolver
from ..system.safe_reads import path_and_cause
from ..transaction import write_lock
from ..transaction.staged_files import file_at
from .store_files import EMPTY, DamageError, Journal, Store, StoreState


class Share(NamedTuple):
    entry: HistoryEntry
    is_undone: bool
    nodes: tuple[tuple[str, str], ...]  # as in `Request`
    put_on: tuple[str, ...]  # those of the entry's patches that did not come off


@contextmanager
def explaining_read_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise kind_for(error)(
            "A file cannot be read, so nothing was written.",
            [path_and_cause(error)],
            "Run this as a user who may read it, or check the disk.",
        ) from error


def ledger(install: Install) -> Ledger:
    store = Store(install.site_packages)
    damage: list[tuple[Message, ...]] = []

    @contextmanager
    def noting_damage() -> Iterator[None]:
        try:
            yield
        except OSError as error:
            damage.append(
                (f"Patchbay's history cannot be read: {path_and_cause(error)}. Try it as its owner.",)
            )
        except PatchbayError as error:
            damage.append(error.in_brief())

    state, busy, interrupted, next_undo, next_redo = EMPTY, False, False, None, None
    with noting_damage():
        if store.has_open_write():
            busy = write_lock.is_held(install.site_packages)
            # Look again: one writer may have just finished, and the next begun.
            interrupted = (
                not busy and store.has_open_write() and not write_lock.is_held(install.site_packages)
            )
    with noting_damage():
        state = store.state()
    identity = cache(lambda package: resolver.identity(install, package))
    remembered = {}
    for patch, kept in state.remembered.items():
        with noting_damage():
            same_install = all(identity(package) == was for package, was in kept.identities.items())
            record = store.required(kept.record)
            remembered[patch] = Remembered(record, kept.number, kept.vllm_version, same_install)
    with noting_damage():
        next_undo = store.finished(state.stacks.undo).entry if state.stacks.undo else None
    with noting_damage():
        next_redo = next_to_redo(store, state).entry if state.stacks.redo else None
    first_damage = next(iter(damage), ())
    return Ledger(remembered, interrupted, busy, state.time, next_undo, next_redo, first_damage, state.last)


def entries(install: Install, limit: int | None) -> list[HistoryEntry]:
    """Up to `limit` entries of the history, newest first, leaving out any that is damaged."""
    store = Store(install.site_packages)
    found: list[HistoryEntry] = []
    with explaining_read_errors():
        for number in range(store.state().last, 0, -1):
            if limit is not None and len(found) >= limit:
                break
            with suppress(DamageError):
                found.append(store.finished(number).entry)
    return found


def stored(install: Install, digests: list[str]) -> dict[str, bytes]:
    store = Store(install.site_packages)
    found = {}
    for name in digests:
        with suppress(OSError):
            content = store.content(name)
            if content is not None:
                found[name] = content
    return found


def undo_request(install: Install, force: bool = False) -> Request:
    store = Store(install.site_packages)
    with explaining_read_errors():
        state = store.state()
        if state.stacks.undo is None:
            raise PatchbayError("There is nothing to undo.", next_step=Hint("See the history", "log"))
        return _step(install, store, state, store.finished(state.stacks.undo), "undo", force)


def redo_request(install: Install, force: bool = False) -> Request:
    store = Store(install.site_packages)
    with explaining_read_errors():
        state = store.state()
        if state.stacks.redo is None:
            raise PatchbayError("There is nothing to redo.", next_step=Hint("See the history", "log"))
        return _step(install, store, state, next_to_redo(store, state), "redo", force)


def share_of(install: Install, group: str) -> Share | None:
    """This node's part in a write, or None if its history has no such write."""
    store = Store(install.site_packages)
    last_step: dict[int, str] = {}
    with explaining_read_errors():
        for number in range(store.state().last, 0, -1):
            with suppress(DamageError):
                journal = store.finished(number)
                if journal.entry.steps is not None:
                    last_step.setdefault(journal.entry.steps, journal.entry.action)
                elif journal.entry.group == group:
                    put_on = tuple(sorted(patch for patch, kept in journal.records_after.items() if kept))
                    return Share(journal.entry, last_step.get(number) == "undo", journal.nodes, put_on)
    return None


def way_around(entry: HistoryEntry, action: str) -> Hint | None:
    """The command that has the effect of this undo or redo, but works from the files as they are now."""
    if not entry.patches or entry.action not in ("apply", "revert", "capture"):
        return None
    if (action == "undo") == (entry.action == "revert"):
        return Hint("Put the patch on", "apply", entry.patches)
    return Hint("Take the patch off", "revert", entry.patches)


def next_to_redo(store: Store, state: StoreState) -> Journal:
    undo = store.finished(state.stacks.redo or 0)
    return store.finished(undo.entry.steps or 0)


def replaced_packages(install: Install, journal: Journal) -> list[str]:
    return [name for name, was in journal.identities.items() if resolver.identity(install, name) != was]


def refuse_another_build(install: Install, journal: Journal, action: str) -> None:
    entry = journal.entry
    details = [
        f"vLLM was {entry.vllm_version} then, and is {install.vllm_version} now."
        if name == "vllm" and entry.vllm_version != install.vllm_version
        else f"{name} has been replaced by another build since."
        for name in replaced_packages(install, journal)
    ]
    if details:
        raise PatchbayError(
            f"Cannot {action} '{entry.summary}': it would put one build's files into another.",
            details,
            ["Nothing was written.", Hint("See what fits this build", "status")],
        )


def _step(
    install: Install, store: Store, state: StoreState, journal: Journal, action: str, force: bool
) -> Request:
    entry = journal.entry
    refuse_another_build(install, journal, action)
    changes, edited = [], {}
    places = resolver.Packages(install)
    for path, before, after in entry.files:
        expected, wanted = (after, before) if action == "undo" else (before, after)
        found = file_at(places.real_path(path))
        if digest(found) == wanted:
            changes.append(Change(path, found, found))
            continue
        if digest(found) != expected:
            edited[path] = found
        old = None if wanted == NOT_SHIPPED else _old_bytes(store, wanted, entry, action)
        changes.append(Change(path, found, old))
    if edited and not force:
        raise _would_erase(install, entry, action, edited)
    kept = journal.records_before if action == "undo" else journal.records_after
    return Request(
        action,
        f"{action} {entry.summary}",
        entry.patches,
        tuple(changes),
        {patch: _old_bytes(store, one.record, entry, action) if one else None for patch, one in kept.items()},
        steps=entry.number,
        after_entry=state.last,
    )


def _would_erase(
    install: Install, entry: HistoryEntry, action: str, edited: dict[str, bytes | None]
) -> PatchbayError:
    from ..transaction.compile_check import compile_errors

    present = {path: content for path, content in edited.items() if content is not None}
    broken = compile_errors(install, present)
    details = [
        f"{path} was edited afterwards, and no longer compiles ({broken[path]})."
        if path in broken
        else f"{path} was {'edited' if path in present else 'removed'} afterwards."
        for path in edited
    ]
    # Apply and revert need the file, and refuse a result that does not compile.
    way = None if broken or len(present) < len(edited) else way_around(entry, action)
    return PatchbayError(
        f"Cannot {action} '{entry.summary}': it would erase a change made since.",
        details,
        [
            "Nothing was written.",
            *([way._replace(lead=f"{way.lead} and keep that change")] if way else []),
            Hint("Overwrite it (a copy is kept)", action, flags=("--force",)),
        ],
    )


def overwritten_edits(install: Install, request: Request) -> list[str]:
    """For a forced undo or redo: where the history keeps each edited file that it replaces."""
    store = Store(install.site_packages)
    with explaining_read_errors():
        known = {path: versions for path, *versions in store.finished(request.steps or 0).entry.files}
    return [
        f"The edited {change.path} is overwritten. Its copy: {store.object_path(digest(change.before))}"
        for change in request.changes
        if change.before is not None and digest(change.before) not in known[change.path]
    ]


def _old_bytes(store: Store, name: str, entry: HistoryEntry, action: str) -> bytes:
    try:
        return store.required(name)
    except DamageError as error:
        raise PatchbayError(
            "The saved files for this step are lost, so nothing was written.",
            error.details,
            way_around(entry, action) or Hint("See what differs from the original", "audit"),
        ) from error
