"""Polls the environments, and redraws only when something has changed on disk."""

from __future__ import annotations

import asyncio
import time
from functools import partial

from patchbay._app.jobs import in_thread
from patchbay._app.render.spans import advice
from patchbay._app.shell import Shell
from patchbay._app.state.cluster import next_view
from patchbay._target.core.errors import PatchbayError

FIRST_LOOK_SECONDS = 0.1
QUIET_SECONDS = 0.3  # since the last key
MIN_PAUSE_SECONDS = 1.0
MAX_PAUSE_SECONDS = 10.0
PAUSE_PER_CPU_SECOND = 30  # It shares its machine with a server.


async def watch(shell: Shell) -> None:
    session, keyboard, pause = shell.session, shell.keyboard, FIRST_LOOK_SECONDS
    while True:
        await asyncio.sleep(pause)
        await keyboard.idle.wait()
        if shell.job or time.monotonic() - keyboard.last_used < QUIET_SECONDS:
            pause = QUIET_SECONDS
            continue
        view = earlier = session.view
        started = time.process_time()
        try:
            if earlier.nodes:
                view = await in_thread(partial(next_view, session.scope, earlier, False))
        except PatchbayError as error:
            shell.home.say(advice(error.in_brief(), "bad"))
        cost = time.process_time() - started
        pause = min(max(cost * PAUSE_PER_CPU_SECOND, MIN_PAUSE_SECONDS), MAX_PAUSE_SECONDS)
        # What was read before or during a write of our own is already out of date.
        if view is not earlier and session.view is earlier and keyboard.idle.is_set() and not shell.job:
            if earlier.readings and view.differs_from(earlier.readings):
                shell.home.say([])  # It may be a claim about the files as they were.
            shell.see(view)
