"""What runs by itself behind the patch list: the watch on the disk, and the audit."""

from __future__ import annotations

import asyncio
import time
from functools import partial

from patchbay._app.cluster import next_view
from patchbay._app.jobs import in_thread
from patchbay._app.render.spans import message_lines
from patchbay._app.shell import Shell
from patchbay._ops.adopt.records import changed_notes
from patchbay._ops.audit import Audit, audit_reading
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import on_all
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
            shell.home.say(message_lines(error.in_brief(), "bad"))
        cost = time.process_time() - started
        pause = min(max(cost * PAUSE_PER_CPU_SECOND, MIN_PAUSE_SECONDS), MAX_PAUSE_SECONDS)
        # What was read before or during a write of our own is already out of date.
        if view is not earlier and session.view is earlier and keyboard.idle.is_set() and not shell.job:
            if earlier.readings and view.differs_from(earlier.readings):
                shell.home.say([])  # It may be a claim about the files as they were.
            shell.set_view(view)


def audit_in_background(shell: Shell) -> None:
    session, view = shell.session, shell.session.view

    def run(dialogue: Dialogue) -> list[Audit] | PatchbayError:
        try:
            session.notices = changed_notes(view.catalog) if view.catalog else []
            return on_all(lambda reading: audit_reading(reading, dialogue), view.readings)
        except PatchbayError as error:
            return error

    def show(audits: list[Audit] | PatchbayError) -> None:
        if session.audit_is_due and session.view.readings == view.readings:
            session.audits, session.audited_view = audits, view
            shell.home.redraw()

    shell.in_background("audit", run, show)
