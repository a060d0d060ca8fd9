"""Work on other threads: its progress, its questions, and stopping it."""

from __future__ import annotations

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from queue import SimpleQueue
from typing import NamedTuple, TypeVar

from patchbay._ops.dialogue import CancelledError, Dialogue, in_background
from patchbay._target.core.errors import from_os_error

Result = TypeVar("Result")

CLEAN_UP_SECONDS = 3


def in_thread(
    work: Callable[[], Result], threads: list[threading.Thread] | None = None
) -> asyncio.Future[Result]:
    """Runs `work` in the background, and returns a future for its result."""
    outcome: Future[Result] = Future()
    outcome.set_running_or_notify_cancel()

    def explained() -> Result:
        try:
            return work()
        except OSError as error:
            raise from_os_error(error) from error

    thread = in_background(explained, outcome)
    if threads is not None:
        threads.append(thread)
    return asyncio.wrap_future(outcome)


class Asked(NamedTuple):
    question: str
    details: list[str]
    exhibits: dict[str, bytes]


class Job(Dialogue):
    """One piece of work that the operator waits for."""

    def __init__(self, label: str, writes: bool) -> None:
        self.writes = writes  # then it is never abandoned, only asked to stop
        self.stage: tuple[str, int, int | None] = (label, 0, None)
        self.cancelled = False
        self.shown = False
        self.asked: Asked | None = None
        self.threads: list[threading.Thread] = []
        self._answers: SimpleQueue[bool] = SimpleQueue()
        self._one_question = threading.Lock()
        self._exhibits: dict[int, dict[str, bytes]] = {}  # by thread, as several may ask

    def progress(self, label: str, done: int = 0, total: int | None = None) -> None:
        if self.cancelled:
            raise CancelledError
        self.stage = (label, done, total)

    def exhibit(self, texts: dict[str, bytes]) -> None:
        self._exhibits[threading.get_ident()] = texts

    def confirm(self, question: str, details: list[str]) -> bool:
        with self._one_question:
            self.asked = Asked(question, details, self._exhibits.pop(threading.get_ident(), {}))
            if not self.cancelled and self._answers.get():
                return True
        self.cancelled = True
        raise CancelledError

    def answer(self, consent: bool) -> None:
        self.asked = None
        self._answers.put(consent)

    def cancel(self) -> None:
        self.cancelled = True
        self.answer(False)

    @property
    def running(self) -> bool:
        return any(thread.is_alive() for thread in self.threads)

    def cancel_and_wait(self) -> None:
        """Cancels the job and waits: for a write to end, or briefly for other work to end its children."""
        self.cancel()
        for thread in self.threads:
            with contextlib.suppress(KeyboardInterrupt):
                thread.join(None if self.writes else CLEAN_UP_SECONDS)


class TrialJob(Job):
    """A restart that is being tried. Keys go on meanwhile, and it outlasts the app's screen."""

    def __init__(self) -> None:
        super().__init__("Restarting", writes=True)
        self.began = time.monotonic()
        self.log: Sequence[str] = ()

    def server_progress(self, stage: str, seconds: float, log: Sequence[str]) -> None:
        self.stage, self.log = (stage, 0, None), log
        if self.cancelled:
            self.cancelled = False  # A further cancel is for the start of the old code.
            raise CancelledError
