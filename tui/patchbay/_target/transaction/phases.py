"""A write is all there or all gone. It has three phases, so that several nodes can commit together."""

from __future__ import annotations

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..caches import folders, hook, hookless
from ..caches.hook import HookPlan
from ..core.errors import Hint, IncompleteError, Message, PatchbayError, prefixed
from ..core.install import Install
from ..core.requests import HistoryEntry, Prepared, Request, write_step
from ..discovery.vllm_processes import idle_ray_workers
from ..servers.listening import has_starting_server, open_while_starting, starting_servers
from ..store import repair
from ..store.history import explaining_read_errors, replaced_packages
from ..store.store_files import Store, StoreState
from ..system import files, signals
from . import preflight, recovery, write_lock
from .staging import StagedWrite

_RECOVER = Hint("Remove the cause, then finish or cancel the write", "recover")
_RETIRED = "A server is still starting, so this environment will not reuse the cache that it is filling."
_SHARED = "Another that shares it would run the new code. Once that server has stopped, clear it"
_RETIRED_FOR_RAY = "Ray's idle workers have no cache hook, so this environment will not reuse their cache."
_RETIRED_FOR_CHECKOUT = (
    "Another environment may have compiled this checkout while it was patched, so the next start is slower."
)
_NO_HOOK = (
    "Python runs no .pth file in this folder, and sitecustomize/ is taken, so vLLM's cache cannot follow "
    "the code. Start the server with a new VLLM_CACHE_ROOT."
)


class _Open:
    def __init__(self, write: StagedWrite, lock: int) -> None:
        self.write = write
        self.lock = lock
        self.swapped = False


_open: dict[str, _Open] = {}


@write_step
def check(install: Install, request: Request) -> list[str]:
    """Raise what `prepare` would, or return its notes, without locking or writing."""
    store = Store(install.site_packages)
    with explaining_read_errors():
        return _checked(install, store, store.state(), request)[1]


def _checked(
    install: Install, store: Store, state: StoreState, request: Request
) -> tuple[HookPlan, list[str]]:
    notes = preflight.check_request(install, store, state, request)
    plan = hook.plan(install, store, state, request)
    notes += preflight.check_hook(install, store, plan.changes or ())
    if plan.changes and hook.cannot_start(install):
        notes.append(_NO_HOOK)
    return plan, notes


def _why_plain_is_mixed(install: Install, plan: HookPlan) -> list[Message]:
    """A process with no hook cannot see that it mixes two codes in one folder."""
    if plan.leaves_plain and has_starting_server(install):
        roots = dict.fromkeys(folders.roots_of(server.pid for server in starting_servers(install)))
        flags = ("--set-aside", *(word for root in roots for word in ("--cache-root", root)))
        return [_RETIRED, Hint(_SHARED, "caches", flags=flags)]
    if plan.leaves_plain and idle_ray_workers(install):
        return [_RETIRED_FOR_RAY]
    if plan.returns_to_plain and install.editable and hookless.was_built_beside_hook(install):
        return [_RETIRED_FOR_CHECKOUT]
    return []


@write_step
def prepare(install: Install, request: Request) -> Prepared:
    """Takes the lock, checks the request, and stages the new files without putting them in place.

    The lock stays held until `finish` or `abort`.
    """
    store = Store(install.site_packages)
    lock = write_lock.acquire(install.site_packages)
    token = None
    try:
        with _recovering():
            recovered = recovery.finish_or_roll_back(install, store)
        try:
            with explaining_read_errors():
                state = store.state()
                plan, notes = _checked(install, store, state, request)
                if why := _why_plain_is_mixed(install, plan):
                    with signals.uninterrupted():
                        hook.retire_plain(install)
                    plan = hook.plan(install, store, state, request)
                if hook.is_installed(install) and any(old != new for _, old, new in request.changes):
                    hook.retire_folders(open_while_starting(install))
                write = StagedWrite(install, store, state, request, plan.changes)
        except PatchbayError as error:
            error.details += [prefixed("Before that: ", note) for note in recovered]
            raise
        with signals.uninterrupted():
            token = write.journal.token
            _open[token] = _Open(write, lock)
            with _rolling_back_on_failure(token):
                write.stage()
    except BaseException:
        if token is None:
            os.close(lock)
        else:
            abort(token)
        raise
    return Prepared(token, [*recovered, *notes, *why])


