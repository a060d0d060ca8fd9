"""Opens the app on the terminal, and gives the terminal back however the app ends."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import threading
import time
from contextlib import ExitStack
from types import FrameType

from patchbay._app.app import PatchbayApp
from patchbay._app.jobs import TrialJob
from patchbay._app.session import Session, read_first
from patchbay._ops.environments import Scope
from patchbay._target.core.errors import Hint
from patchbay._target.system import signals

GRACE_SECONDS = 3
SWITCH_SECONDS = 0.001


def launch(scope: Scope, read_only: bool, demo: str | None, unicode: bool) -> int:
    with ExitStack() as resources:
        session = Session(scope, read_only)
        start = read_first(session, demo, resources)

        app = PatchbayApp(session, start, resources, unicode)
        sys.setswitchinterval(SWITCH_SECONDS)  # A busy worker must not hold up a paint.
        _end_on_signals(app)
        try:
            app.run()
        finally:
            if is_trying := session.trial is not None:
                _say("Waiting for the restart's verdict. Ctrl-C takes the write back.")
            _stop_jobs(app)
        if is_trying:
            _say(str(Hint("The trial has ended. See its verdict", "log")))
    return app.return_code or 0


def _say(text: str) -> None:
    with contextlib.suppress(OSError):  # The terminal may be gone.
        print(text, flush=True)


def _stop_jobs(app: PatchbayApp) -> None:
    """Cancels all work but a trial, which runs to its verdict unless Ctrl-C takes it back."""
    for job in app.jobs:
        if not isinstance(job, TrialJob):
            job.cancel_and_wait()
        elif job.running:
            job.threads[0].join()


def _end_on_signals(app: PatchbayApp) -> None:
    def end(number: int, frame: FrameType | None) -> None:
        for stream in (1, 2):
            if not os.isatty(stream):  # The terminal has hung up, and a write to it would fail.
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        if number != signal.SIGHUP and app.session.trial:
            app.session.trial.cancel()
        app.end_soon(128 + number)
        threading.Thread(target=_force_exit, args=(app, 128 + number), daemon=True).start()

    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        # Even under nohup, the app cannot go on without its terminal.
        if number == signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, end)
    signals.guard()


def _force_exit(app: PatchbayApp, status: int) -> None:
    """Forces an exit after a grace time, since Textual can hang on a terminal that takes no output."""
    _stop_jobs(app)
    time.sleep(GRACE_SECONDS)
    with contextlib.suppress(OSError):
        app.resources.close()
    os._exit(status)
