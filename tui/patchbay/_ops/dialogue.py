"""How an operation reports progress, asks for consent and is cancelled."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import Concatenate

from patchbay._target.core.errors import PatchbayError
from patchbay._target.system import signals, tasks
from patchbay._transports.link import Link, Params, Result


class CancelledError(PatchbayError):
    def __init__(self) -> None:
        super().__init__("Cancelled; nothing was changed.")


class Dialogue:
    """The base dialogue, which shows nothing and answers no. The app and the command line subclass it."""

    def progress(self, label: str, done: int = 0, total: int | None = None) -> None:
        """Reports progress, and may raise CancelledError.

        It is called often, from any thread, and only where it is safe to stop.
        """

    def server_progress(self, stage: str, seconds: float, log: Sequence[str]) -> None:
        """As `progress`, for a restart: its stage, how long that has taken, and the log's last lines."""
        self.progress(stage)

    def exhibit(self, texts: dict[str, bytes]) -> None:
        """Offers texts, by name, that the operator may read before answering the next question."""

    def confirm(self, question: str, details: list[str]) -> bool:
        return False

    def choose(self, question: str, choices: list[str]) -> str | None:
        """One of the choices. None if the operator cannot be asked here, or picks none."""
        return None


class NoAnswerError(PatchbayError):
    """An `Impatient` dialogue has stopped waiting."""


class Impatient(Dialogue):
    """For a fetch that nobody asked for: it fails once its progress has stood still for some seconds.

    That bounds a name lookup, a lock and pip's own timeout and retries alike.
    """

    def __init__(self, outer: Dialogue, seconds: float = 30) -> None:
        self.outer, self.seconds = outer, seconds
        self._stage, self._seen_at, self._waited = ("", 0), 0.0, 0.0

    def progress(self, label: str, done: int = 0, total: int | None = None) -> None:
        self.outer.progress(label, done, total)
        now = time.monotonic()
        # A wait reports many times a second. A longer gap was spent on other work.
        gap = min(now - self._seen_at, 4 * _TICK_SECONDS)
        self._waited = self._waited + gap if (label, done) == self._stage else 0.0
        self._stage, self._seen_at = (label, done), now
        if self._waited > self.seconds:
            self._waited = 0.0  # The next index has its own chance.
            raise NoAnswerError(f"{label}: no answer in {self.seconds:g} seconds.", [], "Check the network.")


# Calls on a target that take long enough to need a progress bar and a way to cancel.

_TICK_SECONDS = 0.05


def in_background(work: Callable[[], Result], outcome: Future[Result]) -> threading.Thread:
    """Starts `work` on a daemon thread, so that a call that hangs never delays our exit."""

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread


def long_call(
    link: Link,
    dialogue: Dialogue,
    label: str,
    function: Callable[Concatenate[str, Params], Result],
    *args: Params.args,
    **kwargs: Params.kwargs,
) -> Result:
    """Calls a function on the target, as `link.call` does, with progress and a way to cancel.

    The function takes a token first, and works inside `tasks.running(token)`. On esc or Ctrl-C the task is
    cancelled, and has cleared up by the time that this raises.
    """
    token = os.urandom(8).hex()
    outcome: Future[Result] = Future()
    signals.guard()  # The other thread cannot.
    dialogue.progress(label)
    try:
        in_background(lambda: link.call(function, token, *args, **kwargs), outcome)
        now = tasks.TaskProgress(0, None, "")
        while not wait([outcome], _TICK_SECONDS).done:
            with contextlib.suppress(PatchbayError):  # If the link is lost, the call itself says so.
                now = link.call(tasks.progress, token, _TICK_SECONDS) or now
            dialogue.progress(f"{label}: {now.step}" if now.step else label, now.done, now.total)
    except BaseException:
        with contextlib.suppress(PatchbayError):
            link.call(tasks.cancel, token)
        wait([outcome])
        raise
    return outcome.result()
