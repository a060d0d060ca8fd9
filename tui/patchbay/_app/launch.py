"""Opens the app on the terminal, and gives the terminal back however the app ends."""

from __future__ import annotations

import contextlib
import gc
import os
import signal
import sys
import threading
import time
from contextlib import ExitStack
from types import FrameType
from typing import TYPE_CHECKING

from patchbay._app.startup import read_first
from patchbay._app.state.session import Session
from patchbay._ops.environments import Scope
from patchbay._target.system import signals

if TYPE_CHECKING:
    from patchbay._app.app import PatchbayApp

GRACE_SECONDS = 3
SWITCH_SECONDS = 0.001


def launch(scope: Scope, read_only: bool, demo: str | None, unicode: bool) -> int:
    # Start-up makes only objects that last, so collecting among them is wasted time.
    gc.disable()
    with ExitStack() as resources:
        session = Session(scope, read_only)
        start = read_first(session, demo, resources)

        from patchbay._app.app import PatchbayApp

        app = PatchbayApp(session, start, resources, unicode)
        gc.freeze()
        gc.enable()
        sys.setswitchinterval(SWITCH_SECONDS)  # A busy worker must not hold up a paint.
        _end_on_signals(app)
        try:
            app.run()
        finally:
            _wind_up(app)
    return app.return_code or 0


def _wind_up(app: PatchbayApp) -> None:
    for job in app.jobs:
        job.wind_up()


def _end_on_signals(app: PatchbayApp) -> None:
    def end(number: int, frame: FrameType | None) -> None:
        for stream in (1, 2):
            if not os.isatty(stream):  # The terminal has hung up, and a write to it would fail.
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        app.end_soon(128 + number)
        threading.Thread(target=_insist, args=(app, 128 + number), daemon=True).start()

    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, end)
    signals.guard()


def _insist(app: PatchbayApp, status: int) -> None:
    """Forces the process to exit after a grace time, since Textual can hang on a terminal that takes no
    output.
    """
    _wind_up(app)
    time.sleep(GRACE_SECONDS)
    with contextlib.suppress(OSError):
        app.resources.close()
    os._exit(status)
