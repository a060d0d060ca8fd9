"""Keeps a server's API keys out of what is shown of its log. vLLM logs its options, and errors quote them."""

from __future__ import annotations

import os
import re
from contextlib import suppress

from patchbay._ops.environments import Environment
from patchbay._ops.origins import start_of
from patchbay._target.core.errors import PatchbayError
from patchbay._target.scripts.masking import Mask
from patchbay._target.servers import asking, listening, start_secrets

_NAMED = re.compile(r"""(?i)(--api[-_]key[ =]|api_key['"]?(?:=|: ))(\[[^\]\n]*\]|["']?[^\s,"'\]]+)""")


class ApiKeys:
    """Those that these environments' containers start with, and that we or a shell `command` would set."""

    def __init__(self, *environments: Environment, command: str = "") -> None:
        self._keys = start_secrets.in_texts([command], os.environ)
        self._asked: set[tuple[Environment, tuple[int, int]]] = set()
        for environment in environments:
            # A server that is down, or that crashes at once, has no process to ask.
            if engine := environment.link.engine:
                self._keys.update(environment.call(start_secrets.at_start, start_of(engine.inspect())))

    def learn(self, environment: Environment, servers: list[listening.ServerProcess]) -> None:
        for server in servers:
            if (environment, server.identity) not in self._asked:
                self._keys.update(environment.link.call(asking.api_keys, server.process.pid))
                self._asked.add((environment, server.identity))

    def hide(self, text: str) -> str:
        return Mask({}, list(self._keys)).text(_NAMED.sub(r"\1***", text))


def keys_of(environment: Environment) -> ApiKeys:
    """With those of its running servers."""
    keys = ApiKeys(environment)
    with suppress(PatchbayError):
        keys.learn(environment, environment.link.call(listening.look, environment.install).servers)
    return keys