@write_step
def swap(token: str) -> None:
    """Put the new files in place. Until `finish`, they can still be rolled back."""
    with signals.uninterrupted():
        opened = _find(token)
        if not opened.swapped:
            with _rolling_back_on_failure(token):
                preflight.confirm_files(opened.write.install, opened.write.request)
                opened.write.swap()
            opened.swapped = True


@write_step
def finish(token: str) -> HistoryEntry:
    with signals.uninterrupted():
        swap(token)
        write = _find(token).write
        with _rolling_back_on_failure(token):
            os.rename(write.store.next_state_path, write.store.state_path)
        try:
            recovery.tidy(write.store, write.slots)
        except OSError as error:
            title = f"'{write.request.summary}' is written, but clearing up after it failed."
            raise IncompleteError(title, [files.path_and_cause(error)], _RECOVER) from error
        finally:
            os.close(_open.pop(token).lock)
        return write.journal.entry


@write_step
def abort(token: str) -> None:
    notes = _roll_back(token, [])
    if notes:
        raise PatchbayError("The write was rolled back, but its files had been edited meanwhile.", notes)


@write_step
def abort_all() -> None:
    failures = []
    for token in list(_open):
        try:
            abort(token)
        except PatchbayError as error:
            failures.append(error)
    if failures:
        raise max(failures, key=lambda error: error.exit_status)


@write_step
def commit(install: Install, request: Request) -> HistoryEntry:
    token = prepare(install, request).token
    try:
        return finish(token)
    finally:
        abort(token)


@write_step
def recover(install: Install) -> list[Message]:
    """Finish or roll back an interrupted write, and repair a damaged store. Says what it did."""
    store = Store(install.site_packages)
    lock = write_lock.acquire(install.site_packages)
    try:
        with _recovering():
            notes = repair.repair_index(store)
            notes += recovery.finish_or_roll_back(install, store)
            notes += repair.forget_what_is_lost(store)
    finally:
        os.close(lock)
    return notes


def _find(token: str) -> _Open:
    if token not in _open:
        raise PatchbayError("That write has already ended.", next_step=Hint("See how", "status"))
    return _open[token]


@contextmanager
def _recovering() -> Iterator[None]:
    try:
        with signals.uninterrupted():
            yield
    except OSError as error:
        raise IncompleteError(
            "An interrupted write could be neither finished nor rolled back.",
            [files.path_and_cause(error)],
            _RECOVER,
        ) from error


@contextmanager
def _rolling_back_on_failure(token: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        causes = [files.path_and_cause(error)]
        raise PatchbayError(
            "The write failed and was rolled back, so nothing was changed.",
            causes + _roll_back(token, causes),
            "Remove the cause, then run it again.",
        ) from error
    except BaseException:
        abort(token)
        raise


def _roll_back(token: str, causes: list[str]) -> list[Message]:
    with signals.uninterrupted():
        opened = _open.pop(token, None)
        if opened is None:
            return []
        write = opened.write
        try:
            # A rename that reports failure may still have happened, as over NFS.
            if write.store.state().last >= write.journal.entry.number:
                raise IncompleteError(
                    f"'{write.request.summary}' is written, but not cleared up.", causes, _RECOVER
                )
            # pip may have upgraded a package while the new files were on trial.
            replaced = replaced_packages(write.install, write.journal) if opened.swapped else []
            return recovery.roll_back(write.store, write.journal, write.slots, replaced)
        except OSError as error:
            title = f"'{write.request.summary}' stopped part of the way, and could not be rolled back."
            raise IncompleteError(title, [*causes, files.path_and_cause(error)], _RECOVER) from error
        finally:
            os.close(opened.lock)


def _leave_nothing_open() -> None:
    with signals.uninterrupted(), suppress(PatchbayError):  # What is left shows as interrupted.
        abort_all()


signals.before_dying.append(_leave_nothing_open)
atexit.register(_leave_nothing_open)
