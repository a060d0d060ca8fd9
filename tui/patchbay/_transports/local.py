"""This machine: `_target` runs in our own process."""

from __future__ import annotations

import os
from collections.abc import Callable

from patchbay._target.core.errors import from_os_error
from patchbay._target.core.install import Install, Process
from patchbay._target.discovery import install_finder
from patchbay._transports.link import Link, Params, Result


class LocalLink(Link):
    name = short_name = "local"
    is_local = True

    def call(self, function: Callable[Params, Result], *args: Params.args, **kwargs: Params.kwargs) -> Result:
        try:
            return function(*args, **kwargs)
        except OSError as error:
            raise from_os_error(error) from error

    def discover(self, env: str | None) -> tuple[list[Install], list[str]]:
        if env is not None:
            return [self.call(install_finder.at_path, env)], [env]
        from patchbay._target.discovery.proc_table import discover_with
        from patchbay._transports.psutil_table import PsutilTable

        return self.call(discover_with, PsutilTable())

    def serving(self, install: Install) -> list[Process]:
        if os.path.isdir("/proc/self"):  # `status` asks this, and importing psutil would slow it by a sixth.
            from patchbay._target.discovery.proc_table import serving

            return self.call(serving, install)
        from patchbay._target.discovery.vllm_processes import Attribution
        from patchbay._transports.psutil_table import PsutilTable

        return self.call(Attribution(PsutilTable()).serving, install)
