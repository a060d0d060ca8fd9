"""This machine: the writer runs in our own process."""

from __future__ import annotations

import os
from collections.abc import Callable

from .._writer import discovery
from .._writer.errors import PatchbayError
from .._writer.install import Install, Process
from .._writer.safe_reads import cause_of
from .link import Link, Params, Result


class LocalLink(Link):
    name = "local"

    def call(self, function: Callable[Params, Result], *args: Params.args, **kwargs: Params.kwargs) -> Result:
        try:
            return function(*args, **kwargs)
        except OSError as error:
            raise PatchbayError(
                f"Cannot use {error.filename or 'the disk'}: {cause_of(error)}.",
                next_step="Put that right, then try again.",
            ) from error

    def discover(self, env: str | None) -> tuple[list[Install], list[str]]:
        if env is not None:
            return [self.call(discovery.at_path, env)], [env]
        from .._writer.processes import discover_with
        from .local_processes import PsutilTable

        return self.call(discover_with, PsutilTable())

    def serving(self, install: Install) -> list[Process]:
        if os.path.isdir("/proc/self"):  # `status` asks this, and importing psutil would slow it by a sixth.
            from .._writer.processes import serving

            return self.call(serving, install)
        from .._writer.attribution import Attribution
        from .local_processes import PsutilTable

        return self.call(Attribution(PsutilTable()).serving, install)
