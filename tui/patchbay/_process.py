"""The `patchbay` command as a whole process, which may do what `main` must not do to a caller."""

from __future__ import annotations

import atexit
import gc
import os
import sys

from patchbay import main


def run_and_exit() -> None:
    status: int | None = None

    def skip_teardown() -> None:
        """Python would free every object, one by one. `main` has flushed its output."""
        if status is not None:
            os._exit(status)

    atexit.register(skip_teardown)  # The first to be registered runs last.
    gc.set_threshold(100_000)  # A command makes many objects and few cycles.
    status = main()
    sys.exit(status)
