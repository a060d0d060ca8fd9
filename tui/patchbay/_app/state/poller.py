"""Shows a change on disk without being asked. While there is none, it draws nothing."""

from __future__ import annotations

import asyncio
import time
from functools import partial
from typing import TYPE_CHECKING

from patchbay._app.jobs import in_thread
from patchbay._app.state.cluster import next_view
from patchbay._target.core.errors import PatchbayError

if TYPE_CHECKING:
    from patchbay._app.app import PatchbayApp

FIRST_LOOK_SECONDS = 0.1
QUIET_SECONDS = 0.3  # since the last key
MIN_PAUSE_SECONDS = 1.0
MAX_PAUSE_SECONDS = 10.0
PAUSE_PER_CPU_SECOND = 30  # It shares its machine with a server.


async def watch(app: PatchbayApp) -> None:
    session, pause = app.session, FIRST_LOOK_SECONDS
    await app.home.loaded.wait()
    while True:
        await asyncio.sleep(pause)
        await app.keyboard.idle.wait()
        if app.job or time.monotonic() - app.keyboard.last_used < QUIET_SECONDS:
            pause = QUIET_SECONDS
            continue
        earlier, started = session.view, time.process_time()
        try:
            view = (
                await in_thread(partial(next_view, session.scope, earlier, False))
                if earlier.nodes
                else earlier
            )
        except PatchbayError as error:
            app.home.say([[(error.one_line(), "bad")]])
            view = earlier
        pause = min(
            max((time.process_time() - started) * PAUSE_PER_CPU_SECOND, MIN_PAUSE_SECONDS), MAX_PAUSE_SECONDS
        )
        # What was read before or during a write of our own is already out of date.
        if view is not earlier and session.view is earlier and app.keyboard.idle.is_set() and not app.job:
            app.home.see(view)
            app.page.offer_keys()
