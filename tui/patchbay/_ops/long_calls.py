"""Calls on a target that take long enough to need a progress bar and a way to cancel."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable
from typing import Concatenate

from patchbay._ops.dialogue import Dialogue
from patchbay._target.core.errors import PatchbayError
from patchbay._target.system import signals, tasks
from patchbay._transports.link import Link, Params, Result

_TICK_SECONDS = 0.05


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
    results: list[Result] = []
    failures: list[BaseException] = []
    ended = threading.Event()

    def call() -> None:
        try:
            results.append(link.call(function, token, *args, **kwargs))
        except BaseException as error:
            failures.append(error)
        ended.set()

    signals.guard()  # The other thread cannot.
    dialogue.progress(label)
    try:
        threading.Thread(target=call, daemon=True).start()
        now = tasks.TaskProgress(0, None, "")
        while not ended.wait(_TICK_SECONDS):
            with contextlib.suppress(PatchbayError):  # If the link is lost, the call itself says so.
                now = link.call(tasks.progress, token, _TICK_SECONDS) or now
            dialogue.progress(f"{label}: {now.step}" if now.step else label, now.done, now.total)
    except BaseException:
        with contextlib.suppress(PatchbayError):
            link.call(tasks.cancel, token)
        ended.wait()
        raise
    if failures:
        raise failures[0]
    return results[0]
