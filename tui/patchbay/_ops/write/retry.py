"""Plans and commits in one go, for requests that nobody reviews in between."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

from patchbay._ops.caches import CacheKeeper
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Environment, on_all, require_writable
from patchbay._ops.history import read_ledgers
from patchbay._ops.write.commit import Done, Gate, commit
from patchbay._ops.write.proposal import Write
from patchbay._target.caches.wording import what_moved
from patchbay._target.core.errors import PatchbayError, StaleError
from patchbay._target.core.hints import Message
from patchbay._target.core.requests import Ledger
from patchbay._target.store import history
from patchbay._target.transaction import phases

MAX_ATTEMPTS = 200
MAX_WAIT_SECONDS = 60


def recover(environments: Sequence[Environment], keep_caches: bool = False) -> list[list[Message]]:
    """Finishes or cancels any interrupted write, and returns what was done on each environment."""
    require_writable(environments)

    def recover_one(node: Environment) -> list[Message]:
        was_interrupted = node.link.call(history.ledger, node.install).interrupted
        said = node.link.call(phases.recover, node.install)
        if not was_interrupted:
            return said
        caches = CacheKeeper({node: []}, keep_caches)
        caches.after_change()
        return [*said, *filter(None, map(what_moved, caches.moves.get(node, ()))), *caches.problems()]

    return on_all(recover_one, environments)


def carry_out(
    environments: Sequence[Environment],
    plan: Callable[[], list[Write]],
    dialogue: Dialogue,
    gate: Gate | None = None,
    keep_caches: bool = False,
) -> list[Done]:
    """Plans and commits a write, and plans again if another writer gets in between.

    It first finishes or cancels any interrupted write.
    """
    recovered: dict[Environment, list[Message]] = {}
    attempts = 0
    while True:
        ledgers = _quiet_ledgers(environments, dialogue)
        broken_off = [each for each, ledger in zip(environments, ledgers, strict=True) if ledger.interrupted]
        recovered.update(
            {
                each: said
                for each, said in zip(broken_off, recover(broken_off, keep_caches), strict=True)
                if said
            }
        )
        try:
            writes = [
                write._replace(notes=(*recovered[write.environment], *write.notes))
                if write.environment in recovered
                else write
                for write in plan()
            ]
            done = commit(writes, dialogue, gate, keep_caches)
            # "Nothing to change" is found without the lock, so it may rest on a write that then failed.
            if any(each.entry for each in done) or not _moved(environments, ledgers):
                return done
        except PatchbayError as error:
            error.details += [note for notes in recovered.values() for note in notes]
            overtaken = error.exit_status == 1 and (
                isinstance(error, StaleError) or _moved(environments, ledgers)
            )
            if attempts >= MAX_ATTEMPTS or not overtaken:
                raise
        attempts += 1


def _moved(environments: Sequence[Environment], before: list[Ledger]) -> bool:
    try:
        now = read_ledgers(environments)
    except PatchbayError:
        return False
    return any(new.busy or new.last_change != old.last_change for old, new in zip(before, now, strict=True))


def _quiet_ledgers(environments: Sequence[Environment], dialogue: Dialogue) -> list[Ledger]:
    deadline = time.monotonic() + MAX_WAIT_SECONDS
    while True:
        ledgers = read_ledgers(environments)
        if not any(ledger.busy for ledger in ledgers):
            return ledgers
        if time.monotonic() > deadline:
            title = f"Another write has been under way for over {MAX_WAIT_SECONDS} s, so nothing was written."
            raise PatchbayError(
                title, next_step="Let it end, or stop the Patchbay that runs it; then repeat."
            )
        dialogue.progress("Waiting for another write to end")
        time.sleep(0.05)
